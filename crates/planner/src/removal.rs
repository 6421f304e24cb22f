//! Taking a machine out of the cluster: the safety check, the leader, the member and the pre-terminate hook.

use std::cmp::Reverse;

use jiff::{SignedDuration, Timestamp};

use super::view::{View, is_marked, label, later, started};
use super::{Blocker, Cause, Machine, Member, Pod, Step, quorum, rollout};

/// How long after the start of its turn a machine that has not joined is still thought able to.
const JOIN_PATIENCE: SignedDuration = SignedDuration::from_mins(10);

/// The step that starts a Machine's deletion, if the cluster can spare it.
pub fn delete(view: &View, machine: &Machine, cause: Cause) -> Result<Step, Blocker> {
    let member = check_can_spare(view, machine)?;
    let move_leader = member.and_then(|member| move_leader(view, member));
    Ok(move_leader.unwrap_or_else(|| Step::DeleteMachine { machine: machine.name.clone(), cause }))
}

/// The next step for the Machines that are being deleted.
pub fn next(view: &View) -> Option<Step> {
    let mut leaving: Vec<_> = view.all().filter(|machine| machine.deletion.is_some()).collect();
    // One whose member is gone finishes before a second member goes, and the dead go before the living.
    leaving
        .sort_by_key(|it| (view.member(it).is_some(), view.contributes(it), it.deletion.as_ref().map(|it| it.since)));
    leaving.into_iter().find_map(|machine| serve_hook(view, machine).ok())
}

/// Why a deleted machine is kept although everything else is done with it: the cluster needs it. Such a machine
/// must not block repairs and joins, since only they can free it.
pub fn held(view: &View, machine: &Machine) -> Option<Blocker> {
    machine.deletion.as_ref()?;
    let blocker = serve_hook(view, machine).err()?;
    matches!(blocker, Blocker::LastHealthyMachine { .. } | Blocker::WouldLoseQuorum { .. }).then_some(blocker)
}

pub fn check_none_under_way(view: &View) -> Result<(), Blocker> {
    let mut under_way = view.all().filter(|machine| machine.deletion.is_some() && held(view, machine).is_none());
    let Some(machine) = under_way.next() else { return Ok(()) };
    Err(serve_hook(view, machine).err().unwrap_or_else(|| Blocker::Deleting { machine: machine.name.clone() }))
}

/// Removes a member that no machine can account for, such as the learner that a failed join left.
///
/// A voter that is alive stays: its Machine may be missing only because a restore has not reached it yet.
pub fn orphan(view: &View) -> Option<Step> {
    let is_running = |member: &Member| {
        let node = view.inside().and_then(|inside| inside.nodes.get(&member.name));
        view.answers(member) || node.is_some_and(|node| !node.unreachable && node.etcd == Pod::Ready)
    };
    view.unclaimed()
        .filter(|member| !view.standing().any(|machine| could_own(view, machine, member)))
        .filter(|member| member.learner || !is_running(member))
        .find_map(|member| check_quorum_without(view, member).and_then(|()| remove_member(view, member, None)).ok())
}

pub fn release(machine: &Machine) -> Step {
    Step::ReleaseHook { machine: machine.name.clone() }
}

pub fn join_deadline(machine: &Machine) -> Timestamp {
    later(started(machine), JOIN_PATIENCE)
}

/// Our hook runs last: the machine's kubelet and API server stop working once its member is removed.
fn serve_hook(view: &View, machine: &Machine) -> Result<Step, Blocker> {
    let name = || machine.name.clone();
    let deletion = machine.deletion.as_ref().filter(|deletion| deletion.drained && machine.has_hook);
    let deletion = deletion.ok_or_else(|| Blocker::Deleting { machine: name() })?;
    if !deletion.other_hooks.is_empty() {
        let mut hooks = deletion.other_hooks.clone();
        hooks.sort();
        return Err(Blocker::OtherHooks { machine: name(), hooks });
    }
    let member = check_can_spare(view, machine)?;
    if member.is_none_or(|member| member.learner) && late_join_would_lose_quorum(view, machine) {
        return Err(Blocker::Joining { machine: name() });
    }
    match member {
        Some(member) => move_leader(view, member).map_or_else(|| remove_member(view, member, Some(machine)), Ok),
        None => Ok(release(machine)),
    }
}

