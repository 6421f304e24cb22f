//! What can be wrong with one machine. These are values; their text is only ever shown.

use std::fmt;

use jiff::Timestamp;

use crate::{Drift, Pod};

/// Why a machine is to be replaced.
#[derive(Clone, Debug, PartialEq)]
pub enum Outdated {
    Differs(Vec<Drift>),
    PredatesRollout,
    EarlierKeys,
    CertificatesExpire(Timestamp),
}

/// Why a machine that has joined is not healthy.
#[derive(Clone, Debug, PartialEq)]
pub enum Ailment {
    Alarms(Vec<String>),
    SilentMember,
    NoNode,
    UnreachableNode,
    Pod { component: &'static str, state: Pod },
}

/// Why a Machine with no controller is not taken in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unadoptable {
    OtherBootstrapProvider,
    VersionTooFar,
}

impl Outdated {
    /// All of a machine's reasons on one line.
    pub fn describe(reasons: &[Self]) -> String {
        join(reasons, "; ")
    }
}

impl fmt::Display for Outdated {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Differs(fields) => write!(f, "differs in {}", join(fields, ", ")),
            Self::PredatesRollout => f.write_str("predates spec.rollout.after"),
            Self::EarlierKeys => f.write_str("predates this phase of the rotation"),
            Self::CertificatesExpire(time) => write!(f, "has certificates that expire at {time}"),
        }
    }
}

impl fmt::Display for Ailment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Alarms(alarms) => write!(f, "its etcd member {}", raised(alarms)),
            Self::SilentMember => f.write_str("its etcd member does not answer"),
            Self::NoNode => f.write_str("its Node does not exist"),
            Self::UnreachableNode => f.write_str("its Node is unreachable"),
            Self::Pod { component, state } => write!(f, "its {component} pod {state}"),
        }
    }
}

impl fmt::Display for Unadoptable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::OtherBootstrapProvider => "its bootstrap config is of another provider",
            Self::VersionTooFar => "its version is not within one minor version of spec.version",
        })
    }
}

/// In a fixed order, so that the text changes only when the alarms do.
pub fn raised(alarms: &[String]) -> String {
    let mut alarms = alarms.to_vec();
    alarms.sort();
    format!("has raised {}", alarms.join(" and "))
}

fn join(items: &[impl fmt::Display], separator: &str) -> String {
    items.iter().map(ToString::to_string).collect::<Vec<_>>().join(separator)
}
