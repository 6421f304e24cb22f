//! What a Cluster would have made, as its manifest has it.

use anyhow::Result;
use capstan_cloud::{Survey, Topic};
use serde_json::Value;

use super::admit;
use super::library::Library;
use crate::manifest::Object;

pub const STORE: &str = "/capstan/etcd/snapshots/store";

#[derive(Default)]
pub struct Blueprint {
    /// The CapstanCluster's spec.
    pub infrastructure: Option<Value>,
    pub machines: Vec<Machines>,
    /// Null if it takes no snapshots.
    pub snapshot_store: Value,
}

/// Machines that are made from one template.
pub struct Machines {
    pub name: String,
    /// A CapstanMachine's.
    pub spec: Value,
    pub count: u64,
    pub version: Value,
    pub is_control_plane: bool,
    /// The failure domains that they name.
    pub domains: Vec<String>,
}

impl Machines {
    /// `holder` is what has the replicas, and `placed` what has the failure domain.
    pub fn new(name: String, spec: Value, version: &Value, holder: &Value, placed: &Value) -> Self {
        let listed = holder["failureDomains"].as_array().into_iter().flatten();
        let domains = listed.chain([&placed["failureDomain"]]).filter_map(Value::as_str).map(str::to_owned).collect();
        let count = holder["replicas"].as_u64().unwrap_or(1);
        Self { name, spec, count, version: version.clone(), is_control_plane: false, domains }
    }
}

/// Notes that another provider's object is passed over.
pub fn is_ours(reference: &Value, survey: &mut Survey) -> bool {
    let kind = reference["kind"].as_str().unwrap_or("nothing");
    let is_ours = kind.starts_with("Capstan");
    if !is_ours {
        survey.skip(Topic::Manifest, format!("its infrastructure is {kind}, which is not Capstan's"));
    }
    is_ours
}

/// The spec of each machine that this infrastructure object stands for.
pub fn machine_spec(object: &Value) -> Value {
    let pointer = match object["kind"].as_str() {
        Some("CapstanMachineTemplate") => "/spec/template/spec",
        Some("CapstanMachinePool") => "/spec/template",
        Some("CapstanMachinePoolTemplate") => "/spec/template/spec/template",
        _ => "/spec",
    };
    object.pointer(pointer).cloned().unwrap_or_default()
}

impl Blueprint {
    pub async fn gather<'a>(cluster: &'a Object, library: &Library<'a>, survey: &mut Survey) -> Self {
        let mut blueprint = Self::default();
        let (spec, namespace) = (&cluster.value["spec"], cluster.namespace());
        let find = async |reference: &Value| -> Result<Value> { Ok(library.find(reference, namespace).await?.value) };
        if is_ours(&spec["infrastructureRef"], survey) {
            blueprint.infrastructure =
                admit(survey, find(&spec["infrastructureRef"]).await).map(|it| it["spec"].clone());
        }
        let mut control_plane = None;
        if spec["controlPlaneRef"].is_object() {
            control_plane = admit(survey, library.find(&spec["controlPlaneRef"], namespace).await);
        }
        let store = control_plane.as_ref().and_then(|it| it.value["spec"].pointer(STORE));
        blueprint.snapshot_store = store.cloned().unwrap_or_default();
        if blueprint.infrastructure.is_none() {
            return blueprint;
        }
        let owners =
            control_plane.iter().map(|it| (it, true)).chain(library.workers(cluster).into_iter().map(|it| (it, false)));
        for (owner, is_control_plane) in owners {
            let name = format!("{} {}", owner.kind(), owner.name());
            survey.turn_to(Some(&name));
            let holder = &owner.value["spec"];
            let places = ["/machineTemplate/spec", "/machineTemplate", "/template/spec", ""];
            let machine =
                places.into_iter().filter_map(|it| holder.pointer(it)).find(|it| it["infrastructureRef"].is_object());
            // A hosted control plane has no machines.
            let Some(machine) = machine.filter(|machine| is_ours(&machine["infrastructureRef"], survey)) else {
                continue;
            };
            let Some(template) = admit(survey, find(&machine["infrastructureRef"]).await) else { continue };
            let version = if is_control_plane { &holder["version"] } else { &machine["version"] };
            let machines = Machines::new(name, machine_spec(&template), version, holder, machine);
            blueprint.machines.push(Machines { is_control_plane, ..machines });
        }
        blueprint
    }
}
