//! Where a bucket is, and who calls it.

use anyhow::{Context, Result, anyhow, bail, ensure};
use capstan_api::control_plane::SnapshotStore;
use capstan_client::tls::{Pem, client_config};
use http::HeaderValue;
use k8s_openapi::api::core::v1::Secret;
use object_store::aws::{AmazonS3Builder, AwsCredential, AwsCredentialProvider};
use reqwest::Url;

use super::wire::{Failure, Wire};

/// The identity that this process's environment gives it, such as a service account's role.
pub struct Ambient(AwsCredentialProvider);

impl Ambient {
    /// Nothing is contacted until the identity is first used.
    pub fn from_environment() -> Result<Self> {
        Self::new(AmazonS3Builder::from_env())
    }

    /// It has a client of its own, so that no tenant's CA is trusted on the way to it.
    pub(super) fn new(settings: AmazonS3Builder) -> Result<Self> {
        let store = settings.with_bucket_name("unused").with_http_connector(wire(None)?).build();
        Ok(Self(store.context("the operator's AWS_ variables cannot be used")?.credentials().clone()))
    }

    /// Tries it first, so that its failure is not taken for the store's.
    pub(super) async fn provider(&self) -> Result<AwsCredentialProvider> {
        let failure = |error| anyhow!("the source of the operator's identity {}", Failure::behind(&error));
        self.0.get_credential().await.map_err(failure)?;
        Ok(self.0.clone())
    }
}

/// The store's Secret.
pub struct Access<'a>(pub &'a Secret);

impl Access<'_> {
    /// The bucket's URL if it is virtual-hosted, and otherwise the store's.
    pub fn endpoint(&self, store: &SnapshotStore) -> Result<String> {
        let text = self.required("url")?;
        let endpoint = || {
            let url = Url::parse(text).ok().filter(|url| ["http", "https"].contains(&url.scheme()))?;
            // As in any base URL, the path counts up to its last slash.
            let mut url = url.join(".").ok()?;
            if store.virtual_hosted == Some(true) {
                url.set_host(Some(&format!("{}.{}", store.bucket, url.domain()?))).ok()?;
            }
            Some(url.as_str().trim_end_matches('/').to_owned())
        };
        endpoint().context("`url` must look like https://HOST")
    }

    pub fn region(&self) -> Result<&str> {
        Ok(self.header_text("region")?.unwrap_or("us-east-1"))
    }

    /// `None` if it has neither key.
    pub fn keys(&self) -> Result<Option<AwsCredential>> {
        let (key_id, secret_key) = match (self.header_text("access-key")?, self.optional("secret-key")?) {
            (Some(key_id), Some(secret_key)) => (key_id.to_owned(), secret_key.to_owned()),
            (Some(_), None) => bail!("it has no key `secret-key`"),
            (None, Some(_)) => bail!("it has no key `access-key`"),
            (None, None) => return Ok(None),
        };
        let token = self.header_text("session-token")?.map(str::to_owned);
        Ok(Some(AwsCredential { key_id, secret_key, token }))
    }

    pub fn ca_certificate(&self) -> Result<Option<&str>> {
        self.optional("ca.crt")
    }

    fn header_text(&self, key: &str) -> Result<Option<&str>> {
        let text = self.optional(key)?;
        let is_sendable = |text: &str| text.is_ascii() && HeaderValue::from_str(text).is_ok();
        ensure!(text.is_none_or(is_sendable), "`{key}` holds characters that HTTP forbids");
        Ok(text)
    }

    fn required(&self, key: &str) -> Result<&str> {
        self.optional(key)?.with_context(|| format!("it has no key `{key}`"))
    }

    fn optional(&self, key: &str) -> Result<Option<&str>> {
        let Some(value) = self.0.data.as_ref().and_then(|data| data.get(key)) else { return Ok(None) };
        let text = str::from_utf8(&value.0).map_err(|_| anyhow!("`{key}` is not text"))?;
        Ok(Some(text.trim()).filter(|text| !text.is_empty()))
    }
}

pub fn wire(ca_certificate: Option<&str>) -> Result<Wire> {
    let tls = client_config(ca_certificate.map(|text| Pem::new("`ca.crt`", text)), None)?;
    Ok(Wire(capstan_client::http::client(tls)?))
}
