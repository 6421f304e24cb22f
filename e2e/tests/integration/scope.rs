//! What each operator leaves alone.
//!
//! To show that nothing happens without waiting for a set time, a test makes the object to leave alone first, sees the
//! operator finish with a later one, and stops the operator, which lets any pass under way end.

use anyhow::Result;
use capstan_lab::processes::{Api, Management, Provider, condition};
use serde_json::{Value, json};

use crate::fixture::{self, PATIENCE, kinds};
use crate::for_each_operator;

for_each_operator!(keeps_to_its_namespace_and_watch_filter);
fn keeps_to_its_namespace_and_watch_filter(provider: Provider) -> Result<()> {
    let ((api, scope), (elsewhere, _)) =
        (fixture::namespace("scope", provider)?, fixture::namespace("other", provider)?);
    let filter = |value: &str| json!({"cluster.x-k8s.io/watch-filter": value});
    fixture::create(&elsewhere, provider, "blue", &filter("blue"))?;
    fixture::create(&api, provider, "green", &filter("green"))?;
    fixture::create(&api, provider, "plain", &json!({}))?;
    let mut operator = Management::shared()?.launch(provider, &[&scope, "--watch-filter=blue"])?;
    fixture::create(&api, provider, "blue", &filter("blue"))?;
    fixture::wait_for_work(&api, provider, "blue")?;
    operator.process.terminate()?;

    for (api, name) in [(&elsewhere, "blue"), (&api, "green"), (&api, "plain")] {
        fixture::assert_untouched(api, kinds(provider), name)?;
    }
    Ok(())
}

fn pause_cluster(api: &Api, _: Provider, paused: bool) -> Result<()> {
    api.patch("Cluster", "a", &json!({"spec": {"paused": paused}})).map(drop)
}

fn pause_objects(api: &Api, provider: Provider, paused: bool) -> Result<()> {
    let patch = json!({"metadata": {"annotations": {"cluster.x-k8s.io/paused": paused.then_some("")}}});
    kinds(provider).iter().try_for_each(|kind| api.patch(kind, "a", &patch).map(drop))
}

fn wait_until_paused(api: &Api, kind: &str) -> Result<Value> {
    api.wait_for(kind, "a", PATIENCE, |object| {
        let paused = condition(object, "Paused");
        paused["status"] == "True" && paused["observedGeneration"] == object["metadata"]["generation"]
    })
}

for_each_operator!(waits_while_the_cluster_is_paused);
fn waits_while_the_cluster_is_paused(provider: Provider) -> Result<()> {
    waits_while_paused(provider, "paused-cluster", pause_cluster)
}

for_each_operator!(waits_while_the_object_is_paused);
fn waits_while_the_object_is_paused(provider: Provider) -> Result<()> {
    waits_while_paused(provider, "paused-object", pause_objects)
}

fn waits_while_paused(provider: Provider, test: &str, pause: fn(&Api, Provider, bool) -> Result<()>) -> Result<()> {
    let (management, (api, scope)) = (Management::shared()?, fixture::namespace(test, provider)?);
    let writes = || {
        let mut requests = management.requests(provider)?;
        requests.retain(|request| request.namespace == api.namespace() && request.is_write());
        requests.retain(|request| request.resource != "events" && !request.resource.ends_with("/status"));
        anyhow::Ok(requests)
    };
    let run_while_paused = |kinds: &[&str]| {
        let before = writes()?;
        let mut operator = management.launch(provider, &[&scope])?;
        kinds.iter().try_for_each(|kind| wait_until_paused(&api, kind).map(drop))?;
        operator.process.terminate()?;
        assert_eq!(writes()?, before);
        anyhow::Ok(())
    };
    fixture::create(&api, provider, "a", &json!({}))?;
    pause(&api, provider, true)?;
    run_while_paused(kinds(provider))?;

    let mut operator = management.launch(provider, &[&scope])?;
    pause(&api, provider, false)?;
    fixture::wait_for_work(&api, provider, "a")?;
    operator.process.terminate()?;

    // A config has no finalizer, so there is no deletion to hold back.
    if provider == Provider::Bootstrap {
        return Ok(());
    }
    // `clusterctl move` deletes paused objects whose machines must live on.
    pause(&api, provider, true)?;
    if provider == Provider::Infrastructure {
        // The operator adds it only just before it makes an instance, and there is no Podman here.
        api.patch("CapstanMachine", "a", &json!({"metadata": {"finalizers": ["capstan.cluster.x-k8s.io/machine"]}}))?;
    }
    kinds(provider).iter().try_for_each(|kind| api.delete(kind, "a"))?;
    run_while_paused(kinds(provider))?;

    pause(&api, provider, false)?;
    let _operator = management.launch(provider, &[&scope])?;
    kinds(provider).iter().try_for_each(|kind| api.wait_until_gone(kind, "a", PATIENCE))
}

#[test]
#[ignore = "needs the lab"]
fn an_externally_managed_cluster_is_left_alone() -> Result<()> {
    let provider = Provider::Infrastructure;
    let (api, scope) = fixture::namespace("external", provider)?;
    fixture::create(&api, provider, "external", &json!({}))?;
    let annotation = json!({"metadata": {"annotations": {"cluster.x-k8s.io/managed-by": "terraform"}}});
    let before = api.patch("CapstanCluster", "external", &annotation)?;
    let mut operator = Management::shared()?.launch(provider, &[&scope])?;
    fixture::create(&api, provider, "ours", &json!({}))?;
    fixture::wait_for_work(&api, provider, "ours")?;
    operator.process.terminate()?;
    assert_eq!(api.get("CapstanCluster", "external")?, before);
    Ok(())
}
