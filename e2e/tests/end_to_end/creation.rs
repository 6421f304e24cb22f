//! The main job. One cluster serves every step, since five nodes take minutes to make.

use std::time::Duration;

use anyhow::{Result, ensure};
use capstan_lab::command::Run;
use capstan_lab::kubectl::{name, text};
use capstan_lab::release::{BOOTSTRAP, CONTROL_PLANE, INFRASTRUCTURE, PROVIDERS};
use capstan_lab::scenario::{self, Cluster, Shape, kill_operator, operator_writes};
use capstan_lab::{progress, wait};

use crate::{podman_inventory, require_nothing_left};

#[test]
#[ignore = "needs the lab"]
fn a_cluster_is_created_despite_crashes_then_rests_and_is_deleted() -> Result<()> {
    let shape = Shape::new(3, 2);
    scenario::run("creation", shape, |cluster| {
        let before = podman_inventory(&cluster.lab)?;
        cluster.apply()?;
        progress!("Killing each operator in the middle of its work");
        crash_the_operators(cluster)?;
        cluster.wait_for(shape, 900)?;
        cluster.require_etcd_voters(3)?;
        cluster.require_health_checks()?;
        require_provider_ids(cluster)?;
        require_nothing_done_twice(cluster, shape)?;

        progress!("Calling a Service from a pod on another Node");
        cluster.require_pod_network()?;

        progress!("Watching for writes during two idle minutes");
        require_no_writes(cluster)?;

        progress!("Deleting the whole manifest at once");
        cluster.delete_manifest()?;
        require_nothing_left(cluster, &before)
    })
}

/// Each dies once around the first machine, and all again while the others join.
fn crash_the_operators(cluster: &Cluster) -> Result<()> {
    let at_least = |count: usize, what: &str, found: &dyn Fn() -> Result<usize>| {
        wait::until(&format!("{count} {what}"), 400, || {
            found().and_then(|found| {
                ensure!(found >= count, "there are {found}");
                Ok(())
            })
        })
    };
    let control_planes = || Ok(cluster.control_plane_machines()?.len());

    at_least(1, "control-plane Machine", &control_planes)?;
    kill_operator(&cluster.lab, BOOTSTRAP)?;
    kill_operator(&cluster.lab, CONTROL_PLANE)?;
    at_least(2, "containers", &|| Ok(cluster.containers()?.len()))?;
    kill_operator(&cluster.lab, INFRASTRUCTURE)?;

    at_least(2, "control-plane Machines", &control_planes)?;
    PROVIDERS.into_iter().try_for_each(|provider| kill_operator(&cluster.lab, provider))
}

fn require_provider_ids(cluster: &Cluster) -> Result<()> {
    for node in cluster.workload()?.list("nodes")? {
        let id = text(&node["spec"]["providerID"]);
        ensure!(id == format!("podman:///{}", name(&node)), "Node {} has the provider ID {id:?}", name(&node));
    }
    Ok(())
}

fn require_nothing_done_twice(cluster: &Cluster, shape: Shape) -> Result<()> {
    // Podman's history also shows a container that was made and removed again.
    let mut events = cluster.lab.podman().command();
    events.args(["events", "--stream=false", "--filter=type=container", "--filter=event=create", "--format={{.Name}}"]);
    let created = events.arg(cluster.podman_filter()?).text()?;
    ensure!(
        created.lines().count() == shape.machines() + 1,
        "besides the load balancer, too many were made:\n{created}"
    );

    let mut initialised = Vec::new();
    for node in cluster.workload()?.list("nodes")? {
        let log = cluster.lab.podman().exec(name(&node)).args(["cat", "/var/log/cloud-init-output.log"]).text()?;
        let machines = cluster.management.list("machines")?;
        let machine = machines.iter().find(|it| it["status"]["nodeRef"]["name"] == name(&node)).map_or("", name);
        let end = cluster.capstan(&["logs", machine]).text()?;
        ensure!(end.contains("kube") && log.contains(end.trim()), "`capstan logs` gives {end}");
        initialised.extend(log.matches("[init] Using Kubernetes version").map(|_| name(&node).to_owned()));
    }
    ensure!(initialised.len() == 1, "kubeadm init ran on {initialised:?}");
    Ok(())
}

fn require_no_writes(cluster: &Cluster) -> Result<()> {
    // The last Machine's readiness takes a moment to ripple through every status.
    let settled = wait::until("the operators to fall quiet", 120, || {
        let writes = operator_writes(&cluster.lab)?;
        std::thread::sleep(Duration::from_secs(10));
        require_same(&writes, &operator_writes(&cluster.lab)?).map(|()| writes)
    })?;
    ensure!(settled.iter().any(|write| write.contains("system:serviceaccount:")), "the audit log is empty");
    let forbidden: Vec<_> =
        settled.iter().filter(|write| write.contains("system:") && write.ends_with(" 403")).collect();
    ensure!(forbidden.is_empty(), "the operators' roles refused {forbidden:#?}");

    std::thread::sleep(Duration::from_secs(110));
    require_same(&settled, &operator_writes(&cluster.lab)?)
}

fn require_same(before: &[String], after: &[String]) -> Result<()> {
    let new: Vec<_> = after.iter().filter(|write| !before.contains(write)).collect();
    ensure!(new.is_empty(), "the operators wrote {new:#?}");
    Ok(())
}
