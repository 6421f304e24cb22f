//! Finds what a manifest refers to: in the file, or else in the management cluster.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use capstan_client::within;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::{Api, Client};
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use crate::management;
use crate::manifest::{Index, Object};

const DEADLINE: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Key<'a> {
    Kind(&'a str),
    WorkersOf(&'a str),
}

pub struct Library<'a> {
    index: Index<'a, Key<'a>>,
    management: &'a management::Arguments,
    client: OnceCell<Result<Client>>,
}

impl<'a> Library<'a> {
    pub fn new(objects: &'a [Object], management: &'a management::Arguments) -> Self {
        let keys_of = |object: &'a Object| {
            let has_machines = ["MachineDeployment", "MachinePool", "Machine"].iter().any(|kind| object.is_core(kind));
            let cluster = object.text("/spec/clusterName").filter(|_| has_machines);
            [Key::Kind(object.kind())].into_iter().chain(cluster.map(Key::WorkersOf)).collect()
        };
        Self { index: Index::new(objects, keys_of), management, client: OnceCell::new() }
    }

    /// The file's MachineDeployments, MachinePools and Machines of a cluster.
    pub fn workers(&self, cluster: &'a Object) -> Vec<&'a Object> {
        self.index.near(Key::WorkersOf(cluster.name()), cluster.namespace()).collect()
    }

    /// `reference` has a `kind`, a `name`, and an `apiVersion` or `apiGroup`.
    pub async fn find(&self, reference: &Value, namespace: Option<&str>) -> Result<Object> {
        let kind = reference["kind"].as_str().context("a reference has no kind")?;
        let name = reference["name"].as_str().with_context(|| format!("a reference to a {kind} has no name"))?;
        // The last one, as after `kubectl apply`.
        let index: &Index<'_, Key<'_>> = &self.index;
        if let Some(object) = index.near(Key::Kind(kind), namespace).rfind(|object| object.name() == name) {
            object.require_decrypted()?;
            return Ok(object.clone());
        }
        let api_version = match (reference["apiVersion"].as_str(), reference["apiGroup"].as_str()) {
            (Some(api_version), _) => api_version.to_owned(),
            (None, group) => format!("{}/v1beta2", group.unwrap_or_default()),
        };
        let live = within(DEADLINE, self.read_live(&api_version, kind, name, namespace)).await;
        live.with_context(|| format!("the {kind} {name} is not in the file"))
    }

    async fn read_live(&self, api_version: &str, kind: &str, name: &str, namespace: Option<&str>) -> Result<Object> {
        const UNREADABLE: &str = "the management cluster cannot be read";
        let client = self.client.get_or_init(|| self.management.connect()).await;
        let client = client.as_ref().map_err(|error| anyhow!("{UNREADABLE}: {error:#}"))?;
        let namespace = namespace.unwrap_or(self.management.namespace(client));
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind));
        let object = Api::<DynamicObject>::namespaced_with(client.clone(), namespace, &resource).get_opt(name).await;
        let place = format!("the management cluster's namespace {namespace}");
        let object = object.context(UNREADABLE)?.with_context(|| format!("nor is it in {place}"))?;
        Ok(Object { value: json!(object), place })
    }
}
