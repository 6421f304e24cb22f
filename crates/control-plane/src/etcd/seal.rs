//! The Secrets that an encrypted snapshot carries, so that it outlives the management cluster.

use std::collections::BTreeMap;

use anyhow::Result;
use capstan_api::control_plane::Snapshots;
use capstan_api::lineage::{Lineage, rotation_secret};
use capstan_api::meta::Meta;
use capstan_archive::Seal;
use capstan_pki::Purpose;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::api::ObjectMeta;

use crate::machines::{Content, read_content};
use crate::subject::Subject;

/// `None` without recipients: these never go to the store in the clear.
pub async fn gather(subject: &Subject<'_>, spec: &Snapshots) -> Result<Option<Seal>> {
    if spec.recipients.is_empty() {
        return Ok(None);
    }
    let cluster = subject.cluster.name();
    let mut secrets = BTreeMap::<String, Secret>::new();
    let of_keys = Purpose::GENERATED.map(|purpose| purpose.secret_name(cluster));
    for name in of_keys.into_iter().chain([rotation_secret(cluster)]) {
        if let Some(secret) = subject.stores.secrets.get_live(subject.cluster.ns(), &name).await? {
            secrets.insert(name, portable(secret));
        }
    }
    for (entry, value) in content(subject).await? {
        let secret = secrets.entry(entry.name.clone()).or_default();
        secret.metadata.name = Some(entry.name);
        secret.data.get_or_insert_default().entry(entry.key).or_insert(ByteString(value));
    }
    let endpoint = subject.cluster.endpoint().map(ToString::to_string);
    Ok(Some(Seal { recipients: spec.recipients.clone(), endpoint, secrets: secrets.into_values().collect() }))
}

/// What the newest machine was given counts above what the Secrets hold now, since it is what wrote the data.
async fn content(subject: &Subject<'_>) -> Result<Content> {
    let sources = subject.control_plane.spec.kubeadm_config_spec.content_sources();
    let mut content = read_content(subject, sources).await?.unwrap_or_default();
    let joined = subject.replicas.iter().filter(|replica| replica.machine.node_name().is_some());
    let newest = joined.max_by_key(|replica| &replica.machine.metadata.creation_timestamp);
    if let Some(config) = newest.and_then(|replica| replica.config.as_ref()) {
        content.extend(read_content(subject, config.spec.content_sources()).await?.unwrap_or_default());
    }
    Ok(content)
}

/// Without what ties it to this management cluster.
fn portable(secret: Secret) -> Secret {
    let lineage = Lineage { awaits_restore: false, ..Lineage::of(&secret.metadata) };
    let mut metadata = ObjectMeta { name: secret.metadata.name, ..ObjectMeta::default() };
    lineage.write(&mut metadata);
    Secret { metadata, type_: secret.type_, data: secret.data, ..Secret::default() }
}
