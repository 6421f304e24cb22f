//! A ClusterClass cluster that upstream made is upgraded and repaired by us, and handed back.

use anyhow::{Result, ensure};
use capstan_lab::command::Run;
use capstan_lab::kubectl::{self, name, text};
use capstan_lab::lab::Lab;
use capstan_lab::processes::Provider;
use capstan_lab::scenario::steps::{PATIENCE, timed};
use capstan_lab::scenario::upstream::{ALL_KINDS, hand_to_upstream};
use capstan_lab::scenario::writer::Writer;
use capstan_lab::scenario::{self, Cluster, Shape};
use capstan_lab::tools::{NEW_KUBERNETES, OLD_KUBERNETES};
use capstan_lab::{progress, wait};
use serde_json::{Value, json};

/// Well under the ten minutes between core's resyncs.
const TIME_TO_NOTICE: u64 = 90;

#[test]
#[ignore = "needs the lab"]
fn it_keeps_its_machines_and_a_clients_writes() -> Result<()> {
    let new = Shape::new(3, 1);
    let old = Shape { version: OLD_KUBERNETES, ..new };
    Lab::current()?.with_kubeadm_providers(|| {
        scenario::run("canary", old, |cluster| {
            timed("Creation by upstream", || create(cluster, old))?;
            let writer = Writer::start(&cluster.kubeconfig()?)?;
            hand_over(cluster, "start", old)?;
            timed("The upgrade", || upgrade(cluster, new))?;
            timed("The repair", || repair(cluster, new))?;
            hand_over(cluster, "stop", new)?;

            cluster.edit("cluster", &json!({"topology": {"controlPlane": {"replicas": 1}}}))?;
            timed("Scaling by upstream", || settle(cluster, Shape::new(1, 1)))?;
            let tally = writer.stop()?;
            ensure!(tally.lost == 0 && tally.failed < tally.sent / 10, "the client was not served");
            Ok(())
        })
    })
}

#[test]
#[ignore = "needs the lab"]
fn it_is_still_a_canary_after_a_move() -> Result<()> {
    let shape = Shape::new(1, 0);
    Lab::current()?.with_kubeadm_providers(|| {
        scenario::run("moved-canary", shape, |cluster| {
            create(cluster, shape)?;
            hand_over(cluster, "start", shape)?;
            let machine = cluster.machines()?.remove(0);
            let (_second, moved) =
                cluster.second_management(&[Provider::ALL.as_slice(), &Provider::KUBEADM].concat())?;
            cluster.move_to(&moved)?;
            let outcome = settle(&moved, shape).and_then(|()| {
                kubectl::require(&moved.only("kubeadmcontrolplane")?, "CapstanInCharge")?;
                ensure!(moved.only("machine")?["spec"]["providerID"] == machine["spec"]["providerID"]);
                Ok(())
            });
            outcome.and(moved.delete())
        })
    })
}

fn create(cluster: &mut Cluster, shape: Shape) -> Result<()> {
    *cluster = Cluster::generate_with(&cluster.lab, &cluster.namespace, &cluster.name, shape, |generate| {
        generate.arg("--flavor=topology");
    })?;
    hand_to_upstream(&mut cluster.objects, &ALL_KINDS)?;
    let checks = &mut cluster.object("ClusterClass")?["spec"]["controlPlane"]["healthCheck"]["checks"];
    checks["unhealthyNodeConditions"][0]["timeoutSeconds"] = json!(30);
    // A killed node's pods never end.
    cluster.object("Cluster")?["spec"]["topology"]["controlPlane"]["deletion"] = json!({"nodeDrainTimeoutSeconds": 20});
    cluster.apply()?;
    settle(cluster, shape)
}

fn hand_over(cluster: &Cluster, command: &str, shape: Shape) -> Result<()> {
    let before = cluster.machine_uids()?;
    let mut capstan = cluster.lab.command("capstan");
    progress!(
        "{}",
        capstan.args(["takeover", command, &cluster.name, "--namespace", &cluster.namespace]).text()?.trim()
    );
    // Once this has reached the Machines, whoever is in charge has judged them.
    let metadata = json!({"labels": {"after": command}});
    cluster.edit("cluster", &json!({"topology": {"controlPlane": {"metadata": metadata}}}))?;
    wait::until("the label to reach the Machines", TIME_TO_NOTICE, || {
        ensure!(cluster.control_plane_machines()?.iter().all(|it| it["metadata"]["labels"]["after"] == command));
        Ok(())
    })?;
    settle(cluster, shape)?;
    ensure!(cluster.machine_uids()? == before, "{command} has replaced a Machine");
    Ok(())
}

fn upgrade(cluster: &Cluster, shape: Shape) -> Result<()> {
    cluster.edit("cluster", &json!({"topology": {"version": NEW_KUBERNETES}}))?;
    wait::until("the control plane's upgrade", PATIENCE, || {
        require_settled(&cluster.only("kubeadmcontrolplane")?, shape)
    })?;
    wait::until("core to start on the workers", TIME_TO_NOTICE, || {
        ensure!(cluster.only("machinedeployment")?["spec"]["template"]["spec"]["version"] == NEW_KUBERNETES);
        Ok(())
    })?;
    settle(cluster, shape)
}

fn repair(cluster: &Cluster, shape: Shape) -> Result<()> {
    let victim = cluster.control_plane_machines()?.remove(0);
    cluster.lab.podman().command().args(["kill", text(&victim["status"]["nodeRef"]["name"])]).run()?;
    wait::until("the dead Machine to go", PATIENCE, || {
        ensure!(cluster.machines()?.iter().all(|machine| name(machine) != name(&victim)));
        Ok(())
    })?;
    settle(cluster, shape)
}

fn settle(cluster: &Cluster, shape: Shape) -> Result<()> {
    cluster.wait_for(shape, PATIENCE)?;
    wait::until("the control plane to settle", 180, || require_settled(&cluster.only("kubeadmcontrolplane")?, shape))?;
    cluster.require_etcd_voters(shape.control_planes)
}

fn require_settled(control_plane: &Value, shape: Shape) -> Result<()> {
    let status = &control_plane["status"];
    ensure!(status["observedGeneration"] == control_plane["metadata"]["generation"], "its status is behind");
    ensure!(status["version"] == shape.version, "its version is {}", status["version"]);
    for count in ["replicas", "upToDateReplicas", "availableReplicas"] {
        ensure!(status[count] == shape.control_planes, "{count} is {}", status[count]);
    }
    kubectl::require(control_plane, "Available")
}
