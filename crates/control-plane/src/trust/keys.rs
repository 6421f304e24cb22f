//! Reading and replacing the key pairs in a cluster's Secrets.

use std::sync::Arc;

use anyhow::{Context, Result};
use capstan_api::lineage::Lineage;
use capstan_api::meta::Meta;
use capstan_pki::{KeySet, Purpose};
use capstan_runtime::certificates::{key_pair, set_entries};
use k8s_openapi::api::core::v1::Secret;

use crate::subject::Subject;

/// Those that are the cluster's own, and so not an external etcd's CA. They are not checked.
pub async fn read(subject: &Subject<'_>) -> Result<KeySet> {
    let has_stacked_etcd = subject.control_plane.spec.has_stacked_etcd();
    let mut keys = KeySet::default();
    for purpose in Purpose::GENERATED.into_iter().filter(|purpose| has_stacked_etcd || *purpose != Purpose::EtcdCa) {
        let secret = secret(subject, purpose).await?;
        keys.0.insert(purpose, key_pair(&secret).with_context(|| format!("the Secret {}", secret.name()))?);
    }
    Ok(keys)
}

/// The CA's Secret remembers the CA that goes and the one that comes, in the same write.
pub async fn write(subject: &Subject<'_>, keys: &KeySet) -> Result<()> {
    let outgoing = read(subject).await?.ca_hash();
    for (purpose, pair) in &keys.0 {
        let replace = |secret: &mut Secret| {
            set_entries(secret, [("tls.crt".into(), pair.cert.clone()), ("tls.key".into(), pair.key.clone())]);
            if *purpose == Purpose::ClusterCa {
                let mut lineage = Lineage::of(&secret.metadata);
                outgoing.clone().into_iter().chain(keys.ca_hash()).for_each(|hash| lineage.remember(hash));
                lineage.write(&mut secret.metadata);
            }
        };
        subject.stores.secrets.edit(&secret(subject, *purpose).await?, replace).await?;
    }
    Ok(())
}

pub async fn edit_lineage(subject: &Subject<'_>, change: impl FnOnce(&mut Lineage)) -> Result<()> {
    let secret = secret(subject, Purpose::ClusterCa).await?;
    let mut lineage = Lineage::of(&secret.metadata);
    change(&mut lineage);
    subject.stores.secrets.edit_metadata(&secret, |metadata| lineage.write(metadata)).await.map(drop)
}

async fn secret(subject: &Subject<'_>, purpose: Purpose) -> Result<Arc<Secret>> {
    let name = purpose.secret_name(subject.cluster.name());
    let secret = subject.stores.secrets.get_or_fetch(subject.cluster.ns(), &name).await?;
    secret.with_context(|| format!("the Secret {name} does not exist"))
}
