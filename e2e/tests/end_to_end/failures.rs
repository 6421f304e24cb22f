//! What a user sees when something is wrong, and that such a cluster can still be deleted.

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use capstan_lab::command::Run;
use capstan_lab::kubectl::{conditions, text};
use capstan_lab::lab::CREDENTIALS;
use capstan_lab::release::PROVIDERS;
use capstan_lab::scenario::{self, Cluster, Shape, operator_log};
use capstan_lab::wait;
use serde_json::{Value, json};

use crate::{podman_inventory, require_nothing_left};

#[test]
#[ignore = "needs the lab"]
fn a_bad_spec_is_refused_with_the_path_of_its_field() -> Result<()> {
    scenario::run("admission", Shape::new(1, 1), |cluster| {
        let twice = json!([{"path": "/a", "content": "1"}, {"path": "/a", "content": "2"}]);
        for (kind, parent, field, value, path) in [
            ("CapstanControlPlane", "/spec", "replicas", json!(2), "spec.replicas"),
            ("CapstanControlPlane", "/spec", "version", json!("latest"), "spec.version"),
            ("CapstanConfigTemplate", "/spec/template/spec", "files", twice, "spec.template.spec.files[1]"),
            ("CapstanCluster", "/spec/podman", "network", json!({"cidr": "10.0.0.0/8"}), "spec.podman.network.cidr"),
            (
                "CapstanMachineTemplate",
                "/spec/template/spec/podman",
                "image",
                json!("node"),
                "spec.template.spec.podman.image",
            ),
        ] {
            let mut object = cluster.object(kind)?.clone();
            object.pointer_mut(parent).with_context(|| format!("{kind} has no {parent}"))?[field] = value;
            let refusal = cluster.management.send(&["create", "--dry-run=server"], &[object]).err();
            let refusal = refusal.with_context(|| format!("a {kind} with a bad {path} was accepted"))?.to_string();
            ensure!(refusal.contains(path), "the refusal does not name {path}: {refusal}");
        }
        Ok(())
    })
}

#[test]
#[ignore = "needs the lab"]
fn a_missing_image_is_named_in_the_machines_conditions() -> Result<()> {
    scenario::run("missing-image", Shape::new(1, 0), |cluster| {
        let before = podman_inventory(&cluster.lab)?;
        for template in cluster.objects.iter_mut().filter(|object| object["kind"] == "CapstanMachineTemplate") {
            template["spec"]["template"]["spec"]["podman"]["image"] = "localhost/absent:v1".into();
        }
        cluster.apply()?;
        wait_for_condition(cluster, "machine", "localhost/absent:v1", 120)?;
        cluster.delete()?;
        require_nothing_left(cluster, &before)
    })
}

#[test]
#[ignore = "needs the lab"]
fn an_unreachable_podman_is_named_in_the_clusters_conditions() -> Result<()> {
    scenario::run("unreachable", Shape::new(1, 0), |cluster| {
        let before = podman_inventory(&cluster.lab)?;
        // The lab's own address, at a port where nothing listens.
        let credentials = cluster.lab.credentials()?;
        let (host, _port) = text(&credentials["stringData"]["url"]).rsplit_once(':').context("a URL without a port")?;
        cluster.management.patch("secret", CREDENTIALS, &json!({"stringData": {"url": format!("{host}:1")}}))?;
        cluster.apply()?;
        wait_for_condition(cluster, "cluster", &format!("{}:1", host.trim_start_matches("https://")), 120)?;
        cluster.delete()?;
        require_nothing_left(cluster, &before)
    })
}

#[test]
#[ignore = "needs the lab"]
fn a_failing_kubeadm_shows_the_end_of_its_log_and_no_secret() -> Result<()> {
    const ERROR: &str = "/etc/kubernetes/manifests/etcd.yaml already exists";
    const TOKEN: &str = "abcdef.0123456789abcdef";
    scenario::run("failing-kubeadm", Shape::new(1, 0), |cluster| {
        let before = podman_inventory(&cluster.lab)?;
        let config = &mut cluster.object("CapstanControlPlane")?["spec"]["kubeadmConfigSpec"];
        config["preKubeadmCommands"] = json!([
            "touch /etc/kubernetes/manifests/etcd.yaml",
            // A careless script, which leaves secrets just above kubeadm's error.
            format!("cat /etc/kubernetes/pki/ca.key; echo {TOKEN}"),
        ]);
        cluster.apply()?;

        wait::until("kubeadm to fail", 240, || {
            let read =
                |node: &String| cluster.lab.podman().exec(node).args(["cat", "/var/log/cloud-init-output.log"]).text();
            ensure!(cluster.containers()?.iter().flat_map(read).any(|log| log.contains(ERROR) && log.contains(TOKEN)));
            Ok(())
        })?;
        wait_for_condition(cluster, "machine", ERROR, 60)?;

        let kinds = "clusters,machines,capstancontrolplanes,capstanmachines,capstanconfigs";
        let mut shown: String =
            cluster.management.list(kinds)?.iter().map(|object| object["status"].to_string()).collect();
        shown += &cluster.management.command(&["events"]).text()?;
        for provider in PROVIDERS {
            shown += &operator_log(&cluster.lab, provider)?;
        }
        let ca = cluster.management.get("secret", &format!("{}-ca", cluster.name))?;
        let key = String::from_utf8(BASE64_STANDARD.decode(text(&ca["data"]["tls.key"]))?)?;
        let key_lines = key.lines().filter(|line| line.len() > 16 && !line.starts_with("-----"));
        ensure!(!key_lines.chain([TOKEN]).any(|secret| shown.contains(secret)), "a secret is shown");

        cluster.delete()?;
        require_nothing_left(cluster, &before)
    })
}

/// Waits until the cluster's one object of `kind` has a false condition that mentions `cause`.
fn wait_for_condition(cluster: &Cluster, kind: &str, cause: &str, seconds: u64) -> Result<()> {
    wait::until(&format!("the {kind} to mention {cause:?}"), seconds, || {
        let object = cluster.only(kind)?;
        let explains =
            |condition: &Value| condition["status"] == "False" && text(&condition["message"]).contains(cause);
        ensure!(conditions(&object).iter().any(explains), "its conditions do not");
        Ok(())
    })
}
