//! What rules a restore out whatever the snapshot, and the encryption keys that a snapshot is held against.

use anyhow::{Context, Result};
use base64::prelude::*;
use capstan_api::bootstrap::{Encoding, File};
use capstan_api::control_plane::{CapstanRestore, ControlPlaneSpec};
use capstan_api::version::Version;
use capstan_archive::Keys;
use capstan_planner::CONTROL_PLANE_ROLE;
use k8s_openapi::api::core::v1::Node;
use kube::Api;
use kube::api::ListParams;

use crate::machines::{Content, read_content};
use crate::subject::Subject;

const ENCRYPTION_FLAG: &str = "encryption-provider-config";

pub async fn obstacle(subject: &Subject<'_>, request: &CapstanRestore) -> Result<Option<String>> {
    let spec = &subject.control_plane.spec;
    if let Some(obstacle) = spec.kubeadm_config_spec.restore_obstacle() {
        return Ok(Some(obstacle.into()));
    }
    if spec.capstan.etcd.snapshots.is_none() {
        return Ok(Some("the control plane has no spec.capstan.etcd.snapshots.store to read it from".into()));
    }
    if request.spec.tool_image.is_none() && lacks_tool(spec) {
        let why = "the cluster's etcd image has no tool that can restore; \
                   set spec.toolImage to registry.k8s.io/etcd:3.6.5-0";
        return Ok(Some(why.into()));
    }
    let why = "this operator runs in that cluster, and nothing would be left to finish the restore. \
               Move the cluster's objects to another management cluster first";
    Ok(is_our_own_cluster(subject).await?.then(|| why.into()))
}

/// The keys that a new machine's API server would have. `None` if they come from somewhere that we cannot read.
pub async fn encryption_keys(subject: &Subject<'_>) -> Result<Option<Keys>> {
    let config = &subject.control_plane.spec.kubeadm_config_spec;
    let content = read_content(subject, config.content_sources()).await?;
    let content = content.context("the Secrets behind its files hold more than a machine can be given")?;
    let missing = config.content_sources().find(|entry| !content.contains_key(entry));
    if let Some(entry) = missing {
        anyhow::bail!("the first machine needs the key {:?} of the Secret {}", entry.key, entry.name);
    }
    let files: Vec<_> = config.files.iter().map(|file| decoded(file, &content)).collect();
    // A patch or a command may set the flag too.
    let names_flag = |text: &[u8]| String::from_utf8_lossy(text).contains(ENCRYPTION_FLAG);
    let mut keys = Keys::default();
    if !names_flag(&serde_json::to_vec(config)?) && !files.iter().any(|file| names_flag(file)) {
        return Ok(Some(keys));
    }
    let mut is_known = false;
    for file in &files {
        is_known |= keys.add(file);
    }
    Ok(is_known.then_some(keys))
}

/// Whether one of its Machines is a Node of the management cluster. That holds even while its endpoint is down.
async fn is_our_own_cluster(subject: &Subject<'_>) -> Result<bool> {
    let nodes = Api::<Node>::all(subject.stores.operator.client.clone());
    let nodes = nodes.list(&ListParams::default().labels(CONTROL_PLANE_ROLE)).await;
    let nodes = nodes.context("cannot list the management cluster's Nodes")?;
    let mut ids = nodes.into_iter().filter_map(|node| node.spec?.provider_id).filter(|id| !id.is_empty());
    Ok(ids.any(|id| subject.replicas.iter().any(|it| it.machine.spec.provider_id.as_ref() == Some(&id))))
}

/// Kubernetes' images of etcd 3.6.0 to 3.6.4 have only `etcdctl`, which lost `restore` in 3.6.
fn lacks_tool(spec: &ControlPlaneSpec) -> bool {
    let tag = spec.kubeadm_config_spec.cluster_configuration.etcd.local.image_tag.as_deref();
    match tag.filter(|tag| !tag.is_empty()) {
        Some(tag) => (0..5).any(|patch| tag == format!("3.6.{patch}-0")),
        None => spec.version.parse::<Version>().is_ok_and(|it| it.release() == (1, 34) && it.0.patch < 2),
    }
}

fn decoded(file: &File, content: &Content) -> Vec<u8> {
    let from_secret = file.content_from.as_ref().and_then(|source| content.get(&source.secret));
    let mut bytes = from_secret.cloned().unwrap_or_else(|| file.content.clone().unwrap_or_default().into_bytes());
    if file.encoding != Some(Encoding::Base64) {
        return bytes;
    }
    bytes.retain(|byte| !byte.is_ascii_whitespace());
    BASE64_STANDARD.decode(bytes).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_images_of_etcd_3_6_before_3_6_5_are_known_to_lack_a_tool() {
        let lacks = |(version, tag): (&str, &str)| {
            let mut spec = ControlPlaneSpec { version: version.into(), ..Default::default() };
            spec.kubeadm_config_spec.cluster_configuration.etcd.local.image_tag = Some(tag.into());
            lacks_tool(&spec)
        };
        assert_eq!([("v1.34.0", ""), ("v1.34.1", ""), ("v1.33.4", "3.6.4-0")].map(lacks), [true; 3]);
        assert_eq!([("v1.33.4", ""), ("v1.34.2", ""), ("v1.34.1", "3.6.5-0")].map(lacks), [false; 3]);
    }
}
