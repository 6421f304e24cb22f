//! The Secrets that hold a cluster's certificate authorities.

use std::sync::Arc;

use anyhow::Result;
use capstan_api::contract::{SECRET_TYPE, label};
use capstan_pki::{ClusterCertificates, KeyAlgorithm, KeyPair, KeySet, Purpose};
use jiff::Timestamp;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use tokio::sync::Semaphore;

use crate::{Cache, Key, aside};

/// Why a cluster's certificates cannot be used. Only the user, or a restore, can mend it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unavailable {
    #[error("the Secret {secret} does not exist")]
    Missing { secret: String },
    #[error("the Secret {secret} is unusable: {cause}")]
    Invalid { secret: String, cause: String },
}

/// How to make the key pairs that a new cluster lacks.
pub struct Generate {
    pub algorithm: KeyAlgorithm,
    pub ca_days: u32,
    pub owner: OwnerReference,
}

/// One cluster's certificate Secrets.
pub struct Certificates<'a> {
    pub secrets: &'a Cache<Secret>,
    pub cluster: &'a Key,
    pub external_etcd: bool,
    /// Whether to pass the cache by.
    pub is_live: bool,
}

impl Certificates<'_> {
    /// Reads and checks everything that a control-plane machine needs.
    pub async fn load(&self) -> Result<Result<ClusterCertificates, Unavailable>> {
        let [cluster_ca, etcd_ca, front_proxy_ca, service_account] = [
            self.pair(Purpose::ClusterCa).await?,
            self.pair(Purpose::EtcdCa).await?,
            self.pair(Purpose::FrontProxyCa).await?,
            self.pair(Purpose::ServiceAccount).await?,
        ];
        let etcd_client = if self.external_etcd { Some(self.pair(Purpose::EtcdClient).await?) } else { None };
        Ok((|| {
            Ok(ClusterCertificates {
                cluster_ca: cluster_ca?,
                etcd_ca: etcd_ca?,
                front_proxy_ca: front_proxy_ca?,
                service_account: service_account?,
                etcd_client: etcd_client.transpose()?,
            })
        })())
    }

    /// Reads and checks one key pair.
    pub async fn pair(&self, purpose: Purpose) -> Result<Result<KeyPair, Unavailable>> {
        let name = purpose.secret_name(&self.cluster.name);
        let Some(secret) = self.secret(purpose).await? else { return Ok(Err(Unavailable::Missing { secret: name })) };
        let checked = key_pair(&secret)
            .and_then(|pair| purpose.check(&pair, self.external_etcd, Timestamp::now()).map(|()| pair));
        Ok(checked.map_err(|cause| Unavailable::Invalid { secret: name, cause: cause.to_string() }))
    }

    /// A user's own Secret may lack the label that the cache selects, so its absence there proves nothing.
    pub async fn secret(&self, purpose: Purpose) -> Result<Option<Arc<Secret>>> {
        let name = purpose.secret_name(&self.cluster.name);
        if self.is_live {
            return Ok(self.secrets.get_live(&self.cluster.namespace, &name).await?.map(Arc::new));
        }
        self.secrets.get_or_fetch(&self.cluster.namespace, &name).await
    }

    /// The resource versions of what [`Self::load`] reads, if the cache holds all of it.
    pub fn cached_versions(&self) -> Option<Vec<String>> {
        let version = |purpose: Purpose| {
            let secret = self.secrets.get(&self.cluster.namespace, &purpose.secret_name(&self.cluster.name))?;
            secret.metadata.resource_version.clone()
        };
        Purpose::GENERATED.into_iter().chain(self.external_etcd.then_some(Purpose::EtcdClient)).map(version).collect()
    }

    /// Makes what does not exist, and changes nothing that does. Never call it for a cluster that may have run.
    pub async fn generate_missing(&self, how: &Generate) -> Result<()> {
        // Taking turns, the first clusters of a new fleet start at once, and other work waits for few keys.
        static TURNS: Semaphore = Semaphore::const_new(2);
        let _turn = TURNS.acquire().await?;
        for purpose in Purpose::GENERATED {
            let is_the_users = self.external_etcd && purpose == Purpose::EtcdCa;
            if is_the_users || self.secret(purpose).await?.is_some() {
                continue;
            }
            let (algorithm, days) = (how.algorithm, how.ca_days);
            let pair = aside(move || purpose.generate(algorithm, days, Timestamp::now())).await??;
            let name = purpose.secret_name(&self.cluster.name);
            let data = [("tls.crt", pair.cert), ("tls.key", pair.key)];
            self.secrets.create(&cluster_secret(self.cluster, &name, how.owner.clone(), data)).await?;
        }
        Ok(())
    }
}

/// The pair in a Secret, unchecked.
pub fn key_pair(secret: &Secret) -> capstan_pki::Result<KeyPair> {
    let bytes = |key| entry(secret, key).unwrap_or_default();
    KeyPair::from_bytes(bytes("tls.crt"), bytes("tls.key"))
}

/// The pairs that a Secret has under a prefix, unchecked.
pub fn key_set(secret: &Secret, prefix: &str) -> KeySet {
    KeySet::from_entries(prefix, |key| entry(secret, key))
}

pub fn entry<'a>(secret: &'a Secret, key: &str) -> Option<&'a [u8]> {
    Some(&secret.data.as_ref()?.get(key)?.0)
}

pub fn set_entries(secret: &mut Secret, entries: impl IntoIterator<Item = (String, String)>) {
    let entries = entries.into_iter().map(|(key, value)| (key, ByteString(value.into_bytes())));
    secret.data.get_or_insert_default().extend(entries);
}

/// A generated Secret, typed and labelled as Cluster API expects.
pub fn cluster_secret(
    cluster: &Key,
    name: &str,
    owner: OwnerReference,
    data: impl IntoIterator<Item = (&'static str, String)>,
) -> Secret {
    Secret {
        metadata: ObjectMeta {
            namespace: Some(cluster.namespace.clone()),
            name: Some(name.to_owned()),
            labels: Some([(label::CLUSTER_NAME.to_owned(), cluster.name.clone())].into()),
            owner_references: Some(vec![owner]),
            ..ObjectMeta::default()
        },
        type_: Some(SECRET_TYPE.to_owned()),
        data: Some(data.into_iter().map(|(key, value)| (key.to_owned(), ByteString(value.into_bytes()))).collect()),
        ..Secret::default()
    }
}
