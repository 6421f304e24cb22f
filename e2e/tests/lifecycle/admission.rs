use std::fmt::Debug;

use anyhow::{Result, ensure};
use capstan_lab::kubectl::name;
use capstan_lab::scenario::{self, Shape};
use capstan_lab::tools::OLD_KUBERNETES;
use serde_json::json;

use crate::{CONTROL_PLANE, scale};

#[test]
#[ignore = "needs the lab"]
fn unsafe_edits_are_refused_and_an_unknown_coredns_is_only_warned_of() -> Result<()> {
    scenario::run("admission", Shape { version: OLD_KUBERNETES, ..Shape::new(3, 0) }, |cluster| {
        // Without its Cluster it makes no machine.
        cluster.objects.retain(|object| object["kind"] == "CapstanControlPlane");
        cluster.apply()?;
        refused(cluster.edit(CONTROL_PLANE, &json!({"replicas": 4})), "spec.replicas: must be odd")?;
        refused(scale(cluster, 2), "spec.replicas: must be odd")?;
        refused(scale(cluster, 0), "spec.replicas: must be at least 1")?;
        refused(cluster.edit(CONTROL_PLANE, &json!({"version": "v1.35.0"})), "spec.version: v1.33.4 to v1.35.0 skips")?;
        cluster.edit(CONTROL_PLANE, &json!({"rollout": {"strategy": {"rollingUpdate": {"maxSurge": 0}}}}))?;
        refused(scale(cluster, 1), "spec.replicas: must be at least 3")?;
        scale(cluster, 5)?;

        let dns = json!({"spec": {"kubeadmConfigSpec": {"clusterConfiguration": {"dns": {"imageTag": "v1.99.0"}}}}});
        let control_plane = cluster.only(CONTROL_PLANE)?;
        let patch = ["patch", CONTROL_PLANE, name(&control_plane), "--type=merge", "--patch", &dns.to_string()];
        let output = cluster.management.command(&patch).output()?;
        let warning = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success() && warning.contains("CoreDNS v1.99.0 is newer"), "kubectl said {warning:?}");
        cluster.delete_manifest()
    })
}

fn refused<T: Debug>(outcome: Result<T>, words: &str) -> Result<()> {
    ensure!(outcome.as_ref().is_err_and(|error| format!("{error:#}").contains(words)), "not {words:?} but {outcome:?}");
    Ok(())
}
