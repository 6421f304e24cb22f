//! Cluster API's own e2e specs, each on a flavor that is derived from a shipped template.

use anyhow::Result;
use capstan_lab::kubectl::{push, text};
use capstan_lab::lab::Lab;
use capstan_lab::scenario::CONTROL_PLANE_LABEL;
use capstan_lab::specs::{self, Flavor, is_template};
use capstan_lab::tools::OLD_KUBERNETES;
use serde_json::{Value, json};

const PLAIN: &str = "cluster-template.yaml";
const TOPOLOGY: [&str; 2] = ["clusterclass-podman-v2.yaml", "cluster-template-topology.yaml"];

#[test]
#[ignore = "needs the lab"]
fn quick_start_plain() -> Result<()> {
    specs::run("quick-start", Flavor::of(&[PLAIN])?)
}

#[test]
#[ignore = "needs the lab"]
fn quick_start_topology() -> Result<()> {
    specs::run("quick-start-topology", topology_with_pool(1)?)
}

#[test]
#[ignore = "needs the lab"]
fn deployment_scale() -> Result<()> {
    specs::run("md-scale", Flavor::of(&[PLAIN])?)
}

#[test]
#[ignore = "needs the lab"]
fn deployment_remediation() -> Result<()> {
    let (mut flavor, labels) = (Flavor::of(&[PLAIN])?, json!({"e2e.remediation.label": ""}));
    flavor.spec("MachineDeployment")?["template"]["metadata"]["labels"] = labels.clone();
    flavor.replace_health_checks(health_check(&labels, 600));
    specs::run("md-remediation", flavor)
}

#[test]
#[ignore = "needs the lab"]
fn control_plane_remediation() -> Result<()> {
    let mut flavor = Flavor::of(&[PLAIN])?;
    let authority = Lab::current()?.kubectl()?.get("configmap", "kube-root-ca.crt")?;
    let control_plane = flavor.spec("CapstanControlPlane")?;
    // The spec counts the Machines, and expects each to be made only once the last has joined.
    control_plane["capstan"]["stagedJoins"] = json!(false);
    let config = &mut control_plane["kubeadmConfigSpec"];
    push(&mut config["files"], json!({"path": "/etc/management.crt", "content": text(&authority["data"]["ca.crt"])}));
    push(&mut config["files"], json!({"path": "/etc/await-signal", "content": include_str!("specs/await-signal")}));
    push(&mut config["preKubeadmCommands"], json!("sh /etc/await-signal ${SERVER} ${NAMESPACE} ${TOKEN}"));
    flavor.replace_health_checks(health_check(&json!({CONTROL_PLANE_LABEL: "", "mhc-test": "fail"}), 30));
    specs::run("kcp-remediation", flavor)
}

#[test]
#[ignore = "needs the lab"]
fn cluster_deletion() -> Result<()> {
    specs::run("cluster-deletion", Flavor::of(&TOPOLOGY)?)
}

#[test]
#[ignore = "needs the lab"]
fn machine_pool() -> Result<()> {
    specs::run("machine-pool", Flavor::of(&["cluster-template-machine-pool.yaml"])?)
}

#[test]
#[ignore = "needs the lab"]
fn class_changes() -> Result<()> {
    let mut flavor = topology_with_pool(0)?;
    // The spec copies a template to another namespace once for each reference, so no two may share one.
    let mut config = flavor.object("CapstanConfigTemplate")?.clone();
    config["metadata"]["name"] = json!("podman-v2-pool");
    flavor.objects.push(config);
    flavor.spec("ClusterClass")?["workers"]["machinePools"][0]["bootstrap"]["templateRef"]["name"] =
        json!("podman-v2-pool");
    specs::run("clusterclass-changes", flavor)
}

#[test]
#[ignore = "needs the lab"]
fn class_rollout() -> Result<()> {
    let mut flavor = topology_with_pool(0)?;
    // The spec replaces this metadata, and checks that it leaves every object that it had reached.
    let metadata = json!({"labels": {"from-topology": "first"}, "annotations": {"from-topology": "first"}});
    let topology = &mut flavor.spec("Cluster")?["topology"];
    topology["controlPlane"]["taints"] = specs::expected_taints();
    topology["controlPlane"]["metadata"] = metadata.clone();
    topology["workers"]["machineDeployments"][0]["taints"] = specs::expected_taints();
    topology["workers"]["machineDeployments"][0]["metadata"] = metadata;
    for template in flavor.objects.iter_mut().filter(|object| is_template(object)) {
        let mark = json!({text(&template["kind"]): "from-template"});
        template["spec"]["template"]["metadata"] = json!({"labels": mark, "annotations": mark});
    }
    specs::run("clusterclass-rollout", flavor)
}

#[test]
#[ignore = "needs the lab"]
fn class_upgrade() -> Result<()> {
    let mut flavor = topology_with_pool(1)?;
    let coredns = json!({"name": "coreDNSImageTag", "value": specs::coredns_tag(OLD_KUBERNETES)?});
    push(&mut flavor.spec("Cluster")?["topology"]["variables"], coredns);
    specs::run("cluster-upgrade", flavor)
}

#[test]
#[ignore = "needs the lab"]
fn node_drain() -> Result<()> {
    specs::run("node-drain", Flavor::of(&TOPOLOGY)?)
}

fn topology_with_pool(replicas: u32) -> Result<Flavor> {
    let mut flavor = Flavor::of(&TOPOLOGY)?;
    let pool = json!({"class": "default-worker", "name": "mp-0", "replicas": replicas});
    flavor.spec("Cluster")?["topology"]["workers"]["machinePools"] = json!([pool]);
    Ok(flavor)
}

/// Watches for the Node condition that the remediation specs set.
fn health_check(labels: &Value, startup_seconds: u32) -> Value {
    json!({
        "apiVersion": "cluster.x-k8s.io/v1beta2",
        "kind": "MachineHealthCheck",
        "metadata": {"name": "${CLUSTER_NAME}"},
        "spec": {
            "clusterName": "${CLUSTER_NAME}",
            "selector": {"matchLabels": labels},
            "checks": {
                "nodeStartupTimeoutSeconds": startup_seconds,
                "unhealthyNodeConditions": [{
                    "type": "e2e.remediation.condition", "status": "False", "timeoutSeconds": 5,
                }],
            },
        },
    })
}
