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
/// A machine that leaves may cost a request or two. A pod that was not trusted would fail for minutes.
const TOLERATED_FAILURES: u64 = 10;
/// Each write is numbered, and the number moves on only once the write is stored.
const SCRIPT: &str = r#"account=/var/run/secrets/kubernetes.io/serviceaccount
cp $account/ca.crt /ca.crt
failures=0
for number in $(seq 3600); do
  for try in $(seq 600); do
    object='{"metadata": {"name": "'$HOSTNAME.$number'"}, "data": {"failures": "'$failures'"}}'
    code=$(/usr/bin/curl --silent --max-time 5 --output /dev/null --write-out '%{http_code}' --cacert /ca.crt \
      --header "Authorization: Bearer $(cat $account/token)" --json "$object" \
      "https://$KUBERNETES_SERVICE_HOST/api/v1/namespaces/pod-writer/configmaps")
    sleep 1
    case $code in 201 | 409) break ;; esac
    failures=$((failures + 1))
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

/// Fails unless it writes now, and none of its pods has lost a write or failed many.
pub fn require_writing(cluster: &Cluster) -> Result<()> {
    let list = || cluster.workload()?.in_namespace(NAMESPACE).list("configmaps");
    let before = list()?.len();
    let maps = wait::until("the pod to write", 120, || {
        let maps = list()?;
        ensure!(maps.len() > before + 1, "it has written nothing");
        Ok(maps)
    })?;
    let mut numbers = BTreeMap::<_, BTreeSet<usize>>::new();
    let mut most_failures = 0;
    for map in maps.iter().filter(|map| name(map).starts_with("writer-")) {
        let (pod, number) = name(map).split_once('.').unwrap_or_default();
        numbers.entry(pod).or_default().insert(number.parse()?);
        most_failures = most_failures.max(text(&map["data"]["failures"]).parse()?);
    }
    progress!(
        "{} pods have made {} writes; the most that one failed is {most_failures}",
        numbers.len(),
        maps.len() - 1
    );
    ensure!(numbers.values().all(|written| written.last() == Some(&written.len())), "a pod's write was lost");
    ensure!(most_failures <= TOLERATED_FAILURES, "a pod was not served well enough");
    Ok(())
}
