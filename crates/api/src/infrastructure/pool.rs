//! Machine pools: the infrastructure side of a MachinePool.

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{CapstanMachineSpec, Initialization};
use crate::admission::{Admit, Change, Findings, Path};
use crate::conditions::Condition;
use crate::meta::TemplateMeta;

/// Keeps as many CapstanMachines as its MachinePool asks for, and replaces those that are out of date.
#[skip_serializing_none]
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "infrastructure.cluster.x-k8s.io", version = "v1beta2", kind = "CapstanMachinePool", namespaced)]
#[kube(status = "CapstanMachinePoolStatus", category = "cluster-api", derive = "PartialEq", derive = "Default")]
#[kube(doc = "The instances behind one MachinePool.")]
#[kube(
    printcolumn = r#"{"name":"Cluster","type":"string","jsonPath":".metadata.labels['cluster\\.x-k8s\\.io/cluster-name']"}"#,
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name":"Reason","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].reason"}"#,
    printcolumn = r#"{"name":"Instances","type":"integer","jsonPath":".status.replicas"}"#,
    printcolumn = r#"{"name":"Up-to-date","type":"integer","jsonPath":".status.upToDateReplicas"}"#,
    printcolumn = r#"{"name":"Paused","type":"string","priority":1,"jsonPath":".status.conditions[?(@.type==\"Paused\")].status"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
