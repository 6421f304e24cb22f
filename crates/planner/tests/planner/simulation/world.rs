//! What is true, and what kubeadm, etcd, Cluster API's core and a MachineHealthCheck do by themselves.

use capstan_api::joins::Turn;
use capstan_planner::{Deletion, Desired, Machine, Observed, Role};
use jiff::{SignedDuration, Timestamp};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use crate::scene;

const TICK: SignedDuration = SignedDuration::from_secs(20);
/// How long kubeadm tries.
const JOIN_TIMEOUT: SignedDuration = SignedDuration::from_mins(8);

const OTHER_HOOK: &str = "load-balancer";

/// How far kubeadm has come on a machine.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Phase {
    Booting,
    MemberAdded,
    MemberStarted,
    Voting,
    Registered,
}

/// What is wrong with a revision of the spec, or with one machine.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flaw {
    FailsAfter(Phase),
    CrashingPod,
    /// Its provider never gives it an instance, and never says so.
    NeverStarts,
}

/// A Machine object and the instance behind it.
pub struct Host {
    pub object: Machine,
    pub id: u64,
    pub role: Role,
    pub revision: u32,
    pub phase: Phase,
    pub flaw: Option<Flaw>,
    pub join_failed: bool,
    /// When the instance stopped, or only its etcd.
    pub down_since: Option<Timestamp>,
    pub only_etcd_down: bool,
    pub alarm: bool,
    pub wrongly_suspected: bool,
    /// A restore has not brought its object back yet.
    pub hidden: bool,
    /// When the snapshot was taken from which its hook was released.
    pub released_on_view_from: Option<Timestamp>,
}

impl Host {
    /// Its Machine as a step has left it. That step was planned from a snapshot taken at `planned`.
    pub fn take_in(&mut self, mut machine: Machine, planned: Timestamp) {
        if self.object.has_hook && !machine.has_hook {
            self.released_on_view_from = Some(planned);
        }
        if let (None, Some(deletion)) = (&self.object.deletion, &mut machine.deletion) {
            deletion.other_hooks.push(OTHER_HOOK.into());
        }
        self.object = machine;
    }
}

/// An etcd member. Its ID is its host's.
#[derive(Clone, Debug)]
pub struct Seat {
    pub id: u64,
    pub started: bool,
    pub voter: bool,
}

pub struct Entry {
    time: Timestamp,
    pub kind: &'static str,
    pub detail: String,
}

pub struct World {
    random: Xoshiro256PlusPlus,
    pub now: Timestamp,
    /// Faults strike, and everything takes a random time.
    pub stormy: bool,
    pub desired: Desired,
    pub revision: u32,
    pub revision_flaw: Option<Flaw>,
    /// Otherwise the bootstrap provider is of an earlier release, and gives every machine its token at once.
    pub honours_staging: bool,
    /// No machine gets an instance in this failure domain.
    pub dead_domain: Option<&'static str>,
    /// The control plane's and the Cluster's part of a snapshot.
    pub object: Observed,
    pub hosts: Vec<Host>,
    pub hosts_made: u64,
    pub seats: Vec<Seat>,
    pub leader: u64,
    pub log: Vec<Entry>,
}

impl World {
    pub fn new(seed: u64, replicas: usize) -> Self {
        Self {
            random: Xoshiro256PlusPlus::seed_from_u64(seed),
            now: scene::now(),
            stormy: false,
            desired: Desired { replicas, stages: false, ..scene::default_desired() },
            revision: 0,
            revision_flaw: None,
            honours_staging: true,
            dead_domain: None,
            object: Observed { infrastructure_provisioned: true, has_endpoint: true, ..Observed::default() },
            hosts: Vec::new(),
            hosts_made: 0,
            seats: Vec::new(),
            leader: 0,
            log: Vec::new(),
        }
    }

    pub fn chance(&mut self, probability: f64) -> bool {
        self.random.random_bool(probability)
    }

