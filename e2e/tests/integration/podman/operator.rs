//! The operator between Cluster API's core and Podman, with machines that run no Kubernetes.

use anyhow::Result;
use capstan_api::infrastructure::ABANDON_RESOURCES;
use capstan_lab::kubectl::text;
use capstan_lab::processes::{Api, Management, Provider, condition, parse_yaml};
use capstan_lab::proxy::Verdict;
use capstan_lab::tools;
use serde_json::{Value, json};

use super::{Host, SUCCEED, user_data};
use crate::fixture::PATIENCE;

const HOOK: &str = "pre-terminate.delete.hook.machine.cluster.x-k8s.io/capstan-load-balancer";

const CLUSTER: &str = "
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: CapstanCluster
metadata: {name: NAME}
spec: {identityRef: {name: podman}, failureDomains: [{name: east}], podman: {}}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata: {name: NAME}
spec:
  infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: CapstanCluster, name: NAME}
";

const MACHINE: &str = "
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: CapstanMachine
metadata: {name: NAME}
spec: {podman: {}}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: Machine
metadata:
  name: NAME
  labels: {cluster.x-k8s.io/control-plane: ''}
spec:
  clusterName: NAME
  version: VERSION
  failureDomain: east
  bootstrap: {dataSecretName: NAME}
  infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: CapstanMachine, name: NAME}
";

/// The steps share one management cluster, which is slow to start.
#[test]
#[ignore = "needs the lab"]
fn clusters_are_deleted_in_any_order_and_never_leaked_in_silence() -> Result<()> {
    let host = Host::start("operator")?;
    let management = Management::start_in(&host.namespace, &[Provider::Core, Provider::Infrastructure])?;
    let api = management.namespace("podman")?;
    for name in ["a", "b"] {
        create_cluster(&api, name)?;
    }
    wait_for_reason(&api, "CapstanCluster", "a", "CredentialsNotFound")?;
    api.create(&host.proxy.credentials("podman"))?;
    for name in ["a", "b"] {
        let machine = wait_for_reason(&api, "CapstanMachine", name, "Ready")?;
        assert_eq!(machine["status"]["failureDomain"], "east");
        api.wait_for("Machine", name, PATIENCE, |machine| machine["metadata"]["annotations"][HOOK].is_string())?;
    }
    let secret = &api.get("Secret", "podman")?["metadata"];
    assert_eq!(secret["finalizers"].as_array().map(Vec::len), Some(2));
    assert!(secret["ownerReferences"].is_null() && secret["labels"]["clusterctl.cluster.x-k8s.io/move"].is_string());
    assert_eq!(host.census()?, [4, 2, 4]);

    a_copy_touches_nothing(&api)?;
    an_ipv6_cluster_is_refused_and_makes_nothing(&api, &host)?;
    a_removed_instance_is_not_made_again(&api, &host)?;

    api.delete("Secret", "podman")?;
    api.delete("CapstanCluster", "a")?;
    wait_for_reason(&api, "CapstanCluster", "a", "Deleting")?;
    api.delete("Cluster", "a")?;
    api.wait_until_gone("Cluster", "a", PATIENCE)?;
    assert_eq!(host.census()?, [2, 1, 2]);

    an_unreachable_backend_blocks_deletion_until_told_otherwise(&api, &host)?;
    api.wait_until_gone("Secret", "podman", PATIENCE)
}

fn a_copy_touches_nothing(api: &Api) -> Result<()> {
    let mut copies = parse_yaml(&CLUSTER.replace("NAME", "copy"))?;
    let original = api.get("CapstanCluster", "a")?;
    copies[0]["spec"] = original["spec"].clone();
    copies[0]["metadata"]["finalizers"] = original["metadata"]["finalizers"].clone();
    copies.iter().try_for_each(|copy| api.create(copy).map(drop))?;
    wait_for_reason(api, "CapstanCluster", "copy", "DuplicateClusterID")?;
    api.delete("CapstanCluster", "copy")?;
    api.delete("Cluster", "copy")?;
    api.wait_until_gone("CapstanCluster", "copy", PATIENCE)
}

fn an_ipv6_cluster_is_refused_and_makes_nothing(api: &Api, host: &Host) -> Result<()> {
    let before = host.census()?;
    let mut objects = parse_yaml(&CLUSTER.replace("NAME", "six"))?;
    objects[1]["spec"]["clusterNetwork"] = json!({"services": {"cidrBlocks": ["fd00::/108"]}});
    objects.iter().try_for_each(|object| api.create(object).map(drop))?;
    wait_for_reason(api, "CapstanCluster", "six", "Unsupported")?;
    api.wait_for("Cluster", "six", PATIENCE, |cluster| {
        text(&condition(cluster, "InfrastructureReady")["message"]).contains("starts with fd00::/108")
    })?;
    assert_eq!(host.census()?, before);
    api.delete("Cluster", "six")?;
    api.wait_until_gone("Cluster", "six", PATIENCE)
}

fn a_removed_instance_is_not_made_again(api: &Api, host: &Host) -> Result<()> {
    let container = api.get("CapstanMachine", "a")?["status"]["resources"][0]["id"].clone();
    host.cli(&["rm", "--force", "--time=0", container.as_str().unwrap()])?;
    // Any change starts a pass, which spares the wait for the next poll.
    api.patch("CapstanMachine", "a", &json!({"metadata": {"labels": {"look": "again"}}}))?;
    wait_for_reason(api, "CapstanMachine", "a", "InstanceGone")?;
    assert_eq!(host.census()?, [3, 2, 4]);
    Ok(())
}

fn an_unreachable_backend_blocks_deletion_until_told_otherwise(api: &Api, host: &Host) -> Result<()> {
    host.set_fault(|_| Verdict::DropRequest);
    api.patch("CapstanCluster", "b", &json!({"metadata": {"labels": {"look": "again"}}}))?;
    wait_for_reason(api, "CapstanCluster", "b", "BackendUnreachable")?;
    assert_eq!(condition(&api.get("CapstanMachine", "b")?, "Ready")["status"], "True");

    api.delete("Cluster", "b")?;
    let blocked = wait_for_reason(api, "CapstanMachine", "b", "DeletionBlocked")?;
    let message = condition(&blocked, "Ready")["message"].as_str().unwrap();
    assert!(message.contains("container b-") && message.contains(ABANDON_RESOURCES), "{message}");
    api.patch("CapstanCluster", "b", &json!({"metadata": {"annotations": {ABANDON_RESOURCES: ""}}}))?;
    api.wait_until_gone("Cluster", "b", PATIENCE)?;
    assert_eq!(host.census()?, [2, 1, 2]);
    Ok(())
}

fn create_cluster(api: &Api, name: &str) -> Result<()> {
    let data = json!({"value": user_data(SUCCEED)});
    api.create(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": data}))?;
    let objects = [CLUSTER, MACHINE].join("---").replace("NAME", name).replace("VERSION", tools::NEW_KUBERNETES);
    api.create_yaml(&objects).map(drop)
}

fn wait_for_reason(api: &Api, kind: &str, name: &str, reason: &str) -> Result<Value> {
    api.wait_for(kind, name, PATIENCE, |object| condition(object, "Ready")["reason"] == reason)
}