/// kubeadm goes on joining until the instance is destroyed. If it got its vote in between, a cluster of one would
/// be left with one voter of two. So there the join is left to finish or fail first.
fn late_join_would_lose_quorum(view: &View, machine: &Machine) -> bool {
    // kubeadm labels the Node once etcd is done with.
    let unfinished = view.node(machine).is_none_or(|node| !node.has_label);
    // kubeadm adds a member only once.
    let has_had_its_member = machine.member_removed;
    // Infrastructure that is not ready proves nothing: a provider may say so while the instance boots.
    let given_up = has_had_its_member || is_marked(machine) || view.now >= join_deadline(machine);
    let healthy = view.voters().filter(|member| view.is_healthy_voter(member)).count();
    view.desired.stacked_etcd && unfinished && !given_up && !quorum::holds(healthy, view.voters().count() + 1)
}

/// Judges the cluster by the machines that would remain, and gives the member that goes with this one.
fn check_can_spare<'a>(view: &View<'a>, machine: &Machine) -> Result<Option<&'a Member>, Blocker> {
    let member = presumed_member(view, machine)?;
    if view.desired.stacked_etcd && member.is_none_or(|member| member.learner) {
        return Ok(member);
    }
    let is_healthy = view.is_healthy(machine);
    let can_stand_in = |other: &Machine| {
        if is_healthy { view.is_healthy(other) } else { view.contributes(other) && view.serves_api(other) }
    };
    if !view.standing().any(|other| other.name != machine.name && can_stand_in(other)) {
        return Err(Blocker::LastHealthyMachine { machine: machine.name.clone() });
    }
    member.map_or(Ok(()), |member| check_quorum_without(view, member))?;
    Ok(member)
}

fn check_quorum_without(view: &View, leaving: &Member) -> Result<(), Blocker> {
    let rest = || view.voters().filter(|member| member.id != leaving.id);
    if leaving.learner || quorum::holds(rest().filter(|member| view.is_healthy_voter(member)).count(), rest().count()) {
        return Ok(());
    }
    Err(Blocker::WouldLoseQuorum { member: label(leaving) })
}

/// A machine can have a member before it has a Node, and a member has no name until it starts. Machines join one at
/// a time, so an unclaimed member is this machine's if no other could own it.
fn presumed_member<'a>(view: &View<'a>, machine: &Machine) -> Result<Option<&'a Member>, Blocker> {
    if let Some(member) = view.member(machine) {
        return Ok(Some(member));
    }
    let possible: Vec<_> = view.unclaimed().filter(|member| could_own(view, machine, member)).collect();
    let several_alive = possible.iter().filter(|member| view.answers(member)).count() > 1;
    for member in possible {
        let has_rival = view.staying().any(|other| other.name != machine.name && could_own(view, other, member));
        if !has_rival && !several_alive {
            return Ok(Some(member));
        }
        if !member.learner {
            return Err(Blocker::UnknownMember { member: label(member) });
        }
    }
    Ok(None)
}

fn could_own(view: &View, machine: &Machine, unclaimed: &Member) -> bool {
    machine.node.is_none() || (unclaimed.name.is_empty() && view.member(machine).is_none())
}

/// `None` if the member does not lead, or cannot be asked to hand over. etcd then elects another by itself.
fn move_leader(view: &View, member: &Member) -> Option<Step> {
    if view.etcd()?.leader != member.id || !view.answers(member) {
        return None;
    }
    let heir = best_other_voter(view, member)?;
    Some(Step::MoveLeader { from: member.name.clone(), to: heir.name.clone(), to_id: heir.id })
}

fn remove_member(view: &View, member: &Member, of: Option<&Machine>) -> Result<Step, Blocker> {
    let via = best_other_voter(view, member).ok_or_else(|| Blocker::WouldLoseQuorum { member: label(member) })?;
    // One that has its Node's label is known to have finished joining, which spares a write.
    let machine = of.filter(|it| view.node(it).is_none_or(|node| !node.has_label)).map(|it| it.name.clone());
    Ok(Step::RemoveMember { id: member.id, name: member.name.clone(), via: via.name.clone(), machine })
}

/// The healthy voter that is likely to stay longest.
fn best_other_voter<'a>(view: &View<'a>, leaving: &Member) -> Option<&'a Member> {
    let others = view.voters().filter(|member| member.id != leaving.id && view.is_healthy_voter(member));
    others.min_by_key(|member| {
        let rank = view.machine_of(member).map(|it| {
            let doomed = (it.deletion.is_some(), is_marked(it), !view.is_healthy(it), it.delete_requested);
            (doomed, rollout::is_outdated(view, it), Reverse(it.created))
        });
        (rank.is_none(), rank, member.id)
    })
}
