//! Who holds which keys, and how each gets them from kubeadm and Kubernetes.
//!
//! A party's [`Stage`] stands for what it signs with and what it trusts. Machines join and leave at once, since quorum
//! is the other simulation's concern.

use std::collections::BTreeMap;

use capstan_api::lineage::Outcome;
use capstan_planner::rotation::{
    Fleet, Group, Machines, Node, Published, Record, Request, RotationStep, Stage, Surroundings, Topic, Worker,
};
use capstan_planner::{self as plan, Desired, Observed, Step};
use jiff::{SignedDuration, Timestamp};

use super::simulation::Planner;
use crate::scene::{Scene, now};

/// The cluster CA, etcd's, the front proxy's and the service-account key.
type Keys = [Stage; 4];
const CLUSTER: usize = 0;
const TOKENS: usize = 3;
const STAGES: [Stage; 4] = [Stage::Old, Stage::Trust, Stage::Sign, Stage::New];

struct ControlPlaneHost {
    keys: Keys,
    /// That of the controller manager which signed its kubelet's certificate.
    kubelet_signer: Stage,
}

struct WorkerHost {
    object: Worker,
    /// From `cluster-info`.
    trusts: Stage,
    kubelet_signer: Stage,
    /// From `kube-root-ca.crt`, which a pod reads once.
    pod_trusts: Stage,
    pod_token_signer: Stage,
}

pub struct World {
    random: u64,
    now: Timestamp,
    is_stormy: bool,
    made: u32,
    desired: Desired,
    goal: Stage,
    record: Option<Record>,
    secrets: Keys,
    kubeconfig: Stage,
    cluster_info: Stage,
    pods_trust: Stage,
    /// By name, oldest first.
    control_plane: BTreeMap<String, ControlPlaneHost>,
    workers: Vec<WorkerHost>,
    rolled_at: Option<Timestamp>,
    pub outcome: Option<Outcome>,
    pub log: Vec<String>,
}

fn trusts(party: Stage, signer: Stage) -> bool {
    party.trusts_both() || party.signs_with_new() == signer.signs_with_new()
}

fn has_same_cas(one: Stage, other: Stage) -> bool {
    one == other || (one.trusts_both() && other.trusts_both())
}

impl World {
    pub fn new(seed: u64) -> Self {
        let mut world = Self {
            random: seed,
            now: now(),
            is_stormy: true,
            made: 0,
            desired: Scene::parse("unstaged; a").desired,
            goal: Stage::Trust,
            record: None,
            secrets: [Stage::Old; 4],
            kubeconfig: Stage::Old,
            cluster_info: Stage::Old,
            pods_trust: Stage::Old,
            control_plane: BTreeMap::new(),
            workers: Vec::new(),
            rolled_at: None,
            outcome: None,
            log: Vec::new(),
        };
        world.desired.replicas = [1, 3][world.below(2)];
        (0..world.desired.replicas).for_each(|_| world.join_control_plane());
        let deployment = Group::Deployment { name: "md".into(), rolled_at: None, is_held: false };
        for group in [deployment, Group::SurgingPool, Group::Pool { name: "mp".into(), replicas: 1 }] {
            world.join_worker(group);
        }
        world
    }

    pub fn strike(&mut self) {
        let event = match self.below(40) {
            0 | 1 => {
                self.goal = STAGES[self.below(4)];
                "another goal"
            }
            2 => {
                self.workers.iter_mut().for_each(|worker| worker.object.created = self.now);
                "move"
            }
            3 if self.control_plane.len() >= 3 => {
                let lost = self.any_machine();
                self.control_plane.remove(&lost);
                "repair"
            }
            4 => {
                self.join_worker(self.workers[0].object.group.clone());
                "scale up"
            }
            _ => return,
        };
        self.log.push(event.into());
    }

    pub fn calm(&mut self) {
        self.is_stormy = false;
        self.goal = if self.record.is_some() && self.below(2) == 0 { Stage::Old } else { Stage::New };
    }

