use std::fs;
use std::process::{Child, Stdio};

use anyhow::{Context, Result, ensure};
use capstan_lab::kubectl::text;
use capstan_lab::scenario::{self, Cluster, Shape};
use capstan_lab::tools;
use capstan_pki::{Authority, KeyAlgorithm};
use jiff::{SignedDuration, Timestamp};
use serde_json::json;
use tempfile::TempDir;

use crate::{condition, create, machine_names, scale, settle, wait_for_activity};

const PORT: u16 = 12379;

#[test]
#[ignore = "needs the lab"]
fn the_users_etcd_allows_two_replicas_and_is_left_alone() -> Result<()> {
    scenario::run("external-etcd", Shape::new(1, 0), |cluster| {
        let (_etcd, endpoint, secrets) = Etcd::start(cluster)?;
        let file = |name| format!("/etc/kubernetes/pki/{name}");
        cluster.object("CapstanControlPlane")?["spec"]["kubeadmConfigSpec"]["clusterConfiguration"]["etcd"] = json!({
            "external": {
                "endpoints": [endpoint],
                "caFile": file("etcd/ca.crt"),
                "certFile": file("apiserver-etcd-client.crt"),
                "keyFile": file("apiserver-etcd-client.key"),
            },
        });
        cluster.apply()?;
        wait_for_activity(cluster, "external-etcd-etcd does not exist")?;
        cluster.management.apply(&secrets)?;
        create(cluster, Shape::new(1, 0))?;
        let first = machine_names(cluster)?;
        for replicas in [2, 1] {
            scale(cluster, replicas)?;
            settle(cluster, Shape::new(replicas, 0))?;
        }
        ensure!(machine_names(cluster)? != first, "the oldest Machine is the one that stayed");
        ensure!(condition(&cluster.only("machine")?, "EtcdMemberHealthy").is_null(), "the Machine has an etcd member");
        // Only the user deletes the user's Secrets.
        cluster.management.send(&["delete"], &secrets).map(drop)
    })
}

/// One member, in the lab's network namespace.
struct Etcd {
    process: Child,
    _folder: TempDir,
}

impl Etcd {
    /// Also gives its URL, and the Secrets that a user would supply for it.
    fn start(cluster: &Cluster) -> Result<(Self, String, [serde_json::Value; 2])> {
        // Podman's proxy listens at the one address of the lab that every node reaches.
        let url: http::Uri = text(&cluster.lab.credentials()?["stringData"]["url"]).parse()?;
        let host = url.host().context("the lab's Podman URL has no host")?;
        let (algorithm, lifetime, now) = (KeyAlgorithm::EcdsaP256, SignedDuration::from_hours(24), Timestamp::now());
        let ca = capstan_pki::generate_ca("etcd", algorithm, 1, now)?;
        let authority = Authority::load(&ca, now)?;
        let server = authority.issue_server("etcd", &[host], algorithm, lifetime, now)?;
        let client = authority.issue_client("kube-apiserver", &[], algorithm, lifetime, now)?;

        let (folder, endpoint) = (tempfile::tempdir()?, format!("https://{host}:{PORT}"));
        let mut etcd = cluster.lab.command(tools::etcd(tools::NEW_KUBERNETES)?);
        for (flag, content) in [("trusted-ca-file", &ca.cert), ("cert-file", &server.cert), ("key-file", &server.key)] {
            fs::write(folder.path().join(flag), content)?;
            etcd.arg(format!("--{flag}={flag}"));
        }
        etcd.args(["--client-cert-auth", "--listen-client-urls", &endpoint, "--advertise-client-urls", &endpoint]);
        let process = etcd.current_dir(&folder).stderr(Stdio::null()).spawn()?;

        let secret = |suffix, data| {
            let metadata = json!({"name": format!("{}-{suffix}", cluster.name)});
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data})
        };
        let secrets = [
            secret("etcd", json!({"tls.crt": ca.cert})),
            secret("apiserver-etcd-client", json!({"tls.crt": client.cert, "tls.key": client.key})),
        ];
        Ok((Self { process, _folder: folder }, endpoint, secrets))
    }
}

impl Drop for Etcd {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}
