//! One cluster, alone in the namespace of its name.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use capstan_lab::in_memory::Flavor;
use capstan_lab::kubectl::{self, items, name, text};
use capstan_lab::processes::Api;
use capstan_lab::scenario::CONTROL_PLANE_LABEL;
use capstan_lab::wait;
use serde_json::{Value, json};

/// Half of the time between core's resyncs, so that nothing passes by waiting for one.
pub const PATIENCE: u64 = 300;
pub const OLD: &str = "v1.33.4";
pub const NEW: &str = "v1.34.3";
pub const CONTROL_PLANE: &str = "KubeadmControlPlane";

pub struct Tenant {
    pub api: Api,
    pub flavor: Flavor,
}

/// Each Machine's generation, by its UID.
pub type Machines = BTreeMap<String, i64>;

impl Tenant {
    pub fn name(&self) -> &str {
        self.api.namespace()
    }

    /// The words that name it to the command.
    pub fn words(&self) -> String {
        format!("{0} --namespace={0}", self.name())
    }

    pub fn control_plane(&self) -> Result<Value> {
        self.api.list(CONTROL_PLANE)?.pop().context("there is no control plane")
    }

    pub fn patch_control_plane(&self, patch: &Value) -> Result<()> {
        self.api.patch(CONTROL_PLANE, name(&self.control_plane()?), patch).map(drop)
    }

    pub fn patch_cluster(&self, spec: &Value) -> Result<()> {
        self.api.patch("Cluster", self.name(), &json!({"spec": spec})).map(drop)
    }

    pub fn wait_for_control_plane(&self, wanted: impl Fn(&Value) -> bool) -> Result<Value> {
        self.api.wait_for(CONTROL_PLANE, name(&self.control_plane()?), PATIENCE, wanted)
    }

    /// Waits for the provider in charge to say so.
    pub fn set_paused(&self, paused: bool) -> Result<()> {
        self.patch_cluster(&json!({"paused": paused}))?;
        let wanted = if paused { "True" } else { "False" };
        self.wait_for_control_plane(|it| kubectl::condition(it, "Paused")["status"] == wanted).map(drop)
    }

    /// Only a class takes the workers along.
    pub fn upgrade(&self) -> Result<()> {
        match self.flavor {
            Flavor::Plain => self.patch_control_plane(&json!({"spec": {"version": NEW}})),
            Flavor::Class => self.patch_cluster(&json!({"topology": {"version": NEW}})),
        }
    }

    /// Merges these into the labels that the control plane gives its machines.
    pub fn label_machines(&self, labels: &Value) -> Result<()> {
        let template = json!({"metadata": {"labels": labels}});
        match self.flavor {
            Flavor::Plain => self.patch_control_plane(&json!({"spec": {"machineTemplate": template}})),
            Flavor::Class => self.patch_cluster(&json!({"topology": {"controlPlane": template}})),
        }
    }

    /// Waits until each control-plane machine's three objects have this value, or with null lack the label.
    pub fn wait_for_label(&self, key: &str, value: &Value) -> Result<()> {
        wait::until(&format!("the label {key} to be {value}"), 60, || {
            self.parts()?.iter().try_for_each(|part| {
                ensure!(part["metadata"]["labels"][key] == *value, "{} has {:#}", part["kind"], part["metadata"]);
                Ok(())
            })
        })
    }

    /// The control plane's Machines, configs and infrastructure machines.
    pub fn parts(&self) -> Result<Vec<Value>> {
        let mut parts =
            [self.api.list("Machine")?, self.api.list("KubeadmConfig")?, self.api.list("DevMachine")?].concat();
        parts.retain(is_of_control_plane);
        Ok(parts)
    }

    pub fn machines(&self) -> Result<Machines> {
        let entry =
            |it: &Value| (text(&it["metadata"]["uid"]).to_owned(), it["metadata"]["generation"].as_i64().unwrap());
        Ok(self.api.list("Machine")?.iter().map(entry).collect())
    }

    /// Waits until nothing is under way, with the control plane at `version`.
    pub fn settle(&self, version: &str) -> Result<Machines> {
        self.settle_within(version, PATIENCE)
    }

    pub fn settle_within(&self, version: &str, seconds: u64) -> Result<Machines> {
        wait::until(&format!("{} to settle at {version}", self.name()), seconds, || {
            let control_plane = self.control_plane()?;
            let status = &control_plane["status"];
            let replicas = &control_plane["spec"]["replicas"];
            let has_counts = ["replicas", "readyReplicas", "upToDateReplicas"].iter().all(|it| status[it] == *replicas);
            let is_current = status["observedGeneration"] == control_plane["metadata"]["generation"];
            ensure!(has_counts && is_current && status["version"] == version, "its status is {status:#}");
            let machines = self.api.list("Machine")?;
            ensure!(*replicas == machines.len() - 1, "there are {} Machines", machines.len());
            for machine in &machines {
                let follows = self.flavor == Flavor::Class || is_of_control_plane(machine);
                ensure!(!follows || machine["spec"]["version"] == version, "{} is old", name(machine));
                kubectl::require(machine, "Ready")?;
                kubectl::require(machine, "UpToDate")?;
            }
            kubectl::require(&self.api.get("Cluster", self.name())?, "Available")?;
            self.machines()
        })
    }
}

fn is_of_control_plane(object: &Value) -> bool {
    object["metadata"]["labels"][CONTROL_PLANE_LABEL].is_string()
}

/// The path of each value in a status, and each condition's type and status.
pub fn outline(value: &Value, path: &str) -> BTreeSet<String> {
    match value {
        Value::Object(fields) => fields.iter().flat_map(|(key, it)| outline(it, &format!("{path}.{key}"))).collect(),
        _ if path.ends_with(".conditions") => {
            items(value).iter().map(|it| format!("{path} {} {}", it["type"], it["status"])).collect()
        }
        _ if value.is_number() => [format!("{path} {value}")].into(),
        _ => [path.to_owned()].into(),
    }
}
