//! Real clusters on a simulated cloud, from the shipped templates and through the lab's providers.

mod firewall;
pub mod overlay;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use capstan_lab::command::{Run, tail};
use capstan_lab::kubectl::{Kubectl, name, text};
use capstan_lab::lab::Lab;
use capstan_lab::scenario::{self, Cluster, KEEP_VARIABLE, Shape};
use capstan_lab::{progress, tools, wait};
use serde_json::json;

pub use self::firewall::require_firewall;
use crate::{Account, Cloud};

/// How long a failed scenario's cloud stays up to be examined.
const KEEP_MINUTES: u64 = 15;

/// Runs `scenario` with a cluster of that flavor, not yet applied, in a namespace of the same name and an account of
/// its own. Then deletes the cluster, and fails unless the account is as it was. A failure prints conditions and logs.
pub fn run(
    name: &str,
    cloud: Cloud,
    flavor: &str,
    shape: Shape,
    scenario: impl FnOnce(&mut Cluster, &Account) -> Result<()>,
) -> Result<()> {
    let lab = Lab::current()?;
    let management = lab.kubectl()?;
    purge(&management, name)?;
    let account = Account::with_nodes(cloud, &lab)?;
    management.command(&["create", "namespace", name]).run()?;
    management.in_namespace(name).apply(&[account.secret(&format!("{}-credentials", cloud.name))])?;
    let mut cluster = generate(&lab, name, &account, &format!("cluster-template-{flavor}.yaml"), shape)?;
    let before = account.inventory()?;

    let outcome = catch_unwind(AssertUnwindSafe(|| {
        scenario(&mut cluster, &account)?;
        cluster.delete()?;
        let mut left = account.inventory()?;
        left.retain(|item| !before.contains(item));
        ensure!(left.is_empty(), "the cluster has gone, and left {left:?}");
        wait::until("the nodes' containers to go", 60, || {
            let containers = account.data_plane()?.containers()?;
            ensure!(containers.is_empty(), "these are left: {containers:?}");
            Ok(())
        })
    }));
    let outcome = outcome.unwrap_or_else(|_| Err(anyhow!("the scenario panicked")));
    if let Err(error) = &outcome {
        progress!("Scenario {name} failed: {error:#}\n{}{}", scenario::dump(&cluster), dump(&account));
        if std::env::var_os(KEEP_VARIABLE).is_some() {
            keep(&cluster);
        }
        // Should this fail too, the purge does without the providers.
        let _ = cluster.delete();
    }
    outcome.and(purge(&management, name))
}

/// A manifest from a file in `templates`, for a cluster with its namespace's name.
pub fn generate(lab: &Lab, name: &str, account: &Account, template: &str, shape: Shape) -> Result<Cluster> {
    Cluster::generate_with(lab, name, name, shape, |clusterctl| {
        clusterctl.arg("--from").arg(tools::repository().join("templates").join(template));
        clusterctl.envs(account.template_variables());
    })
}

/// The cloud lives in this process, so keeping a cluster means waiting here.
fn keep(cluster: &Cluster) {
    progress!("The cloud stays up for {KEEP_MINUTES} minutes, or until the Cluster {} is deleted", cluster.name);
    let is_wanted = || {
        let object = cluster.management.get("cluster", &cluster.name);
        object.is_ok_and(|object| object["metadata"]["deletionTimestamp"].is_null())
    };
    for _ in (0..KEEP_MINUTES * 12).take_while(|_| is_wanted()) {
        std::thread::sleep(Duration::from_secs(5));
    }
}

/// Removes a namespace whose cloud may have ended with its process, so that no finalizer would ever go by itself.
pub fn purge(management: &Kubectl, namespace: &str) -> Result<()> {
    management.command(&["delete", "namespace", namespace, "--ignore-not-found", "--wait=false"]).run()?;
    let inside = management.in_namespace(namespace);
    wait::until(&format!("the namespace {namespace} to go"), 240, || {
        for object in inside.list("capstanclusters,capstanmachines,machines,secrets")? {
            inside.patch(text(&object["kind"]), name(&object), &json!({"metadata": {"finalizers": null}}))?;
        }
        let found = management.command(&["get", "namespace", namespace, "--ignore-not-found"]).text()?;
        ensure!(found.is_empty(), "it is still there");
        Ok(())
    })
}

fn dump(account: &Account) -> String {
    let calls = account.calls().log();
    let failed = calls.iter().filter(|call| call.status.is_none_or(|status| status >= 400));
    let failed: Vec<_> = failed
        .map(|call| format!("{} {:?} {}", call.name, call.status, String::from_utf8_lossy(&call.reply)))
        .collect();
    let mut report = format!("----- failed calls, of {}\n{}\n", calls.len(), tail(&failed.join("\n"), 15));
    let world = account.world().unwrap_or_default();
    report += &format!("----- network\n{:?}\n{:?}\n{:?}\n", world.load_balancers, world.routes, world.filters);
    for vm in &world.vms {
        let (id, log) = (&vm.provider_id, tail(&account.boot_log(&vm.provider_id), 25));
        report += &format!("----- {id} {:?} {:?}\n{log}\n", vm.private_address(), vm.internet);
    }
    report
}
