//! The Podman templates, for upstream's kubeadm providers.

use anyhow::Result;
use serde_json::{Value, json};

use crate::kubectl::{push, text};
use crate::shipped;

const INIT_CONFIGURATION: &str = "/run/kubeadm/kubeadm.yaml";

/// What follows `Capstan` or `Kubeadm` in the names of the four kinds.
pub const ALL_KINDS: [&str; 4] = ["Config", "ConfigTemplate", "ControlPlane", "ControlPlaneTemplate"];

/// Changes kinds and the references to them, and the fields that only Capstan has.
pub fn hand_to_upstream(objects: &mut Vec<Value>, kinds: &[&str]) -> Result<()> {
    let rename =
        |manifest: String, kind: &&str| manifest.replace(&format!("\"Capstan{kind}\""), &format!("\"Kubeadm{kind}\""));
    *objects = serde_json::from_str(&kinds.iter().fold(json!(objects).to_string(), rename))?;
    objects.iter_mut().filter(|object| text(&object["kind"]).starts_with("Kubeadm")).for_each(without_own_fields);
    Ok(())
}

/// Says with flags and commands what a config's `capstan` fields say, since upstream has none.
pub fn without_own_fields(object: &mut Value) {
    let Some(spec) = shipped::config_spec(object) else { return };
    let Some(own) = spec.as_object_mut().and_then(|spec| spec.remove("capstan")) else { return };

    if let Some(thresholds) = own["kubeletConfiguration"]["evictionHard"].as_object() {
        let thresholds: Vec<_> = thresholds.iter().map(|(signal, least)| format!("{signal}<{}", text(least))).collect();
        for step in ["initConfiguration", "joinConfiguration"] {
            if let Some(flags) = spec.pointer_mut(&format!("/{step}/nodeRegistration/kubeletExtraArgs")) {
                push(flags, json!({"name": "eviction-hard", "value": thresholds.join(",")}));
            }
        }
    }
    if own["kubeProxyConfiguration"].is_object() {
        let header = "apiVersion: kubeproxy.config.k8s.io/v1alpha1\nkind: KubeProxyConfiguration";
        let settings = serde_yaml::to_string(&own["kubeProxyConfiguration"]).unwrap_or_default();
        let append = format!("cat >>{INIT_CONFIGURATION} <<EOF\n\n---\n{header}\n{settings}EOF");
        push(&mut spec["preKubeadmCommands"], json!(format!("if [ -f {INIT_CONFIGURATION} ]; then {append}\nfi\n")));
    }
}
