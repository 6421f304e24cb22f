//! An instance's user data, and what became of it.

use std::sync::Arc;

use anyhow::{Context, Result};
use capstan_api::capi::Machine;
use capstan_api::conditions::{self, Condition, READY};
use capstan_api::contract::BOOTSTRAP_SENTINEL;
use capstan_api::infrastructure::{BOOTSTRAPPED, CapstanMachine};
use capstan_api::joins::Turn;
use capstan_api::meta::Meta;
use capstan_cloud::{Backend, BootProgress, ErrorKind, Instance, State};
use capstan_runtime::Key;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use serde_json::json;

use super::log_reads::LogReads;
use crate::boot_log;
use crate::fleet::Fleet;
use crate::problem::{Problem, Reason};

const WHERE_TO_LOOK: &str =
    "On the machine, see /var/log/cloud-init-output.log, and the static pods' logs in /var/log/pods";

/// Where a backend cannot look inside an instance, a Node that takes longer than this is worth a look at the log.
const NODE_DEADLINE: SignedDuration = SignedDuration::from_mins(10);

pub struct UserData {
    pub value: Vec<u8>,
    pub ignition: bool,
}

pub fn booting(instance: &Instance) -> Problem {
    match instance.state {
        State::Starting => Problem::new(Reason::Booting, format!("The instance is starting{}", detail(instance))),
        _ => Problem::new(Reason::Booting, "The instance is running its bootstrap data"),
    }
}

fn detail(instance: &Instance) -> String {
    instance.detail.as_ref().map(|detail| format!(": {detail}")).unwrap_or_default()
}

pub fn has_node(machine: &Machine) -> bool {
    machine.status.as_ref().is_some_and(|status| status.node_ref.is_some())
}

pub fn gone(object: &CapstanMachine) -> Problem {
    let id = object.spec.provider_id.as_deref().unwrap_or_default();
    Problem::new(
        Reason::InstanceGone,
        format!("{id} no longer exists and is not made again; delete the Machine to replace it"),
    )
}

/// Whether the instance was last seen stopped or gone.
pub fn is_dead(object: &CapstanMachine) -> bool {
    ready(object).is_some_and(|ready| {
        [Reason::InstanceStopped, Reason::InstanceGone].map(Reason::name).contains(&ready.reason.as_str())
    })
}

/// Whether the condition says already that the instance is stopped, if it `exists`, or else that it is gone.
pub fn is_told(object: &CapstanMachine, exists: bool) -> bool {
    ready(object).is_some_and(|ready| {
        ready.reason == if exists { Reason::InstanceStopped.name() } else { Reason::InstanceGone.name() }
    })
}

fn ready(object: &CapstanMachine) -> Option<&Condition> {
    conditions::find(&object.status.as_ref()?.conditions, READY)
}

pub async fn user_data(fleet: &Fleet, machine: &Machine) -> Result<UserData> {
    let name = machine.spec.bootstrap.data_secret_name.as_deref().unwrap_or_default();
    let unusable = |problem| {
        Problem::new(Reason::Backend(ErrorKind::UnusableUserData), format!("the bootstrap Secret {name:?} {problem}"))
    };
    let secrets = Api::<Secret>::namespaced(fleet.operator.client.clone(), machine.ns());
    let secret = match name {
        "" => None,
        name => secrets.get_opt(name).await.with_context(|| format!("reading Secret {name}"))?,
    };
    let mut data = secret.ok_or_else(|| unusable("does not exist"))?.data.unwrap_or_default();
    let ignition = data.get("format").is_some_and(|format| format.0 == b"ignition");
    Ok(UserData { value: data.remove("value").ok_or_else(|| unusable("has no key `value`"))?.0, ignition })
}

