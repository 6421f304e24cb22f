//! Workload clusters for tests and the demo, made the way a user makes them.

mod bare_machine;
pub mod cli;
mod diagnostics;
pub mod firewall;
mod moving;
mod operators;
pub mod recovery;
pub mod steps;
pub mod store;
pub mod upstream;
mod workload;
pub mod writer;

use std::collections::BTreeSet;
use std::fs;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

pub use self::diagnostics::dump;
pub use self::operators::{kill_operator, operator_log, operator_writes};
use crate::command::Run;
use crate::kubectl::{self, Kubectl, name, text};
use crate::lab::Lab;
use crate::{cache, progress, tools, wait};

/// When set, a failed scenario leaves its cluster to be examined.
pub const KEEP_VARIABLE: &str = "CAPSTAN_KEEP_FAILED";
const CLUSTER_ID_LABEL: &str = "capstan.cluster.x-k8s.io/cluster-id";
pub const CONTROL_PLANE_LABEL: &str = "cluster.x-k8s.io/control-plane";

/// What `clusterctl generate cluster` is asked for.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub version: &'static str,
    pub control_planes: usize,
    pub workers: usize,
}

impl Shape {
    /// A shape on the newer Kubernetes version.
    pub fn new(control_planes: usize, workers: usize) -> Self {
        Self { version: tools::NEW_KUBERNETES, control_planes, workers }
    }

    pub fn machines(&self) -> usize {
        self.control_planes + self.workers
    }
}

/// Runs `scenario` with a generated cluster, not yet applied, in a namespace of the same name. A failure prints the
/// objects' conditions and the logs. Either way the cluster is gone afterwards.
pub fn run(name: &str, shape: Shape, scenario: impl FnOnce(&mut Cluster) -> Result<()>) -> Result<()> {
    let lab = Lab::current()?;
    let kubectl = lab.kubectl()?;
    kubectl.command(&["create", "namespace", name]).run()?;
    kubectl.in_namespace(name).apply(&[lab.credentials()?])?;
    let mut cluster = Cluster::generate(&lab, name, name, shape)?;

    let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| scenario(&mut cluster)));
    let outcome = outcome.unwrap_or_else(|_| Err(anyhow::anyhow!("the scenario panicked")));
    if let Err(error) = &outcome {
        progress!("Scenario {name} failed: {error:#}\n{}", dump(&cluster));
        if std::env::var_os(KEEP_VARIABLE).is_some() {
            return outcome;
        }
    }
    let removal = cluster.delete().and_then(|()| kubectl.command(&["delete", "namespace", name, "--wait=false"]).run());
    outcome.and(removal)
}

/// A cluster's manifest, and a view of what has come of it.
pub struct Cluster {
    pub lab: Lab,
    pub name: String,
    pub namespace: String,
    /// A client of the management cluster, in this cluster's namespace.
    pub management: Kubectl,
    /// The manifest. Change it before [`Self::apply`].
    pub objects: Vec<Value>,
}

impl Cluster {
    /// Refers to a cluster whose manifest is not at hand.
    pub fn existing(lab: &Lab, namespace: &str, name: &str) -> Result<Self> {
        let management = lab.kubectl()?.in_namespace(namespace);
        Ok(Self { lab: lab.clone(), name: name.into(), namespace: namespace.into(), management, objects: Vec::new() })
    }

    pub fn generate(lab: &Lab, namespace: &str, name: &str, shape: Shape) -> Result<Self> {
        Self::generate_with(lab, namespace, name, shape, |_| ())
    }

    /// `adjust` may give `clusterctl generate cluster` more flags, and a template's variables.
    pub fn generate_with(
        lab: &Lab,
        namespace: &str,
        name: &str,
        shape: Shape,
        adjust: impl FnOnce(&mut std::process::Command),
    ) -> Result<Self> {
        let mut generate = lab.clusterctl(&["generate", "cluster", name, "--target-namespace", namespace]);
        adjust(&mut generate);
        generate.args(["--kubernetes-version", shape.version]);
        generate.args(["--control-plane-machine-count", &shape.control_planes.to_string()]);
        generate.args(["--worker-machine-count", &shape.workers.to_string()]);
        Ok(Self { objects: kubectl::parse(&generate.text()?)?, ..Self::existing(lab, namespace, name)? })
    }