    pub fn below(&mut self, limit: usize) -> usize {
        self.random.random_range(0..limit)
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// Whether something that is due happens in this tick.
    pub fn soon(&mut self) -> bool {
        !self.stormy || self.chance(0.6)
    }

    pub fn note(&mut self, kind: &'static str, detail: impl ToString) {
        self.log.push(Entry { time: self.now, kind, detail: detail.to_string() });
    }

    pub fn story(&self) -> String {
        let entries = self.log.iter().map(|it| format!("{} {} {}\n", it.time.strftime("%T"), it.kind, it.detail));
        let hosts = self.hosts.iter().map(|it| {
            let Machine { name, node, deletion, awaits_remediation: marked, .. } = &it.object;
            let (phase, flaw, down) = (it.phase, it.flaw, it.down_since);
            format!("{name}: {phase:?}, node {node:?}, flaw {flaw:?}, down {down:?}, marked {marked}, {deletion:?}\n")
        });
        format!("{}{:?}", entries.chain(hosts).collect::<String>(), self.seats)
    }

    pub fn host(&self, id: u64) -> Option<&Host> {
        self.hosts.iter().find(|host| host.id == id)
    }

    pub fn is_up(&self, id: u64) -> bool {
        self.host(id).is_some_and(|host| host.down_since.is_none())
    }

    pub fn has_quorum(&self) -> bool {
        self.had_quorum_but_for_deaths_after(self.now)
    }

    /// No planner can know of a death that follows its look at the cluster, so a step is not blamed for one.
    pub fn had_quorum_but_for_deaths_after(&self, time: Timestamp) -> bool {
        let (mut up, mut down) = (0, 0);
        for seat in self.seats.iter().filter(|seat| seat.voter) {
            let is_up = self.host(seat.id).is_some_and(|host| host.down_since.is_none_or(|since| since > time));
            *(if is_up { &mut up } else { &mut down }) += 1;
        }
        up > down
    }

    pub fn api_is_up(&self) -> bool {
        if self.desired.stacked_etcd {
            return self.has_quorum();
        }
        self.hosts.iter().any(|host| host.phase >= Phase::Voting && host.down_since.is_none())
    }

    pub fn is_converged(&self) -> bool {
        let is_good = |host: &Host| {
            let is_current = host.revision == self.revision && host.object.deletion.is_none();
            is_current
                && !host.object.is_staged
                && host.object.node.is_some()
                && !self.is_sick(host)
                && !host.object.awaits_remediation
        };
        self.hosts.len() == self.desired.replicas
            && self.hosts.iter().all(is_good)
            && self.seats.len() == if self.desired.stacked_etcd { self.hosts.len() } else { 0 }
            && self.object.remediation.is_none()
            && !self.object.rollout_started
    }

    fn is_sick(&self, host: &Host) -> bool {
        let crashing = host.phase == Phase::Registered && host.flaw == Some(Flaw::CrashingPod);
        host.join_failed || host.down_since.is_some() || crashing || host.alarm || host.wrongly_suspected
    }

    pub fn tick(&mut self) -> Result<(), String> {
        self.now += TICK;
        if !self.is_up(self.leader) || !self.seats.iter().any(|seat| seat.id == self.leader) {
            self.leader = self.seats.iter().find(|seat| seat.voter && self.is_up(seat.id)).map_or(0, |seat| seat.id);
        }
        if self.hosts.iter().all(|host| !host.hidden) && self.soon() {
            self.object.certificates_problem = None;
        }
        let api_is_up = self.api_is_up();
        for index in (0..self.hosts.len()).rev() {
            if self.soon() {
                self.run_infrastructure(index);
            }
            if self.soon() {
                self.run_kubeadm(index);
            }
            if self.soon() {
                self.check_health(index, api_is_up);
            }
            if self.soon() {
                self.run_core(index, api_is_up)?;
            }
        }
        Ok(())
    }

    /// Whether it has no token yet.
    pub fn is_at_gate(&self, host: &Host) -> bool {
        self.honours_staging && host.object.turn == Turn::Waiting
    }

    fn run_infrastructure(&mut self, index: usize) {
        let is_at_gate = self.is_at_gate(&self.hosts[index]);
        // Some providers notice that an instance has stopped, and some do not.
        let notices = self.hosts[index].id.is_multiple_of(2);
        let host = &mut self.hosts[index];
        host.object.has_instance |= !host.object.lacks_instance && host.flaw != Some(Flaw::NeverStarts);
        host.object.infrastructure_failed = is_at_gate && notices && host.down_since.is_some();
    }

    fn run_kubeadm(&mut self, index: usize) {
        let host = &self.hosts[index];
        if host.phase == Phase::Registered || host.join_failed || host.object.lacks_instance || self.is_at_gate(host) {
            return;
        }
        let (id, phase, stacked) = (host.id, host.phase, self.desired.stacked_etcd);
        let seat = self.seats.iter().position(|seat| seat.id == id);
        let evicted = stacked && phase > Phase::Booting && seat.is_none();
        let started = host.object.turn.admitted().unwrap_or(host.object.created);
        let doomed = host.flaw == Some(Flaw::FailsAfter(phase)) || self.now > started + JOIN_TIMEOUT;
        // Once it serves the API, the first machine's kubelet keeps trying to register.
        if evicted || (doomed && (host.role == Role::Join || phase == Phase::Booting)) {
            self.hosts[index].join_failed = true;
            return self.note("failed join", format_args!("m{id} after {phase:?}"));
        }
        if host.down_since.is_some() || !host.object.has_instance {
            return;
        }
        self.hosts[index].phase = match (phase, seat) {
            (Phase::Booting, _) if host.role == Role::Init => {
                self.seats = Vec::from_iter(stacked.then_some(Seat { id, started: true, voter: true }));
                self.leader = id;
                Phase::Voting
            }
            _ if !self.api_is_up() => return,
            (Phase::Booting, _) if !stacked => Phase::Voting,
            // etcd takes one learner at a time, and none while a voter is down.
            (Phase::Booting, _) if self.seats.iter().any(|seat| !seat.voter || !self.is_up(seat.id)) => return,
            (Phase::Booting, _) => {
                self.seats.push(Seat { id, started: false, voter: false });
                Phase::MemberAdded
            }
            (Phase::MemberAdded, Some(seat)) => {
                self.seats[seat].started = true;
                Phase::MemberStarted
            }
            (Phase::MemberStarted, Some(seat)) => {
                self.seats[seat].voter = true;
                Phase::Voting
            }
            _ => Phase::Registered,
        };
    }

    fn check_health(&mut self, index: usize, api_is_up: bool) {
        let sick = self.is_sick(&self.hosts[index]);
        let host = &mut self.hosts[index];
        // A machine that is down may come back and go on joining, so only kubeadm's time-out condemns it.
        let can_tell = if host.object.node.is_some() { api_is_up } else { host.join_failed };
        if can_tell && host.object.deletion.is_none() && !host.hidden && !host.object.is_staged {
            host.object.health_check = Some(!sick);
            host.object.awaits_remediation |= sick;
        }
    }

    fn run_core(&mut self, index: usize, api_is_up: bool) -> Result<(), String> {
        let host = &mut self.hosts[index];
        if std::mem::take(&mut host.hidden) {
            return Ok(());
        }
        if api_is_up && host.phase == Phase::Registered && host.object.node.is_none() {
            host.object.node = Some(host.object.name.clone());
        }
        host.object.has_node_ref = host.object.node.is_some();
        match &mut host.object.deletion {
            Some(deletion) if !deletion.drained => deletion.drained = api_is_up || host.object.node.is_none(),
            Some(deletion) if !deletion.other_hooks.is_empty() => deletion.other_hooks.clear(),
            _ => {}
        }
        if host.object.deletion.is_some() && !host.object.has_hook { self.destroy(index) } else { Ok(()) }
    }

    fn destroy(&mut self, index: usize) -> Result<(), String> {
        let (had_quorum, id) = (self.has_quorum(), self.hosts[index].id);
        let known_until = self.hosts[index].released_on_view_from.unwrap();
        let died_unseen = self.hosts.iter().any(|host| host.down_since.is_some_and(|since| since > known_until));
        let gone = self.hosts.remove(index);
        self.note("destroyed", format_args!("m{id}"));
        if self.is_at_gate(&gone) {
            self.note(if gone.down_since.is_some() { "dead at the gate" } else { "unused" }, format_args!("m{id}"));
        } else if !self.object.initialized {
            self.seats.clear();
        } else if self.hosts.iter().all(|host| self.is_at_gate(host)) {
            return Err(format!("m{id} was the last machine"));
        } else if had_quorum && !self.has_quorum() && !died_unseen {
            return Err(format!("destroying m{id} cost quorum"));
        }
        Ok(())
    }

    pub fn delete(&mut self, index: usize) {
        let deletion = Deletion { since: self.now, other_hooks: vec![OTHER_HOOK.into()], ..Deletion::default() };
        self.hosts[index].object.deletion.get_or_insert(deletion);
    }

    pub fn create(&mut self, role: Role, revision: u32, flaw: Option<Flaw>, object: Machine) {
        self.hosts_made += 1;
        let id = self.hosts_made;
        let lacks_instance = self.dead_domain.is_some() && object.failure_domain.as_deref() == self.dead_domain;
        self.hosts.push(Host {
            object: Machine { lacks_instance, honours_staging: self.honours_staging, ..object },
            id,
            role,
            revision,
            phase: Phase::Booting,
            flaw,
            join_failed: false,
            down_since: None,
            only_etcd_down: false,
            alarm: false,
            wrongly_suspected: false,
            hidden: false,
            released_on_view_from: None,
        });
    }
}
