//! What can be known before anything is made. A dry run meets the host's own admission, and stores nothing.

use capstan_api::infrastructure::scaled_quantity;
use k8s_openapi::api::core::v1::{PodSpec, ResourceQuota};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;

use super::Pods;
use super::host::{CLAIMS, PODS, SECRETS, SERVICES};
use super::manifest::{Manifest, node_container};
use crate::survey::{Allowance, Demand};
use crate::{Error, ErrorKind, MachineGroup, Result, Survey, SurveyRequest, Topic, Verdict};

const MIB: u64 = 1 << 20;

fn topic_of(error: &Error, otherwise: Topic) -> Topic {
    match error.kind {
        ErrorKind::Denied => Topic::Permissions,
        ErrorKind::TypeUnavailable => Topic::Type,
        _ if error.message.contains("exceeded quota") => Topic::Quota,
        _ => otherwise,
    }
}

fn note_rehearsal(survey: &mut Survey, topic: Topic, outcome: Result<()>) {
    survey.note(outcome.as_ref().err().map_or(topic, |error| topic_of(error, topic)), outcome);
}

/// A quota's amount, and its name with the unit that the amount is in.
fn in_units(resource: &str, amount: &Quantity) -> Option<(&'static str, u64)> {
    Some(match resource {
        "pods" | "count/pods" => ("pods", scaled_quantity(amount, 1)?),
        "cpu" | "requests.cpu" => ("requests.cpu (millicores)", scaled_quantity(amount, 1000)?),
        "limits.cpu" => ("limits.cpu (millicores)", scaled_quantity(amount, 1000)?),
        "memory" | "requests.memory" => ("requests.memory (MiB)", scaled_quantity(amount, 1)? / MIB),
        "limits.memory" => ("limits.memory (MiB)", scaled_quantity(amount, 1)? / MIB),
        _ => return None,
    })
}

fn add_demand(demand: &mut Demand, spec: &PodSpec, count: u64) {
    demand.add("pods", count, 1);
    for resources in spec.containers.iter().filter_map(|container| container.resources.clone()) {
        let limits = resources.limits.unwrap_or_default();
        // A request that is not given is the limit.
        let mut requests = limits.clone();
        requests.extend(resources.requests.unwrap_or_default());
        for (prefix, amounts) in [("limits", limits), ("requests", requests)] {
            let amounts = amounts.iter().filter_map(|(name, amount)| in_units(&format!("{prefix}.{name}"), amount));
            amounts.for_each(|(quota, each)| demand.add(quota, count, each));
        }
    }
}

impl Pods {
    pub(super) async fn survey_namespace(&self, request: &SurveyRequest<'_>, survey: &mut Survey) {
        if !survey.log_in(self.host.list_metadata(SERVICES, &self.names.selector()).await) {
            return;
        }
        let mut denied = Vec::new();
        for kind in [PODS, SERVICES, SECRETS, CLAIMS] {
            let listing = self.host.list_metadata(kind, &self.names.selector()).await;
            denied
                .extend(listing.is_err_and(|error| error.kind == ErrorKind::Denied).then(|| format!("list on {kind}")));
        }
        survey.note_denied(&denied);
        survey.skip(Topic::Permissions, "the rights to patch and to delete were not tried");
        note_rehearsal(survey, Topic::Network, self.check_endpoint(&request.cluster).await);
        let mut demand = Demand::default();
        for group in request.groups {
            survey.turn_to(Some(&group.name));
            if let Err(error) = self.survey_pods(group, &mut demand, survey).await {
                survey.add(topic_of(&error, Topic::Machine), Verdict::Failed(error));
            }
        }
        survey.note_quotas(self.allowances(&demand).await);
    }

    async fn survey_pods(&self, group: &MachineGroup<'_>, demand: &mut Demand, survey: &mut Survey) -> Result<()> {
        let manifest = self.manifest(&group.request).await?;
        add_demand(demand, &manifest.spec, group.count);
        self.survey_hosts(&manifest, survey).await?;
        self.host.rehearse(SECRETS, &manifest.secret).await?;
        note_rehearsal(survey, Topic::Machine, self.rehearse_machine(&manifest).await);
        Ok(())
    }

    async fn survey_hosts(&self, manifest: &Manifest, survey: &mut Survey) -> Result<()> {
        if self.host.nodes("").await?.is_empty() {
            survey.skip(Topic::Zones, "the credentials see no Node of the host cluster");
            survey.skip(Topic::Image, "the credentials see no Node of the host cluster");
            return Ok(());
        }
        if self.candidates(&manifest.spec).await?.is_empty() {
            let labels = manifest.spec.node_selector.iter().flatten().map(|(key, value)| format!("{key}={value}"));
            let problem = format!("no Node of the host cluster has {}", labels.collect::<Vec<_>>().join(" and "));
            survey.add(Topic::Zones, Verdict::Failed(ErrorKind::InvalidSpec.with(problem)));
            survey.skip(Topic::Image, "it depends on the Node");
            return Ok(());
        }
        survey.add(Topic::Zones, Verdict::Passed);
        match node_container(&manifest.spec).and_then(|node| node.image_pull_policy.as_deref()) {
            Some("Never") => drop(survey.note(Topic::Image, self.require_image(&manifest.spec).await)),
            _ => survey.skip(Topic::Image, "only a pod that starts shows whether its image can be pulled"),
        }
        Ok(())
    }

    /// A quota with scopes may not count these pods at all.
    async fn allowances(&self, demand: &Demand) -> Result<Vec<Allowance>> {
        let mut allowances = Vec::new();
        for quota in self.host.list::<ResourceQuota>("resourcequotas", "").await? {
            let Some(spec) = quota.spec.filter(|it| it.scopes.is_none() && it.scope_selector.is_none()) else {
                continue;
            };
            let used = quota.status.and_then(|status| status.used).unwrap_or_default();
            for (resource, most) in spec.hard.iter().flatten() {
                let Some((name, most)) = in_units(resource, most) else { continue };
                let taken = used.get(resource).and_then(|amount| in_units(resource, amount)).map_or(0, |(_, it)| it);
                allowances.extend(demand.against(name, most.saturating_sub(taken)));
            }
        }
        Ok(allowances)
    }
}
