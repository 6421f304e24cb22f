//! The operator and Cluster API's core as processes, with one account.

use std::sync::OnceLock;

use anyhow::{Context, Result, anyhow, ensure};
use capstan_lab::kubectl::text;
use capstan_lab::processes::{Api, Management, Operator, Provider, Sandbox, condition};
use capstan_lab::{tools, wait};
use capstan_simulators::{Account, Cloud, ClusterSample, Item, MachineSample, Site, Strings};
use serde_json::{Value, json};

use crate::PATIENCE;
use crate::direct::{USER_DATA, added};

pub const CREDENTIALS: &str = "credentials";
pub const CLUSTER: &str = "one";
const GROUP: &str = "infrastructure.cluster.x-k8s.io";

pub struct Scene {
    pub account: Account,
    /// A client in the scene's first namespace.
    pub api: Api,
    /// The value of `--watch-filter` that keeps this scene's operator to this scene.
    name: String,
    operator: Option<Operator>,
    before: Vec<Item>,
    cluster_spec: Value,
}

pub fn management() -> Result<&'static Management> {
    static SHARED: OnceLock<Result<Management>> = OnceLock::new();
    let shared = SHARED.get_or_init(|| {
        let providers = [Provider::Core, Provider::Infrastructure];
        let management = Management::install(Sandbox::new("backends")?, &providers)?;
        management.serve(&providers, |provider| match provider {
            Provider::Core => Vec::new(),
            _ => vec![format!("--namespace={}", provider.namespace())],
        })?;
        Ok(management)
    });
    shared.as_ref().map_err(|error| anyhow!("the management cluster did not start: {error:#}"))
}

impl Scene {
    /// A namespace with the credentials and the bootstrap data, and an operator. Its clusters will be `sample`s.
    pub fn new(cloud: Cloud, row: &str, sample: ClusterSample) -> Result<Self> {
        let (management, name) = (management()?, format!("{}-{row}", cloud.name));
        let account = Account::open(cloud, &Site::in_sandbox(management.sandbox())?)?;
        let cluster_spec = account.cluster_spec(sample)?;
        let (before, api) = (account.inventory()?, management.api().clone());
        let mut scene = Self { account, api, name, operator: None, before, cluster_spec };
        scene.api = scene.namespace("")?;
        scene.start_operator()?;
        Ok(scene)
    }

    /// A scene whose cluster is ready, and whose control-plane machine `control` has its instance.
    pub fn running(cloud: Cloud, row: &str, sample: ClusterSample) -> Result<Self> {
        let scene = Self::new(cloud, row, sample)?;
        scene.populate(&scene.api, CLUSTER, "control")?;
        Ok(scene)
    }

    pub fn namespace(&self, suffix: &str) -> Result<Api> {
        let api = management()?.namespace(&format!("{}{suffix}", self.name))?;
        api.create(&self.account.secret(CREDENTIALS))?;
        api.create(&secret("data", json!({"value": USER_DATA})))?;
        Ok(api)
    }

    /// Core makes a pool's Machines only once it reaches the cluster, so the management cluster stands in for that.
    pub fn lend_api_server(&self) -> Result<()> {
        self.api.create(&management()?.lent_kubeconfig(CLUSTER)).map(drop)
    }

    pub fn start_operator(&mut self) -> Result<()> {
        self.start_operator_with(&[])
    }

    pub fn start_operator_with(&mut self, variables: &[(&str, &str)]) -> Result<()> {
        let filter = format!("--watch-filter={}", self.name);
        self.operator = Some(management()?.launch_with(Provider::Infrastructure, &[&filter], variables)?);
        Ok(())
    }

    pub fn kill_operator(&mut self) {
        self.operator = None;
    }

    /// Replaces the Secret's data while no operator runs.
    pub fn restart_with(&mut self, credentials: Strings) -> Result<()> {
        self.kill_operator();
        self.api.patch("Secret", CREDENTIALS, &json!({"data": null, "stringData": credentials}))?;
        self.start_operator()
    }

    pub fn restart_with_default_budget(&mut self) -> Result<()> {
        let mut credentials = self.account.credentials();
        credentials.remove("request-burst");
        self.restart_with(credentials)
    }

    pub fn object(&self, kind: &str, name: &str, spec: Value) -> Value {
        let group = if kind.starts_with("Capstan") { GROUP } else { "cluster.x-k8s.io" };
        let metadata = json!({"name": name, "labels": {"cluster.x-k8s.io/watch-filter": self.name}});
        json!({"apiVersion": format!("{group}/v1beta2"), "kind": kind, "metadata": metadata, "spec": spec})
    }

