//! The CapstanCluster controller.

mod external;
mod ip_families;
mod plan;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use capstan_api::capi::{Cluster, FailureDomain};
use capstan_api::conditions::{READY, is_true};
use capstan_api::infrastructure::{
    ABANDON_RESOURCES, CapstanCluster, CloudResource, HAS_RESOURCES, Initialization, parse_ranges,
};
use capstan_api::meta::Meta;
use capstan_cloud::{ClusterRequest, ClusterResources, urgently};
use capstan_runtime::{Key, Next, Queue, Reconcile, Unreadable};
use parking_lot::Mutex;
use serde_json::json;

pub use self::plan::SERVICES_FINALIZER;
use self::plan::{ClusterStep, FINALIZER, RESOURCES_DELETED, cluster_id, plan, published_endpoint};
use crate::credentials;
use crate::fleet::{Fleet, infrastructure_key};
use crate::problem::{Problem, leftovers, set_conditions};
use crate::retries::{Retries, Revision};
use crate::sessions::api_server_port;

const RETRY: Duration = Duration::from_secs(5);

struct Controller {
    fleet: Arc<Fleet>,
    retries: Retries,
    /// When each cluster's resources were last found in order. Checking them takes many calls.
    ensured: Mutex<HashMap<Key, (Revision, Instant)>>,
}

pub async fn run(fleet: &Arc<Fleet>) -> Result<()> {
    let queue = Queue::default();
    let wake = {
        let (fleet, queue) = (fleet.clone(), queue.clone());
        move |namespace: &str, cluster: Option<&str>, control_plane: bool| {
            let infrastructure = cluster.and_then(|name| fleet.family(namespace, name).infrastructure);
            if let Some(infrastructure) = infrastructure.filter(|it| control_plane || it.is_deleting()) {
                queue.add(Key::of(&*infrastructure));
            }
        }
    };
    // A pass costs calls to the backend, so changes that are only of status start none.
    let on_cluster = queue.clone();
    fleet.clusters.on_change(move |old, new| {
        if old.map(|old| &old.spec) != new.map(|new| &new.spec) {
            new.or(old).and_then(infrastructure_key).into_iter().for_each(|key| on_cluster.add(key));
        }
    });
    let on_machine = wake.clone();
    fleet.machines.on_change(move |old, new| {
        let is_newly_deleted = new.is_some_and(Meta::is_deleting) && !old.is_some_and(Meta::is_deleting);
        if let Some(machine) = new.filter(|machine| is_newly_deleted && machine.is_control_plane()) {
            on_machine(machine.ns(), machine.cluster_name(), true);
        }
    });
    let known = fleet.clone();
    fleet.capstan_machines.on_change(move |old, new| {
        let differs = old.is_some_and(|old| new.is_none_or(|new| old.spec.provider_id != new.spec.provider_id));
        if let Some(machine) = new.or(old).filter(|_| differs) {
            // A worker matters only to a deletion, which waits for the last one.
            wake(machine.ns(), machine.cluster_name(), known.is_of_control_plane(machine));
        }
    });
    let controller = Controller { fleet: fleet.clone(), retries: Retries::default(), ensured: Mutex::default() };
    fleet.operator.control(&fleet.capstan_clusters, &queue, Arc::new(controller)).await
}

impl Reconcile for Controller {
    type Object = CapstanCluster;

    async fn reconcile(&self, mut object: Arc<CapstanCluster>) -> Result<Next> {
        let family = self.fleet.family_of(&object);
        let machines =
            object.cluster_name().map_or(0, |name| self.fleet.capstan_machines.in_cluster(object.ns(), name).len());
        let step = plan(&object, &family, machines);
        let calls_backend = matches!(step, ClusterStep::Provision(_) | ClusterStep::DeleteResources);
        let outcome = match step {
            ClusterStep::Ignore => return Ok(Next::OnChange),
            ClusterStep::Pause => return self.report(&object, None).await.map(|()| Next::OnChange),
            ClusterStep::HoldForServices => return external::hold(&self.fleet, &object).await,
            ClusterStep::DeleteServices => return urgently(external::release(&self.fleet, &object, &family)).await,
            ClusterStep::Wait(problem) => Err(problem.into()),
            ClusterStep::Provision(cluster) => self.provision(&mut object, &cluster).await,
            ClusterStep::DeleteResources => match urgently(self.delete_resources(&object)).await {
                Ok(()) => return Ok(Next::OnChange),
                Err(error) => Err(error),
            },
            ClusterStep::Finish { release_credentials } => {
                if release_credentials {
                    credentials::release(&self.fleet.operator.client, &object).await?;
                }
                return self.fleet.capstan_clusters.remove_finalizer(&object, FINALIZER).await.map(|()| Next::OnChange);
            }
        };
        let (outcome, delay) = match outcome {
            Ok((resources, delay)) => {
                self.retries.forget(&Key::of(&*object));
                (Ok(resources), delay)
            }
            Err(error) => {
                let problem = Problem::from_error(error)?;
                let delay = if calls_backend { self.retries.failed(&*object, problem.reason) } else { RETRY };
                (Err(problem), delay)
            }
        };
        self.report(&object, Some(outcome)).await?;
        Ok(Next::After(delay))
    }