    /// One pass of the operator, and then what the others do by themselves.
    pub fn tick(&mut self, planner: Planner) -> Result<(), String> {
        self.now += SignedDuration::from_secs(10);
        self.kubeconfig = self.secrets[CLUSTER];
        let seen = self.observe();
        let step = plan::plan(&self.desired, &seen, self.now);
        match &step {
            Step::CreateMachine { .. } => self.join_control_plane(),
            Step::DeleteMachine { machine, .. } => drop(self.control_plane.remove(machine)),
            Step::Settled => {}
            step => return Err(format!("the machines' planner would {step}")),
        }
        self.check_trust()?;
        self.rotate(planner, &self.observe(), &step);
        self.check_trust()?;
        if self.below(4) == 0 {
            self.pods_trust = self.any_keys()[CLUSTER];
        }
        self.replace_a_worker();
        self.check_trust()
    }

    pub fn check_trust(&self) -> Result<(), String> {
        let require = |party, signer, what: &str| match trusts(party, signer) {
            true => Ok(()),
            false => Err(format!("{what}: {party:?} does not trust {signer:?}")),
        };
        for host in self.control_plane.values() {
            for peer in self.control_plane.values() {
                (0..4).try_for_each(|purpose| require(host.keys[purpose], peer.keys[purpose], "two machines"))?;
            }
            let server = host.keys[CLUSTER];
            require(server, host.kubelet_signer, "an API server and its own kubelet")?;
            require(server, self.kubeconfig, "an API server and the kubeconfig")?;
            require(self.kubeconfig, server, "the kubeconfig and an API server")?;
            require(self.cluster_info, server, "a joining machine and an API server")?;
            for worker in &self.workers {
                require(server, worker.kubelet_signer, "an API server and a worker")?;
                require(worker.trusts, server, "a worker and an API server")?;
                require(worker.pod_trusts, server, "a pod and an API server")?;
                require(host.keys[TOKENS], worker.pod_token_signer, "an API server and a pod's token")?;
            }
        }
        Ok(())
    }

    pub fn check_only_one_set_is_left(&self, outcome: Outcome) -> Result<(), String> {
        let of_machines = self.control_plane.values().flat_map(|host| host.keys);
        let of_workers = self.workers.iter().flat_map(|worker| [worker.trusts]);
        let mut all = of_machines.chain(of_workers).chain(self.secrets).chain([self.kubeconfig, self.cluster_info]);
        match all.find(|stage| stage.outcome() != Some(outcome)) {
            Some(stage) => Err(format!("it has ended as {outcome:?} with a party in {stage:?}")),
            None => Ok(()),
        }
    }

    fn rotate(&mut self, planner: Planner, seen: &Observed, step: &Step) {
        let stage = self.record.as_ref().map_or(Stage::Old, |record| record.stage);
        let mut around = Surroundings {
            request: Some(Request { name: "r".into(), goal: self.goal }),
            ended: self.outcome.map(|_| "r".into()),
            record: self.record.clone(),
            are_keys_written: self.secrets == [stage; 4],
            kubeconfig_lags: self.kubeconfig != stage,
            ..Surroundings::default()
        };
        let desired = self.desired.clone();
        let machines = Machines { desired: &desired, seen, step, now: self.now };
        let mut step = planner(machines, &around);
        while let RotationStep::Read(topic) = step {
            match topic {
                Topic::Pins => around.pins = Some(Vec::new()),
                Topic::Published => around.published = Some(self.published(stage)),
                Topic::Fleet => around.fleet = Some(self.fleet()),
            }
            step = planner(machines, &around);
        }
        self.execute(step, stage);
    }

