//! A cluster that is made again from its saved Secrets, behind another address.

use anyhow::{Result, anyhow, ensure};
use capstan_lab::command::Run;
use capstan_lab::kubectl::{self, text};
use capstan_lab::scenario::steps::{CONTROL_PLANE, create, settle, wait_for_activity};
use capstan_lab::scenario::{self, Cluster, Shape};
use serde_json::{Value, json};

use crate::store::Store;
use crate::{has_config_map, restore, take_snapshot, write_config_map};

#[test]
#[ignore = "needs the lab"]
fn behind_a_new_endpoint_dns_works_and_machines_join() -> Result<()> {
    let shape = Shape::new(1, 0);
    scenario::run("endpoint", shape, |cluster| {
        let store = Store::start(&cluster.lab)?;
        store.configure(cluster)?;
        create(cluster, shape)?;
        let old = address(cluster)?;
        write_config_map(cluster, "settings", &format!("https://{old}"))?;
        let snapshot = take_snapshot(cluster)?;
        let saved = ["ca", "etcd", "proxy", "sa", "kubeconfig"].map(|suffix| save(cluster, suffix));
        let saved = saved.into_iter().collect::<Result<Vec<_>>>()?;
        cluster.delete_manifest()?;

        cluster.management.apply(&saved)?;
        cluster.object("CapstanCluster")?["spec"]["podman"] = json!({"network": {"cidr": "10.89.7.0/24"}});
        cluster.apply()?;
        // The saved kubeconfig leads nowhere, so the new cluster never gets further.
        wait_for_activity(cluster, "the first machine has not finished kubeadm init")?;
        restore(cluster, "moved", &snapshot, &json!({}))?;
        ensure!(address(cluster)? != old && has_config_map(cluster, "settings")?, "it was not restored elsewhere");
        let inside = cluster.workload()?.command(&["get", "configmaps", "--all-namespaces", "--output=json"]).json()?;
        let mut holders = kubectl::items(&inside["items"]).iter().filter(|map| map["data"].to_string().contains(&old));
        holders.next().map_or(Ok(()), |map| Err(anyhow!("{} still holds {old}", kubectl::name(map))))?;

        cluster.edit(CONTROL_PLANE, &json!({"replicas": 3}))?;
        cluster.edit("machinedeployment", &json!({"replicas": 1}))?;
        settle(cluster, Shape::new(3, 1))?;
        cluster.require_pod_network()
    })
}

fn address(cluster: &Cluster) -> Result<String> {
    let endpoint = cluster.only("cluster")?["spec"]["controlPlaneEndpoint"].take();
    Ok(format!("{}:{}", text(&endpoint["host"]), endpoint["port"]))
}

fn save(cluster: &Cluster, suffix: &str) -> Result<Value> {
    let mut secret = cluster.management.get("secret", &format!("{}-{suffix}", cluster.name))?;
    secret["metadata"] = json!({"name": secret["metadata"]["name"], "labels": secret["metadata"]["labels"]});
    Ok(secret)
}
