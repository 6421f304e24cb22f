//! What is particular to OUTSCALE, with the backend called directly. No VM boots here.

mod cluster;
mod crashes;
mod machines;
mod routes;
mod services;
mod vendor;

use std::net::{IpAddr, Ipv4Addr};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use capstan_api::capi::ApiEndpoint;
use capstan_api::infrastructure::CapstanMachineSpec;
use capstan_cloud::{Backend, ClusterRequest, ErrorKind, Instance, InstanceRequest, Policy, Reach};
use capstan_simulators::description::OpenApi;
use capstan_simulators::outscale::{CLOUD, OWN_IMAGE, Outscale};
use capstan_simulators::world::Protocol;
use capstan_simulators::{Account, Item, Site};
use serde_json::{Value, from_value, json};

const PODS: &str = "10.244.0.0/16";
/// Not the load balancer's port, so that the two cannot be confused.
const API_PORT: u16 = 6444;

struct Cloud {
    account: Account,
    /// What the user has made.
    before: Vec<Item>,
}

impl Cloud {
    fn new() -> Result<Self> {
        Ok(Self { account: Account::open(CLOUD, &Site::loopback()?)?, before: Vec::new() })
    }

    fn console(&self) -> &Outscale {
        self.account.downcast().unwrap()
    }

    /// Makes something as the user would, and returns it. It must outlast the cluster.
    fn make(&mut self, kind: &str, body: Value) -> Result<Value> {
        self.as_user(|cloud| Ok(cloud.console().call(&format!("Create{kind}"), body)?[kind].take()))
    }

    fn as_user<T>(&mut self, work: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        let existing = self.account.inventory()?;
        let made = work(self)?;
        let is_new = |item: &Item| existing.iter().all(|old| (old.kind, &old.id) != (item.kind, &item.id));
        self.before.extend(self.account.inventory()?.into_iter().filter(is_new));
        Ok(made)
    }

    /// The live resources of a kind, oldest first.
    fn all(&self, plural: &str) -> Vec<Value> {
        let mut all: Vec<Value> =
            from_value(self.console().call(&format!("Read{plural}"), json!({})).unwrap()[plural].take()).unwrap();
        all.retain(|resource| resource["State"] != "terminated" && resource["State"] != "deleted");
        all
    }

    fn newest(&self, plural: &str) -> Value {
        self.all(plural).pop().unwrap()
    }

    fn writes(&self) -> usize {
        self.account.calls().count(|call| call.kind.is_write())
    }

    fn admits(&self, from: Ipv4Addr, to: Ipv4Addr, port: u16) -> bool {
        self.account.world().unwrap().admits(from, to, Protocol::Tcp, port)
    }

