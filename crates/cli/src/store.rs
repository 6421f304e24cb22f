//! The way from this machine to a store of snapshots.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use capstan_api::control_plane::SnapshotStore;
use capstan_api::meta::Meta;
use capstan_archive::Identities;
use capstan_store::Bucket;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::Api;

use crate::management::answer;
use crate::manifest::Source;
use crate::target::Target;

/// The entries of a store's Secret, and the variables that stand for them.
const VARIABLES: [(&str, &str); 4] = [
    ("access-key", "AWS_ACCESS_KEY_ID"),
    ("secret-key", "AWS_SECRET_ACCESS_KEY"),
    ("session-token", "AWS_SESSION_TOKEN"),
    ("region", "AWS_REGION"),
];

#[derive(clap::Args)]
#[group(skip)]
pub struct Access {
    /// Use the store at this address and not its Secret, with the keys in $AWS_ACCESS_KEY_ID and $AWS_SECRET_ACCESS_KEY
    #[arg(long, value_name = "URL")]
    pub store_url: Option<String>,
    /// The certificate of the authority that vouches for that address [default: the system's]
    #[arg(long, value_name = "FILE", requires = "store_url")]
    store_ca: Option<PathBuf>,
}

impl Access {
    /// What the flags and variables amount to, if an address is given.
    pub fn secret(&self) -> Result<Option<Secret>> {
        let Some(url) = &self.store_url else { return Ok(None) };
        let mut entries = BTreeMap::from([("url", url.clone())]);
        entries.extend(VARIABLES.into_iter().filter_map(|(key, name)| Some((key, std::env::var(name).ok()?))));
        if let Some(file) = &self.store_ca {
            entries.insert("ca.crt", Source::read(file)?.text.replace('\u{feff}', ""));
        }
        let has_keys = ["access-key", "secret-key"].iter().all(|key| entries.get(key).is_some_and(|it| !it.is_empty()));
        anyhow::ensure!(has_keys, "--store-url needs $AWS_ACCESS_KEY_ID and $AWS_SECRET_ACCESS_KEY");
        let data = entries.into_iter().map(|(key, value)| (key.to_owned(), ByteString(value.into_bytes()))).collect();
        Ok(Some(Secret { data: Some(data), ..Secret::default() }))
    }

    pub async fn bucket_of(&self, target: &Target) -> Result<Bucket> {
        let store = target.store()?;
        if let Some(secret) = self.secret()? {
            return open(store, &secret).await;
        }
        let secrets = Api::<Secret>::namespaced(target.client.clone(), target.cluster.ns());
        let secret = answer(secrets.get(&store.secret_name)).await;
        open(store, &secret?).await
    }
}

pub async fn open(store: &SnapshotStore, secret: &Secret) -> Result<Bucket> {
    let has_keys = secret.data.as_ref().is_some_and(|data| data.contains_key("access-key"));
    anyhow::ensure!(has_keys, "the Secret {} has no keys; give --store-url and keys of your own", store.secret_name);
    Bucket::open(store, secret, None).await.context("the store's settings cannot be used")
}

/// An age identity file. It has no `Debug`.
pub struct Identity {
    pub text: String,
    pub keys: Identities,
}

impl Identity {
    pub fn read(file: &Path) -> Result<Self> {
        let Source { name, text, .. } = Source::read(file)?;
        Ok(Self { keys: Identities::parse(&text).context(name)?, text })
    }
}
