//! What is particular to CloudStack: the backend against its simulator, with no operator and no real node.

mod clusters;
mod installations;
mod listing;
mod machines;
mod recovery;
mod services;
mod vendor;

use std::collections::BTreeSet;
use std::net::Ipv4Addr;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use capstan_api::capi::ApiEndpoint;
use capstan_api::infrastructure::CapstanMachineSpec;
use capstan_cloud::{Backend, ClusterRequest, Error, ErrorKind, Instance, InstanceRequest, Policy, Reach};
use capstan_simulators::cloudstack::{CLOUD, CloudStack, IMAGE, OFFERING};
use capstan_simulators::world::Protocol;
use capstan_simulators::{Account, Site};
use serde_json::{Value, from_value, json};

const USER_DATA: &[u8] = b"#cloud-config\n";

/// An account, and the runtime that its clients share.
struct Cloud {
    account: Account,
    site: Site,
}

struct Cluster<'a> {
    cloud: &'a Cloud,
    backend: Arc<dyn Backend>,
    endpoint: Option<ApiEndpoint>,
}

impl Cloud {
    fn new() -> Result<Self> {
        let site = Site::loopback()?;
        Ok(Self { account: Account::open(CLOUD, &site)?, site })
    }

    fn simulator(&self) -> &CloudStack {
        self.account.downcast().unwrap()
    }

    /// Acts as the account's owner.
    fn call(&self, command: &str, parameters: Value) -> Result<Value> {
        self.simulator().call(command, parameters)
    }

    fn list(&self, command: &str) -> Vec<Value> {
        self.call(command, json!({})).unwrap().as_array().cloned().unwrap_or_default()
    }

    fn count(&self, kind: &str) -> usize {
        self.account.inventory().unwrap().iter().filter(|item| item.kind == kind).count()
    }

    fn writes(&self) -> usize {
        self.account.calls().count(|call| call.kind.is_write())
    }

    fn admits(&self, from: Ipv4Addr, to: Ipv4Addr, protocol: Protocol, port: u16) -> bool {
        self.account.world().unwrap().admits(from, to, protocol, port)
    }

    /// `spec` is a CapstanCluster's. Nothing is created yet.
    fn open(&self, id: &str, mut spec: Value, reach: Reach) -> Result<Cluster<'_>> {
        (spec["identityRef"], spec["clusterID"]) = (json!({"name": "unused"}), json!(id));
        let credentials = self.account.credentials().into_iter().map(|(key, value)| (key, value.into())).collect();
        let backend = capstan_cloud::open(&from_value(spec)?, &credentials, &Policy { reach, ..Policy::default() })?;
        Ok(Cluster { cloud: self, backend, endpoint: None })
    }

    /// A cluster that has been set up with these settings under `cloudstack`.
    fn cluster(&self, id: &str, settings: Value) -> Result<Cluster<'_>> {
        let mut cluster = self.open(id, json!({"cloudstack": settings}), Reach::Cluster)?;
        cluster.ensure()?;
        Ok(cluster)
    }

    /// Requires that the account holds only these kinds of item, that no tag of ours is left, and that every call
    /// so far was as CloudStack's listing describes.
    fn require_only(&self, kinds: &[&str]) -> Result<()> {
        let left = self.account.inventory()?;
        assert_eq!(left.iter().map(|item| item.kind).collect::<Vec<_>>(), kinds, "{left:?}");
        for record in ["listNetworks", "listPublicIpAddresses"].into_iter().flat_map(|command| self.list(command)) {
            ensure!(record["tags"] == json!([]), "tags are left on {record}");
        }
        listing::check(&self.account.calls().log())
    }
}

impl Cluster<'_> {
    fn run<T: Send + 'static, F: Future<Output = capstan_cloud::Result<T>> + Send>(
        &self,
        work: impl FnOnce(Arc<dyn Backend>) -> F + Send + 'static,
    ) -> Result<T> {
        let backend = self.backend.clone();
        self.cloud.site.block_on(async move { Ok(work(backend).await?) })
    }

    fn ensure(&mut self) -> Result<()> {
        let published = self.endpoint.clone();
        self.endpoint = self.run(async move |backend| {
            let request = ClusterRequest { published: published.as_ref(), api_server_port: 6443, pod_ranges: &[] };
            if published.is_none() {
                backend.check_cluster(&request).await?;
            }
            Ok(backend.ensure_cluster(&request).await?.endpoint)
        })?;
        Ok(())
    }

    /// Carries out a change to the settings.
    fn change(&mut self, id: &str, settings: Value) -> Result<()> {
        self.backend = self.cloud.open(id, json!({"cloudstack": settings}), Reach::Cluster)?.backend;
        self.ensure()
    }

    fn address(&self) -> Ipv4Addr {
        self.endpoint.as_ref().unwrap().host.parse().unwrap()
    }

    /// A machine with these settings beside the least. It is of the control plane if its name says so.
    fn machine(&self, name: &'static str, more: Value) -> Result<Instance> {
        self.machine_with(name, more, None, USER_DATA.to_vec())
    }

    fn machine_with(
        &self,
        name: &'static str,
        more: Value,
        zone: Option<&'static str>,
        data: Vec<u8>,
    ) -> Result<Instance> {
        let spec = machine_spec(more)?;
        self.run(async move |backend| {
            let request = InstanceRequest {
                machine: name,
                spec: &spec,
                kubernetes_version: None,
                control_plane: name.starts_with("control"),
                api_server_port: 6443,
                cluster_addresses: Vec::new(),
                group: name.split('-').next(),
                failure_domain: zone,
                user_data: &data,
                ignition: false,
            };
            backend.check_instance(&request).await?;
            backend.create_instance(&request).await
        })
    }

    fn sync_endpoint(&self, leaving: &[&str]) -> Result<Vec<String>> {
        let leaving: BTreeSet<_> = leaving.iter().map(|name| (*name).to_owned()).collect();
        Ok(self.run(async move |backend| backend.sync_endpoint(6443, &leaving).await)?.into_iter().collect())
    }

    fn delete_machine(&self, name: &'static str) -> Result<()> {
        self.run(async move |backend| backend.delete_instance(name).await)
    }

    fn delete(&self) -> Result<()> {
        self.run(async |backend| backend.delete_cluster().await)
    }
}

fn machine_spec(more: Value) -> Result<CapstanMachineSpec> {
    let mut settings = json!({"offering": {"name": OFFERING}, "image": {"name": IMAGE}});
    more.as_object().context("settings are an object")?.iter().for_each(|(key, value)| settings[key] = value.clone());
    Ok(from_value(json!({"cloudstack": settings}))?)
}

fn private(instance: &Instance) -> Ipv4Addr {
    instance.internal_ip.unwrap().to_string().parse().unwrap()
}

fn vm_id(instance: &Instance) -> &str {
    instance.provider_id.trim_start_matches("cloudstack:///")
}

#[track_caller]
fn refused<T>(outcome: Result<T>, kind: ErrorKind, words: &str) {
    let error = outcome.err().expect("it succeeded").downcast::<Error>().unwrap();
    assert!(error.kind == kind && error.message.contains(words), "{error:?}");
}