    /// Waits until nothing is starting.
    async fn settle(&self) -> Result<()> {
        for _ in 0..600 {
            let all = [self.all("Vms"), self.all("LoadBalancers")].concat();
            if all.iter().all(|resource| resource["State"] != "pending" && resource["State"] != "provisioning") {
                return Ok(());
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        bail!("something is still starting")
    }

    /// `spec` is a CapstanCluster's. Its cluster ID is `one` unless it says otherwise.
    fn open(&self, mut spec: Value, reach: Reach) -> Result<Cluster> {
        for (field, default) in
            [("identityRef", json!({"name": "unused"})), ("clusterID", json!("one")), ("outscale", json!({}))]
        {
            spec.as_object_mut().unwrap().entry(field).or_insert(default);
        }
        let credentials = self.account.credentials().into_iter().map(|(key, value)| (key, value.into())).collect();
        let backend = capstan_cloud::open(&from_value(spec)?, &credentials, &Policy { reach, ..Policy::default() })?;
        Ok(Cluster { backend, endpoint: None })
    }

    async fn cluster(&self, spec: Value) -> Result<Cluster> {
        let mut cluster = self.open(spec, Reach::Cluster)?;
        cluster.ensure().await?;
        Ok(cluster)
    }

    /// Deletes the clusters, requires that only the user's things are left, and checks every call that was made.
    async fn finish(&self, clusters: &[&Cluster]) -> Result<()> {
        for cluster in clusters {
            cluster.backend.delete_cluster().await?;
        }
        let ids = |items: &[Item]| items.iter().map(|item| item.id.clone()).collect::<std::collections::BTreeSet<_>>();
        assert_eq!(ids(&self.account.inventory()?), ids(&self.before));
        static DESCRIPTION: LazyLock<Option<OpenApi>> =
            LazyLock::new(|| OpenApi::load("outscale-openapi-1.40.1.yaml").unwrap());
        let Some(description) = &*DESCRIPTION else { return Ok(()) };
        // The ELB-compatible API has no description.
        let mut calls = self.account.calls().log();
        calls.retain(|call| !call.name.starts_with("ELB"));
        description.check(&calls, &[])
    }
}

struct Cluster {
    backend: Arc<dyn Backend>,
    endpoint: Option<ApiEndpoint>,
}

impl Cluster {
    async fn ensure(&mut self) -> capstan_cloud::Result<()> {
        let pod_ranges = [PODS.parse().unwrap()];
        let request =
            ClusterRequest { published: self.endpoint.as_ref(), api_server_port: API_PORT, pod_ranges: &pod_ranges };
        self.backend.check_cluster(&request).await?;
        self.endpoint = self.backend.ensure_cluster(&request).await?.endpoint;
        Ok(())
    }

    fn address(&self) -> Ipv4Addr {
        self.endpoint.as_ref().unwrap().host.parse().unwrap()
    }

    async fn machine(&self, name: &str, settings: Value) -> capstan_cloud::Result<Instance> {
        self.launch(request(name, &machine_spec(settings))).await
    }

    async fn launch(&self, request: InstanceRequest<'_>) -> capstan_cloud::Result<Instance> {
        self.backend.check_instance(&request).await?;
        self.backend.create_instance(&request).await
    }
}

fn machine_spec(mut settings: Value) -> CapstanMachineSpec {
    settings.as_object_mut().unwrap().entry("image").or_insert(json!({"id": OWN_IMAGE}));
    from_value(json!({"outscale": settings})).unwrap()
}

/// A machine whose name begins with `control` is of the control plane.
fn request<'a>(machine: &'a str, spec: &'a CapstanMachineSpec) -> InstanceRequest<'a> {
    InstanceRequest {
        machine,
        spec,
        kubernetes_version: None,
        control_plane: machine.starts_with("control"),
        api_server_port: API_PORT,
        cluster_addresses: Vec::new(),
        group: None,
        failure_domain: None,
        user_data: b"#cloud-config\n",
        ignition: false,
    }
}

fn private(instance: &Instance) -> Ipv4Addr {
    let Some(IpAddr::V4(address)) = instance.internal_ip else { panic!("{instance:?} has no address") };
    address
}

fn vm_id(instance: &Instance) -> &str {
    instance.provider_id.rsplit('/').next().unwrap()
}

fn address(text: &Value) -> Result<Ipv4Addr> {
    Ok(text.as_str().context("it is not an address")?.parse()?)
}

/// The value at `pointer` in each item.
fn each(items: &[Value], pointer: &str) -> Value {
    items.iter().map(|item| item.pointer(pointer).cloned().unwrap_or_default()).collect()
}

fn tag<'a>(resource: &'a Value, key: &str) -> Option<&'a str> {
    resource["Tags"].as_array()?.iter().find(|tag| tag["Key"] == key)?["Value"].as_str()
}

#[track_caller]
fn assert_refused<T>(outcome: capstan_cloud::Result<T>, kind: ErrorKind, words: &str) {
    let error = outcome.err().unwrap_or_else(|| panic!("expected {kind:?} with {words:?}"));
    assert!(error.kind == kind && error.message.contains(words), "expected {kind:?} with {words:?}: {error:?}");
}
