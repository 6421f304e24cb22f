//! A cluster's resources in an account, made by calling the backend as the operator would.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use capstan_api::capi::ApiEndpoint;
use capstan_api::infrastructure::CapstanMachineSpec;
use capstan_cloud::{Backend, ClusterRequest, Instance, InstanceRequest, Policy, Reach, State};
use capstan_lab::{tools, wait};
use capstan_simulators::{Account, ClusterSample, MachineSample, Site, Strings};
use serde_json::{Value, from_value, json};

use crate::PATIENCE;
use crate::objects::with;

pub const POD_NETWORK: &str = "10.244.0.0/16";

pub struct Infrastructure {
    pub id: String,
    /// The CapstanCluster's.
    pub spec: Value,
    pub backend: Arc<dyn Backend>,
    pub endpoint: Option<ApiEndpoint>,
    machine: CapstanMachineSpec,
    site: Site,
}

impl Infrastructure {
    /// `change` is merged into the sample's settings.
    pub fn create(account: &Account, site: &Site, sample: ClusterSample, change: Value) -> Result<Self> {
        let (id, backend) = (format!("case-{:08x}", rand::random::<u32>()), account.cloud.name);
        let settings = with(account.cluster_spec(sample)?, change);
        let mut spec = json!({"identityRef": {"name": "unused"}, "clusterID": id, backend: settings});
        spec["cloudControllers"]["route"] = json!(has_routes(backend));
        let machine = from_value(json!({backend: account.machine_spec(MachineSample::Minimal)?}))?;
        let backend = open(site, &spec, account.credentials(), Reach::Cluster)?;
        let mut this = Self { id, spec, backend, endpoint: None, machine, site: site.clone() };
        this.endpoint = this.reconcile()?;
        Ok(this)
    }

    /// Repeats a call until the backend has finished with it.
    pub fn call<T: Send + 'static, F: Future<Output = capstan_cloud::Result<T>> + Send + 'static>(
        &self,
        what: &str,
        call: impl Fn(Arc<dyn Backend>) -> F,
    ) -> Result<T> {
        wait::until(what, PATIENCE, || {
            let work = call(self.backend.clone());
            self.site.block_on(async { Ok(work.await?) })
        })
    }

    /// What the cluster reconciler does in a pass.
    pub fn reconcile(&self) -> Result<Option<ApiEndpoint>> {
        self.call("the cluster's resources", |backend| {
            let (published, pod_ranges) = (self.endpoint.clone(), [POD_NETWORK.parse().unwrap()]);
            async move {
                let request =
                    ClusterRequest { published: published.as_ref(), api_server_port: 6443, pod_ranges: &pod_ranges };
                let made = backend.ensure_cluster(&request).await?;
                if made.endpoint.is_some() {
                    backend.sync_endpoint(6443, &BTreeSet::new()).await?;
                }
                Ok(made.endpoint)
            }
        })
    }

    /// Running instances. One is of the control plane if its name says so.
    pub fn launch(&self, names: &[impl AsRef<str> + Sync]) -> Result<Vec<Instance>> {
        let mut ids = Vec::new();
        for batch in names.chunks(10) {
            std::thread::scope(|scope| {
                let started = Vec::from_iter(batch.iter().map(|name| scope.spawn(|| self.start(name.as_ref()))));
                started.into_iter().try_for_each(|thread| thread.join().unwrap().map(|id| ids.push(id)))
            })?;
        }
        wait::until("the instances to run", PATIENCE, || {
            let listed = self.call("the instances", async |backend| backend.instances().await)?;
            let find = |id: &String| {
                let instance =
                    listed.iter().find(|instance| instance.provider_id == *id).context("one is not listed")?;
                ensure!(instance.state == State::Running && instance.internal_ip.is_some(), "{instance:?}");
                Ok(instance.clone())
            };
            ids.iter().map(find).collect()
        })
    }

    fn start(&self, name: &str) -> Result<String> {
        self.call(name, |backend| {
            let (machine, spec) = (format!("{}-{name}", self.id), self.machine.clone());
            async move {
                let request = InstanceRequest {
                    machine: &machine,
                    spec: &spec,
                    kubernetes_version: tools::NEW_KUBERNETES.parse().ok(),
                    control_plane: machine.contains("control"),
                    api_server_port: 6443,
                    cluster_addresses: Vec::new(),
                    group: None,
                    failure_domain: None,
                    user_data: b"#cloud-config\n",
                    ignition: false,
                };
                Ok(backend.create_instance(&request).await?.provider_id)
            }
        })
    }

    pub fn terminate(&self, instance: &Instance) -> Result<()> {
        self.call("an instance's deletion", |backend| {
            let machine = instance.machine.clone();
            async move { backend.delete_instance(&machine).await }
        })
    }

    pub fn delete(&self) -> Result<()> {
        self.call("the cluster's deletion", async |backend| backend.delete_cluster().await)
    }
}

pub fn open(site: &Site, spec: &Value, credentials: Strings, reach: Reach) -> Result<Arc<dyn Backend>> {
    let credentials = credentials.into_iter().map(|(key, value)| (key, value.into())).collect();
    let (spec, policy) = (from_value(spec.clone())?, Policy { reach, ..Policy::default() });
    site.block_on(async move { Ok(capstan_cloud::open(&spec, &credentials, &policy)?) })
}

pub fn has_routes(backend: &str) -> bool {
    capstan_api::infrastructure::BackendKind::ALL.iter().any(|kind| kind.field() == backend && kind.has_routes())
}
