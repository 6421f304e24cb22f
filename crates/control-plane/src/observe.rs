//! From the management cluster's objects to the planner's snapshot.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use capstan_api::bootstrap::CapstanConfig;
use capstan_api::capi::{Cluster, Machine};
use capstan_api::conditions::{self, Condition, ConditionStatus, READY};
use capstan_api::contract::{CONTROL_PLANE_GROUP, CORE_GROUP, annotation, label};
use capstan_api::control_plane::{CapstanControlPlane, FIRST_MACHINE_OF, annotation as ours};
use capstan_api::meta::{Meta, group_of};
use capstan_runtime::References;
use jiff::Timestamp;
use kube::api::{DynamicObject, ListParams};
use kube::core::PartialObjectMeta;
use kube::{Api, Client, Resource};
use serde::{Deserialize, Serialize};

use crate::copies;
use crate::plan::{self, Controller, Observed, Remediation};

/// On a control plane whose cluster has run. Status would not survive a move or a restore.
pub const INITIALIZED: &str = "capstan.cluster.x-k8s.io/initialized";
/// On a control plane whose rollout has started, and so no longer waits for a maintenance window.
pub const ROLLOUT_IN_PROGRESS: &str = "capstan.cluster.x-k8s.io/rollout-in-progress";
/// On a control plane that was repaired with a machine of a new version, although the snapshot for it had failed.
pub const SNAPSHOT_OWED: &str = "capstan.cluster.x-k8s.io/snapshot-owed";
/// On a control plane: its [`FailedDomains`].
pub const FAILED_DOMAINS: &str = "capstan.cluster.x-k8s.io/failed-domains";
/// On a Machine that got an etcd member without finishing its join, and has lost it again.
pub const MEMBER_REMOVED: &str = "capstan.cluster.x-k8s.io/member-removed";

/// When a machine last failed to come up in each failure domain.
#[derive(Serialize, Deserialize)]
pub struct FailedDomains {
    /// The spec may have been at fault, so an edit gives every domain another chance.
    pub generation: Option<i64>,
    pub failures: BTreeMap<String, Timestamp>,
}

/// An infrastructure provider's object, of which only the metadata means anything here.
pub type Opaque = PartialObjectMeta<DynamicObject>;

/// One control plane's objects in the management cluster.
#[derive(Clone, Debug)]
pub struct Management {
    pub control_plane: Arc<CapstanControlPlane>,
    pub cluster: Arc<Cluster>,
    pub replicas: Vec<Replica>,
}

/// A control-plane Machine, and the objects that it refers to if they exist.
#[derive(Clone, Debug)]
pub struct Replica {
    pub machine: Arc<Machine>,
    pub config: Option<Arc<CapstanConfig>>,
    pub infrastructure: Option<Arc<Opaque>>,
}

impl Management {
    /// Reads everything once, with no cache and no write.
    pub async fn read(client: &Client, namespace: &str, name: &str) -> Result<Self> {
        let control_plane = Api::<CapstanControlPlane>::namespaced(client.clone(), namespace).get_opt(name).await?;
        let control_plane = control_plane.with_context(|| format!("{namespace} has no CapstanControlPlane {name}"))?;
        let cluster = cluster_name(&control_plane).with_context(|| format!("no Cluster has taken up {name} yet"))?;
        let machines = ListParams::default().labels(&selector(cluster));
        let cluster = Api::<Cluster>::namespaced(client.clone(), namespace).get(cluster).await?;
        let configs = Api::<CapstanConfig>::namespaced(client.clone(), namespace);
        let references = References::new(client.clone());
        let mut replicas = Vec::new();
        for machine in Api::<Machine>::namespaced(client.clone(), namespace).list(&machines).await? {
            let config = match config_name(&machine) {
                Some(name) => configs.get_opt(name).await?.map(Arc::new),
                None => None,
            };
            let infrastructure = references.get(namespace, &machine.spec.infrastructure_ref).await?;
            let opaque =
                |object: DynamicObject| Opaque { types: None, metadata: object.metadata, _phantom: Default::default() };
            let infrastructure = infrastructure.map(opaque).map(Arc::new);
            replicas.push(Replica { machine: Arc::new(machine), config, infrastructure });
        }
        Ok(Self { control_plane: Arc::new(control_plane), cluster: Arc::new(cluster), replicas })
    }

