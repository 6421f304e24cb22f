//! The CapstanMachine controller.

mod boot;
mod finder;
mod log_reads;
mod plan;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use capstan_api::capi::{AddressType, Cluster, Machine, MachineAddress};
use capstan_api::conditions::{self, READY};
use capstan_api::contract::label;
use capstan_api::infrastructure::{
    ABANDON_RESOURCES, CapstanCluster, CapstanMachine, CapstanMachineStatus, Initialization,
};
use capstan_api::meta::Meta;
use capstan_cloud::{Backend, Instance, InstanceRequest, urgently};
use capstan_runtime::{Key, Next, Queue, Reconcile, Unreadable};
use parking_lot::Mutex;
use serde_json::json;

use self::boot::UserData;
pub use self::boot::is_dead;
use self::finder::Finder;
use self::log_reads::LogReads;
use self::plan::{FINALIZER, MachineStep, Place, plan};
use crate::fleet::{Fleet, capstan_machine_key};
use crate::problem::{Problem, Reason, leftovers, set_conditions};
use crate::retries::{Retries, Revision};
use crate::sessions::api_server_port;

const RETRY: Duration = Duration::from_secs(10);
const BOOT_POLL: Duration = Duration::from_secs(3);

struct Controller {
    fleet: Arc<Fleet>,
    retries: Arc<Retries>,
    finder: Finder,
    /// When each instance was last repaired, and what its object was like then.
    repaired: Mutex<HashMap<Key, (Revision, Instant)>>,
    log_reads: LogReads,
}

