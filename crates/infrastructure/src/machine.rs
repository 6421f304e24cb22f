//! The CapstanMachine controller.

mod boot;
mod plan;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use capstan_api::capi::{AddressType, Cluster, Machine, MachineAddress};
use capstan_api::conditions::{self, READY};
use capstan_api::infrastructure::{
    ABANDON_RESOURCES, CapstanCluster, CapstanMachine, CapstanMachineStatus, Initialization,
};
use capstan_api::meta::Meta;
use capstan_cloud::{Instance, InstanceRequest};
use capstan_runtime::{Key, Next, Queue, Reconcile};
use serde_json::json;

pub use self::boot::is_dead;
use self::plan::{FINALIZER, Step, plan};
use crate::fleet::{Fleet, capstan_machine_key, owner_key};
use crate::problem::{Problem, leftovers, set_conditions};

// A backend cannot be watched.
const POLL: Duration = Duration::from_secs(30);
const RETRY: Duration = Duration::from_secs(10);
const BOOT_POLL: Duration = Duration::from_secs(3);

struct Controller(Arc<Fleet>);

pub async fn run(fleet: &Arc<Fleet>) -> Result<()> {
    let queue = Queue::default();
    // A pass costs calls to the backend, so only changes that can matter start one.
    let on_machine = queue.clone();
    fleet.machines.on_change(move |old, new| {
        let view = |machine: &Machine| {
            let node_is_ready = conditions::is_true(machine.conditions(), "NodeReady");
            (machine.spec.bootstrap.clone(), machine.spec.version.clone(), node_is_ready)
        };
        if old.map(view) != new.map(view) {
            new.or(old).and_then(capstan_machine_key).into_iter().for_each(|key| on_machine.add(key));
        }
    });
    let (on_cluster, machines) = (queue.clone(), fleet.capstan_machines.clone());
    fleet.clusters.on_change(move |old, new| {
        let view = |cluster: &Cluster| (cluster.spec.paused, cluster.infrastructure_provisioned());
        if let Some(cluster) = new.or(old).filter(|_| old.map(view) != new.map(view)) {
            machines.in_cluster(cluster.ns(), cluster.name()).iter().for_each(|one| on_cluster.add(Key::of(&**one)));
        }
    });
    let machines = fleet.capstan_machines.clone();
    queue.follow(&fleet.capstan_clusters, move |cluster| {
        let members = cluster.cluster_name().map(|name| machines.in_cluster(cluster.ns(), name));
        members.into_iter().flatten().map(|machine| Key::of(&*machine))
    });
    fleet.operator.control(&fleet.capstan_machines, &queue, Arc::new(Controller(fleet.clone()))).await
}

impl Reconcile for Controller {
    type Object = CapstanMachine;

    async fn reconcile(&self, mut object: Arc<CapstanMachine>) -> Result<Next> {
        let machine = owner_key(&*object, "Machine").and_then(|key| self.0.machines.get(&key.namespace, &key.name));
        let cluster_name = machine.as_ref().map(|machine| machine.spec.cluster_name.as_str()).or(object.cluster_name());
        let family = cluster_name.map(|name| self.0.family(object.ns(), name)).unwrap_or_default();
        let mut status = object.status.clone().unwrap_or_default();
        let step = plan(&object, machine.as_deref(), &family);
        let outcome = match &step {
            Step::Ignore => return Ok(Next::OnChange),
            Step::Pause => None,
            Step::Wait(problem) => Some(Err(problem.clone().into())),
            Step::Create(infrastructure, machine) => {
                Some(self.create(&mut object, infrastructure, machine, &mut status).await)
            }
            Step::Watch(infrastructure, machine) => {
                Some(self.watch(&mut object, infrastructure, machine, &mut status).await)
            }
            Step::Delete(infrastructure) => match self.delete(&object, *infrastructure).await {
                Ok(()) => return self.finish(&object).await,
                Err(error) => Some(Err(error)),
            },
            Step::Finish => return self.finish(&object).await,
        };
        let ready = match outcome {
            Some(Err(error)) => Some(Err(Problem::from_error(error)?)),
            outcome => outcome.map(|_| Ok(())),
        };
        set_conditions(&self.0.operator.events, &*object, &mut status.conditions, ready.is_none(), ready.as_ref());
        self.0.capstan_machines.edit_status(&object, |object| object.status = Some(status)).await?;
        Ok(match (step, ready) {
            (Step::Wait(_), _) | (_, None) => Next::OnChange,
            (_, Some(Ok(()))) => Next::After(POLL),
            (_, Some(Err(problem))) => Next::After(if problem.reason == boot::BOOTING { BOOT_POLL } else { RETRY }),
        })
    }
}

