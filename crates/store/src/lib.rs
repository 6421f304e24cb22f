//! A bucket, through `object_store`.

mod access;
#[cfg(test)]
mod tests;
mod wire;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Error, Result, bail, ensure};
use capstan_api::control_plane::SnapshotStore;
use capstan_client::within;
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt, TryStreamExt};
use http::Method;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Secret;
use object_store::aws::{AmazonS3, AmazonS3Builder, AwsCredentialProvider, Checksum};
use object_store::path::Path;
use object_store::signer::Signer;
use object_store::{GetOptions, ObjectStore, ObjectStoreExt, RetryConfig, StaticCredentialProvider, WriteMultipart};

use self::access::Access;
pub use self::access::Ambient;
use self::wire::{DEADLINE, Failure, LARGEST_REPLY, StoreTime, Streamed};

const PART_SIZE: usize = 8 << 20;
/// Of all the keys in a list together.
const LARGEST_LIST: usize = 16 << 20;
const LIST_DEADLINE: Duration = Duration::from_secs(300);

pub struct Bucket {
    store: AmazonS3,
    /// Ends in `/` unless it is empty.
    prefix: String,
    is_ambient: bool,
    pub ca_certificate: Option<String>,
}

#[derive(Debug, thiserror::Error)]
#[error("the store {0}")]
struct StoreError(Failure);

/// Whether the error is the store's definite word that there is no such object.
pub fn is_absent(error: &Error) -> bool {
    matches!(error.downcast_ref(), Some(StoreError(Failure::NoSuchKey)))
}

impl Bucket {
    /// `ambient` is used if the Secret has no keys.
    pub async fn open(store: &SnapshotStore, secret: &Secret, ambient: Option<&Ambient>) -> Result<Self> {
        let access = Access(secret);
        let endpoint = access.endpoint(store)?;
        let keys = access.keys()?;
        let is_ambient = keys.is_none();
        // Given none, the library would ask the metadata service.
        let credentials: AwsCredentialProvider = match (keys, ambient) {
            (Some(keys), _) => Arc::new(StaticCredentialProvider::new(keys)),
            (None, Some(ambient)) => ambient.provider().await?,
            (None, None) => {
                bail!("it has no key `access-key`, and --allow-ambient-identity does not list its namespace")
            }
        };
        let ca_certificate = access.ca_certificate()?;
        // Enough to ride out a blip. The job that fails after that is tried again, and status says why.
        let retries = RetryConfig { max_retries: 3, retry_timeout: Duration::from_secs(10), ..RetryConfig::default() };
        let client = AmazonS3Builder::new()
            .with_endpoint(endpoint)
            .with_bucket_name(&store.bucket)
            .with_virtual_hosted_style_request(store.virtual_hosted == Some(true))
            .with_region(access.region()?)
            .with_credentials(credentials)
            .with_http_connector(access::wire(ca_certificate)?)
            .with_retry(retries)
            // A bucket with Object Lock takes no object without one.
            .with_checksum_algorithm(Checksum::SHA256)
            .with_disable_bulk_delete(true)
            .build()?;
        Ok(Self {
            store: client,
            prefix: store.prefix.as_ref().map(|prefix| format!("{prefix}/")).unwrap_or_default(),
            is_ambient,
            ca_certificate: ca_certificate.map(str::to_owned),
        })
    }

    /// A link ends with the keys that signed it, and an ambient identity's may have only minutes left.
    pub fn require_lasting_links(&self) -> Result<()> {
        ensure!(
            !self.is_ambient,
            "a restore's links must outlast the operator's own identity; give the store's Secret `access-key` and \
             `secret-key`"
        );
        Ok(())
    }

    /// Lets its holder use this one method on this one object for a while.
    pub async fn link(&self, method: Method, key: &str, lifetime: Duration) -> Result<String> {
        self.require_lasting_links()?;
        Ok(self.store.signed_url(method, &self.path(key)?, lifetime).await.map_err(explain)?.into())
    }

