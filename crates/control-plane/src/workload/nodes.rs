//! Every Node of the cluster. Only a restore and a rotation read them, so they are not watched.

use anyhow::{Context, Result};
use capstan_api::meta::Meta;
use k8s_openapi::api::core::v1::Node;
use kube::api::DeleteParams;
use kube::{Api, Client};

use super::pages::Pages;
use capstan_planner::{self as plan, restore};

/// Core puts this on a Machine's Node.
pub const MACHINE_ANNOTATION: &str = "cluster.x-k8s.io/machine";

pub async fn list(client: &Client) -> Result<Vec<restore::Node>> {
    let view = |node: Node| restore::Node {
        name: node.name().to_owned(),
        created: node.metadata.creation_timestamp.as_ref().map(|time| time.0).unwrap_or_default(),
        had_machine: node.annotation(MACHINE_ANNOTATION).or(node.label(plan::CONTROL_PLANE_ROLE)).is_some(),
        provider_id: node.spec.and_then(|spec| spec.provider_id),
    };
    list_as(client, view).await
}

/// Keeps only a `view` of each.
pub async fn list_as<T>(client: &Client, view: impl Fn(Node) -> T) -> Result<Vec<T>> {
    let mut nodes = Vec::new();
    let mut pages = Pages::new(Api::<Node>::all(client.clone()));
    while let Some(page) = pages.next().await? {
        nodes.extend(page.into_iter().map(&view));
    }
    Ok(nodes)
}

pub async fn delete(client: &Client, name: &str) -> Result<()> {
    match Api::<Node>::all(client.clone()).delete(name, &DeleteParams::default()).await {
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(()),
        outcome => outcome.map(drop).with_context(|| format!("cannot delete Node {name}")),
    }
}
