//! The data Secret.
//!
//! It is also the first record of a join token. A token is stored here before it is made valid in the workload cluster,
//! so no crash leaves a valid token that nobody knows of.

use capstan_api::contract::SECRET_TYPE;
use capstan_api::family::Config;
use capstan_api::meta::Meta;
use capstan_pki::{BootstrapToken, CertificateKey};
use capstan_runtime::owners;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;

pub const VALUE: &str = "value";
pub const FORMAT: &str = "format";
/// The token inside `value`, for as long as a machine may still need it.
pub const TOKEN: &str = "join-token";
/// The certificate key inside `value`, for as long as the machine may still need the cluster's keys.
pub const CERTIFICATE_KEY: &str = "certificate-key";
/// The token that a pool is about to change to.
pub const NEXT_TOKEN: &str = "next-join-token";
/// The generation of the config that a pool's `value` was made from.
pub const GENERATION: &str = "config-generation";
/// The hashes of the cluster's CAs that a pool's `value` was made from.
pub const CA_HASHES: &str = "ca-hashes";
/// The digest of what each Secret gave a worker, as JSON.
pub const SOURCES: &str = "source-digests";

/// What the plan needs to know of a data Secret.
#[derive(Clone, Debug, PartialEq)]
pub struct Data {
    pub origin: Origin,
    pub token: Option<BootstrapToken>,
    pub certificate_key: Option<CertificateKey>,
    pub next_token: Option<BootstrapToken>,
    pub generation: Option<i64>,
    pub ca_hashes: Option<Vec<String>>,
}

/// Where a Secret with the config's name came from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Origin {
    /// This config made it.
    Own,
    /// This config made it, but the owner reference has been changed since.
    Altered,
    /// Bootstrap data of this cluster, from before a restore or from an earlier config of this name.
    Inherited,
    Unrelated,
}

impl Data {
    pub fn new(secret: &Secret, config: &Config, cluster: &str) -> Self {
        let is_bootstrap_data = secret.type_.as_deref() == Some(SECRET_TYPE)
            && secret.cluster_name() == Some(cluster)
            && entry(secret, FORMAT).is_some();
        let origin = match secret.controller() {
            Some(owner) if *owner == owners::controller(config) => Origin::Own,
            Some(owner) if Some(&owner.uid) == config.metadata.uid.as_ref() => Origin::Altered,
            _ if is_bootstrap_data => Origin::Inherited,
            _ => Origin::Unrelated,
        };
        let token = |key| entry(secret, key)?.parse().ok();
        let generation = entry(secret, GENERATION).and_then(|text| text.parse().ok());
        let certificate_key = entry(secret, CERTIFICATE_KEY).and_then(CertificateKey::parse);
        let ca_hashes = entry(secret, CA_HASHES).map(|text| text.split(',').map(str::to_owned).collect());
        Self { origin, token: token(TOKEN), certificate_key, next_token: token(NEXT_TOKEN), generation, ca_hashes }
    }
}

pub fn entry<'a>(secret: &'a Secret, key: &str) -> Option<&'a str> {
    str::from_utf8(&secret.data.as_ref()?.get(key)?.0).ok()
}

/// Sets an entry, or with `None` removes it.
pub fn set_entry(secret: &mut Secret, key: &str, value: Option<String>) {
    let entries = secret.data.get_or_insert_default();
    match value {
        Some(value) => entries.insert(key.to_owned(), ByteString(value.into_bytes())),
        None => entries.remove(key),
    };
}
