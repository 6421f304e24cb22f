//! One control plane passes to us and back, while upstream's provider keeps the others.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use capstan_lab::in_memory::Flavor;
use capstan_lab::kubectl::{condition, items, name, text};
use capstan_lab::processes::Provider;
use capstan_lab::scenario::steps::timed;
use capstan_lab::wait;
use serde_json::{Value, json};

use crate::site::Site;
use crate::tenant::{CONTROL_PLANE, NEW, OLD, Tenant, outline};

#[test]
#[ignore = "needs the lab"]
fn a_canary_is_upgraded_handed_back_and_deleted() -> Result<()> {
    let site = Site::for_canaries("canary")?;
    let bystander = site.create("bystander", Flavor::Plain)?;
    let canary = site.create("canary", Flavor::Class)?;
    bystander.settle(OLD)?;
    canary.settle(OLD)?;
    canary.label_machines(&json!({"by": "upstream", "kept": ""}))?;
    canary.wait_for_label("by", &json!("upstream"))?;
    let before = canary.settle(OLD)?;
    let managers = appliers(&canary)?;
    for cluster in site.check()? {
        assert_eq!((&cluster["inCharge"], &cluster["changes"]), (&json!("upstream"), &json!([])), "{cluster}");
    }

    site.takeover(&format!("start {}", canary.words()))?;
    canary.wait_for_control_plane(|it| condition(it, "CapstanInCharge")["status"] == "True")?;
    assert_eq!(canary.settle(OLD)?, before);
    canary.label_machines(&json!({"by": null}))?;
    canary.wait_for_label("by", &Value::Null)?;

    canary.label_machines(&json!({"by": "capstan"}))?;
    let upgraded = timed("The upgrade", || canary.upgrade().and_then(|()| canary.settle(NEW)))?;
    assert!(upgraded.keys().all(|uid| !before.contains_key(uid)));
    assert_eq!(appliers(&canary)?, managers);
    require_status_as_upstreams(&canary, &bystander)?;

    site.takeover(&format!("stop {}", canary.words()))?;
    canary.label_machines(&json!({"by": null}))?;
    canary.wait_for_label("by", &Value::Null)?;
    assert_eq!(canary.settle(NEW)?, upgraded);
    let returned = canary.control_plane()?;
    assert!(condition(&returned, "CapstanInCharge").is_null() && !returned.to_string().contains("/takeover"));
    canary
        .api
        .wait_for("Cluster", canary.name(), 30, |it| !it["metadata"].to_string().contains("control-plane-seen"))?;
    let ours = site.management.requests(Provider::ControlPlane)?;
    assert!(!ours.iter().any(|request| request.is_write() && request.namespace == bystander.name()));
    assert!(!ours.iter().any(|request| request.status == 403), "a right is missing");

    site.takeover(&format!("start {}", canary.words()))?;
    canary.api.delete("Cluster", canary.name())?;
    timed("The deletion", || canary.api.wait_until_gone("Cluster", canary.name(), 120))
}

/// By kind, the managers that have applied anything to a control-plane machine's objects.
fn appliers(tenant: &Tenant) -> Result<BTreeSet<String>> {
    let mut found = BTreeSet::new();
    for part in tenant.parts()? {
        for entry in items(&part["metadata"]["managedFields"]).iter().filter(|entry| entry["operation"] == "Apply") {
            let has_labels = entry["fieldsV1"]["f:metadata"]["f:labels"].is_object();
            found.insert(format!("{} {}, labels: {has_labels}", text(&part["kind"]), text(&entry["manager"])));
        }
    }
    Ok(found)
}

/// Upstream's own words are erased first, so that none passes for ours.
fn require_status_as_upstreams(canary: &Tenant, upstreams: &Tenant) -> Result<()> {
    let erase = json!({"status": {"deprecated": null}});
    canary.api.patch(CONTROL_PLANE, &format!("{}/status", name(&canary.control_plane()?)), &erase)?;
    let outlines = |tenant: &Tenant| -> Result<BTreeSet<String>> {
        let machine = tenant.parts()?.swap_remove(0);
        let mut all = outline(&tenant.control_plane()?["status"], "control plane");
        all.extend(outline(&machine["status"], "Machine"));
        all.retain(|line| !line.contains("observedGeneration") && !line.contains("Paused"));
        Ok(all)
    };
    wait::until("the status to have all that upstream's has", 60, || {
        let missing: Vec<_> = outlines(upstreams)?.difference(&outlines(canary)?).cloned().collect();
        ensure!(missing.is_empty(), "it lacks {missing:#?}");
        Ok(())
    })
}
