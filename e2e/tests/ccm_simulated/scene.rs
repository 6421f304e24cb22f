//! One cluster's controllers, on a clock that the test drives.

use std::cell::Cell;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use capstan_ccm::{Manager, NodeControllers};
use capstan_cloud::{Instance, Reach};
use capstan_lab::kubectl::name;
use capstan_lab::processes::{Api, Management, Sandbox};
use capstan_lab::wait;
use capstan_runtime::{Connection, Key, explain};
use capstan_simulators::world::LoadBalancer;
use capstan_simulators::{Account, Cloud, ClusterSample, Item, Site, Strings};
use kube::client::{Body, ClientBuilder};
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::PATIENCE;
use crate::account::{self, Infrastructure, POD_NETWORK, has_routes};
use crate::objects::{self, UNINITIALIZED, has_taint, node_of, readiness, with};

const SCENE_LABEL: &str = "scene";
/// How far the clock moves each time that a test looks in vain.
const TICK: Duration = Duration::from_secs(5);

pub struct Scene {
    pub account: Account,
    pub site: Site,
    pub cluster: Infrastructure,
    /// A client in the scene's namespace.
    pub api: Api,
    /// What the user had before.
    before: Vec<Item>,
    manager: Arc<Manager>,
    cloud: capstan_ccm::Cloud,
    /// How far the controllers' clock is ahead.
    lead: Cell<Duration>,
}

/// What the two lanes said after a pass.
pub struct Outcome {
    pub next: Duration,
    pub problems: Vec<String>,
}

fn api_server() -> Result<&'static Management> {
    static SHARED: OnceLock<Result<Management>> = OnceLock::new();
    let shared = SHARED.get_or_init(|| Management::install(Sandbox::new("ccm")?, &[]));
    shared.as_ref().map_err(|error| anyhow!("the API server did not start: {error:#}"))
}

impl Scene {
    pub fn new(cloud: Cloud, sample: ClusterSample) -> Result<Self> {
        Self::with_settings(cloud, sample, json!({}))
    }

    pub fn with_settings(cloud: Cloud, sample: ClusterSample, change: Value) -> Result<Self> {
        let server = api_server()?;
        let site = Site::in_sandbox(server.sandbox())?;
        let account = Account::open(cloud, &site)?;
        account.cluster_spec(sample)?;
        let before = account.inventory()?;
        let cluster = Infrastructure::create(&account, &site, sample, change)?;
        let (kubeconfig, id) = (Kubeconfig::read_from(server.kubeconfig())?, cluster.id.clone());
        let manager = site.block_on(async move {
            let client = scoped_client(kubeconfig, id).await?;
            let connection = Connection::new(Key::new("", ""), client, "test", &Default::default(), Default::default());
            Ok(Arc::new(Manager::watch(connection, |_| {})))
        })?;
        let (api, cloud) = (server.namespace(&cluster.id)?, capstan_ccm::Cloud::new(cluster.backend.clone()));
        Ok(Self { account, site, cluster, api, before, manager, cloud, lead: Cell::default() })
    }

    /// Gives the controllers a new backend, as after a change to the CapstanCluster or its Secret.
    pub fn reopen(&mut self, change: Value, credentials: Strings, reach: Reach) -> Result<()> {
        self.cluster.spec = with(self.cluster.spec.take(), change);
        self.cluster.backend = account::open(&self.site, &self.cluster.spec, credentials, reach)?;
        self.cloud = capstan_ccm::Cloud::new(self.cluster.backend.clone());
        Ok(())
    }

    pub fn create(&self, object: Value) -> Result<Value> {
        self.api.create(&with(object, json!({"metadata": {"labels": {SCENE_LABEL: self.cluster.id}}})))
    }

    /// Running workers, each with an initialized Node of its machine's name.
    pub fn workers(&self, count: usize) -> Result<Vec<Instance>> {
        let instances = self.cluster.launch(&Vec::from_iter((0..count).map(|number| format!("w{number}"))))?;
        instances.iter().try_for_each(|instance| self.create(node_of(instance)).map(drop))?;
        self.until("the Nodes to be initialized", || {
            let is_new = |node: &&Value| has_taint(node, UNINITIALIZED);
            self.nodes()?.iter().find(is_new).map_or(Ok(()), |node| Err(anyhow!("{} is not", name(node))))
        })?;
        Ok(instances)
    }