    /// The manifest's first object of a kind.
    pub fn object(&mut self, kind: &str) -> Result<&mut Value> {
        let object = self.objects.iter_mut().find(|object| object["kind"] == kind);
        object.with_context(|| format!("the manifest has no {kind}"))
    }

    /// Takes the template's MachineHealthChecks out of the manifest, for a scenario that brings its own.
    pub fn remove_health_checks(&mut self) {
        self.objects.retain(|object| object["kind"] != "MachineHealthCheck");
    }

    pub fn apply(&self) -> Result<()> {
        self.management.send(&["apply"], &self.objects).map(drop)
    }

    /// The live object of a kind that the cluster has one of, such as `capstancontrolplane`.
    pub fn only(&self, kind: &str) -> Result<Value> {
        let objects = self.management.list(kind)?;
        ensure!(objects.len() == 1, "there are {} objects of kind {kind}", objects.len());
        objects.into_iter().next().context("no object")
    }

    /// Merges `spec` into that of the cluster's one object of a kind.
    pub fn edit(&self, kind: &str, spec: &Value) -> Result<()> {
        self.management.patch(kind, name(&self.only(kind)?), &json!({"spec": spec}))
    }

    pub fn machines(&self) -> Result<Vec<Value>> {
        self.management.select("machines", &format!("cluster.x-k8s.io/cluster-name={}", self.name))
    }

    /// They tell a Machine from any that has taken its place.
    pub fn machine_uids(&self) -> Result<BTreeSet<String>> {
        Ok(self.machines()?.iter().map(|machine| text(&machine["metadata"]["uid"]).to_owned()).collect())
    }

    pub fn control_plane_machines(&self) -> Result<Vec<Value>> {
        self.management
            .select("machines", &format!("cluster.x-k8s.io/cluster-name={},{CONTROL_PLANE_LABEL}", self.name))
    }

    /// Fails unless the cluster has exactly this shape, with every Machine and Node ready and nothing under way.
    pub fn require_shape(&self, shape: Shape) -> Result<()> {
        let mut machines = self.machines()?;
        let is_worker = |machine: &Value| machine["metadata"]["labels"][CONTROL_PLANE_LABEL].is_null();
        // Workers wait for the control plane, so its state is the more telling.
        machines.sort_by_key(is_worker);
        let found = (machines.iter().filter(|machine| !is_worker(machine)).count(), machines.len());
        for machine in &machines {
            kubectl::require(machine, "Ready")?;
            ensure!(machine["spec"]["version"] == shape.version, "{} has another version", name(machine));
            ensure!(machine["metadata"]["deletionTimestamp"].is_null(), "{} is being deleted", name(machine));
        }
        ensure!(found == (shape.control_planes, shape.machines()), "(control planes, machines) is {found:?}");
        let nodes = self.workload()?.list("nodes")?;
        ensure!(nodes.len() == shape.machines(), "there are {} Nodes", nodes.len());
        for node in &nodes {
            kubectl::require(node, "Ready")?;
            ensure!(
                node["status"]["nodeInfo"]["kubeletVersion"] == shape.version,
                "{} has another kubelet",
                name(node)
            );
        }
        Ok(())
    }

    /// Waits until the Cluster is Available and has this shape. Says what it waits for whenever that changes.
    pub fn wait_for(&self, shape: Shape, seconds: u64) -> Result<()> {
        let mut last = String::new();
        wait::until(&format!("cluster {} to be available", self.name), seconds, || {
            let state = self.require_shape(shape).and_then(|()| self.require_available());
            state.inspect_err(|error| {
                let reason = error.to_string().split_whitespace().collect::<Vec<_>>().join(" ");
                if reason != last {
                    progress!("{}", reason.chars().take(200).collect::<String>());
                    last = reason;
                }
            })
        })
    }

