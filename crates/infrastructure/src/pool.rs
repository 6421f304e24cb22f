//! The CapstanMachinePool controller. It only makes and removes CapstanMachines: Cluster API's core gives each a
//! Machine, and the machine controller an instance.

mod execute;
mod launch;
mod observe;
mod plan;
mod revision;
mod status;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use capstan_api::capi::{Cluster, MachinePool};
use capstan_api::contract::{CORE_GROUP, annotation, label, label_value};
use capstan_api::infrastructure::CapstanMachinePool;
use capstan_api::meta::Meta;
use capstan_runtime::{Cache, Key, Next, Queue, Reconcile};
use kube::Resource;

pub use self::launch::as_launched;
use self::observe::Identity;
use self::plan::{Goal, PoolStep, Wait, plan};
use crate::fleet::Fleet;

const FINALIZER: &str = "capstan.cluster.x-k8s.io/machine-pool";
// Watching for new bootstrap data would take a cache of every Machine's Secret.
const POLL: Duration = Duration::from_secs(30);

struct Controller {
    fleet: Arc<Fleet>,
    pools: Cache<CapstanMachinePool>,
    machine_pools: Cache<MachinePool>,
}

pub async fn run(fleet: &Arc<Fleet>) -> Result<()> {
    let (pools, machine_pools) = (fleet.operator.cache(), fleet.operator.cache::<MachinePool>());
    let queue = Queue::default();
    queue.follow(&machine_pools, pool_key);
    let (of_machines, of_members) = (pools.clone(), pools.clone());
    queue.follow(&fleet.machines, move |machine| pools_of(&of_machines, machine));
    queue.follow(&fleet.capstan_machines, move |member| pools_of(&of_members, member));
    let (on_cluster, of_clusters) = (queue.clone(), pools.clone());
    fleet.clusters.on_change(move |old, new| {
        let view = |cluster: &Cluster| (cluster.spec.paused, cluster.infrastructure_provisioned());
        if let Some(cluster) = new.or(old).filter(|_| old.map(view) != new.map(view)) {
            let pools = of_clusters.in_cluster(cluster.ns(), cluster.name());
            pools.iter().for_each(|pool| on_cluster.add(Key::of(&**pool)));
        }
    });
    machine_pools.ready().await;
    let controller = Controller { fleet: fleet.clone(), pools: pools.clone(), machine_pools };
    fleet.operator.control(&pools, &queue, Arc::new(controller)).await
}

fn pool_key(machine_pool: &MachinePool) -> Option<Key> {
    let name = machine_pool.spec.template.spec.infrastructure_ref.name_if::<CapstanMachinePool>()?;
    Some(Key::new(machine_pool.ns(), name))
}

/// The pools that a Machine or CapstanMachine may belong to. Its label names their MachinePool.
fn pools_of(pools: &Cache<CapstanMachinePool>, member: &impl Resource) -> Vec<Key> {
    let Some((cluster, name)) = member.cluster_name().zip(member.label(label::POOL_NAME)) else { return Vec::new() };
    let is_named = |pool: &&Arc<CapstanMachinePool>| {
        pool.owner(CORE_GROUP, "MachinePool").is_some_and(|owner| label_value(&owner.name) == name)
    };
    pools.in_cluster(member.ns(), cluster).iter().filter(is_named).map(|pool| Key::of(&**pool)).collect()
}

impl Reconcile for Controller {
    type Object = CapstanMachinePool;

    async fn reconcile(&self, mut pool: Arc<CapstanMachinePool>) -> Result<Next> {
        let owner = pool.owner(CORE_GROUP, "MachinePool").map(|owner| owner.name.clone());
        let machine_pool = owner.as_ref().and_then(|name| self.machine_pools.get(pool.ns(), name));
        let family = pool.cluster_name().map(|name| self.fleet.family(pool.ns(), name)).unwrap_or_default();
        if family.pauses(&*pool) || machine_pool.iter().any(|owner| owner.annotation(annotation::PAUSED).is_some()) {
            return self.report_pause(&pool).await.map(|()| Next::OnChange);
        }
        // The members are the MachinePool's, so they pass to whichever pool it refers to.
        let is_superseded = machine_pool.as_ref().is_some_and(|owner| pool_key(owner) != Some(Key::of(&*pool)));
        let identity = owner.zip(pool.cluster_name()).map(|(owner, cluster)| Identity::new(pool.ns(), cluster, &owner));
        let Some(identity) = identity.filter(|_| !is_superseded) else {
            if pool.is_deleting() {
                self.pools.remove_finalizer(&pool, FINALIZER).await?;
            } else if is_superseded {
                self.report(&pool, &[], &PoolStep::Wait(Wait::Superseded), None).await?;
            }
            return Ok(Next::OnChange);
        };

        let goal = match &machine_pool {
            _ if pool.is_deleting() => Goal::Delete,
            None => return Ok(Next::OnChange),
            Some(owner) if owner.is_deleting() => Goal::Delete,
            Some(owner) => {
                pool = self.pools.add_finalizer(&pool, FINALIZER).await?;
                self.goal(&mut pool, owner, &family).await?
            }
        };
        let mut members = identity.members(&self.fleet);
        let mut step = plan(&goal, &members);
        if !matches!(step, PoolStep::Wait(_) | PoolStep::Settled) {
            // No cache shows a write whose reply was lost, or one by an operator that has since crashed.
            members = identity.live_members(&self.fleet).await?;
            step = plan(&goal, &members);
        }
        if step == PoolStep::Finish && pool.is_deleting() {
            return self.pools.remove_finalizer(&pool, FINALIZER).await.map(|()| Next::OnChange);
        }
        // Core makes no Machine until the status names the members' kind.
        pool = self.report(&pool, &members, &step, Some(&goal)).await?;
        if let Some(machine_pool) = &machine_pool {
            self.maintain(&pool, machine_pool, &members).await?;
        }
        self.execute(&pool, &identity, &members, step).await?;
        Ok(Next::After(POLL))
    }
}
