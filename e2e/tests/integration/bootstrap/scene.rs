//! One Cluster in a namespace of its own. Core only answers its webhooks, and the test writes what core would.

use std::sync::OnceLock;

use anyhow::{Context, Result, anyhow, ensure};
use capstan_lab::processes::{Api, Management, Operator, Provider, Request, Sandbox, condition};
use capstan_lab::wait;
use capstan_pki::{KeyAlgorithm, generate_ca};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::fixture::PATIENCE;

pub const CLUSTER: &str = "prod";
const CORE: &str = "cluster.x-k8s.io/v1beta2";

const OTHER_CONTROL_PLANE: &str = "
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: othercontrolplanes.controlplane.cluster.x-k8s.io
  labels: {cluster.x-k8s.io/v1beta2: v1}
spec:
  group: controlplane.cluster.x-k8s.io
  names: {kind: OtherControlPlane, plural: othercontrolplanes}
  scope: Namespaced
  versions:
    - name: v1
      served: true
      storage: true
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
";

pub fn management() -> Result<&'static Management> {
    static SHARED: OnceLock<Result<Management>> = OnceLock::new();
    let shared = SHARED.get_or_init(|| {
        let providers = [Provider::Core, Provider::Bootstrap];
        let management = Management::install(Sandbox::new("bootstrap")?, &providers)?;
        management.api().create_yaml(OTHER_CONTROL_PLANE)?;
        management.serve(&providers, |provider| vec![format!("--namespace={}", provider.namespace())])?;
        Ok(management)
    });
    shared.as_ref().map_err(|error| anyhow!("the management cluster did not start: {error:#}"))
}

pub struct Scene {
    pub api: Api,
}

impl Scene {
    /// A Cluster that has its infrastructure and no machine.
    pub fn new(name: &str) -> Result<Self> {
        let scene = Self { api: management()?.namespace(name)? };
        let spec = json!({
            "controlPlaneEndpoint": {"host": "prod.example", "port": 6443},
            "infrastructureRef": infrastructure(),
        });
        scene.create(CORE, "Cluster", CLUSTER, json!({"spec": spec}))?;
        scene.set_status("Cluster", CLUSTER, json!({"initialization": {"infrastructureProvisioned": true}}))?;
        Ok(scene)
    }

    /// A Cluster that workers can join.
    pub fn running(name: &str) -> Result<Self> {
        let scene = Self::new(name)?;
        let ca = generate_ca("kubernetes", KeyAlgorithm::EcdsaP256, 1, Timestamp::now())?;
        scene.create("v1", "Secret", "prod-ca", json!({"stringData": {"tls.crt": ca.cert}}))?;
        scene.initialize()?;
        Ok(scene)
    }

    pub fn initialize(&self) -> Result<()> {
        self.api.create(&management()?.lent_kubeconfig(CLUSTER))?;
        self.set_status("Cluster", CLUSTER, json!({"initialization": {"controlPlaneInitialized": true}}))
    }

    pub fn launch(&self, flags: &[&str]) -> Result<Operator> {
        let scope = format!("--namespace={}", self.api.namespace());
        management()?.launch(Provider::Bootstrap, &[&[&*scope], flags].concat())
    }

    /// Creates an object with the Cluster's label.
    pub fn create(&self, api_version: &str, kind: &str, name: &str, mut object: Value) -> Result<Value> {
        let metadata = json!({"name": name, "labels": {"cluster.x-k8s.io/cluster-name": CLUSTER}});
        json_patch::merge(&mut object, &json!({"apiVersion": api_version, "kind": kind, "metadata": metadata}));
        self.api.create(&object)
    }

    pub fn set_status(&self, kind: &str, name: &str, status: Value) -> Result<()> {
        self.api.patch(kind, &format!("{name}/status"), &json!({"status": status})).map(drop)
    }

    /// Creates or changes a Secret as a user would, without the Cluster's label.
    pub fn put_secret(&self, name: &str, entries: Value) -> Result<Value> {
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": entries});
        match self.api.find("Secret", name)? {
            Some(_) => self.api.patch("Secret", name, &secret),
            None => self.api.create(&secret),
        }
    }