    /// The snapshot, without what Secrets, worker Machines and the workload cluster add to it.
    pub fn observed(&self) -> Observed {
        let (control_plane, cluster) = (&*self.control_plane, &*self.cluster);
        let domains = cluster.failure_domains().iter().filter(|domain| domain.control_plane == Some(true));
        Observed {
            deleting: control_plane.is_deleting(),
            initialized: self.has_run(),
            marked_initialized: control_plane.annotation(INITIALIZED).is_some(),
            rollout_started: control_plane.annotation(ROLLOUT_IN_PROGRESS).is_some(),
            remediation: remediation(control_plane, ours::REMEDIATION_IN_PROGRESS),
            snapshot_owed: control_plane.annotation(SNAPSHOT_OWED).is_some(),
            failed_domains: failed_domains(control_plane).unwrap_or_default(),
            infrastructure_provisioned: cluster.infrastructure_provisioned(),
            naming_problem: control_plane.spec.machine_naming.name(cluster.name(), control_plane.name(), "x7k2q").err(),
            cluster_created: cluster.metadata.creation_timestamp.as_ref().map(|time| time.0).unwrap_or_default(),
            has_endpoint: cluster.endpoint().is_some(),
            pending_version: self.pending_version(),
            failure_domains: domains.map(|domain| domain.name.clone()).collect(),
            machines: self.replicas.iter().map(|replica| replica.observed(control_plane)).collect(),
            ..Observed::default()
        }
    }

    pub fn has_run(&self) -> bool {
        self.control_plane.annotation(INITIALIZED).is_some()
            || self.control_plane.is_initialized()
            || self.cluster.control_plane_initialized()
            || self.has_expiry_date()
    }

    /// We read that date from a running API server, unless the template supplies it. So it speaks for restored
    /// Machines whose control plane was made anew from its manifest.
    fn has_expiry_date(&self) -> bool {
        const KEY: &str = annotation::CERTIFICATES_EXPIRY;
        let template = &self.control_plane.spec.machine_template.metadata;
        let mut configs = self.replicas.iter().filter_map(|replica| replica.config.as_ref());
        template.annotations.as_ref().is_none_or(|annotations| !annotations.contains_key(KEY))
            && configs.any(|config| config.annotation(KEY).is_some())
    }

    pub fn replica(&self, name: &str) -> Result<&Replica> {
        let replica = self.replicas.iter().find(|replica| replica.machine.name() == name);
        replica.with_context(|| format!("there is no Machine {name}"))
    }

    fn pending_version(&self) -> Option<String> {
        let version = self.control_plane.spec.version.as_str();
        let wanted = &self.cluster.spec.topology.as_ref()?.version;
        let is_current =
            wanted == version || self.cluster.annotation(annotation::TOPOLOGY_UPGRADE_STEP) == Some(version);
        (!is_current).then(|| wanted.clone())
    }
}

