//! How far a rotation has come. It is stored with the keys, so a crash, a move and a snapshot keep the two together.

use std::collections::BTreeSet;

use capstan_api::control_plane::RotationPhase;
use capstan_api::lineage::Outcome;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Stage {
    Old,
    /// Signs with the old keys, and trusts both.
    Trust,
    /// Signs with the new keys, and trusts both.
    Sign,
    New,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub name: String,
    pub stage: Stage,
    /// The neighbouring stage that parties may still be in.
    pub previous: Stage,
    /// The control-plane Machines that existed once the stage was published.
    pub earlier_control_plane: Option<BTreeSet<String>>,
    /// The workers that existed once the whole control plane was in the stage.
    pub earlier_workers: Option<EarlierWorkers>,
    pub is_complete: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct EarlierWorkers {
    /// By name.
    pub machines: BTreeSet<String>,
    /// By UID.
    pub nodes: BTreeSet<String>,
}

impl Stage {
    pub fn of(phase: RotationPhase) -> Self {
        match phase {
            RotationPhase::TurnBack => Self::Old,
            RotationPhase::Trust => Self::Trust,
            RotationPhase::Sign => Self::Sign,
            RotationPhase::Drop => Self::New,
        }
    }

    pub fn phase(self) -> RotationPhase {
        match self {
            Self::Old => RotationPhase::TurnBack,
            Self::Trust => RotationPhase::Trust,
            Self::Sign => RotationPhase::Sign,
            Self::New => RotationPhase::Drop,
        }
    }

    pub fn signs_with_new(self) -> bool {
        self >= Self::Sign
    }

    pub fn trusts_both(self) -> bool {
        self.outcome().is_none()
    }

    /// How a rotation ends that completes this stage.
    pub fn outcome(self) -> Option<Outcome> {
        match self {
            Self::Old => Some(Outcome::TurnedBack),
            Self::Trust | Self::Sign => None,
            Self::New => Some(Outcome::Completed),
        }
    }

    fn towards(self, goal: Self) -> Option<Self> {
        match self {
            _ if self == goal => None,
            Self::New => None,
            Self::Old => Some(Self::Trust),
            Self::Trust => Some(if goal > self { Self::Sign } else { Self::Old }),
            Self::Sign => Some(if goal > self { Self::New } else { Self::Trust }),
        }
    }
}

impl Record {
    pub fn new(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            stage: Stage::Trust,
            previous: Stage::Old,
            earlier_control_plane: None,
            earlier_workers: None,
            is_complete: false,
        }
    }

    /// Whether this control-plane Machine has to be replaced.
    pub fn outdates(&self, machine: &str) -> bool {
        self.earlier_control_plane.as_ref().is_some_and(|earlier| earlier.contains(machine))
    }

    /// Before a move is complete, the only other stage that every party can talk to is the one that it came from.
    pub(super) fn next_stage(&self, goal: Option<Stage>) -> Option<Stage> {
        self.stage.towards(goal?).filter(|next| self.is_complete || *next == self.previous)
    }

    pub(super) fn entering(&self, stage: Stage) -> Self {
        Self { stage, previous: self.stage, ..Self::new(&self.name) }
    }

    pub(super) fn afresh(&self) -> Self {
        Self { stage: self.stage, previous: self.previous, ..Self::new(&self.name) }
    }
}
