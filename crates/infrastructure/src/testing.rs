//! The objects that plans are tested on.

use std::sync::Arc;

use capstan_api::capi::Machine;
use capstan_api::contract::{annotation, label};
use capstan_api::infrastructure::{CapstanCluster, CapstanMachine};
use capstan_runtime::Key;
use serde_json::{Value, from_value, json};

use crate::cluster::SERVICES_FINALIZER;
use crate::fleet::Family;

pub struct World {
    pub family: Family,
    /// There even if the family lacks it.
    pub infrastructure: CapstanCluster,
    pub machine: Option<Machine>,
    pub capstan_machine: Option<CapstanMachine>,
}

impl World {
    /// A running cluster with one control-plane machine, but for the `facts`, which commas separate.
    pub fn with(facts: &str) -> Self {
        let mut cluster =
            json!({"metadata": {}, "spec": {}, "status": {"initialization": {"infrastructureProvisioned": true}}});
        let mut infrastructure = json!({
            "metadata": {"finalizers": ["capstan.cluster.x-k8s.io/cluster"]},
            "spec": {
                "clusterID": "a-0000beef",
                "identityRef": {"name": "a"},
                "controlPlaneEndpoint": {"host": "10.89.0.2", "port": 6443},
            },
        });
        let mut machine = json!({
            "metadata": {"labels": {label::CONTROL_PLANE: ""}},
            "spec": {"bootstrap": {"dataSecretName": "a"}},
        });
        let mut capstan_machine = json!({
            "metadata": {"finalizers": ["capstan.cluster.x-k8s.io/machine"]},
            "spec": {"providerID": "podman:///a"},
        });
        let (mut original, mut has_infrastructure, then) = (None, true, json!("1970-01-01T00:00:00Z"));
        let annotate = |object: &mut Value, key: &str| object["metadata"]["annotations"][key] = json!("");
        for fact in facts.split_terminator(", ") {
            match fact {
                "no Cluster" => cluster = Value::Null,
                "no CapstanCluster" => has_infrastructure = false,
                "no Machine" => machine = Value::Null,
                "no CapstanMachine" => capstan_machine = Value::Null,
                "Cluster deleted" => cluster["metadata"]["deletionTimestamp"] = then.clone(),
                "CapstanCluster deleted" => infrastructure["metadata"]["deletionTimestamp"] = then.clone(),
                "Machine deleted" => machine["metadata"]["deletionTimestamp"] = then.clone(),
                "CapstanMachine deleted" => capstan_machine["metadata"]["deletionTimestamp"] = then.clone(),
                "paused" => cluster["spec"]["paused"] = json!(true),
                "no status" => drop(cluster.as_object_mut().map(|cluster| cluster.remove("status"))),
                "a copy" => original = Some(Key::new("other", "original")),
                "externally managed" => annotate(&mut infrastructure, annotation::MANAGED_BY),
                "held for services" => infrastructure["metadata"]["finalizers"] = json!([SERVICES_FINALIZER]),
                "no ID" => infrastructure["spec"]["clusterID"] = Value::Null,
                "nothing created" => infrastructure["spec"]["controlPlaneEndpoint"] = Value::Null,
                "resources deleted" => annotate(&mut infrastructure, "capstan.cluster.x-k8s.io/resources-deleted"),
                "node controller off" => infrastructure["spec"]["cloudControllers"] = json!({"node": false}),
                "routed IPv6 pods" => {
                    cluster["spec"]["clusterNetwork"] = json!({"pods": {"cidrBlocks": ["fd00::/56"]}});
                    infrastructure["spec"]["cloudControllers"] = json!({"route": true});
                    infrastructure["spec"]["podman"] = json!({});
                }
                "worker" => machine["metadata"]["labels"] = Value::Null,
                "hooked" => {
                    annotate(&mut machine, "pre-terminate.delete.hook.machine.cluster.x-k8s.io/capstan-load-balancer")
                }
                "no bootstrap data" => machine["spec"]["bootstrap"] = json!({}),
                "unlisted failure domain" => machine["spec"]["failureDomain"] = json!("west"),
                "no instance" => capstan_machine["spec"] = json!({}),
                "another backend" => {
                    (infrastructure["spec"]["pods"], capstan_machine["spec"]["podman"]) = (json!({}), json!({}));
                }
                "instance gone" => {
                    capstan_machine["status"] = json!({"conditions": [
                        {"type": "Ready", "status": "False", "reason": "InstanceGone", "message": "", "lastTransitionTime": then},
                    ]});
                }
                _ => panic!("no such fact: {fact}"),
            }
        }
        let infrastructure: CapstanCluster = from_value(infrastructure).unwrap();
        let family = Family {
            cluster: from_value::<Option<_>>(cluster).unwrap().map(Arc::new),
            infrastructure: has_infrastructure.then(|| Arc::new(infrastructure.clone())),
            original,
        };
        Self {
            family,
            infrastructure,
            machine: from_value(machine).unwrap(),
            capstan_machine: from_value(capstan_machine).unwrap(),
        }
    }
}
