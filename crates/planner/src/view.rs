//! The questions that every part of the planner asks of a snapshot.

use capstan_api::joins::Turn;
use capstan_api::version::Version;
use jiff::{SignedDuration, Timestamp};

use super::{Ailment, Blocker, Desired, Etcd, Inside, Machine, Member, Node, Observed, Pod, quorum};

const FIRST_START: SignedDuration = SignedDuration::from_mins(10);

pub struct View<'a> {
    pub desired: &'a Desired,
    pub seen: &'a Observed,
    pub now: Timestamp,
    /// Oldest first, so that no decision depends on the order of a list from the API server.
    pub machines: Vec<&'a Machine>,
}

impl<'a> View<'a> {
    pub fn new(desired: &'a Desired, seen: &'a Observed, now: Timestamp) -> Self {
        let mut machines: Vec<_> = seen.machines.iter().collect();
        machines.sort_by_key(|machine| (machine.created, &machine.name));
        Self { desired, seen, now, machines }
    }

    pub fn all(&self) -> impl Iterator<Item = &'a Machine> {
        self.machines.iter().copied()
    }

    /// The same view of fewer machines.
    pub fn only(&self, keeps: impl Fn(&Machine) -> bool) -> Self {
        Self { machines: self.all().filter(|machine| keeps(machine)).collect(), ..*self }
    }

    /// The machines that are not being deleted.
    pub fn staying(&self) -> impl Iterator<Item = &'a Machine> {
        self.all().filter(|machine| machine.deletion.is_none())
    }

    /// The machines whose instances will go on running until we say otherwise.
    pub fn standing(&self) -> impl Iterator<Item = &'a Machine> {
        self.all().filter(|machine| !is_released(machine))
    }

    pub fn inside(&self) -> Option<&'a Inside> {
        self.seen.workload.inside()
    }

    pub fn etcd(&self) -> Option<&'a Etcd> {
        self.inside()?.etcd.as_ref().filter(|_| self.desired.stacked_etcd)
    }

    pub fn node(&self, machine: &Machine) -> Option<&'a Node> {
        self.inside()?.nodes.get(machine.node.as_ref()?)
    }

    pub fn members(&self) -> &'a [Member] {
        self.etcd().map_or(&[], |etcd| &etcd.members)
    }

    pub fn voters(&self) -> impl Iterator<Item = &'a Member> {
        self.members().iter().filter(|member| !member.learner)
    }

    pub fn member(&self, machine: &Machine) -> Option<&'a Member> {
        let node = machine.node.as_ref()?;
        self.members().iter().find(|member| member.name == *node)
    }

    pub fn machine_of(&self, member: &Member) -> Option<&'a Machine> {
        self.all().find(|machine| machine.node.as_ref() == Some(&member.name))
    }

    /// The members whose name is no Machine's Node. Such a member may yet turn out to be a joining machine's.
    pub fn unclaimed(&self) -> impl Iterator<Item = &'a Member> {
        self.members().iter().filter(|member| self.machine_of(member).is_none())
    }

    pub fn answers(&self, member: &Member) -> bool {
        self.etcd().is_some_and(|etcd| etcd.answering.contains(&member.name))
    }

    /// Whether quorum can count on this member.
    pub fn is_healthy_voter(&self, member: &Member) -> bool {
        !member.learner
            && member.alarms.is_empty()
            && self.answers(member)
            && !self.machine_of(member).is_some_and(is_released)
    }

    /// Whether the cluster is the weaker for losing this machine.
    pub fn contributes(&self, machine: &Machine) -> bool {
        if self.desired.stacked_etcd {
            self.member(machine).is_some_and(|member| self.is_healthy_voter(member))
        } else {
            self.serves_api(machine)
        }
    }

    pub fn serves_api(&self, machine: &Machine) -> bool {
        self.node(machine).is_some_and(|node| !node.unreachable && node.api_server == Pod::Ready)
    }

    /// Whether it has a Node and, with stacked etcd, a vote.
    pub fn has_joined(&self, machine: &Machine) -> bool {
        machine.node.is_some()
            && (!self.desired.stacked_etcd || self.member(machine).is_some_and(|member| !member.learner))
    }

    pub fn is_healthy(&self, machine: &Machine) -> bool {
        self.check_member(machine).is_ok() && self.check_pods(machine).is_ok()
    }

    pub fn check_member(&self, machine: &Machine) -> Result<(), Blocker> {
        if !self.has_joined(machine) {
            return Err(Blocker::Joining { machine: machine.name.clone() });
        }
        let Some(member) = self.member(machine) else { return Ok(()) };
        if !member.alarms.is_empty() {
            return Err(unhealthy(machine, Ailment::Alarms(member.alarms.clone())));
        }
        if !self.answers(member) {
            return Err(unhealthy(machine, Ailment::SilentMember));
        }
        Ok(())
    }

    pub fn check_pods(&self, machine: &Machine) -> Result<(), Blocker> {
        let node = self.node(machine).ok_or_else(|| unhealthy(machine, Ailment::NoNode))?;
        if node.unreachable {
            return Err(unhealthy(machine, Ailment::UnreachableNode));
        }
        match node.pods(self.desired.stacked_etcd).find(|(_, pod)| **pod != Pod::Ready) {
            Some((component, pod)) => Err(unhealthy(machine, Ailment::Pod { component, state: pod.clone() })),
            None => Ok(()),
        }
    }

    /// Whether enough can be seen of a running cluster to change it.
    pub fn check_visible(&self) -> Result<(), Blocker> {
        if self.etcd().is_some() || (self.inside().is_some() && !self.desired.stacked_etcd) {
            return Ok(());
        }
        let unreachable = if self.inside().is_some() { Blocker::EtcdUnreachable } else { Blocker::WorkloadUnreachable };
        Err(self.lost_quorum().unwrap_or(unreachable))
    }

    /// Without quorum neither etcd nor the API server answers, so the loss is inferred from the Machines.
    fn lost_quorum(&self) -> Option<Blocker> {
        let joined: Vec<_> = self.standing().filter(|machine| machine.node.is_some()).collect();
        let is_down = |machine: &Machine| {
            // A new member's pod is reported some time after its Node.
            let is_new = self.now < later(started(machine), FIRST_START);
            let has_stopped = |pod: &Pod| matches!(pod, Pod::Failed(_)) || (*pod != Pod::Ready && !is_new);
            machine.infrastructure_failed
                || machine.health_check == Some(false)
                || self.node(machine).is_some_and(|node| node.unreachable || has_stopped(&node.etcd))
        };
        let down: Vec<_> = joined.iter().filter(|it| is_down(it)).map(|it| it.name.clone()).collect();
        let of = joined.len();
        let lost = self.desired.stacked_etcd
            && !self.seen.restoring
            && !down.is_empty()
            && !quorum::holds(of - down.len(), of);
        lost.then_some(Blocker::QuorumLost { down, of })
    }

    /// A machine made now would be outdated as soon as the topology moves on, or too old to read what etcd holds.
    pub fn check_version_settled(&self) -> Result<(), Blocker> {
        let is_newer =
            |it: &&Machine| it.version.parse::<Version>().is_ok_and(|it| it.release() > self.desired.version.release());
        if let Some(newer) = self.standing().filter(|machine| machine.node.is_some()).find(is_newer) {
            return Err(Blocker::Downgrade { machine: newer.name.clone(), version: newer.version.clone() });
        }
        self.seen.pending_version.clone().map_or(Ok(()), |version| Err(Blocker::PendingVersion(version)))
    }
}

