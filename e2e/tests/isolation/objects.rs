//! Objects and kinds that cannot be read.

use anyhow::Result;
use capstan_lab::kubectl::text;
use capstan_lab::processes::{Provider, Tenant};
use serde_json::{Value, json};

use crate::PATIENCE;
use crate::fleet::{Fleet, WITH_CORE, add_control_plane, wait_for_event, wait_for_words};

const UNREADABLE: &str = "capstan_unreadable_objects";

fn nested(depth: usize) -> Value {
    (0..depth).fold(json!(1), |inner, _| json!([inner]))
}

#[test]
#[ignore = "needs the lab"]
fn a_deeply_nested_cluster_is_skipped_and_named() -> Result<()> {
    let mut fleet = Fleet::start()?;
    let api = fleet.management.namespace(WITH_CORE)?;
    let variables = json!([{"name": "deep", "value": nested(130)}]);
    let topology = json!({"classRef": {"name": "missing"}, "version": "v1.34.3", "variables": variables});
    api.create(&json!({
        "apiVersion": "cluster.x-k8s.io/v1beta2", "kind": "Cluster", "metadata": {"name": "deep"},
        "spec": {"topology": topology},
    }))?;
    let labels = [r#"kind="Cluster""#, r#"object_namespace="with-core""#, r#"name="deep""#];
    for when in ["as it is watched", "as it is listed"] {
        for provider in Provider::CAPSTAN {
            fleet.wait_for_log(provider, "Cluster with-core/deep cannot be read: it is nested more than 124 deep")?;
            fleet.wait_for_metric(provider, UNREADABLE, &labels, 1)?;
        }
        fleet.require_unharmed().map_err(|error| error.context(when))?;
        fleet.restart()?;
    }
    assert_eq!(wait_for_event(&api, "Unreadable")?["involvedObject"]["name"], "deep");

    fleet.wait_for_metric(Provider::Bootstrap, UNREADABLE, &labels, 1)?;
    api.delete("Cluster", "deep")?;
    fleet.wait_for_metric(Provider::Bootstrap, UNREADABLE, &[], 0)?;

    for depth in [121, 130] {
        let spec = json!({"capstan": {"kubeletConfiguration": {"deep": nested(depth)}}});
        let refusal = fleet.bystander.add_worker(&format!("deep-{depth}"), spec).unwrap_err();
        assert!(format!("{refusal:#}").contains("nested more than 64 deep (HTTP 422)"), "{refusal:#}");
    }
    fleet.require_unharmed()
}

#[test]
#[ignore = "needs the lab"]
fn a_machine_that_never_expires_is_read_and_an_unreadable_one_is_not_gone() -> Result<()> {
    let mut fleet = Fleet::start()?;
    let tenant = Tenant::new(&fleet.management, "culprit", None)?;
    let machine = add_control_plane(&tenant, json!({}))?;
    let name = text(&machine["metadata"]["name"]);
    tenant.set_status("Machine", name, json!({"certificatesExpiryDate": "9999-12-31T23:59:59Z"}))?;
    tenant.set_status("Cluster", "culprit", json!({"initialization": {"controlPlaneInitialized": true}}))?;
    fleet.restart()?;
    let count = || anyhow::Ok(tenant.api.get("CapstanControlPlane", "culprit")?["status"]["replicas"].clone());
    wait_for_words(&tenant.api, "CapstanControlPlane", "culprit", r#""controlPlaneInitialized":true"#)?;
    assert_eq!(count()?, 1);
    assert_eq!(fleet.metric(Provider::ControlPlane, UNREADABLE, &[])?, 0);

    let conditions = |time| json!({"conditions": [{"type": "Odd", "status": "True", "reason": "Odd", "message": "", "lastTransitionTime": time}]});
    tenant.set_status("Machine", name, conditions("9999-12-31T23:59:59Z"))?;
    fleet.restart()?;
    let event = wait_for_event(&tenant.api, "ReconcileFailed")?;
    assert!(text(&event["message"]).contains(&format!("Machine culprit/{name} cannot be read")), "{event:#}");
    fleet.wait_for_log(Provider::ControlPlane, "nothing is done while")?;
    assert_eq!(count()?, 1);
    fleet.require_unharmed()?;

    tenant.set_status("Machine", name, conditions("2026-01-01T00:00:00Z"))?;
    tenant.api.delete("CapstanControlPlane", "culprit")?;
    tenant.api.wait_until_gone("CapstanControlPlane", "culprit", PATIENCE)?;
    assert!(tenant.api.list("Machine")?.is_empty());
    fleet.require_unharmed()
}

#[test]
#[ignore = "needs the lab"]
fn without_the_machine_pool_crd_all_else_goes_on() -> Result<()> {
    let mut fleet = Fleet::start()?;
    let (crds, crd) = ("CustomResourceDefinition", "machinepools.cluster.x-k8s.io");
    fleet.management.api().delete(crds, crd)?;
    fleet.management.api().wait_until_gone(crds, crd, PATIENCE)?;
    fleet.restart()?;
    for provider in [Provider::Bootstrap, Provider::Infrastructure] {
        fleet.wait_for_metric(provider, "capstan_failing_watches", &[r#"kind="MachinePool""#], 1)?;
        fleet.wait_for_log(provider, "cannot watch")?;
    }
    fleet.hosted("hosted", None)?;
    let tenant = Tenant::new(&fleet.management, "short-lived", None)?;
    add_control_plane(&tenant, json!({}))?;
    tenant.api.delete("CapstanControlPlane", tenant.name())?;
    tenant.api.wait_until_gone("CapstanControlPlane", tenant.name(), PATIENCE)?;
    fleet.require_unharmed()
}
