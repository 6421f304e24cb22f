//! The command and the operator are killed at each stage of a hand-over, and users pause in between.

use std::cell::Cell;
use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;
use capstan_lab::in_memory::Flavor;
use capstan_lab::kubectl::condition;
use capstan_lab::processes::Provider;
use serde_json::{Value, json};

use crate::site::Site;
use crate::tenant::{OLD, Tenant};

const OURS: Provider = Provider::ControlPlane;
const UPSTREAM: Provider = Provider::KubeadmControlPlane;
const PAUSE: &str = "cluster.x-k8s.io/paused";
const CLAIM: &str = "capstan.cluster.x-k8s.io/takeover";
/// Either side takes under two seconds to pass a label on.
const TIME_TO_ACT: Duration = Duration::from_secs(4);

struct Scene {
    site: Site,
    tenant: Tenant,
    probes: Cell<u32>,
}

impl Scene {
    /// Gives the control plane work to do, and requires that just this provider does it.
    fn require_in_charge(&self, expected: Option<Provider>) -> Result<()> {
        let mut log = self.site.management.audit_log()?;
        log.read(&[])?;
        let probe = json!(self.probes.replace(self.probes.get() + 1).to_string());
        self.tenant.label_machines(&json!({"probe": probe}))?;
        if expected.is_some() {
            self.tenant.wait_for_label("probe", &probe)?;
        }
        sleep(TIME_TO_ACT);
        let requests = log.read(&[OURS, UPSTREAM])?;
        let has_acted = |provider: &Provider| {
            requests.iter().any(|it| it.user == provider.user() && it.is_write() && it.resource.starts_with("machines"))
        };
        assert_eq!(Vec::from_iter([OURS, UPSTREAM].into_iter().filter(has_acted)), Vec::from_iter(expected));
        Ok(())
    }

    fn run(&self, command: &str) -> Result<()> {
        self.site.takeover(&format!("{command} {}", self.tenant.words())).map(drop)
    }

    fn kill_when(&self, command: &str, has_come: impl Fn(&Value) -> bool) -> Result<()> {
        let _command = self.site.spawn_takeover(&format!("{command} {}", self.tenant.words()))?;
        self.tenant.wait_for_control_plane(has_come).map(drop)
    }

    fn set_pause(&self, value: &str) -> Result<()> {
        self.tenant.patch_control_plane(&json!({"metadata": {"annotations": {PAUSE: value}}}))
    }
}

fn annotated(key: &'static str, value: &'static str) -> impl Fn(&Value) -> bool {
    move |control_plane| control_plane["metadata"]["annotations"][key] == value
}

#[test]
#[ignore = "needs the lab"]
fn at_no_stage_are_both_in_charge() -> Result<()> {
    let site = Site::for_canaries("takeover-crashes")?;
    let tenant = site.create("canary", Flavor::Plain)?;
    let before = tenant.settle(OLD)?;
    let scene = Scene { site, tenant, probes: Cell::new(0) };
    let Scene { site, tenant, .. } = &scene;
    scene.require_in_charge(Some(UPSTREAM))?;

    // Nobody takes the offer up.
    site.management.kill(OURS);
    let refusal = site.refusal(&format!("start {} --timeout=5", tenant.words()))?;
    assert!(refusal.contains("has not answered") && refusal.contains("Nothing has changed"), "{refusal}");
    scene.require_in_charge(Some(UPSTREAM))?;
    scene.kill_when("start", |it| annotated(PAUSE, "capstan")(it) && condition(it, "Paused")["status"] == "True")?;
    scene.require_in_charge(None)?;
    site.run(OURS)?;
    scene.require_in_charge(Some(OURS))?;
    site.management.kill(OURS);
    site.run(OURS)?;
    scene.require_in_charge(Some(OURS))?;

    // Users' own pauses.
    tenant.set_paused(true)?;
    tenant.wait_for_control_plane(|it| condition(it, "CapstanInCharge")["message"] == "paused")?;
    scene.require_in_charge(None)?;
    tenant.patch_cluster(&json!({"paused": false}))?;
    scene.require_in_charge(Some(OURS))?;
    scene.set_pause("true")?;
    scene.require_in_charge(None)?;
    scene.set_pause("capstan")?;
    scene.require_in_charge(Some(OURS))?;

    // The way back.
    site.management.kill(OURS);
    scene.kill_when("stop", annotated(CLAIM, "Returning"))?;
    scene.require_in_charge(None)?;
    site.run(OURS)?;
    tenant.wait_for_control_plane(annotated(CLAIM, "Returned"))?;
    scene.require_in_charge(None)?;
    scene.run("stop")?;
    scene.require_in_charge(Some(UPSTREAM))?;

    // Upstream's webhooks answer, and its controller is elsewhere, so it never says that it stands still.
    site.management.kill(UPSTREAM);
    site.management.serve(&[UPSTREAM], |_| vec!["--namespace=default".into()])?;
    scene.kill_when("start", annotated(PAUSE, "capstan"))?;
    scene.require_in_charge(None)?;
    site.management.kill(UPSTREAM);
    site.run(UPSTREAM)?;
    scene.require_in_charge(Some(OURS))?;

    site.management.kill(OURS);
    assert!(site.refusal(&format!("stop {} --timeout=2", tenant.words()))?.contains("--force"));
    scene.run("stop --force")?;
    site.run(OURS)?;
    scene.require_in_charge(Some(UPSTREAM))?;
    assert_eq!(condition(&tenant.control_plane()?, "CapstanInCharge"), &Value::Null);
    assert_eq!(tenant.settle(OLD)?, before);
    Ok(())
}
