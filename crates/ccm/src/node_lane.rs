//! One pass of the node, lifecycle, route and certificate controllers, over one list of instances.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Context, Result};
use capstan_api::meta::Meta;
use capstan_cloud::Instance;
use k8s_openapi::api::core::v1::Node;
use tokio::time::Instant;

use crate::lookout::{Look, Lookout, Subjects};
use crate::matching::{self, Pair, is_ready, uid};
use crate::{Cloud, Manager, NodeControllers, Refusal, Report, certificate, lifecycle, node, route};

#[derive(Default)]
pub struct NodeLane {
    lookout: Lookout,
    node: node::NodeController,
    lifecycle: lifecycle::LifecycleController,
    route: route::RouteController,
    certificates: certificate::CertificateApprover,
    /// The refusals that events have told of already, by Node UID.
    told: BTreeSet<(String, Refusal)>,
}

pub struct Pass<'a> {
    pub manager: &'a Manager,
    pub cloud: &'a Cloud,
    pub now: Instant,
    pub instances: &'a [Instance],
    pub listed_at: Instant,
    pub pairs: &'a [Pair<'a>],
    pub errors: Vec<anyhow::Error>,
    refusals: Vec<(Arc<Node>, Refusal)>,
}

impl Pass<'_> {
    /// The Node with what the controllers before this one have written.
    pub fn newest(&self, node: &Arc<Node>) -> Arc<Node> {
        let newest = self.manager.watches.nodes.get("", node.name());
        newest.filter(|newest| uid(&**newest) == uid(&**node)).unwrap_or_else(|| node.clone())
    }

    pub fn refuse(&mut self, node: &Arc<Node>, refusal: Refusal) {
        self.refusals.push((node.clone(), refusal));
    }
}

impl NodeLane {
    pub async fn pass(
        &mut self,
        manager: &Manager,
        cloud: &Cloud,
        on: &NodeControllers,
        now: Instant,
    ) -> Result<Report> {
        let requests = on.serving_certificates.then(|| manager.watches.certificate_requests());
        if let Err(cause) = manager.watches.nodes.health() {
            return Ok(Report::unwatched(format!("Nodes: {cause}")));
        }
        let nodes = manager.watches.nodes.all();
        let mut pending = requests.map(|requests| requests.all()).unwrap_or_default();
        pending.retain(|request| certificate::is_pending(request));

        let unready = nodes.iter().filter(|node| on.lifecycle && !is_ready(node));
        let mut unsettled: Subjects = unready.map(|node| format!("unready {}", uid(&**node))).collect();
        let subjects = nodes.iter().map(|node| uid(&**node)).chain(pending.iter().map(|request| uid(&**request)));
        let subjects = subjects.map(str::to_owned).chain(unsettled.iter().cloned()).collect();
        let listing = match self.lookout.look(cloud, subjects, now).await.context("listing instances")? {
            Look::Seen(listing) => listing,
            Look::NotBefore(due) => return Ok(Report::until(due, now)),
        };

        let (instances, listed_at) = (&*listing.instances, listing.at);
        let pairs = &matching::pair(&nodes, instances, &cloud.provider_ids());
        let mut pass = Pass { manager, cloud, now, instances, listed_at, pairs, errors: vec![], refusals: vec![] };
        if on.node {
            self.node.sync(&mut pass).await;
        }
        let routes_due = match &on.route {
            Some(pod_network) => Some(self.route.sync(&mut pass, pod_network).await),
            None => None,
        };
        self.certificates.sync(&mut pass, &pending).await;
        // Last, so that no controller writes to a Node that this one has deleted.
        if on.lifecycle {
            self.lifecycle.sync(&mut pass).await;
        }

        unsettled.extend(pairs.iter().filter(|pair| awaits_instance(pair)).map(|(node, _)| uid(&***node).to_owned()));
        let due = self.lookout.keep_watch(unsettled, cloud.backend.pace(), now);
        Ok(Report {
            refusals: self.tell(manager, pass.refusals),
            errors: pass.errors,
            unwatched: requests.and_then(|it| it.health().err()).map(|cause| format!("certificate requests: {cause}")),
            ..Report::until(routes_due.map_or(due, |routes_due| routes_due.min(due)), now)
        })
    }

    fn tell(&mut self, manager: &Manager, refusals: Vec<(Arc<Node>, Refusal)>) -> Vec<(String, Refusal)> {
        let (before, mut news) = (std::mem::take(&mut self.told), Vec::new());
        for (node, refusal) in refusals {
            let key = (uid(&*node).to_owned(), refusal.clone());
            if self.told.insert(key.clone()) && !before.contains(&key) {
                manager.events.warning(&*node, "NodeRefused", format!("Node {}: {refusal}", node.name()));
                news.push((node.name().to_owned(), refusal));
            }
        }
        news
    }
}

/// Whether a later list may know more about this Node.
pub fn awaits_instance((_, instance): &Pair<'_>) -> bool {
    match instance {
        Ok(instance) => instance.state != capstan_cloud::State::Running || matching::ips(instance).next().is_none(),
        Err(refusal) => *refusal != Refusal::UnknownProviderId,
    }
}
