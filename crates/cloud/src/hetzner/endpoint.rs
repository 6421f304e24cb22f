//! The load balancer in front of the API servers.

use std::collections::BTreeSet;

use capstan_api::capi::ApiEndpoint;
use capstan_api::infrastructure::HetznerAlgorithm;
use serde_json::json;

use super::balancer::{LoadBalancer, Shape};
use super::network::Network;
use super::server::Server;
use super::{Hetzner, Id};
use crate::membership::{self, Candidate, Membership};
use crate::names::label;
use crate::{ClusterRequest, ErrorKind, Result};

const CONTROL_PLANE: [(&str, &str); 1] = [(label::CONTROL_PLANE, "true")];

impl Hetzner {
    async fn api_balancer(&self) -> Result<Option<LoadBalancer>> {
        Ok(self.client.labelled(&self.owner.selector(&CONTROL_PLANE)).await?.pop())
    }

    pub(super) async fn control_plane_servers(&self) -> Result<Vec<Server>> {
        self.client.labelled(&self.owner.selector(&CONTROL_PLANE)).await
    }

    pub(super) async fn ensure_endpoint(
        &self,
        request: &ClusterRequest<'_>,
        network: &Network,
    ) -> Result<(Id, ApiEndpoint)> {
        let (name, is_public, port) =
            (self.owner.name(), !self.settings.is_internal(), self.settings.load_balancer_port());
        let algorithm = match self.settings.load_balancer_algorithm() {
            HetznerAlgorithm::RoundRobin => "round_robin",
            HetznerAlgorithm::LeastConnections => "least_connections",
        };
        let private_ip = request.published.filter(|_| !is_public).and_then(|endpoint| endpoint.host.parse().ok());
        let shape = Shape {
            kind: Some(self.settings.load_balancer_type().to_owned()),
            algorithm: Some(algorithm.to_owned()),
            is_public,
            attach: Some(network.attach(self.settings.subnet(), private_ip)),
        };
        let gone = |endpoint| ErrorKind::Gone.with(format!("the load balancer {name} at {endpoint} has been deleted"));
        let balancer = match (self.api_balancer().await?, request.published) {
            (Some(balancer), _) => balancer,
            (None, Some(published)) => return Err(gone(published)),
            (None, None) => {
                let labels = self.owner.labels(&CONTROL_PLANE);
                self.create_balancer(&name, &labels, ("location", self.location()), &shape).await?
            }
        };
        let balancer = self.reshape(balancer, &shape).await?;
        let listener = json!({
            "protocol": "tcp",
            "listen_port": port,
            "destination_port": request.api_server_port,
            "proxyprotocol": false,
            "health_check": {
                "protocol": "http", "port": request.api_server_port, "interval": 5, "timeout": 3, "retries": 2,
                // An API server that admits no anonymous requests answers 401.
                "http": {"domain": null, "path": "/readyz", "status_codes": ["200", "401"], "tls": true},
            },
        });
        self.put_listener(&balancer, &listener).await?;

        let address = if is_public { balancer.public_net.ipv4.ip } else { balancer.private_ip() };
        let pending = || ErrorKind::Pending.with(format!("Waiting for the load balancer {name} to get its address"));
        let endpoint = ApiEndpoint { host: address.ok_or_else(pending)?.to_string(), port: port.into() };
        if let Some(published) = request.published.filter(|published| **published != endpoint) {
            let problem = format!("the cluster's endpoint is {published}, but its load balancer is at {endpoint}");
            return Err(ErrorKind::InvalidSpec.with(problem));
        }
        Ok((balancer.id, endpoint))
    }

    /// Targets that are not control-plane servers are left alone: a Service may share the load balancer.
    pub(super) async fn sync_members(&self, leaving: &BTreeSet<String>) -> Result<BTreeSet<String>> {
        // With no load balancer there is nothing to drain, and its loss is reported elsewhere.
        let Some(balancer) = self.api_balancer().await? else { return Ok(BTreeSet::new()) };
        let servers = self.control_plane_servers().await?;
        let network = balancer.private_net.first().map(|place| place.network);
        let port = self.settings.load_balancer_port();
        let candidate = |server: &Server| Candidate {
            id: server.id,
            machine: server.machine(&self.owner),
            is_member: balancer.target(server.id).is_some(),
            can_join: network.is_some() && server.address(network).is_some(),
            is_ready: balancer.target(server.id).is_some_and(|target| target.is_healthy(port)),
        };
        let Membership { members, lingering } = membership::plan(servers.iter().map(candidate).collect(), leaving);
        for server in &servers {
            match (balancer.target(server.id), members.contains(&server.id)) {
                (None, true) => self.add_target(&balancer, server.id, true).await?,
                (Some(_), false) => self.remove_target(&balancer, server.id).await?,
                _ => {}
            }
        }
        Ok(lingering)
    }
}
