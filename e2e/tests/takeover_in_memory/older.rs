//! A cluster that upstream's v1.11 made from `v1beta1` manifests.

use std::collections::BTreeSet;

use anyhow::Result;
use capstan_lab::in_memory::{self, Flavor};
use capstan_lab::kubectl::{items, text};
use capstan_lab::processes::Provider;
use serde_json::{Value, json};

use crate::site::Site;
use crate::tenant::{CONTROL_PLANE, NEW, OLD, Tenant};

const NAME: &str = "older";
const MANIFEST: &str = include_str!("older.yaml");

#[test]
#[ignore = "needs the lab"]
fn it_keeps_its_machines_and_its_field_managers() -> Result<()> {
    let site = Site::start("takeover-older", Provider::OLDER_KUBEADM)?;
    let tenant = create(&site)?;
    let made = tenant.settle(OLD)?;
    let refusal = site.refusal("check -A")?;
    assert!(refusal.contains("is v1.11.5") && refusal.contains("kubeadm-cluster-configuration"), "{refusal}");

    exchange(&site, &tenant, Provider::OLDER_KUBEADM, Provider::KUBEADM)?;
    tenant.label_machines(&json!({"by": "upstream"}))?;
    tenant.wait_for_label("by", &json!("upstream"))?;
    let before = tenant.settle(OLD)?;
    assert!(before.keys().eq(made.keys()));
    assert_eq!(site.check()?[0]["changes"], json!([]));
    site.apply(NAME, MANIFEST)?;
    let stored = stored(&tenant)?;

    exchange(&site, &tenant, Provider::KUBEADM, Provider::FOR_KUBEADM)?;
    // The same manifest, through our conversion, must give what upstream's gave.
    site.apply(NAME, MANIFEST)?;
    assert_eq!(self::stored(&tenant)?, stored);
    tenant.label_machines(&json!({"by": null}))?;
    tenant.wait_for_label("by", &Value::Null)?;
    assert_eq!(tenant.settle(OLD)?, before);

    // Only a field manager that has survived can remove a field.
    let edited = MANIFEST.replace(OLD, NEW).replace("from-manifest: a, ", "");
    site.apply(NAME, &edited)?;
    let upgraded = tenant.settle(NEW)?;
    tenant.wait_for_label("from-manifest", &Value::Null)?;

    exchange(&site, &tenant, Provider::FOR_KUBEADM, Provider::KUBEADM)?;
    site.apply(NAME, &edited.replace("also: b", "other: c"))?;
    tenant.wait_for_label("also", &Value::Null)?;
    assert_eq!(tenant.settle(NEW)?, upgraded);
    Ok(())
}

fn create(site: &Site) -> Result<Tenant> {
    let api = site.management.namespace(NAME)?;
    site.apply(NAME, MANIFEST)?;
    for object in in_memory::manifest(Flavor::Plain, NAME)? {
        if !text(&object["kind"]).starts_with("Capstan") {
            api.create(&serde_json::from_str(&object.to_string().replace("Capstan", "Kubeadm"))?)?;
        }
    }
    Ok(Tenant { api, flavor: Flavor::Plain })
}

fn exchange(site: &Site, tenant: &Tenant, old: [Provider; 2], new: [Provider; 2]) -> Result<()> {
    tenant.set_paused(true)?;
    site.exchange(old, new)?;
    tenant.set_paused(false)
}

/// The manifest's objects' specs, and the versions in which their managers have applied them.
fn stored(tenant: &Tenant) -> Result<Vec<(Value, BTreeSet<String>)>> {
    let mut stored = Vec::new();
    for (kind, name) in [(CONTROL_PLANE, NAME), ("KubeadmConfigTemplate", "worker")] {
        let mut object = tenant.api.get(kind, name)?;
        let appliers = items(&object["metadata"]["managedFields"]).iter().filter(|it| it["operation"] == "Apply");
        let versions: BTreeSet<_> = appliers.map(|entry| text(&entry["apiVersion"]).to_owned()).collect();
        assert!(versions.iter().any(|version| version.ends_with("/v1beta1")), "{kind} has {versions:?}");
        stored.push((object["spec"].take(), versions));
    }
    Ok(stored)
}
