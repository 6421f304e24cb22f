//! Load balancers that a Service uses although they were not made for it.
//!
//! Listeners and targets have no labels, so the load balancer's own say which were added, and for whom. A label is
//! written before its thing is added and erased after it is removed, so that a crash leaves nothing unaccounted for.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::balancer::{LoadBalancer, Shape, port_of};
use super::client::unless;
use super::labels::{self, Labels};
use super::{Hetzner, Id};
use crate::names::label;
use crate::{ErrorKind, Result};

/// The cluster whose Services use it. There can be only one, since all listeners share the targets.
const USED_BY: &str = "capstan.cluster.x-k8s.io/used-by";
/// Followed by a port. Its value is a Service's UID.
const PORT: &str = "capstan.cluster.x-k8s.io/port-";
const TARGETS: &str = "capstan.cluster.x-k8s.io/targets";
/// The network that we attached it to.
const NETWORK: &str = "capstan.cluster.x-k8s.io/network";
/// Hetzner's own controller marks a Service's load balancer with this.
pub const VENDOR_UID: &str = "hcloud-ccm/service-uid";
/// On an inherited load balancer that sends the PROXY protocol, which only its listeners would otherwise show.
pub const PROXIED: &str = "capstan.cluster.x-k8s.io/proxied";

/// What a cluster has added to a load balancer.
#[derive(Clone, Default)]
pub struct Claims {
    pub ports: BTreeMap<u16, String>,
    targets: BTreeSet<Id>,
    network: Option<Id>,
}

impl LoadBalancer {
    /// Whether the vendor's controller made it for this Service.
    pub fn is_vendors_for(&self, uid: &str) -> bool {
        self.labels.get(VENDOR_UID).is_some_and(|made_for| made_for == uid)
    }

    pub fn sends_proxy_protocol(&self) -> bool {
        match self.listeners.is_empty() {
            true => self.labels.contains_key(PROXIED),
            false => self.listeners.iter().any(|listener| listener["proxyprotocol"] == true),
        }
    }
}

impl Hetzner {
    /// Call this before an inherited load balancer may lose its last listener.
    pub(super) async fn remember_proxying(&self, balancer: &LoadBalancer, is_proxied: bool) -> Result<()> {
        if !balancer.labels.contains_key(VENDOR_UID) || balancer.labels.contains_key(PROXIED) == is_proxied {
            return Ok(());
        }
        let mut labels = balancer.labels.clone();
        labels::write(&mut labels, PROXIED, if is_proxied { "true" } else { "" });
        self.client.relabel::<LoadBalancer>(balancer.id, &labels).await
    }

    pub(super) fn claims(&self, balancer: &LoadBalancer) -> Claims {
        let labels = &balancer.labels;
        if labels.get(USED_BY) != Some(&self.owner.cluster_id) {
            return Claims::default();
        }
        let port = |(key, uid): (&String, &String)| Some((key.strip_prefix(PORT)?.parse().ok()?, uid.clone()));
        Claims {
            ports: labels.iter().filter_map(port).collect(),
            targets: labels::read_ids(labels, TARGETS).into_iter().collect(),
            network: labels::read_ids(labels, NETWORK).pop(),
        }
    }

    async fn record(&self, balancer: &mut LoadBalancer, claims: &Claims) -> Result<()> {
        let mut labels: Labels = balancer.labels.clone();
        labels.retain(|key, _| key != USED_BY && !key.starts_with(PORT));
        labels.extend(claims.ports.iter().map(|(port, uid)| (format!("{PORT}{port}"), uid.clone())));
        labels.extend((!claims.ports.is_empty()).then(|| (USED_BY.to_owned(), self.owner.cluster_id.clone())));
        labels::write_ids(&mut labels, TARGETS, claims.targets.iter().copied());
        labels::write_ids(&mut labels, NETWORK, claims.network);
        if labels != balancer.labels {
            self.client.relabel::<LoadBalancer>(balancer.id, &labels).await?;
            balancer.labels = labels;
        }
        Ok(())
    }

    pub(super) fn require_adoptable(&self, balancer: &LoadBalancer) -> Result<()> {
        let refuse =
            |whose| Err(ErrorKind::NotAllowed.with(format!("the load balancer {:?} is {whose}", balancer.name)));
        let mut clusters = [label::CLUSTER_ID, USED_BY].into_iter().filter_map(|key| balancer.labels.get(key));
        if clusters.any(|cluster| *cluster != self.owner.cluster_id) {
            return refuse("another cluster's");
        }
        if balancer.labels.contains_key(label::SERVICE_UID) {
            return refuse("another Service's");
        }
        self.adoptable.require(&balancer.name)
    }