pub struct CapstanMachinePoolSpec {
    /// The spec of each CapstanMachine. A change replaces them all, at the pace that `rollout` sets.
    pub template: CapstanMachineSpec,
    /// How fast machines are replaced.
    pub rollout: Option<PoolRollout>,
    /// The provider IDs of the pool's instances. The operator writes it, for Cluster API to read.
    #[serde(rename = "providerIDList", default, skip_serializing_if = "Vec::is_empty")]
    pub provider_id_list: Vec<String>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PoolRollout {
    /// How many machines there may be beyond the replicas: a number, or a percentage that is rounded up. The default is 1.
    pub max_surge: Option<IntOrString>,
    /// How many of the replicas may be unavailable: a number, or a percentage that is rounded down. The default is 0.
    pub max_unavailable: Option<IntOrString>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CapstanMachinePoolStatus {
    /// Ready says whether every replica is available and up to date, or why not. Paused says whether work has stopped.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// How far the first set-up has come.
    pub initialization: Option<Initialization>,
    /// The same as `initialization.provisioned`. This is the one that Cluster API reads.
    pub ready: Option<bool>,
    /// How many instances the pool has, counting those that are being deleted.
    pub replicas: Option<i32>,
    /// How many of them need no replacing.
    pub up_to_date_replicas: Option<i32>,
    /// The kind of the pool's members, for each of which Cluster API makes a Machine.
    pub infrastructure_machine_kind: Option<String>,
}

/// The CapstanMachinePool that a ClusterClass gives each MachinePool of a class.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "infrastructure.cluster.x-k8s.io", version = "v1beta2", kind = "CapstanMachinePoolTemplate", namespaced)]
#[kube(category = "cluster-api", derive = "PartialEq", derive = "Default")]
#[kube(doc = "A template for CapstanMachinePools.")]
#[kube(printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#)]
pub struct CapstanMachinePoolTemplateSpec {
    /// What each CapstanMachinePool starts as.
    pub template: MachinePoolTemplate,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct MachinePoolTemplate {
    /// Labels and annotations for each CapstanMachinePool.
    pub metadata: Option<TemplateMeta>,
    /// The spec of each CapstanMachinePool. It cannot be changed: make a new template.
    pub spec: CapstanMachinePoolSpec,
}

/// A rollout's limits, as numbers of machines. At least one is above zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pace {
    pub surge: usize,
    pub unavailable: usize,
}

impl PoolRollout {
    pub fn pace(&self, replicas: usize) -> Pace {
        let hundredths = |amount: &Option<IntOrString>| hundredths(amount.as_ref()?, replicas);
        let unavailable = hundredths(&self.max_unavailable).map_or(0, |amount| amount / 100);
        let surge = hundredths(&self.max_surge).map_or(1, |amount| amount.div_ceil(100));
        // Where a percentage rounds down to nothing, a pool that may not grow still has to move.
        Pace { surge, unavailable: if surge == 0 { unavailable.max(1) } else { unavailable } }
    }

    fn validate(&self, path: &Path, findings: &mut Findings) {
        let mut of_a_hundred = |field, amount: &Option<IntOrString>| {
            let amount = hundredths(amount.as_ref()?, 100);
            if amount.is_none() {
                findings.error(path.field(field), "must be 0 or more, or a percentage from 0% to 100%");
            }
            amount
        };
        let surge = of_a_hundred("maxSurge", &self.max_surge);
        if of_a_hundred("maxUnavailable", &self.max_unavailable).unwrap_or(0) == 0 && surge == Some(0) {
            findings.error(path.field("maxUnavailable"), "must be above 0 when maxSurge is 0");
        }
    }
}

/// An amount in hundredths of a machine; `None` if it is not valid.
fn hundredths(amount: &IntOrString, replicas: usize) -> Option<usize> {
    match amount {
        IntOrString::Int(count) => Some(usize::try_from(*count).ok()?.saturating_mul(100)),
        IntOrString::String(text) => {
            let percent = text.strip_suffix('%')?.parse().ok().filter(|percent: &usize| *percent <= 100)?;
            Some(percent.saturating_mul(replicas))
        }
    }
}

impl CapstanMachinePoolSpec {
    fn validate(&self, path: &Path, findings: &mut Findings) {
        self.template.validate_for_template(&path.field("template"), findings);
        if let Some(rollout) = &self.rollout {
            rollout.validate(&path.field("rollout"), findings);
        }
    }
}

impl Admit for CapstanMachinePool {
    fn validate(&self, _: Change<'_, Self>, findings: &mut Findings) {
        self.spec.validate(&Path::new("spec"), findings);
    }
}

impl Admit for CapstanMachinePoolTemplate {
    fn validate(&self, change: Change<'_, Self>, findings: &mut Findings) {
        let MachinePoolTemplate { metadata, spec } = &self.spec.template;
        let old = change.old.filter(|_| !change.topology_dry_run).map(|old| &old.spec.template.spec);
        let path = super::template::validate_template(metadata.as_ref(), old.is_some_and(|old| old != spec), findings);
        spec.validate(&path, findings);
        if !spec.provider_id_list.is_empty() {
            findings.error(path.field("providerIDList"), super::NOT_IN_TEMPLATES);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;
    use crate::admission::check;

    fn refusal(spec: Value) -> String {
        check(&CapstanMachinePool::new("a", from_value(spec).unwrap()), Change::create()).refusal().unwrap_or_default()
    }

    #[test]
    fn a_pace_is_counted_in_machines() {
        let pace = |rollout, replicas| {
            let Pace { surge, unavailable } = from_value::<PoolRollout>(rollout).unwrap().pace(replicas);
            (surge, unavailable)
        };
        assert_eq!(pace(json!({}), 10), (1, 0));
        assert_eq!(pace(json!({"maxSurge": 3, "maxUnavailable": 2}), 10), (3, 2));
        assert_eq!(pace(json!({"maxSurge": "25%", "maxUnavailable": "25%"}), 10), (3, 2));
        assert_eq!(pace(json!({"maxSurge": 0, "maxUnavailable": "10%"}), 3), (0, 1));
    }

    #[test]
    fn a_rollout_that_could_not_move_is_refused() {
        let with = |rollout| refusal(json!({"template": {"podman": {}}, "rollout": rollout}));
        assert_eq!(with(json!({"maxSurge": 0, "maxUnavailable": "1%"})), "");
        assert_eq!(with(json!({"maxSurge": "0%"})), "spec.rollout.maxUnavailable: must be above 0 when maxSurge is 0");
        for bad in [json!(-1), json!("3"), json!("101%"), json!("-5%"), json!("many")] {
            assert!(with(json!({"maxSurge": bad})).starts_with("spec.rollout.maxSurge: must be 0 or more"), "{bad}");
        }
    }

    #[test]
    fn a_template_holds_nothing_that_belongs_to_one_object() {
        let message = refusal(json!({"template": {"podman": {}, "providerID": "a"}}));
        assert!(message.starts_with("spec.template.providerID: "), "{message}");
        let spec = json!({"template": {"spec": {"template": {"podman": {}}, "providerIDList": ["a"]}}});
        let template = CapstanMachinePoolTemplate::new("a", from_value(spec).unwrap());
        let message = check(&template, Change::create()).refusal().unwrap();
        assert!(message.starts_with("spec.template.spec.providerIDList: "), "{message}");
    }

    #[test]
    fn only_the_topologys_dry_run_may_change_a_template() {
        let template = |image| {
            let spec = json!({"template": {"spec": {"template": {"podman": {"image": image}}}}});
            CapstanMachinePoolTemplate::new("a", from_value(spec).unwrap())
        };
        let (old, new) = (template("localhost/old"), template("localhost/new"));
        assert!(check(&new, Change::update(&old)).refusal().unwrap().contains("cannot be changed"));
        assert_eq!(check(&new, Change { topology_dry_run: true, ..Change::update(&old) }).refusal(), None);
    }
}
