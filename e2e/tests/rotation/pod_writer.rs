//! A pod that writes through the cluster's Service, under its service account.
//!
//! Like client-go before 1.36, it reads the CAs once and its token again and again. It borrows its Node's curl, since
//! BusyBox's wget verifies no certificate.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use capstan_lab::command::Run;
use capstan_lab::kubectl::{name, text};
use capstan_lab::scenario::Cluster;
use capstan_lab::{images, progress, wait};
use serde_json::json;

const NAMESPACE: &str = "pod-writer";
/// Each write is numbered, and the number moves on only once the write is stored. As in any rollout, the Service may
/// lead to a machine that has just left. What must never happen is that either side distrusts the other.
const SCRIPT: &str = r#"account=/var/run/secrets/kubernetes.io/serviceaccount
cp $account/ca.crt /ca.crt
refusals=0
for number in $(seq 3600); do
  for try in $(seq 600); do
    object='{"metadata": {"name": "'$HOSTNAME.$number'"}, "data": {"refusals": "'$refusals'"}}'
    code=$(/usr/bin/curl --silent --max-time 5 --output /dev/null --write-out '%{http_code}' --cacert /ca.crt \
      --header "Authorization: Bearer $(cat $account/token)" --json "$object" \
      "https://$KUBERNETES_SERVICE_HOST/api/v1/namespaces/pod-writer/configmaps")
    outcome=$?/$code
    sleep 1
    case $outcome in
      */201 | */409) break ;;
      60/* | */401) refusals=$((refusals + 1)) ;;
    esac
  done
done"#;

pub fn start(cluster: &Cluster) -> Result<()> {
    let workload = cluster.workload()?.in_namespace(NAMESPACE);
    workload.command(&["create", "namespace", NAMESPACE]).run()?;
    let account = format!("--serviceaccount={NAMESPACE}:default");
    workload.command(&["create", "rolebinding", "writer", "--clusterrole=edit", &account]).run()?;
    let borrowed = [("usr", "/usr"), ("lib", "/usr/lib"), ("lib64", "/usr/lib64")];
    let volumes =
        borrowed.map(|(name, path)| json!({"name": name, "hostPath": {"path": path, "type": "DirectoryOrCreate"}}));
    let mounts = borrowed.map(|(name, _)| json!({"name": name, "mountPath": format!("/{name}"), "readOnly": true}));
    let container = json!({
        "name": "writer", "image": images::BUSYBOX, "command": ["/bin/sh", "-c", SCRIPT],
        "env": [{"name": "PATH", "value": "/bin"}], "volumeMounts": mounts,
    });
    let pod = json!({"terminationGracePeriodSeconds": 0, "volumes": volumes, "containers": [container]});
    let labels = json!({"app": "writer"});
    workload.apply(&[json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "writer"},
        "spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}},
    })])?;
    require_writing(cluster)
}

/// Fails unless it writes now, and none of its pods has lost a write or been refused.
pub fn require_writing(cluster: &Cluster) -> Result<()> {
    let list = || cluster.workload()?.in_namespace(NAMESPACE).list("configmaps");
    let before = list()?.len();
    let maps = wait::until("the pod to write", 120, || {
        let maps = list()?;
        ensure!(maps.len() > before + 1, "it has written nothing");
        Ok(maps)
    })?;
    let mut numbers = BTreeMap::<_, BTreeSet<usize>>::new();
    let mut most_refusals = 0;
    for map in maps.iter().filter(|map| name(map).starts_with("writer-")) {
        let (pod, number) = name(map).split_once('.').unwrap_or_default();
        numbers.entry(pod).or_default().insert(number.parse()?);
        most_refusals = most_refusals.max(text(&map["data"]["refusals"]).parse()?);
    }
    progress!(
        "{} pods have made {} writes; the most that one was refused is {most_refusals}",
        numbers.len(),
        maps.len() - 1
    );
    ensure!(numbers.values().all(|written| written.last() == Some(&written.len())), "a pod's write was lost");
    ensure!(most_refusals == 0, "a pod and an API server did not trust each other");
    Ok(())
}