    fn require_available(&self) -> Result<()> {
        let cluster = self.management.get("cluster", &self.name)?;
        // Core never calls a Cluster without a control-plane object Available.
        let has_control_plane = !cluster["spec"]["controlPlaneRef"].is_null();
        kubectl::require(&cluster, if has_control_plane { "Available" } else { "WorkersAvailable" })
    }

    /// Waits until a MachineHealthCheck has found each Machine healthy.
    pub fn require_health_checks(&self) -> Result<()> {
        wait::until("every Machine to pass a health check", 60, || {
            self.machines()?.iter().try_for_each(|machine| kubectl::require(machine, "HealthCheckSucceeded"))
        })
    }

    /// The cluster's kubeconfig, which works inside the lab.
    pub fn kubeconfig(&self) -> Result<String> {
        let mut get = self.lab.clusterctl(&["get", "kubeconfig", &self.name, "--namespace", &self.namespace]);
        get.env("KUBECONFIG", self.management.kubeconfig()).text()
    }

    /// A client of the workload cluster.
    pub fn workload(&self) -> Result<Kubectl> {
        self.client_at(&format!("{}.{}.kubeconfig", self.namespace, self.name), &self.kubeconfig()?)
    }

    /// A client with another kubeconfig than the cluster's own.
    pub fn client_with(&self, kubeconfig: &str) -> Result<Kubectl> {
        self.client_at(&format!("{}.kubeconfig", cache::short_digest(kubeconfig)), kubeconfig)
    }

    fn client_at(&self, file: &str, kubeconfig: &str) -> Result<Kubectl> {
        let path = self.lab.file(file);
        // Renamed into place, since another thread's kubectl may be reading it.
        let fresh = tempfile::NamedTempFile::new_in(self.lab.file(""))?;
        fs::write(&fresh, kubeconfig)?;
        fresh.persist(&path)?;
        Kubectl::new(self.lab.network(), &path)
    }

    /// The Podman filter that selects everything of this cluster.
    pub fn podman_filter(&self) -> Result<String> {
        let id = text(&self.only("capstancluster")?["spec"]["clusterID"]).to_owned();
        ensure!(!id.is_empty(), "the CapstanCluster has no clusterID yet");
        Ok(format!("--filter=label={CLUSTER_ID_LABEL}={id}"))
    }

    /// The cluster's containers: its nodes, each named as its Node is, and its load balancer.
    pub fn containers(&self) -> Result<Vec<String>> {
        let mut list = self.lab.podman().command();
        let names = list.args(["ps", "--all", "--format={{.Names}}", &self.podman_filter()?]).text()?;
        Ok(names.lines().map(String::from).collect())
    }

    /// Deletes the Cluster by name, if it exists, and waits until it has gone.
    pub fn delete(&self) -> Result<()> {
        self.management.command(&["delete", "cluster", &self.name, "--ignore-not-found", "--wait=false"]).run()?;
        self.wait_until_gone()
    }

    /// Deletes every object of the manifest at once, as `kubectl delete -f` does, and waits until they have gone.
    pub fn delete_manifest(&self) -> Result<()> {
        self.management.send(&["delete", "--ignore-not-found", "--wait=false"], &self.objects)?;
        self.wait_until_gone()
    }

    fn wait_until_gone(&self) -> Result<()> {
        let kinds = "clusters,machines,capstanclusters,capstanmachines,capstancontrolplanes,capstanconfigs,secrets";
        wait::until(&format!("cluster {} to go", self.name), 240, || {
            let left = self.management.command(&["get", kinds, "--output=name"]).text()?;
            let is_credentials = |object: &str| object.starts_with("secret/") && object.ends_with("-credentials");
            let left: Vec<_> = left.lines().filter(|object| !is_credentials(object)).collect();
            ensure!(left.is_empty(), "these are left: {}", left.join(", "));
            Ok(())
        })
    }
}
