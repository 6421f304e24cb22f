//! What is particular to Hetzner, with the backend called directly. No server boots here.

mod certificates;
mod cluster;
mod machines;
mod routes;
mod services;
mod vendor;

use std::sync::Arc;

use anyhow::Result;
use capstan_api::capi::ApiEndpoint;
use capstan_api::infrastructure::CapstanMachineSpec;
use capstan_cloud::{Backend, ClusterRequest, ErrorKind, Instance, InstanceRequest, Policy, Reach};
use capstan_simulators::description::OpenApi;
use capstan_simulators::hetzner::{CLOUD, Hetzner};
use capstan_simulators::{Account, Item, Site, Strings};
use serde_json::{Value, from_value, json};

const PODS: &str = "10.244.0.0/16";

/// A simulated project.
struct Project {
    account: Account,
    before: Vec<Item>,
    credentials: Strings,
}

impl Project {
    fn new() -> Result<Self> {
        let account = Account::open(CLOUD, &Site::loopback()?)?;
        Ok(Self { before: account.inventory()?, credentials: account.credentials(), account })
    }

    fn console(&self) -> &Hetzner {
        self.account.downcast().unwrap()
    }

    /// Makes something as the user would, and returns it.
    fn make(&mut self, kind: &str, body: Value) -> Result<Value> {
        let existing = self.account.inventory()?;
        let made = self.console().call("POST", &format!("{kind}s"), body)?[kind].take();
        self.before.extend(self.account.inventory()?.into_iter().filter(|item| !existing.contains(item)));
        Ok(made)
    }

    fn all(&self, collection: &str) -> Vec<Value> {
        self.console().all(collection).unwrap()
    }

    fn newest(&self, collection: &str) -> Value {
        self.all(collection).pop().unwrap()
    }

    fn writes(&self) -> usize {
        self.account.calls().count(|call| call.kind.is_write())
    }

    /// `spec` is a CapstanCluster's. Its cluster ID is `one` unless it says otherwise.
    fn open(&self, mut spec: Value, reach: Reach) -> Result<Cluster> {
        spec["identityRef"] = json!({"name": "unused"});
        for (field, default) in [("clusterID", json!("one")), ("hetzner", json!({}))] {
            spec.as_object_mut().unwrap().entry(field).or_insert(default);
        }
        let credentials = self.credentials.clone().into_iter().map(|(key, value)| (key, value.into())).collect();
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
        let (mut left, mut before) = (self.account.inventory()?, self.before.clone());
        left.sort();
        before.sort();
        assert_eq!(left, before);
        self.check_calls()
    }

    fn check_calls(&self) -> Result<()> {
        let Some(mut description) = OpenApi::load("hetzner-hcloud-openapi.json")? else { return Ok(()) };
        // Hetzner's client expects an action when a load balancer is deleted, as the description has it for a server.
        let paths = &mut description.0["paths"];
        paths["/load_balancers/{id}"]["delete"]["responses"] = paths["/servers/{id}"]["delete"]["responses"].clone();
        // The description is older than the removal of data centres, and than two fields that Hetzner's client needs.
        let waivers = ["server.datacenter", "server_type_location.available", "server_type_location.recommended"];
        description.check(&self.account.calls().log(), &waivers)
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
            ClusterRequest { published: self.endpoint.as_ref(), api_server_port: 6444, pod_ranges: &pod_ranges };
        self.backend.check_cluster(&request).await?;
        self.endpoint = self.backend.ensure_cluster(&request).await?.endpoint.or(self.endpoint.take());
        Ok(())
    }

    async fn machine(&self, name: &str, settings: Value) -> capstan_cloud::Result<Instance> {
        self.launch(request(name, &machine_spec(settings))).await
    }

    async fn launch(&self, request: InstanceRequest<'_>) -> capstan_cloud::Result<Instance> {
        self.backend.check_instance(&request).await?;
        self.backend.create_instance(&request).await
    }
}

fn machine_spec(settings: Value) -> CapstanMachineSpec {
    from_value(json!({"hetzner": settings})).unwrap()
}

/// A machine whose name begins with `control` is of the control plane.
fn request<'a>(machine: &'a str, spec: &'a CapstanMachineSpec) -> InstanceRequest<'a> {
    InstanceRequest {
        machine,
        spec,
        kubernetes_version: "v1.34.3".parse().ok(),
        control_plane: machine.starts_with("control"),
        api_server_port: 6444,
        cluster_addresses: Vec::new(),
        group: None,
        failure_domain: None,
        user_data: b"#cloud-config\n",
        ignition: false,
    }
}

fn network(name: &str, subnets: &[&str]) -> Value {
    let subnet = |range| json!({"type": "cloud", "network_zone": "eu-central", "ip_range": range});
    json!({"name": name, "ip_range": "10.0.0.0/8", "subnets": subnets.iter().map(subnet).collect::<Vec<_>>()})
}

/// The value at `pointer` in each item of a list.
fn each(list: &Value, pointer: &str) -> Value {
    list.as_array().unwrap().iter().map(|item| item.pointer(pointer).cloned().unwrap_or_default()).collect()
}

#[track_caller]
fn assert_refused<T>(outcome: capstan_cloud::Result<T>, kind: ErrorKind, words: &str) {
    let error = outcome.err().unwrap_or_else(|| panic!("expected {kind:?} with {words:?}"));
    assert!(error.kind == kind && error.message.contains(words), "expected {kind:?} with {words:?}: {error:?}");
}
