//! A cluster's credentials Secret. It is the user's and may be shared, so we never own it: each cluster that uses
//! it holds a finalizer, which keeps it for as long as that cluster needs it to clean up.

use anyhow::{Context, Result};
use capstan_api::contract::label;
use capstan_api::infrastructure::CapstanCluster;
use capstan_api::meta::Meta;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client};
use serde_json::{Value, json};

use crate::problem::{Problem, Reason};

pub async fn read(client: &Client, cluster: &CapstanCluster) -> Result<Secret> {
    find(client, cluster).await?.ok_or_else(|| unavailable(cluster, "does not exist").into())
}

pub async fn hold(client: &Client, cluster: &CapstanCluster) -> Result<()> {
    let (secret, finalizer) = (read(client, cluster).await?, finalizer(cluster));
    if secret.is_deleting() {
        let may_go_on = cluster.may_have_resources() || secret.has_finalizer(&finalizer);
        return if may_go_on { Ok(()) } else { Err(unavailable(cluster, "is being deleted").into()) };
    }
    if secret.has_finalizer(&finalizer) && secret.label(label::MOVE).is_some() {
        return Ok(());
    }
    let mut finalizers = others(&secret, &finalizer);
    finalizers.push(&finalizer);
    patch(client, &secret, json!({"finalizers": finalizers, "labels": {label::MOVE: ""}})).await
}

pub async fn release(client: &Client, cluster: &CapstanCluster) -> Result<()> {
    let finalizer = finalizer(cluster);
    match find(client, cluster).await?.filter(|secret| secret.has_finalizer(&finalizer)) {
        Some(secret) => patch(client, &secret, json!({"finalizers": others(&secret, &finalizer)})).await,
        None => Ok(()),
    }
}

async fn find(client: &Client, cluster: &CapstanCluster) -> Result<Option<Secret>> {
    let name = &cluster.spec.identity_ref.name;
    Api::namespaced(client.clone(), cluster.ns()).get_opt(name).await.with_context(|| format!("reading Secret {name}"))
}

async fn patch(client: &Client, secret: &Secret, mut metadata: Value) -> Result<()> {
    metadata["resourceVersion"] = json!(secret.metadata.resource_version);
    let (secrets, name) = (Api::<Secret>::namespaced(client.clone(), secret.ns()), secret.name());
    let patched =
        secrets.patch_metadata(name, &PatchParams::default(), &Patch::Merge(json!({"metadata": metadata}))).await;
    patched.map(drop).with_context(|| format!("patching Secret {name}"))
}

fn finalizer(cluster: &CapstanCluster) -> String {
    format!("capstan.cluster.x-k8s.io/cluster-{}", cluster.spec.cluster_id.as_deref().unwrap_or_default())
}

fn others<'a>(secret: &'a Secret, ours: &str) -> Vec<&'a String> {
    secret.metadata.finalizers.iter().flatten().filter(|finalizer| *finalizer != ours).collect()
}

fn unavailable(cluster: &CapstanCluster, state: &str) -> Problem {
    let name = &cluster.spec.identity_ref.name;
    Problem::new(Reason::CredentialsNotFound, format!("the Secret {name}, which spec.identityRef names, {state}"))
}