    fn execute(&mut self, step: RotationStep, stage: Stage) {
        match step {
            RotationStep::Begin(record) | RotationStep::Record(record) => {
                if self.record.as_ref().is_some_and(|old| old.stage != record.stage && !old.is_complete) {
                    self.log.push("turned round".into());
                }
                self.record = Some(record);
            }
            RotationStep::WriteKeys => {
                let written = if self.is_stormy { self.below(5) } else { 4 };
                self.secrets[..written].fill(stage);
                self.log.extend((written < 4).then(|| "crash among the Secrets".into()));
            }
            RotationStep::WriteClusterInfo => self.cluster_info = stage,
            RotationStep::ListControlPlane => {
                let names = self.control_plane.keys().cloned().collect();
                self.record.as_mut().unwrap().earlier_control_plane = Some(names);
            }
            RotationStep::RollDeployment { after, .. } => self.rolled_at = Some(after),
            RotationStep::MarkWorkers(names) => {
                self.workers.iter_mut().for_each(|it| it.object.is_marked |= names.contains(&it.object.name));
            }
            RotationStep::DeleteWorker(name) => {
                self.workers.iter_mut().for_each(|it| it.object.is_deleting |= it.object.name == name);
            }
            RotationStep::End(outcome) => {
                self.outcome = Some(outcome);
                self.record = None;
            }
            RotationStep::DeleteNode(node) => panic!("no Node is left behind here, and it would delete {node}"),
            RotationStep::Idle | RotationStep::Wait(_) | RotationStep::Read(_) | RotationStep::WriteAggregation => {}
        }
    }

    fn observe(&self) -> Observed {
        let names: Vec<_> = self.control_plane.keys().map(String::as_str).collect();
        let mut seen = Scene::parse(&format!("unstaged; {}", names.join(","))).seen;
        for machine in &mut seen.machines {
            machine.has_earlier_keys = self.record.as_ref().is_some_and(|record| record.outdates(&machine.name));
        }
        seen
    }

    fn published(&self, stage: Stage) -> Published {
        Published {
            cluster_info_lags: !has_same_cas(self.cluster_info, stage),
            pods_lag: !self.pods_trust.trusts_both() && self.pods_trust != stage,
            aggregation_lags: false,
        }
    }

    fn fleet(&self) -> Fleet {
        let mut workers: Vec<_> = self.workers.iter().map(|worker| worker.object.clone()).collect();
        for worker in &mut workers {
            if let Group::Deployment { rolled_at, .. } = &mut worker.group {
                *rolled_at = self.rolled_at;
            }
        }
        let node = |worker: &Worker| Node { name: worker.name.clone(), uid: worker.name.clone(), ..Node::default() };
        Fleet { nodes: workers.iter().map(node).collect(), workers }
    }

    /// As core and the pools would.
    fn replace_a_worker(&mut self) {
        let is_due = |worker: &WorkerHost| match worker.object.group {
            Group::Deployment { .. } => Some(worker.object.created) < self.rolled_at,
            _ => worker.object.is_marked || worker.object.is_deleting,
        };
        if let Some(index) = self.workers.iter().position(is_due) {
            let old = self.workers.remove(index);
            self.join_worker(old.object.group);
        }
    }

    fn join_control_plane(&mut self) {
        let kubelet_signer = if self.control_plane.is_empty() { Stage::Old } else { self.any_keys()[CLUSTER] };
        let name = self.new_name();
        self.control_plane.insert(name, ControlPlaneHost { keys: self.secrets, kubelet_signer });
    }

    fn join_worker(&mut self, group: Group) {
        let name = self.new_name();
        let node = Some(name.clone());
        let object = Worker { name, created: self.now, node, group, is_available: true, ..Worker::default() };
        let kubelet_signer = self.any_keys()[CLUSTER];
        let pod_token_signer = self.any_keys()[TOKENS];
        let trusts = self.cluster_info;
        self.workers.push(WorkerHost { object, trusts, kubelet_signer, pod_trusts: self.pods_trust, pod_token_signer });
    }

    /// Any machine may lead, or be the one that the endpoint picks.
    fn any_keys(&mut self) -> Keys {
        let name = self.any_machine();
        self.control_plane[&name].keys
    }

    fn any_machine(&mut self) -> String {
        let index = self.below(self.control_plane.len());
        self.control_plane.keys().nth(index).unwrap().clone()
    }

    fn new_name(&mut self) -> String {
        self.made += 1;
        format!("m{:05}", self.made)
    }

    fn below(&mut self, limit: usize) -> usize {
        self.random = self.random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.random >> 33) as usize % limit
    }
}