impl Replica {
    pub fn observed(&self, control_plane: &CapstanControlPlane) -> plan::Machine {
        let machine = &*self.machine;
        let status = machine.status.as_ref();
        let version = machine.spec.version.clone().unwrap_or_default();
        let config = self.config.as_ref().map(|config| copies::with_originals(&config.spec));
        let config = config.as_ref();
        let condition = |type_| conditions::find(machine.conditions(), type_);
        let verdict = |type_| {
            condition(type_).filter(|condition| condition.status != ConditionStatus::Unknown).map(Condition::is_true)
        };
        let initialization = status.and_then(|status| status.initialization.as_ref());
        let provisioned = initialization.is_some_and(|initialization| initialization.infrastructure_provisioned);
        let trouble = condition("InfrastructureReady").filter(|it| is_trouble(it));
        let has_no_id = machine.spec.provider_id.as_ref().is_none_or(String::is_empty);
        plan::Machine {
            name: machine.name().to_owned(),
            created: machine.metadata.creation_timestamp.as_ref().map(|time| time.0).unwrap_or_default(),
            controller: controller(machine, control_plane),
            drift: plan::drift(
                &control_plane.spec,
                &version,
                config,
                self.infrastructure.as_deref().and_then(cloned_from),
            ),
            version,
            kubelet_version: status
                .and_then(|status| Some(status.node_info.as_ref()?.kubelet_version.clone()))
                .filter(|version| !version.is_empty()),
            failure_domain: machine.spec.failure_domain.clone(),
            provider_id: machine.spec.provider_id.clone(),
            node: machine.node_name().map(str::to_owned),
            certificates_expire: status.and_then(|status| Some(status.certificates_expiry_date.as_ref()?.0)),
            live_certificate_life: None,
            expects_taint: plan::expects_taint(config),
            delete_requested: machine.annotation(annotation::DELETE_MACHINE).is_some(),
            remediate_requested: machine.annotation(annotation::REMEDIATE_MACHINE).is_some(),
            health_check: verdict("HealthCheckSucceeded"),
            awaits_remediation: verdict("OwnerRemediated") == Some(false),
            remediation_for: remediation(machine, ours::REMEDIATION_FOR),
            infrastructure_failed: provisioned && condition("InfrastructureReady").is_some_and(is_failure),
            lacks_instance: trouble.is_some_and(|it| has_no_id || reason_has(it, &["Stopped", "Gone"])),
            infrastructure_deleted: self
                .infrastructure
                .as_ref()
                .and_then(|it| Some(it.metadata.deletion_timestamp.as_ref()?.0)),
            boot_problem: trouble.and_then(|it| it.message.lines().next()).map(str::to_owned),
            member_removed: machine.annotation(MEMBER_REMOVED).is_some(),
            first_machine_of: machine.annotation(FIRST_MACHINE_OF).map(str::to_owned),
            ready: verdict(READY),
            ready_message: condition(READY).map(|ready| ready.message.clone()).unwrap_or_default(),
            available: verdict("Available") == Some(true),
            has_hook: machine.annotation(ours::PRE_TERMINATE_HOOK).is_some(),
            deletion: deletion(machine),
        }
    }
}

/// The Cluster that core has made the control plane's owner, or whose label a restore has left on it.
pub fn cluster_name(control_plane: &CapstanControlPlane) -> Option<&str> {
    control_plane.owner(CORE_GROUP, "Cluster").map(|owner| owner.name.as_str()).or(control_plane.cluster_name())
}

/// Selects a Cluster's control-plane Machines.
pub fn selector(cluster: &str) -> String {
    format!("{}={cluster},{}", label::CLUSTER_NAME, label::CONTROL_PLANE)
}

/// The Machine's config, if that is of our kind.
pub fn config_name(machine: &Machine) -> Option<&str> {
    machine.spec.bootstrap.config_ref.as_ref()?.name_if::<CapstanConfig>()
}

/// The `Kind.group` and name of the template that an infrastructure machine was made from.
pub fn cloned_from(object: &Opaque) -> Option<(&str, &str)> {
    object.annotation(annotation::CLONED_FROM_GROUP_KIND).zip(object.annotation(annotation::CLONED_FROM_NAME))
}

pub fn controller(machine: &Machine, control_plane: &CapstanControlPlane) -> Controller {
    let nobody = Controller::Nobody { has_our_config: config_name(machine).is_some() };
    let Some(owner) = machine.controller() else { return nobody };
    let has_our_name = group_of(&owner.api_version) == CONTROL_PLANE_GROUP
        && owner.kind == CapstanControlPlane::kind(&())
        && owner.name == control_plane.name();
    if !has_our_name {
        Controller::Other(format!("{}/{}", owner.kind, owner.name))
    } else if Some(&owner.uid) == control_plane.metadata.uid.as_ref() {
        Controller::Us
    } else {
        nobody
    }
}

