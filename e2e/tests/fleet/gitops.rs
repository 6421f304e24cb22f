//! The shipped health checks, under Argo CD's command and Flux's evaluator.

use std::fs;

use anyhow::{Context, Result, ensure};
use capstan_lab::command::Run;
use capstan_lab::in_memory::{self, Flavor};
use capstan_lab::kubectl::items;
use capstan_lab::processes::Management;
use capstan_lab::{cmd, progress, shipped, tools};
use serde_json::{Value, json};

use crate::{PROVIDERS, object};

const CONTROL_PLANE: &str = "CapstanControlPlane";
const NAME: &str = "gitops";

/// Argo CD's verdict, and Flux's.
pub fn verdicts(management: &Management, object: &Value) -> Result<[String; 2]> {
    Ok([argo_says(management, object)?, flux_says(object)?])
}

fn argo_says(management: &Management, object: &Value) -> Result<String> {
    let mut settings = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "argocd-cm"}});
    json_patch::merge(&mut settings, &shipped::document("gitops/argocd-cm.yaml")?);
    let folder = tempfile::tempdir()?;
    fs::write(folder.path().join("settings"), settings.to_string())?;
    fs::write(folder.path().join("object"), object.to_string())?;

    let mut argocd = cmd!(tools::argocd()?, "admin", "settings", "resource-overrides", "health", "object");
    argocd.arg("--argocd-cm-path=settings").current_dir(&folder);
    // The check compares times, which must not depend on the zone.
    argocd.env("TZ", "Asia/Tokyo");
    let printed = management.sandbox().within(|| argocd.text())?;
    let status = printed.lines().find_map(|line| line.strip_prefix("STATUS: "));
    Ok(status.with_context(|| format!("Argo CD printed {printed}"))?.to_owned())
}

fn flux_says(object: &Value) -> Result<String> {
    let checks = shipped::document("gitops/flux.yaml")?["spec"]["healthCheckExprs"].take();
    let is_for_object = |check: &&Value| ["apiVersion", "kind"].iter().all(|key| check[key] == object[key]);
    let check = items(&checks).iter().find(is_for_object).context("Flux has no check for it")?;
    cmd!(tools::flux_health()?).feed(json!({"check": check, "object": object}).to_string().as_bytes())
}

/// Either would give up on a sync at a passing failure, or end it at an early success. `capstan status` watches too.
#[test]
#[ignore = "needs the lab"]
fn a_creation_and_an_upgrade_are_in_progress_until_they_are_done() -> Result<()> {
    let management = Management::start("fleet-gitops", &PROVIDERS)?;
    let api = management.namespace(NAME)?;
    let mut objects = in_memory::manifest(Flavor::Plain, NAME)?;
    objects.retain(|object| object["kind"] != "MachineDeployment");
    object(&mut objects, CONTROL_PLANE)["spec"]["replicas"] = json!(3);
    let watch = management.sandbox().spawn("watch", &management.capstan("status -A --watch")?)?;
    let mut created = objects.iter().map(|object| api.create(object)).collect::<Result<Vec<_>>>()?;
    require_progress_until_done(&management, object(&mut created, CONTROL_PLANE))?;

    let edited = api.patch(CONTROL_PLANE, NAME, &json!({"spec": {"version": tools::NEW_KUBERNETES}}))?;
    require_progress_until_done(&management, &edited)?;

    let rows = watch.log()?;
    ensure!(rows.contains("RollingOut") && !rows.contains("Unhealthy"), "capstan status printed\n{rows}");
    Ok(())
}

fn require_progress_until_done(management: &Management, first: &Value) -> Result<()> {
    let api = management.api().in_namespace(NAME);
    let has_its_machines = |object: &Value| {
        let status = &object["status"];
        let counts = ["replicas", "upToDateReplicas", "readyReplicas"].map(|count| &status[count]);
        status["version"] == first["spec"]["version"] && counts == [3; 3]
    };
    api.wait_for(CONTROL_PLANE, NAME, 300, |object| {
        has_its_machines(object) && object["status"]["capstan"]["activity"].is_null()
    })?;

    let versions = api.versions_after(first)?;
    progress!("Judging {} versions of the control plane", versions.len());
    let mut done = Vec::new();
    // Flux's expressions cannot ask whether there is a status. It goes on waiting until there is one.
    for version in versions.iter().filter(|version| version["status"].is_object()) {
        let said = verdicts(management, version)?;
        let is_done = said == ["Healthy", "Current"];
        let is_right = said == ["Progressing", "InProgress"] || (is_done && has_its_machines(version));
        ensure!(is_right, "they say {said:?} of {:#}", version["status"]);
        done.push(is_done);
    }
    ensure!(done.first() == Some(&false) && done.last() == Some(&true), "whether it is done: {done:?}");
    Ok(())
}
