//! The pods backend's account: a namespace of a real kube-apiserver, with a stand-in for the kubelet.

mod front;
mod host;
mod inventory;
mod kubelet;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result};
use base64::prelude::*;
use capstan_lab::kubectl;
use serde_json::{Value, json};

use self::front::Front;
use self::host::{IMAGE, Namespace};
use self::kubelet::Kubelet;
use crate::server::{Endpoint, Security};
use crate::world::World;
use crate::{Cloud, ClusterSample, Host, Item, Loss, MachineSample, RateLimit, Simulator, Strings, UNKNOWN, strings};

pub const CLOUD: Cloud = Cloud { name: "pods", open };

/// A block of the backend's manual, with `namespace` for the one that it names. Tests follow the manual to the letter.
pub fn documented(language: &str, namespace: &str) -> Result<String> {
    let block = include_str!("../../../docs/pods.md").split("```").find_map(|block| block.strip_prefix(language));
    Ok(block.context("the manual has no such block")?.replace("capstan-machines", namespace))
}

/// The namespace, the service account `capstan` and its rights.
pub fn access(namespace: &str) -> Result<Vec<Value>> {
    kubectl::parse(&documented("yaml", namespace)?)
}

struct Pods {
    // Declared first, so that it stops before the namespace goes.
    _kubelet: Kubelet,
    namespace: Arc<Namespace>,
    endpoint: Endpoint,
    token: String,
    is_brought: AtomicBool,
}

fn open(host: Arc<Host>) -> Result<Arc<dyn Simulator>> {
    let namespace = Arc::new(Namespace::create()?);
    let kubelet = Kubelet::start(namespace.clone(), host.clone());
    let endpoint = host.serve(Arc::new(Front::new(kubelet.bell())?), Security::PrivateCa)?;
    Ok(Arc::new(Pods { _kubelet: kubelet, token: namespace.token()?, namespace, endpoint, is_brought: false.into() }))
}

impl Pods {
    fn kubeconfig(&self, token: &str) -> Strings {
        let authority = BASE64_STANDARD.encode(self.endpoint.authority.as_deref().unwrap_or_default());
        let context = json!({"cluster": "host", "user": "capstan", "namespace": self.namespace.name});
        let kubeconfig = json!({
            "current-context": "host",
            "clusters": [{
                "name": "host", "cluster": {"server": self.endpoint.url, "certificate-authority-data": authority},
            }],
            "users": [{"name": "capstan", "user": {"token": token}}],
            "contexts": [{"name": "host", "context": context}],
        });
        strings([("kubeconfig", kubeconfig.to_string().as_str())])
    }
}

fn pod_of(provider_id: &str) -> &str {
    provider_id.rsplit('/').next().unwrap_or_default()
}

impl Simulator for Pods {
    fn credentials(&self) -> Strings {
        self.kubeconfig(&self.token)
    }

    fn wrong_credentials(&self) -> Strings {
        self.kubeconfig("wrong")
    }

    fn cluster_spec(&self, sample: ClusterSample) -> Result<Value> {
        Ok(match sample {
            ClusterSample::Minimal => json!({}),
            ClusterSample::Full => json!({
                "loadBalancer": {"type": "LoadBalancer", "annotations": {"size": "small"}},
                "allowedAPIRanges": ["10.0.0.0/8"],
            }),
            // The nearest thing to a network here.
            ClusterSample::BroughtNetwork => {
                self.is_brought.store(true, Ordering::Relaxed);
                json!({"namespace": self.namespace.name})
            }
        })
    }

    fn machine_spec(&self, sample: MachineSample) -> Result<Option<Value>> {
        let claim = json!({"name": "etcd", "spec": {"resources": {"requests": {"storage": "1Gi"}}}});
        let node = json!({"name": "node", "resources": {"limits": {"cpu": 2, "memory": "4Gi"}}});
        Ok(Some(match sample {
            MachineSample::Minimal => json!({"image": IMAGE}),
            MachineSample::Full => {
                json!({"image": IMAGE, "podTemplate": {"spec": {"containers": [node]}}, "volumeClaims": [claim]})
            }
            MachineSample::UnknownImage => json!({"image": format!("localhost/{UNKNOWN}:1")}),
            MachineSample::UnknownOffering => {
                json!({"image": IMAGE, "podTemplate": {"spec": {"runtimeClassName": UNKNOWN}}})
            }
        }))
    }

    fn template_variables(&self) -> Strings {
        strings([("NODE_IMAGE", IMAGE)])
    }

    fn inventory(&self) -> Result<Vec<Item>> {
        let mut items = inventory::items(&self.namespace)?;
        if self.is_brought.load(Ordering::Relaxed) && self.namespace.is_alive()? {
            items.push(Item::new("namespace", &self.namespace.name, "", Loss::Impossible));
        }
        Ok(items)
    }

    fn remove(&self, item: &Item) -> Result<()> {
        inventory::remove(&self.namespace, item)
    }

    fn stop_instance(&self, provider_id: &str) -> Result<()> {
        kubelet::stop(&self.namespace, pod_of(provider_id))
    }

    fn delete_instance(&self, provider_id: &str) -> Result<()> {
        self.namespace.remove(&format!("pods/{}", pod_of(provider_id)))
    }

    fn limit_instances(&self, most: usize) -> Result<bool> {
        let quota = json!({"metadata": {"name": "machines"}, "spec": {"hard": {"pods": most}}});
        self.namespace.call("POST", "resourcequotas", Some(&quota))?;
        // No controller here counts.
        let status = json!({"status": {"hard": {"pods": most}, "used": {"pods": 0}}});
        self.namespace.patch("resourcequotas/machines/status", &status)?;
        Ok(true)
    }

    fn rate_limit(&self) -> Option<RateLimit> {
        None
    }

    fn world(&self) -> Result<World> {
        inventory::world(&self.namespace)
    }
}
