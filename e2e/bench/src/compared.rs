//! The work that both sides do.

use anyhow::{Context, Result, ensure};
use capstan_lab::kubectl::{name, text};
use capstan_lab::lab::{CREDENTIALS, Lab};
use capstan_lab::podman::Podman;
use capstan_lab::processes::{Provider, Sandbox};
use capstan_lab::proxy::Proxy;
use capstan_lab::scenario::upstream::without_own_fields;
use capstan_lab::scenario::writer::Writer;
use capstan_lab::tools::{self, NEW_KUBERNETES, OLD_KUBERNETES};
use capstan_lab::{images, shipped};
use serde_json::json;

use crate::fleet::{self, REPLICAS};
use crate::testbed::{Side, Testbed};
use crate::usage::Usage;

const REAL: &str = "real";

/// Creates and then upgrades `size` clusters at once.
pub fn in_memory(side: Side, title: &str, size: usize) -> Result<Vec<(String, Usage)>> {
    let (testbed, names) = (Testbed::in_memory(side)?, fleet::names(0..size));
    let creation = testbed.measure(|| testbed.create(&names))?;
    testbed.require_machines(size * REPLICAS, OLD_KUBERNETES)?;
    let upgrade = testbed.measure(|| upgrade(&testbed, &names))?;
    testbed.require_machines(size * REPLICAS, NEW_KUBERNETES)?;
    Ok(vec![(format!("{title}-create"), creation), (format!("{title}-upgrade"), upgrade)])
}

/// Upgrades the shipped template's control plane on Podman, under a client that never retries.
pub fn real(side: Side) -> Result<Vec<(String, Usage)>> {
    tools::PACKAGED_KUBERNETES.into_iter().try_for_each(|version| images::node(version).map(drop))?;
    images::haproxy()?;
    let lab = Lab::named("bench")?;
    // An interrupted run leaves its nodes.
    lab.down()?;
    let outcome = lab.create().and_then(|()| upgrade_real_nodes(&lab, side));
    let removal = lab.down();
    outcome.and_then(|usage| removal.map(|()| vec![("real-upgrade".into(), usage)]))
}

fn upgrade_real_nodes(lab: &Lab, side: Side) -> Result<Usage> {
    let podman = Podman::create(lab.network())?;
    let _service = podman.serve()?;
    let proxy = Proxy::start(lab.network(), &podman.socket())?;
    let testbed = Testbed::start(Sandbox::inside(lab.network())?, side, Provider::Infrastructure)?;
    let (api, sandbox) = (testbed.management.api(), testbed.management.sandbox());

    let mut objects = side.objects(&sandbox.within(real_manifest)?)?;
    let unused = ["MachineDeployment", "CapstanConfigTemplate", "MachineHealthCheck"];
    objects.retain(|object| !unused.contains(&text(&object["kind"])));
    objects.iter_mut().for_each(without_own_fields);
    api.create(&proxy.credentials(CREDENTIALS))?;
    objects.iter().try_for_each(|object| api.create(object).map(drop))?;
    let control_plane = objects.iter().find(|object| object["kind"] == side.control_plane_kind());
    let names = [name(control_plane.context("the template has no control plane")?).to_owned()];
    testbed.wait_for(&names)?;

    let (kubeconfig, mut writer) = (api.secret(&format!("{REAL}-kubeconfig"), "value")?, None);
    let usage = testbed.measure(|| {
        writer = Some(sandbox.within(|| Writer::start(&kubeconfig))?);
        upgrade(&testbed, &names)
    })?;
    let tally = sandbox.within(|| writer.context("the client never started")?.stop())?;
    ensure!(tally.lost == 0, "{} acknowledged writes were lost", tally.lost);
    testbed.require_machines(REPLICAS, NEW_KUBERNETES)?;
    Ok(Usage { failed_client_requests: Some(tally.failed), ..usage })
}

fn real_manifest() -> Result<String> {
    let variables = [
        ("CLUSTER_NAME", REAL),
        ("KUBERNETES_VERSION", OLD_KUBERNETES),
        ("WORKER_MACHINE_COUNT", "0"),
        ("CONTROL_PLANE_MACHINE_COUNT", &REPLICAS.to_string()),
    ];
    shipped::generate("cluster-template.yaml", variables)
}

fn upgrade(testbed: &Testbed, names: &[String]) -> Result<()> {
    testbed.edit(names, &json!({"version": NEW_KUBERNETES}))?;
    testbed.wait_for(names)
}
