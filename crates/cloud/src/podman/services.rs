//! Services' load balancers: an HAProxy container for each, at an address of its own on the cluster's network.

use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use super::Podman;
use super::addresses::Owner;
use super::containers::{Container, File};
use super::haproxy::{self, ADMIN_ADDRESS};
use super::listeners::Listeners;
use super::names::label;
use crate::{Backend, Balancer, BalancerRequest, ErrorKind, Ingress, Result};

const DIRECTORY: &str = "/capstan";
const CONFIG: &str = "haproxy.cfg";
/// A copy of the configuration, written once HAProxy has loaded it.
const LOADED: &str = "loaded";
const RELOAD_DEADLINE: Duration = Duration::from_secs(60);

impl Podman {
    pub(super) async fn ensure_service_balancer(&self, request: &BalancerRequest<'_>) -> Result<Balancer> {
        let listeners = Listeners::new(request)?;
        if listeners.is_empty() {
            self.delete_service(request.service).await?;
            return Err(ErrorKind::Unsupported.with("HAProxy balances only TCP, and the Service has no such port"));
        }
        let wanted = request.address.map(|address| match address {
            IpAddr::V4(address) => Ok(address),
            IpAddr::V6(_) => Err(ErrorKind::Unsupported.with("loadBalancerIP must be an IPv4 address")),
        });
        let (container, address) = self.service_container(&request.service.uid, wanted.transpose()?).await?;
        self.configure(&container, listeners.config(address).as_bytes()).await?;
        let ingress = if listeners.sends_proxy_header { Ingress::ProxiedAddress } else { Ingress::Address };
        Ok(Balancer { ingress: vec![ingress(address.into())], warnings: listeners.warnings() })
    }

    /// One that was removed comes back at its old address, for which the claim remains.
    async fn service_container(&self, uid: &str, wanted: Option<Ipv4Addr>) -> Result<(Container, Ipv4Addr)> {
        let (name, owner) = (self.names.service_balancer(uid), Owner::Service(uid));
        let old = self.container(&name).await?;
        let current = old.as_ref().and_then(Container::address).filter(|at| wanted.is_none_or(|wanted| wanted == *at));
        let address = match current {
            // `podman volume prune` removes the claim, since nothing mounts it.
            Some(address) if self.claiming_services().await?.contains(uid) => address,
            _ => self.reserve(owner, current.or(wanted)).await?,
        };
        match old {
            Some(container) if current.is_some() => return Ok((container, address)),
            Some(container) => self.remove_container(&container).await?,
            None => {}
        }
        self.remove_volumes(Some(owner), Some(address)).await?;
        let arguments = ["-W", "-db", "-S", ADMIN_ADDRESS, "-f", &format!("{DIRECTORY}/{CONFIG}")];
        Ok((self.create_haproxy(&name, address, &[(label::SERVICE_UID, uid)], &arguments).await?, address))
    }

    async fn configure(&self, container: &Container, config: &[u8]) -> Result<()> {
        if container.running {
            let files = self.download(container, DIRECTORY).await?;
            if [CONFIG, LOADED].iter().all(|name| files.get(*name).is_some_and(|content| content == config)) {
                return Ok(());
            }
        }
        let paths = [CONFIG, LOADED].map(|name| format!("{DIRECTORY}/{name}"));
        let [config_file, loaded_file] =
            paths.each_ref().map(|path| move |content| File { path, mode: 0o644, content });
        self.upload(container, &[loaded_file(b"".as_slice()), config_file(config)]).await?;
        if !container.running {
            self.start(container).await?;
        }
        // After a start too, since only the answer to this shows that HAProxy took the configuration.
        self.client.within(RELOAD_DEADLINE, haproxy::reload(&self.client, &container.name)).await?;
        self.upload(container, &[loaded_file(config)]).await
    }
}
