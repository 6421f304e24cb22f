//! What a ClusterClass's inline patches make of its templates, for one Cluster.

mod functions;

use anyhow::{Context, Result, bail, ensure};
use capstan_api::contract::CORE_GROUP;
use capstan_budget::{Budget, go_template};
use gotmpl::MissingKey;
use serde_json::{Value, json};

use crate::manifest;

/// What a template is to its Cluster. A pool or a deployment comes with its entry in the topology.
#[derive(Clone, Copy)]
pub enum Part<'a> {
    Infrastructure,
    ControlPlane,
    Deployment(&'a Value),
    Pool(&'a Value),
}

pub struct Topology<'a> {
    pub cluster: &'a Value,
    pub class: &'a Value,
}

pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// A reference to the Cluster's class, and the class's namespace. This and the next two read either API version.
pub fn class_reference(cluster: &Value) -> (Value, Option<&str>) {
    let topology = &cluster["spec"]["topology"];
    let name = topology["classRef"].get("name").unwrap_or(&topology["class"]);
    let namespaces =
        [&topology["classRef"]["namespace"], &topology["classNamespace"], &cluster["metadata"]["namespace"]];
    let namespace = namespaces.into_iter().find_map(Value::as_str);
    (json!({"apiGroup": CORE_GROUP, "kind": "ClusterClass", "name": name}), namespace)
}

/// Where a part of a class names its template.
pub fn template_reference(part: &Value) -> &Value {
    part.get("templateRef").unwrap_or(&part["ref"])
}

/// The `bootstrap` or `infrastructure` part of a class of workers.
pub fn worker_source<'a>(class: &'a Value, role: &str) -> &'a Value {
    class.get(role).unwrap_or(&class["template"][role])
}

impl Topology<'_> {
    /// The names of the patches that only their extensions can apply.
    pub fn external_patches(&self) -> Vec<&str> {
        let patches = items(&self.class["spec"]["patches"]).iter().filter(|patch| !patch["external"].is_null());
        patches.filter_map(|patch| patch["name"].as_str()).collect()
    }

    /// Applies the patches that touch `wanted`, which is a JSON pointer.
    pub fn patch(&self, template: &mut Value, part: Part<'_>, wanted: &str) -> Result<()> {
        let mut variables = self.variables(part);
        variables["builtin"] = self.builtin(part);
        let budget = Budget::default();
        for patch in items(&self.class["spec"]["patches"]) {
            let definitions = items(&patch["definitions"]).iter().filter(|it| selects(&it["selector"], template, part));
            let mut operations: Vec<_> = definitions.flat_map(|definition| items(&definition["jsonPatches"])).collect();
            operations.retain(|it| {
                it["path"].as_str().is_some_and(|path| path.starts_with(wanted) || wanted.starts_with(path))
            });
            let outcome = apply(patch, &operations, template, &variables, &budget);
            outcome.with_context(|| format!("the class's patch {}", patch["name"]))?;
        }
        Ok(())
    }

    /// With the class's defaults, and without the builtin ones.
    pub fn variables(&self, part: Part<'_>) -> Value {
        let topology = &self.cluster["spec"]["topology"];
        let overrides = match part {
            Part::Infrastructure => &Value::Null,
            Part::ControlPlane => &topology["controlPlane"]["variables"]["overrides"],
            Part::Deployment(entry) | Part::Pool(entry) => &entry["variables"]["overrides"],
        };
        let mut variables = json!({});
        for definition in items(&self.class["spec"]["variables"]) {
            let mut given = items(&topology["variables"]).iter().chain(items(overrides));
            let given = given.rfind(|variable| variable["name"] == definition["name"]);
            let mut value = given.map(|variable| variable["value"].clone()).unwrap_or_default();
            fill_defaults(&mut value, &definition["schema"]["openAPIV3Schema"]);
            if let Some(name) = definition["name"].as_str().filter(|_| !value.is_null()) {
                variables[name] = value;
            }
        }
        variables
    }

    fn builtin(&self, part: Part<'_>) -> Value {
        let (metadata, spec) = (&self.cluster["metadata"], &self.cluster["spec"]);
        let (network, topology) = (&spec["clusterNetwork"], &spec["topology"]);
        let version = &topology["version"];
        let mut builtin = json!({"cluster": {
            "name": metadata["name"],
            "namespace": metadata["namespace"].as_str().unwrap_or("default"),
            "metadata": {"labels": metadata["labels"], "annotations": metadata["annotations"]},
            "topology": {"version": version, "class": self.class["metadata"]["name"]},
            "network": {
                "serviceDomain": network["serviceDomain"],
                "pods": network["pods"]["cidrBlocks"],
                "services": network["services"]["cidrBlocks"],
            },
        }});
        let workers = |entry: &Value| json!({"version": version, "class": entry["class"], "topologyName": entry["name"], "replicas": entry["replicas"]});
        match part {
            Part::Infrastructure => {}
            Part::ControlPlane => {
                builtin["controlPlane"] = json!({"version": version, "replicas": topology["controlPlane"]["replicas"]});
            }
            Part::Deployment(entry) => builtin["machineDeployment"] = workers(entry),
            Part::Pool(entry) => builtin["machinePool"] = workers(entry),
        }
        builtin
    }
}

