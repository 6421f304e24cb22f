//! Status conditions.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::meta::whole_seconds;

pub const READY: &str = "Ready";
pub const PAUSED: &str = "Paused";

/// Core copies messages into its own conditions, whose limit is 32 KiB.
const MESSAGE_LIMIT: usize = 8 * 1024;

/// One aspect of an object's state.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    /// The aspect described, in CamelCase.
    #[serde(rename = "type")]
    pub type_: String,
    /// Whether it holds.
    pub status: ConditionStatus,
    /// Why, as a CamelCase word that programs can rely on.
    pub reason: String,
    /// Why, for people. May be empty.
    pub message: String,
    /// When the status last changed.
    pub last_transition_time: Time,
    /// The generation of the object that this was computed from.
    pub observed_generation: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ConditionStatus {
    True,
    False,
    Unknown,
}

impl From<bool> for ConditionStatus {
    fn from(holds: bool) -> Self {
        if holds { Self::True } else { Self::False }
    }
}

impl Condition {
    /// A condition with no time or generation yet; [`set`] gives it both.
    pub fn new(type_: &str, status: impl Into<ConditionStatus>, reason: &str, message: impl Into<String>) -> Self {
        let mut message: String = message.into();
        message.truncate(message.floor_char_boundary(MESSAGE_LIMIT));
        Self {
            type_: type_.to_owned(),
            status: status.into(),
            reason: reason.to_owned(),
            message,
            last_transition_time: Time(Timestamp::UNIX_EPOCH),
            observed_generation: None,
        }
    }

    pub fn paused(paused: bool) -> Self {
        Self::new(PAUSED, paused, if paused { "Paused" } else { "NotPaused" }, "")
    }

    pub fn is_true(&self) -> bool {
        self.status == ConditionStatus::True
    }

    pub fn is_false(&self) -> bool {
        self.status == ConditionStatus::False
    }
}

pub fn find<'a>(conditions: &'a [Condition], type_: &str) -> Option<&'a Condition> {
    conditions.iter().find(|condition| condition.type_ == type_)
}

pub fn is_true(conditions: &[Condition], type_: &str) -> bool {
    find(conditions, type_).is_some_and(Condition::is_true)
}

/// Adds or replaces a condition. Its time moves only with its status, so setting the same again changes nothing.
pub fn set(conditions: &mut Vec<Condition>, mut new: Condition, generation: Option<i64>, now: Timestamp) {
    new.observed_generation = generation;
    new.last_transition_time = Time(whole_seconds(now));
    match conditions.iter_mut().find(|old| old.type_ == new.type_) {
        Some(old) => {
            if old.status == new.status {
                new.last_transition_time = old.last_transition_time.clone();
            }
            *old = new;
        }
        None => conditions.push(new),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_time_moves_only_with_the_status() {
        let mut conditions = Vec::new();
        let mut time_after = |holds: bool, reason, second| {
            let now = Timestamp::new(second, 500).unwrap();
            set(&mut conditions, Condition::new(READY, holds, reason, ""), Some(1), now);
            conditions[0].last_transition_time.0.to_string()
        };
        assert_eq!(time_after(false, "Booting", 10), "1970-01-01T00:00:10Z");
        assert_eq!(time_after(false, "Joining", 20), "1970-01-01T00:00:10Z");
        assert_eq!(time_after(true, "Ready", 30), "1970-01-01T00:00:30Z");
    }

    #[test]
    fn a_long_message_is_cut_between_characters() {
        assert_eq!(Condition::new(READY, false, "Failed", "€".repeat(9000)).message, "€".repeat(2730));
    }
}
