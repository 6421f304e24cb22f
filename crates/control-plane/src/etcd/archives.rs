//! From a control plane's spec to its snapshots' bucket.

use anyhow::{Context, Result};
use capstan_api::contract::label;
use capstan_api::control_plane::SnapshotStore;
use capstan_api::meta::Meta;
use capstan_archive::{Archive, Owner};
use capstan_runtime::explain;
use capstan_store::{Ambient, Bucket};
use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use kube::api::{Patch, PatchParams};

use crate::patch::MergePatch;
use crate::subject::Subject;
use crate::trust::Authorities;

pub struct Archives {
    /// `None` unless some namespace may use it, so that by default nothing looks for an identity.
    ambient: Option<Ambient>,
    ambient_namespaces: Vec<String>,
}

impl Archives {
    pub fn new(mut ambient_namespaces: Vec<String>) -> Result<Self> {
        // clusterctl leaves unset variables empty.
        ambient_namespaces.retain(|namespace| !namespace.is_empty());
        let ambient = if ambient_namespaces.is_empty() { None } else { Some(Ambient::from_environment()?) };
        Ok(Self { ambient, ambient_namespaces })
    }

    pub async fn open(&self, subject: &Subject<'_>, authorities: &Authorities) -> Result<Archive> {
        let snapshots = subject.control_plane.spec.capstan.etcd.snapshots.as_ref();
        let store = &snapshots.context("the control plane has no spec.capstan.etcd.snapshots.store")?.store;
        let secret = store_secret(subject, store).await?;
        let secret = secret.with_context(|| format!("the Secret {} does not exist", store.secret_name))?;
        let bucket = Bucket::open(store, &secret, self.ambient_for(secret.ns())).await;
        let bucket = bucket.with_context(|| format!("the Secret {}", store.secret_name))?;
        Ok(Archive { bucket, owner: owner(subject, authorities).context("the cluster's CA is not available")? })
    }

    fn ambient_for(&self, namespace: &str) -> Option<&Ambient> {
        self.ambient.as_ref().filter(|_| self.ambient_namespaces.iter().any(|allowed| allowed == namespace))
    }
}

pub fn owner(subject: &Subject, authorities: &Authorities) -> Option<Owner> {
    Owner::new(subject.cluster.ns(), subject.cluster.name(), &authorities.cluster.as_ref()?.cert, &authorities.lineage)
}

/// It is the user's and may be shared, so it gets no owner. Only a label, which this adds, makes clusterctl move it.
pub async fn store_secret(subject: &Subject<'_>, store: &SnapshotStore) -> Result<Option<Secret>> {
    let secret = subject.stores.secrets.get_live(subject.control_plane.ns(), &store.secret_name).await?;
    if let Some(secret) = secret.as_ref().filter(|secret| secret.label(label::MOVE).is_none()) {
        let api = Api::<Secret>::namespaced(subject.stores.operator.client.clone(), secret.ns());
        let patch = Patch::Merge(MergePatch::to(&secret.metadata).with_label(label::MOVE));
        // A snapshot or a restore matters more, so this is only a warning.
        if let Err(error) = api.patch_metadata(secret.name(), &PatchParams::default(), &patch).await {
            let note = format!("clusterctl will not move the Secret {}: {}", secret.name(), explain(&error.into()));
            subject.warn("SecretNotLabelled", note);
        }
    }
    Ok(secret)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Nothing here asks for the identity, so nothing is contacted.
    #[test]
    fn only_the_namespaces_that_the_flag_names_get_the_operators_identity() {
        assert!(Archives::new(Vec::new()).unwrap().ambient.is_none());
        assert!(Archives::new(vec![String::new()]).unwrap().ambient.is_none());
        let archives = Archives::new(vec!["platform".into()]).unwrap();
        assert_eq!(["platform", "tenant", ""].map(|it| archives.ambient_for(it).is_some()), [true, false, false]);
    }
}
