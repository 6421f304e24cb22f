//! CapstanRestore objects: their status, and the refusal of those that name no control plane of ours.

use std::sync::Arc;

use anyhow::Result;
use capstan_api::conditions::{self, Condition};
use capstan_api::contract::CORE_GROUP;
use capstan_api::control_plane::{
    CapstanRestore, RESTORE_COMPLETED as COMPLETED, RESTORE_OUTCOME, RESTORE_REFUSED as REFUSED,
};
use capstan_api::meta::Meta;
use capstan_planner::restore::Record;
use capstan_runtime::{Cache, Events, Key, Next, Operator, Queue, Reconcile, is_status_change, owners};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::DeleteParams;
use kube::{Api, Client, Resource};

use crate::objects::{self, ControlPlane, Family};
use crate::patch::annotate;

pub const VERIFYING: &str = "Verifying";

pub struct Requests {
    pub cache: Cache<CapstanRestore>,
    pub queue: Queue,
    /// That of `control_planes`. The other family's requests are another provider's.
    family: Family,
    control_planes: Cache<ControlPlane>,
    client: Client,
    events: Events,
}

impl Requests {
    /// A change to a request asks `control_plane_queue` for a pass.
    pub fn start(
        operator: &Operator,
        family: Family,
        control_planes: &Cache<ControlPlane>,
        control_plane_queue: &Queue,
    ) -> Self {
        let cache = operator.cache::<CapstanRestore>();
        let queue = Queue::default();
        let passes = control_plane_queue.clone();
        cache.on_change(move |old, new| {
            // The status is that pass's own report.
            if old.zip(new).is_some_and(|(old, new)| is_status_change(old, new)) {
                return;
            }
            for request in old.into_iter().chain(new) {
                passes.add(Key::new(request.ns(), &request.spec.control_plane.name));
            }
        });
        let requests = cache.clone();
        let orphans = queue.clone();
        control_planes.on_change(move |old, new| {
            if let (Some(gone), None) = (old, new) {
                open(&requests, gone).iter().for_each(|request| orphans.add(Key::of(&**request)));
            }
        });
        Self {
            cache,
            queue,
            family,
            control_planes: control_planes.clone(),
            client: operator.client.clone(),
            events: operator.events.clone(),
        }
    }

    /// Those for this very control plane that have not ended, oldest first.
    pub fn open(&self, control_plane: &ControlPlane) -> Vec<Arc<CapstanRestore>> {
        if control_plane.family == self.family { open(&self.cache, control_plane) } else { Vec::new() }
    }

    /// The one that a running restore was started for, unless it has ended or gone.
    pub fn of(&self, control_plane: &ControlPlane, record: &Record) -> Option<Arc<CapstanRestore>> {
        self.open(control_plane).into_iter().find(|request| request.metadata.uid.as_ref() == Some(&record.request))
    }

    /// Whether the API server has a request with this UID that has not ended.
    pub async fn has_open(&self, namespace: &str, uid: &str) -> Result<bool> {
        let live = self.cache.list_live(namespace, "").await?;
        Ok(live.iter().any(|it| it.metadata.uid.as_deref() == Some(uid) && !it.has_ended() && !it.is_deleting()))
    }

    pub async fn report(&self, request: &Arc<CapstanRestore>, phase: &str, message: &str) -> Result<()> {
        let set = |request: &mut CapstanRestore| {
            let generation = request.metadata.generation;
            let status = request.status.get_or_insert_default();
            let condition = Condition::new(COMPLETED, phase == COMPLETED, phase, message);
            conditions::set(&mut status.conditions, condition, generation, Timestamp::now());
        };
        self.cache.edit_status(request, set).await.map(drop)
    }

    /// Says why the control plane is not being worked on, and keeps the phase.
    pub async fn report_halt(&self, control_plane: &ControlPlane, why: &str) -> Result<()> {
        for request in self.open(control_plane) {
            let phase = request.progress().map_or(VERIFYING, |progress| &progress.reason);
            self.report(&request, phase, &format!("waiting: {why}")).await?;
        }
        Ok(())
    }

    pub async fn refuse(&self, request: &Arc<CapstanRestore>, why: &str) -> Result<()> {
        self.end(request, &format!("{REFUSED}: {why}")).await?;
        self.events.warning(&**request, REFUSED, why);
        Ok(())
    }

    pub async fn complete(&self, request: &Arc<CapstanRestore>) -> Result<()> {
        self.end(request, COMPLETED).await
    }

