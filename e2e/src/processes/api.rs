//! A blocking Kubernetes client over plain JSON. A call costs far less than starting kubectl.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http_body_util::BodyExt;
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::Value;

use super::Sandbox;
use crate::{kubectl, wait};

const STRICT: &str = "fieldValidation=Strict&fieldManager=test";

/// Objects that name no namespace go to the client's. Writes use strict field validation.
#[derive(Clone)]
pub struct Api {
    client: kube::Client,
    namespace: String,
    sandbox: Arc<Sandbox>,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub warnings: Vec<String>,
    /// A string, if the reply is not JSON.
    pub body: Value,
}

impl Reply {
    /// The body of a success, or else the server's message.
    pub fn ok(self) -> Result<Value> {
        ensure!(self.status < 300, "{} (HTTP {})", self.body["message"].as_str().unwrap_or("no message"), self.status);
        Ok(self.body)
    }
}

impl Api {
    pub(super) fn connect(sandbox: &Arc<Sandbox>, kubeconfig: &str) -> Result<Self> {
        let kubeconfig = Kubeconfig::from_yaml(kubeconfig)?;
        let client = sandbox.block_on(async move {
            let mut config = kube::Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?;
            config.default_retry = false;
            config.proxy_url = None;
            Ok(kube::Client::try_from(config)?)
        })?;
        Ok(Self { client, namespace: "default".into(), sandbox: sandbox.clone() })
    }

    pub fn in_namespace(&self, namespace: &str) -> Self {
        Self { namespace: namespace.to_owned(), ..self.clone() }
    }

    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    pub fn create(&self, object: &Value) -> Result<Value> {
        let reply = self.request("POST", &format!("{}?{STRICT}", self.collection_of(object)?), Some(object))?;
        reply.ok().with_context(|| format!("cannot create {} {}", object["kind"], object["metadata"]["name"]))
    }

    pub fn create_or_merge(&self, object: &Value) -> Result<Value> {
        let path = format!("{}/{}", self.collection_of(object)?, kubectl::name(object));
        if self.request("GET", &path, None)?.status == 404 {
            return self.create(object);
        }
        self.request("PATCH", &format!("{path}?{STRICT}"), Some(object))?.ok()
    }

    /// Creates every document of a YAML text.
    pub fn create_yaml(&self, text: &str) -> Result<Vec<Value>> {
        kubectl::parse(text)?.iter().map(|object| self.create(object)).collect()
    }

    /// What the API server would answer to the object's creation.
    pub fn dry_run(&self, object: &Value) -> Result<Reply> {
        self.request("POST", &format!("{}?{STRICT}&dryRun=All", self.collection_of(object)?), Some(object))
    }

    /// `kind` is read in its current version, unless it names one: `bootstrap.cluster.x-k8s.io/v1beta1/CapstanConfig`.
    pub fn get(&self, kind: &str, name: &str) -> Result<Value> {
        self.find(kind, name)?.with_context(|| format!("there is no {kind} {name}"))
    }

    pub fn find(&self, kind: &str, name: &str) -> Result<Option<Value>> {
        let reply = self.request("GET", &format!("{}/{name}", self.collection(kind)?), None)?;
        if reply.status == 404 { Ok(None) } else { reply.ok().map(Some) }
    }

    pub fn list(&self, kind: &str) -> Result<Vec<Value>> {
        let mut list = self.request("GET", &self.collection(kind)?, None)?.ok()?;
        Ok(serde_json::from_value(list["items"].take())?)
    }

    /// Each later version of `object`, even one that was too brief for polling to see.
    pub fn versions_after(&self, object: &Value) -> Result<Vec<Value>> {
        let [name, version] = ["name", "resourceVersion"].map(|key| kubectl::text(&object["metadata"][key]));
        let query = format!("watch=true&timeoutSeconds=1&fieldSelector=metadata.name={name}&resourceVersion={version}");
        let events = match self.request("GET", &format!("{}?{query}", self.collection_of(object)?), None)?.ok()? {
            Value::String(lines) => lines.lines().map(serde_json::from_str).collect::<Result<_, _>>()?,
            single => vec![single],
        };
        Ok(events.into_iter().map(|mut event: Value| event["object"].take()).collect())
    }

    /// A JSON merge patch. `name` may end in a subresource, such as `/status` or `/scale`.
    pub fn patch(&self, kind: &str, name: &str, patch: &Value) -> Result<Value> {
        let reply = self.request("PATCH", &format!("{}/{name}?{STRICT}", self.collection(kind)?), Some(patch))?;
        reply.ok().with_context(|| format!("cannot patch {kind} {name}"))
    }

    /// Starts the deletion, and does not wait for finalizers.
    pub fn delete(&self, kind: &str, name: &str) -> Result<()> {
        self.request("DELETE", &format!("{}/{name}", self.collection(kind)?), None)?.ok().map(drop)
    }

