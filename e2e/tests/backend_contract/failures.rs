//! A cloud that fails, and specs that it cannot serve.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use base64::prelude::*;
use capstan_api::contract::annotation;
use capstan_lab::kubectl::text;
use capstan_lab::processes::{Api, condition};
use capstan_lab::wait;
use capstan_simulators::calls::{Fault, Kind, Refusal, When};
use capstan_simulators::{Cloud, ClusterSample, Item, MachineSample, UNKNOWN};
use serde_json::json;

use crate::PATIENCE;
use crate::direct::{Case, census, for_each};
use crate::scene::{CLUSTER, Scene, create, delete, poke, secret, wait_for_reason};

const REFUSALS: [Refusal; 3] = [Refusal::Internal, Refusal::Throttled, Refusal::Unauthorized];

pub fn a_failed_read_is_never_taken_for_absence(cloud: Cloud) -> Result<()> {
    let faults: Vec<_> = REFUSALS.map(Fault::Refuse).into_iter().chain([Fault::Hang]).collect();
    for_each(faults.len(), |index| {
        let case = Case::new(cloud)?;
        case.converge()?;
        let id = case.provider_id("worker");
        case.account.calls().inject(When::Always, faults[index]);
        let answers = case.with_backend(async move |backend| {
            Ok(tokio::join!(backend.instance("worker"), backend.instances(), backend.is_gone(&id)))
        })?;
        case.account.calls().clear();
        case.delete()?;
        ensure!(matches!(answers, (Err(_), Err(_), Err(_))), "{:?} gave {answers:?}", faults[index]);
        Ok(())
    })
}

pub fn a_machine_stays_ready_while_it_cannot_be_read(cloud: Cloud) -> Result<()> {
    let scene = Scene::running(cloud, "unread", ClusterSample::Minimal)?;
    scene.pretend_bootstrapped("control")?;
    let ready = || anyhow::Ok(condition(&scene.api.get("CapstanMachine", "control")?, "Ready").clone());
    let before = ready()?;
    for refusal in REFUSALS {
        scene.account.calls().clear();
        scene.account.calls().inject(When::Always, Fault::Refuse(refusal));
        // Passes over one object take turns, so calls that follow a second poke show that the first pass has ended.
        for _ in 0..2 {
            let struck = || scene.account.calls().count(|call| call.fault == Some(Fault::Refuse(refusal)));
            let earlier = struck();
            wait::until("the operator to ask", PATIENCE, || {
                poke(&scene.api, "CapstanMachine", "control")?;
                ensure!(struck() > earlier, "it has not");
                Ok(())
            })?;
        }
        assert_eq!(ready()?, before, "{refusal:?}");
    }
    poke(&scene.api, "CapstanCluster", CLUSTER)?;
    wait_for_reason(&scene.api, "CapstanCluster", CLUSTER, &["InvalidCredentials"])?;
    assert_eq!(ready()?, before);
    scene.account.calls().clear();
    scene.finish()
}

/// A starting instance shows as such only on a cloud that does not wait for it, and the reconciler is the same for all.
#[test]
#[ignore = "needs the lab"]
fn an_older_list_does_not_overrule_a_read() -> Result<()> {
    let mut scene = Scene::new(capstan_simulators::outscale::CLOUD, "older-list", ClusterSample::Minimal)?;
    create(&scene.api, &scene.cluster(CLUSTER))?;
    wait_for_reason(&scene.api, "CapstanCluster", CLUSTER, &["Ready"])?;
    scene.account.calls().hold_starts();
    create(&scene.api, &scene.machine(CLUSTER, "worker")?)?;
    wait_for_reason(&scene.api, "CapstanMachine", "worker", &["Booting"])?;

    // A list lasts long on a small budget, which the cluster's repairs must not use up.
    let pause = |value: Option<&str>| json!({"metadata": {"annotations": {annotation::PAUSED: value}}});
    scene.api.patch("CapstanCluster", CLUSTER, &pause(Some("true")))?;
    let mut credentials = scene.account.credentials();
    credentials.insert("requests-per-hour".into(), "3600".into());
    // Erasing these is no edit, so the pass that puts them back begins with the list.
    let erase_addresses =
        |api: &Api| api.patch("CapstanMachine", "worker/status", &json!({"status": {"addresses": null}}));
    let wait_for_pass =
        |api: &Api| api.wait_for("CapstanMachine", "worker", PATIENCE, |it| it["status"]["addresses"].is_array());
    scene.kill_operator();
    erase_addresses(&scene.api)?;
    scene.restart_with(credentials)?;
    let starting = wait_for_pass(&scene.api)?;

    scene.account.calls().clear();
    scene.wait_until_running(&scene.api, "worker")?;
    scene.pretend_bootstrapped("worker")?;
    erase_addresses(&scene.api)?;
    wait_for_pass(&scene.api)?;
    let versions = scene.api.versions_after(&starting)?;
    let mut reasons: Vec<_> = versions.iter().map(|it| text(&condition(it, "Ready")["reason"])).collect();
    reasons.dedup();
    assert_eq!(reasons, ["Booting", "Ready"]);

    scene.api.patch("CapstanCluster", CLUSTER, &pause(None))?;
    scene.restart_with(scene.account.credentials())?;
    scene.finish()
}

