//! A pool on a simulated cloud. The management cluster doubles as the workload cluster, and the test as its kubelets.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use capstan_lab::kubectl::{self, items, name, text};
use capstan_lab::processes::{Api, Management, Operator, Provider};
use capstan_lab::wait;
use capstan_simulators::{Account, ClusterSample, MachineSample, Site, hetzner};
use serde_json::{Value, json};

pub const PATIENCE: u64 = 300;
pub const POOL: &str = "CapstanMachinePool";
pub const NAME: &str = "workers";
pub const CLUSTER: &str = "pools";

pub struct Scene<'a> {
    pub api: Api,
    pub account: Account,
    management: &'a Management,
    infrastructure: Option<Operator>,
    _bootstrap: Operator,
    /// The provider ID of every instance that has become a Node.
    pub joined: BTreeSet<String>,
}

impl<'a> Scene<'a> {
    pub fn create(management: &'a Management) -> Result<Self> {
        let api = management.namespace(CLUSTER)?;
        let account = Account::open(hetzner::CLOUD, &Site::in_sandbox(management.sandbox())?)?;
        api.create(&account.secret("credentials"))?;
        api.create(&json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default"}}))?;
        api.create(&management.lent_kubeconfig(CLUSTER))?;
        let machine = json!({"hetzner": account.machine_spec(MachineSample::Minimal)?});
        let cluster = json!({
            "identityRef": {"name": "credentials"},
            "failureDomains": [{"name": "fsn1"}, {"name": "nbg1"}],
            "hetzner": account.cluster_spec(ClusterSample::Full)?,
        });
        let pool = json!({"template": machine});
        for (kind, name, spec) in
            [("CapstanCluster", CLUSTER, cluster), ("CapstanMachine", "founder", machine), (POOL, NAME, pool)]
        {
            let version = "infrastructure.cluster.x-k8s.io/v1beta2";
            api.create(&json!({"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec}))?;
        }
        api.create_yaml(include_str!("cluster.yaml"))?;
        let _bootstrap = management.launch(Provider::Bootstrap, &[])?;
        let mut scene = Self { api, account, management, infrastructure: None, _bootstrap, joined: BTreeSet::new() };
        scene.crash_operator()?;
        Ok(scene)
    }

    /// Kills the infrastructure operator, and starts another.
    pub fn crash_operator(&mut self) -> Result<()> {
        self.infrastructure = None;
        self.infrastructure = Some(self.management.launch(Provider::Infrastructure, &[])?);
        Ok(())
    }

    pub fn machines(&self) -> Result<Vec<Value>> {
        let mut machines = self.api.list("Machine")?;
        machines.retain(|machine| machine["metadata"]["labels"]["cluster.x-k8s.io/pool-name"] == NAME);
        Ok(machines)
    }

    /// The provider IDs of the instances that the cloud has, the control plane's among them.
    pub fn instances(&self) -> Result<BTreeSet<String>> {
        Ok(self.account.world()?.vms.into_iter().map(|vm| vm.provider_id).collect())
    }

    /// Gives each new instance a ready Node, with a pod on it that only a drain removes.
    pub fn join_nodes(&mut self) -> Result<()> {
        for vm in self.account.world()?.vms.into_iter().filter(|vm| vm.running) {
            if !self.joined.insert(vm.provider_id.clone()) {
                continue;
            }
            let states =
                [("Ready", "True"), ("MemoryPressure", "False"), ("DiskPressure", "False"), ("PIDPressure", "False")];
            let since = "2025-01-01T00:00:00Z";
            let conditions =
                states.map(|(kind, status)| json!({"type": kind, "status": status, "lastTransitionTime": since}));
            let metadata = json!({"name": vm.hostname});
            let spec = json!({
                "nodeName": vm.hostname, "terminationGracePeriodSeconds": 0,
                "containers": [{"name": "a", "image": "a"}],
            });
            self.api.create(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}))?;
            self.api.create(&json!({
                "apiVersion": "v1", "kind": "Node", "metadata": metadata,
                "spec": {"providerID": vm.provider_id}, "status": {"conditions": conditions},
            }))?;
        }
        Ok(())
    }

    /// Waits for `replicas` Machines, none of which is in `gone`, and gives their names. All along, at least
    /// `available` must be available, and there may be one instance too many at most.
    pub fn settle(&mut self, replicas: usize, available: usize, gone: &BTreeSet<String>) -> Result<BTreeSet<String>> {
        let most = self.instances()?.len().max(1 + replicas + 1);
        wait::until("the pool to settle", PATIENCE, || {
            self.join_nodes()?;
            let (machines, pool) = (self.machines()?, self.api.get(POOL, NAME)?);
            let serves = |machine: &&Value| {
                machine["metadata"]["deletionTimestamp"].is_null() && kubectl::require(machine, "Available").is_ok()
            };
            assert!(machines.iter().filter(serves).count() >= available, "too few are available: {machines:#?}");
            assert!(self.instances()?.len() <= most, "there are too many instances");

            kubectl::require(&pool, "Ready")?;
            let names: BTreeSet<_> = machines.iter().map(|machine| name(machine).to_owned()).collect();
            ensure!(names.len() == replicas && names.is_disjoint(gone), "the Machines are {names:?}");
            let ids: BTreeSet<_> = machines.iter().map(|machine| text(&machine["spec"]["providerID"])).collect();
            let listed = self.api.get("MachinePool", NAME)?["spec"]["providerIDList"].clone();
            ensure!(ids == items(&listed).iter().map(text).collect(), "the MachinePool lists {listed}");
            let counts = [self.instances()?.len(), self.api.list("Node")?.len(), self.api.list("Pod")?.len()];
            ensure!(counts == [replicas + 1; 3], "(instances, Nodes, undrained pods) is {counts:?}");
            Ok(names)
        })
    }
}