/// As the API server does with a schema's defaults.
fn fill_defaults(value: &mut Value, schema: &Value) {
    if value.is_null() {
        value.clone_from(&schema["default"]);
    }
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| fill_defaults(item, &schema["items"])),
        Value::Object(fields) => {
            for (name, property) in schema["properties"].as_object().into_iter().flatten() {
                fill_defaults(fields.entry(name).or_insert(Value::Null), property);
            }
            fields.retain(|_, field| !field.is_null());
        }
        _ => {}
    }
}

fn selects(selector: &Value, template: &Value, part: Part<'_>) -> bool {
    let wanted = &selector["matchResources"];
    let has_class = |list: &str, entry: &Value| {
        let class = entry["class"].as_str().unwrap_or_default();
        items(&wanted[list]["names"]).iter().filter_map(Value::as_str).any(|name| {
            name == class
                || name.strip_prefix('*').is_some_and(|suffix| class.ends_with(suffix))
                || name.strip_suffix('*').is_some_and(|prefix| class.starts_with(prefix))
        })
    };
    let is_wanted = match part {
        Part::Infrastructure => wanted["infrastructureCluster"] == true,
        Part::ControlPlane => wanted["controlPlane"] == true,
        Part::Deployment(entry) => has_class("machineDeploymentClass", entry),
        Part::Pool(entry) => has_class("machinePoolClass", entry),
    };
    is_wanted && selector["kind"] == template["kind"] && selector["apiVersion"] == template["apiVersion"]
}

fn apply(patch: &Value, operations: &[&Value], template: &mut Value, variables: &Value, budget: &Budget) -> Result<()> {
    if operations.is_empty() {
        return Ok(());
    }
    if let Some(condition) = patch["enabledIf"].as_str()
        && evaluate(condition, variables, budget)? != true
    {
        return Ok(());
    }
    for operation in operations {
        let value = match (&operation["valueFrom"]["variable"], &operation["valueFrom"]["template"]) {
            (Value::String(name), _) => variable(name, variables)?,
            (_, Value::String(source)) => evaluate(source, variables, budget)?,
            _ => operation["value"].clone(),
        };
        let operation =
            serde_json::from_value(json!({"op": operation["op"], "path": operation["path"], "value": value}));
        json_patch::patch(template, &[operation.context("an operation is malformed")?])?;
    }
    Ok(())
}

/// `name` is as in `builtin.cluster.network.pods[0]`.
fn variable(name: &str, variables: &Value) -> Result<Value> {
    let pointer = format!("/{}", name.replace(['.', '['], "/").replace(']', ""));
    match variables.pointer(&pointer) {
        None | Some(Value::Null) => bail!("the variable {name} has no value here"),
        Some(value) => Ok(value.clone()),
    }
}

fn evaluate(source: &str, variables: &Value, budget: &Budget) -> Result<Value> {
    let data = functions::from_json(variables);
    let text = go_template::expand_with(functions::template(budget), budget, source, &data, MissingKey::default())?;
    ensure!(!text.contains("<no value>"), "it prints a value that is not known here");
    manifest::parse_value(&text).context("it does not give YAML")
}
