//! Carries out one Service's step, and tells its users how that went.

use std::sync::Arc;

use anyhow::Result;
use capstan_cloud::{Backend, Balancer, Error, ErrorKind, Ingress, urgently};
use capstan_runtime::Events;
use k8s_openapi::api::core::v1::Service;
use tokio::time::Instant;

use super::plan::{FINALIZER, ServiceStep, Settings, Targets, reference, set_ingress};
use crate::Manager;
use crate::backoff::{Failures, is_passing};

/// What has been done for one Service.
#[derive(Default)]
pub struct Record {
    /// The step last tried, and when to repeat it.
    tried: Option<(ServiceStep, Instant)>,
    /// The step that last succeeded.
    done: Option<ServiceStep>,
    failures: Failures,
    warnings: Vec<String>,
}

impl Record {
    /// `None` if the step is new.
    pub fn due(&self, step: &ServiceStep) -> Option<Instant> {
        self.tried.as_ref().filter(|(tried, _)| tried == step).map(|(_, due)| *due)
    }

    pub fn is_deleted(&self) -> bool {
        self.done == Some(ServiceStep::Delete)
    }

    /// The cloud's failures become events and are retried in their own time. Only the API server's are returned.
    pub async fn execute(
        &mut self,
        manager: &Manager,
        backend: &dyn Backend,
        service: &Arc<Service>,
        step: &ServiceStep,
        now: Instant,
    ) -> Result<()> {
        let (events, cache) = (&manager.events, manager.watches.services());
        let is_new = self.due(step).is_none();
        let is_same_spec = match (&self.done, step) {
            (Some(ServiceStep::Ensure(done, _)), ServiceStep::Ensure(settings, _)) => done == settings,
            _ => false,
        };
        let service = &match step {
            ServiceStep::Ensure(..) => cache.add_finalizer(service, FINALIZER).await?,
            _ => service.clone(),
        };
        if is_new {
            self.failures = Failures::default();
        }
        // Recorded first, so that a call which outlasts the pass does not keep the other Services from their turn.
        self.tried = Some((step.clone(), self.failures.after_silence(now)));
        let outcome = match step {
            ServiceStep::Refuse(problem) => Err(ErrorKind::InvalidSpec.with(problem)),
            ServiceStep::Ensure(settings, targets) => {
                if is_new && !is_same_spec {
                    events.normal(&**service, "EnsuringLoadBalancer", "Ensuring the load balancer");
                }
                backend.ensure_service(&settings.request(targets)).await
            }
            ServiceStep::Delete => {
                if is_new {
                    events.normal(&**service, "DeletingLoadBalancer", "Deleting the load balancer");
                }
                urgently(backend.delete_service(&reference(service))).await.map(|()| Balancer::default())
            }
        };
        let balancer = match outcome {
            Ok(balancer) => balancer,
            Err(error) => {
                self.tried = Some((step.clone(), self.failures.after(&error, now)));
                let is_update = is_same_spec && self.done.as_ref() != Some(step);
                tell_of_failure(events, service, step, is_update, &error);
                return Ok(());
            }
        };

        let written = cache.edit_status(service, |service| set_ingress(service, &balancer.ingress)).await?;
        if let ServiceStep::Ensure(settings, targets) = step {
            if !is_same_spec {
                events.normal(&**service, "EnsuredLoadBalancer", "The load balancer is in place");
                self.warnings.clear();
            } else if self.done.as_ref() != Some(step) {
                let note = format!("The load balancer has {} targets", targets.instances.len());
                events.normal(&**service, "UpdatedLoadBalancer", note);
            }
            self.warn(events, service, settings, targets, balancer);
        } else {
            cache.remove_finalizer(&written, FINALIZER).await?;
            events.normal(&**service, "DeletedLoadBalancer", "The load balancer is gone");
        }
        self.failures = Failures::default();
        self.done = Some(step.clone());
        self.tried = Some((step.clone(), now + backend.pace().repair));
        Ok(())
    }

    fn warn(&mut self, events: &Events, service: &Service, settings: &Settings, targets: &Targets, made: Balancer) {
        let may_be_ipv6 = |ingress: &Ingress| match ingress {
            Ingress::Address(ip) | Ingress::ProxiedAddress(ip) => ip.is_ipv6(),
            Ingress::Hostname(_) => true,
        };
        let lacks_ipv6 = settings.wants_ipv6 && !made.ingress.iter().any(may_be_ipv6);
        let unmet = settings.warnings.iter().cloned().chain(made.warnings);
        let unmet = unmet.chain(lacks_ipv6.then(|| "the load balancer has no IPv6 address".to_owned()));
        let mut warnings = Vec::from_iter(unmet.map(|note| ("LoadBalancerSettingIgnored", note)));
        warnings.extend(targets.missing.iter().map(|note| ("LoadBalancerTargetSkipped", note.clone())));
        if targets.instances.is_empty() {
            warnings.push(("UnAvailableLoadBalancer", "No Node can take the load balancer's traffic".to_owned()));
        }
        for (reason, note) in warnings.iter().filter(|(_, note)| !self.warnings.contains(note)) {
            events.warning(service, reason, note);
        }
        self.warnings = warnings.into_iter().map(|(_, note)| note).collect();
    }
}

fn tell_of_failure(events: &Events, service: &Service, step: &ServiceStep, is_update: bool, error: &Error) {
    let reason = match step {
        ServiceStep::Delete => "DeleteLoadBalancerFailed",
        _ if is_update => "UpdateLoadBalancerFailed",
        _ => "SyncLoadBalancerFailed",
    };
    match is_passing(error) {
        true => events.normal(service, "WaitingForLoadBalancer", &error.message),
        false => events.warning(service, reason, &error.message),
    }
}
