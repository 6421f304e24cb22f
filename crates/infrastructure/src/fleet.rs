//! The caches, and how their objects relate.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use capstan_api::capi::{Cluster, Machine};
use capstan_api::contract::{CORE_GROUP, annotation, label};
use capstan_api::control_plane::FIRST_MACHINE_OF;
use capstan_api::infrastructure::{CapstanCluster, CapstanMachine};
use capstan_api::joins::Turn;
use capstan_api::meta::Meta;
use capstan_cloud::Policy;
use capstan_runtime::{Cache, CacheOptions, Key, Operator, Unreadable};
use kube::Resource;
use parking_lot::Mutex;

use crate::sessions::Sessions;

/// clusterctl puts this on what it deletes from the old management cluster.
const DELETE_FOR_MOVE: &str = "clusterctl.cluster.x-k8s.io/delete-for-move";

pub struct Fleet {
    pub operator: Operator,
    pub clusters: Cache<Cluster>,
    pub machines: Cache<Machine>,
    pub capstan_clusters: Cache<CapstanCluster>,
    pub capstan_machines: Cache<CapstanMachine>,
    pub sessions: Sessions,
    by_cluster_id: Arc<Mutex<ByClusterId>>,
}

type ByClusterId = HashMap<String, HashSet<Key>>;

/// The objects that stand for one cluster, as far as they exist.
#[derive(Clone, Default)]
pub struct Family {
    pub cluster: Option<Arc<Cluster>>,
    pub infrastructure: Option<Arc<CapstanCluster>>,
    /// An older CapstanCluster with the same ID, whose resources these objects must leave alone.
    pub original: Option<Key>,
}

impl Family {
    pub fn pauses(&self, object: &impl Resource) -> bool {
        self.cluster.as_ref().is_some_and(|cluster| cluster.spec.paused)
            || [annotation::PAUSED, DELETE_FOR_MOVE].iter().any(|key| object.annotation(key).is_some())
    }
}

impl Fleet {
    pub async fn start(operator: Operator, policy: Policy) -> Arc<Self> {
        let fleet = Self {
            clusters: operator.cache(),
            machines: operator.cache_with((), CacheOptions::default().trimmed(Machine::drop_deprecated_status)),
            capstan_clusters: operator.cache(),
            capstan_machines: operator.cache(),
            sessions: Sessions::new(operator.client.clone(), policy),
            by_cluster_id: Arc::default(),
            operator,
        };
        let index = fleet.by_cluster_id.clone();
        fleet.capstan_clusters.on_change(move |old, new| reindex(&mut index.lock(), old, new));
        fleet.clusters.ready().await;
        fleet.machines.ready().await;
        fleet.capstan_clusters.ready().await;
        fleet.capstan_machines.ready().await;
        fleet.capstan_clusters.all().iter().for_each(|one| reindex(&mut fleet.by_cluster_id.lock(), None, Some(one)));
        Arc::new(fleet)
    }

    /// Whether the cluster has a control-plane Machine that is not being deleted. One that a restore holds ready does
    /// not count: it serves only once the others have gone.
    pub fn has_lasting_control_plane(&self, namespace: &str, cluster_name: &str) -> bool {
        let machines = self.machines.in_cluster(namespace, cluster_name);
        let is_held = |machine: &Machine| {
            let awaits_word = machine.annotation(FIRST_MACHINE_OF).is_some() || Turn::of(machine) == Turn::Waiting;
            awaits_word && machine.node_name().is_none()
        };
        machines.iter().any(|machine| machine.is_control_plane() && !machine.is_deleting() && !is_held(machine))
    }

    pub fn owner_of(&self, machine: &CapstanMachine) -> Option<Arc<Machine>> {
        owner_key(machine, "Machine").and_then(|key| self.machines.get(&key.namespace, &key.name))
    }

    /// Only the Machine has to carry the label. The CapstanMachine's own serves once that has gone.
    pub fn is_of_control_plane(&self, machine: &CapstanMachine) -> bool {
        self.owner_of(machine).is_some_and(|owner| owner.is_control_plane())
            || machine.label(label::CONTROL_PLANE).is_some()
    }

    /// The label finds the CapstanCluster even if the Cluster has gone first.
    pub fn family(&self, namespace: &str, cluster_name: &str) -> Family {
        let cluster = self.clusters.get(namespace, cluster_name);
        let infrastructure = match &cluster {
            Some(cluster) => {
                infrastructure_key(cluster).and_then(|key| self.capstan_clusters.get(namespace, &key.name))
            }
            None => self.capstan_clusters.in_cluster(namespace, cluster_name).pop(),
        };
        Family { original: infrastructure.as_ref().and_then(|own| self.original_of(own)), cluster, infrastructure }
    }

    pub fn family_of(&self, infrastructure: &Arc<CapstanCluster>) -> Family {
        let owner = infrastructure.owner(CORE_GROUP, "Cluster");
        Family {
            cluster: owner.and_then(|owner| self.clusters.get(infrastructure.ns(), &owner.name)),
            infrastructure: Some(infrastructure.clone()),
            original: self.original_of(infrastructure),
        }
    }

    /// A manifest copied from a live object brings its cluster ID along.
    fn original_of(&self, copy: &CapstanCluster) -> Option<Key> {
        let id = copy.spec.cluster_id.as_ref()?;
        let keys = self.by_cluster_id.lock().get(id)?.clone();
        let twins = keys.iter().filter_map(|key| self.capstan_clusters.get(&key.namespace, &key.name));
        let twins = twins.filter(|other| other.spec.cluster_id.as_ref() == Some(id));
        let oldest = twins.min_by_key(|twin| (twin.metadata.creation_timestamp.clone(), twin.metadata.uid.clone()))?;
        (oldest.metadata.uid != copy.metadata.uid).then(|| Key::of(&*oldest))
    }
}

/// Whether it bears on the whole cluster, and not on one worker.
pub fn is_shared(unreadable: &Unreadable) -> bool {
    ["Cluster", "CapstanCluster"].contains(&unreadable.kind.as_str()) || unreadable.is_of_control_plane()
}

fn reindex(index: &mut ByClusterId, old: Option<&CapstanCluster>, new: Option<&CapstanCluster>) {
    let entry = |cluster: &CapstanCluster| Some((cluster.spec.cluster_id.clone()?, Key::of(cluster)));
    if let Some((id, key)) = old.and_then(entry)
        && let Some(keys) = index.get_mut(&id)
        && keys.remove(&key)
        && keys.is_empty()
    {
        index.remove(&id);
    }
    if let Some((id, key)) = new.and_then(entry) {
        index.entry(id).or_default().insert(key);
    }
}

pub fn infrastructure_key(cluster: &Cluster) -> Option<Key> {
    Some(Key::new(cluster.ns(), cluster.spec.infrastructure_ref.as_ref()?.name_if::<CapstanCluster>()?))
}

pub fn capstan_machine_key(machine: &Machine) -> Option<Key> {
    Some(Key::new(machine.ns(), machine.spec.infrastructure_ref.name_if::<CapstanMachine>()?))
}

pub fn owner_key(object: &impl Resource, kind: &str) -> Option<Key> {
    Some(Key::new(object.ns(), &object.owner(CORE_GROUP, kind)?.name))
}
