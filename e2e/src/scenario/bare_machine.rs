//! A control plane made by hand.

use anyhow::{Context, Result};
use serde_json::json;

use super::{CONTROL_PLANE_LABEL, Cluster, Shape};

impl Cluster {
    /// Changes the manifest to have one control-plane Machine, named `first`, and no control-plane object.
    pub fn replace_control_plane_with_machine(&mut self, shape: Shape) -> Result<()> {
        let config = self.object("CapstanControlPlane")?["spec"]["kubeadmConfigSpec"].take();
        self.objects.retain(|object| object["kind"] != "CapstanControlPlane");
        self.object("Cluster")?["spec"].as_object_mut().context("a Cluster without a spec")?.remove("controlPlaneRef");

        let (bootstrap, infrastructure) = ("bootstrap.cluster.x-k8s.io", "infrastructure.cluster.x-k8s.io");
        let metadata = json!({"name": "first", "labels": {CONTROL_PLANE_LABEL: ""}});
        let object = |group, kind, spec| {
            json!({
                "apiVersion": format!("{group}/v1beta2"), "kind": kind, "metadata": metadata, "spec": spec,
            })
        };
        let machine = json!({
            "clusterName": self.name,
            "version": shape.version,
            "bootstrap": {"configRef": {"apiGroup": bootstrap, "kind": "CapstanConfig", "name": "first"}},
            "infrastructureRef": {"apiGroup": infrastructure, "kind": "CapstanMachine", "name": "first"},
        });
        self.objects.extend([
            object(bootstrap, "CapstanConfig", config),
            object(infrastructure, "CapstanMachine", json!({"podman": {}})),
            object("cluster.x-k8s.io", "Machine", machine),
        ]);
        Ok(())
    }
}
