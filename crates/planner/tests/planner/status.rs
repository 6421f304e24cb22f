//! Status, conditions and deadlines.

use capstan_api::conditions::{Condition, find};
use capstan_planner::{Node, Pod, Status, next_deadline, status};
use serde_json::{Value, json};

use crate::scene::{Scene, minutes, now};

fn status_of(scene: &str) -> Status {
    let scene = Scene::parse(scene);
    status(&scene.desired, &scene.seen, &scene.plan(), now())
}

fn show(conditions: &[Condition], type_: &str) -> String {
    find(conditions, type_)
        .map_or("kept".into(), |it| format!("{:?} {} {}", it.status, it.reason, it.message).trim().into())
}

#[track_caller]
fn check(scene: &str, type_: &str, expected: &str) {
    assert_eq!(show(&status_of(scene).conditions, type_), expected, "in: {scene}");
}

#[track_caller]
fn check_machine_a(scene: &str, type_: &str, expected: &str) {
    assert_eq!(show(&status_of(scene).machine_conditions["a"], type_), expected, "in: {scene}");
}

#[test]
fn a_settled_control_plane_has_every_condition_and_no_message() {
    let conditions = status_of("want 3; a, b, c").conditions;
    let shown: Vec<_> = conditions.iter().map(|it| format!("{} {}", it.type_, show(&conditions, &it.type_))).collect();
    let expected = [
        "Available True Available",
        "EtcdClusterHealthy True Healthy",
        "ControlPlaneComponentsHealthy True Healthy",
        "Initialized True Initialized",
        "CertificatesAvailable True Available",
        "CertificatesExpiring False NotExpiring",
        "MachinesReady True Ready",
        "MachinesUpToDate True UpToDate",
        "RollingOut False NotRollingOut",
        "ScalingUp False NotScalingUp",
        "ScalingDown False NotScalingDown",
        "Remediating False NotRemediating",
        "Deleting False NotDeleting",
    ];
    assert_eq!(shown, expected);
}

#[test]
fn status_does_not_change_with_the_clock_or_the_order_of_lists() {
    for text in ["want 3; a, b, c", "want 3, window closed; a old, b old crashing, c down"] {
        let mut scene = Scene::parse(text);
        scene.seen.machines.reverse();
        assert_eq!(status(&scene.desired, &scene.seen, &scene.plan(), minutes(90)), status_of(text));
    }
}

#[test]
fn replicas_and_versions_are_counted() {
    let status = status_of("want 3; a kubelet=v1.34.3, b old, c old version=v1.9.0, d booting");
    let counts = (status.replicas, status.ready_replicas, status.available_replicas, status.up_to_date_replicas);
    assert_eq!(counts, (4, 3, 3, 2));
    assert_eq!(status.versions, [("v1.9.0".into(), 1), ("v1.33.4".into(), 1), ("v1.34.3".into(), 2)]);
    assert_eq!(status_of("want 3; a old, b old, c booting").newest_joined_version.as_deref(), Some("v1.33.4"));
    assert_eq!(status_of("want 3; a old, b old, c").newest_joined_version.as_deref(), Some("v1.34.3"));
    assert_eq!(status_of("want 1; a retry=2").last_remediation.unwrap().retry_count, 2);
}

#[test]
fn lost_quorum_is_said_at_once() {
    let (scene, lost) =
        ("want 3, unreachable 0; a, b down, c down", "etcd quorum is lost: 2 of 3 members are down (b, c)");
    check(scene, "EtcdClusterHealthy", &format!("False QuorumLost {lost}"));
    check(scene, "Available", &format!("False NotAvailable {lost}"));
}

#[test]
fn a_restored_etcd_that_is_still_starting_has_lost_no_quorum() {
    let unknown = "Unknown InspectionFailed no etcd member answers";
    check("want 1, no etcd, restoring; a etcd-stopped", "EtcdClusterHealthy", unknown);
}

