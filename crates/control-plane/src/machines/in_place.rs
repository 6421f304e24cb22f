//! The fields that change without a rollout.
//!
//! Each object lists in an annotation what it took from the machine template. So an entry that leaves the template
//! is removed, entries that others added stay, and both still hold after a restore, which drops managed fields.
//! A family with field managers has no such list.

use std::collections::{BTreeMap, BTreeSet};

use capstan_api::capi::{Machine, MachineTaint, ReadinessGate};
use capstan_api::contract::{self, label};
use capstan_api::control_plane::annotation;
use capstan_api::meta::Meta;
use capstan_planner as plan;
use kube::api::ObjectMeta;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::objects::ControlPlane;

const RECORD: &str = "capstan.cluster.x-k8s.io/propagated";

/// The keys that came from the template, by the field that holds them.
#[derive(Default, Serialize, Deserialize)]
struct Record(BTreeMap<String, BTreeSet<String>>);

/// Moves an object from the record that it has to the one that it should have.
struct Update {
    before: Record,
    after: Record,
}

/// Gives a config or an infrastructure machine its labels and annotations.
pub fn update_metadata(metadata: &mut ObjectMeta, control_plane: &ControlPlane, cluster: &str) {
    let mut update = Update::start(metadata);
    update.metadata(metadata, control_plane, cluster);
    update.finish(metadata, control_plane);
}

pub fn update_machine(machine: &mut Machine, control_plane: &ControlPlane, cluster: &str) {
    let template = &control_plane.spec.machine_template.spec;
    let mut update = Update::start(&machine.metadata);

    let deletion = machine.spec.deletion.get_or_insert_default();
    let wanted = &template.deletion;
    update.timeout("drain", &mut deletion.node_drain_timeout_seconds, wanted.node_drain_timeout_seconds);
    update.timeout(
        "volumeDetach",
        &mut deletion.node_volume_detach_timeout_seconds,
        wanted.node_volume_detach_timeout_seconds,
    );
    update.timeout("deletion", &mut deletion.node_deletion_timeout_seconds, wanted.node_deletion_timeout_seconds);
    machine.spec.deletion.take_if(|deletion| *deletion == Default::default());

    let taint_key = |taint: &MachineTaint| format!("{}:{:?}", taint.key, taint.effect);
    update.list("taints", &mut machine.spec.taints, &template.taints, taint_key);

    let required = plan::readiness_gates(!control_plane.spec.has_stacked_etcd());
    let gates = machine.spec.readiness_gates.get_or_insert_default();
    for condition in required {
        if gates.iter().all(|gate| gate.condition_type != *condition) {
            gates.push(ReadinessGate { condition_type: (*condition).to_owned(), polarity: None });
        }
    }
    let is_extra = |gate: &&ReadinessGate| !required.contains(&gate.condition_type.as_str());
    let extra: Vec<_> = template.readiness_gates.iter().filter(is_extra).cloned().collect();
    update.list("readinessGates", &mut machine.spec.readiness_gates, &extra, |gate| gate.condition_type.clone());

    if machine.is_deleting() {
        // A template's hook that its owner has released must not come back, and neither must ours.
        for field in ["labels", "annotations"] {
            update.after.0.extend(update.before.0.remove_entry(field));
        }
    } else {
        update.metadata(&mut machine.metadata, control_plane, cluster);
        let annotations = machine.metadata.annotations.get_or_insert_default();
        annotations.entry(annotation::PRE_TERMINATE_HOOK.into()).or_default();
    }
    update.finish(&mut machine.metadata, control_plane);
}

impl Update {
    fn start(metadata: &ObjectMeta) -> Self {
        let text = metadata.annotations.as_ref().and_then(|annotations| annotations.get(RECORD));
        Self {
            before: text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default(),
            after: Record::default(),
        }
    }

    fn finish(self, metadata: &mut ObjectMeta, control_plane: &ControlPlane) {
        let annotations = metadata.annotations.get_or_insert_default();
        if self.after.0.is_empty() || control_plane.conventions().managers.is_some() {
            annotations.remove(RECORD);
        } else {
            annotations.insert(RECORD.into(), json!(self.after).to_string());
        }
        metadata.annotations.take_if(|annotations| annotations.is_empty());
    }

    fn was_ours(&self, field: &str, key: &str) -> bool {
        self.before.0.get(field).is_some_and(|keys| keys.contains(key))
    }

    fn claim(&mut self, field: &str, key: &str) {
        self.after.0.entry(field.into()).or_default().insert(key.into());
    }

