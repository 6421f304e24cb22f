use std::sync::Arc;

use capstan_api::capi::{Machine, Topology};
use capstan_api::conditions::{self, Condition, ConditionStatus, READY};
use capstan_api::family::{Config, Family};

use super::replica::is_failure;
use super::*;
use crate::{Blocker, Controller, Desired, Step};

fn control_plane(name: &str, uid: &str) -> ControlPlane {
    let mut control_plane = ControlPlane::new(name, Default::default());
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
    machine.metadata.owner_references =
        Some(Vec::from_iter(control_plane("main", "1").controller_owner_ref(&Family::Capstan)));
    let seen_by = |name, uid| controller(&machine, &control_plane(name, uid));
    assert_eq!(seen_by("main", "1"), Controller::Us);
    assert_eq!(seen_by("main", "2"), Controller::Nobody { has_our_config: false });
    assert_eq!(seen_by("other", "3"), Controller::Other("CapstanControlPlane/main".into()));
}

#[test]
fn an_expiry_date_that_we_read_shows_that_the_cluster_has_run() {
    let mut config = Config::default();
    config.metadata.annotations =
        Some([(annotation::CERTIFICATES_EXPIRY.into(), "2030-01-01T00:00:00Z".into())].into());
    let has_run = |in_template| {
        let mut control_plane = control_plane("main", "1");
        control_plane.spec.machine_template.metadata.annotations = in_template;
        let replica = Replica { machine: Arc::default(), config: Some(Arc::new(config.clone())), infrastructure: None };
        Management { control_plane: &control_plane, cluster: &Cluster::default(), replicas: &[replica] }.has_run()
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
        let config = Some(Arc::new(Config::new("a", config("prod-capstan-copy-00", key))));
        let replica = Replica { machine: Arc::new(machine), config, infrastructure: None };
        Vec::from_iter(replica.observed(&control_plane).drift.iter().map(ToString::to_string))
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
        let control_plane = &control_plane("main", "1");
        Management { control_plane, cluster: &cluster, replicas: &[] }.pending_version()
    };
    assert_eq!(pending("v1.33.4"), None);
    assert_eq!(pending("v1.34.3").as_deref(), Some("v1.35.0"));
}

#[test]
fn what_upstream_has_left_half_done_stops_every_step_and_is_not_up_to_date() {
    let mut control_plane = control_plane("main", "1");
    control_plane.family = Family::Kubeadm;
    let outcome = |annotation: &str, unknown_field: Option<&str>| {
        let mut machine = Machine::new("a", Default::default());
        machine.metadata.annotations = Some([(annotation.into(), "UpdateMachine".into())].into());
        machine.metadata.owner_references = Some(Vec::from_iter(control_plane.controller_owner_ref(&Family::Kubeadm)));
        let config = Config { unknown_field: unknown_field.map(str::to_owned), ..Config::default() };
        let replicas = [Replica { machine: Arc::new(machine), config: Some(Arc::new(config)), infrastructure: None }];
        let seen = Management { control_plane: &control_plane, cluster: &Cluster::default(), replicas: &replicas };
        let (desired, seen) = (Desired::new(&control_plane).unwrap(), seen.observed());
        let step = crate::plan(&desired, &seen, Timestamp::UNIX_EPOCH);
        let status = crate::status(&desired, &seen, &step, Timestamp::UNIX_EPOCH);
        let up_to_date = conditions::find(&status.machine_conditions["a"], "UpToDate").unwrap().status;
        (matches!(step, Step::Wait(Blocker::NotUnderstood(_))), up_to_date == ConditionStatus::Unknown)
    };
    assert_eq!(outcome("other", None), (false, false));
    assert_eq!(outcome("other", Some("spec.newer")), (true, true));
    for annotation in [
        "in-place-updates.internal.cluster.x-k8s.io/update-in-progress",
        "runtime.cluster.x-k8s.io/pending-hooks",
        "controlplane.cluster.x-k8s.io/kubeadm-cluster-configuration",
    ] {
        assert_eq!(outcome(annotation, None), (true, true), "{annotation}");
    }
}
