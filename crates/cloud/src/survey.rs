//! What an account says of a cluster that has yet to be made, found with calls that change nothing.

use std::fmt::Display;

use crate::{ClusterRequest, Error, ErrorKind, InstanceRequest, Result};

pub struct SurveyRequest<'a> {
    pub cluster: ClusterRequest<'a>,
    pub groups: &'a [MachineGroup<'a>],
}

/// Machines that are alike and in one place.
pub struct MachineGroup<'a> {
    /// What the user knows them by.
    pub name: String,
    pub count: u64,
    pub request: InstanceRequest<'a>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Topic {
    Manifest,
    Credentials,
    Permissions,
    Zones,
    Network,
    Image,
    Type,
    /// A machine's other settings.
    Machine,
    Quota,
    Store,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    Passed,
    /// It would work, and is unsafe.
    Warning(String),
    Failed(Error),
    /// Why it could not be found out.
    Unchecked(String),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Finding {
    pub topic: Topic,
    /// A group of machines, or nothing for the whole cluster.
    pub subject: Option<String>,
    pub verdict: Verdict,
}

#[derive(Debug, Default)]
pub struct Survey {
    pub findings: Vec<Finding>,
    subject: Option<String>,
}

/// How much of something the cluster needs, and how much the account has left.
pub(crate) struct Allowance {
    pub name: String,
    pub needed: u64,
    pub left: u64,
}

impl Survey {
    /// The findings that follow are about this, or else about the whole cluster.
    pub fn turn_to(&mut self, subject: Option<&str>) {
        self.subject = subject.map(str::to_owned);
    }

    pub fn add(&mut self, topic: Topic, verdict: Verdict) {
        self.findings.push(Finding { topic, subject: self.subject.clone(), verdict });
    }

    pub fn note<T>(&mut self, topic: Topic, outcome: Result<T>) -> Option<T> {
        self.add(topic, outcome.as_ref().err().cloned().map_or(Verdict::Passed, Verdict::Failed));
        outcome.ok()
    }

    pub fn skip(&mut self, topic: Topic, reason: impl Display) {
        self.add(topic, Verdict::Unchecked(reason.to_string()));
    }

    /// Notes the first call's outcome, and says whether more calls are of any use.
    pub(crate) fn log_in<T>(&mut self, outcome: Result<T>) -> bool {
        let outcome = match outcome {
            // Only an account that knows the caller says that.
            Err(error) if error.kind == ErrorKind::Denied => Ok(()),
            outcome => outcome.map(drop),
        };
        self.note(Topic::Credentials, outcome).is_some()
    }

    pub(crate) fn note_denied(&mut self, actions: &[impl AsRef<str>]) {
        let names: Vec<_> = actions.iter().map(AsRef::as_ref).collect();
        let denial = ErrorKind::Denied.with(format!("the credentials may not use {}", names.join(", ")));
        self.add(Topic::Permissions, if names.is_empty() { Verdict::Passed } else { Verdict::Failed(denial) });
    }

    /// The cluster itself needs no right to read its quotas, so a failure to read them is not its failure.
    pub(crate) fn note_quotas(&mut self, allowances: Result<Vec<Allowance>>) {
        self.turn_to(None);
        let allowances = match allowances {
            Ok(allowances) => allowances,
            Err(error) => return self.skip(Topic::Quota, error),
        };
        let short = allowances.iter().filter(|it| it.needed > it.left);
        let short: Vec<_> =
            short.map(|it| format!("{} needs {}, and {} are left", it.name, it.needed, it.left)).collect();
        let refusal = ErrorKind::Refused.with(short.join("; "));
        self.add(Topic::Quota, if short.is_empty() { Verdict::Passed } else { Verdict::Failed(refusal) });
    }
}

/// A sum over machines, which no manifest can make overflow.
#[derive(Default)]
pub(crate) struct Demand(Vec<(&'static str, u64)>);

impl Demand {
    pub fn add(&mut self, quota: &'static str, count: u64, each: u64) {
        self.0.push((quota, count.saturating_mul(each)));
    }

    /// `None` for a quota of which the cluster needs nothing.
    pub fn against(&self, quota: &str, left: u64) -> Option<Allowance> {
        let amounts = self.0.iter().filter(|(name, _)| *name == quota).map(|(_, amount)| *amount);
        amounts.reduce(u64::saturating_add).map(|needed| Allowance { name: quota.to_owned(), needed, left })
    }
}
