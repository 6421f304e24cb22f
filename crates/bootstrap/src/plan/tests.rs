mod joins;
mod tokens;
mod world;

use capstan_runtime::certificates::Unavailable;

use self::world::World;
use super::OwnerKind::{ControlPlaneMachine, Pool, WorkerMachine};
use super::*;

#[track_caller]
fn ends_with(world: &mut World, reason: &str) {
    let (steps, _) = world.pass_until_crash(50);
    assert!(steps.last().unwrap().starts_with(reason), "{steps:?}");
}

fn data_from(origin: Origin) -> Option<Data> {
    Some(Data { origin, token: None, certificate_key: None, next_token: None, generation: None, ca_hashes: None })
}

#[test]
fn the_founder_makes_certificates_and_takes_the_lock_before_it_writes() {
    let mut world = World::founding(ControlPlaneMachine).lacking("prod-ca");
    assert_eq!(
        world.pass(),
        "read Lock, read Certificates, generate certificates, read Certificates, take lock, write Init, ready"
    );
    assert!(world.content.contains("kubeadm init"));
    assert_eq!(world.pass(), "ready");
}

#[test]
fn a_restore_waits_for_the_old_machines_and_never_makes_a_ca() {
    let mut world = World::joining(ControlPlaneMachine)
        .with_spec("capstan: {restore: {urlFrom: {secret: {name: link, key: url}}, sha256: abc}}");
    world.secrets.insert("link".into(), [("url".into(), b"https://store.example/a".into())].into());
    world.old_member = Some("b".into());
    ends_with(&mut world, "WaitingForOldControlPlane");
    world.old_member = None;
    ends_with(&mut world.clone().lacking("prod-ca"), "CertificatesNotFound");
    assert_eq!(world.pass(), "read Secret link, read Certificates, write Init, ready");
}

#[test]
fn the_holder_carries_on_after_a_crash() {
    let mut world = World::founding(ControlPlaneMachine);
    world.lock = Lock::HeldBy("a".into());
    assert_eq!(world.pass(), "read Lock, read Certificates, write Init, ready");
}

#[test]
fn others_wait_for_the_founder_with_or_without_the_lock() {
    let waiting = "WaitingForControlPlaneInitialized: waiting for the control plane to be initialized";
    let mut world = World::founding(ControlPlaneMachine).lacking("prod-ca");
    world.lock = Lock::HeldBy("b".into());
    assert_eq!(world.pass(), format!("read Lock, {waiting}; the Machine b started first"));
    (world.lock, world.started_machine) = (Lock::Free, Some("c".into()));
    assert_eq!(world.pass(), format!("{waiting}; the Machine c started first"));
    assert_eq!(World::founding(WorkerMachine).pass(), waiting);
    assert_eq!(World::founding(Pool).pass(), waiting);
}

#[test]
fn a_workers_data_from_elsewhere_does_not_show_that_the_cluster_started() {
    let mut worker = World::joining(WorkerMachine).owner;
    assert!(!worker.shows_cluster_started(false));
    worker.data_secret = Some("data".into());
    assert!(worker.shows_cluster_started(false));
    worker.config = None;
    assert!(!worker.shows_cluster_started(false));
    assert!(Owner { kind: ControlPlaneMachine, ..worker.clone() }.shows_cluster_started(false));
    assert!(Owner { has_joined: true, ..worker }.shows_cluster_started(false));
}

#[test]
fn a_config_that_cannot_be_rendered_leaves_the_lock_free() {
    let mut world =
        World::founding(ControlPlaneMachine).with_spec("files: [{path: /a, content: '{{', contentFormat: Template}]");
    ends_with(&mut world, "InvalidSpec");
    assert_eq!(world.lock, Lock::Free);
}

#[test]
fn certificates_are_made_only_for_a_new_cluster_with_no_control_plane_object() {
    let external = "clusterConfiguration: {etcd: {external: {endpoints: [e], caFile: /a, certFile: /b, keyFile: /c}}}";
    for mut world in [
        World::founding(ControlPlaneMachine).lacking("prod-ca").with_control_plane("v1.34.3"),
        World::founding(ControlPlaneMachine).lacking("prod-etcd").with_spec(external),
        World::founding(ControlPlaneMachine).lacking("prod-apiserver-etcd-client").with_spec(external),
        World::joining(ControlPlaneMachine).lacking("prod-ca"),
        World::joining(WorkerMachine).lacking("prod-ca"),
    ] {
        ends_with(&mut world, "CertificatesNotFound: the Secret prod-");
    }
    let mut world = World::founding(ControlPlaneMachine);
    world.unavailable = Some(Unavailable::Invalid { secret: "prod-ca".into(), cause: "no".into() });
    ends_with(&mut world, "CertificatesInvalid: the Secret prod-ca");
}

