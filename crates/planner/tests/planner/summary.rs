//! Which problems a cluster's objects amount to, where time decides it.

use capstan_api::capi::{Cluster, Machine};
use capstan_api::family::ControlPlane;
use capstan_planner::summary::{Problem, Summary};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::scene::now;

fn ago(minutes: i64) -> Timestamp {
    now() - SignedDuration::from_mins(minutes)
}

fn true_since(type_: &str, minutes: i64) -> Value {
    json!({"type": type_, "status": "True", "reason": type_, "message": "", "lastTransitionTime": ago(minutes)})
}

fn false_for(type_: &str, reason: &str) -> Value {
    json!({"type": type_, "status": "False", "reason": reason, "message": "", "lastTransitionTime": ago(0)})
}

fn problems(edit: impl FnOnce(&mut Value), machine: Value) -> Vec<Problem> {
    problems_among(edit, &[machine])
}

fn problems_among(edit: impl FnOnce(&mut Value), machine_statuses: &[Value]) -> Vec<Problem> {
    let mut object = json!(ControlPlane::new("main", Default::default()));
    object["metadata"]["creationTimestamp"] = json!(ago(1000));
    object["status"] = json!({
        "initialization": {"controlPlaneInitialized": true},
        "conditions": [true_since("Initialized", 900), true_since("Available", 900)],
    });
    edit(&mut object);
    let machine = |status| serde_json::from_value(json!({"metadata": {}, "spec": {}, "status": status})).unwrap();
    let machines: Vec<Machine> = machine_statuses.iter().map(machine).collect();
    let control_plane = serde_json::from_value(object).unwrap();
    Summary::new(&Cluster::default(), &control_plane, &Vec::from_iter(&machines), now()).problems
}

fn rolling(object: &mut Value) {
    object["status"]["conditions"].as_array_mut().unwrap().push(true_since("RollingOut", 120));
}

#[test]
fn work_is_stuck_when_no_machine_has_turned_ready_within_the_deadline() {
    let ready = |minutes| json!({"conditions": [true_since("Ready", minutes)]});
    assert_eq!(problems(|_| (), ready(900)), []);
    assert_eq!(problems(rolling, ready(29)), []);
    assert_eq!(problems(rolling, ready(31)), [Problem::Stuck]);
    assert_eq!(problems(|object| object["status"] = json!({}), json!({})), [Problem::Stuck]);

    let patient = |object: &mut Value| {
        rolling(object);
        object["spec"]["capstan"] = json!({"progressDeadlineSeconds": 10_800});
    };
    let paused = |object: &mut Value| {
        rolling(object);
        object["metadata"]["annotations"] = json!({"cluster.x-k8s.io/paused": ""});
    };
    assert_eq!(problems(patient, ready(900)), []);
    assert_eq!(problems(paused, ready(900)), []);
}

#[test]
fn a_machine_that_has_just_joined_has_time_to_start_and_excuses_nothing_else() {
    let healthy = |minutes| json!({"nodeRef": {"name": "node"}, "lastUpdated": ago(minutes)});
    let ailing = |minutes| {
        let mut status = healthy(minutes);
        status["conditions"] = json!([false_for("EtcdPodHealthy", "Provisioning")]);
        status
    };
    let without_node = json!({"lastUpdated": ago(1)});
    for (reason, machines, is_problem) in [
        ("NotHealthy", [healthy(900), ailing(1)], false),
        // The Machine's conditions are written before the control plane's.
        ("NotHealthy", [healthy(900), healthy(1)], false),
        ("NotHealthy", [healthy(900), ailing(3)], true),
        ("NotHealthy", [ailing(900), ailing(1)], true),
        ("NotHealthy", [healthy(900), without_node], true),
        ("QuorumLost", [healthy(900), ailing(1)], true),
    ] {
        let failing = |object: &mut Value| {
            object["status"]["conditions"].as_array_mut().unwrap().push(false_for("EtcdClusterHealthy", reason));
        };
        let expected = Vec::from_iter(is_problem.then_some(Problem::EtcdUnhealthy));
        assert_eq!(problems_among(failing, &machines), expected, "{reason} {machines:?}");
    }
}

#[test]
fn a_snapshot_is_late_an_hour_after_its_time_whatever_the_condition_says() {
    for (minutes, expected) in [(55, vec![]), (65, vec![Problem::SnapshotLate])] {
        let taken = |object: &mut Value| {
            let snapshots = json!({"store": {"bucket": "b", "secretName": "s"}, "schedule": "* * * * *"});
            object["spec"]["capstan"] = json!({"etcd": {"snapshots": snapshots}});
            object["status"]["capstan"] = json!({"lastSnapshot": {"name": "n", "time": ago(minutes), "sizeBytes": 1}});
        };
        assert_eq!(problems(taken, json!({})), expected);
    }
}

#[test]
fn under_upstreams_provider_the_machines_dates_tell_of_an_expiry() {
    let expiring = |days: i64| json!({"certificatesExpiryDate": ago(-days * 24 * 60)});
    assert_eq!(problems(|_| (), expiring(31)), []);
    assert_eq!(problems(|_| (), expiring(29)), [Problem::CertificatesExpiring]);
}

#[test]
fn a_rollout_of_workers_shows_under_any_control_plane_unless_the_cluster_is_paused() {
    let mut outdated = true_since("WorkerMachinesUpToDate", 5);
    outdated["status"] = json!("False");
    let status = json!({"conditions": [outdated], "workers": {"replicas": 4, "upToDateReplicas": 1}});
    let control_plane = ControlPlane::new("main", Default::default());
    for (is_paused, work, left) in [(false, "RollingOut", 3), (true, "Paused", 0)] {
        let cluster = json!({"metadata": {}, "spec": {"paused": is_paused}, "status": status});
        let cluster: Cluster = serde_json::from_value(cluster).unwrap();
        for summary in [Summary::of_cluster(&cluster), Summary::new(&cluster, &control_plane, &[], now())] {
            assert_eq!(summary.under_way, [work]);
            assert_eq!(summary.outdated_workers, left);
            assert_eq!(summary.activity.is_none(), is_paused);
        }
    }
}