pub fn a_bad_machine_is_named_and_creates_nothing(cloud: Cloud) -> Result<()> {
    let scene = Scene::new(cloud, "bad", ClusterSample::Minimal)?;
    let api = &scene.api;
    create(api, &scene.cluster(CLUSTER))?;
    wait_for_reason(api, "CapstanCluster", CLUSTER, &["Ready"])?;
    let made = scene.made()?;
    for (name, sample, reason) in [
        ("image", MachineSample::UnknownImage, "ImageUnavailable"),
        ("offering", MachineSample::UnknownOffering, "TypeUnavailable"),
    ] {
        let Some(spec) = scene.machine_spec(sample)? else {
            println!("skipped: {} cannot tell an unknown {name} before it creates anything", cloud.name);
            continue;
        };
        let mut machine = scene.machine(CLUSTER, name)?;
        machine[0]["spec"] = spec;
        create(api, &machine)?;
        let message = wait_for_reason(api, "CapstanMachine", name, &[reason])?;
        assert!(message.contains(UNKNOWN), "{message}");
    }
    // Podman copies user data into the container as a file, and a pod mounts the Secret, so neither has a lower limit.
    if !["podman", "pods"].contains(&cloud.name) {
        let noise: Vec<u8> = (0..600_000).map(|_| rand::random()).collect();
        api.create(&secret(
            "large",
            json!({"value": format!("#cloud-config\n# {}\n", BASE64_STANDARD.encode(noise))}),
        ))?;
        let mut machine = scene.machine(CLUSTER, "large")?;
        machine[1]["spec"]["bootstrap"]["dataSecretName"] = json!("large");
        create(api, &machine)?;
        let message = wait_for_reason(api, "CapstanMachine", "large", &["UserDataTooLarge"])?;
        assert!(message.contains("bytes compressed") && message.contains("the limit is"), "{message}");
    }
    assert_eq!(scene.made()?, made);
    assert_eq!(scene.account.calls().count(|call| call.kind == Kind::CreateInstance), 0);
    scene.finish()
}

pub fn fifty_failing_machines_keep_to_the_budget(cloud: Cloud) -> Result<()> {
    const MACHINES: usize = 50;
    let mut scene = Scene::running(cloud, "fifty", ClusterSample::Minimal)?;
    let api = &scene.api.clone();
    create(api, &scene.machine(CLUSTER, "sound")?)?;
    scene.wait_until_running(api, "sound")?;
    // From here on the operator keeps to the cloud's real limit, as it would for a user.
    scene.restart_with_default_budget()?;
    let calls = scene.account.calls();
    calls.fail_instance_creation();
    let (began, earlier) = (Instant::now(), calls.log().len());
    for index in 0..MACHINES {
        create(api, &scene.machine(CLUSTER, &format!("failing-{index}"))?)?;
    }
    let told = wait::until("every machine to say why it fails", 2 * PATIENCE, || {
        let machines = api.list("CapstanMachine")?;
        let reasons = machines.iter().map(|machine| text(&condition(machine, "Ready")["reason"]).to_owned());
        let told: Vec<_> =
            reasons.filter(|reason| ["BackendError", "RateLimited"].contains(&reason.as_str())).collect();
        ensure!(told.len() == MACHINES, "{} do", told.len());
        Ok(told)
    })?;
    assert!(told.iter().any(|reason| reason == "BackendError"));

    delete(api, "Machine", "sound")?;
    assert_eq!(census(&scene.made()?)[Item::INSTANCE], 1);
    let (log, seconds) = (calls.log().split_off(earlier), began.elapsed().as_secs_f64());
    let tries = log.iter().filter(|call| call.kind == Kind::CreateInstance).count();
    println!("{} calls in {seconds:.0} s, {tries} of them to create an instance", log.len());
    // Each try waits at least 2.4 s, and later two fifths as long as the failure has lasted.
    assert!(tries as f64 <= MACHINES as f64 * (5.0 + (seconds / 6.0).max(1.0).log(1.4)), "{tries} tries");
    if let Some(limit) = scene.account.rate_limit() {
        let allowed = f64::from(limit.burst) + seconds * f64::from(limit.per_hour) / 3600.0;
        assert!(log.len() as f64 <= allowed, "{} calls, and {allowed} are allowed", log.len());
        assert_eq!(log.iter().find(|call| matches!(call.status, Some(429 | 503))).map(|call| &call.name), None);
    }
    scene.restart_with(scene.account.credentials())?;
    scene.finish().context("deleting the failing machines")
}
