//! What to do next for a pool, as a pure function of its goal and its members.

#[cfg(test)]
mod tests;

use std::cmp::Reverse;

use capstan_api::infrastructure::Pace;

use super::launch::Launch;
use super::observe::Member;

/// Keeps a pass short, however large the pool.
const BATCH: usize = 20;

pub enum Goal {
    Keep(Box<Target>),
    Hold(Wait),
    Delete,
}

pub struct Target {
    pub replicas: usize,
    pub pace: Pace,
    /// Empty if the backend chooses.
    pub failure_domains: Vec<String>,
    /// What a new member is made from; `None` while there is no bootstrap data.
    pub launch: Option<Launch>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum PoolStep {
    Add(Vec<Launch>),
    Remove(Vec<String>, Cause),
    Wait(Wait),
    Settled,
    /// The last member has gone.
    Finish,
}

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Cause {
    #[error("the pool is being deleted")]
    Deletion,
    #[error("its CapstanMachine was deleted")]
    Orphaned,
    #[error("it failed its health check")]
    Unhealthy,
    #[error("the pool has too many machines")]
    Surplus,
    #[error("it is out of date")]
    Outdated,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Wait {
    #[error("Waiting for the cluster's network and endpoint")]
    Cluster,
    #[error("Waiting for the bootstrap provider")]
    BootstrapData,
    #[error("The MachinePool refers to another pool, which now has the machines")]
    Superseded,
    #[error("Waiting for {0} to become available: {1}")]
    Available(String, String),
    #[error("Waiting for {0} to be deleted")]
    Gone(String),
}

impl Target {
    /// What has changed since a member was made. Without bootstrap data there is nothing to replace it with.
    pub fn drift(&self, member: &Member) -> Option<&'static str> {
        let wanted = self.launch.as_ref()?;
        let Some(launch) = &member.launch else { return Some("the launch annotation") };
        let is_misplaced = !self.failure_domains.is_empty()
            && !launch.failure_domain.as_ref().is_some_and(|domain| self.failure_domains.contains(domain));
        let changes = [
            (launch.version != wanted.version, "the version"),
            (launch.template != wanted.template, "spec.template"),
            (launch.bootstrap_revision != wanted.bootstrap_revision, "the bootstrap config"),
            (is_misplaced, "the list of failure domains"),
            (member.has_earlier_keys(), "the cluster's set of keys"),
        ];
        changes.into_iter().find_map(|(changed, what)| changed.then_some(what))
    }
}

pub fn plan(goal: &Goal, members: &[Member]) -> PoolStep {
    let (leaving, staying): (Vec<_>, Vec<_>) = members.iter().partition(|member| member.is_leaving());
    let departure = leaving.first().map(|member| PoolStep::Wait(Wait::Gone(member.name.clone())));
    match goal {
        Goal::Hold(wait) => PoolStep::Wait(wait.clone()),
        Goal::Delete => remove(staying, Cause::Deletion).or(departure).unwrap_or(PoolStep::Finish),
        Goal::Keep(target) => {
            let pool = Pool { target, staying, total: members.len() };
            let change = pool.repair().or_else(|| pool.shrink()).or_else(|| pool.retire()).or_else(|| pool.grow());
            change.or_else(|| pool.arrival()).or(departure).unwrap_or(PoolStep::Settled)
        }
    }
}

fn remove<'a>(members: impl IntoIterator<Item = &'a Member>, cause: Cause) -> Option<PoolStep> {
    let names: Vec<_> = members.into_iter().take(BATCH).map(|member| member.name.clone()).collect();
    (!names.is_empty()).then_some(PoolStep::Remove(names, cause))
}

struct Pool<'a> {
    target: &'a Target,
    staying: Vec<&'a Member>,
    /// With those that are leaving, whose instances still cost money and quota.
    total: usize,
}

impl<'a> Pool<'a> {
    fn is_outdated(&self, member: &Member) -> bool {
        self.target.drift(member).is_some()
    }

