//! A backend driven the way the operator drives it, with nothing else running.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use capstan_api::capi::ApiEndpoint;
use capstan_api::infrastructure::{CapstanClusterSpec, CapstanMachineSpec};
use capstan_cloud::{Backend, ClusterRequest, Instance, InstanceRequest, Policy};
use capstan_lab::processes::Sandbox;
use capstan_lab::{tools, wait};
use capstan_simulators::{Account, Cloud, ClusterSample, Item, MachineSample, Site};
use serde_json::{from_value, json};

use crate::PATIENCE;

pub const USER_DATA: &str =
    "#cloud-config\nruncmd:\n  - mkdir -p /run/cluster-api\n  - touch /run/cluster-api/bootstrap-success.complete\n";
pub const MACHINES: [&str; 2] = ["control", "worker"];
/// Most of a case is waiting for the simulator's delays.
const CASES_AT_ONCE: usize = 6;

/// A cluster with every kind of resource, in an account of its own.
pub struct Case {
    pub account: Account,
    /// What the user had before.
    pub before: Vec<Item>,
    site: Site,
    wanted: Arc<Wanted>,
}

/// What the operator would keep in the objects, and so would know after a crash.
struct Wanted {
    cluster: CapstanClusterSpec,
    machine: CapstanMachineSpec,
    endpoint: Mutex<Option<ApiEndpoint>>,
    instances: Mutex<BTreeMap<&'static str, Instance>>,
}

impl Case {
    pub fn new(cloud: Cloud) -> Result<Self> {
        static SITE: OnceLock<Result<(Site, Sandbox)>> = OnceLock::new();
        let site = SITE.get_or_init(|| Sandbox::new("direct").and_then(|it| Ok((Site::in_sandbox(&it)?, it))));
        let site = site.as_ref().map_err(|error| anyhow!("{error:#}"))?.0.clone();
        let account = Account::open(cloud, &site)?;
        let cluster = json!({
            "identityRef": {"name": "unused"},
            "clusterID": format!("case-{:08x}", rand::random::<u32>()),
            cloud.name: account.cluster_spec(ClusterSample::Full)?,
        });
        let machine = json!({cloud.name: account.machine_spec(MachineSample::Full)?});
        let (cluster, machine) = (from_value(cluster)?, from_value(machine)?);
        let wanted = Arc::new(Wanted { cluster, machine, endpoint: Mutex::default(), instances: Mutex::default() });
        Ok(Self { before: account.inventory()?, account, site, wanted })
    }

    /// Runs `work` with a backend that remembers nothing, as after a restart.
    pub fn with_backend<T: Send + 'static, F: Future<Output = capstan_cloud::Result<T>> + Send>(
        &self,
        work: impl FnOnce(Arc<dyn Backend>) -> F + Send + 'static,
    ) -> Result<T> {
        let open = self.opener();
        self.site.block_on(async move { Ok(work(open()?).await?) })
    }

    fn opener(&self) -> impl FnOnce() -> capstan_cloud::Result<Arc<dyn Backend>> + Send + use<> {
        let credentials = self.account.credentials().into_iter().map(|(key, value)| (key, value.into())).collect();
        let wanted = self.wanted.clone();
        move || capstan_cloud::open(&wanted.cluster, &credentials, &Policy::default())
    }

    /// One pass over the cluster and its machines.
    pub fn pass(&self) -> Result<()> {
        let wanted = self.wanted.clone();
        self.with_backend(async move |backend| wanted.pass(&*backend).await)
    }

    pub fn converge(&self) -> Result<()> {
        wait::until("the cluster and its machines", PATIENCE, || self.pass())
    }

    /// Works until a fault holds a reply, and stops dead there. False if all was done without meeting one.
    pub fn run_until_held(&self) -> Result<bool> {
        let (open, wanted) = (self.opener(), self.wanted.clone());
        let work = self.site.tasks().spawn(async move {
            let backend = open()?;
            while wanted.pass(&*backend).await.is_err() {
                tokio::time::sleep(Duration::from_millis(300)).await;
            }
            anyhow::Ok(())
        });
        let held = wait::until("the held call", PATIENCE, || {
            let held = self.struck_call().is_some();
            ensure!(held || work.is_finished(), "it has not come");
            Ok(held)
        });
        work.abort();
        self.site.block_on(async { Ok(work.await.ok()) })?.transpose()?;
        self.account.calls().clear();
        held
    }

    /// The name of the call that a fault has struck, once it has been carried out.
    pub fn struck_call(&self) -> Option<String> {
        let log = self.account.calls().log();
        log.into_iter().find(|call| call.fault.is_some() && call.status.is_some()).map(|call| call.name)
    }

    pub fn provider_id(&self, machine: &str) -> String {
        self.wanted.instances.lock().unwrap()[machine].provider_id.clone()
    }

    pub fn delete(&self) -> Result<()> {
        for machine in MACHINES {
            let delete = || self.with_backend(async move |backend| backend.delete_instance(machine).await);
            wait::until(&format!("{machine} to be deleted"), PATIENCE, delete)?;
        }
        let delete = || self.with_backend(async |backend| backend.delete_cluster().await);
        wait::until("the cluster to be deleted", PATIENCE, delete)
    }

    /// What the account has beyond what the user had.
    pub fn made(&self) -> Result<Vec<Item>> {
        added(&self.account, &self.before)
    }
}