/// Succeeds if the instance runs and has bootstrapped. `may_read_log` allows a look at a boot that is under way.
pub async fn follow(
    fleet: &Fleet,
    backend: &dyn Backend,
    object: &mut Arc<CapstanMachine>,
    machine: &Machine,
    instance: &Instance,
    log_reads: &LogReads,
) -> Result<()> {
    let key = Key::of(&**object);
    let may_read_log = log_reads.take_turn(key.clone());
    let still_booting = async |object: &CapstanMachine| {
        let crashes = match may_read_log && machine.is_control_plane() {
            true => crashes(fleet, backend, machine, instance).await,
            false => None,
        };
        let told = ready(object)
            .filter(|ready| ready.reason == Reason::ComponentCrashing.name())
            .map(|ready| ready.message.clone());
        crashes.or(told).map_or_else(|| booting(instance), |message| Problem::new(Reason::ComponentCrashing, message))
    };
    let (id, detail) = (&instance.provider_id, detail(instance));
    let failure = match (instance.state, object.annotation(BOOTSTRAPPED).is_some()) {
        (State::Running, true) => return Ok(()),
        (State::Starting, _) => return Err(booting(instance).into()),
        (State::Stopped, true) => {
            return Err(Problem::new(Reason::InstanceStopped, format!("{id} is not running{detail}")).into());
        }
        (State::Stopped, false) => {
            Problem::new(Reason::InstanceStopped, format!("{id} stopped before it had bootstrapped{detail}"))
        }
        (State::Running, false) => match backend.boot_progress(instance).await? {
            BootProgress::Unknown if !has_node(machine) && is_overdue(machine) => Problem::new(
                Reason::NodeMissing,
                format!("{id} runs, but has not become a Node after {NODE_DEADLINE:#}"),
            ),
            BootProgress::Unknown if !has_node(machine) => return Err(still_booting(object).await.into()),
            BootProgress::Running => return Err(still_booting(object).await.into()),
            BootProgress::Failed => Problem::new(
                Reason::BootstrapFailed,
                format!("The bootstrap data ended without creating {BOOTSTRAP_SENTINEL}"),
            ),
            BootProgress::Succeeded | BootProgress::Unknown => {
                let record = json!({"metadata": {"annotations": {BOOTSTRAPPED: "true"}}});
                *object = fleet.capstan_machines.merge(object, record).await?;
                return Ok(());
            }
        },
    };
    // The log is read once, so that a failed machine causes no more writes than a healthy one.
    if let Some(known) = log_reads.known_failure(&key, failure.reason) {
        return Err(known.into());
    }
    let told = ready(object).filter(|ready| ready.reason == failure.reason.name()).map(|ready| ready.message.clone());
    let message = match log_end(fleet, backend, machine, instance).await {
        Ok(log) => format!("{failure}. {log}"),
        Err(error) if is_unsupported(&error) => format!("{failure}. {WHERE_TO_LOOK}"),
        Err(error) => {
            // What was told before a restart may have the log.
            let message = told.unwrap_or_else(|| format!("{failure}. Its log cannot be shown: {error:#}"));
            return Err(Problem { message, ..failure }.into());
        }
    };
    let failure = Problem { message, ..failure };
    log_reads.note_failure(key, failure.clone());
    Err(failure.into())
}

/// Counts from when the user data was ready, since the instance is made straight after, or from a later admission.
fn is_overdue(machine: &Machine) -> bool {
    let turn = Turn::of(machine);
    let Some(data) = conditions::find(machine.conditions(), "BootstrapConfigReady") else { return false };
    let since = data.last_transition_time.0.max(turn.admitted().unwrap_or_default());
    turn != Turn::Waiting && Timestamp::now().duration_since(since) > NODE_DEADLINE
}

fn is_unsupported(error: &anyhow::Error) -> bool {
    error.downcast_ref::<capstan_cloud::Error>().is_some_and(|error| error.kind == ErrorKind::Unsupported)
}

/// Without the user data we could not tell what to hide, so then there is no log.
async fn log_end(fleet: &Fleet, backend: &dyn Backend, machine: &Machine, instance: &Instance) -> Result<String> {
    let log = backend.boot_log(instance).await?;
    let user_data = user_data(fleet, machine).await?.value;
    let describe = move || {
        let user_data = String::from_utf8_lossy(&user_data);
        let mut lines = describe_crashes(&log, &user_data);
        lines.push(format!("Its log ends:\n{}", boot_log::excerpt(&log, &user_data)));
        lines.join("\n")
    };
    capstan_runtime::aside(describe).await
}

/// `None` too if the log cannot be read, since the boot may be going well.
async fn crashes(fleet: &Fleet, backend: &dyn Backend, machine: &Machine, instance: &Instance) -> Option<String> {
    let log = backend.boot_log(instance).await.ok().filter(|log| !boot_log::last_words(log).is_empty())?;
    let user_data = user_data(fleet, machine).await.ok()?.value;
    capstan_runtime::aside(move || describe_crashes(&log, &String::from_utf8_lossy(&user_data)).join("\n")).await.ok()
}

fn describe_crashes(log: &str, user_data: &str) -> Vec<String> {
    let describe = |(component, words)| {
        format!("{component} keeps exiting, and last said: {}", boot_log::excerpt(words, user_data))
    };
    boot_log::last_words(log).into_iter().map(describe).collect()
}
