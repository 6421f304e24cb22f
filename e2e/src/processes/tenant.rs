//! One Cluster in a namespace that core leaves alone, so that a test writes what core would.

use anyhow::Result;
use capstan_pki::{KeyAlgorithm, generate_ca};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{API_SERVER, Api, Front, Management, condition};
use crate::kubectl::text;

const CORE: &str = "cluster.x-k8s.io/v1beta2";
const PATIENCE: u64 = 180;

pub struct Tenant {
    pub api: Api,
    /// The Cluster, which is named as its namespace.
    pub cluster: Value,
}

impl Tenant {
    /// It has its infrastructure and no machine. The management cluster's API server stands in for its own.
    pub fn new(management: &Management, name: &str, front: Option<&Front>) -> Result<Self> {
        let api = management.namespace(name)?;
        let spec = json!({
            "controlPlaneEndpoint": {"host": "127.0.0.1", "port": 6443},
            "infrastructureRef": {"apiGroup": "infrastructure.cluster.x-k8s.io", "kind": "CapstanCluster", "name": name},
        });
        let cluster =
            api.create(&json!({"apiVersion": CORE, "kind": "Cluster", "metadata": {"name": name}, "spec": spec}))?;
        let tenant = Self { api, cluster };
        tenant.set_status("Cluster", name, json!({"initialization": {"infrastructureProvisioned": true}}))?;
        let mut secret = management.lent_kubeconfig(name);
        if let Some(front) = front {
            let direct = text(&secret["stringData"]["value"]);
            secret["stringData"]["value"] = direct.replace(&format!("https://{API_SERVER}"), front.url()).into();
        }
        tenant.api.create(&secret)?;
        Ok(tenant)
    }

    /// The same, and workers can join it.
    pub fn running(management: &Management, name: &str, front: Option<&Front>) -> Result<Self> {
        let tenant = Self::new(management, name, front)?;
        let ca = generate_ca("kubernetes", KeyAlgorithm::EcdsaP256, 1, Timestamp::now())?;
        tenant.put_secret(&format!("{name}-ca"), json!({"tls.crt": ca.cert}))?;
        tenant.set_status("Cluster", name, json!({"initialization": {"controlPlaneInitialized": true}}))?;
        Ok(tenant)
    }

    pub fn name(&self) -> &str {
        self.api.namespace()
    }

    pub fn set_status(&self, kind: &str, name: &str, status: Value) -> Result<()> {
        self.api.patch(kind, &format!("{name}/status"), &json!({"status": status})).map(drop)
    }

    pub fn put_secret(&self, name: &str, entries: Value) -> Result<()> {
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": entries});
        self.api.create(&secret).map(drop)
    }

    /// Creates an object of one of Capstan's kinds, named as its owner.
    pub fn add_part(&self, owner: &Value, group: &str, kind: &str, spec: Value) -> Result<Value> {
        let Value::Object(of_owner) = &owner["metadata"] else { anyhow::bail!("the owner has no metadata") };
        let (name, uid) = (&of_owner["name"], &of_owner["uid"]);
        let reference =
            json!({"apiVersion": CORE, "kind": owner["kind"], "name": name, "uid": uid, "controller": true});
        let labels = json!({"cluster.x-k8s.io/cluster-name": self.name()});
        let metadata = json!({"name": name, "labels": labels, "ownerReferences": [reference]});
        let api_version = format!("{group}.cluster.x-k8s.io/v1beta2");
        self.api.create(&json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec}))
    }

    pub fn add_machine(&self, name: &str, bootstrap: Value) -> Result<Value> {
        let spec = json!({
            "clusterName": self.name(),
            "version": "v1.34.3",
            "bootstrap": bootstrap,
            "infrastructureRef": {"apiGroup": "infrastructure.cluster.x-k8s.io", "kind": "CapstanMachine", "name": name},
        });
        self.api.create(&json!({"apiVersion": CORE, "kind": "Machine", "metadata": {"name": name}, "spec": spec}))
    }

    /// A Machine and its config.
    pub fn add_worker(&self, name: &str, spec: Value) -> Result<()> {
        let reference = json!({"apiGroup": "bootstrap.cluster.x-k8s.io", "kind": "CapstanConfig", "name": name});
        let machine = self.add_machine(name, json!({"configRef": reference}))?;
        self.add_part(&machine, "bootstrap", "CapstanConfig", spec).map(drop)
    }

    /// Named `many-0` and so on.
    pub fn add_workers(&self, count: usize) -> Result<()> {
        (0..count).try_for_each(|number| self.add_worker(&format!("many-{number}"), json!({})))
    }

    /// Waits for the config's `Ready` condition to have this reason, and returns its message.
    pub fn wait_for(&self, config: &str, reason: &str) -> Result<String> {
        let has_reason = |config: &Value| condition(config, "Ready")["reason"] == reason;
        let config = self.api.wait_for("CapstanConfig", config, PATIENCE, has_reason)?;
        Ok(text(&condition(&config, "Ready")["message"]).to_owned())
    }
}
