//! What our webhooks would say to an edit.

use anyhow::{Context, Result, anyhow};
use capstan_api::admission::{self, Admit, Change};
use capstan_api::bootstrap::{CapstanConfig, CapstanConfigTemplate};
use capstan_api::control_plane::CapstanControlPlaneTemplate;
use capstan_api::infrastructure::{
    CapstanCluster, CapstanClusterTemplate, CapstanMachinePool, CapstanMachinePoolTemplate, CapstanMachineTemplate,
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::world::Versions;

/// Other providers' kinds pass, and so do control planes, which are checked with their machines.
pub fn check(kind: &str, versions: &Versions, warnings: &mut Vec<String>) -> Result<()> {
    match kind {
        "CapstanConfig" | "KubeadmConfig" => admit::<CapstanConfig>(versions, warnings).map(drop),
        "CapstanConfigTemplate" | "KubeadmConfigTemplate" => {
            admit::<CapstanConfigTemplate>(versions, warnings).map(drop)
        }
        "CapstanControlPlaneTemplate" => admit::<CapstanControlPlaneTemplate>(versions, warnings).map(drop),
        "CapstanCluster" => admit::<CapstanCluster>(versions, warnings).map(drop),
        "CapstanClusterTemplate" => admit::<CapstanClusterTemplate>(versions, warnings).map(drop),
        "CapstanMachineTemplate" => admit::<CapstanMachineTemplate>(versions, warnings).map(drop),
        "CapstanMachinePool" => admit::<CapstanMachinePool>(versions, warnings).map(drop),
        "CapstanMachinePoolTemplate" => admit::<CapstanMachinePoolTemplate>(versions, warnings).map(drop),
        _ => Ok(()),
    }
}

/// Gives the edited object, with its defaults.
pub fn admit<K: Admit + DeserializeOwned>(versions: &Versions, warnings: &mut Vec<String>) -> Result<K> {
    // Without the kind, which may be either family's.
    let typed = |object: &Value| {
        serde_json::from_value::<K>(
            json!({"metadata": object["metadata"], "spec": object["spec"], "status": object["status"]}),
        )
    };
    let live = (!versions.live.is_null()).then(|| typed(&versions.live)).transpose().context("it cannot be read")?;
    let mut edited = typed(&versions.edited).context("admission would refuse this: spec")?;
    edited.apply_defaults(live.as_ref());
    let change = live.as_ref().map_or_else(Change::create, Change::update);
    let findings = admission::check(&edited, Change { kind: versions.edited["kind"].as_str(), ..change });
    warnings.extend(findings.warnings.iter().map(ToString::to_string));
    findings.refusal().map_or(Ok(edited), |refusal| Err(anyhow!("admission would refuse this: {refusal}")))
}
