//! The lost cluster's manifests.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use capstan_api::contract::label;
use k8s_openapi::api::core::v1::Namespace;
use kube::api::{DynamicObject, GroupVersionKind, ObjectMeta, Patch, PatchParams, PostParams};
use kube::discovery::{self, Scope};
use kube::{Api, Client};
use serde_json::{Value, json};

use crate::management::answer;
use crate::manifest::{self, Object, Source};
use crate::restore::request::FIELD_MANAGER;
use crate::variables;

pub struct Manifests {
    pub objects: Vec<Object>,
    pub cluster: Object,
    pub namespace: String,
}

impl Manifests {
    /// `namespace` is the flag's.
    pub fn read(file: &Path, namespace: Option<&str>, client: &Client) -> Result<Self> {
        let source = Source::read(file)?;
        let objects = manifest::objects_of(&source)?;
        objects.iter().try_for_each(check)?;
        let clusters: Vec<_> = objects.iter().filter(|object| object.is_core("Cluster")).collect();
        let [cluster] = clusters[..] else {
            // Any other would be founded afresh.
            bail!("{} must hold exactly one Cluster, and holds {}", source.name, clusters.len());
        };
        let cluster = cluster.clone();
        if let Some((own, flag)) = cluster.namespace().zip(namespace) {
            ensure!(own == flag, "{cluster}: it is in the namespace {own}, and --namespace says {flag}");
        }
        let namespace = cluster.namespace().or(namespace).unwrap_or(client.default_namespace()).to_owned();
        Ok(Self { objects, cluster, namespace })
    }

    pub fn has_secret(&self, name: &str) -> bool {
        self.objects.iter().any(|object| self.is_secret(object, name))
    }

    pub async fn create_namespace(&self, client: &Client) -> Result<()> {
        let api = Api::<Namespace>::all(client.clone());
        let metadata = ObjectMeta { name: Some(self.namespace.clone()), ..ObjectMeta::default() };
        let create = async {
            if api.get_opt(&self.namespace).await?.is_none() {
                api.create(&PostParams::default(), &Namespace { metadata, ..Namespace::default() }).await?;
            }
            anyhow::Ok(())
        };
        answer(create).await.context("cannot create the namespace")
    }

    /// All but the `skipped` Secrets. The Cluster comes last, so that what it refers to is there.
    pub async fn apply(&self, client: &Client, skipped: &[String]) -> Result<()> {
        let is_skipped = |object: &Object| skipped.iter().any(|name| self.is_secret(object, name));
        let others = self.objects.iter().filter(|object| !object.is_core("Cluster") && !is_skipped(object));
        for object in others.chain([&self.cluster]) {
            let applied = answer(self.apply_one(client, object)).await;
            applied.with_context(|| format!("{object} cannot be applied; mend it, and run this again"))?;
        }
        Ok(())
    }

    async fn apply_one(&self, client: &Client, object: &Object) -> Result<()> {
        let (group, version) = object.api_version().split_once('/').unwrap_or(("", object.api_version()));
        let kind = GroupVersionKind::gvk(group, version, object.kind());
        let (resource, capabilities) = discovery::pinned_kind(client, &kind).await?;
        let namespace = object.namespace().unwrap_or(&self.namespace);
        let api = match capabilities.scope {
            Scope::Cluster => Api::<DynamicObject>::all_with(client.clone(), &resource),
            Scope::Namespaced => Api::namespaced_with(client.clone(), namespace, &resource),
        };
        // Strictly, or upstream's provider would take a KubeadmControlPlane without its store, and found a new cluster.
        let how = PatchParams::apply(FIELD_MANAGER).force().validation_strict();
        api.patch(object.name(), &how, &Patch::Apply(unplaced(&object.value))).await?;
        Ok(())
    }

    fn is_secret(&self, object: &Object, name: &str) -> bool {
        object.kind() == "Secret" && object.name() == name && object.namespace().is_none_or(|it| it == self.namespace)
    }
}

fn check(object: &Object) -> Result<()> {
    object.require_decrypted()?;
    let is_whole = ["/apiVersion", "/kind", "/metadata/name"].iter().all(|field| object.text(field).is_some());
    ensure!(is_whole, "{object}: it needs an apiVersion, a kind and a name");
    let remedy = "to fill them in, pipe from `clusterctl generate cluster`";
    ensure!(!variables::occur_in(&object.value["metadata"].to_string()), "{object}: it has variables; {remedy}");
    let is_member = object.is_core("Machine") && !object.value["metadata"]["labels"][label::CONTROL_PLANE].is_null();
    ensure!(!is_member, "{object}: the control plane makes its own Machines; take this one out");
    Ok(())
}

/// Without what the lost management cluster had added to it.
fn unplaced(object: &Value) -> Value {
    let mut object = object.clone();
    let added = ["uid", "resourceVersion", "generation", "creationTimestamp", "managedFields", "ownerReferences"];
    let mut removal = json!({"status": null});
    added.into_iter().for_each(|field| removal["metadata"][field] = Value::Null);
    json_patch::merge(&mut object, &removal);
    object
}