    /// A deletion waits for every machine.
    fn needs(&self, object: &CapstanCluster, unreadable: &Unreadable) -> bool {
        object.is_deleting() || crate::fleet::is_shared(unreadable)
    }

    fn forget(&self, key: &Key) {
        self.fleet.sessions.forget(key);
        self.retries.forget(key);
        self.ensured.lock().remove(key);
    }
}

impl Controller {
    /// Returns what exists, and when to look again.
    async fn provision(
        &self,
        object: &mut Arc<CapstanCluster>,
        cluster: &Cluster,
    ) -> Result<(Vec<CloudResource>, Duration)> {
        let Fleet { capstan_clusters: cache, sessions, operator, .. } = &*self.fleet;
        let identify = |object: &mut CapstanCluster| {
            object.spec.cluster_id.get_or_insert_with(|| cluster_id(cluster.name(), rand::random()));
            if !object.has_finalizer(FINALIZER) {
                object.metadata.finalizers.get_or_insert_default().push(FINALIZER.to_owned());
            }
        };
        *object = cache.edit(object, identify).await?;

        let session = sessions.get(object).await?;
        let (key, pace, has_balancer) = (Key::of(&**object), session.backend.pace(), object.spec.has_load_balancer());
        let published = published_endpoint(object, cluster)?;
        let pod_ranges = parse_ranges(&cluster.spec.cluster_network.pods.cidr_blocks);
        let request = ClusterRequest {
            published: published.as_ref(),
            api_server_port: api_server_port(cluster),
            pod_ranges: &pod_ranges,
        };
        if !object.may_have_resources() {
            session.backend.check_cluster(&request).await?;
        }
        credentials::hold(&operator.client, object).await?;
        let mark = |object: &mut CapstanCluster| {
            object.metadata.annotations.get_or_insert_default().insert(HAS_RESOURCES.to_owned(), "true".to_owned());
        };
        *object = cache.edit(object, mark).await?;

        let sync = async || match has_balancer {
            true => session.sync_endpoint(&self.fleet, cluster).await,
            false => Ok(Default::default()),
        };
        let last = self.ensured.lock().remove(&key);
        let last = last.filter(|(revision, at)| *revision == Revision::of(&**object) && at.elapsed() < pace.repair);
        let recorded = object.status.as_ref().filter(|status| is_true(&status.conditions, READY));
        let (resources, at) = match last.zip(recorded) {
            Some(((_, at), status)) => (status.resources.clone(), at),
            None => {
                let made = session.backend.ensure_cluster(&request).await;
                if made.is_err() && published.is_some() {
                    // A rule that cannot be repaired must not keep a new API server from its traffic.
                    sync().await.inspect_err(|error| tracing::debug!("{error:#}")).ok();
                }
                let ClusterResources { endpoint, resources } = made?;
                let endpoint = endpoint.or(published);
                *object = cache.edit(object, |object| object.spec.control_plane_endpoint = endpoint).await?;
                (resources, Instant::now())
            }
        };
        let lingering = sync().await?;
        self.ensured.lock().insert(key, (Revision::of(&**object), at));
        let awaits_successor =
            !lingering.is_empty() && self.fleet.has_lasting_control_plane(cluster.ns(), cluster.name());
        Ok((resources, if awaits_successor { RETRY } else { pace.repair.saturating_sub(at.elapsed()) }))
    }

    async fn delete_resources(&self, object: &CapstanCluster) -> Result<()> {
        let deletion = async {
            let session = self.fleet.sessions.get(object).await?;
            let _turn = session.services_turn.lock().await;
            anyhow::Ok(session.backend.delete_cluster().await?)
        };
        if let Err(error) = deletion.await {
            let problem = Problem::from_error(error)?;
            let id = object.spec.cluster_id.as_deref().unwrap_or_default();
            let resources = object.status.as_ref().map_or(&[][..], |status| &status.resources);
            let leftovers = leftovers(resources, &format!("whatever carries the cluster ID {id}"));
            if object.annotation(ABANDON_RESOURCES).is_none() {
                return Err(problem.blocking_deletion(&leftovers).into());
            }
            self.fleet.operator.events.warning(object, "ResourcesAbandoned", format!("Leaving {leftovers}: {problem}"));
        }
        let record = json!({"metadata": {"annotations": {RESOURCES_DELETED: "true"}}});
        self.fleet.capstan_clusters.merge(object, record).await.map(drop)
    }

    /// `outcome` is `None` while paused.
    async fn report(
        &self,
        object: &Arc<CapstanCluster>,
        outcome: Option<Result<Vec<CloudResource>, Problem>>,
    ) -> Result<()> {
        let mut status = object.status.clone().unwrap_or_default();
        let ready = outcome.map(|outcome| {
            status.resources = outcome?;
            status.initialization = Some(Initialization { provisioned: true });
            let offer = |domain: &FailureDomain| FailureDomain {
                control_plane: domain.control_plane.or(Some(true)),
                ..domain.clone()
            };
            status.failure_domains = object.spec.failure_domains.iter().flatten().map(offer).collect();
            Ok(())
        });
        set_conditions(&self.fleet.operator.events, &**object, &mut status.conditions, ready.is_none(), ready.as_ref());
        self.fleet.capstan_clusters.edit_status(object, |object| object.status = Some(status)).await.map(drop)
    }
}
