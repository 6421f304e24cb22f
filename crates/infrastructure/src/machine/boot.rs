//! An instance's user data, and what became of it.

use std::sync::Arc;

use anyhow::{Context, Result};
use capstan_api::capi::Machine;
use capstan_api::conditions::{self, Condition, READY};
use capstan_api::contract::BOOTSTRAP_SENTINEL;
use capstan_api::infrastructure::{BOOTSTRAPPED, CapstanMachine};
use capstan_api::meta::Meta;
use capstan_cloud::{Backend, BootProgress, Instance};
use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use serde_json::json;

use crate::boot_log;
use crate::fleet::Fleet;
use crate::problem::Problem;

pub const BOOTING: &str = "Booting";
const STOPPED: &str = "InstanceStopped";
const GONE: &str = "InstanceGone";
const LOG_HEADING: &str = "Its log ends:\n";

pub fn booting() -> Problem {
    Problem::new(BOOTING, "The instance is running its bootstrap data")
}

pub fn gone(object: &CapstanMachine) -> Problem {
    let id = object.spec.provider_id.as_deref().unwrap_or_default();
    Problem::new(GONE, format!("{id} no longer exists and is not made again; delete the Machine to replace it"))
}

/// Whether the instance was last seen stopped or gone.
pub fn is_dead(object: &CapstanMachine) -> bool {
    ready(object).is_some_and(|ready| [STOPPED, GONE].contains(&ready.reason.as_str()))
}

fn ready(object: &CapstanMachine) -> Option<&Condition> {
    conditions::find(&object.status.as_ref()?.conditions, READY)
}

pub async fn user_data(fleet: &Fleet, machine: &Machine) -> Result<Vec<u8>> {
    let name = machine.spec.bootstrap.data_secret_name.as_deref().unwrap_or_default();
    let unusable = |problem| Problem::new("BootstrapDataUnusable", format!("the bootstrap Secret {name:?} {problem}"));
    let secrets = Api::<Secret>::namespaced(fleet.operator.client.clone(), machine.ns());
    let secret = match name {
        "" => None,
        name => secrets.get_opt(name).await.with_context(|| format!("reading Secret {name}"))?,
    };
    let mut data = secret.ok_or_else(|| unusable("does not exist"))?.data.unwrap_or_default();
    if data.get("format").is_some_and(|format| format.0 == b"ignition") {
        return Err(unusable("holds Ignition, and this backend boots with cloud-init").into());
    }
    Ok(data.remove("value").ok_or_else(|| unusable("has no key `value`"))?.0)
}

/// Succeeds if the instance runs and has bootstrapped.
pub async fn follow(
    fleet: &Fleet,
    backend: &dyn Backend,
    object: &mut Arc<CapstanMachine>,
    machine: &Machine,
    instance: &Instance,
) -> Result<()> {
    let failure = match (instance.running, object.annotation(BOOTSTRAPPED).is_some()) {
        (true, true) => return Ok(()),
        (false, true) => return Err(Problem::new(STOPPED, format!("{} is not running", instance.provider_id)).into()),
        (false, false) => Problem::new(STOPPED, format!("{} stopped before it had bootstrapped", instance.provider_id)),
        (true, false) => match backend.boot_progress(instance).await? {
            BootProgress::Running => return Err(booting().into()),
            BootProgress::Failed => Problem::new(
                "BootstrapFailed",
                format!("The bootstrap data ended without creating {BOOTSTRAP_SENTINEL}"),
            ),
            BootProgress::Succeeded => {
                let record = json!({"metadata": {"annotations": {BOOTSTRAPPED: "true"}}});
                *object = fleet.capstan_machines.merge(object, record).await?;
                return Ok(());
            }
        },
    };
    // The log is read once, so that a failed machine causes no more writes than a healthy one.
    let told = ready(object).filter(|ready| ready.reason == failure.reason && ready.message.contains(LOG_HEADING));
    let message = match told {
        Some(told) => told.message.clone(),
        None => match log_end(fleet, backend, machine, instance).await {
            Ok(log) => format!("{failure}. {LOG_HEADING}{log}"),
            Err(error) => format!("{failure}. Its log cannot be shown: {error:#}"),
        },
    };
    Err(Problem { message, ..failure }.into())
}

/// Without the user data we could not tell what to hide, so then there is no log.
async fn log_end(fleet: &Fleet, backend: &dyn Backend, machine: &Machine, instance: &Instance) -> Result<String> {
    let user_data = user_data(fleet, machine).await?;
    Ok(boot_log::excerpt(&backend.boot_log(instance).await?, &String::from_utf8_lossy(&user_data)))
}