/// Whether a change to a Machine could alter a step, and not merely the words of a report.
pub fn bears_on_plan(old: &Machine, new: &Machine) -> bool {
    let facts = |machine: &Machine| {
        let status = machine.status.as_ref()?;
        let verdicts =
            ["HealthCheckSucceeded", "OwnerRemediated", "InfrastructureReady", "Deleting", READY, "Available"]
                .map(|type_| conditions::find(&status.conditions, type_).map(|it| (it.status, it.reason.clone())));
        let node = (status.node_ref.clone(), status.node_info.clone());
        Some((verdicts, node, status.initialization.clone(), status.certificates_expiry_date.clone()))
    };
    old.metadata.owner_references != new.metadata.owner_references || facts(old) != facts(new)
}

/// Our own infrastructure is also not ready while it boots, or when its backend does not answer.
fn is_failure(infrastructure_ready: &Condition) -> bool {
    infrastructure_ready.is_false() && !["Booting", "BackendUnreachable"].contains(&&*infrastructure_ready.reason)
}

/// The contract has no reason that tells a failure from a slow start, but providers name theirs alike.
fn is_trouble(infrastructure_ready: &Condition) -> bool {
    let words = ["Fail", "Error", "Unavailable", "Unreachable", "NoFree", "Stopped", "Gone", "Missing", "Crashing"];
    infrastructure_ready.is_false() && reason_has(infrastructure_ready, &words)
}

fn reason_has(condition: &Condition, words: &[&str]) -> bool {
    words.iter().any(|word| condition.reason.contains(word))
}

fn failed_domains(control_plane: &CapstanControlPlane) -> Option<BTreeMap<String, Timestamp>> {
    let record: FailedDomains = serde_json::from_str(control_plane.annotation(FAILED_DOMAINS)?).ok()?;
    (record.generation == control_plane.metadata.generation).then_some(record.failures)
}

fn deletion(machine: &Machine) -> Option<plan::Deletion> {
    let keys = machine.metadata.annotations.iter().flat_map(|annotations| annotations.keys());
    let hooks = keys.filter(|key| key.starts_with(annotation::PRE_TERMINATE_HOOK_PREFIX));
    let name = |key: &String| key.split_once('/').map_or(key.as_str(), |(_, name)| name).to_owned();
    Some(plan::Deletion {
        since: machine.metadata.deletion_timestamp.as_ref()?.0,
        drained: machine.awaits_pre_terminate_hooks(),
        other_hooks: hooks.filter(|key| *key != ours::PRE_TERMINATE_HOOK).map(name).collect(),
    })
}

/// A record that cannot be read only costs its retry count, where an error would stop all repair.
fn remediation(object: &impl Resource, annotation: &str) -> Option<Remediation> {
    serde_json::from_str(object.annotation(annotation)?).ok()
}

#[cfg(test)]
mod tests {
    use capstan_api::capi::Topology;
    use capstan_runtime::owners;

    use super::*;

    fn control_plane(name: &str, uid: &str) -> CapstanControlPlane {
        let mut control_plane = CapstanControlPlane::new(name, Default::default());
        control_plane.metadata.uid = Some(uid.into());
        control_plane.spec.version = "v1.33.4".into();
        control_plane
    }

    #[test]
    fn a_verdict_bears_on_the_plan_and_its_wording_does_not() {
        let with = |type_, is_true, message: &str| {
            let mut machine = Machine::default();
            machine.status.get_or_insert_default().conditions.push(Condition::new(type_, is_true, "Why", message));
            machine
        };
        assert!(bears_on_plan(&with("OwnerRemediated", true, ""), &with("OwnerRemediated", false, "")));
        assert!(!bears_on_plan(&with(READY, false, "booting"), &with(READY, false, "joining")));
        assert!(!bears_on_plan(&with("NodeHealthy", false, ""), &with("NodeHealthy", true, "")));
    }

