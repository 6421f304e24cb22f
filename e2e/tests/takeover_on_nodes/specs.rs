//! The specs of Cluster API's own that need its kinds, with `capstan-kubeadm` serving those.

use anyhow::Result;
use capstan_lab::kubectl::text;
use capstan_lab::lab::Lab;
use capstan_lab::scenario::CONTROL_PLANE_LABEL;
use capstan_lab::scenario::upstream::{ALL_KINDS, hand_to_upstream};
use capstan_lab::specs::{self, Flavor};
use serde_json::{Value, json};

fn plain() -> Result<Flavor> {
    let mut flavor = Flavor::of(&["cluster-template.yaml"])?;
    hand_to_upstream(&mut flavor.objects, &ALL_KINDS)?;
    Ok(flavor)
}

fn run(spec: &str, flavor: Flavor) -> Result<()> {
    Lab::current()?.with_capstan_kubeadm(|| specs::run(spec, flavor))
}

#[test]
#[ignore = "needs the lab"]
fn control_plane_and_deployment_rollout() -> Result<()> {
    let mut flavor = plain()?;
    flavor.spec("KubeadmControlPlane")?["machineTemplate"]["spec"]["taints"] = specs::expected_taints();
    flavor.spec("MachineDeployment")?["template"]["spec"]["taints"] = specs::expected_taints();
    run("kcp-md-rollout", flavor)
}

#[test]
#[ignore = "needs the lab"]
fn control_plane_adoption() -> Result<()> {
    let mut flavor = plain()?;
    flavor.objects.retain(|object| object["kind"] != "MachineHealthCheck");
    let mut first = machine_made_by_hand(flavor.spec("KubeadmControlPlane")?["kubeadmConfigSpec"].clone());
    let mut cluster = flavor.object("Cluster")?.clone();
    cluster["spec"].as_object_mut().unwrap().remove("controlPlaneRef");
    first.extend([cluster, flavor.object("CapstanCluster")?.clone()]);
    flavor
        .objects
        .retain(|object| ["Cluster", "KubeadmControlPlane", "CapstanMachineTemplate"].contains(&text(&object["kind"])));

    // The spec applies the objects with one label, and then those with the other.
    first.iter_mut().for_each(|object| object["metadata"]["labels"]["kcp-adoption.step1"] = json!(""));
    flavor.objects.iter_mut().for_each(|object| object["metadata"]["labels"]["kcp-adoption.step2"] = json!(""));
    flavor.objects.splice(0..0, first);
    run("kcp-adoption", flavor)
}

fn machine_made_by_hand(mut config: Value) -> Vec<Value> {
    const NAME: &str = "${CLUSTER_NAME}-first";
    // By upstream's comparison, only what a control plane would have made itself is up to date.
    config.as_object_mut().unwrap().remove("joinConfiguration");
    config["clusterConfiguration"]["featureGates"]["ControlPlaneKubeletLocalMode"] = json!(true);
    let object = |group: &str, kind, spec| {
        let metadata = json!({"name": NAME, "labels": {CONTROL_PLANE_LABEL: ""}});
        json!({"apiVersion": format!("{group}cluster.x-k8s.io/v1beta2"), "kind": kind, "metadata": metadata, "spec": spec})
    };
    let machine = json!({
        "clusterName": "${CLUSTER_NAME}",
        "version": "${KUBERNETES_VERSION}",
        "bootstrap": {"configRef": {"apiGroup": "bootstrap.cluster.x-k8s.io", "kind": "KubeadmConfig", "name": NAME}},
        "infrastructureRef": {"apiGroup": "infrastructure.cluster.x-k8s.io", "kind": "CapstanMachine", "name": NAME},
    });
    vec![
        object("bootstrap.", "KubeadmConfig", config),
        object("infrastructure.", "CapstanMachine", json!({"podman": {}})),
        object("", "Machine", machine),
    ]
}
