//! What the control plane does when a machine cannot be created, or is not to be deleted.

use anyhow::{Context, Result};
use capstan_lab::kubectl::{name, text};
use capstan_lab::processes::{Api, Management, Provider, Sandbox};
use serde_json::{Value, json};

use crate::fixture::{self, PATIENCE};

const PROVIDER: Provider = Provider::ControlPlane;
const KIND: &str = "CapstanControlPlane";
const NAME: &str = "main";

#[test]
#[ignore = "needs the lab"]
fn waits_for_a_bootstrap_provider_that_would_drop_a_field() -> Result<()> {
    let management = Management::webhooks_only(Sandbox::new("older-bootstrap")?)?;
    let api = management.namespace("older")?;
    let (crds, crd) = ("CustomResourceDefinition", "capstanconfigs.bootstrap.cluster.x-k8s.io");
    let current = json!({"spec": {"versions": api.get(crds, crd)?["spec"]["versions"]}});
    let mut older = current.clone();
    for version in older["spec"]["versions"].as_array_mut().into_iter().flatten() {
        json_patch::merge(
            &mut version["schema"]["openAPIV3Schema"]["properties"]["spec"],
            &json!({"properties": {"ntp": null}}),
        );
    }
    api.patch(crds, crd, &older)?;
    fixture::create(&api, PROVIDER, NAME, &json!({}))?;
    api.patch(KIND, NAME, &json!({"spec": {"kubeadmConfigSpec": {"ntp": {"enabled": true}}}}))?;

    let _operator = management.launch(PROVIDER, &[])?;
    let said = wait_for_activity(&api, "the bootstrap provider is too old")?;
    assert!(said.contains("spec.ntp"), "{said}");
    assert_eq!(parts(&api)?, [[""; 0]; 3]);

    api.patch(crds, crd, &current)?;
    fixture::wait_for_work(&api, PROVIDER, NAME)?;
    assert_eq!(api.list("CapstanConfig")?[0]["spec"]["ntp"]["enabled"], true);
    Ok(())
}

#[test]
#[ignore = "needs the lab"]
fn a_half_made_replica_is_taken_up_again_or_discarded() -> Result<()> {
    let (api, scope) = fixture::namespace("half-made", PROVIDER)?;
    let hard = json!({"count/machines.cluster.x-k8s.io": "0"});
    api.create(
        &json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": NAME}, "spec": {"hard": hard}}),
    )?;
    api.patch("v1/ResourceQuota", &format!("{NAME}/status"), &json!({"status": {"hard": hard, "used": hard}}))?;
    fixture::create(&api, PROVIDER, NAME, &json!({}))?;
    let _operator = Management::shared()?.launch(PROVIDER, &[&scope])?;
    wait_for_activity(&api, "exceeded quota")?;
    let [configs, infrastructure, machines] = parts(&api)?;
    assert!(configs.len() == 1 && infrastructure == configs && machines.is_empty(), "{:?}", parts(&api)?);

    api.patch(KIND, NAME, &json!({"spec": {"kubeadmConfigSpec": {"bootCommands": ["date"]}}}))?;
    api.wait_until_gone("CapstanConfig", &configs[0], PATIENCE)?;
    api.delete("v1/ResourceQuota", NAME)?;
    fixture::wait_for_work(&api, PROVIDER, NAME)?;
    let [new_configs, infrastructure, machines] = parts(&api)?;
    assert!(machines.len() == 1 && machines != configs, "{machines:?}");
    assert_eq!((&new_configs, &infrastructure), (&machines, &machines));
    Ok(())
}

#[test]
#[ignore = "needs the lab"]
fn deleting_it_without_cascading_leaves_the_machine_free_of_its_hook() -> Result<()> {
    let (api, scope) = fixture::namespace("orphaning", PROVIDER)?;
    fixture::create(&api, PROVIDER, NAME, &json!({}))?;
    let _operator = Management::shared()?.launch(PROVIDER, &[&scope])?;
    fixture::wait_for_work(&api, PROVIDER, NAME)?;

    api.request("DELETE", &format!("{}/{NAME}?propagationPolicy=Orphan", api.collection(KIND)?), None)?.ok()?;
    api.wait_until_gone(KIND, NAME, PATIENCE)?;
    let machine = api.list("Machine")?.pop().context("the Machine is gone")?;
    let metadata = &machine["metadata"];
    assert!(metadata["deletionTimestamp"].is_null(), "{metadata:#}");
    assert!(!metadata["annotations"].to_string().contains("kcp-cleanup"), "{metadata:#}");
    api.secret("main-ca", "tls.key").map(drop)
}

fn wait_for_activity(api: &Api, words: &str) -> Result<String> {
    let activity = |control_plane: &Value| text(&control_plane["status"]["capstan"]["activity"]).to_owned();
    Ok(activity(&api.wait_for(KIND, NAME, PATIENCE, |control_plane| activity(control_plane).contains(words))?))
}

/// The names of the configs, the infrastructure machines and the Machines.
fn parts(api: &Api) -> Result<[Vec<String>; 3]> {
    let names = |kind| anyhow::Ok(api.list(kind)?.iter().map(|object| name(object).to_owned()).collect());
    Ok([names("CapstanConfig")?, names("CapstanMachine")?, names("Machine")?])
}
