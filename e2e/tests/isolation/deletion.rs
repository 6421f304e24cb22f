//! A Cluster that is forced away and applied again, with core at work.

use anyhow::Result;
use capstan_lab::kubectl::text;
use capstan_lab::processes::{Api, Provider};
use serde_json::{Value, json};

use crate::PATIENCE;
use crate::fleet::{self, Fleet, WITH_CORE, first_machine, reference};

const NAME: &str = "again";

/// The test stands in for whatever provisions the infrastructure.
fn apply(api: &Api) -> Result<()> {
    let [template, control_plane] = fleet::control_plane(NAME)?;
    let infrastructure = json!({
        "apiVersion": "infrastructure.cluster.x-k8s.io/v1beta2", "kind": "CapstanCluster",
        "metadata": {"name": NAME, "annotations": {"cluster.x-k8s.io/managed-by": "test"}},
        "spec": {"identityRef": {"name": "none"}, "podman": {}, "controlPlaneEndpoint": {"host": "127.0.0.1", "port": 1}},
    });
    let cluster = json!({
        "apiVersion": "cluster.x-k8s.io/v1beta2", "kind": "Cluster", "metadata": {"name": NAME},
        "spec": {"infrastructureRef": reference(&infrastructure), "controlPlaneRef": reference(&control_plane)},
    });
    [template, infrastructure, control_plane, cluster].iter().try_for_each(|object| api.create(object).map(drop))
}

#[test]
#[ignore = "needs the lab"]
fn the_former_clusters_machine_does_not_wait_for_the_new_ones_infrastructure() -> Result<()> {
    let mut fleet = Fleet::start()?;
    let api = fleet.management.namespace(WITH_CORE)?;
    apply(&api)?;
    api.patch("CapstanCluster", "again/status", &json!({"status": {"initialization": {"provisioned": true}}}))?;
    let machine = first_machine(&api)?;
    let machine = text(&machine["metadata"]["name"]);
    api.wait_for("Machine", machine, PATIENCE, |it| it["spec"]["bootstrap"]["dataSecretName"].is_string())?;

    // Without its operator the control plane cannot release the Machine before the Cluster has gone.
    fleet.restart_with(Provider::ControlPlane, &["--namespace=default"])?;
    api.delete("Cluster", NAME)?;
    api.patch("Cluster", NAME, &json!({"metadata": {"finalizers": null}}))?;
    api.wait_until_gone("Cluster", NAME, PATIENCE)?;
    fleet.restart_with(Provider::ControlPlane, &[])?;
    for kind in ["CapstanControlPlane", "CapstanCluster", "CapstanMachineTemplate"] {
        api.wait_until_gone(kind, NAME, PATIENCE)?;
    }
    let is_held =
        |it: &Value| it["metadata"]["deletionTimestamp"].is_string() && it.to_string().contains("kcp-cleanup");
    api.wait_for("Machine", machine, PATIENCE, is_held)?;

    apply(&api)?;
    api.wait_until_gone("Machine", machine, PATIENCE)?;
    fleet.require_unharmed()
}