#[test]
fn nothing_is_read_before_the_infrastructure_is_there_or_for_an_owner_that_is_leaving() {
    let mut world = World::founding(ControlPlaneMachine);
    world.cluster.status = None;
    assert!(world.pass().starts_with("WaitingForClusterInfrastructure"));
    world.owner.is_deleting = true;
    assert!(world.pass().starts_with("NotNeeded"));
}

#[test]
fn only_a_control_plane_machine_is_given_keys() {
    for (kind, has_keys) in [(ControlPlaneMachine, true), (WorkerMachine, false), (Pool, false)] {
        let mut world = World::joining(kind);
        ends_with(&mut world, "ready");
        assert!(world.content.contains("kubeadm join") && world.content.contains(&world.token().expose()));
        assert_eq!(world.content.contains("PRIVATE KEY"), has_keys);
    }
}

#[test]
fn a_join_needs_an_endpoint_and_a_version() {
    let mut world = World::joining(WorkerMachine);
    world.cluster.spec.control_plane_endpoint = None;
    ends_with(&mut world, "WaitingForControlPlaneEndpoint");
    let mut world = world.with_spec("joinConfiguration: {discovery: {bootstrapToken: {apiServerEndpoint: 'lb:1'}}}");
    ends_with(&mut world.clone(), "ready");
    world.owner.version = None;
    ends_with(&mut world, "VersionNotSet");
}

#[test]
fn a_missing_secret_or_key_is_named_and_each_secret_is_read_once() {
    let mut world = World::joining(WorkerMachine).with_spec(
        "{files: [{path: /a, contentFrom: {secret: {name: s, key: a}}}], users: [{name: u, passwdFrom: {secret: {name: s, key: b}}}]}",
    );
    assert_eq!(
        world.pass(),
        "read Secret s, SecretNotFound: spec.files[0].contentFrom needs the Secret s, which does not exist"
    );
    world.secrets.insert("s".into(), [("a".into(), b"from-secret".into())].into());
    assert_eq!(
        world.pass(),
        r#"read Secret s, SecretKeyNotFound: spec.users[0].passwdFrom needs the key "b", which the Secret s does not have"#
    );
    world.secrets.get_mut("s").unwrap().insert("b".into(), b"hash".into());
    assert!(world.pass().starts_with("read Secret s, read ClusterCa, write Worker"));
    assert!(world.content.contains("from-secret"));
}

#[test]
fn a_templated_file_sees_the_control_planes_version() {
    let spec = "files: [{path: /a, content: 'at {{ .controlPlane.version }}', contentFormat: Template}]";
    let mut world = World::joining(WorkerMachine).with_spec(spec).with_control_plane("1.35.1");
    ends_with(&mut world, "ready");
    assert!(world.content.contains("at v1.35.1"));
}

#[test]
fn only_a_machine_sets_worker_is_held_and_only_for_an_older_control_plane() {
    let of_set = |kind, control_plane| {
        let mut world = World::joining(kind).with_control_plane(control_plane);
        world.owner.machine_set = Some("set".into());
        world
    };
    assert!(of_set(WorkerMachine, "v1.34.0").pass().starts_with("read ControlPlaneVersion, read ClusterCa, write"));
    ends_with(&mut of_set(WorkerMachine, "v1.35.0"), "ready");
    ends_with(&mut of_set(WorkerMachine, "v1.33.9"), "KubeadmVersionSkew");
    ends_with(&mut World { skew_is_allowed: true, ..of_set(WorkerMachine, "v1.33.9") }, "ready");
    ends_with(&mut of_set(ControlPlaneMachine, "v1.33.9"), "ready");
    ends_with(&mut World::joining(WorkerMachine).with_control_plane("v1.33.9"), "ready");
}

#[test]
fn after_a_move_the_machines_data_is_adopted_and_never_made_again() {
    let mut world = World::founding(ControlPlaneMachine);
    (world.cluster.status, world.owner.data_secret, world.data) =
        (None, Some("a".into()), data_from(Origin::Inherited));
    assert_eq!(world.pass(), "adopt, ready");
    world.data = None;
    assert!(world.pass().starts_with("read Data, DataSecretLost"));
    world.owner.has_joined = true;
    assert_eq!(world.pass(), "ready");
}

#[test]
fn a_secret_that_the_machine_names_by_hand_is_left_alone() {
    let mut world = World::joining(WorkerMachine);
    (world.owner.data_secret, world.data) = (Some("mine".into()), data_from(Origin::Inherited));
    assert_eq!(world.pass(), "ready");
    assert_eq!(world.config.status.unwrap().data_secret_name.unwrap(), "mine");
}

#[test]
fn unused_data_of_an_earlier_config_is_replaced_but_no_other_secret_is() {
    let mut world = World { data: data_from(Origin::Inherited), ..World::joining(WorkerMachine) };
    assert!(world.pass().starts_with("read ClusterCa, write Worker"));
    let mut world = World { data: data_from(Origin::Unrelated), ..World::joining(WorkerMachine) };
    assert!(world.pass().starts_with("DataSecretNameTaken"));
}