    /// Deletes the identity's Secret, if it was made for this request alone.
    pub async fn forget_identity(&self, request: &CapstanRestore) -> Result<()> {
        let Some(name) = &request.spec.identity_secret_name else { return Ok(()) };
        let secrets = Api::<Secret>::namespaced(self.client.clone(), request.ns());
        let owners = secrets.get_metadata_opt(name).await?.and_then(|secret| secret.metadata.owner_references);
        if owners.iter().flatten().any(|owner| Some(&owner.uid) == request.metadata.uid.as_ref()) {
            match secrets.delete(name, &DeleteParams::background()).await {
                Err(kube::Error::Api(status)) if status.code == 404 => {}
                deleted => drop(deleted?),
            }
        }
        Ok(())
    }

    /// Reports its end, or refuses it if it names no control plane of ours.
    async fn answer(&self, request: &Arc<CapstanRestore>) -> Result<()> {
        if let Some(outcome) = request.annotation(RESTORE_OUTCOME) {
            let (phase, message) = match outcome.strip_prefix(COMPLETED) {
                Some(_) => (COMPLETED, ""),
                None => (REFUSED, outcome.trim_start_matches(REFUSED).trim_start_matches(": ")),
            };
            self.forget_identity(request).await?;
            self.report(request, phase, message).await?;
            return Ok(());
        }
        let kind = ControlPlane::kind(&request.family()).into_owned();
        if request.family() != self.family {
            if !objects::is_served(&self.client, request.family()).await? {
                let provider = request.family().conventions().provider;
                let why = format!("spec.controlPlane.kind is {kind}, whose provider {provider} is not installed");
                self.refuse(request, &why).await?;
            }
            return Ok(());
        }
        let wanted = &request.spec.control_plane;
        let is_it = |control_plane: &ControlPlane| control_plane.metadata.uid.as_ref() == Some(&wanted.uid);
        if self.control_planes.get(request.ns(), &wanted.name).is_some_and(|it| is_it(&it)) {
            return Ok(());
        }
        let why = match self.control_planes.get_live(request.ns(), &wanted.name).await? {
            Some(control_plane) if is_it(&control_plane) => return Ok(()),
            Some(_) => format!("{kind} {} has another UID than spec.controlPlane.uid", wanted.name),
            None => format!("there is no {kind} {}", wanted.name),
        };
        self.refuse(request, &why).await?;
        Ok(())
    }

    /// So that it is deleted with the Cluster.
    async fn give_to_cluster(&self, request: &CapstanRestore) -> Result<()> {
        self.control_planes.ready().await;
        let control_plane = self.control_planes.get(request.ns(), &request.spec.control_plane.name);
        let control_plane = control_plane.filter(|it| it.family == request.family());
        let cluster = control_plane.and_then(|it| it.owner(CORE_GROUP, "Cluster").cloned());
        let Some((cluster, request)) = cluster.zip(self.cache.get(request.ns(), request.name())) else { return Ok(()) };
        let owner = OwnerReference { controller: None, block_owner_deletion: None, ..cluster };
        self.cache.edit_metadata(&request, |metadata| owners::set(metadata, owner)).await.map(drop)
    }

    /// The annotation is the record. Status follows from it, in this kind's own pass.
    async fn end(&self, request: &Arc<CapstanRestore>, outcome: &str) -> Result<()> {
        let current = self.cache.get(request.ns(), request.name()).filter(|it| it.metadata.uid == request.metadata.uid);
        let record = |it: &mut CapstanRestore| annotate(&mut it.metadata, RESTORE_OUTCOME, Some(outcome.to_owned()));
        self.cache.edit(current.as_ref().unwrap_or(request), record).await?;
        self.queue.add(Key::of(&**request));
        Ok(())
    }
}

impl Reconcile for Requests {
    type Object = CapstanRestore;

    async fn reconcile(&self, request: Arc<CapstanRestore>) -> Result<Next> {
        self.answer(&request).await?;
        // Last, since a restore must not wait for it.
        self.give_to_cluster(&request).await?;
        Ok(Next::OnChange)
    }
}

fn open(cache: &Cache<CapstanRestore>, control_plane: &ControlPlane) -> Vec<Arc<CapstanRestore>> {
    let mut requests = cache.all();
    requests.retain(|request| {
        let wanted = &request.spec.control_plane;
        request.ns() == control_plane.ns()
            && request.family() == control_plane.family
            && wanted.name == control_plane.name()
            && Some(&wanted.uid) == control_plane.metadata.uid.as_ref()
            && !request.has_ended()
            && !request.is_deleting()
    });
    requests.sort_by_key(|request| (request.metadata.creation_timestamp.clone(), request.name().to_owned()));
    requests
}
