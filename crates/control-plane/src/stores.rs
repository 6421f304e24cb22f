//! The management cluster's objects, watched.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use capstan_api::capi::{Cluster, Machine, MachinePool, ObjectRef};
use capstan_api::contract::label;
use capstan_api::lineage::ROTATION_SUFFIX;
use capstan_api::meta::Meta;
use capstan_api::takeover::NUDGE;
use capstan_planner::observe::{self, Opaque};
use capstan_runtime::{Cache, CacheOptions, Key, Object, Operator, Queue};
use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use kube::api::{ApiResource, ListParams, ObjectMeta};
use parking_lot::Mutex;

use crate::objects::{Config, ControlPlane, Family, Replica, UPSTREAMS, config_name, control_plane_of};

/// The ends of the names of the Secrets whose content is read. The others hold bootstrap data, which is large.
const SECRET_SUFFIXES: [&str; 7] =
    ["-kubeconfig", "-ca", "-etcd", "-proxy", "-sa", "-apiserver-etcd-client", ROTATION_SUFFIX];
/// How long a change that only alters a report may wait for its pass. Core makes dozens as a machine comes or goes.
const REPORT_DELAY: Duration = Duration::from_secs(5);

/// The control planes that a controller works on.
#[derive(Clone, Copy, PartialEq)]
pub enum Charge {
    All(Family),
    /// Those that upstream's provider serves, and has been paused for.
    Canaries,
}

impl Charge {
    pub fn family(self) -> Family {
        match self {
            Self::All(family) => family,
            Self::Canaries => UPSTREAMS,
        }
    }
}

pub struct Stores {
    pub operator: Operator,
    pub charge: Charge,
    pub waker: Waker,
    pub control_planes: Cache<ControlPlane>,
    pub clusters: Cache<Cluster>,
    pub machines: Cache<Machine>,
    pub configs: Cache<Config>,
    pub secrets: Cache<Secret>,
    /// Infrastructure machines and their templates, each kind watched from when it is first met.
    opaque: Mutex<HashMap<ApiResource, Cache<Opaque>>>,
}

/// Asks for a pass over a Cluster's control plane.
#[derive(Clone)]
pub struct Waker {
    pub queue: Queue,
    family: Family,
    clusters: Cache<Cluster>,
}

impl Waker {
    pub fn wake(&self, cluster: &Key) {
        self.wake_after(cluster, Duration::ZERO);
    }

    fn wake_after(&self, cluster: &Key, delay: Duration) {
        let cluster = self.clusters.get(&cluster.namespace, &cluster.name);
        if let Some(key) = cluster.and_then(|cluster| control_plane_of(&cluster, self.family)) {
            self.queue.add_after(key, delay);
        }
    }

    /// Wakes when an object with a Cluster's label comes or goes, or changes in its metadata or where `differs` looks.
    /// Every pass calls etcd, so changes that no plan depends on should not start one.
    fn follow<K: Object>(&self, cache: &Cache<K>, differs: fn(&K, &K) -> bool) {
        let waker = self.clone();
        cache.on_change(move |old, new| {
            if old.zip(new).is_none_or(|(old, new)| metadata_differs(old, new) || differs(old, new)) {
                new.or(old).and_then(Key::cluster_of).iter().for_each(|cluster| waker.wake(cluster));
            }
        });
    }
}

impl Stores {
    pub async fn start(operator: &Operator, charge: Charge, control_planes: Cache<ControlPlane>) -> Self {
        let family = charge.family();
        let clusters: Cache<Cluster> = operator.cache();
        let mut of_machines = CacheOptions::labelled(label::CONTROL_PLANE);
        if !family.conventions().has_deprecated_status {
            of_machines = of_machines.trimmed(Machine::drop_deprecated_status);
        }
        let machines = operator.cache_with((), of_machines);
        let configs = operator.cache_with(family, CacheOptions::labelled(label::CONTROL_PLANE));
        let secrets = operator.cache_with((), CacheOptions::labelled(label::CLUSTER_NAME).trimmed(trim_secret));

        let waker = Waker { queue: Queue::default(), family, clusters: clusters.clone() };
        let queue = waker.queue.clone();
        clusters.on_change(move |old, new| {
            if old.zip(new).is_none_or(|(old, new)| cluster_differs(old, new)) {
                let control_planes = old.into_iter().chain(new).filter_map(|it| control_plane_of(it, family));
                control_planes.for_each(|key| queue.add(key));
            }
        });
        waker.follow(&machines, observe::bears_on_plan);
        let report_waker = waker.clone();
        machines.on_change(move |_, new| {
            new.and_then(Key::cluster_of).iter().for_each(|cluster| report_waker.wake_after(cluster, REPORT_DELAY));
        });
        waker.follow(&configs, |_, _| false);
        let secret_waker = waker.clone();
        secrets.on_change(move |old: Option<&Secret>, new| {
            let secret = new.or(old).filter(|secret| is_read(secret));
            secret.and_then(Key::cluster_of).iter().for_each(|cluster| secret_waker.wake(cluster));
        });

        // Configs are not awaited, so that a missing bootstrap provider shows in status. A miss there is checked live.
        tokio::join!(clusters.ready(), machines.ready(), secrets.ready());
        let operator = operator.clone();
        Self { operator, charge, waker, control_planes, clusters, machines, configs, secrets, opaque: Mutex::default() }
    }