    pub fn nodes(&self) -> Result<Vec<Value>> {
        let path = format!("/api/v1/nodes?labelSelector={SCENE_LABEL}={}", self.cluster.id);
        Ok(serde_json::from_value(self.api.request("GET", &path, None)?.ok()?["items"].take())?)
    }

    pub fn set_ready(&self, node: &str, is_ready: bool) -> Result<()> {
        self.api.patch("Node", &format!("{node}/status"), &json!({"status": readiness(is_ready)})).map(drop)
    }

    pub fn advance(&self, span: Duration) {
        self.lead.set(self.lead.get() + span);
    }

    /// One pass of each lane.
    pub fn pass(&self) -> Result<Outcome> {
        let route = has_routes(self.account.cloud.name).then(|| vec![POD_NETWORK.parse().unwrap()]);
        let controllers = NodeControllers { node: true, lifecycle: true, route, serving_certificates: false };
        let (manager, cloud, now) = (self.manager.clone(), self.cloud.clone(), Instant::now() + self.lead.get());
        self.site.block_on(async move {
            let reports =
                [manager.serve_nodes(&cloud, &controllers, now).await, manager.serve_services(&cloud, now).await];
            let mut outcome = Outcome { next: Duration::MAX, problems: Vec::new() };
            for report in reports {
                let report =
                    report.unwrap_or_else(|error| capstan_ccm::Report { errors: vec![error], ..Default::default() });
                outcome.next = outcome.next.min(report.next);
                outcome.problems.extend(report.errors.iter().map(explain).chain(report.unwatched));
            }
            Ok(outcome)
        })
    }

    /// Runs the controllers until `check` succeeds.
    pub fn until<T>(&self, what: &str, check: impl Fn() -> Result<T>) -> Result<T> {
        wait::until(what, PATIENCE, || {
            self.advance(TICK);
            let problems = self.pass()?.problems;
            check().with_context(|| format!("the last pass met {problems:?}"))
        })
    }

    /// Runs the controllers until the Service's ports lead to exactly these instances.
    pub fn served(&self, service: &str, instances: &[Instance]) -> Result<LoadBalancer> {
        let check = || objects::require_served(&self.api, &self.account.world()?, service, instances);
        self.until(&format!("the Service {service} to be served"), check)
    }

    /// Runs the controllers until the object has an event with these words, and returns it.
    pub fn told(&self, object: &Value, words: &[&str]) -> Result<String> {
        self.until("an event", || objects::require_event(&self.api, object, words))
    }

    pub fn delete(&self, kind: &str, name: &str) -> Result<()> {
        self.api.delete(kind, name)?;
        self.until("a deletion", || objects::require_gone(&self.api, kind, name))
    }

    /// What the account has, whatever the IDs.
    pub fn things(&self) -> Result<Vec<(&'static str, String)>> {
        let mut things = Vec::from_iter(self.account.inventory()?.into_iter().map(|item| (item.kind, item.name)));
        things.sort();
        Ok(things)
    }

    /// Deletes the cluster with its Services still in place, and requires that the account is as it was.
    pub fn finish(self) -> Result<()> {
        self.cluster.delete()?;
        let mut left = self.account.inventory()?;
        left.retain(|item| !self.before.contains(item));
        ensure!(left.is_empty(), "the cluster has gone, and left {left:?}");
        Ok(())
    }
}

/// Nodes have no namespace, so scenes share the API server by each watching only what has its label.
async fn scoped_client(kubeconfig: Kubeconfig, scene: String) -> Result<kube::Client> {
    let mut config = kube::Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?;
    config.proxy_url = None;
    let narrow = tower::util::MapRequestLayer::new(move |mut request: http::Request<Body>| {
        if ["/api/v1/nodes", "/api/v1/services"].contains(&request.uri().path()) {
            *request.uri_mut() = format!("{}&labelSelector={SCENE_LABEL}%3D{scene}", request.uri()).parse().unwrap();
        }
        request
    });
    Ok(ClientBuilder::try_from(config)?.with_layer(&narrow).build())
}
