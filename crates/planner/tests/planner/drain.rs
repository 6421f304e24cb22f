//! Draining a Node by core's rules.

use capstan_api::capi::{Cluster, Machine};
use capstan_api::control_plane::PRE_DRAIN_HOOK;
use capstan_planner::drain::{self, DrainStep, Load, Rules, Tenant};
use serde_json::{Value, json};

use crate::scene::{minutes, now};

/// Core waits for its hooks, and we began this many minutes ago.
fn machine(began: i64) -> Value {
    let deleting = json!({
        "type": "Deleting", "status": "True", "reason": "WaitingForPreDrainHook", "message": "",
        "lastTransitionTime": now(),
    });
    json!({
        "metadata": {"deletionTimestamp": now(), "labels": {"pool": "a"}, "annotations": {PRE_DRAIN_HOOK: minutes(-began)}},
        "spec": {},
        "status": {"conditions": [deleting]},
    })
}

fn with(mut machine: Value, part: &str, key: &str, value: Value) -> Value {
    let part = machine.pointer_mut(part).unwrap();
    part[key] = value;
    machine
}

/// `specs` are by the rules' names.
fn rules(specs: Value) -> Rules {
    let rule = |(name, spec)| serde_json::from_value(json!({"metadata": {"name": name}, "spec": spec})).unwrap();
    let all = specs.as_object().unwrap().iter().map(rule).collect();
    Rules::new(all, &serde_json::from_value(machine(0)).unwrap(), &Cluster::default()).unwrap()
}

/// Its label `app` is its name, and its namespace has the label `team: a`.
fn pod(rules: &Rules, name: &str, mut pod: Value) -> Tenant {
    pod["metadata"]["namespace"] = json!("n");
    pod["metadata"]["name"] = json!(name);
    pod["metadata"]["labels"]["app"] = json!(name);
    rules.judge(&serde_json::from_value(pod).unwrap(), &[("team".into(), "a".into())].into())
}

fn plain(name: &str) -> Tenant {
    pod(&Rules::default(), name, json!({}))
}

fn step(machine: Value, pods: &[Tenant], has_volumes: bool) -> String {
    let machine: Machine = serde_json::from_value(machine).unwrap();
    match drain::plan(&machine, Some(&Load { pods: pods.to_vec(), has_volumes }), now()) {
        DrainStep::Evict(pods) => pods.iter().fold("evict".to_owned(), |text, pod| format!("{text} {pod}")),
        DrainStep::Wait(wait) => wait.to_string(),
        other => format!("{other:?}"),
    }
}

#[test]
fn it_begins_only_when_core_would_and_after_every_other_hook() {
    let begins = |machine| step(machine, &[plain("a")], false);
    let annotated = |key, value: &str| with(machine(0), "/metadata/annotations", key, json!(value));
    assert_eq!(begins(annotated(PRE_DRAIN_HOOK, "")), "Begin");
    assert_eq!(begins(machine(0)), "evict n/a");
    let other = "pre-drain.delete.hook.machine.cluster.x-k8s.io/backup";
    assert_eq!(begins(annotated(other, "")), "other pre-drain hooks come first: backup");
    assert_eq!(begins(annotated("machine.cluster.x-k8s.io/exclude-node-draining", "")), "Release");
    assert_eq!(begins(with(machine(0), "/metadata", "deletionTimestamp", Value::Null)), "Release");
    let reason = |reason| with(machine(0), "/status/conditions/0", "reason", json!(reason));
    assert_eq!(begins(reason("NotDeleting")), "Cluster API has yet to begin");
    assert_eq!(begins(reason("WaitingForPreTerminateHook")), "Release");
}

#[test]
fn static_pods_daemons_and_labelled_pods_stay_whatever_a_rule_says() {
    let rules = rules(json!({"all": {"drain": {"behavior": "Drain"}}}));
    let owner = json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "d", "uid": "1", "controller": true});
    let labelled = |value| json!({"metadata": {"labels": {"cluster.x-k8s.io/drain": value}}});
    for (fields, expected) in [
        (json!({"metadata": {"annotations": {"kubernetes.io/config.mirror": "1"}}}), "Release"),
        (json!({"metadata": {"ownerReferences": [owner]}}), "Release"),
        (json!({"metadata": {"ownerReferences": [owner]}, "status": {"phase": "Failed"}}), "evict n/a"),
        (labelled("Skip"), "Release"),
        (labelled("wait-completed"), "pod n/a has not gone"),
        (labelled("other"), "evict n/a"),
        (json!({"metadata": {"deletionTimestamp": now()}}), "pod n/a has not gone"),
    ] {
        assert_eq!(step(machine(0), &[pod(&rules, "a", fields.clone())], false), expected, "{fields}");
    }
}

#[test]
fn the_first_rule_by_name_decides_and_the_lowest_order_goes_first() {
    let labels = |key: &str, value: &str| json!({"matchLabels": {key: value}});
    let of_app = |app| json!([{"selector": labels("app", app), "namespaceSelector": labels("team", "a")}]);
    let rules = rules(json!({
        "4": {"drain": {"behavior": "Skip"}, "pods": of_app("late")},
        "3": {"drain": {"behavior": "Drain", "order": 10}, "pods": of_app("late")},
        "5": {"drain": {"behavior": "Skip"}, "pods": of_app("kept"), "machines": [{"selector": labels("pool", "a")}]},
        "0": {"drain": {"behavior": "Skip"}, "machines": [{"selector": labels("pool", "b")}]},
        "1": {"drain": {"behavior": "Skip"}, "machines": [{"clusterSelector": labels("stage", "test")}]},
        "2": {"drain": {"behavior": "Skip"}, "pods": [{"namespaceSelector": labels("team", "b")}]},
    }));
    assert!(rules.need_namespaces() && !Rules::default().need_namespaces());
    let pods = ["a", "b", "late", "kept"].map(|name| pod(&rules, name, json!({})));
    assert_eq!(step(machine(0), &pods, false), "evict n/a n/b");
    assert_eq!(step(machine(0), &pods[2..], false), "evict n/late");
    assert_eq!(step(machine(0), &pods[3..], false), "Release");
}

#[test]
fn a_time_out_counts_once_and_without_one_core_takes_over() {
    let limited =
        |began, seconds| with(machine(began), "/spec", "deletion", json!({"nodeDrainTimeoutSeconds": seconds}));
    assert_eq!(step(limited(9, 600), &[plain("a")], false), "evict n/a");
    assert_eq!(step(limited(10, 600), &[plain("a")], false), "GiveUp");
    assert_eq!(step(limited(1, 0), &[plain("a")], false), "evict n/a");
    assert_eq!(step(limited(2, 0), &[plain("a")], false), "Release");
}

#[test]
fn volumes_are_awaited_unless_core_knows_better() {
    assert_eq!(step(machine(0), &[], true), "volumes are still attached");
    assert_eq!(step(machine(2), &[], true), "Release");
    let limited = with(machine(0), "/spec", "deletion", json!({"nodeVolumeDetachTimeoutSeconds": 5}));
    assert_eq!(step(limited, &[], true), "Release");
    let keeper = json!({
        "metadata": {"labels": {"cluster.x-k8s.io/drain": "skip"}},
        "spec": {"containers": [], "volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "c"}}]},
    });
    assert_eq!(step(machine(0), &[pod(&Rules::default(), "a", keeper)], true), "Release");
}
