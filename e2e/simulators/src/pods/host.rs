//! The host cluster: one real control plane for all of a process's accounts, each of which has a namespace.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, Result, anyhow, ensure};
use capstan_lab::kubectl::{items, text};
use capstan_lab::processes::{Management, Sandbox};
use capstan_lab::wait;
use serde_json::{Value, json};

/// The host's one Node, and the one image on it.
pub const NODE: &str = "host";
pub const IMAGE: &str = "localhost/node:1";

pub fn cluster() -> Result<&'static Management> {
    static CLUSTER: OnceLock<Result<Management>> = OnceLock::new();
    let start = || {
        let cluster = Management::install(Sandbox::new("pods-host")?, &[])?;
        let status = json!({
            "capacity": {"cpu": "8", "memory": "32Gi"}, "nodeInfo": {"architecture": "amd64"},
            "images": [{"names": [IMAGE]}],
        });
        cluster
            .api()
            .create(&json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": NODE}, "status": status}))?;
        Ok(cluster)
    };
    CLUSTER
        .get_or_init(|| blocking(start))
        .as_ref()
        .map_err(|error| anyhow!("the host cluster did not start: {error:#}"))
}

/// The harness blocks on a runtime, which an async test's thread may not.
fn blocking<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    std::thread::scope(|scope| scope.spawn(work).join()).map_err(|_| anyhow!("a call to the host cluster panicked"))?
}

/// The administrator's view of one account.
pub struct Namespace {
    pub name: String,
}

impl Namespace {
    pub fn create() -> Result<Self> {
        static NEXT: AtomicUsize = AtomicUsize::new(1);
        let this = Self { name: format!("machines-{}", NEXT.fetch_add(1, Ordering::Relaxed)) };
        let api = cluster()?.api().in_namespace(&this.name);
        // No controller here makes the account that pods run as.
        let default = json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default"}});
        blocking(|| {
            super::access(&this.name)?.iter().chain([&default]).try_for_each(|object| api.create(object).map(drop))
        })?;
        Ok(this)
    }

    /// Waits until the authoriser has seen the account's last role, so that no test's first call is refused.
    pub fn token(&self) -> Result<String> {
        let user = format!("system:serviceaccount:{}:capstan", self.name);
        let spec = json!({"user": user, "resourceAttributes": {"verb": "list", "resource": "nodes"}});
        let review = json!({"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview", "spec": spec});
        wait::until("the account's rights", 60, || {
            ensure!(blocking(|| cluster()?.api().create(&review))?["status"]["allowed"] == true, "it has none yet");
            Ok(())
        })?;
        let issued =
            self.call("POST", "serviceaccounts/capstan/token", Some(&json!({"spec": {"expirationSeconds": 86400}})))?;
        Ok(issued["status"]["token"].as_str().context("no token was issued")?.to_owned())
    }

    pub fn call(&self, method: &str, path: &str, body: Option<&Value>) -> Result<Value> {
        let path = format!("/api/v1/namespaces/{}/{path}", self.name);
        blocking(|| cluster()?.api().request(method, path.trim_end_matches('/'), body)?.ok())
    }

    pub fn list(&self, kind: &str) -> Result<Vec<Value>> {
        Ok(items(&self.call("GET", kind, None)?["items"]).to_vec())
    }

    pub fn patch(&self, path: &str, patch: &Value) -> Result<()> {
        self.call("PATCH", path, Some(patch)).map(drop)
    }

    /// At once, with no grace period.
    pub fn remove(&self, path: &str) -> Result<()> {
        self.call("DELETE", &format!("{path}?gracePeriodSeconds=0"), None).map(drop)
    }

    pub fn is_alive(&self) -> Result<bool> {
        Ok(text(&self.call("GET", "", None)?["status"]["phase"]) == "Active")
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        // The host has few Service addresses to spare.
        if let Err(error) = self.remove("pods").and_then(|()| self.remove("services")) {
            eprintln!("could not empty {}: {error:#}", self.name);
        }
    }
}