#[test]
fn a_wait_for_a_boot_says_what_is_wrong_or_where_to_look() {
    let awaited = |words: &str| status_of(&format!("want 3; a, b booting {words}")).awaited.unwrap();
    assert_eq!(awaited("young"), "Machine b has not finished joining");
    assert_eq!(awaited("young problem=unknown-flag"), "Machine b has not finished joining: unknown-flag");
    assert!(awaited("age=2").ends_with("see /var/log/cloud-init-output.log and /var/log/pods on it"));
}

#[test]
fn a_machine_that_lost_its_member_is_not_called_joining() {
    let awaited = |words: &str| status_of(&format!("want 3; a, b, c no-member {words}")).awaited.unwrap();
    assert_eq!(awaited("young"), "Machine c has not finished joining");
    assert_eq!(awaited("age=600"), "Machine c has a Node but no etcd member");
}

#[test]
fn expiry_is_told_a_month_ahead() {
    check("want 1; a expires-in-days=31", "CertificatesExpiring", "False NotExpiring");
    let told = "True CertificatesExpiring * Machine a: its certificates expire at 2027-01-31T12:00:00Z;";
    let scene = "want 1; a expires-in-days=30";
    check(scene, "CertificatesExpiring", &format!("{told} they cannot be read, so it is not replaced for that"));
    let scene = "want 1; a expires-in-days=30 read-life-days=365";
    check(scene, "CertificatesExpiring", &format!("{told} it is replaced from 2027-01-24T12:00:00Z"));
}

#[test]
fn a_short_break_in_the_connection_changes_nothing() {
    let down = "Unknown ConnectionDown the cluster's API server cannot be reached";
    check("want 1, unreachable 0; a", "Available", "kept");
    check("want 1, unreachable 1; a", "ControlPlaneComponentsHealthy", down);
    check_machine_a("want 1, unreachable 4; a", "APIServerPodHealthy", "kept");
    check_machine_a("want 1, unreachable 5; a", "APIServerPodHealthy", down);
}

#[test]
fn availability_needs_a_quorum_and_one_healthy_machine() {
    check("want 3; a, b crashing, c down", "Available", "True Available");
    check("want 3; a, b no-node learner nameless", "Available", "True Available");
    // A voter whose API server keeps exiting has no Node, through which it could be asked.
    check("want 1; a old, b no-node silent", "Available", "True Available");
    check(
        "want 1; a crashing",
        "Available",
        "False NotAvailable no machine has all of its control-plane components healthy",
    );
    check(
        "want 3; a, b alarm, c alarm",
        "Available",
        "False NotAvailable only 1 of 3 etcd members are healthy, which is no quorum",
    );
    check("want 1; a, x no-machine", "Available", "False NotAvailable etcd member x belongs to no Machine");
    check("new, no endpoint;", "Available", "False NotAvailable the cluster has no control-plane endpoint yet");
}

#[test]
fn health_names_the_machine_and_the_part() {
    check(
        "want 3; a, b alarm, c",
        "EtcdClusterHealthy",
        "False NotHealthy * Machine b: etcd member b has raised NOSPACE",
    );
    check(
        "want 3; a, b, c down",
        "ControlPlaneComponentsHealthy",
        "Unknown HealthUnknown * Machine c: Node c is unreachable",
    );
    check("want 1, external etcd; a", "EtcdClusterHealthy", "kept");
    check_machine_a(
        "want 1; a crashing",
        "SchedulerPodHealthy",
        "False Failed pod kube-scheduler-a is failing (CrashLoopBackOff)",
    );
    check_machine_a("want 1; a etcd-stopped", "EtcdPodHealthy", "False DoesNotExist pod etcd-a does not exist");
    check_machine_a("want 1; a learner", "EtcdMemberHealthy", "False Learner etcd member a is still a learner");
    check_machine_a(
        "want 1; a no-taint",
        "NodeKubeadmLabelsAndTaintsSet",
        "False NotSet Node a lacks the taint node-role.kubernetes.io/control-plane",
    );
    check_machine_a("want 1; a kubelet=v1.33.4", "UpToDate", "False NotUpToDate runs kubelet v1.33.4, not v1.34.3");
}