    /// The size of each object in `folder`.
    pub async fn list(&self, folder: &str) -> Result<BTreeMap<String, u64>> {
        let mut objects = self.store.list(Some(&self.path(folder)?));
        within(LIST_DEADLINE, async {
            let mut found = BTreeMap::new();
            let mut bytes = 0;
            while let Some(object) = objects.try_next().await.map_err(explain)? {
                let key: &str = object.location.as_ref();
                bytes += key.len();
                ensure!(bytes <= LARGEST_LIST, "the store's list exceeds the limit of {} MiB", LARGEST_LIST >> 20);
                found.extend(key.strip_prefix(&self.prefix).map(|key| (key.to_owned(), object.size)));
            }
            Ok(found)
        })
        .await
    }

    /// A small object, and its age by the store's own clock.
    pub async fn read(&self, key: &str) -> Result<(String, SignedDuration)> {
        let object = self.store.get(&self.path(key)?).await.map_err(explain)?;
        // The library sets this much memory aside on the store's word.
        ensure!(object.meta.size <= LARGEST_REPLY as u64, StoreError(Failure::Garbled));
        let now = object.extensions.get().map_or_else(Timestamp::now, |time: &StoreTime| time.0);
        let age = now.duration_since(Timestamp::from_second(object.meta.last_modified.timestamp())?);
        let content = object.bytes().await.map_err(explain)?;
        Ok((String::from_utf8_lossy(&content).into_owned(), age))
    }

    pub async fn download(&self, key: &str) -> Result<BoxStream<'static, Result<Vec<u8>>>> {
        let mut options = GetOptions::default();
        options.extensions.insert(Streamed);
        let chunks = self.store.get_opts(&self.path(key)?, options).await.map_err(explain)?.into_stream();
        let timed = stream::try_unfold(chunks, async |mut chunks| {
            let chunk = within(DEADLINE, async { chunks.try_next().await.map_err(explain) }).await?;
            Ok(chunk.map(|chunk| (chunk.into(), chunks)))
        });
        Ok(timed.boxed())
    }

    pub async fn write(&self, key: &str, content: impl Into<Vec<u8>>) -> Result<()> {
        self.store.put(&self.path(key)?, content.into().into()).await.map(drop).map_err(explain)
    }

    pub async fn delete(&self, key: &str) -> Result<()> {
        match self.store.delete(&self.path(key)?).await.map_err(explain) {
            Err(error) if is_absent(&error) => Ok(()),
            outcome => outcome,
        }
    }

    /// Gives its size. It holds one part in memory at a time. The object exists only if `content` ends without an error.
    pub async fn upload(&self, key: &str, content: impl Stream<Item = Result<Vec<u8>>>) -> Result<u64> {
        let upload = self.store.put_multipart(&self.path(key)?).await.map_err(explain)?;
        let mut writer = WriteMultipart::new_with_chunk_size(upload, PART_SIZE);
        match feed(&mut writer, content).await {
            Ok(size) => writer.finish().await.map(|_| size).map_err(explain),
            Err(error) => {
                // The first error is the one to tell.
                let _ = writer.abort().await;
                Err(error)
            }
        }
    }

    fn path(&self, key: &str) -> Result<Path> {
        Path::parse(format!("{}{key}", self.prefix)).context("the object's name is not a path")
    }
}

async fn feed(writer: &mut WriteMultipart, content: impl Stream<Item = Result<Vec<u8>>>) -> Result<u64> {
    let mut content = std::pin::pin!(content);
    let mut size = 0;
    while let Some(chunk) = content.try_next().await? {
        size += chunk.len() as u64;
        writer.put(chunk.into());
        writer.wait_for_capacity(1).await.map_err(explain)?;
    }
    Ok(size)
}

fn explain(error: object_store::Error) -> Error {
    StoreError(Failure::behind(&error)).into()
}
