//! What the authorities' Secrets and the kubeconfig's have in common.

use std::sync::Arc;

use anyhow::Result;
use capstan_api::contract::{SECRET_TYPE, label};
use capstan_api::meta::Meta;
use capstan_pki::{DEFAULT_CA_DAYS, KeyAlgorithm};
use capstan_runtime::owners;
use k8s_openapi::api::core::v1::Secret;
use kube::api::ObjectMeta;

use crate::subject::Subject;

/// Whether the Secret is ours to own and renew. Owning it ties its life to ours, so it is left alone while any Machine
/// that relies on it is not ours.
pub fn may_own(subject: &Subject, secret: &Secret) -> bool {
    secret.type_.as_deref() == Some(SECRET_TYPE) && subject.replicas.iter().all(|replica| subject.controls(replica))
}

pub async fn own(subject: &Subject<'_>, secret: Arc<Secret>) -> Result<Arc<Secret>> {
    if !may_own(subject, &secret) {
        return Ok(secret);
    }
    let claim = |metadata: &mut ObjectMeta| {
        owners::set(metadata, owners::controller(&*subject.control_plane));
        metadata.labels.get_or_insert_default().insert(label::CLUSTER_NAME.into(), subject.cluster.name().into());
    };
    subject.stores.secrets.edit_metadata(&secret, claim).await
}

/// For new keys.
pub fn algorithm(subject: &Subject) -> KeyAlgorithm {
    let chosen = subject.control_plane.spec.kubeadm_config_spec.cluster_configuration.encryption_algorithm;
    chosen.unwrap_or_default().as_str().parse().unwrap_or_default()
}

/// For new CAs.
pub fn ca_days(subject: &Subject) -> u32 {
    let days = subject.control_plane.spec.kubeadm_config_spec.cluster_configuration.ca_certificate_validity_period_days;
    days.and_then(|days| u32::try_from(days).ok()).filter(|days| *days > 0).unwrap_or(DEFAULT_CA_DAYS)
}
