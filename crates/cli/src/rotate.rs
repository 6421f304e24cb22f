//! `capstan rotate`: asks for a phase of a rotation, or says where one stands.

use anyhow::{Result, bail, ensure};
use capstan_api::conditions;
use capstan_api::control_plane::{
    AuthoritiesStatus, NewKeys, ROTATING, Rotation, RotationPhase, RotationStatus, StatusExtensions,
};
use capstan_api::family::ControlPlane;
use capstan_api::meta::Meta;
use clap::ValueEnum;
use jiff::Timestamp;
use serde::Serialize;
use serde_json::json;

use crate::management;
use crate::output::{self, Form};
use crate::target::{self, Look, Target, own_status};

#[derive(clap::Args)]
pub struct Arguments {
    /// The Cluster's name
    cluster: String,
    /// How far to go [default: only say where it stands]
    phase: Option<Phase>,
    /// A Secret with a new cluster CA of your own, as tls.crt and tls.key [default: one is generated]
    #[arg(long, value_name = "NAME", requires = "phase")]
    ca_secret: Option<String>,
    /// Do not ask before dropping the old keys
    #[arg(long, short, requires = "phase")]
    yes: bool,
    /// Wait until every Node is in the phase
    #[arg(long, requires = "phase")]
    wait: bool,
    /// How long to wait
    #[arg(long, value_name = "SECONDS", default_value = "86400")]
    timeout: u32,
    /// How to print where it stands
    #[arg(long, short, default_value = "text")]
    output: Form,
    #[command(flatten)]
    management: management::Arguments,
}

#[derive(Clone, Copy, ValueEnum)]
enum Phase {
    /// Trust the old keys and new ones
    Trust,
    /// Sign with the new keys
    Sign,
    /// Drop the old keys, for good
    Drop,
    /// Go back to the old keys alone
    Back,
}

#[derive(Serialize)]
struct Standing {
    authorities: Option<AuthoritiesStatus>,
    rotation: Option<RotationStatus>,
    reason: Option<String>,
    message: Option<String>,
}

pub async fn run(arguments: &Arguments) -> Result<()> {
    let target = Target::find(&arguments.management, &arguments.cluster).await?;
    let control_plane = match arguments.phase {
        None => target.control_plane.clone(),
        Some(phase) => ask(arguments, &target, phase.into()).await?,
    };
    let standing = Standing::of(&control_plane);
    arguments.output.print(&standing, || standing.text())
}

/// Gives the control plane once it has answered.
async fn ask(arguments: &Arguments, target: &Target, phase: RotationPhase) -> Result<ControlPlane> {
    let wanted = wanted(&target.control_plane, phase, arguments.ca_secret.clone(), Timestamp::now())?;
    if phase == RotationPhase::Drop && !arguments.yes {
        output::note(
            "Dropping the old keys cannot be undone. Every kubeconfig and token that they signed stops working.",
        );
        ensure!(output::confirm(&arguments.cluster)?, "nothing was changed");
    }
    // A merge would keep the last rotation's Secrets.
    let mut fields = json!(wanted);
    let NewKeys { cluster, etcd, front_proxy, service_account } = &wanted.secret_names;
    fields["secretNames"] =
        json!({"cluster": cluster, "etcd": etcd, "frontProxy": front_proxy, "serviceAccount": service_account});
    let generation = target.ask(json!({"rotation": fields})).await?;

    let reached = RotationStatus { name: wanted.name, phase, complete: true };
    let timeout = if arguments.wait { arguments.timeout } else { arguments.timeout.min(60) };
    target::follow(timeout, async || {
        let control_plane = target.reread().await?;
        let has_answered = control_plane.status.as_ref().is_some_and(|it| it.observed_generation >= generation);
        let condition = conditions::find(control_plane.conditions(), ROTATING);
        // One that is turned back before it has begun leaves nothing to wait for.
        let is_over = own_status(&control_plane).rotation.as_ref() == Some(&reached)
            || (phase == RotationPhase::TurnBack && condition.is_none_or(|condition| condition.is_false()));
        Ok(match condition {
            _ if has_answered && (is_over || !arguments.wait) => Look::Done(control_plane),
            Some(condition) if has_answered => Look::Waiting(condition.message.clone()),
            _ => Look::Waiting("waiting for the control-plane provider".into()),
        })
    })
    .await
}

