//! Rotating a cluster's keys, on real nodes.

mod back;
mod pod_writer;
mod whole;

use anyhow::{Context, Result, ensure};
use base64::prelude::*;
use capstan_lab::command::Run;
use capstan_lab::kubectl::{self, condition, text};
use capstan_lab::scenario::Cluster;
use capstan_lab::scenario::steps::{CONTROL_PLANE, PATIENCE};
use capstan_lab::{progress, wait};
use capstan_pki::ca_pins;

const SECRETS: [&str; 4] = ["ca", "etcd", "proxy", "sa"];

fn ask(cluster: &Cluster, phase: &str) -> Result<()> {
    // The operator may be restarting.
    wait::until("the request to be taken", 120, || cluster.capstan(&["rotate", &cluster.name, phase, "--yes"]).run())
}

/// Waits until the condition `Rotating` has this reason and these words. Says what it has whenever that changes.
fn wait_for(cluster: &Cluster, reason: &str, words: &str) -> Result<()> {
    let mut last = String::new();
    wait::until(&format!("the rotation to be {reason} and say {words:?}"), PATIENCE, || {
        let control_plane = cluster.only(CONTROL_PLANE)?;
        let rotating = condition(&control_plane, "Rotating");
        let said = format!("{}: {}", text(&rotating["reason"]), text(&rotating["message"]));
        if said != last {
            progress!("{said:.160}");
            last.clone_from(&said);
        }
        ensure!(rotating["reason"] == reason && said.contains(words), "it is {said}");
        Ok(())
    })
}

/// The `tls.crt` of each of the cluster's four Secrets.
fn certificates(cluster: &Cluster) -> Result<Vec<String>> {
    let read = |suffix| {
        let secret = cluster.management.get("secret", &format!("{}-{suffix}", cluster.name))?;
        decode(text(&secret["data"]["tls.crt"]))
    };
    SECRETS.into_iter().map(read).collect()
}

fn decode(data: &str) -> Result<String> {
    Ok(String::from_utf8(BASE64_STANDARD.decode(data)?)?)
}

/// Fails unless the cluster and each of its Nodes trust exactly the CAs that its Secrets hold.
fn require_published(cluster: &Cluster) -> Result<()> {
    let wanted = certificates(cluster)?;
    let require = |place: &str, found: &str, wanted: &str| {
        let [mut found, mut wanted] = [ca_pins(found)?, ca_pins(wanted)?];
        found.sort();
        wanted.sort();
        ensure!(found == wanted, "{place} has {found:?}, and not {wanted:?}");
        Ok(())
    };
    let authorities = |kubeconfig: &str| {
        let parsed = kubectl::parse(kubeconfig)?;
        decode(text(&parsed.first().context("it is empty")?["clusters"][0]["cluster"]["certificate-authority-data"]))
    };
    let workload = cluster.workload()?;
    let data = |namespace, name| anyhow::Ok(workload.in_namespace(namespace).get("configmap", name)?["data"].take());
    require("the kubeconfig", &authorities(&cluster.kubeconfig()?)?, &wanted[0])?;
    require("cluster-info", &authorities(text(&data("kube-public", "cluster-info")?["kubeconfig"]))?, &wanted[0])?;
    let aggregation = data("kube-system", "extension-apiserver-authentication")?;
    require("client-ca-file", text(&aggregation["client-ca-file"]), &wanted[0])?;
    require("requestheader-client-ca-file", text(&aggregation["requestheader-client-ca-file"]), &wanted[2])?;
    for node in workload.list("nodes")? {
        let node = kubectl::name(&node);
        require(
            node,
            &cluster.lab.podman().exec(node).args(["cat", "/etc/kubernetes/pki/ca.crt"]).text()?,
            &wanted[0],
        )?;
    }
    Ok(())
}

/// Whether the cluster lets in the user of this kubeconfig, or this token. The server is verified by today's CAs.
fn admits(cluster: &Cluster, user: &serde_json::Value) -> Result<bool> {
    let mut kubeconfig = kubectl::parse(&cluster.kubeconfig()?)?.remove(0);
    kubeconfig["users"][0]["user"] = user.clone();
    match cluster.client_with(&kubeconfig.to_string())?.command(&["get", "--raw=/api"]).run() {
        Ok(()) => Ok(true),
        // A client keeps to itself a certificate that the server's list of CAs rules out, and is then anonymous.
        Err(error)
            if ["Unauthorized", "must be logged in", "system:anonymous"]
                .iter()
                .any(|it| error.to_string().contains(it)) =>
        {
            Ok(false)
        }
        Err(error) => Err(error),
    }
}

fn admin(cluster: &Cluster) -> Result<serde_json::Value> {
    Ok(kubectl::parse(&cluster.kubeconfig()?)?.remove(0)["users"][0]["user"].take())
}
