//! Conditions in the form of `v1beta1`, which upstream's kinds still carry under `status.deprecated`.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::conditions::{Condition, ConditionStatus, READY};
use crate::meta::whole_seconds;

/// A condition in the form of `v1beta1`.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct V1Beta1Condition {
    /// The aspect described.
    #[serde(rename = "type")]
    pub type_: String,
    /// `True`, `False` or `Unknown`.
    pub status: String,
    /// `Error`, `Warning` or `Info`, when the status is `False`.
    pub severity: Option<String>,
    /// When the status last changed.
    pub last_transition_time: Time,
    /// Why, as a CamelCase word.
    pub reason: Option<String>,
    /// Why, for people.
    pub message: Option<String>,
}

/// The reason and the severity of a condition that is false.
#[derive(Clone, Copy)]
pub enum Fault<'a> {
    Error(&'a str),
    Warning(&'a str),
    Info(&'a str),
}

impl V1Beta1Condition {
    pub fn holds(type_: &str) -> Self {
        Self {
            type_: type_.to_owned(),
            status: "True".into(),
            severity: None,
            last_transition_time: Time(Timestamp::UNIX_EPOCH),
            reason: None,
            message: None,
        }
    }

    pub fn fails(type_: &str, fault: Fault<'_>, message: &str) -> Self {
        let (severity, reason) = match fault {
            Fault::Error(reason) => ("Error", reason),
            Fault::Warning(reason) => ("Warning", reason),
            Fault::Info(reason) => ("Info", reason),
        };
        Self { status: "False".into(), severity: Some(severity.into()), ..Self::unknown(type_, reason, message) }
    }

    pub fn unknown(type_: &str, reason: &str, message: &str) -> Self {
        let message = Some(message.to_owned()).filter(|message| !message.is_empty());
        Self { status: "Unknown".into(), reason: Some(reason.into()), message, ..Self::holds(type_) }
    }

    /// With the status and message of a current condition. `if_unknown` is a reason.
    pub fn mirror(type_: &str, current: &Condition, if_false: Fault<'_>, if_unknown: &str) -> Self {
        match current.status {
            ConditionStatus::True => Self::holds(type_),
            ConditionStatus::False => Self::fails(type_, if_false, &current.message),
            ConditionStatus::Unknown => Self::unknown(type_, if_unknown, &current.message),
        }
    }

    /// As the gravest of `parts`.
    pub fn summary<'a>(type_: &str, parts: impl IntoIterator<Item = &'a Self>) -> Self {
        let rank = |part: &&Self| match part.severity.as_deref() {
            Some("Error") => 0,
            Some("Warning") => 1,
            Some(_) => 2,
            None => 3,
        };
        let gravest = parts.into_iter().filter(|part| part.status != "True").min_by_key(rank);
        gravest.map_or_else(|| Self::holds(type_), |part| Self { type_: type_.to_owned(), ..part.clone() })
    }
}

/// Adds or replaces a condition, in the order that Cluster API keeps: `Ready`, and then the others by name.
pub fn set(conditions: &mut Vec<V1Beta1Condition>, mut new: V1Beta1Condition, now: Timestamp) {
    let same = conditions.iter().find(|old| old.type_ == new.type_ && old.status == new.status);
    new.last_transition_time = same.map_or(Time(whole_seconds(now)), |old| old.last_transition_time.clone());
    conditions.retain(|old| old.type_ != new.type_);
    conditions.push(new);
    conditions.sort_by_key(|condition| (condition.type_ != READY, condition.type_.clone()));
}