/// Carries on the rotation that is open, or else starts one.
fn wanted(
    control_plane: &ControlPlane,
    phase: RotationPhase,
    ca_secret: Option<String>,
    now: Timestamp,
) -> Result<Rotation> {
    let under_way = own_status(control_plane).rotation.filter(|rotation| !rotation.has_ended());
    let asked = control_plane.spec.capstan.rotation.as_ref();
    if let Some(RotationStatus { name, .. }) = under_way {
        ensure!(ca_secret.is_none(), "rotation {name} has its keys already, so --ca-secret comes too late");
        return Ok(Rotation { name, phase, secret_names: asked.map(|it| it.secret_names.clone()).unwrap_or_default() });
    }
    let is_pending = conditions::is_true(control_plane.conditions(), ROTATING);
    let mut rotation = match asked.filter(|_| is_pending) {
        Some(asked) => Rotation { phase, ..asked.clone() },
        None if phase == RotationPhase::Trust => {
            Rotation { name: now.strftime("%Y%m%d-%H%M%S").to_string(), phase, secret_names: NewKeys::default() }
        }
        // Or a command that is run twice would replace every machine three more times.
        None => bail!("no rotation of {} is under way; the phase `trust` starts one", control_plane.name()),
    };
    rotation.secret_names.cluster = ca_secret.or(rotation.secret_names.cluster);
    Ok(rotation)
}

impl From<Phase> for RotationPhase {
    fn from(phase: Phase) -> Self {
        match phase {
            Phase::Trust => Self::Trust,
            Phase::Sign => Self::Sign,
            Phase::Drop => Self::Drop,
            Phase::Back => Self::TurnBack,
        }
    }
}

impl Standing {
    fn of(control_plane: &ControlPlane) -> Self {
        let StatusExtensions { authorities, rotation, .. } = own_status(control_plane);
        let condition = conditions::find(control_plane.conditions(), ROTATING);
        Self {
            authorities,
            rotation,
            reason: condition.map(|condition| condition.reason.clone()),
            message: condition.map(|condition| condition.message.clone()),
        }
    }

    fn text(&self) -> String {
        let authorities = self.authorities.as_ref();
        let authorities = authorities.map(|it| format!("CA hash: {}\nFirst expiry: {}\n", it.ca_hash, it.expires.0));
        let message = self.message.as_deref().unwrap_or("no rotation has been asked for");
        format!("{}State: {message}\n", authorities.unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    fn name_for(rotation: Value, phase: RotationPhase) -> Result<String> {
        let mut control_plane = ControlPlane::new("main", Default::default());
        control_plane.status = Some(serde_json::from_value(json!({"capstan": {"rotation": rotation}}))?);
        Ok(wanted(&control_plane, phase, None, Timestamp::UNIX_EPOCH)?.name)
    }

    #[test]
    fn only_the_first_phase_starts_a_rotation() {
        let signed = json!({"name": "a", "phase": "Sign", "complete": true});
        let dropped = json!({"name": "a", "phase": "Drop", "complete": true});
        assert_eq!(name_for(signed, RotationPhase::Drop).unwrap(), "a");
        assert_eq!(name_for(dropped.clone(), RotationPhase::Trust).unwrap(), "19700101-000000");
        for (rotation, phase) in [(dropped, RotationPhase::Drop), (Value::Null, RotationPhase::Sign)] {
            assert!(name_for(rotation, phase).unwrap_err().to_string().starts_with("no rotation of main is under way"));
        }
    }
}
