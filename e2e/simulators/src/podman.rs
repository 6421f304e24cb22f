//! The Podman backend's account: a real Podman of its own, whose machines are containers that only sleep.

mod front;
mod inventory;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, Result, bail};
use capstan_lab::command::Run;
use capstan_lab::images;
use capstan_lab::netns::Namespace;
use capstan_lab::podman::{Podman, Service};
use capstan_pki::{KeyAlgorithm, KeyPair};
use serde_json::{Value, json};

use self::front::Front;
use crate::server::{Endpoint, Security};
use crate::world::World;
use crate::{Cloud, ClusterSample, Host, Item, MachineSample, RateLimit, Simulator, Strings, UNKNOWN, strings};

pub const CLOUD: Cloud = Cloud { name: "podman", open };

struct RealPodman {
    host: Arc<Host>,
    namespace: Namespace,
    podman: Podman,
    image: &'static str,
    endpoint: Endpoint,
    /// A certificate from no authority that the endpoint trusts.
    stranger: KeyPair,
    _service: Service,
}

fn open(host: Arc<Host>) -> Result<Arc<dyn Simulator>> {
    static NEXT: AtomicUsize = AtomicUsize::new(1);
    let (image, _) = (images::idle_node()?, images::haproxy()?);
    let namespace =
        Namespace::create(&format!("account-{}-{}", std::process::id(), NEXT.fetch_add(1, Ordering::Relaxed)))?;
    let podman = Podman::create(&namespace)?;
    let service = podman.serve()?;
    let endpoint =
        host.serve(Arc::new(Front { socket: podman.socket(), host: Arc::downgrade(&host) }), Security::MutualTls)?;
    let stranger = capstan_pki::generate_ca("stranger", KeyAlgorithm::EcdsaP256, 2, jiff::Timestamp::now())?;
    Ok(Arc::new(RealPodman { host, namespace, podman, image, endpoint, stranger, _service: service }))
}

impl RealPodman {
    fn cli(&self, arguments: &[&str]) -> Result<()> {
        self.podman.command().args(arguments).run()
    }

    /// A list from the API, which costs far less than starting the command.
    /// Podman orders containers by age. Networks and volumes come in any order, and tests compare lists.
    fn list(&self, path: &'static str) -> Result<Vec<Value>> {
        let list = self.host.site().block_on(front::get(self.podman.socket(), path.to_owned()))?;
        let mut list = list.as_array().cloned().unwrap_or_default();
        list.sort_by_key(|it| it["name"].as_str().or(it["Name"].as_str()).map(String::from));
        Ok(list)
    }

    fn credentials_with(&self, client: Option<&KeyPair>) -> Strings {
        let (cert, key) = client.map_or(("", ""), |client| (&client.cert, &client.key));
        let authority = self.endpoint.authority.as_deref().unwrap_or_default();
        strings([("url", self.endpoint.url.as_str()), ("ca.crt", authority), ("tls.crt", cert), ("tls.key", key)])
    }
}

impl Drop for RealPodman {
    fn drop(&mut self) {
        if let Err(error) = self.podman.destroy().and_then(|()| self.namespace.delete()) {
            eprintln!("could not remove {}: {error:#}", self.namespace.name());
        }
    }
}

fn container_of(provider_id: &str) -> Result<&str> {
    provider_id.strip_prefix("podman:///").context("that is no Podman provider ID")
}

impl Simulator for RealPodman {
    fn credentials(&self) -> Strings {
        self.credentials_with(self.endpoint.client.as_ref())
    }

    fn wrong_credentials(&self) -> Strings {
        self.credentials_with(Some(&self.stranger))
    }

    fn cluster_spec(&self, sample: ClusterSample) -> Result<Value> {
        // All Podmans on a machine share one table of address leases, by network name.
        let name = format!("brought-{}", self.namespace.name());
        if sample != ClusterSample::BroughtNetwork {
            return Ok(json!({}));
        }
        if !self.podman.names("network")?.contains(&name) {
            self.cli(&["network", "create", "--disable-dns", &name])?;
        }
        Ok(json!({"network": {"name": name}}))
    }

    fn machine_spec(&self, sample: MachineSample) -> Result<Option<Value>> {
        Ok(match sample {
            MachineSample::Minimal => Some(json!({"image": self.image})),
            MachineSample::Full => Some(json!({"image": self.image, "limits": {"cpu": "1", "memory": "256Mi"}})),
            MachineSample::UnknownImage => Some(json!({"image": format!("localhost/{UNKNOWN}:1")})),
            MachineSample::UnknownOffering => None,
        })
    }

    fn template_variables(&self) -> Strings {
        strings([("NODE_IMAGE", self.image)])
    }

    fn inventory(&self) -> Result<Vec<Item>> {
        inventory::items(self)
    }

    fn remove(&self, item: &Item) -> Result<()> {
        match (item.kind, item.name.split_once(' ')) {
            (Item::INSTANCE | "load-balancer", _) => self.cli(&["rm", "--force", "--time=0", &item.name]),
            ("address", _) => self.cli(&["volume", "rm", &item.name]),
            ("route", Some((container, destination))) => {
                self.cli(&["exec", container, "ip", "route", "del", destination])
            }
            _ => bail!("{item:?} cannot be removed"),
        }
    }

    fn stop_instance(&self, provider_id: &str) -> Result<()> {
        self.cli(&["stop", "--time=0", container_of(provider_id)?])
    }

    fn delete_instance(&self, provider_id: &str) -> Result<()> {
        self.cli(&["rm", "--force", "--time=0", container_of(provider_id)?])
    }

    fn rate_limit(&self) -> Option<RateLimit> {
        None
    }

    fn world(&self) -> Result<World> {
        inventory::world(self)
    }
}
