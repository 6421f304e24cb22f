//! The service controller: a load balancer for each Service of that type, repaired when it drifts.

mod execute;
pub mod plan;
mod selector;

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::{Context, Result};
use capstan_cloud::{Backend, ServiceRef, urgently};
use k8s_openapi::api::core::v1::Service;
use tokio::time::Instant;

use self::execute::Record;
use self::plan::{ServiceStep, as_target, health_check_port, is_ours, plan, wants_balancer};
use crate::backoff::{Failures, is_passing};
use crate::lookout::{Look, Lookout};
use crate::matching::{self, uid};
use crate::node_lane::awaits_instance;
use crate::{Cloud, Manager, Report};

/// After this long a pass starts on no further Service, so that it ends before its own deadline.
const TURN: Duration = Duration::from_secs(45);

#[derive(Default)]
pub struct ServiceController {
    /// New credentials or settings may mend what has failed, so all is tried again with a new backend.
    backend: Option<Weak<dyn Backend>>,
    lookout: Lookout,
    /// By Service UID.
    records: HashMap<String, Record>,
    sweep_due: Option<Instant>,
    sweep_failures: Failures,
}

impl ServiceController {
    pub async fn pass(&mut self, manager: &Manager, cloud: &Cloud, now: Instant) -> Result<Report> {
        let (watches, backend) = (&manager.watches, Arc::downgrade(&cloud.backend));
        if !self.backend.as_ref().is_some_and(|last| last.ptr_eq(&backend)) {
            *self = Self { backend: Some(backend), ..Self::default() };
        }
        if let Err(cause) = watches.services().health().and(watches.nodes.health()) {
            return Ok(Report::unwatched(format!("Services and Nodes: {cause}")));
        }
        let mut services = watches.services().all();
        services.retain(|service| is_ours(service));
        let (wanted, unwanted): (Vec<_>, Vec<_>) = services.iter().partition(|service| wants_balancer(service));

        // Deletions go first, since a new Service may ask for an old one's name or address. They need no instances.
        let mut report = Report::default();
        let mut due = self.sweep(&services, cloud, now, &mut report).await;
        let deletions = unwanted.into_iter().map(|service| (service, ServiceStep::Delete)).collect();
        due = self.execute(manager, cloud, deletions, now, &mut report).await.map_or(due, |next| next.min(due));
        if !wanted.is_empty() {
            due = due.min(self.ensure(manager, cloud, wanted, now, &mut report).await?);
        }
        Ok(Report { next: due.duration_since(now), ..report })
    }

    async fn ensure(
        &mut self,
        manager: &Manager,
        cloud: &Cloud,
        mut services: Vec<&Arc<Service>>,
        now: Instant,
        report: &mut Report,
    ) -> Result<Instant> {
        let nodes = manager.watches.nodes.all();
        let subjects = nodes.iter().filter_map(|node| Some(as_target(node)?.0.to_owned())).collect();
        let listing = match self.lookout.look(cloud, subjects, now).await.context("listing instances")? {
            Look::Seen(listing) => listing,
            Look::NotBefore(due) => return Ok(due),
        };
        let pairs = matching::pair(&nodes, &listing.instances, &cloud.provider_ids());
        let unsettled = pairs.iter().filter(|pair| awaits_instance(pair));
        let unsettled = unsettled.filter_map(|(node, _)| Some(as_target(node)?.0.to_owned())).collect();
        let list_due = self.lookout.keep_watch(unsettled, cloud.backend.pace(), now);

        let is_local = |service: &&Arc<Service>| health_check_port(service).is_some();
        let mut endpoints = None;
        if !cloud.backend.probes_node_health() && services.iter().any(is_local) {
            let cache = manager.watches.endpoints();
            if let Err(cause) = cache.health() {
                report.unwatched = Some(format!("EndpointSlices: {cause}"));
                services.retain(|service| !is_local(service));
            }
            endpoints = Some(cache.all());
        }
        let selector_key = cloud.backend.node_selector_annotation();
        let steps = services.into_iter().map(|it| (it, plan(it, &pairs, endpoints.as_deref(), selector_key)));
        let next = self.execute(manager, cloud, steps.collect(), now, report).await;
        Ok(next.map_or(list_due, |next| next.min(list_due)))
    }

    /// Takes the steps that are new or due, one at a time, and returns when the next is due.
    async fn execute(
        &mut self,
        manager: &Manager,
        cloud: &Cloud,
        mut steps: Vec<(&Arc<Service>, ServiceStep)>,
        now: Instant,
        report: &mut Report,
    ) -> Option<Instant> {
        // What a user is waiting for comes before repairs.
        steps.sort_by_key(|(service, step)| self.records.get(uid(&***service)).and_then(|record| record.due(step)));
        let (began, mut next) = (Instant::now(), Vec::new());
        for (service, step) in steps {
            let record = self.records.entry(uid(&**service).to_owned()).or_default();
            if record.due(&step).is_none_or(|due| due <= now) && began.elapsed() < TURN {
                report.errors.extend(record.execute(manager, &*cloud.backend, service, &step, now).await.err());
            }
            next.push(record.due(&step).unwrap_or(now));
        }
        next.into_iter().min()
    }

    /// Deletes the load balancers of Services that went without their cleanup, as when a finalizer is forced off.
    async fn sweep(&mut self, services: &[Arc<Service>], cloud: &Cloud, now: Instant, report: &mut Report) -> Instant {
        let live: BTreeSet<_> = services.iter().map(|service| uid(&**service)).collect();
        let gone = self.records.extract_if(|uid, _| !live.contains(uid.as_str()));
        let escaped = gone.filter(|(_, record)| !record.is_deleted()).count();
        if let Some(due) = self.sweep_due.filter(|due| now < *due && escaped == 0) {
            return due;
        }
        let deletions = async {
            let mut outcome = Ok(());
            for uid in cloud.backend.service_uids().await?.into_iter().filter(|uid| !live.contains(uid.as_str())) {
                tracing::info!(uid, "deleting the load balancer of a Service that no longer exists");
                let service = ServiceRef { uid, ..ServiceRef::default() };
                outcome = outcome.and(urgently(cloud.backend.delete_service(&service)).await);
            }
            outcome
        };
        let due = match deletions.await {
            Ok(()) => {
                self.sweep_failures = Failures::default();
                now + cloud.backend.pace().repair
            }
            Err(error) => {
                let due = self.sweep_failures.after(&error, now);
                if !is_passing(&error) {
                    report.errors.push(anyhow::Error::new(error).context("looking for unused load balancers"));
                }
                due
            }
        };
        *self.sweep_due.insert(due)
    }
}