    /// Adds a Service's listeners and targets, and changes nothing that was there before.
    pub(super) async fn share(
        &self,
        mut balancer: LoadBalancer,
        uid: &str,
        shape: &Shape,
        mut listeners: Vec<Value>,
        targets: &BTreeMap<Id, bool>,
        warnings: &mut Vec<String>,
    ) -> Result<LoadBalancer> {
        let (name, mut claims) = (balancer.name.clone(), self.claims(&balancer));
        if balancer.public_net.enabled && !shape.is_public {
            self.release(balancer, uid).await?;
            let problem = format!("the load balancer {name:?} is public, so the Service's ports stay closed");
            return Err(ErrorKind::Unsupported.with(problem));
        }
        if balancer.lacks_type(shape).or(balancer.lacks_algorithm(shape)).is_some() {
            warnings.push(format!("the load balancer {name:?} is adopted, so it keeps its type and algorithm"));
        }
        let was_made_for_it = balancer.is_vendors_for(uid);
        let is_taken = |port: &u16| match claims.ports.get(port) {
            Some(holder) => holder != uid,
            None => balancer.listener(*port).is_some() && !was_made_for_it,
        };
        let taken: Vec<_> = listeners.iter().map(port_of).filter(is_taken).collect();
        let clashes = taken.iter().map(|port| format!("the load balancer {name:?} already uses port {port}"));
        if taken.len() == listeners.len() {
            let problem = clashes.collect::<Vec<_>>().join("; ");
            return self.release(balancer, uid).await.and(Err(ErrorKind::NameTaken.with(problem)));
        }
        warnings.extend(clashes);
        listeners.retain(|listener| !taken.contains(&port_of(listener)));

        let ports: BTreeSet<_> = listeners.iter().map(port_of).collect();
        claims.ports.extend(ports.iter().map(|port| (*port, uid.to_owned())));
        claims.targets.extend(targets.keys().filter(|server| balancer.target(**server).is_none()));
        if let Some(attach) = shape.attach
            && balancer.must_attach(&attach)?
        {
            claims.network = Some(attach.network);
        }
        self.record(&mut balancer, &claims).await?;

        let only_attached = Shape { kind: None, algorithm: None, is_public: balancer.public_net.enabled, ..*shape };
        let mut balancer = self.reshape(balancer, &only_attached).await?;
        for (port, _) in claims.ports.extract_if(.., |port, holder| holder == uid && !ports.contains(port)) {
            self.remove_listener(&balancer, port).await?;
        }
        for listener in &listeners {
            self.put_listener(&balancer, listener).await?;
        }
        self.drop_targets(&balancer, claims.targets.extract_if(.., |it| !targets.contains_key(it)).collect()).await?;
        let ours = targets.iter().filter(|(server, _)| claims.targets.contains(server));
        self.put_targets(&balancer, &ours.map(|(server, private)| (*server, *private)).collect(), warnings).await?;
        self.record(&mut balancer, &claims).await.map(|()| balancer)
    }

    /// Takes back a Service's listeners. The targets and the network go with the last Service.
    pub(super) async fn release(&self, mut balancer: LoadBalancer, uid: &str) -> Result<()> {
        let mut claims = self.claims(&balancer);
        let ports: Vec<_> = claims.ports.extract_if(.., |_, holder| holder == uid).map(|(port, _)| port).collect();
        if ports.is_empty() {
            return Ok(());
        }
        for port in ports {
            self.remove_listener(&balancer, port).await?;
        }
        if claims.ports.is_empty() {
            let Claims { targets, network, .. } = std::mem::take(&mut claims);
            // Leaving the network would drop the private targets that others have added since.
            let mut private = balancer.targets.iter().filter(|target| target.use_private_ip);
            let is_needed = private.any(|target| target.server().is_none_or(|server| !targets.contains(&server)));
            self.drop_targets(&balancer, targets).await?;
            if let Some(network) = network.filter(|_| !is_needed && !self.owner.owns(&balancer.labels)) {
                // An attachment that is still under way does not show yet.
                let detached = self.change(&balancer, "detach_from_network", json!({"network": network})).await;
                unless("not_found", unless("load_balancer_not_attached_to_network", detached))?;
            }
        }
        self.record(&mut balancer, &claims).await
    }

    async fn drop_targets(&self, balancer: &LoadBalancer, mut servers: BTreeSet<Id>) -> Result<()> {
        // On the cluster's own endpoint, the API servers stay whoever added them.
        if !servers.is_empty() && self.owner.owns(&balancer.labels) {
            let api_servers = self.control_plane_servers().await?;
            servers.retain(|id| api_servers.iter().all(|server| server.id != *id));
        }
        for server in servers {
            self.remove_target(balancer, server).await?;
        }
        Ok(())
    }
}