/// Whether it is deleting and nothing of ours holds its instance.
pub fn is_released(machine: &Machine) -> bool {
    machine.deletion.is_some() && !machine.has_hook
}

/// Whether it is staged, and can do nothing to the cluster yet. One that has a Node all the same has joined.
pub fn is_waiting(machine: &Machine) -> bool {
    machine.turn == Turn::Waiting && machine.node.is_none()
}

/// From when it could join. A move makes the Machine anew, and core then needs time to find its Node again.
pub fn started(machine: &Machine) -> Timestamp {
    machine.created.max(machine.turn.admitted().unwrap_or_default())
}

/// Whether a MachineHealthCheck has asked us to replace it.
pub fn is_marked(machine: &Machine) -> bool {
    machine.awaits_remediation && machine.health_check == Some(false)
}

/// A member as `etcdctl` shows it: by name, or by ID until it has one.
pub fn label(member: &Member) -> String {
    if member.name.is_empty() { format!("{:x}", member.id) } else { member.name.clone() }
}

/// Times come from annotations and specs, so the sum may be out of range.
pub fn later(time: Timestamp, by: SignedDuration) -> Timestamp {
    time.checked_add(by).unwrap_or(if by.is_negative() { Timestamp::MIN } else { Timestamp::MAX })
}

fn unhealthy(machine: &Machine, why: Ailment) -> Blocker {
    Blocker::Unhealthy { machine: machine.name.clone(), why }
}
