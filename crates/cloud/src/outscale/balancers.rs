//! What the API's load balancer and those of Services have in common.

use serde_json::json;

use super::Outscale;
use super::model::{HealthCheck, Listener, LoadBalancer};
use crate::{ErrorKind, Result, wait};

pub fn balancer_type(internal: bool) -> &'static str {
    if internal { "internal" } else { "internet-facing" }
}

impl LoadBalancer {
    pub fn is_starting(&self) -> bool {
        matches!(self.state.as_str(), "provisioning" | "starting")
    }

    pub fn is_leaving(&self) -> bool {
        self.state == "deleting"
    }

    pub fn host_name(&self) -> Result<String> {
        let name = Some(self.dns_name.clone()).filter(|name| !name.is_empty());
        name.ok_or_else(|| {
            ErrorKind::Pending.with(format!("Waiting for the load balancer {} to get its DNS name", self.id))
        })
    }
}

impl Outscale {
    pub(super) async fn balancer(&self, name: &str) -> Result<Option<LoadBalancer>> {
        let found = self.client.list::<LoadBalancer>(json!({"LoadBalancerNames": [name]})).await?;
        Ok(found.into_iter().find(|balancer| balancer.id == name))
    }

    /// Makes the listeners on the ports that `is_ours` picks those that are `wanted`.
    pub(super) async fn sync_listeners(
        &self,
        balancer: &LoadBalancer,
        wanted: &[Listener],
        is_ours: impl Fn(u16) -> bool,
    ) -> Result<()> {
        let unwanted = balancer.listeners.iter().filter(|listener| !wanted.contains(listener));
        let stale: Vec<_> =
            unwanted.map(|listener| listener.load_balancer_port).filter(|port| is_ours(*port)).collect();
        if !stale.is_empty() {
            let body = json!({"LoadBalancerName": balancer.id, "LoadBalancerPorts": stale});
            self.client.remove("DeleteLoadBalancerListeners", body).await?;
        }
        let missing: Vec<_> = wanted.iter().filter(|listener| !balancer.listeners.contains(listener)).collect();
        if !missing.is_empty() {
            self.client
                .call("CreateLoadBalancerListeners", json!({"LoadBalancerName": balancer.id, "Listeners": missing}))
                .await?;
        }
        Ok(())
    }

    pub(super) async fn sync_health_check(&self, balancer: &LoadBalancer, wanted: &HealthCheck) -> Result<()> {
        if balancer.health_check != *wanted {
            self.client
                .call("UpdateLoadBalancer", json!({"LoadBalancerName": balancer.id, "HealthCheck": wanted}))
                .await?;
        }
        Ok(())
    }

    /// Attaches the `wanted` groups, and detaches every other that `is_ours`.
    pub(super) async fn sync_groups(
        &self,
        balancer: &LoadBalancer,
        wanted: &[&str],
        is_ours: impl Fn(&str) -> bool,
    ) -> Result<()> {
        let present: Vec<_> = balancer.security_groups.iter().map(String::as_str).collect();
        let mut groups: Vec<_> = present.iter().copied().filter(|id| wanted.contains(id) || !is_ours(id)).collect();
        groups.extend(wanted.iter().filter(|id| !present.contains(id)));
        if groups != present {
            self.client
                .call("UpdateLoadBalancer", json!({"LoadBalancerName": balancer.id, "SecurityGroups": groups}))
                .await?;
        }
        Ok(())
    }

    /// Links the `wanted` VMs, then unlinks every other that `is_ours`.
    pub(super) async fn sync_members(
        &self,
        balancer: &LoadBalancer,
        wanted: &[&str],
        is_ours: impl Fn(&str) -> bool,
    ) -> Result<()> {
        let present: Vec<_> = balancer.backend_vm_ids.iter().map(String::as_str).collect();
        let missing: Vec<_> = wanted.iter().filter(|id| !present.contains(id)).collect();
        let stale: Vec<_> = present.iter().filter(|id| !wanted.contains(id) && is_ours(id)).collect();
        let body = |ids: &[&&str]| json!({"LoadBalancerName": balancer.id, "BackendVmIds": ids});
        if !missing.is_empty() {
            self.client.call("LinkLoadBalancerBackendMachines", body(&missing)).await?;
        }
        if !stale.is_empty() {
            self.client.remove("UnlinkLoadBalancerBackendMachines", body(&stale)).await?;
        }
        Ok(())
    }

    /// Returns once they are gone, since until then they hold their groups and subnet.
    pub(super) async fn delete_balancers(&self, balancers: &[&LoadBalancer]) -> Result<()> {
        for balancer in balancers.iter().filter(|balancer| !balancer.is_leaving()) {
            self.client.remove("DeleteLoadBalancer", json!({"LoadBalancerName": balancer.id})).await?;
        }
        for LoadBalancer { id, .. } in balancers {
            let look = || async { Ok(self.balancer(id).await?.is_none().then_some(())) };
            wait::until(&format!("the load balancer {id} to go"), look).await?;
        }
        Ok(())
    }
}