    /// One key of a Secret, decoded.
    pub fn secret(&self, name: &str, key: &str) -> Result<String> {
        let secret = self.get("Secret", name)?;
        let encoded = secret["data"][key].as_str().with_context(|| format!("the Secret {name} has no key {key}"))?;
        Ok(String::from_utf8(STANDARD.decode(encoded)?)?)
    }

    /// Waits for an object to satisfy `wanted`, and returns it. A timeout shows its status.
    pub fn wait_for(&self, kind: &str, name: &str, seconds: u64, wanted: impl Fn(&Value) -> bool) -> Result<Value> {
        wait::until(&format!("{kind} {}/{name}", self.namespace), seconds, || {
            let object = self.get(kind, name)?;
            ensure!(wanted(&object), "its status is {:#}", object["status"]);
            Ok(object)
        })
    }

    pub fn wait_until_gone(&self, kind: &str, name: &str, seconds: u64) -> Result<()> {
        wait::until(&format!("{kind} {}/{name} to go", self.namespace), seconds, || match self.find(kind, name)? {
            Some(object) => {
                bail!("it has finalizers {} and status {:#}", object["metadata"]["finalizers"], object["status"])
            }
            None => Ok(()),
        })
    }

    /// Any request. A `PATCH` is a JSON merge patch.
    pub fn request(&self, method: &str, path: &str, body: Option<&Value>) -> Result<Reply> {
        let content_type = if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
        let request = http::Request::builder().method(method).uri(path).header("content-type", content_type);
        let request = request.body(body.map(Value::to_string).unwrap_or_default().into_bytes().into())?;
        let client = self.client.clone();
        let exchange = async move {
            let (head, body) = client.send(request).await?.into_parts();
            let bytes = body.collect().await?.to_bytes();
            let warnings = head.headers.get_all("warning").iter();
            Ok(Reply {
                status: head.status.as_u16(),
                warnings: warnings.map(|warning| String::from_utf8_lossy(warning.as_bytes()).into_owned()).collect(),
                body: serde_json::from_slice(&bytes).unwrap_or_else(|_| String::from_utf8_lossy(&bytes).into()),
            })
        };
        let reply = self.sandbox.block_on(async { tokio::time::timeout(Duration::from_secs(90), exchange).await? });
        reply.with_context(|| format!("{method} {path}"))
    }

    /// The path of a kind's objects in the client's namespace.
    pub fn collection(&self, kind: &str) -> Result<String> {
        let (api_version, kind) = match kind.rsplit_once('/') {
            Some(versioned) => versioned,
            None => (api_version_of(kind)?, kind),
        };
        Ok(collection(api_version, kind, &self.namespace))
    }

    fn collection_of(&self, object: &Value) -> Result<String> {
        let api_version = object["apiVersion"].as_str().context("the object has no apiVersion")?;
        let kind = object["kind"].as_str().context("the object has no kind")?;
        Ok(collection(api_version, kind, object["metadata"]["namespace"].as_str().unwrap_or(&self.namespace)))
    }
}

fn collection(api_version: &str, kind: &str, namespace: &str) -> String {
    let root = if api_version == "v1" { "api" } else { "apis" };
    let plural = kind.to_lowercase() + if kind.ends_with('s') { "es" } else { "s" };
    let is_global = kind.ends_with("WebhookConfiguration")
        || kind.ends_with("AccessReview")
        || ["Namespace", "Node", "ClusterRole", "ClusterRoleBinding", "CustomResourceDefinition"].contains(&kind);
    let scope = if is_global { String::new() } else { format!("namespaces/{namespace}/") };
    format!("/{root}/{api_version}/{scope}{plural}")
}

fn api_version_of(kind: &str) -> Result<&'static str> {
    Ok(match kind.trim_end_matches("Template") {
        "Namespace" | "Node" | "Pod" | "Secret" | "ConfigMap" | "Event" | "Service" => "v1",
        "Deployment" | "DaemonSet" => "apps/v1",
        "Lease" => "coordination.k8s.io/v1",
        "ClusterRole" | "ClusterRoleBinding" => "rbac.authorization.k8s.io/v1",
        "CustomResourceDefinition" => "apiextensions.k8s.io/v1",
        "CapstanConfig" | "KubeadmConfig" => "bootstrap.cluster.x-k8s.io/v1beta2",
        "CapstanControlPlane" | "CapstanRestore" | "KubeadmControlPlane" => "controlplane.cluster.x-k8s.io/v1beta2",
        "CapstanCluster" | "CapstanMachine" | "CapstanMachinePool" | "DevMachine" => {
            "infrastructure.cluster.x-k8s.io/v1beta2"
        }
        "Cluster" | "ClusterClass" => "cluster.x-k8s.io/v1beta2",
        machine if machine.starts_with("Machine") => "cluster.x-k8s.io/v1beta2",
        _ => bail!("name the apiVersion too, as in apps/v1/{kind}"),
    })
}

/// The object's condition of this type, or null.
pub fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    kubectl::conditions(object).iter().find(|condition| condition["type"] == kind).unwrap_or(&Value::Null)
}
