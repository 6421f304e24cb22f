//! What can be known before anything is made.

use std::collections::BTreeSet;

use capstan_api::infrastructure::OutscaleSubnetRole::{ControlPlane, Public, Worker};
use serde::Deserialize;
use serde_json::{Value, json};

use super::catalogue::GIB;
use super::model::{Net, Subregion};
use super::tags::LAN_GROUPS;
use super::{Outscale, machines};
use crate::survey::{Allowance, Demand};
use crate::{ErrorKind, MachineGroup, Result, Survey, SurveyRequest, Topic, Verdict};

const POLICY: &str = include_str!("../../../../deploy/permissions/outscale.json");
/// A cluster works without these reads.
const OPTIONAL: [&str; 2] = ["ReadApiLogs", "ReadQuotas"];

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct QuotaType {
    quota_type: String,
    quotas: Vec<Quota>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
struct Quota {
    name: String,
    /// 0 stands for no limit.
    max_value: u64,
    used_value: u64,
}

/// The least that each read takes. One that is allowed and names nothing that exists fails in another way.
fn probe(action: &str) -> Value {
    match action {
        "ReadConsoleOutput" => json!({"VmId": "i-00000000"}),
        "ReadVmsHealth" => json!({"LoadBalancerName": "capstan-check"}),
        "ReadAccounts" | "ReadLoadBalancers" => json!({}),
        _ => json!({"ResultsPerPage": 1}),
    }
}

impl Outscale {
    pub(super) async fn survey_account(&self, request: &SurveyRequest<'_>, survey: &mut Survey) {
        if !survey.log_in(self.client.list::<Subregion>(json!({})).await) {
            return;
        }
        survey.note_denied(&self.denied_reads().await);
        survey.skip(Topic::Permissions, "only a write shows whether the keys may make that write");
        survey.note(Topic::Zones, self.check_subregions().await);
        survey.note(Topic::Network, self.check_network(&request.cluster).await);
        if let Ok(Some(warning)) = self.exposed_etcd().await {
            survey.add(Topic::Network, Verdict::Warning(warning));
        }
        let mut demand = self.shared_demand();
        if let Some(bastion) = &self.settings.bastion {
            survey.turn_to(Some("the bastion"));
            survey.note(Topic::Machine, self.check_bastion(bastion).await);
        }
        for group in request.groups {
            survey.turn_to(Some(&group.name));
            if let Err(error) = self.survey_vms(group, &mut demand, survey).await {
                survey.add(Topic::Machine, Verdict::Failed(error));
            }
        }
        survey.note_quotas(self.allowances(&demand).await);
    }

    async fn denied_reads(&self) -> Vec<&'static str> {
        let actions = POLICY.split('"').filter_map(|word| word.strip_prefix("api:"));
        let mut denied = Vec::new();
        for action in actions.filter(|action| action.starts_with("Read") && !OPTIONAL.contains(action)) {
            if self.client.call(action, probe(action)).await.is_err_and(|error| error.kind == ErrorKind::Denied) {
                denied.push(action);
            }
        }
        denied
    }

    async fn exposed_etcd(&self) -> Result<Option<String>> {
        let mut subnets = self.settings.subnets().iter();
        let is_shared = subnets.any(|subnet| subnet.roles.contains(&ControlPlane) && subnet.roles.contains(&Worker));
        let Some(net) = self.settings.net_id().filter(|_| is_shared) else { return Ok(None) };
        let is_open = self.in_net::<Net>(net).await?.iter().any(|net| !net.tags.has(LAN_GROUPS));
        Ok(is_open.then(|| {
            format!(
                "workers share a subnet with the control plane, and {net} lacks the tag {LAN_GROUPS}, so they can \
                 reach etcd's ports. Give them subnets of their own"
            )
        }))
    }

    async fn survey_vms(&self, group: &MachineGroup<'_>, demand: &mut Demand, survey: &mut Survey) -> Result<()> {
        let spec = machines::settings(group.request.spec)?;
        let image = survey.note(Topic::Image, self.image(&spec.image, group.request.kubernetes_version.as_ref()).await);
        if let Some((cores, memory)) = survey.note(Topic::Type, self.size_of(spec.vm_type()).await) {
            demand.add("core_limit", group.count, cores);
            demand.add("memory_limit", group.count, memory / GIB);
        }
        demand.add("vm_limit", group.count, 1);
        demand.add("ip_limit", group.count, u64::from(spec.public_ipv4 == Some(true)));
        for volume in spec.volumes.iter().flatten().chain([&spec.root_volume()]) {
            demand.add("volume_limit", group.count, 1);
            demand.add("volume_size_limit", group.count, volume.size_gib.into());
        }
        for name in spec.ssh_keys.iter().flatten() {
            self.require_keypair(name).await?;
        }
        image.map(|image| machines::disks(spec, &image)).transpose()?;
        survey.add(Topic::Machine, Verdict::Passed);
        Ok(())
    }

    fn shared_demand(&self) -> Demand {
        let mut demand = Demand::default();
        demand.add("lb_limit", self.settings.has_load_balancer().into(), 1);
        for quota in ["vm_limit", "volume_limit", "ip_limit"] {
            demand.add(quota, self.settings.bastion.is_some().into(), 1);
        }
        if self.settings.net_id().is_none() {
            let public = self.wanted_subnets().into_iter().filter(|subnet| subnet.roles.contains(&Public));
            let nats = BTreeSet::from_iter(public.map(|subnet| subnet.subregion)).len() as u64;
            demand.add("vpc_limit", 1, 1);
            demand.add("igw_limit", nats.min(1), 1);
            demand.add("nat_gateway_limit", nats, 1);
            demand.add("ip_limit", nats, self.settings.nat_public_ips().is_empty().into());
        }
        demand
    }

    async fn allowances(&self, demand: &Demand) -> Result<Vec<Allowance>> {
        let types: Vec<QuotaType> = self.client.pages("ReadQuotas", "QuotaTypes", json!({}), None).await?;
        let quotas = types.into_iter().filter(|it| it.quota_type == "global").flat_map(|it| it.quotas);
        let limited = quotas.filter(|quota| quota.max_value > 0);
        Ok(limited.filter_map(|it| demand.against(&it.name, it.max_value.saturating_sub(it.used_value))).collect())
    }
}