    /// The CapstanCluster and the Cluster.
    pub fn cluster(&self, name: &str) -> [Value; 2] {
        let spec = json!({"identityRef": {"name": CREDENTIALS}, self.account.cloud.name: self.cluster_spec});
        let cluster = json!({
            "clusterNetwork": {"pods": {"cidrBlocks": ["10.244.0.0/16"]}},
            "infrastructureRef": reference("CapstanCluster", name),
        });
        [self.object("CapstanCluster", name, spec), self.object("Cluster", name, cluster)]
    }

    pub fn machine_spec(&self, sample: MachineSample) -> Result<Option<Value>> {
        Ok(self.account.machine_spec(sample)?.map(|settings| json!({self.account.cloud.name: settings})))
    }

    /// The CapstanMachine and the Machine, which is of the control plane if its name says so.
    pub fn machine(&self, cluster: &str, name: &str) -> Result<[Value; 2]> {
        let spec = self.machine_spec(MachineSample::Minimal)?.context("there is no minimal machine")?;
        let mut machine = self.object("Machine", name, machine_spec(cluster, reference("CapstanMachine", name)));
        if name.contains("control") {
            machine["metadata"]["labels"]["cluster.x-k8s.io/control-plane"] = json!("");
        }
        Ok([self.object("CapstanMachine", name, spec), machine])
    }

    /// Creates a cluster and one machine, and waits until the machine's instance runs.
    pub fn populate(&self, api: &Api, cluster: &str, machine: &str) -> Result<()> {
        create(api, &self.cluster(cluster))?;
        create(api, &self.machine(cluster, machine)?)?;
        wait_for_reason(api, "CapstanCluster", cluster, &["Ready"])?;
        self.wait_until_running(api, machine).map(drop)
    }

    /// Returns the provider ID.
    pub fn wait_until_running(&self, api: &Api, machine: &str) -> Result<String> {
        let object = api.wait_for("CapstanMachine", machine, PATIENCE, |it| it["spec"]["providerID"].is_string())?;
        let id = text(&object["spec"]["providerID"]);
        wait::until(&format!("{id} to run"), PATIENCE, || {
            ensure!(self.account.world()?.vm(id).is_some_and(|vm| vm.running), "it does not");
            Ok(id.to_owned())
        })
    }

    /// No Node will come, so this records the bootstrap as done, and waits for the machine to be ready.
    pub fn pretend_bootstrapped(&self, machine: &str) -> Result<()> {
        let record = json!({"metadata": {"annotations": {capstan_api::infrastructure::BOOTSTRAPPED: "true"}}});
        self.api.patch("CapstanMachine", machine, &record)?;
        wait_for_reason(&self.api, "CapstanMachine", machine, &["Ready"]).map(drop)
    }

    /// What the account has beyond what the user had.
    pub fn made(&self) -> Result<Vec<Item>> {
        added(&self.account, &self.before)
    }

    /// Deletes the cluster, and requires that the account is as it was by the time that the Cluster has gone.
    pub fn finish(&self) -> Result<()> {
        delete(&self.api, "Cluster", CLUSTER)?;
        self.require_nothing_left()
    }

    pub fn require_nothing_left(&self) -> Result<()> {
        let left = self.made()?;
        ensure!(left.is_empty(), "these are left: {left:?}");
        Ok(())
    }
}

pub fn secret(name: &str, data: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": data})
}

pub fn reference(kind: &str, name: &str) -> Value {
    json!({"apiGroup": GROUP, "kind": kind, "name": name})
}

pub fn machine_spec(cluster: &str, infrastructure: Value) -> Value {
    json!({
        "clusterName": cluster,
        "version": tools::NEW_KUBERNETES,
        "bootstrap": {"dataSecretName": "data"},
        "infrastructureRef": infrastructure,
    })
}

pub fn create(api: &Api, objects: &[Value]) -> Result<()> {
    objects.iter().try_for_each(|object| api.create(object).map(drop))
}

pub fn delete(api: &Api, kind: &str, name: &str) -> Result<()> {
    api.delete(kind, name)?;
    api.wait_until_gone(kind, name, PATIENCE).with_context(|| {
        let objects = ["CapstanCluster", "CapstanMachine"].into_iter().flat_map(|kind| api.list(kind)).flatten();
        objects.map(|object| format!("{}\n", condition(&object, "Ready"))).collect::<String>()
    })
}

/// Waits for the Ready condition to have one of these reasons, and returns its message.
pub fn wait_for_reason(api: &Api, kind: &str, name: &str, reasons: &[&str]) -> Result<String> {
    let has_reason = |object: &Value| reasons.contains(&text(&condition(object, "Ready")["reason"]));
    Ok(text(&condition(&api.wait_for(kind, name, PATIENCE, has_reason)?, "Ready")["message"]).to_owned())
}

/// An edit starts a pass that reads afresh, which spares the wait for the next poll.
pub fn poke(api: &Api, kind: &str, name: &str) -> Result<()> {
    api.patch(kind, name, &json!({"metadata": {"labels": {"look": rand::random::<u32>().to_string()}}})).map(drop)
}
