//! What the control plane tells the other providers about a joining Machine.
//!
//! These are annotations, so a provider of an earlier release ignores them and the machine joins at once, with its keys.

use jiff::Timestamp;

use crate::capi::Machine;
use crate::meta::Meta;

/// On a Machine that boots ahead of its turn, for as long as health checks are kept from it.
pub const STAGED: &str = "capstan.cluster.x-k8s.io/staged";
/// On a Machine: when its turn to join began. No other is admitted until it has joined or gone.
pub const ADMITTED: &str = "capstan.cluster.x-k8s.io/admitted";
/// On a Machine whose user data is to hold no key of the cluster.
pub const KEYLESS: &str = "capstan.cluster.x-k8s.io/keyless";
/// On a data Secret whose maker withholds a staged Machine's token.
pub const HONOURS_STAGING: &str = "capstan.cluster.x-k8s.io/honours-staging";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Turn {
    /// It starts as soon as it can, and may found the cluster.
    #[default]
    Unmarked,
    Waiting,
    Admitted(Timestamp),
}

impl Turn {
    pub fn of(machine: &Machine) -> Self {
        let created = machine.metadata.creation_timestamp.as_ref().map(|time| time.0).unwrap_or_default();
        match machine.annotation(ADMITTED) {
            // One whose time is garbled may still have its token.
            Some(time) => Self::Admitted(time.parse().unwrap_or(created)),
            None if machine.annotation(STAGED).is_some() => Self::Waiting,
            None => Self::Unmarked,
        }
    }

    pub fn admitted(self) -> Option<Timestamp> {
        match self {
            Self::Admitted(time) => Some(time),
            Self::Unmarked | Self::Waiting => None,
        }
    }
}
