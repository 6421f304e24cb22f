//! What to do next for one config, as a pure function of what has been seen.
//!
//! The plan also says what to read. The controller carries out one step, adds the outcome to the snapshot and asks
//! again, so it sends only the requests that a decision needs.

mod blocker;
mod content;
mod observed;
mod tokens;

use std::time::Duration;

use capstan_api::joins::Turn;
use capstan_api::meta::Meta;
use capstan_pki::{BootstrapToken, CertificateKey, ClusterCertificates};
use jiff::Timestamp;

pub use self::blocker::Blocker;
pub use self::observed::{Keys, Lock, Observed, Owner, OwnerKind};
use crate::data::{Data, Origin};
use capstan_render::{Role, UserData};

pub enum ConfigStep {
    Read(Source),
    Render(Box<content::Job>),
    GenerateCertificates,
    TakeLock,
    WriteData {
        role: Role,
        content: Box<UserData>,
        token: Option<BootstrapToken>,
    },
    /// Make this config the data Secret's controller again.
    AdoptData,
    /// Record the token that a pool will change to.
    StageToken(BootstrapToken),
    /// Make a token valid in the workload cluster for a whole lifetime from now.
    RenewToken {
        token: BootstrapToken,
        rotation_blocker: Option<Box<Blocker>>,
    },
    /// Leave the cluster's keys where only this token can read them, and then make the token valid.
    HandOverKeys {
        token: BootstrapToken,
        key: CertificateKey,
        certificates: Box<ClusterCertificates>,
    },
    /// Take the token and the keys out of the workload cluster, and then forget the token.
    RevokeKeys(BootstrapToken),
    /// Put the data's token into the spec, where upstream looks for it.
    RecordToken(BootstrapToken),
    /// Drop a joined machine's token, so that it is not revived when a move empties the Machine's status.
    ForgetToken,
    Wait(Blocker),
    /// The data is usable. `renew_in` is when its token next needs attention.
    Ready {
        renew_in: Option<Duration>,
    },
}

/// Something that the snapshot does not hold yet.
#[derive(Clone, Debug, PartialEq)]
pub enum Source {
    Data,
    Lock,
    Secret(String),
    ClusterCa,
    Certificates,
    ControlPlaneVersion,
    SkewExemption,
    Token(BootstrapToken),
}

/// A value, or the step that has to come first.
type Or<T> = Result<T, ConfigStep>;

pub fn plan(seen: &Observed, now: Timestamp) -> ConfigStep {
    decide(seen, now).unwrap_or_else(|step| step)
}

fn decide(seen: &Observed, now: Timestamp) -> Or<ConfigStep> {
    let in_use = seen.data_in_use();
    match &seen.data {
        Some(data) if in_use || matches!(data.origin, Origin::Own | Origin::Altered) => keep(seen, data, now),
        Some(Data { origin: Origin::Unrelated, .. }) => {
            Ok(ConfigStep::Wait(Blocker::NameTaken(seen.data_name().into())))
        }
        None if in_use && seen.owner.has_joined_for_good() => Ok(ConfigStep::Ready { renew_in: None }),
        None if in_use && !seen.data_is_confirmed => Ok(ConfigStep::Read(Source::Data)),
        // The machine may have booted from the lost data, and new data could make it a second founder.
        None if in_use && !seen.owner.is_pool() => Ok(ConfigStep::Wait(Blocker::DataLost(seen.data_name().into()))),
        _ => create(seen),
    }
}

fn keep(seen: &Observed, data: &Data, now: Timestamp) -> Or<ConfigStep> {
    if matches!(data.origin, Origin::Altered | Origin::Inherited) && seen.data_name() == seen.config.name() {
        return Ok(ConfigStep::AdoptData);
    }
    if data.origin == Origin::Unrelated || seen.is_retired() {
        return Ok(ConfigStep::Ready { renew_in: None });
    }
    if let Some(token) = data.token.as_ref().filter(|token| seen.lacks_in_spec(token)) {
        return Ok(ConfigStep::RecordToken(token.clone()));
    }
    if seen.owner.is_pool() { tokens::for_pool(seen, data, now) } else { tokens::for_machine(seen, data, now) }
}

fn create(seen: &Observed) -> Or<ConfigStep> {
    if seen.is_retired() {
        return Ok(ConfigStep::Wait(Blocker::NotNeeded));
    }
    if !seen.cluster.infrastructure_provisioned() {
        return Ok(ConfigStep::Wait(Blocker::Infrastructure));
    }
    let restore = seen.config.spec.capstan.restore.as_ref();
    let restores = restore.is_some();
    let starts_at_once = restore.is_some_and(|restore| restore.start_url_from.is_none());
    if let Some(machine) = seen.old_member.as_ref().filter(|_| starts_at_once) {
        return Ok(ConfigStep::Wait(Blocker::OldMember(machine.clone())));
    }
    let role = match (seen.owner.kind == OwnerKind::ControlPlaneMachine, seen.cluster.control_plane_initialized()) {
        (true, _) if restores => Role::Init,
        (true, _) if seen.owner.turn != Turn::Unmarked => Role::ControlPlane,
        (true, true) => Role::ControlPlane,
        (true, false) => Role::Init,
        (false, true) => Role::Worker,
        (false, false) => return Ok(ConfigStep::Wait(Blocker::ControlPlane)),
    };
    let lacks_lock = role == Role::Init && !restores && !holds_lock(seen)?;
    let token = seen.needs_token(role).then(|| seen.spare_token.clone());
    let content = content::render(seen, role, token.as_ref())?;
    // Only with the data in hand, so that a config which cannot be rendered does not keep the others out.
    Ok(if lacks_lock { ConfigStep::TakeLock } else { ConfigStep::WriteData { role, content, token } })
}

/// Whether this machine has the init lock. If not, it is free to take it.
fn holds_lock(seen: &Observed) -> Or<bool> {
    // This holds even if the lock was lost, or the Cluster's status was.
    if let Some(machine) = &seen.started_machine {
        return Err(ConfigStep::Wait(Blocker::Started(machine.clone())));
    }
    match seen.lock.as_ref().ok_or(ConfigStep::Read(Source::Lock))? {
        Lock::Free => Ok(false),
        Lock::HeldBy(machine) if *machine == seen.owner.name => Ok(true),
        Lock::HeldBy(machine) => Err(ConfigStep::Wait(Blocker::Started(machine.clone()))),
    }
}

#[cfg(test)]
mod tests;
