//! The work that both sides do on real nodes: the shipped template's control plane, on Podman.

use anyhow::{Context, Result, ensure};
use capstan_lab::kubectl::text;
use capstan_lab::lab::{CREDENTIALS, Lab};
use capstan_lab::podman::Podman;
use capstan_lab::processes::{Provider, Sandbox};
use capstan_lab::proxy::Proxy;
use capstan_lab::scenario::upstream::without_own_fields;
use capstan_lab::scenario::writer::Writer;
use capstan_lab::tools::{self, NEW_KUBERNETES, OLD_KUBERNETES};
use capstan_lab::{images, shipped};
use serde_json::{Value, json};

use crate::fleet::REPLICAS;
use crate::testbed::{Side, Testbed};
use crate::usage::Usage;

const CLUSTER: &str = "real";
const CONTROL_PLANE: &str = "real-control-plane";
/// Runs early in cloud-init, when an instance has its address and nothing else.
const SLOW_BOOT: [&str; 1] = ["sleep 120"];

type Runs = Vec<(String, Usage)>;

pub fn real(side: Side) -> Result<Runs> {
    on_podman(side, |testbed| {
        create(testbed, &[])?;
        Ok(vec![("real-upgrade".into(), upgrade(testbed, json!({}))?)])
    })
}

/// Upstream has no surge above 1.
pub fn slow(side: Side) -> Result<Runs> {
    let surge = if side == Side::Ours { REPLICAS } else { 1 };
    on_podman(side, |testbed| {
        let creation = testbed.measure(|| create(testbed, &SLOW_BOOT))?;
        let upgrade = upgrade(testbed, json!({"rollout": {"strategy": {"rollingUpdate": {"maxSurge": surge}}}}))?;
        Ok(vec![("slow-create".into(), creation), ("slow-upgrade".into(), upgrade)])
    })
}

/// Only the new machines boot slowly, since the creation is not measured.
pub fn slow_default(side: Side) -> Result<Runs> {
    on_podman(side, |testbed| {
        create(testbed, &[])?;
        let usage = upgrade(testbed, json!({"kubeadmConfigSpec": {"bootCommands": SLOW_BOOT}}))?;
        Ok(vec![("slow-default".into(), usage)])
    })
}

fn on_podman(side: Side, work: impl FnOnce(&Testbed) -> Result<Runs>) -> Result<Runs> {
    tools::PACKAGED_KUBERNETES.into_iter().try_for_each(|version| images::node(version).map(drop))?;
    images::haproxy()?;
    let lab = Lab::named("bench")?;
    // An interrupted run leaves its nodes.
    lab.down()?;
    let outcome = lab.create().and_then(|()| {
        let podman = Podman::create(lab.network())?;
        let _service = podman.serve()?;
        let proxy = Proxy::start(lab.network(), &podman.socket())?;
        let testbed = Testbed::start(Sandbox::inside(lab.network())?, side, Provider::Infrastructure)?;
        testbed.management.api().create(&proxy.credentials(CREDENTIALS))?;
        work(&testbed)
    });
    let removal = lab.down();
    outcome.and_then(|runs| removal.map(|()| runs))
}

fn create(testbed: &Testbed, boot_commands: &[&str]) -> Result<()> {
    let mut objects = testbed.side.objects(&testbed.management.sandbox().within(manifest)?)?;
    let unused = ["MachineDeployment", "CapstanConfigTemplate", "MachineHealthCheck"];
    objects.retain(|object| !unused.contains(&text(&object["kind"])));
    for object in &mut objects {
        without_own_fields(object);
        if object["kind"] == testbed.side.control_plane_kind() && !boot_commands.is_empty() {
            object["spec"]["kubeadmConfigSpec"]["bootCommands"] = json!(boot_commands);
        }
        testbed.management.api().create(object)?;
    }
    testbed.wait_for(&[CONTROL_PLANE.into()])
}

/// Sets the version and the other fields in `spec`, under a client that never retries.
fn upgrade(testbed: &Testbed, mut spec: Value) -> Result<Usage> {
    let sandbox = testbed.management.sandbox();
    let kubeconfig = testbed.management.api().secret(&format!("{CLUSTER}-kubeconfig"), "value")?;
    let names = [CONTROL_PLANE.into()];
    spec["version"] = json!(NEW_KUBERNETES);
    let mut writer = None;
    let usage = testbed.measure(|| {
        writer = Some(sandbox.within(|| Writer::start(&kubeconfig))?);
        testbed.edit(&names, &spec)?;
        testbed.wait_for(&names)
    })?;
    let tally = sandbox.within(|| writer.context("the client never started")?.stop())?;
    ensure!(tally.lost == 0, "{} acknowledged writes were lost", tally.lost);
    testbed.require_machines(REPLICAS, NEW_KUBERNETES)?;
    Ok(Usage { failed_client_requests: Some(tally.failed), ..usage })
}

fn manifest() -> Result<String> {
    let variables = [
        ("CLUSTER_NAME", CLUSTER),
        ("KUBERNETES_VERSION", OLD_KUBERNETES),
        ("WORKER_MACHINE_COUNT", "0"),
        ("CONTROL_PLANE_MACHINE_COUNT", &REPLICAS.to_string()),
    ];
    shipped::generate("cluster-template.yaml", variables)
}