impl Wanted {
    async fn pass(&self, backend: &dyn Backend) -> capstan_cloud::Result<()> {
        let (published, pod_ranges) = (self.endpoint.lock().unwrap().clone(), ["10.244.0.0/16".parse().unwrap()]);
        let request = ClusterRequest { published: published.as_ref(), api_server_port: 6443, pod_ranges: &pod_ranges };
        if published.is_none() {
            backend.check_cluster(&request).await?;
        }
        let endpoint = backend.ensure_cluster(&request).await?.endpoint;
        assert!(endpoint.is_some() && (published.is_none() || published == endpoint), "{published:?}, {endpoint:?}");
        *self.endpoint.lock().unwrap() = endpoint;
        for machine in MACHINES {
            let request = InstanceRequest {
                machine,
                spec: &self.machine,
                kubernetes_version: tools::NEW_KUBERNETES.parse().ok(),
                control_plane: machine == "control",
                api_server_port: 6443,
                cluster_addresses: Vec::new(),
                group: Some(machine),
                failure_domain: None,
                user_data: USER_DATA.as_bytes(),
                ignition: false,
            };
            if !self.instances.lock().unwrap().contains_key(machine) {
                backend.check_instance(&request).await?;
                let instance = backend.create_instance(&request).await?;
                self.instances.lock().unwrap().insert(machine, instance);
            } else if let Some(instance) = backend.instance(machine).await? {
                backend.repair_instance(&InstanceRequest { user_data: &[], ..request }, &instance).await?;
            }
        }
        backend.sync_endpoint(6443, &BTreeSet::new()).await.map(drop)
    }
}

/// The account's items that are not among those from `before`. It fails if one of those has gone.
pub fn added(account: &Account, before: &[Item]) -> Result<Vec<Item>> {
    let mut now = account.inventory()?;
    for item in before {
        let place = now.iter().position(|other| (other.kind, &other.id) == (item.kind, &item.id));
        now.remove(place.with_context(|| format!("the user's {item:?} has gone"))?);
    }
    Ok(now)
}

/// How many there are of each kind.
pub fn census(items: &[Item]) -> BTreeMap<&'static str, usize> {
    let mut counts = BTreeMap::new();
    items.iter().for_each(|item| *counts.entry(item.kind).or_default() += 1);
    counts
}

/// Checks each number below `count`, several at a time, and reports every failure.
pub fn for_each(count: usize, check: impl Fn(usize) -> Result<()> + Sync) -> Result<()> {
    ensure!(count > 0, "there is nothing to check");
    let (next, failures) = (AtomicUsize::new(0), Mutex::new(Vec::new()));
    std::thread::scope(|scope| {
        for _ in 0..CASES_AT_ONCE {
            scope.spawn(|| {
                for index in std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed)).take_while(|i| *i < count)
                {
                    let failure = check(index).err().map(|error| format!("case {index}: {error:#}"));
                    failures.lock().unwrap().extend(failure);
                }
            });
        }
    });
    let failures = failures.into_inner().unwrap();
    ensure!(failures.is_empty(), "{} of {count} cases failed:\n{}", failures.len(), failures.join("\n"));
    println!("{count} cases passed");
    Ok(())
}