    #[test]
    fn a_machine_of_an_earlier_uid_is_nobodys() {
        let mut machine = Machine::default();
        owners::set(&mut machine.metadata, owners::controller(&control_plane("main", "1")));
        let seen_by = |name, uid| controller(&machine, &control_plane(name, uid));
        assert_eq!(seen_by("main", "1"), Controller::Us);
        assert_eq!(seen_by("main", "2"), Controller::Nobody { has_our_config: false });
        assert_eq!(seen_by("other", "3"), Controller::Other("CapstanControlPlane/main".into()));
    }

    #[test]
    fn an_expiry_date_that_we_read_shows_that_the_cluster_has_run() {
        let mut config = CapstanConfig::default();
        config.metadata.annotations =
            Some([(annotation::CERTIFICATES_EXPIRY.into(), "2030-01-01T00:00:00Z".into())].into());
        let has_run = |in_template| {
            let mut control_plane = control_plane("main", "1");
            control_plane.spec.machine_template.metadata.annotations = in_template;
            let replica =
                Replica { machine: Arc::default(), config: Some(Arc::new(config.clone())), infrastructure: None };
            Management { control_plane: Arc::new(control_plane), cluster: Arc::default(), replicas: vec![replica] }
                .has_run()
        };
        assert!(has_run(None));
        assert!(!has_run(config.metadata.annotations.clone()));
    }

    #[test]
    fn a_booting_machine_has_not_failed() {
        let failed = |reason| is_failure(&Condition::new("InfrastructureReady", false, reason, ""));
        assert_eq!(["Booting", "BackendUnreachable", "InstanceGone"].map(failed), [false, false, true]);
    }

    #[test]
    fn a_slow_instance_is_told_from_one_that_cannot_be_made() {
        let lacks_instance = |(reason, provider_id): (&str, Option<&str>)| {
            let mut machine = Machine::default();
            machine.spec.provider_id = provider_id.map(str::to_owned);
            machine.status.get_or_insert_default().conditions.push(Condition::new(
                "InfrastructureReady",
                false,
                reason,
                "",
            ));
            let replica = Replica { machine: Arc::new(machine), config: None, infrastructure: None };
            replica.observed(&control_plane("main", "1")).lacks_instance
        };
        let refused = [("BackendError", None), ("InstanceProvisionFailed", None), ("InstanceStopped", Some("id"))];
        assert_eq!(refused.map(lacks_instance), [true; 3]);
        let others = [("WaitingForBootstrapData", None), ("Provisioning", None), ("BootstrapFailed", Some("id"))];
        assert_eq!(others.map(lacks_instance), [false; 3]);
    }

    #[test]
    fn a_config_that_refers_to_a_copy_has_not_drifted() {
        let config = |name: &str, key: &str| {
            let files = serde_json::json!([{"path": "/a", "contentFrom": {"secret": {"name": name, "key": key}}}]);
            serde_json::from_value(serde_json::json!({"files": files})).unwrap()
        };
        let mut control_plane = control_plane("main", "1");
        control_plane.spec.kubeadm_config_spec = config("site", "a_b");
        let drift = |key| {
            let mut machine = Machine::default();
            machine.spec.version = Some("v1.33.4".into());
            let config = Some(Arc::new(CapstanConfig::new("a", config("prod-capstan-copy-00", key))));
            Replica { machine: Arc::new(machine), config, infrastructure: None }.observed(&control_plane).drift
        };
        assert_eq!(drift("site_a_b"), [""; 0]);
        assert_eq!(drift("other_a_b"), ["spec.kubeadmConfigSpec.files[0].contentFrom.secret.name"]);
    }

    #[test]
    fn a_step_of_a_chained_upgrade_is_not_a_pending_version() {
        let pending = |step: &str| {
            let mut cluster = Cluster::default();
            cluster.spec.topology = Some(Topology { version: "v1.35.0".into() });
            cluster.metadata.annotations = Some([(annotation::TOPOLOGY_UPGRADE_STEP.into(), step.into())].into());
            let control_plane = Arc::new(control_plane("main", "1"));
            Management { control_plane, cluster: Arc::new(cluster), replicas: Vec::new() }.pending_version()
        };
        assert_eq!(pending("v1.33.4"), None);
        assert_eq!(pending("v1.34.3").as_deref(), Some("v1.35.0"));
    }
}
