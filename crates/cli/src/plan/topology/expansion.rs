//! A Cluster with its class and the class's templates, on one side of the edit.

use std::collections::HashMap;

use anyhow::{Context, Result};
use capstan_api::v1beta1;
use serde_json::Value;

use super::class_of;
use crate::kinds::Kind;
use crate::plan::world::{Name, Versions, World};
use crate::topology::{Part, Topology, items, template_reference, worker_source};

#[derive(Clone, Copy)]
pub enum Side {
    Live,
    Edited,
}

pub struct Expansion {
    pub cluster: Value,
    pub class: Value,
    templates: HashMap<Name, Value>,
}

impl Side {
    fn of(self, versions: &Versions) -> Value {
        match self {
            Self::Live => versions.live.clone(),
            Self::Edited => versions.edited.clone(),
        }
    }
}

impl Expansion {
    /// `None`, with a warning, if the class or one of its templates is missing.
    pub async fn of(
        world: &mut World,
        cluster: &Value,
        side: Side,
        warnings: &mut Vec<String>,
    ) -> Result<Option<Self>> {
        let missing = |name: &Name| format!("the {name} does not exist, so the topology would stand still");
        let name = class_of(cluster).context("it names no class")?;
        let class = side.of(&*world.get(&name, None).await?);
        if class.is_null() {
            warnings.push(missing(&name));
            return Ok(None);
        }
        let mut templates = HashMap::new();
        for reference in references(&class) {
            let Some(name) = Name::referred_to(reference, &name.namespace) else { continue };
            let template = side.of(&*world.get(&name, reference["apiVersion"].as_str()).await?);
            if template.is_null() {
                warnings.push(missing(&name));
                return Ok(None);
            }
            templates.insert(name, template);
        }
        Ok(Some(Self { cluster: cluster.clone(), class, templates }))
    }

    pub fn topology(&self) -> Topology<'_> {
        Topology { cluster: &self.cluster, class: &self.class }
    }

    pub fn version(&self) -> &str {
        self.cluster["spec"]["topology"]["version"].as_str().unwrap_or_default()
    }

    /// With the class's inline patches applied. Null if there is no reference.
    pub fn template(&self, reference: &Value, part: Part<'_>) -> Result<Value> {
        let Some(name) = Name::referred_to(reference, &Name::of(&self.class).namespace) else { return Ok(Value::Null) };
        let mut template = self.templates.get(&name).cloned().unwrap_or_default();
        // The patches are written for the version that the class names.
        let is_converted = Kind::named(&name.kind).is_some();
        let own_version = template["apiVersion"].as_str().unwrap_or_default().to_owned();
        if let Some(version) = reference["apiVersion"].as_str().filter(|_| is_converted) {
            template = v1beta1::convert(template, version)?;
        }
        template["apiVersion"] = reference["apiVersion"].clone();
        self.topology().patch(&mut template, part, "/spec").with_context(|| format!("{} {}", name.kind, name.name))?;
        Ok(if is_converted { v1beta1::convert(template, &own_version)? } else { template })
    }
}

pub fn templates(class: &Value) -> impl Iterator<Item = Name> {
    let namespace = Name::of(class).namespace;
    references(class).filter_map(move |reference| Name::referred_to(reference, &namespace))
}

fn references(class: &Value) -> impl Iterator<Item = &Value> {
    let spec = &class["spec"];
    let workers = ["machineDeployments", "machinePools"].into_iter().flat_map(|list| items(&spec["workers"][list]));
    let of_workers = workers.flat_map(|class| ["bootstrap", "infrastructure"].map(|role| worker_source(class, role)));
    let others = [&spec["infrastructure"], &spec["controlPlane"], &spec["controlPlane"]["machineInfrastructure"]];
    others.into_iter().chain(of_workers).map(template_reference)
}
