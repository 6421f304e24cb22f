//! The CapstanCluster controller.

mod plan;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use capstan_api::capi::{Cluster, FailureDomain};
use capstan_api::infrastructure::{ABANDON_RESOURCES, CapstanCluster, CloudResource, HAS_RESOURCES, Initialization};
use capstan_api::meta::Meta;
use capstan_runtime::{Key, Next, Queue, Reconcile};
use serde_json::json;

use self::plan::{FINALIZER, RESOURCES_DELETED, Step, cluster_id, plan};
use crate::credentials;
use crate::fleet::{Fleet, infrastructure_key};
use crate::problem::{Problem, leftovers, set_conditions};

// A backend cannot be watched.
const POLL: Duration = Duration::from_secs(30);
const RETRY: Duration = Duration::from_secs(5);

struct Controller(Arc<Fleet>);

pub async fn run(fleet: &Arc<Fleet>) -> Result<()> {
    let queue = Queue::default();
    let wake = {
        let (fleet, queue) = (fleet.clone(), queue.clone());
        move |namespace: &str, cluster: Option<&str>| {
            if let Some(infrastructure) = cluster.and_then(|name| fleet.family(namespace, name).infrastructure) {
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
            on_machine(machine.ns(), machine.cluster_name());
        }
    });
    fleet.capstan_machines.on_change(move |old, new| {
        let differs = old.is_some_and(|old| new.is_none_or(|new| old.spec.provider_id != new.spec.provider_id));
        if let Some(machine) = new.or(old).filter(|_| differs) {
            wake(machine.ns(), machine.cluster_name());
        }
    });
    fleet.operator.control(&fleet.capstan_clusters, &queue, Arc::new(Controller(fleet.clone()))).await
}

impl Reconcile for Controller {
    type Object = CapstanCluster;

    async fn reconcile(&self, mut object: Arc<CapstanCluster>) -> Result<Next> {
        let family = self.0.family_of(&object);
        let machines =
            object.cluster_name().map_or(0, |name| self.0.capstan_machines.in_cluster(object.ns(), name).len());
        let outcome = match plan(&object, &family, machines) {
            Step::Ignore => return Ok(Next::OnChange),
            Step::Pause => return self.report(&object, None).await.map(|()| Next::OnChange),
            Step::Wait(problem) => Err(problem.into()),
            Step::Provision(cluster) => self.provision(&mut object, &cluster).await,
            Step::DeleteResources => match self.delete_resources(&object).await {
                Ok(()) => return Ok(Next::OnChange),
                Err(error) => Err(error),
            },
            Step::Finish { release_credentials } => {
                if release_credentials {
                    credentials::release(&self.0.operator.client, &object).await?;
                }
                return self.0.capstan_clusters.remove_finalizer(&object, FINALIZER).await.map(|()| Next::OnChange);
            }
        };
        let (outcome, delay) = match outcome {
            Ok((resources, delay)) => (Ok(resources), delay),
            Err(error) => (Err(Problem::from_error(error)?), RETRY),
        };
        self.report(&object, Some(outcome)).await?;
        Ok(Next::After(delay))
    }

    fn forget(&self, key: &Key) {
        self.0.sessions.forget(key);
    }
}

impl Controller {
    /// Returns what exists, and when to look again.
    async fn provision(
        &self,
        object: &mut Arc<CapstanCluster>,
        cluster: &Cluster,
    ) -> Result<(Vec<CloudResource>, Duration)> {
        let Fleet { capstan_clusters: cache, sessions, operator, .. } = &*self.0;
        let identify = |object: &mut CapstanCluster| {
            object.spec.cluster_id.get_or_insert_with(|| cluster_id(cluster.name(), rand::random()));
            if !object.has_finalizer(FINALIZER) {
                object.metadata.finalizers.get_or_insert_default().push(FINALIZER.to_owned());
            }
        };
        *object = cache.edit(object, identify).await?;

        let session = sessions.get(object).await?;
        if !object.may_have_resources() {
            session.backend.check_cluster().await?;
        }
        credentials::hold(&operator.client, object).await?;
        let mark = |object: &mut CapstanCluster| {
            object.metadata.annotations.get_or_insert_default().insert(HAS_RESOURCES.to_owned(), "true".to_owned());
        };
        *object = cache.edit(object, mark).await?;

        let made = session.backend.ensure_cluster(object.spec.control_plane_endpoint.as_ref()).await?;
        let lingering = session.sync_endpoint(&self.0, cluster).await?;
        *object = cache.edit(object, |object| object.spec.control_plane_endpoint = Some(made.endpoint)).await?;
        let awaits_successor = !lingering.is_empty() && self.0.has_lasting_control_plane(cluster.ns(), cluster.name());
        Ok((made.resources, if awaits_successor { RETRY } else { POLL }))
    }

    async fn delete_resources(&self, object: &CapstanCluster) -> Result<()> {
        let deletion = async { anyhow::Ok(self.0.sessions.get(object).await?.backend.delete_cluster().await?) };
        if let Err(error) = deletion.await {
            let problem = Problem::from_error(error)?;
            let id = object.spec.cluster_id.as_deref().unwrap_or_default();
            let resources = object.status.as_ref().map_or(&[][..], |status| &status.resources);
            let leftovers = leftovers(resources, &format!("whatever carries the cluster ID {id}"));
            if object.annotation(ABANDON_RESOURCES).is_none() {
                return Err(problem.blocking_deletion(&leftovers).into());
            }
            self.0.operator.events.warning(object, "ResourcesAbandoned", format!("Leaving {leftovers}: {problem}"));
        }
        let record = json!({"metadata": {"annotations": {RESOURCES_DELETED: "true"}}});
        self.0.capstan_clusters.merge(object, record).await.map(drop)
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
        set_conditions(&self.0.operator.events, &**object, &mut status.conditions, ready.is_none(), ready.as_ref());
        self.0.capstan_clusters.edit_status(object, |object| object.status = Some(status)).await.map(drop)
    }
}