    fn those(&self, wanted: impl Fn(&Member) -> bool) -> Vec<&'a Member> {
        self.staying.iter().copied().filter(|member| wanted(member)).collect()
    }

    fn repair(&self) -> Option<PoolStep> {
        remove(self.those(Member::has_lost_its_object), Cause::Orphaned)
            .or_else(|| remove(self.those(Member::awaits_remediation), Cause::Unhealthy))
    }

    fn shrink(&self) -> Option<PoolStep> {
        let is_rolling = self.staying.iter().any(|member| self.is_outdated(member));
        let room = self.target.replicas + if is_rolling { self.target.pace.surge } else { 0 };
        let rank = |member: &Member| {
            let (is_wanted, has_instance) = (!member.is_marked_for_deletion(), member.provider_id().is_some());
            (is_wanted, has_instance, member.is_available(), !self.is_outdated(member))
        };
        remove(self.pick(self.staying.clone(), self.staying.len().saturating_sub(room), rank), Cause::Surplus)
    }

    fn retire(&self) -> Option<PoolStep> {
        let outdated = self.those(|member| self.is_outdated(member));
        let never_started = outdated.iter().copied().filter(|member| member.provider_id().is_none());
        // An old member that only seems unavailable, as all do after a move, still counts until another stands in.
        let serving = self.those(|member| member.is_available() || self.is_outdated(member)).len();
        let spare = serving.saturating_sub(self.target.replicas.saturating_sub(self.target.pace.unavailable));
        let rank = |member: &Member| (member.is_available(), !member.is_marked_for_deletion());
        remove(never_started, Cause::Outdated).or_else(|| remove(self.pick(outdated, spare, rank), Cause::Outdated))
    }

    /// Takes the lowest in rank first, then from the fullest failure domain, then the oldest.
    fn pick<R: Ord>(&self, mut from: Vec<&'a Member>, count: usize, rank: impl Fn(&Member) -> R) -> Vec<&'a Member> {
        let mut picked = Vec::new();
        while picked.len() < count.min(BATCH) {
            let domains = self.staying.iter().filter_map(|member| member.failure_domain());
            let mut sizes = std::collections::HashMap::<_, usize>::new();
            domains.for_each(|domain| *sizes.entry(domain).or_default() += 1);
            for domain in picked.iter().filter_map(|member: &&Member| member.failure_domain()) {
                sizes.entry(domain).and_modify(|size| *size -= 1);
            }
            let order = |member: &'a Member| {
                let size = member.failure_domain().and_then(|domain| sizes.get(domain).copied());
                (rank(member), Reverse(size), member.object.as_ref().map(|object| &object.metadata.creation_timestamp))
            };
            let Some((index, _)) = from.iter().enumerate().min_by_key(|(_, member)| order(member)) else { break };
            picked.push(from.remove(index));
        }
        picked
    }

    fn grow(&self) -> Option<PoolStep> {
        let Target { replicas, pace, failure_domains, launch } = self.target;
        let current = self.those(|member| !self.is_outdated(member));
        let count = replicas.saturating_sub(current.len()).min((replicas + pace.surge).saturating_sub(self.total));
        if count == 0 {
            return None;
        }
        let Some(launch) = launch else { return Some(PoolStep::Wait(Wait::BootstrapData)) };
        let among = |members: &[&Member], domain| members.iter().filter(|it| it.failure_domain() == domain).count();
        let mut sizes: Vec<_> = failure_domains
            .iter()
            .map(|domain| (among(&current, Some(domain.as_str())), among(&self.staying, Some(domain.as_str())), domain))
            .collect();
        let mut place = || {
            let (current, _, domain) = sizes.iter_mut().min()?;
            *current += 1;
            Some(String::clone(domain))
        };
        Some(PoolStep::Add(
            (0..count.min(BATCH)).map(|_| Launch { failure_domain: place(), ..launch.clone() }).collect(),
        ))
    }

    fn arrival(&self) -> Option<PoolStep> {
        let awaited = self.those(|member| !member.is_available() && !self.is_outdated(member));
        awaited
            .first()
            .map(|member| PoolStep::Wait(Wait::Available(member.name.clone(), member.hindrance().to_owned())))
    }
}
