//! An operator that keeps the planner's documented promises and no more, and the rules that its steps are held to.

use std::collections::{BTreeMap, VecDeque};

use capstan_planner::*;
use jiff::{SignedDuration, Timestamp};

use super::world::{Flaw, Host, Phase, World};
use crate::scene::some_drift;

/// How many earlier snapshots a cache may still show.
const CACHE_LAG: usize = 5;
/// How long Kubernetes takes to notice that a Node is gone.
const NODE_GRACE: SignedDuration = SignedDuration::from_secs(60);

pub type Planner = fn(&Desired, &Observed, Timestamp) -> Step;

/// A step on its way, with what was known when it was planned.
struct Pending {
    step: Step,
    planned: Timestamp,
    replicas: usize,
    revision: u32,
    flaw: Option<Flaw>,
}

pub struct Operator {
    planner: Planner,
    /// Whether it plans again from the API server before it acts.
    confirms: bool,
    cache: VecDeque<Observed>,
    /// The workload cluster as this pass read it, and when, if it has yet to list the Machines.
    half_read: Option<(Workload, Timestamp)>,
    pending: Option<Pending>,
    pub last_plan: Option<Step>,
}

impl Operator {
    pub fn new(planner: Planner, confirms: bool) -> Self {
        Self { planner, confirms, cache: VecDeque::new(), half_read: None, pending: None, last_plan: None }
    }

    pub fn crash(&mut self) {
        self.cache.clear();
        (self.half_read, self.pending) = (None, None);
    }

    pub fn tick(&mut self, world: &mut World) -> Result<(), String> {
        if self.pending.is_none() {
            if self.half_read.is_none() && world.stormy && world.chance(0.15) {
                self.half_read = Some((observe(world).workload, world.now));
                return Ok(());
            }
            let (mut seen, mut planned) = (observe(world), world.now);
            if let Some(earlier) = self.half_read.take() {
                (seen.workload, planned) = earlier;
            }
            let step = self.plan(world, seen);
            if step.is_action() {
                let (revision, flaw) = (world.revision, world.revision_flaw);
                self.pending =
                    Some(Pending { step: step.clone(), planned, replicas: world.desired.replicas, revision, flaw });
            }
            self.last_plan = Some(step);
        }
        // In a storm the world moves on between a plan and its step.
        let Some(pending) = self.pending.take_if(|_| world.soon()) else { return Ok(()) };
        if world.stormy && world.chance(0.1) {
            world.note("lost request", &pending.step);
            return Ok(());
        }
        if world.stormy && world.chance(0.2) {
            // It takes effect, but the cache goes on showing what was there before.
            world.note("lost reply", "");
        } else {
            self.cache
                .iter_mut()
                .for_each(|old| *old = Observed { workload: std::mem::take(&mut old.workload), ..Observed::default() });
        }
        let admits = matches!(pending.step, Step::Admit { .. });
        execute(world, pending)?;
        if admits && world.stormy && world.chance(0.3) {
            self.crash();
            world.note("crash after admission", "");
        }
        Ok(())
    }

    fn plan(&mut self, world: &mut World, mut seen: Observed) -> Step {
        if !world.stormy {
            return (self.planner)(&world.desired, &seen, world.now);
        }
        if self.cache.is_empty() || world.chance(0.7) {
            let step = (self.planner)(&world.desired, &seen, world.now);
            self.cache.truncate(CACHE_LAG - 1);
            self.cache.push_front(seen);
            return step;
        }
        world.note("stale read", "");
        let old = &self.cache[world.below(self.cache.len())];
        if let (Workload::Reachable(inside), Workload::Reachable(stale)) = (&mut seen.workload, &old.workload) {
            inside.nodes.clone_from(&stale.nodes);
        }
        // A write that was answered has replaced the cache's objects, and left only its Nodes and pods.
        if old.infrastructure_provisioned {
            let cached = Observed { workload: seen.workload.clone(), ..old.clone() };
            let step = (self.planner)(&world.desired, &cached, world.now);
            if !step.is_action() || !self.confirms {
                return step;
            }
        }
        (self.planner)(&world.desired, &seen, world.now)
    }
}

fn observe(world: &World) -> Observed {
    let machine = |host: &Host| {
        let drift = if host.revision == world.revision { Vec::new() } else { vec![some_drift()] };
        Machine { drift, ..host.object.clone() }
    };
    let machines = world.hosts.iter().filter(|host| !host.hidden).map(machine).collect();
    if !world.api_is_up() || world.object.certificates_problem.is_some() {
        return Observed { machines, ..world.object.clone() };
    }
    let mut nodes = BTreeMap::new();
    for host in world.hosts.iter().filter(|host| host.phase == Phase::Registered) {
        let mut node = Node::healthy();
        if host.down_since.is_some_and(|since| world.now >= since + NODE_GRACE) {
            (node.unreachable, node.etcd) =
                if host.only_etcd_down { (false, Pod::Missing) } else { (true, Pod::Ready) };
        }
        if host.flaw == Some(Flaw::CrashingPod) {
            node.scheduler = Pod::Starting;
        }
        nodes.insert(host.object.name.clone(), node);
    }
    let etcd = world.desired.stacked_etcd.then(|| observe_etcd(world));
    let workload = Workload::Reachable(Inside { has_kubeadm_config: true, nodes, etcd });
    Observed { machines, workload, ..world.object.clone() }
}