#[test]
fn progress_names_the_fields_and_what_is_awaited() {
    let differ = "* Machines a, b: differs in spec.version";
    check(
        "want 3; a old, b old, c, d young booting",
        "RollingOut",
        &format!("True RollingOut {differ}\nwaiting: Machine d has not finished joining"),
    );
    check(
        "want 3, window closed; a old, b old, c",
        "RollingOut",
        &format!(
            "False WaitingForMaintenanceWindow {differ}\nwaiting: the maintenance window opens at 2027-01-03T02:00:00Z"
        ),
    );
    check(
        "want 3; a, b young booting",
        "ScalingUp",
        "True ScalingUp from 2 to 3 replicas\nwaiting: Machine b has not finished joining",
    );
    check(
        "deleting, workers 2; a",
        "Deleting",
        "True WaitingForWorkersDeletion 2 worker Machines or MachinePools are deleted first",
    );
}

#[test]
fn a_marked_machine_is_told_why_it_stays() {
    check_machine_a(
        "want 3; a marked, b, c down",
        "OwnerRemediated",
        "False CannotBeRemediated removing etcd member a would lose quorum",
    );
    check_machine_a(
        "want 3; a marked, b, c booting",
        "OwnerRemediated",
        "False RemediationDeferred Machine c has not finished joining",
    );
    check_machine_a(
        "want 3; a marked draining, b, c",
        "OwnerRemediated",
        "False MachineDeleting the Machine is being deleted",
    );
    check_machine_a("want 3; a, b, c", "OwnerRemediated", "kept");
}

#[test]
fn the_deadline_is_when_time_alone_next_matters() {
    let deadline = |text| {
        let scene = Scene::parse(text);
        next_deadline(&scene.desired, &scene.seen, now()).map(|time| time.duration_since(now()).as_mins())
    };
    assert_eq!(deadline("want 1, window closed, rollout after -2000; a"), None);
    assert_eq!(deadline("want 1, rollout after 7; a"), Some(7));
    assert_eq!(deadline("want 1, renew days 7; a expires-in-days=8"), Some(24 * 60));
    assert_eq!(deadline("want 1, window closed; a old"), Some(38 * 60));
    assert_eq!(deadline("want 3, retry period 8; a, b, c marked retry=0"), Some(3));
    assert_eq!(deadline("want 1, unreachable 2; a"), Some(3));
    assert_eq!(deadline("want 1; a, b young booting drained"), Some(9));
}

#[test]
fn pods_are_read_from_their_status() {
    let read = |status: Value| {
        let node = serde_json::from_value(json!({"metadata": {"name": "a"}})).unwrap();
        let pod: k8s_openapi::api::core::v1::Pod = serde_json::from_value(json!({"status": status})).unwrap();
        let node = Node::new(&node, |name| (name == "etcd-a").then_some(&pod));
        assert_eq!(node.scheduler, Pod::Missing);
        node.etcd
    };
    let container = |fields: Value| read(json!({"phase": "Running", "containerStatuses": [fields]}));
    let crashing = Pod::Failed("CrashLoopBackOff".into());
    assert_eq!(read(json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]})), Pod::Ready);
    assert_eq!(container(json!({"state": {"running": {}}})), Pod::Starting);
    assert_eq!(container(json!({"state": {"waiting": {"reason": "ContainerCreating"}}})), Pod::Starting);
    assert_eq!(
        container(json!({"state": {"waiting": {"reason": "ErrImagePull"}}})),
        Pod::Failed("ImagePullBackOff".into())
    );
    assert_eq!(container(json!({"state": {"terminated": {"exitCode": 1}}})), crashing);
    assert_eq!(container(json!({"state": {"running": {}}, "lastState": {"terminated": {"exitCode": 1}}})), crashing);
}
