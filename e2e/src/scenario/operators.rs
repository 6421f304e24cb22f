//! Watching and crashing the operators' pods.

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::command::Run;
use crate::kubectl::{name, text};
use crate::lab::{AUDIT_LOG, Lab, MANAGEMENT_NODE};
use crate::release::{PROVIDERS, Provider};
use crate::wait;

fn pods(lab: &Lab, provider: Provider) -> Result<Vec<Value>> {
    lab.kubectl()?.in_namespace(&provider.namespace()).list("pods")
}

/// Sends SIGKILL to an operator, as soon as it runs. The kubelet starts it again.
pub fn kill_operator(lab: &Lab, provider: Provider) -> Result<()> {
    wait::until(&format!("{} to run", provider.name()), 120, || {
        let pods = pods(lab, provider)?;
        let container = &pods.first().context("it has no pod")?["status"]["containerStatuses"][0];
        let id = text(&container["containerID"]).trim_start_matches("containerd://");
        lab.podman()
            .exec(MANAGEMENT_NODE)
            .args(["ctr", "--namespace=k8s.io", "tasks", "kill", "--signal=KILL", id])
            .run()
    })
}

/// All that an operator has logged, before its restarts too, as far as the node still has it.
pub fn operator_log(lab: &Lab, provider: Provider) -> Result<String> {
    let script = r#"cut -d ' ' -f 4- /var/log/pods/"$0"_*/*/*.log"#;
    lab.podman().exec(MANAGEMENT_NODE).args(["sh", "-c", script, &provider.namespace()]).text()
}

/// A record of the operators' write requests so far, Leases aside. Any new write changes it.
///
/// It holds the management cluster's audit log, and the operators' own counters, which cover workload clusters too.
pub fn operator_writes(lab: &Lab) -> Result<Vec<String>> {
    let mut writes = Vec::new();
    for line in lab.podman().exec(MANAGEMENT_NODE).args(["cat", AUDIT_LOG]).text()?.lines() {
        let event: Value = serde_json::from_str(line).unwrap_or_default();
        let fields = [&event["stageTimestamp"], &event["user"]["username"], &event["verb"], &event["requestURI"]];
        writes.push(format!("{} {}", fields.map(text).join(" "), event["responseStatus"]["code"]));
    }
    for provider in PROVIDERS {
        for pod in pods(lab, provider)? {
            let path = format!("/api/v1/namespaces/{}/pods/{}:8080/proxy/metrics", provider.namespace(), name(&pod));
            let page = lab.kubectl()?.command(&["get", "--raw", &path]).text()?;
            let counters: Vec<_> =
                page.lines().filter(|line| line.starts_with("capstan_api_requests_total{")).collect();
            ensure!(!counters.is_empty(), "{} counts no requests", name(&pod));
            let is_write = |line: &&str| !line.contains(r#"method="GET""#) && !line.contains(r#"resource="leases""#);
            writes.extend(counters.into_iter().filter(is_write).map(|line| format!("{} {line}", name(&pod))));
        }
    }
    Ok(writes)
}
