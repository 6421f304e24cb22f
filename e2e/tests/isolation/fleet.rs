//! The operators under test, and a bystander that they must keep serving.

use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, Result, ensure};
use capstan_lab::kubectl::text;
use capstan_lab::processes::{Api, Front, Management, Operator, Provider, Sandbox, Tenant, condition, parse_yaml};
use capstan_lab::wait;
use capstan_simulators::{Account, ClusterSample, Site, hetzner};
use serde_json::{Value, json};

use crate::PATIENCE;

const HEAP_LIMIT: u64 = 512 << 20;
/// The one namespace in which core does its work.
pub const WITH_CORE: &str = "with-core";

pub struct Fleet {
    operators: Vec<Operator>,
    pub bystander: Tenant,
    workers: usize,
    pub management: Management,
}

impl Fleet {
    pub fn start() -> Result<Self> {
        static STARTED: AtomicUsize = AtomicUsize::new(0);
        let sandbox = Sandbox::new(&format!("isolation-{}", STARTED.fetch_add(1, Ordering::Relaxed)))?;
        let management = Management::install(sandbox, &Provider::ALL)?.with_heap_limit(HEAP_LIMIT);
        management.serve(&[Provider::Core], |_| vec![format!("--namespace={WITH_CORE}")])?;
        let bystander = Tenant::running(&management, "bystander", None)?;
        let mut fleet = Self { operators: Vec::new(), bystander, workers: 0, management };
        fleet.restart()?;
        Ok(fleet)
    }

    pub fn restart(&mut self) -> Result<()> {
        Provider::CAPSTAN.into_iter().try_for_each(|provider| self.restart_with(provider, &[]))
    }

    pub fn restart_with(&mut self, provider: Provider, flags: &[&str]) -> Result<()> {
        self.stop(provider)?;
        let lease = format!("--leader-election-namespace={}", provider.namespace());
        let flags = [&["--leader-elect", "--log-level=debug", &lease], flags].concat();
        let flags: Vec<_> = flags.into_iter().map(String::from).collect();
        self.operators.push(self.management.launch_with_webhooks(provider, &flags)?);
        Ok(())
    }

    pub fn stop(&mut self, provider: Provider) -> Result<()> {
        for mut operator in self.operators.extract_if(.., |operator| operator.provider == provider) {
            operator.process.require_running()?;
            operator.process.terminate()?;
        }
        Ok(())
    }

    pub fn operator(&self, provider: Provider) -> &Operator {
        self.operators.iter().find(|operator| operator.provider == provider).expect("it is stopped")
    }

    /// The bystander's new worker gets its data, and no operator has ended.
    pub fn require_unharmed(&mut self) -> Result<()> {
        self.workers += 1;
        let name = format!("worker-{}", self.workers);
        let served = self.bystander.add_worker(&name, json!({})).and_then(|()| self.bystander.wait_for(&name, "Ready"));
        for operator in &mut self.operators {
            operator.process.require_running()?;
            ensure!(operator.probe("/readyz")?.0 == 200, "{:?} is not ready", operator.provider);
            ensure!(!operator.log()?.contains("panicked"), "{:?} has panicked", operator.provider);
        }
        served?;
        ensure!(self.bystander.api.secret(&name, "value")?.contains("kubeadm join"), "the data joins nothing");
        Ok(())
    }

    /// The sum of the series of a metric that have all of these labels.
    pub fn metric(&self, provider: Provider, name: &str, labels: &[&str]) -> Result<u64> {
        let page = self.operator(provider).metrics()?;
        let series = page.lines().filter(|line| line.starts_with(name) && labels.iter().all(|it| line.contains(it)));
        series.map(|line| Ok(line.rsplit(' ').next().context("a series has no value")?.parse::<u64>()?)).sum()
    }

    pub fn wait_for_metric(&self, provider: Provider, name: &str, labels: &[&str], wanted: u64) -> Result<()> {
        wait::until(&format!("{name} of {provider:?} to be {wanted}"), PATIENCE, || {
            let value = self.metric(provider, name, labels)?;
            ensure!(value == wanted, "it is {value}");
            Ok(())
        })
    }

    pub fn wait_for_log(&self, provider: Provider, words: &str) -> Result<()> {
        wait::until(&format!("{provider:?} to log {words:?}"), PATIENCE, || {
            ensure!(self.operator(provider).log()?.contains(words), "it has not");
            Ok(())
        })
    }

    /// A cluster on a simulated Hetzner, whose cloud controllers the infrastructure provider hosts.
    pub fn hosted(&self, name: &str, front: Option<&Front>) -> Result<(Tenant, Account)> {
        let tenant = Tenant::running(&self.management, name, front)?;
        let account = Account::open(hetzner::CLOUD, &Site::in_sandbox(self.management.sandbox())?)?;
        tenant.api.create(&account.secret("cloud"))?;
        let spec = json!({"identityRef": {"name": "cloud"}, "hetzner": account.cluster_spec(ClusterSample::Minimal)?});
        tenant.add_part(&tenant.cluster, "infrastructure", "CapstanCluster", spec)?;
        tenant.api.wait_for("CapstanCluster", name, PATIENCE, |it| condition(it, "Ready")["status"] == "True")?;
        Ok((tenant, account))
    }
}

/// Gives the tenant a control plane, and returns its first Machine, which never boots.
pub fn add_control_plane(tenant: &Tenant, changes: Value) -> Result<Value> {
    let [template, mut control_plane] = control_plane(tenant.name())?;
    json_patch::merge(&mut control_plane["spec"], &changes);
    tenant.api.create(&template)?;
    tenant.api.patch("Cluster", tenant.name(), &json!({"spec": {"controlPlaneRef": reference(&control_plane)}}))?;
    tenant.add_part(&tenant.cluster, "controlplane", "CapstanControlPlane", control_plane["spec"].take())?;
    first_machine(&tenant.api)
}

pub fn first_machine(api: &Api) -> Result<Value> {
    wait::until("the first Machine", PATIENCE, || api.list("Machine")?.pop().context("there is none"))
}

/// A template, and a control plane of it.
pub fn control_plane(name: &str) -> Result<[Value; 2]> {
    let objects = parse_yaml(&CONTROL_PLANE.replace("NAME", name))?;
    objects.try_into().ok().context("there are not two objects")
}

pub fn reference(object: &Value) -> Value {
    let group = text(&object["apiVersion"]).split('/').next();
    json!({"apiGroup": group, "kind": object["kind"], "name": object["metadata"]["name"]})
}

/// Waits until the object's status holds these words anywhere.
pub fn wait_for_words(api: &Api, kind: &str, name: &str, words: &str) -> Result<()> {
    api.wait_for(kind, name, PATIENCE, |object| object["status"].to_string().contains(words)).map(drop)
}

pub fn wait_for_event(api: &Api, reason: &str) -> Result<Value> {
    wait::until(&format!("the event {reason}"), PATIENCE, || {
        api.list("Event")?.into_iter().find(|event| event["reason"] == reason).context("there is none")
    })
}

const CONTROL_PLANE: &str = "
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: CapstanMachineTemplate
metadata: {name: NAME}
spec: {template: {spec: {podman: {}}}}
---
apiVersion: controlplane.cluster.x-k8s.io/v1beta2
kind: CapstanControlPlane
metadata: {name: NAME}
spec:
  version: v1.34.3
  kubeadmConfigSpec: {clusterConfiguration: {encryptionAlgorithm: ECDSA-P256}}
  machineTemplate:
    spec:
      infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: CapstanMachineTemplate, name: NAME}
";
