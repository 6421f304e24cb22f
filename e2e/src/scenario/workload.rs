//! Checks from inside a workload cluster.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::Cluster;
use crate::command::Run;
use crate::kubectl::{self, items, name, text};
use crate::{images, wait};

impl Cluster {
    /// etcd's own list of its members, each with `name`, `peerURLs` and, on a learner, `isLearner`.
    pub fn etcd_members(&self) -> Result<Vec<Value>> {
        Ok(items(&self.ask_etcd("cluster/member/list")?["members"]).to_vec())
    }

    /// Makes a call without arguments to etcd's JSON API, on a ready machine if there is one.
    pub fn ask_etcd(&self, call: &str) -> Result<Value> {
        let machines = self.control_plane_machines()?;
        let ready = machines.iter().min_by_key(|machine| kubectl::require(machine, "Ready").is_err());
        let node = text(&ready.context("there is no control-plane Machine")?["status"]["nodeRef"]["name"]);
        let mut curl = self.lab.podman().exec(node);
        curl.args(["curl", "--silent", "--show-error", "--fail", "--max-time", "10", "--data", "{}"]);
        for (flag, file) in [("--cacert", "ca.crt"), ("--cert", "peer.crt"), ("--key", "peer.key")] {
            curl.args([flag, &format!("/etc/kubernetes/pki/etcd/{file}")]);
        }
        curl.arg(format!("https://127.0.0.1:2379/v3/{call}")).json()
    }

    /// Fails unless etcd's members are all voters, and are exactly the control plane's Nodes.
    pub fn require_etcd_voters(&self, count: usize) -> Result<()> {
        let (members, machines) = (self.etcd_members()?, self.control_plane_machines()?);
        ensure!(members.iter().all(|member| member["isLearner"] != true), "etcd has a learner: {members:?}");
        let mut voters: Vec<_> = members.iter().map(|member| text(&member["name"])).collect();
        let mut nodes: Vec<_> = machines.iter().map(|machine| text(&machine["status"]["nodeRef"]["name"])).collect();
        voters.sort_unstable();
        nodes.sort_unstable();
        ensure!(voters.len() == count && voters == nodes, "etcd's voters are {voters:?}; the Nodes are {nodes:?}");
        Ok(())
    }

    /// Has a pod call a Service by its DNS name. The pod behind it, on another Node, must see the caller's own address.
    pub fn require_pod_network(&self) -> Result<()> {
        self.with_pod_network(|_| Ok(()))
    }

    /// Has a pod on each Node ping one on every other.
    pub fn require_pods_reach_each_other(&self) -> Result<()> {
        let workload = self.workload()?.in_namespace("default");
        let nodes = workload.list("nodes")?;
        let pods: Vec<_> = nodes.iter().map(|node| pod(name(node), name(node), "exec sleep 3600")).collect();
        wait::until("the test pods to be accepted", 60, || workload.apply(&pods))?;
        let address = |pod: &Value| -> Result<String> {
            let address = workload.get("pod", name(pod))?["status"]["podIP"].take();
            Ok(address.as_str().with_context(|| format!("{} has none", name(pod)))?.to_owned())
        };
        let addresses: Vec<_> = wait::until("the pods' addresses", 120, || pods.iter().map(address).collect())?;
        for pod in &pods {
            let script = r#"for address; do ping -c 1 -W 2 "$address"; done"#;
            let ping =
                || workload.command(&["exec", name(pod), "--", "sh", "-ec", script, "sh"]).args(&addresses).run();
            wait::until(&format!("{} to reach every other pod", name(pod)), 120, ping)?;
        }
        workload.send(&["delete"], &pods).map(drop)
    }

    /// As [`Self::require_pod_network`], and then `more`, which can ask whether the one pod still reaches the other.
    pub fn with_pod_network(&self, more: impl FnOnce(&dyn Fn() -> Result<bool>) -> Result<()>) -> Result<()> {
        const SERVER: &str = r#"mkdir -p /tmp/cgi-bin && cd /tmp
            printf '#!/bin/sh\necho\necho $REMOTE_ADDR\n' > cgi-bin/caller && chmod +x cgi-bin/caller
            exec httpd -f -p 0.0.0.0:8080"#;
        let workload = self.workload()?.in_namespace("default");
        let nodes = workload.list("nodes")?;
        let [first, .., last] = nodes.as_slice() else { anyhow::bail!("this check takes two Nodes") };
        let service = json!({
            "apiVersion": "v1", "kind": "Service", "metadata": {"name": "server"},
            "spec": {"selector": {"app": "server"}, "ports": [{"port": 80, "targetPort": 8080}]},
        });
        let objects = [pod("client", name(first), "exec sleep 3600"), pod("server", name(last), SERVER), service];
        wait::until("the test pods to be accepted", 60, || workload.apply(&objects))?;

        // The last dot skips the search domains, of which those outside the cluster get no answer.
        let url = "http://server.default.svc.cluster.local./cgi-bin/caller";
        let call = || workload.command(&["exec", "client", "--", "timeout", "5", "wget", "-qO-", url]).text();
        let seen = wait::until("a pod to reach a Service by name", 180, call)?;
        // A pod can run before its kubelet has reported its address.
        let address = wait::until("the client's address", 60, || {
            Ok(workload.get("pod", "client")?["status"]["podIP"].as_str().context("it has none")?.to_owned())
        })?;
        ensure!(seen.trim() == address, "the server saw {seen:?}, but the client is {address}");
        more(&|| {
            let server = workload.get("pod", "server")?;
            let address = server["status"]["podIP"].as_str().context("the server has no address")?;
            let script = format!("timeout 5 wget -qO- http://{address}:8080/cgi-bin/caller || true");
            Ok(!workload.command(&["exec", "client", "--", "sh", "-c", &script]).text()?.trim().is_empty())
        })?;
        workload.send(&["delete"], &objects).map(drop)
    }
}

fn pod(name: &str, node: &str, script: &str) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": {"app": name}},
        "spec": {
            "nodeName": node,
            "terminationGracePeriodSeconds": 0,
            "containers": [{"name": name, "image": images::BUSYBOX, "command": ["sh", "-ec", script]}],
        },
    })
}