    fn metadata(&mut self, metadata: &mut ObjectMeta, control_plane: &ControlPlane, cluster: &str) {
        let template = &control_plane.spec.machine_template.metadata;
        self.map("annotations", metadata.annotations.get_or_insert_default(), template.annotations.as_ref());
        let labels = metadata.labels.get_or_insert_default();
        self.map("labels", labels, template.labels.as_ref());
        labels.insert(label::CLUSTER_NAME.into(), cluster.into());
        labels.insert(label::CONTROL_PLANE.into(), String::new());
        labels.insert(label::CONTROL_PLANE_NAME.into(), contract::label_value(control_plane.name()));
    }

    fn map(&mut self, field: &str, map: &mut BTreeMap<String, String>, wanted: Option<&BTreeMap<String, String>>) {
        map.retain(|key, _| !self.was_ours(field, key));
        for (key, value) in wanted.into_iter().flatten() {
            self.claim(field, key);
            map.insert(key.clone(), value.clone());
        }
    }

    /// Entries keep their places, so that an update with nothing to do changes nothing.
    fn list<T: Clone>(&mut self, field: &str, list: &mut Option<Vec<T>>, wanted: &[T], key: impl Fn(&T) -> String) {
        let entries = list.get_or_insert_default();
        entries.retain(|entry| !self.was_ours(field, &key(entry)) || wanted.iter().any(|new| key(new) == key(entry)));
        for new in wanted {
            self.claim(field, &key(new));
            match entries.iter_mut().find(|entry| key(entry) == key(new)) {
                Some(entry) => entry.clone_from(new),
                None => entries.push(new.clone()),
            }
        }
        list.take_if(|entries| entries.is_empty());
    }

    fn timeout(&mut self, key: &str, seconds: &mut Option<i32>, wanted: Option<i32>) {
        if wanted.is_some() {
            self.claim("timeouts", key);
        }
        if wanted.is_some() || self.was_ours("timeouts", key) {
            *seconds = wanted;
        }
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

    use super::*;

    fn control_plane() -> ControlPlane {
        let template = json!({
            "metadata": {"labels": {"team": "a"}, "annotations": {"note": "b"}},
            "spec": {
                "infrastructureRef": {"apiGroup": "g", "kind": "KTemplate", "name": "n"},
                "deletion": {"nodeDrainTimeoutSeconds": 30},
                "readinessGates": [{"conditionType": "Backed"}],
                "taints": [{"key": "k", "effect": "NoSchedule", "propagation": "Always"}],
            },
        });
        let spec = serde_json::from_value(json!({"version": "v1.34.3", "machineTemplate": template})).unwrap();
        ControlPlane::new("main", spec)
    }

    fn updated(machine: &Machine, control_plane: &ControlPlane) -> Machine {
        let mut machine = machine.clone();
        update_machine(&mut machine, control_plane, "prod");
        machine
    }

    #[test]
    fn what_leaves_the_template_goes_and_what_others_added_stays() {
        let mut theirs = Machine::default();
        theirs.metadata.labels = Some([("rack".into(), "7".into())].into());
        theirs.spec.deletion.get_or_insert_default().node_deletion_timeout_seconds = Some(10);
        let bare = ControlPlane::new("main", Default::default());
        let plain = updated(&theirs, &bare);
        assert_eq!((plain.label("rack"), plain.annotation(RECORD)), (Some("7"), None));

        let full = updated(&plain, &control_plane());
        assert_eq!((full.label("team"), full.annotation("note")), (Some("a"), Some("b")));
        assert_eq!(json!(full.spec.deletion), json!({"nodeDrainTimeoutSeconds": 30, "nodeDeletionTimeoutSeconds": 10}));
        assert_eq!(
            (full.spec.taints.iter().flatten().count(), full.spec.readiness_gates.iter().flatten().count()),
            (1, 7)
        );

        assert_eq!(updated(&full, &control_plane()), full);
        assert_eq!(updated(&full, &bare), plain);
    }

    #[test]
    fn a_deleting_machine_gets_timeouts_but_no_hook_back() {
        let mut machine = Machine::default();
        machine.metadata.deletion_timestamp = Some(Time(jiff::Timestamp::UNIX_EPOCH));
        let machine = updated(&machine, &control_plane());
        assert_eq!((machine.annotation(annotation::PRE_TERMINATE_HOOK), machine.annotation("note")), (None, None));
        assert_eq!(machine.spec.deletion.unwrap().node_drain_timeout_seconds, Some(30));
    }
}
