//! What to read when a scenario fails.

use anyhow::Result;

use super::{Cluster, operator_log};
use crate::command::{Run, tail};
use crate::kubectl::{self, name, text};
use crate::release::PROVIDERS;

/// The cluster's conditions and events, and the ends of the operators' and nodes' logs.
pub fn dump(cluster: &Cluster) -> String {
    let mut report = String::new();
    let mut section = |title: &str, body: Result<String>| {
        report +=
            &format!("----- {title}\n{}\n", body.map_or_else(|error| format!("{error:#}"), |body| tail(&body, 60)));
    };
    let management = &cluster.management;
    for kinds in ["clusters,capstanclusters,capstancontrolplanes", "machines", "capstanconfigs,capstanmachines"] {
        section(kinds, conditions(cluster, kinds));
    }
    section("events", management.command(&["events"]).text());
    section("management pods", management.command(&["get", "pods", "--all-namespaces"]).text());
    for provider in PROVIDERS {
        section(&provider.name(), operator_log(&cluster.lab, provider));
    }
    let core = management.in_namespace("capi-system");
    section("core", core.command(&["logs", "deployment/capi-controller-manager", "--tail=15"]).text());
    let listing = ["get", "nodes,pods", "--all-namespaces", "--output=wide", "--request-timeout=5s"];
    section("workload", cluster.workload().and_then(|workload| workload.command(&listing).text()));
    for container in machines(cluster).unwrap_or_default().lines() {
        let script = "tail -n 12 /var/log/cloud-init-output.log; journalctl --unit=kubelet --lines=6 --output=cat";
        section(container, cluster.lab.podman().exec(container).args(["sh", "-c", script]).text());
    }
    report
}

/// The containers' names, a line each, without the load balancers.
fn machines(cluster: &Cluster) -> Result<String> {
    let mut list = cluster.lab.podman().command();
    list.args(["ps", "--all", "--format={{.Names}}", &cluster.podman_filter()?]);
    list.arg("--filter=label=capstan.cluster.x-k8s.io/machine").text()
}

/// Each object's conditions, without those that are well and have nothing to say.
fn conditions(cluster: &Cluster, kinds: &str) -> Result<String> {
    let mut lines = Vec::new();
    for object in cluster.management.list(kinds)? {
        lines.push(format!(
            "{} {} finalizers={}",
            text(&object["kind"]),
            name(&object),
            object["metadata"]["finalizers"]
        ));
        for condition in kubectl::conditions(&object).iter().filter(|condition| !text(&condition["message"]).is_empty())
        {
            let fields =
                ["type", "status", "reason", "message"].map(|field| text(&condition[field]).replace('\n', " "));
            lines.push(format!("    {}", fields.join(" ")));
        }
    }
    Ok(lines.join("\n"))
}
