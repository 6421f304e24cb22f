//! The templates, classes and other files that a release ships.

use std::fs;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::command::Run;
use crate::kubectl::{self, text};
use crate::{cache, cmd, tools};

/// Where each kind, ours or upstream's, holds a config's spec.
const CONFIG_SPECS: [(&str, &str); 4] = [
    ("ControlPlane", "/spec/kubeadmConfigSpec"),
    ("ControlPlaneTemplate", "/spec/template/spec/kubeadmConfigSpec"),
    ("Config", "/spec"),
    ("ConfigTemplate", "/spec/template/spec"),
];

/// A file of `templates/`, with its variables filled in by clusterctl.
pub fn generate<'a>(file: &str, variables: impl IntoIterator<Item = (&'a str, &'a str)>) -> Result<String> {
    let home = tempfile::tempdir()?;
    let mut generate = cmd!(tools::clusterctl()?, "generate", "yaml", "--from");
    generate.arg(tools::repository().join("templates").join(file)).envs(variables);
    generate.env("CLUSTERCTL_DISABLE_VERSIONCHECK", "true");
    generate.env("HOME", home.path()).env("XDG_CONFIG_HOME", home.path()).text()
}

/// The one document of a file of `deploy/`.
pub fn document(file: &str) -> Result<Value> {
    let text = fs::read_to_string(tools::repository().join("deploy").join(file))?;
    kubectl::parse(&text)?.pop().with_context(|| format!("{file} is empty"))
}

pub fn config_spec(object: &mut Value) -> Option<&mut Value> {
    let (_, pointer) = CONFIG_SPECS.iter().find(|(suffix, _)| text(&object["kind"]).ends_with(suffix))?;
    object.pointer_mut(pointer)
}

/// Every config's spec, with its variables unfilled, and the name of its file.
pub fn config_specs() -> Result<Vec<(String, Value)>> {
    let mut specs = Vec::new();
    for (file, mut objects) in files()? {
        specs.extend(objects.iter_mut().filter_map(config_spec).map(|spec| (file.clone(), spec.take())));
    }
    Ok(specs)
}

fn files() -> Result<Vec<(String, Vec<Value>)>> {
    let mut files = Vec::new();
    for file in cache::files(&tools::repository().join("templates"))? {
        let name = file.file_name().unwrap_or_default().display().to_string();
        files.push((name, kubectl::parse(&fs::read_to_string(file)?)?));
    }
    Ok(files)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kubectl::name;

    #[test]
    fn every_config_stops_at_a_failure_and_writes_no_settings_by_shell() {
        let specs = config_specs().unwrap();
        assert!(!specs.is_empty());
        for (file, spec) in specs {
            assert_eq!(spec["capstan"]["strict"], true, "{file}");
            assert!(!spec["preKubeadmCommands"].to_string().contains("Configuration"), "{file}");
        }
    }

    #[test]
    fn every_control_plane_is_renewed_and_repaired_and_so_are_its_workers() {
        for (file, objects) in files().unwrap().into_iter().filter(|(file, _)| !file.contains("topology")) {
            let spec = |kind: &str| objects.iter().find(|object| object["kind"] == kind).map(|object| &object["spec"]);
            let template = || &spec("CapstanControlPlaneTemplate").unwrap()["template"]["spec"];
            let control_plane = spec("CapstanControlPlane").unwrap_or_else(template);
            assert_eq!(control_plane["rollout"]["before"]["certificatesExpiryDays"], 45, "{file}");

            let checks: Vec<_> = match spec("ClusterClass") {
                Some(class) => {
                    let workers = &class["workers"]["machineDeployments"][0];
                    vec![&class["controlPlane"]["healthCheck"], &workers["healthCheck"]]
                }
                None => objects.iter().filter(|it| it["kind"] == "MachineHealthCheck").map(|it| &it["spec"]).collect(),
            };
            assert_eq!(checks.len(), 2, "{file}");
            // A machine must not be replaced while kubeadm still waits, which by default is for four minutes.
            let timeouts = &control_plane["kubeadmConfigSpec"]["initConfiguration"]["timeouts"];
            let kubeadm_waits = timeouts["controlPlaneComponentHealthCheckSeconds"].as_u64().unwrap_or(240);
            for check in checks {
                assert!(check["checks"]["nodeStartupTimeoutSeconds"].as_u64().unwrap() > kubeadm_waits, "{file}");
            }
        }
    }

    /// Applying a class over its namesake would replace the machines of every cluster that uses that one.
    #[test]
    fn a_class_and_its_templates_share_no_name_with_an_earlier_release() {
        for (file, objects) in files().unwrap() {
            let Some(class) = file.strip_prefix("clusterclass-").and_then(|it| it.strip_suffix(".yaml")) else {
                continue;
            };
            assert!(class.ends_with("-v2"), "{file}");
            assert!(objects.iter().all(|object| name(object).starts_with(class)), "{file}");
        }
    }
}
