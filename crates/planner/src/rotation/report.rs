//! What status says of the cluster's keys.

use capstan_api::conditions::Condition;
use capstan_api::control_plane::{AUTHORITIES_EXPIRING, ROTATING, RotationPhase, RotationStatus};
use capstan_api::lineage::{Ended, Outcome};
use jiff::{SignedDuration, Timestamp};

use super::{Record, RotationStep};
use crate::view::later;

const WARNING: SignedDuration = SignedDuration::from_hours(365 * 24);

/// `None` for a cluster that has never been asked for one.
pub fn condition(step: &RotationStep, record: Option<&Record>, ended: Option<&Ended>) -> Option<Condition> {
    let (reason, message) = match step {
        RotationStep::Idle => return ended.map(ended_condition),
        RotationStep::Wait(wait) => (wait.reason(), wait.to_string()),
        step => (ROTATING, format!("about to {step}")),
    };
    let heading = record.map(|record| format!("rotation {}, phase {:?}", record.name, record.stage.phase()));
    let heading = heading.unwrap_or_else(|| "the rotation has not begun".to_owned());
    Some(Condition::new(ROTATING, true, reason, format!("{heading}: {message}")))
}

pub fn status(record: Option<&Record>, ended: Option<&Ended>) -> Option<RotationStatus> {
    if let Some(Record { name, stage, is_complete, .. }) = record {
        return Some(RotationStatus { name: name.clone(), phase: stage.phase(), complete: *is_complete });
    }
    let Ended { name, outcome } = ended?;
    let phase = match outcome {
        Outcome::Completed => RotationPhase::Drop,
        Outcome::TurnedBack => RotationPhase::TurnBack,
        Outcome::Undone => return None,
    };
    Some(RotationStatus { name: name.clone(), phase, complete: true })
}

/// `secret` holds the CA that is the first to expire.
pub fn expiry_condition(secret: &str, expires: Timestamp, now: Timestamp) -> Condition {
    if now < later(expires, -WARNING) {
        return Condition::new(AUTHORITIES_EXPIRING, false, "NotExpiring", "");
    }
    let message =
        format!("the CA in Secret {secret} expires at {expires}. Replace it before then with `capstan rotate`");
    Condition::new(AUTHORITIES_EXPIRING, true, AUTHORITIES_EXPIRING, message)
}

fn ended_condition(Ended { name, outcome }: &Ended) -> Condition {
    let (reason, message) = match outcome {
        Outcome::Completed => ("Completed", "is complete. Hand out the kubeconfig again, which now trusts one CA"),
        Outcome::TurnedBack => ("TurnedBack", "was turned back. What its keys have signed is refused"),
        Outcome::Undone => ("Undone", "was undone: a restore brought the earlier keys back. A new name rotates again"),
    };
    Condition::new(ROTATING, false, reason, format!("rotation {name} {message}"))
}