    pub fn control_plane_machine(&self, name: &str, spec: Value) -> Result<()> {
        self.machine(name, json!({"labels": {"cluster.x-k8s.io/control-plane": ""}}), spec)
    }

    pub fn worker(&self, name: &str, spec: Value) -> Result<()> {
        self.machine(name, json!({}), spec)
    }

    pub fn machine(&self, name: &str, metadata: Value, spec: Value) -> Result<()> {
        let machine = self.create(CORE, "Machine", name, json!({"metadata": metadata, "spec": machine_spec(name)}))?;
        self.config(&machine, spec)
    }

    /// A MachinePool or MachineSet.
    pub fn group(&self, kind: &str, name: &str) -> Result<Value> {
        let mut spec = json!({"clusterName": CLUSTER, "replicas": 1, "template": {"spec": machine_spec(name)}});
        if kind == "MachineSet" {
            spec["selector"] = json!({"matchLabels": {"set": name}});
            spec["template"]["metadata"] = json!({"labels": {"set": name}});
        }
        self.create(CORE, kind, name, json!({"spec": spec}))
    }

    /// A config of its owner's name. An empty spec is left out.
    pub fn config(&self, owner: &Value, spec: Value) -> Result<()> {
        let mut config = json!({"metadata": {"ownerReferences": [reference_to(owner)]}});
        if spec != json!({}) {
            config["spec"] = spec;
        }
        let name = owner["metadata"]["name"].as_str().context("the owner has no name")?;
        self.create("bootstrap.cluster.x-k8s.io/v1beta2", "CapstanConfig", name, config).map(drop)
    }

    /// Waits for the config's `Ready` condition to have this reason, and returns its message.
    pub fn wait_for(&self, config: &str, reason: &str) -> Result<String> {
        let has_reason = |config: &Value| condition(config, "Ready")["reason"] == reason;
        let config = self.api.wait_for("CapstanConfig", config, PATIENCE, has_reason)?;
        Ok(condition(&config, "Ready")["message"].as_str().unwrap_or_default().to_owned())
    }

    /// Waits for the config to be ready, and returns its data.
    pub fn data(&self, config: &str) -> Result<String> {
        self.wait_for(config, "Ready")?;
        self.api.secret(config, "value")
    }

    /// Waits for an event, and returns its text.
    pub fn event(&self, reason: &str) -> Result<String> {
        wait::until(&format!("the event {reason}"), PATIENCE, || {
            let event = self.api.list("Event")?.into_iter().find(|event| event["reason"] == reason);
            Ok(event.context("there is none")?["message"].as_str().unwrap_or_default().to_owned())
        })
    }

    /// What operators have asked of the management cluster in this namespace.
    pub fn requests(&self) -> Result<Vec<Request>> {
        let mut requests = management()?.requests(Provider::Bootstrap)?;
        requests.retain(|request| request.namespace == self.api.namespace());
        Ok(requests)
    }
}

pub fn reference_to(owner: &Value) -> Value {
    let metadata = &owner["metadata"];
    json!({
        "apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": metadata["name"], "uid": metadata["uid"],
        "controller": true,
    })
}

/// The content that cloud-config writes to `path`.
pub fn file(data: &str, path: &str) -> Result<String> {
    let config: Value = serde_yaml::from_str(data)?;
    let file = config["write_files"].as_array().into_iter().flatten().find(|file| file["path"] == path);
    let file = file.with_context(|| format!("nothing is written to {path}"))?;
    ensure!(file["encoding"].is_null(), "{path} is encoded");
    Ok(file["content"].as_str().unwrap_or_default().to_owned())
}

fn infrastructure() -> Value {
    json!({"apiGroup": "infrastructure.cluster.x-k8s.io", "kind": "Unused", "name": "unused"})
}

fn machine_spec(config: &str) -> Value {
    json!({
        "clusterName": CLUSTER,
        "version": "v1.34.3",
        "bootstrap": {"configRef": {"apiGroup": "bootstrap.cluster.x-k8s.io", "kind": "CapstanConfig", "name": config}},
        "infrastructureRef": infrastructure(),
    })
}