fn observe_etcd(world: &World) -> Etcd {
    let mut etcd = Etcd { leader: world.leader, ..Etcd::default() };
    for seat in &world.seats {
        let host = world.host(seat.id);
        let name = if seat.started { format!("m{}", seat.id) } else { String::new() };
        // A member is reached through its Node's kubelet.
        if host.is_some_and(|host| host.phase == Phase::Registered && host.down_since.is_none()) {
            etcd.answering.insert(name.clone());
        }
        let alarms = Vec::from_iter(host.filter(|host| host.alarm).map(|_| "NOSPACE".to_owned()));
        etcd.members.push(Member { id: seat.id, name, learner: !seat.voter, alarms });
    }
    etcd
}

/// The planner's own model says what the step writes. The world takes that in, and judges it.
fn execute(world: &mut World, Pending { step, planned, replicas, revision, flaw }: Pending) -> Result<(), String> {
    world.note("step", &step);
    match step {
        Step::CreateMachine { role, .. } => check_creation(world, role, replicas)?,
        Step::Admit { .. } => {
            check_creation(world, Role::Join, replicas)?;
            world.note("admission", "");
        }
        Step::StageMachine { .. } if !world.honours_staging => return Err("staged with nothing to hold it".into()),
        Step::MoveLeader { to_id, .. } if !world.has_quorum() || !world.is_up(to_id) => return Ok(()),
        Step::RemoveMember { .. } if !world.has_quorum() => return Ok(()),
        Step::RemoveFinalizer | Step::Wait(_) | Step::Settled => return Err(format!("{step} is not to be executed")),
        _ => {}
    }
    let mut after = Observed {
        machines: world.hosts.iter().map(|host| host.object.clone()).collect(),
        workload: Workload::Reachable(Inside { etcd: Some(observe_etcd(world)), ..Inside::default() }),
        ..world.object.clone()
    };
    apply(&step, &world.desired, &mut after, &format!("m{}", world.hosts_made + 1), world.now);

    let etcd = after.etcd().cloned().unwrap_or_default();
    let mut machines = std::mem::take(&mut after.machines).into_iter();
    world.object = Observed { workload: Workload::default(), ..after };
    for host in &mut world.hosts {
        host.take_in(machines.next().unwrap(), planned);
    }
    if let Some(machine) = machines.next() {
        let (role, kind) = match step {
            Step::CreateMachine { role: Role::Init, .. } => (Role::Init, "init"),
            Step::CreateMachine { role: Role::Join, .. } => (Role::Join, "join"),
            _ => (Role::Join, "staged"),
        };
        world.note(kind, &machine.name);
        world.create(role, revision, flaw, machine);
    }
    if etcd.leader != world.leader {
        world.leader = etcd.leader;
        world.note("moved leader", "");
    }
    let removed = world.seats.iter().map(|seat| seat.id).find(|id| etcd.members.iter().all(|member| member.id != *id));
    removed.map_or(Ok(()), |id| remove_member(world, id, planned))
}

/// `replicas` is what the spec said when the step was planned.
fn check_creation(world: &World, role: Role, replicas: usize) -> Result<(), String> {
    let entered = || world.hosts.iter().filter(|host| !world.is_at_gate(host));
    let lasting = entered().filter(|host| host.object.deletion.is_none()).count();
    match role {
        Role::Init if world.object.initialized || !world.hosts.is_empty() => Err("a second init".into()),
        Role::Join if !world.object.initialized => Err("a join with nothing to join".into()),
        _ if world.hosts.iter().any(|host| host.hidden) => Err("a new machine during a restore".into()),
        _ if entered().any(|host| host.phase < Phase::Voting) => Err("two joins at once".into()),
        _ if lasting > replicas => Err("a second member above the size".into()),
        _ => Ok(()),
    }
}

/// Real etcd refuses some removals that would cost quorum. This one refuses none, so that the planner is on its own.
fn remove_member(world: &mut World, id: u64, planned: Timestamp) -> Result<(), String> {
    let Some(seat) = world.seats.iter().position(|seat| seat.id == id) else { return Ok(()) };
    let seat = world.seats.remove(seat);
    world.note(if seat.voter { "removed voter" } else { "removed learner" }, format_args!("m{id}"));
    if !world.had_quorum_but_for_deaths_after(planned) {
        return Err(format!("removing m{id} cost quorum"));
    }
    match world.host(id) {
        Some(host) if host.object.deletion.is_none() => Err(format!("m{id} lost its member without being deleted")),
        _ => Ok(()),
    }
}
