//! What goes wrong, and what users do at bad moments.

use capstan_api::control_plane::MaintenanceWindow;
use capstan_planner::{Blocker, Controller, Step};
use jiff::SignedDuration;

use super::operator::Operator;
use super::world::{Flaw, Phase, World};

const FLAWS: [Flaw; 6] = [
    Flaw::NeverStarts,
    Flaw::FailsAfter(Phase::Booting),
    Flaw::FailsAfter(Phase::MemberAdded),
    Flaw::FailsAfter(Phase::MemberStarted),
    Flaw::FailsAfter(Phase::Voting),
    Flaw::CrashingPod,
];
const REPLICAS: [usize; 4] = [1, 3, 3, 5];

pub fn any_world(seed: u64) -> World {
    let mut world = World::new(seed, 1);
    world.desired.stages = world.chance(0.8);
    world.honours_staging = world.chance(0.9);
    rescale(&mut world);
    world.desired.stacked_etcd = world.chance(0.9);
    world.desired.max_retry = world.pick(&[None, None, Some(1)]);
    world.desired.retry_period = SignedDuration::from_secs(world.pick(&[0, 0, 100]));
    world.desired.min_healthy_period = SignedDuration::from_mins(5);
    world.object.failure_domains = ["x", "y", "z"].into_iter().take(world.below(4)).map(String::from).collect();
    if world.chance(0.05) {
        let schedule = "*/10 * * * *".to_owned();
        world.desired.window = Some(MaintenanceWindow { schedule, duration_seconds: 120, time_zone: None });
    }
    world
}

/// Brings on one fault, or none.
pub fn strike(world: &mut World, operator: &mut Operator) {
    match world.below(100) {
        0..8 => {
            operator.crash();
            world.note("crash", "");
        }
        8..10 => rescale(world),
        10..13 => {
            let flaw = world.chance(0.3).then(|| world.pick(&FLAWS));
            edit_spec(world, flaw);
        }
        13 if world.hosts.iter().all(|host| host.object.deletion.is_none()) => {
            operator.crash();
            restore(world);
        }
        14..30 if !world.hosts.is_empty() => {
            let index = world.below(world.hosts.len());
            strike_host(world, index);
        }
        _ => {}
    }
}

fn strike_host(world: &mut World, index: usize) {
    let (fault, flaw) = (world.below(12), world.pick(&FLAWS));
    let host = &mut world.hosts[index];
    let kind = match fault {
        _ if host.down_since.is_some() && fault < 4 => {
            host.down_since = None;
            "revival"
        }
        0..3 => return kill(world, index, fault == 0),
        3..5 if !host.hidden => {
            world.delete(index);
            "user deletes"
        }
        5..9 if host.phase < Phase::Registered => {
            host.flaw = Some(flaw);
            "flaw"
        }
        5 => {
            host.flaw = Some(Flaw::CrashingPod);
            "flaw"
        }
        9 if host.phase == Phase::Registered => {
            host.alarm = true;
            "alarm"
        }
        10 if host.phase == Phase::Registered => {
            host.wrongly_suspected ^= true;
            "suspicion"
        }
        11 => {
            host.object.delete_requested = true;
            "delete annotation"
        }
        _ => return,
    };
    world.note(kind, world.hosts[index].object.name.clone());
}

pub fn kill(world: &mut World, index: usize, only_etcd: bool) {
    let had_quorum = world.has_quorum();
    let host = &mut world.hosts[index];
    // It dies after whatever the operator saw in this tick.
    host.down_since = Some(world.now + SignedDuration::from_nanos(1));
    host.only_etcd_down = only_etcd && world.desired.stacked_etcd;
    world.note("death", world.hosts[index].object.name.clone());
    world.now += SignedDuration::from_nanos(1);
    if had_quorum && !world.has_quorum() {
        world.note("quorum lost", "");
    }
}

pub fn edit_spec(world: &mut World, flaw: Option<Flaw>) {
    world.revision += 1;
    world.revision_flaw = flaw;
    world.note("new spec", format_args!("{flaw:?}"));
}

fn rescale(world: &mut World) {
    world.desired.replicas = world.pick(&REPLICAS);
    world.desired.max_surge = usize::from(world.desired.replicas < 3 || world.chance(0.7));
    if world.desired.stages && world.chance(0.4) {
        world.desired.max_surge = world.pick(&[2, 3, 9]);
    }
    world.note("scale", format!("to {}, surge {}", world.desired.replicas, world.desired.max_surge));
}

/// Objects come back one by one, without status or owners, and the Secrets last.
pub fn restore(world: &mut World) {
    world.note("restore", "");
    world.object.certificates_problem = Some("not restored yet".into());
    for host in &mut world.hosts {
        host.hidden = true;
        host.object.controller = Controller::Nobody { has_our_config: true };
        (host.object.node, host.object.health_check, host.object.awaits_remediation) = (None, None, false);
    }
}

/// Ends the storm. What a person has to put right is put right; dead and broken machines are left to the planner.
pub fn stop(world: &mut World) {
    world.stormy = false;
    world.note("calm", "");
    if world.revision_flaw.is_some() {
        edit_spec(world, None);
    }
    for host in &mut world.hosts {
        (host.alarm, host.wrongly_suspected) = (false, false);
    }
}

/// The help that a control plane is known to need from outside.
pub fn rescue(world: &mut World, operator: &Operator) {
    // A voter whose Node never registered cannot be asked. If quorum rests on one, nobody can tell that it is the
    // other silent member that is dead.
    let voters = || world.seats.iter().filter(|seat| seat.voter);
    let can_be_asked = |id| world.is_up(id) && world.host(id).is_some_and(|host| host.phase == Phase::Registered);
    let quorum_is_unseen = voters().filter(|seat| can_be_asked(seat.id)).count() * 2 <= voters().count()
        && matches!(
            operator.last_plan,
            Some(Step::Wait(Blocker::WouldLoseQuorum { .. } | Blocker::LastHealthyMachine { .. }))
        );
    let none_is_seen = !world.hosts.iter().any(|host| can_be_asked(host.id));
    if (!world.api_is_up() || quorum_is_unseen || none_is_seen)
        && world.hosts.iter().any(|host| host.down_since.is_some())
    {
        world.hosts.iter_mut().for_each(|host| host.down_since = None);
        world.note("rescue", "every machine is started again");
    }
    // A health check never replaces the only machine.
    if let ([only], 1) = (&mut world.hosts[..], world.desired.replicas) {
        only.flaw.take_if(|flaw| *flaw == Flaw::CrashingPod);
    }
}
