//! Restores. A [`Restorer`] admits one request at a time and verifies it. From then on the `record` on the control plane
//! says how far it has come: the pass reads its [`surroundings`], asks the planner, and takes each step in a [`Turn`].

mod first_machine;
mod keys;
mod means;
mod obstacles;
mod readdress;
mod reading;
pub mod record;
mod requests;
mod steps;
mod surroundings;
mod verify;

use anyhow::Result;
use capstan_api::meta::Meta;
use capstan_planner::Desired;
use capstan_planner::restore::Record;
use jiff::Timestamp;

pub use self::means::Means;
pub use self::requests::Requests;
pub use self::steps::Turn;
pub use self::surroundings::surroundings;
use self::verify::Verification;
use crate::etcd::Snapshotter;
use crate::objects::ControlPlane;
use crate::subject::Subject;

const EARLIER_KEYS: &str = "The snapshot is from before a rotation, so this brings the old keys back, and with them \
                            every certificate and token that they have signed";

#[derive(Default)]
pub struct Restorer {
    verification: Verification,
}

/// Whether a restore has been asked for or runs.
pub fn is_under_way(control_plane: &ControlPlane, requests: &Requests) -> bool {
    record::exists(control_plane) || !requests.open(control_plane).is_empty()
}

/// Shows the running restore's phase, and what the control plane says that it is doing.
pub async fn report(subject: &Subject<'_>, requests: &Requests, record: Option<&Record>, activity: &str) -> Result<()> {
    let Some(record) = record else { return Ok(()) };
    let Some(request) = requests.of(&subject.control_plane, record) else { return Ok(()) };
    let message = if record.brings_keys_back { format!("{activity}. {EARLIER_KEYS}") } else { activity.to_owned() };
    requests.report(&request, &record.phase.to_string(), &message).await
}

impl Restorer {
    pub fn next_look(&self) -> Option<Timestamp> {
        self.verification.retry_at()
    }

    /// Says whether a restore has just begun. One runs at a time. A second is refused, since to run it afterwards would
    /// undo the first unasked.
    pub async fn admit(
        &mut self,
        subject: &mut Subject<'_>,
        means: Means<'_>,
        snapshots: &mut Snapshotter,
        desired: &Desired,
    ) -> Result<bool> {
        let requests = means.requests;
        let current = record::read(&subject.control_plane)?;
        // It was copied from another control plane.
        if current.is_none() && record::exists(&subject.control_plane) {
            record::write(subject, None).await?;
        }
        let running = current.as_ref().and_then(|record| requests.of(&subject.control_plane, record));
        let open = requests.open(&subject.control_plane);
        let Some(first) = running.as_ref().or(open.first()) else { return Ok(false) };
        for other in open.iter().filter(|other| other.name() != first.name()) {
            requests.refuse(other, &format!("CapstanRestore {} is running; delete that first", first.name())).await?;
        }
        // One that is being called off finishes that first.
        if running.is_some() || current.as_ref().is_some_and(|record| record.phase.can_be_called_off()) {
            return Ok(false);
        }
        if !self.verification.is_of(first, &subject.control_plane) {
            self.verification = Verification::of(first, &subject.control_plane);
            snapshots.stop();
        }
        let Some(verified) = self.verification.advance(subject, means, desired, first).await? else { return Ok(false) };
        let interrupted = current.map(|record| Box::new(Record { interrupted: None, ..record }));
        let begun = Record { interrupted, ..verified };
        record::write(subject, Some(&begun)).await?;
        subject.tell("RestoreStarted", format!("Started to restore snapshot {}", begun.snapshot));
        if begun.brings_keys_back {
            subject.warn("EarlierKeysComeBack", EARLIER_KEYS);
        }
        requests.forget_identity(first).await?;
        Ok(true)
    }
}