    /// For kinds whose conversion has just passed from another provider to ours.
    pub async fn await_conversion(&self) {
        self.control_planes.await_conversion("v1beta1").await;
        self.configs.await_conversion("v1beta1").await;
    }

    pub async fn replicas(&self, machines: Vec<Arc<Machine>>) -> Result<Vec<Replica>> {
        let mut replicas = Vec::new();
        for machine in &machines {
            let reference = &machine.spec.infrastructure_ref;
            let cache = self.infrastructure_machines(&reference.api_group, &reference.kind).await?;
            let infrastructure = part_of(machine, &cache, &reference.name).await?;
            let config = match config_name(machine, self.charge.family()) {
                Some(name) => part_of(machine, &self.configs, name).await?,
                None => None,
            };
            replicas.push(Replica { machine: machine.clone(), config, infrastructure });
        }
        Ok(replicas)
    }

    pub async fn live_machines(&self, cluster: &Cluster) -> Result<Vec<Arc<Machine>>> {
        let machines = self.machines.list_live(cluster.ns(), &observe::selector(cluster.name())).await?;
        Ok(machines.into_iter().map(Arc::new).collect())
    }

    /// Workers matter only while a control plane is deleted, which is too rare to watch them all for.
    pub async fn count_workers(&self, cluster: &Cluster) -> Result<usize> {
        let client = &self.operator.client;
        let workers = ListParams::default().labels(&worker_selector(cluster));
        let machines = Api::<Machine>::namespaced(client.clone(), cluster.ns()).list_metadata(&workers).await?;
        let pools = match Api::<MachinePool>::namespaced(client.clone(), cluster.ns()).list_metadata(&workers).await {
            // Their CRD is optional.
            Err(kube::Error::Api(status)) if status.code == 404 => 0,
            pools => pools?.items.len(),
        };
        Ok(machines.items.len() + pools)
    }

    pub async fn infrastructure_machines(&self, group: &str, kind: &str) -> Result<Cache<Opaque>> {
        let options = CacheOptions::labelled(label::CONTROL_PLANE);
        self.opaque(group, kind, options, |cache| self.waker.follow(cache, |_, _| false)).await
    }

    pub async fn templates(&self, reference: &ObjectRef) -> Result<Cache<Opaque>> {
        let control_planes = self.control_planes.clone();
        let users = move |template: &Opaque| -> Vec<Key> {
            let uses = |control_plane: &&Arc<ControlPlane>| {
                control_plane.ns() == template.ns()
                    && control_plane.spec.machine_template.spec.infrastructure_ref.name == template.name()
            };
            control_planes.all().iter().filter(uses).map(|control_plane| Key::of(&**control_plane)).collect()
        };
        let follow = |cache: &Cache<Opaque>| self.waker.queue.follow(cache, users);
        self.opaque(&reference.api_group, &reference.kind, CacheOptions::default(), follow).await
    }

    async fn opaque(
        &self,
        group: &str,
        kind: &str,
        options: CacheOptions<Opaque>,
        follow: impl FnOnce(&Cache<Opaque>),
    ) -> Result<Cache<Opaque>> {
        let resource = self.operator.references.resource(group, kind).await?;
        let start = || {
            let cache = self.operator.cache_with(resource.clone(), options);
            follow(&cache);
            cache
        };
        Ok(self.opaque.lock().entry(resource.clone()).or_insert_with(start).clone())
    }
}

pub fn worker_selector(cluster: &Cluster) -> String {
    format!("{}={},!{}", label::CLUSTER_NAME, cluster.name(), label::CONTROL_PLANE)
}

/// The parts of a Machine that is being deleted go before it, so their absence is not worth a request.
async fn part_of<K: Object>(machine: &Machine, cache: &Cache<K>, name: &str) -> Result<Option<Arc<K>>> {
    if machine.is_deleting() { Ok(cache.get(machine.ns(), name)) } else { cache.get_or_fetch(machine.ns(), name).await }
}

fn metadata_differs<K: Object>(old: &K, new: &K) -> bool {
    let old = old.meta();
    let new = new.meta();
    old.generation != new.generation || old.labels != new.labels || !annotations(old).eq(annotations(new))
}

/// A nudge is our own echo of a pass.
fn annotations(metadata: &ObjectMeta) -> impl Iterator<Item = (&String, &String)> {
    metadata.annotations.iter().flatten().filter(|(key, _)| *key != NUDGE)
}

fn cluster_differs(old: &Cluster, new: &Cluster) -> bool {
    let progress = |cluster: &Cluster| (cluster.infrastructure_provisioned(), cluster.control_plane_initialized());
    // While it is deleted, its status is the only sign that workers have gone.
    new.is_deleting()
        || metadata_differs(old, new)
        || progress(old) != progress(new)
        || old.failure_domains() != new.failure_domains()
}

fn is_read(secret: &Secret) -> bool {
    SECRET_SUFFIXES.iter().any(|suffix| secret.name().ends_with(suffix))
}

fn trim_secret(secret: &mut Secret) {
    if !is_read(secret) {
        secret.data = None;
    }
}
