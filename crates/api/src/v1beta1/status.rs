//! The status in `v1beta1`. Its legacy fields are worked out from the `v1beta2` status on each read.

use serde_json::{Value, json};

use super::tree;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Config,
    ControlPlane,
}

impl Status {
    /// Fields that only change place: the `v1beta1` path, then the `v1beta2` one.
    pub fn moves(self) -> &'static [(&'static str, &'static str)] {
        match self {
            Self::Config => &[("v1beta2.conditions", "conditions"), ("ready", "initialization.dataSecretCreated")],
            Self::ControlPlane => &[
                ("v1beta2.conditions", "conditions"),
                ("v1beta2.availableReplicas", "availableReplicas"),
                ("v1beta2.readyReplicas", "readyReplicas"),
                ("v1beta2.upToDateReplicas", "upToDateReplicas"),
                ("initialized", "initialization.controlPlaneInitialized"),
                ("lastRemediation.timestamp", "lastRemediation.time"),
            ],
        }
    }

    /// Fields that only `v1beta1` has: the name, the type and the description.
    pub fn legacy_fields(self) -> Vec<(&'static str, &'static str, &'static str)> {
        let mut fields = vec![
            ("conditions", "array", "The main conditions, in the old form. `v1beta2.conditions` has them all."),
            ("failureReason", "string", "Never set by Capstan, which reports faults in conditions."),
            ("failureMessage", "string", "Never set by Capstan, which reports faults in conditions."),
        ];
        if self == Self::ControlPlane {
            fields.extend([
                ("ready", "boolean", "Whether at least one machine is ready."),
                ("readyReplicas", "integer", "How many machines are ready."),
                ("unavailableReplicas", "integer", "How many machines are not ready."),
                ("updatedReplicas", "integer", "How many machines match the spec."),
            ]);
        }
        fields
    }

    pub fn to_new(self, mut status: Value) -> Value {
        for (name, ..) in self.legacy_fields() {
            tree::take(&mut status, name, "");
        }
        for (old, new) in self.moves() {
            relocate(&mut status, old, new);
        }
        tree::take(&mut status, "v1beta2", "");
        status
    }

    pub fn to_old(self, mut status: Value) -> Value {
        let mut legacy = self.legacy_values(&status);
        let stored = tree::take(&mut status, "deprecated", "").unwrap_or_default();
        legacy.extend(self.legacy_fields().into_iter().map(|(name, ..)| (name, stored["v1beta1"].get(name).cloned())));
        for (old, new) in self.moves() {
            relocate(&mut status, new, old);
        }
        tree::take(&mut status, "initialization", "");
        for (name, value) in legacy {
            value.into_iter().for_each(|value| tree::put(&mut status, name, value));
        }
        status
    }

    fn legacy_values(self, status: &Value) -> Vec<(&'static str, Option<Value>)> {
        let conditions = self.legacy_conditions(status);
        let mut values = vec![("conditions", (!conditions.is_empty()).then(|| conditions.into()))];
        if self == Self::ControlPlane {
            let ready = status["readyReplicas"].as_i64();
            let unready = status["replicas"].as_i64().zip(ready).map(|(all, ready)| all.saturating_sub(ready).max(0));
            values.extend([
                ("ready", ready.map(|ready| (ready > 0).into())),
                ("readyReplicas", ready.map(Value::from)),
                ("unavailableReplicas", unready.map(Value::from)),
                ("updatedReplicas", status.get("upToDateReplicas").cloned()),
            ]);
        }
        values
    }

    /// Old readers take every `False` for a fault, so conditions such as `Paused` are left out.
    fn legacy_conditions(self, status: &Value) -> Vec<Value> {
        let old_and_new: &[(&str, &str)] = match self {
            Self::Config => &[
                ("Ready", "Ready"),
                ("CertificatesAvailable", "CertificatesAvailable"),
                ("DataSecretAvailable", "DataSecretAvailable"),
            ],
            Self::ControlPlane => &[
                ("Ready", "Available"),
                ("Available", "Initialized"),
                ("CertificatesAvailable", "CertificatesAvailable"),
                ("ControlPlaneComponentsHealthy", "ControlPlaneComponentsHealthy"),
                ("EtcdClusterHealthy", "EtcdClusterHealthy"),
                ("MachinesReady", "MachinesReady"),
                ("MachinesSpecUpToDate", "MachinesUpToDate"),
            ],
        };
        let legacy = |(old, new): &(&str, &str)| {
            let condition = status["conditions"].as_array()?.iter().find(|condition| condition["type"] == *new)?;
            let mut legacy = json!({"type": old});
            for name in ["status", "lastTransitionTime", "reason", "message"] {
                if let Some(value) = condition.get(name).filter(|value| *value != "") {
                    tree::put(&mut legacy, name, value.clone());
                }
            }
            Some(legacy)
        };
        old_and_new.iter().filter_map(legacy).collect()
    }
}

fn relocate(status: &mut Value, from: &str, to: &str) {
    if let Some(value) = tree::take(status, from, "") {
        tree::put(status, to, value);
    }
}
