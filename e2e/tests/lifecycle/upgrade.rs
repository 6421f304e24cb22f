use anyhow::{Context, Result, ensure};
use capstan_lab::command::Run;
use capstan_lab::kubectl::{name, text};
use capstan_lab::scenario::writer::Writer;
use capstan_lab::scenario::{self, Cluster, Shape};
use capstan_lab::tools::{NEW_KUBERNETES, OLD_KUBERNETES};
use capstan_lab::wait;
use serde_json::json;

use crate::{
    CONTROL_PLANE, PATIENCE, capstan_plan, condition, create, machine_names, settle, system_image, timed,
    wait_for_control_plane,
};

#[test]
#[ignore = "needs the lab"]
fn a_minor_version_goes_by_under_a_client_that_never_retries() -> Result<()> {
    let (old, new) = (Shape { version: OLD_KUBERNETES, ..Shape::new(3, 2) }, Shape::new(3, 2));
    scenario::run("upgrade", old, |cluster| {
        create(cluster, old)?;
        require_etcd_release(cluster, "3.5.")?;
        let change = json!({"version": NEW_KUBERNETES});
        let foretold = foretold_order(cluster, &capstan_plan(cluster, &change)?)?;

        let writer = Writer::start(&cluster.kubeconfig()?)?;
        cluster.edit(CONTROL_PLANE, &change)?;
        let replaced = timed("Upgrading the control plane", || follow_rollout(cluster, &foretold))?;
        timed("Upgrading the workers", || {
            cluster.edit("machinedeployment", &json!({"template": {"spec": change}}))?;
            settle(cluster, new)
        })?;
        writer.finish()?;
        ensure!(replaced == foretold, "capstan plan foretold {foretold:?}, but the order was {replaced:?}");

        cluster.require_etcd_voters(3)?;
        require_etcd_release(cluster, "3.6.")?;
        let kube_proxy = system_image(cluster, "daemonset", "kube-proxy")?;
        ensure!(kube_proxy.ends_with(NEW_KUBERNETES), "kube-proxy runs {kube_proxy}");
        cluster.require_pod_network()
    })
}

/// The Machines in the order in which the plan first names them.
fn foretold_order(cluster: &Cluster, plan: &str) -> Result<Vec<String>> {
    let mut names = machine_names(cluster)?;
    ensure!(plan.contains(NEW_KUBERNETES) && names.iter().all(|name| plan.contains(name)), "the plan is incomplete");
    names.sort_by_key(|name| plan.find(name));
    Ok(names)
}

/// Gives the order in which the old Machines went.
fn follow_rollout(cluster: &Cluster, old: &[String]) -> Result<Vec<String>> {
    wait_for_control_plane(cluster, "to say why it rolls out", |control_plane| {
        let rolling_out = condition(control_plane, "RollingOut");
        ensure!(text(&rolling_out["message"]).contains("version"), "RollingOut is {rolling_out}");
        Ok(())
    })?;
    let mut gone = Vec::new();
    while gone.len() < old.len() {
        gone.push(wait::until("an old Machine to go", PATIENCE / 3, || {
            let left = machine_names(cluster)?;
            let next = old.iter().find(|name| !left.contains(name) && !gone.contains(*name));
            next.cloned().with_context(|| format!("the Machines are {left:?}"))
        })?);
    }
    Ok(gone)
}

fn require_etcd_release(cluster: &Cluster, release: &str) -> Result<()> {
    for machine in cluster.control_plane_machines()? {
        let mut curl = cluster.lab.podman().exec(text(&machine["status"]["nodeRef"]["name"]));
        let metrics = curl.args(["curl", "--silent", "--fail", "http://127.0.0.1:2381/metrics"]).text()?;
        let wanted = format!("etcd_server_version{{server_version=\"{release}");
        ensure!(metrics.contains(&wanted), "etcd on {} is not {release}x", name(&machine));
    }
    Ok(())
}