pub async fn run(fleet: &Arc<Fleet>) -> Result<()> {
    let queue = Queue::default();
    // A pass costs calls to the backend, so only changes that can matter start one.
    let on_machine = queue.clone();
    fleet.machines.on_change(move |old, new| {
        let view = |machine: &Machine| {
            let node_is_ready = conditions::is_true(machine.conditions(), "NodeReady");
            (machine.spec.bootstrap.clone(), machine.spec.version.clone(), boot::has_node(machine), node_is_ready)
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
    let retries = Arc::new(Retries::default());
    let on_infrastructure = queue.clone();
    let machines = fleet.capstan_machines.clone();
    let failures = retries.clone();
    fleet.capstan_clusters.on_change(move |old, new| {
        let Some(cluster) = new.or(old).filter(|_| old.map(Revision::of) != new.map(Revision::of)) else { return };
        for machine in cluster.cluster_name().into_iter().flat_map(|name| machines.in_cluster(cluster.ns(), name)) {
            failures.forget(&Key::of(&*machine));
            on_infrastructure.add(Key::of(&*machine));
        }
    });
    let controller = Controller {
        fleet: fleet.clone(),
        retries,
        finder: Finder::default(),
        repaired: Mutex::default(),
        log_reads: LogReads::default(),
    };
    fleet.operator.control(&fleet.capstan_machines, &queue, Arc::new(controller)).await
}

impl Reconcile for Controller {
    type Object = CapstanMachine;

    async fn reconcile(&self, mut object: Arc<CapstanMachine>) -> Result<Next> {
        let machine = self.fleet.owner_of(&object);
        let machine = machine.map(|machine| crate::pool::as_launched(&object, machine));
        let cluster_name = machine.as_ref().map(|machine| machine.spec.cluster_name.as_str()).or(object.cluster_name());
        let family = cluster_name.map(|name| self.fleet.family(object.ns(), name)).unwrap_or_default();
        let mut status = object.status.clone().unwrap_or_default();
        let step = plan(&object, machine.as_deref(), &family);
        // Stays `None` unless an instance exists to be looked at again.
        let mut poll = None;
        let outcome = match &step {
            MachineStep::Ignore => return Ok(Next::OnChange),
            MachineStep::Pause => None,
            MachineStep::Wait(problem) => Some(Err(problem.clone().into())),
            MachineStep::Create(place) => Some(self.create(&mut object, place, &mut status).await),
            MachineStep::Watch(place) => Some(self.watch(&mut object, place, &mut status, &mut poll).await),
            MachineStep::Delete(infrastructure) => match urgently(self.delete(&object, *infrastructure)).await {
                Ok(()) => return self.finish(&object).await,
                Err(error) => Some(Err(error)),
            },
            MachineStep::Finish => return self.finish(&object).await,
        };
        let ready = match outcome {
            Some(Err(error)) => Some(Err(Problem::from_error(error)?)),
            outcome => outcome.map(|_| Ok(())),
        };
        let next = match (step, &ready) {
            (MachineStep::Wait(_), _) | (_, None) => Next::OnChange,
            (_, Some(Err(problem))) if [Reason::Booting, Reason::ComponentCrashing].contains(&problem.reason) => {
                Next::After(BOOT_POLL)
            }
            (MachineStep::Create(_) | MachineStep::Delete(_), Some(Err(problem))) => {
                Next::After(self.retries.failed(&*object, problem.reason))
            }
            _ => Next::After(poll.unwrap_or(RETRY)),
        };
        set_conditions(&self.fleet.operator.events, &*object, &mut status.conditions, ready.is_none(), ready.as_ref());
        self.fleet.capstan_machines.edit_status(&object, |object| object.status = Some(status)).await?;
        Ok(next)
    }

    fn needs(&self, _machine: &CapstanMachine, unreadable: &Unreadable) -> bool {
        crate::fleet::is_shared(unreadable)
    }

    fn forget(&self, key: &Key) {
        self.retries.forget(key);
        self.finder.forget(key);
        self.repaired.lock().remove(key);
        self.log_reads.forget(key);
    }
}

impl Controller {
    async fn create(
        &self,
        object: &mut Arc<CapstanMachine>,
        place: &Place<'_>,
        status: &mut CapstanMachineStatus,
    ) -> Result<()> {
        let UserData { value, ignition } = boot::user_data(&self.fleet, place.machine).await?;
        let (backend, wanted) = (self.fleet.sessions.get(place.infrastructure).await?.backend, object.clone());
        let request = InstanceRequest { user_data: &value, ignition, ..request(&wanted, place) };
        // Until this has passed there is no finalizer, so a machine that never reached its backend deletes freely.
        backend.check_instance(&request).await?;
        *object = self.fleet.capstan_machines.add_finalizer(object, FINALIZER).await?;
        let instance = backend.create_instance(&request).await?;
        self.finder.note_read(object);
        *object =
            self.fleet.capstan_machines.merge(object, json!({"spec": {"providerID": instance.provider_id}})).await?;
        self.fleet.operator.events.normal(&**object, "Created", format!("Started {}", instance.provider_id));
        self.repaired.lock().insert(Key::of(&**object), (Revision::of(&**object), Instant::now()));
        record(&instance, status);
        Err(boot::booting(&instance).into())
    }

    async fn watch(
        &self,
        object: &mut Arc<CapstanMachine>,
        place: &Place<'_>,
        status: &mut CapstanMachineStatus,
        poll: &mut Option<Duration>,
    ) -> Result<()> {
        *object = self.fleet.capstan_machines.add_finalizer(object, FINALIZER).await?;
        let last = self.repaired.lock().get(&Key::of(&**object)).cloned();
        let is_edited = last.as_ref().is_some_and(|(revision, _)| *revision != Revision::of(&**object));
        let reading = async {
            let session = self.fleet.sessions.get(place.infrastructure).await?;
            *poll = Some(session.backend.pace().instances);
            anyhow::Ok((self.finder.find(&session, object, place.machine, is_edited).await?, session.backend))
        };
        let (instance, backend) = match reading.await {
            // The CapstanCluster reports this. Making Machines unavailable over it would hasten their removal.
            Err(error) if conditions::is_true(&status.conditions, READY) => {
                tracing::debug!("{error:#}");
                return Ok(());
            }
            reading => reading?,
        };
        let instance = instance.ok_or_else(|| boot::gone(object))?;
        record(&instance, status);
        if is_edited || last.is_none_or(|(_, at)| at.elapsed() >= backend.pace().repair) {
            self.repair(&*backend, object, place, &instance).await;
        }
        boot::follow(&self.fleet, &*backend, object, place.machine, &instance, &self.log_reads).await
    }

    /// A failure is only an event: the machine works, or its Node will show that it does not.
    async fn repair(&self, backend: &dyn Backend, object: &CapstanMachine, place: &Place<'_>, instance: &Instance) {
        self.repaired.lock().insert(Key::of(object), (Revision::of(object), Instant::now()));
        if let Err(error) = backend.repair_instance(&request(object, place), instance).await {
            self.fleet.operator.events.warning(object, "RepairFailed", error.message);
        }
    }

    async fn delete(&self, object: &CapstanMachine, infrastructure: Option<&CapstanCluster>) -> Result<()> {
        let deletion = async {
            let missing =
                || Problem::new(Reason::WaitingForCluster, "its CapstanCluster, which names the credentials, is gone");
            let session = self.fleet.sessions.get(infrastructure.ok_or_else(missing)?).await?;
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
        self.fleet.operator.events.warning(object, "ResourcesAbandoned", format!("Leaving {leftovers}: {problem}"));
        Ok(())
    }

    async fn finish(&self, object: &Arc<CapstanMachine>) -> Result<Next> {
        self.fleet.capstan_machines.remove_finalizer(object, FINALIZER).await.map(|()| Next::OnChange)
    }
}

/// A request without user data.
fn request<'a>(object: &'a CapstanMachine, Place { cluster, machine, .. }: &Place<'a>) -> InstanceRequest<'a> {
    let group = [label::DEPLOYMENT_NAME, label::POOL_NAME].iter().find_map(|key| machine.label(key));
    InstanceRequest {
        machine: object.name(),
        spec: &object.spec,
        kubernetes_version: machine.spec.version.as_ref().and_then(|version| version.parse().ok()),
        control_plane: machine.is_control_plane(),
        api_server_port: api_server_port(cluster),
        cluster_addresses: cluster_addresses(cluster),
        group: if machine.is_control_plane() { Some("control-plane") } else { group },
        failure_domain: machine.spec.failure_domain.as_deref(),
        user_data: &[],
        ignition: false,
    }
}

fn cluster_addresses(cluster: &Cluster) -> Vec<String> {
    let network = &cluster.spec.cluster_network;
    let domain = network.service_domain.as_deref().unwrap_or("cluster.local");
    let mut addresses = vec![".svc".to_owned(), format!(".{domain}")];
    addresses.extend(network.pods.cidr_blocks.iter().cloned());
    addresses.extend(network.services.cidr_blocks.iter().cloned());
    addresses.extend(cluster.endpoint().map(|endpoint| endpoint.host.clone()));
    addresses
}

fn record(instance: &Instance, status: &mut CapstanMachineStatus) {
    status.initialization = Some(Initialization { provisioned: true });
    let internal = instance.internal_ip.iter().map(|address| (AddressType::InternalIP, address.to_string()));
    let external = instance.external_ips.iter().map(|address| (AddressType::ExternalIP, address.to_string()));
    let resolvable = instance.internal_dns.clone().map(|name| (AddressType::InternalDNS, name));
    let addresses =
        internal.chain(external).chain(resolvable).chain([(AddressType::Hostname, instance.hostname.clone())]);
    status.addresses = addresses.map(|(type_, address)| MachineAddress { type_, address }).collect();
    status.failure_domain.clone_from(&instance.failure_domain);
    status.resources.clone_from(&instance.resources);
}
