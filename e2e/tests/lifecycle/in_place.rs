//! What changes, or is kept from changing, without a new machine.

use anyhow::{Result, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use capstan_lab::command::Run;
use capstan_lab::kubectl::text;
use capstan_lab::scenario::{self, Cluster, Shape};
use capstan_lab::tools::OLD_KUBERNETES;
use capstan_lab::wait;
use capstan_pki::{KeyAlgorithm, KeyPair, kubeconfig};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::{CONTROL_PLANE, capstan_plan, condition, create, machine_names, settle, system_image, wait_for_activity};

const SHAPE: Shape = Shape { version: OLD_KUBERNETES, control_planes: 1, workers: 0 };

#[test]
#[ignore = "needs the lab"]
fn metadata_timeouts_coredns_and_the_kubeconfig_change_on_the_same_machine() -> Result<()> {
    scenario::run("in-place", SHAPE, |cluster| {
        cluster.object("CapstanControlPlane")?["spec"]["machineNaming"] =
            json!({"template": "{{ .cluster.name }}-x{{ .random }}"});
        create(cluster, SHAPE)?;
        let machines = machine_names(cluster)?;
        ensure!(machines.iter().all(|name| name.starts_with("in-place-x")), "the Machines are {machines:?}");
        the_expiry_date_is_the_api_servers(cluster)?;
        the_template_is_propagated_and_withdrawn(cluster)?;
        coredns_gets_its_image_and_keeps_its_corefile(cluster)?;
        an_old_kubeconfig_is_renewed(cluster)?;
        a_closed_window_holds_a_rollout_back(cluster)?;
        settle(cluster, SHAPE)?;
        ensure!(machine_names(cluster)? == machines, "the Machine was replaced");
        Ok(())
    })
}

fn the_expiry_date_is_the_api_servers(cluster: &Cluster) -> Result<()> {
    wait::until("the certificates' expiry date", 120, || {
        let status = cluster.only("machine")?["status"].take();
        let mut read = cluster.lab.podman().exec(text(&status["nodeRef"]["name"]));
        let expiry = capstan_pki::certificate_expiry(&read.args(["cat", "/etc/kubernetes/pki/apiserver.crt"]).text()?)?;
        ensure!(status["certificatesExpiryDate"] == expiry.to_string(), "it is {}", status["certificatesExpiryDate"]);
        Ok(())
    })
}

fn the_template_is_propagated_and_withdrawn(cluster: &Cluster) -> Result<()> {
    let machine = machine_names(cluster)?.concat();
    cluster.management.patch("machine", &machine, &json!({"metadata": {"labels": {"rack": "7"}}}))?;
    let taint = json!({"key": "example.com/held", "effect": "PreferNoSchedule", "propagation": "Always"});
    for (word, seconds, taints) in [(json!("blue"), json!(45), json!([taint])), (Value::Null, Value::Null, Value::Null)]
    {
        let metadata = json!({"labels": {"team": word}, "annotations": {"note": word}});
        let spec = json!({"deletion": {"nodeDrainTimeoutSeconds": seconds}, "taints": taints});
        cluster.edit(CONTROL_PLANE, &json!({"machineTemplate": {"metadata": metadata, "spec": spec}}))?;
        wait::until("the template to be propagated", 120, || {
            for object in cluster.management.list("machines,capstanconfigs,capstanmachines")? {
                let metadata = &object["metadata"];
                ensure!(metadata["labels"]["team"] == word && metadata["annotations"]["note"] == word, "{metadata}");
            }
            let machine = cluster.only("machine")?;
            let spec = &machine["spec"];
            ensure!(spec["deletion"]["nodeDrainTimeoutSeconds"] == seconds && spec["taints"] == taints, "{spec}");
            ensure!(machine["metadata"]["labels"]["rack"] == "7", "someone else's label is gone");
            Ok(())
        })?;
    }
    Ok(())
}

fn coredns_gets_its_image_and_keeps_its_corefile(cluster: &Cluster) -> Result<()> {
    let system = cluster.workload()?.in_namespace("kube-system");
    let corefile = || anyhow::Ok(text(&system.get("configmap", "coredns")?["data"]["Corefile"]).to_owned());
    let set_corefile = |text: &str| system.patch("configmap", "coredns", &json!({"data": {"Corefile": text}}));
    let set_tag = |tag| {
        cluster.edit(CONTROL_PLANE, &json!({"kubeadmConfigSpec": {"clusterConfiguration": {"dns": {"imageTag": tag}}}}))
    };
    let (original, image) = (corefile()?, system_image(cluster, "deployment", "coredns")?);

    set_corefile(&format!("{original}old.example {{\n  header {{\n    set ra\n  }}\n}}\n"))?;
    set_tag("v1.99.0")?;
    wait_for_activity(cluster, "the set option of the header plugin")?;
    ensure!(system_image(cluster, "deployment", "coredns")? == image, "the image changed in spite of the refusal");

    let custom = format!("{original}# Edited by hand.\n");
    set_corefile(&custom)?;
    set_tag("v1.99.1")?;
    wait::until("CoreDNS to get its image", 120, || {
        let image = system_image(cluster, "deployment", "coredns")?;
        ensure!(image == "registry.k8s.io/coredns/coredns:v1.99.1", "it has {image}");
        Ok(())
    })?;
    ensure!(corefile()? == custom, "the Corefile was rewritten");
    let recorded = system.get("configmap", "kubeadm-config")?["data"].to_string();
    ensure!(recorded.contains("v1.99.1"), "kubeadm-config is {recorded}");
    Ok(())
}

fn an_old_kubeconfig_is_renewed(cluster: &Cluster) -> Result<()> {
    let ca = cluster.management.get("secret", "in-place-ca")?;
    let part = |key: &str| STANDARD.decode(text(&ca["data"][key]));
    let (ca, now) = (KeyPair::from_bytes(&part("tls.crt")?, &part("tls.key")?)?, Timestamp::now());
    let short = capstan_pki::Authority::load(&ca, now)?.issue_client(
        "kubernetes-admin",
        &["system:masters"],
        KeyAlgorithm::EcdsaP256,
        SignedDuration::from_hours(24),
        now,
    )?;
    let mut old: Value = serde_yaml::from_str(&cluster.kubeconfig()?)?;
    old["users"][0]["user"] =
        json!({"client-certificate-data": STANDARD.encode(short.cert), "client-key-data": STANDARD.encode(short.key)});
    cluster.management.patch("secret", "in-place-kubeconfig", &json!({"stringData": {"value": old.to_string()}}))?;
    wait::until("the kubeconfig to be renewed", 120, || {
        let expiry = kubeconfig::client_expiry(cluster.kubeconfig()?.as_bytes())?;
        ensure!(expiry > Some(now + kubeconfig::ADMIN_LIFETIME / 2), "it expires at {expiry:?}");
        cluster.workload()?.list("nodes").map(drop)
    })
}

fn a_closed_window_holds_a_rollout_back(cluster: &Cluster) -> Result<()> {
    let schedule = (Timestamp::now() + SignedDuration::from_hours(12)).strftime("%M %H * * *").to_string();
    let window = json!({"maintenanceWindow": {"schedule": schedule, "durationSeconds": 3600}});
    let change = json!({"capstan": window, "kubeadmConfigSpec": {"postKubeadmCommands": ["true"]}});
    let plan = capstan_plan(cluster, &change)?;
    ensure!(plan.contains("postKubeadmCommands") && plan.contains("window"), "the plan does not say why and when");
    cluster.edit(CONTROL_PLANE, &change)?;
    wait_for_activity(cluster, "the maintenance window opens at")?;
    let control_plane = cluster.only(CONTROL_PLANE)?;
    let up_to_date = condition(&control_plane, "MachinesUpToDate");
    ensure!(text(&up_to_date["message"]).contains("postKubeadmCommands"), "MachinesUpToDate is {up_to_date}");
    let original = &cluster.objects.iter().find(|object| object["kind"] == "CapstanControlPlane");
    let original = original.map(|object| &object["spec"]["kubeadmConfigSpec"]["postKubeadmCommands"]);
    cluster.edit(CONTROL_PLANE, &json!({"kubeadmConfigSpec": {"postKubeadmCommands": original}}))
}
