//! How the time of `capstan render` grows with its input.

use std::time::Instant;

use anyhow::{Result, ensure};
use capstan_lab::cmd;
use capstan_lab::command::Run;
use capstan_lab::tools::{self, NEW_KUBERNETES, Profile};
use serde_json::json;

const SIZES: [usize; 2] = [300, 3000];
const REPEATS: usize = 3;

pub fn run() -> Result<Vec<String>> {
    let small = median_seconds(SIZES[0])?;
    let large = median_seconds(SIZES[1])?;
    let ratio = large / small;
    Ok(vec![format!("{} clusters take {small:.2} s, and {} take {large:.2} s: {ratio:.1} times", SIZES[0], SIZES[1])])
}

fn median_seconds(clusters: usize) -> Result<f64> {
    let capstan = tools::workspace_binary_in(Profile::Release, "capstan")?;
    let manifest: String = (0..clusters).map(|number| cluster(&format!("cluster-{number}"))).collect();
    let mut times = Vec::new();
    for _ in 0..REPEATS {
        let began = Instant::now();
        let lines = cmd!(capstan, "render", "-", "--role=worker", "--output=json").feed(manifest.as_bytes())?;
        times.push(began.elapsed().as_secs_f64());
        ensure!(lines.lines().count() == clusters, "not every cluster was rendered");
    }
    times.sort_by(f64::total_cmp);
    Ok(times[REPEATS / 2])
}

/// A Cluster, its control plane, and a Secret that one of its files comes from.
fn cluster(name: &str) -> String {
    let group = "controlplane.cluster.x-k8s.io";
    let reference = json!({"apiGroup": group, "kind": "CapstanControlPlane", "name": name});
    let file = json!({"path": "/etc/motd", "contentFrom": {"secret": {"name": name, "key": "motd"}}});
    let metadata = json!({"name": name});
    let objects = [
        json!({
            "apiVersion": "cluster.x-k8s.io/v1beta2", "kind": "Cluster", "metadata": metadata,
            "spec": {"controlPlaneRef": reference},
        }),
        json!({
            "apiVersion": format!("{group}/v1beta2"), "kind": "CapstanControlPlane", "metadata": metadata,
            "spec": {"version": NEW_KUBERNETES, "kubeadmConfigSpec": {"files": [file]}},
        }),
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"motd": name}}),
    ];
    objects.map(|object| format!("---\n{object}\n")).concat()
}
