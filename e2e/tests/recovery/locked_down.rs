//! An operator that reaches nothing but a proxy, and a bucket from which nothing can be deleted.

use anyhow::{Result, ensure};
use capstan_lab::command::Run;
use capstan_lab::kubectl::text;
use capstan_lab::lab::MANAGEMENT_NETWORK;
use capstan_lab::processes::{HttpProxy, Sandbox};
use capstan_lab::proxy::ADDRESS;
use capstan_lab::release::CONTROL_PLANE as OPERATOR;
use capstan_lab::scenario::steps::create;
use capstan_lab::scenario::{self, Cluster, Shape};
use capstan_lab::wait;
use serde_json::json;

use crate::firewall::rejecting;
use crate::store::{PORT, Store};
use crate::{edit_snapshots, take_snapshot};

const RETENTION: &str = r#"<ObjectLockConfiguration xmlns="http://s3.amazonaws.com/doc/2006-03-01/">
<ObjectLockEnabled>Enabled</ObjectLockEnabled>
<Rule><DefaultRetention><Mode>COMPLIANCE</Mode><Days>1</Days></DefaultRetention></Rule>
</ObjectLockConfiguration>"#;

#[test]
#[ignore = "needs the lab"]
fn a_snapshot_goes_through_a_proxy_into_a_bucket_with_object_lock() -> Result<()> {
    let shape = Shape::new(1, 0);
    scenario::run("locked-down", shape, |cluster| {
        let store = Store::start(&cluster.lab)?;
        wait::until("a locked bucket", 60, || {
            store.as_owner("PUT", "locked", &["x-amz-bucket-object-lock-enabled: true"], "")
        })?;
        store.as_owner("PUT", "locked?object-lock=", &[], RETENTION)?;
        store.configure(cluster)?;
        create(cluster, shape)?;
        edit_snapshots(cluster, &json!({"store": {"bucket": "locked"}}))?;

        let sandbox = Sandbox::inside(cluster.lab.network())?;
        let proxy = HttpProxy::start(&sandbox, ADDRESS)?;
        set_variable(cluster, &format!("HTTPS_PROXY={}", proxy.url()))?;
        let snapshot = with_only_the_proxy(cluster, || take_snapshot(cluster));
        set_variable(cluster, "HTTPS_PROXY-")?;
        let snapshot = snapshot?;

        let manifest = store.as_owner("GET", &format!("locked/lab/{snapshot}.json"), &[], "")?;
        let database = store.as_owner("GET", &format!("locked/lab/{snapshot}.db"), &["Range: bytes=0-0"], "")?;
        for reply in [manifest, database] {
            ensure!(reply.to_lowercase().contains("x-amz-object-lock-mode: compliance"), "it is not locked: {reply}");
        }
        Ok(())
    })
}

fn set_variable(cluster: &Cluster, assignment: &str) -> Result<()> {
    let operators = cluster.management.in_namespace(&OPERATOR.namespace());
    let deployment = format!("deployment/{}", OPERATOR.name());
    operators.command(&["set", "env", &deployment, assignment]).run()?;
    operators.command(&["rollout", "status", &deployment, "--timeout=180s"]).run()?;
    // The old pod works on for a moment, and the Service follows the new one only after that.
    wait::until("only the new operator to serve", 120, || {
        ensure!(operators.list("pods")?.len() == 1, "the old pod is still there");
        edit_snapshots(cluster, &json!({}))
    })
}

/// Runs `work` while the management cluster can reach neither the store nor the cluster's endpoint.
fn with_only_the_proxy<T>(cluster: &Cluster, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let endpoint = cluster.only("cluster")?["spec"]["controlPlaneEndpoint"].take();
    let store_port = PORT.to_string();
    let to_store = ["--source", MANAGEMENT_NETWORK, "--dport", &store_port];
    let to_endpoint = ["--source", MANAGEMENT_NETWORK, "--destination", text(&endpoint["host"])];
    rejecting(&cluster.lab, "INPUT", &to_store, || rejecting(&cluster.lab, "FORWARD", &to_endpoint, work))
}
