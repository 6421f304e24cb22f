//! The load balancer in front of the API servers.

use std::collections::BTreeSet;

use capstan_api::capi::ApiEndpoint;
use capstan_api::infrastructure::OutscaleSubnetRole::{ControlPlane, Public};
use serde::Deserialize;
use serde_json::json;

use super::Outscale;
use super::balancers::balancer_type;
use super::client::field;
use super::model::{HealthCheck, Listener, LoadBalancer, Subnet, Vm};
use crate::membership::{self, Candidate, Membership};
use crate::names::{digest, label};
use crate::{ClusterRequest, Error, ErrorKind, Result, wait};

pub const PORT: u16 = 6443;

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
struct Health {
    vm_id: String,
    state: String,
}

impl Outscale {
    /// A name has at most 32 characters.
    pub(super) fn endpoint_name(&self) -> String {
        format!("{:.19}-api-{:.8}", self.id, digest(&self.id))
    }

    pub(super) async fn endpoint_balancer(&self) -> Result<Option<LoadBalancer>> {
        match self.balancer(&self.endpoint_name()).await? {
            Some(balancer) if !self.owns(&balancer) => {
                Err(ErrorKind::NameTaken.with(format!("the load balancer {} is not this cluster's", balancer.id)))
            }
            found => Ok(found.filter(|balancer| !balancer.is_leaving())),
        }
    }

    fn endpoint_is_gone(&self) -> Error {
        ErrorKind::Gone
            .with(format!("the load balancer {} no longer exists, and is not made again", self.endpoint_name()))
    }

    pub(super) async fn ensure_endpoint(
        &self,
        request: &ClusterRequest<'_>,
        subnets: &[Subnet],
        group: &str,
    ) -> Result<ApiEndpoint> {
        let listeners = [Listener::tcp(PORT, request.api_server_port)];
        let mut balancer = match self.endpoint_balancer().await? {
            Some(balancer) => balancer,
            None if request.published.is_some() => return Err(self.endpoint_is_gone()),
            None => {
                let internal = self.settings.is_internal();
                let subnet = self.with_role(subnets, if internal { ControlPlane } else { Public }).into_iter().next();
                let subnet =
                    subnet.ok_or_else(|| ErrorKind::InvalidSpec.with("there is no subnet for the load balancer"))?;
                let mut body = json!({
                    "LoadBalancerName": self.endpoint_name(), "LoadBalancerType": balancer_type(internal),
                    "Subnets": [subnet.id], "SecurityGroups": [group], "Listeners": listeners,
                    "Tags": self.tags_for("api"),
                });
                if let Some(address) = self.settings.load_balancer.as_ref().and_then(|it| it.public_ip.as_deref()) {
                    body["PublicIp"] = address.into();
                }
                self.client.create(body).await?
            }
        };
        // The first machine starts once there is an endpoint, and kubeadm does not wait long for it.
        if request.published.is_none() && balancer.is_starting() {
            let look = || async { Ok(self.endpoint_balancer().await?.filter(|balancer| !balancer.is_starting())) };
            balancer = wait::until(&format!("the load balancer {} to start", balancer.id), look).await?;
        }
        let check = HealthCheck {
            protocol: "HTTPS".into(),
            port: request.api_server_port,
            path: "/readyz".into(),
            check_interval: 5,
            timeout: 4,
            healthy_threshold: 2,
            unhealthy_threshold: 2,
        };
        self.sync_health_check(&balancer, &check).await?;
        self.sync_listeners(&balancer, &listeners, |port| port == PORT).await?;
        self.sync_groups(&balancer, &[group], |_| false).await?;
        Ok(ApiEndpoint { host: balancer.host_name()?, port: PORT.into() })
    }

    /// Returns the leaving machines that are still members.
    pub(super) async fn sync_control_plane(&self, leaving: &BTreeSet<String>) -> Result<BTreeSet<String>> {
        let balancer = self.endpoint_balancer().await?.ok_or_else(|| self.endpoint_is_gone())?;
        let filter = json!({"Tags": [format!("{}={}", label::CONTROL_PLANE, self.id)]});
        let mut vms = self.client.list::<Vm>(filter).await?;
        vms.retain(|vm| self.owns(vm) && !vm.is_leaving());
        // Health takes a call of its own, and matters only to a machine that leaves.
        let is_anyone_leaving = vms.iter().any(|vm| leaving.contains(machine_of(vm)));
        let healthy = if is_anyone_leaving { self.healthy_members(&balancer).await? } else { Vec::new() };
        let candidates = vms.iter().map(|vm| Candidate {
            id: vm.id.as_str(),
            machine: machine_of(vm).to_owned(),
            is_member: balancer.backend_vm_ids.contains(&vm.id),
            can_join: true,
            is_ready: healthy.contains(&vm.id),
        });
        let Membership { members, lingering } = membership::plan(candidates.collect(), leaving);
        self.sync_members(&balancer, &Vec::from_iter(members), |id| vms.iter().any(|vm| vm.id == id)).await?;
        Ok(lingering)
    }

    async fn healthy_members(&self, balancer: &LoadBalancer) -> Result<Vec<String>> {
        let reply = self.client.call("ReadVmsHealth", json!({"LoadBalancerName": balancer.id})).await?;
        let all: Vec<Health> = field(&reply, "BackendVmHealth")?;
        // The API's description says `InService`, and its example says `UP`.
        let is_up = |health: &Health| matches!(health.state.as_str(), "UP" | "InService");
        Ok(all.into_iter().filter(is_up).map(|health| health.vm_id).collect())
    }
}

fn machine_of(vm: &Vm) -> &str {
    vm.tags.get(label::MACHINE).unwrap_or_default()
}