impl Controller {
    async fn create(
        &self,
        object: &mut Arc<CapstanMachine>,
        infrastructure: &CapstanCluster,
        machine: &Machine,
        status: &mut CapstanMachineStatus,
    ) -> Result<()> {
        let user_data = boot::user_data(&self.0, machine).await?;
        let (backend, wanted) = (self.0.sessions.get(infrastructure).await?.backend, object.clone());
        let request = InstanceRequest {
            machine: wanted.name(),
            spec: &wanted.spec,
            kubernetes_version: machine.spec.version.as_ref().and_then(|version| version.parse().ok()),
            control_plane: machine.is_control_plane(),
            failure_domain: machine.spec.failure_domain.as_deref(),
        };
        // Until this has passed there is no finalizer, so a machine that never reached its backend deletes freely.
        backend.check_instance(&request).await?;
        *object = self.0.capstan_machines.add_finalizer(object, FINALIZER).await?;
        let instance = backend.create_instance(&request, &user_data).await?;
        *object = self.0.capstan_machines.merge(object, json!({"spec": {"providerID": instance.provider_id}})).await?;
        self.0.operator.events.normal(&**object, "Created", format!("Started {}", instance.provider_id));
        record(&instance, status);
        Err(boot::booting().into())
    }

    async fn watch(
        &self,
        object: &mut Arc<CapstanMachine>,
        infrastructure: &CapstanCluster,
        machine: &Machine,
        status: &mut CapstanMachineStatus,
    ) -> Result<()> {
        *object = self.0.capstan_machines.add_finalizer(object, FINALIZER).await?;
        let reading = async {
            let backend = self.0.sessions.get(infrastructure).await?.backend;
            anyhow::Ok((backend.instance(object.name()).await?, backend))
        };
        let (instance, backend) = match reading.await {
            // The CapstanCluster reports this. Making Machines unavailable over it would hasten their removal.
            Err(error) if conditions::is_true(&status.conditions, READY) => {
                tracing::debug!("{error:#}");
                return Ok(());
            }
            reading => reading?,
        };
        let instance = instance.filter(|instance| object.spec.provider_id.as_ref() == Some(&instance.provider_id));
        let instance = instance.ok_or_else(|| boot::gone(object))?;
        record(&instance, status);
        boot::follow(&self.0, &*backend, object, machine, &instance).await
    }

    async fn delete(&self, object: &CapstanMachine, infrastructure: Option<&CapstanCluster>) -> Result<()> {
        let deletion = async {
            let missing =
                || Problem::new("WaitingForCluster", "its CapstanCluster, which names the credentials, is gone");
            let session = self.0.sessions.get(infrastructure.ok_or_else(missing)?).await?;
            anyhow::Ok(session.backend.delete_instance(object.name()).await?)
        };
        let Err(error) = deletion.await else { return Ok(()) };
        let problem = Problem::from_error(error)?;
        let leftovers = leftovers(object.status.as_ref().map_or(&[], |status| &status.resources), "its instance");
        let abandons =
            object.annotation(ABANDON_RESOURCES).or(infrastructure.and_then(|it| it.annotation(ABANDON_RESOURCES)));
        if abandons.is_none() {
            return Err(problem.blocking_deletion(&leftovers).into());
        }
        self.0.operator.events.warning(object, "ResourcesAbandoned", format!("Leaving {leftovers}: {problem}"));
        Ok(())
    }

    async fn finish(&self, object: &Arc<CapstanMachine>) -> Result<Next> {
        self.0.capstan_machines.remove_finalizer(object, FINALIZER).await.map(|()| Next::OnChange)
    }
}

fn record(instance: &Instance, status: &mut CapstanMachineStatus) {
    status.initialization = Some(Initialization { provisioned: true });
    status.addresses = vec![
        MachineAddress { type_: AddressType::InternalIP, address: instance.internal_ip.to_string() },
        MachineAddress { type_: AddressType::Hostname, address: instance.hostname.clone() },
    ];
    status.failure_domain.clone_from(&instance.failure_domain);
    status.resources.clone_from(&instance.resources);
}
