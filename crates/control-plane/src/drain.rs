//! Drains the Nodes of the Machines that have our pre-drain hook.

use std::time::Duration;

use anyhow::{Context, Result};
use capstan_api::capi::{Machine, MachineDrainRule};
use capstan_api::contract::annotation::SKIP_DRAIN;
use capstan_api::control_plane::PRE_DRAIN_HOOK;
use capstan_api::meta::{Meta, whole_seconds};
use capstan_planner::drain::{self, DrainStep, Load, Rules, Tenant, Wait};
use capstan_runtime::explain;
use jiff::{SignedDuration, Timestamp};
use kube::Api;
use kube::api::ListParams;

use crate::inspect::Sight;
use crate::patch::MergePatch;
use crate::subject::Subject;
use crate::workload::evictions::{self, Eviction};
use crate::workload::within;

const SHORTEST_POLL: SignedDuration = SignedDuration::from_millis(500);
const LONGEST_POLL: SignedDuration = SignedDuration::from_secs(20);
/// How long an edit to a MachineDrainRule can go unnoticed, which is as long as under core.
const RULES_LIFETIME: SignedDuration = SignedDuration::from_secs(20);
const EVICTION_DEADLINE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Drainer {
    rules: Option<ReadRules>,
    activity: Option<String>,
    next_look: Option<Timestamp>,
}

struct ReadRules {
    machine: String,
    at: Timestamp,
    rules: Rules,
}

/// How a look at one Machine ends.
enum End {
    Waiting(Wait),
    Released,
    TimedOut,
}

/// Gives the hook to a Machine that is about to be deleted, if core would take more than one look at its Node.
pub async fn prepare(subject: &Subject<'_>, sight: &Sight, machine: &Machine) -> Result<()> {
    let Some((workload, node)) = sight.reachable().zip(reachable_node(sight, machine)) else { return Ok(()) };
    let load = evictions::load(&workload.client, node, &Rules::default()).await;
    if load.inspect_err(|error| tracing::warn!("{error:#}")).is_ok_and(|load| !load.is_trivial()) {
        let hook = MergePatch::to(&machine.metadata).with_annotation(PRE_DRAIN_HOOK);
        subject.stores.machines.merge(machine, hook).await?;
    }
    Ok(())
}

impl Drainer {
    pub async fn tend(&mut self, subject: &Subject<'_>, sight: &Sight) -> Result<()> {
        self.activity = None;
        self.next_look = None;
        let machines = subject.replicas.iter().map(|replica| &*replica.machine);
        for machine in machines.filter(|machine| machine.annotation(PRE_DRAIN_HOOK).is_some()) {
            let name = machine.name();
            let release = MergePatch::to(&machine.metadata).without_annotation(PRE_DRAIN_HOOK);
            let patch = match self.advance(subject, sight, machine).await {
                Ok(End::Waiting(wait)) => {
                    self.note_wait(machine, &wait);
                    continue;
                }
                Ok(End::Released) => release,
                Ok(End::TimedOut) => {
                    subject.warn("DrainTimedOut", format!("Machine {name} goes with pods still on its Node"));
                    release.with_annotation(SKIP_DRAIN)
                }
                Err(error) => {
                    subject.warn("DrainLeftToCore", format!("Cluster API drains Machine {name}: {}", explain(&error)));
                    release
                }
            };
            subject.stores.machines.merge(machine, patch).await?;
            self.rules = None;
        }
        Ok(())
    }

    pub fn activity(&self) -> Option<&str> {
        self.activity.as_deref()
    }

    pub fn next_look(&self) -> Option<Timestamp> {
        self.next_look
    }

    async fn advance(&mut self, subject: &Subject<'_>, sight: &Sight, machine: &Machine) -> Result<End> {
        let Some((workload, node)) = sight.reachable().zip(reachable_node(sight, machine)) else {
            return Ok(End::Released);
        };
        let mut machine = machine.clone();
        let mut load: Option<Load> = None;
        loop {
            let now = Timestamp::now();
            match drain::plan(&machine, load.as_ref(), now) {
                DrainStep::Begin => {
                    evictions::cordon(&workload.client, node).await?;
                    let began = Some(whole_seconds(now).to_string());
                    let record = MergePatch::to(&machine.metadata).with_value(PRE_DRAIN_HOOK, began);
                    machine = Machine::clone(&*subject.stores.machines.merge(&machine, record).await?);
                    drain::began(&machine).context("the start of the drain cannot be recorded")?;
                }
                DrainStep::Look => {
                    let rules = self.rules(subject, &machine, now).await?;
                    load = Some(evictions::load(&workload.client, node, rules).await?);
                }
                DrainStep::Evict(pods) => match within(EVICTION_DEADLINE, evict(&workload.client, &pods)).await? {
                    Some(wait) => return Ok(End::Waiting(wait)),
                    None => load.iter_mut().for_each(|load| load.pods.retain(|pod| !pods.contains(pod))),
                },
                DrainStep::Wait(wait) => return Ok(End::Waiting(wait)),
                DrainStep::Release => return Ok(End::Released),
                DrainStep::GiveUp => return Ok(End::TimedOut),
            }
        }
    }

    async fn rules(&mut self, subject: &Subject<'_>, machine: &Machine, now: Timestamp) -> Result<&Rules> {
        let is_fresh =
            |read: &ReadRules| read.machine == machine.name() && now.duration_since(read.at) < RULES_LIFETIME;
        let read = match self.rules.take().filter(is_fresh) {
            Some(read) => read,
            None => {
                let api = Api::<MachineDrainRule>::namespaced(subject.stores.operator.client.clone(), machine.ns());
                let all = api.list(&ListParams::default()).await.context("cannot list the MachineDrainRules")?;
                let rules =
                    Rules::new(all.items, machine, &subject.cluster).context("a MachineDrainRule is invalid")?;
                ReadRules { machine: machine.name().to_owned(), at: now, rules }
            }
        };
        Ok(&self.rules.insert(read).rules)
    }

    fn note_wait(&mut self, machine: &Machine, wait: &Wait) {
        self.activity = Some(format!("Machine {} is being drained: {wait}", machine.name()));
        // These two end with a change to the Machine.
        if !matches!(wait, Wait::Core | Wait::OtherHooks(_)) {
            let now = Timestamp::now();
            let elapsed = now.duration_since(drain::began(machine).unwrap_or(now));
            self.next_look = Some(now + (elapsed / 20).clamp(SHORTEST_POLL, LONGEST_POLL));
        }
    }
}

/// One pod's refusal does not hold up the rest of its batch. `None` if they have all gone already.
async fn evict(client: &kube::Client, pods: &[Tenant]) -> Result<Option<Wait>> {
    let mut refusal = None;
    let mut leaving = None;
    for pod in pods {
        match evictions::evict(client, pod).await? {
            Eviction::Accepted => leaving = Some(Wait::Pod(pod.to_string())),
            Eviction::Refused(why) => refusal = Some(Wait::Refused { pod: pod.to_string(), why }),
            Eviction::NoSuchPod => {}
        }
    }
    Ok(refusal.or(leaving))
}

/// Core has its own way with a Node whose kubelet cannot end its pods.
fn reachable_node<'a>(sight: &Sight, machine: &'a Machine) -> Option<&'a str> {
    let name = machine.node_name()?;
    sight.inside()?.nodes.get(name).filter(|node| !node.unreachable).map(|_| name)
}
