//! A bucket. Every request is a signed link, so no error may quote one.

use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use base64::prelude::*;
use bytes::Bytes;
use capstan_api::control_plane::SnapshotStore;
use capstan_runtime::tls::{Pem, client_config};
use futures::{Stream, StreamExt};
use http::{Request, Response, StatusCode};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Secret;
use md5::{Digest, Md5};
use regex::Regex;
use rusty_s3::actions::{CreateMultipartUpload, ListObjectsV2};
use rusty_s3::{Credentials, S3Action, UrlStyle};

use crate::workload::within;

const PART_SIZE: usize = 8 << 20;
const LARGEST_REPLY: usize = 8 << 20;
const MOST_PAGES: usize = 100;
const DEADLINE: Duration = Duration::from_secs(60);
const SIGNATURE_LIFETIME: Duration = Duration::from_secs(300);

pub struct Bucket {
    client: Client<HttpsConnector<HttpConnector>, Full<Bytes>>,
    bucket: rusty_s3::Bucket,
    credentials: Credentials,
    /// Ends in `/` unless it is empty.
    prefix: String,
    pub ca_certificate: Option<String>,
}

/// The store's definite word that there is no such object.
#[derive(Debug)]
pub struct NoSuchKey;

impl std::fmt::Display for NoSuchKey {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("the store has no such object")
    }
}

impl std::error::Error for NoSuchKey {}

impl Bucket {
    pub fn new(store: &SnapshotStore, secret: &Secret) -> Result<Self> {
        let optional = |key: &str| -> Result<Option<&str>> {
            let Some(value) = secret.data.as_ref().and_then(|data| data.get(key)) else { return Ok(None) };
            let text = str::from_utf8(&value.0).map_err(|_| anyhow!("`{key}` is not text"))?;
            Ok(Some(text.trim()).filter(|text| !text.is_empty()))
        };
        let required = |key: &str| optional(key)?.with_context(|| format!("it has no key `{key}`"));
        let bad_url = || anyhow!("`url` must look like https://HOST");
        let url = required("url")?.parse().map_err(|_| bad_url())?;
        let style = if store.virtual_hosted == Some(true) { UrlStyle::VirtualHost } else { UrlStyle::Path };
        let region = optional("region")?.unwrap_or("us-east-1").to_owned();
        let bucket = rusty_s3::Bucket::new(url, style, store.bucket.clone(), region).map_err(|_| bad_url())?;
        let (key, secret_key) = (required("access-key")?, required("secret-key")?);
        let credentials = match optional("session-token")? {
            Some(token) => Credentials::new_with_token(key, secret_key, token),
            None => Credentials::new(key, secret_key),
        };
        let ca_certificate = optional("ca.crt")?;
        let tls = client_config(ca_certificate.map(|text| Pem::new("`ca.crt`", text)), None)?;
        let connector = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http().enable_http1().build();
        Ok(Self {
            client: Client::builder(TokioExecutor::new()).build(connector),
            bucket,
            credentials,
            prefix: store.prefix.as_ref().map(|prefix| format!("{prefix}/")).unwrap_or_default(),
            ca_certificate: ca_certificate.map(str::to_owned),
        })
    }

    /// Lets its holder read this one object for a while.
    pub fn link(&self, key: &str, lifetime: Duration) -> String {
        self.bucket.get_object(Some(&self.credentials), &self.path(key)).sign(lifetime).into()
    }

    /// Lets its holder write this one object for a while.
    pub fn link_to_write(&self, key: &str, lifetime: Duration) -> String {
        self.bucket.put_object(Some(&self.credentials), &self.path(key)).sign(lifetime).into()
    }

    /// The size of each object whose key begins with `folder`.
    pub async fn list(&self, folder: &str) -> Result<BTreeMap<String, u64>> {
        let (mut found, mut token) = (BTreeMap::new(), None::<String>);
        for _ in 0..MOST_PAGES {
            let mut action = self.bucket.list_objects_v2(Some(&self.credentials));
            action.with_prefix(self.path(folder));
            if let Some(token) = token {
                action.with_continuation_token(token);
            }
            let reply = text(self.send(&action, Bytes::new()).await?).await?;
            let page = ListObjectsV2::parse_response(&reply).map_err(|_| anyhow!("the store's list is not S3's"))?;
            for object in page.contents {
                let key = percent_encoding::percent_decode_str(&object.key).decode_utf8_lossy();
                found.extend(key.strip_prefix(&self.prefix).map(|key| (key.to_owned(), object.size.unwrap_or(0))));
            }
            token = page.next_continuation_token.filter(|token| !token.is_empty());
            if token.is_none() {
                return Ok(found);
            }
        }
        bail!("the store's list has more than {MOST_PAGES} pages")
    }

    pub async fn read(&self, key: &str) -> Result<String> {
        text(self.get(key).await?).await
    }

    /// The age is by the store's own clock.
    pub async fn read_with_age(&self, key: &str) -> Result<(String, SignedDuration)> {
        let response = self.get(key).await?;
        let time =
            |header| Some(jiff::fmt::rfc2822::parse(response.headers().get(header)?.to_str().ok()?).ok()?.timestamp());
        let written = time(http::header::LAST_MODIFIED).context("the store does not say when an object was written")?;
        let age = time(http::header::DATE).unwrap_or_else(Timestamp::now).duration_since(written);
        Ok((text(response).await?, age))
    }

    pub async fn download(&self, key: &str, mut take: impl FnMut(&[u8])) -> Result<()> {
        let mut body = self.get(key).await?.into_body();
        while let Some(frame) = within(DEADLINE, async { Ok(body.frame().await.transpose()?) }).await? {
            frame.data_ref().into_iter().for_each(|data| take(data));
        }
        Ok(())
    }

    pub async fn write(&self, key: &str, content: String) -> Result<()> {
        self.send(&self.bucket.put_object(Some(&self.credentials), &self.path(key)), content.into()).await.map(drop)
    }

    pub async fn delete(&self, key: &str) -> Result<()> {
        match self.send(&self.bucket.delete_object(Some(&self.credentials), &self.path(key)), Bytes::new()).await {
            Err(error) if !error.is::<NoSuchKey>() => Err(error),
            _ => Ok(()),
        }
    }

    /// Holds one part in memory at a time. The object exists only if `content` ends without an error.
    pub async fn upload(&self, key: &str, content: impl Stream<Item = Result<Vec<u8>>>) -> Result<()> {
        let (path, credentials) = (self.path(key), Some(&self.credentials));
        let reply = text(self.send(&self.bucket.create_multipart_upload(credentials, &path), Bytes::new()).await?);
        let upload = CreateMultipartUpload::parse_response(&reply.await?);
        let upload = upload.map_err(|_| anyhow!("the store's answer to an upload is not S3's"))?;
        let outcome = self.upload_parts(&path, upload.upload_id(), content).await;
        if outcome.is_err() {
            // The first error is the one to tell.
            let abort = self.bucket.abort_multipart_upload(credentials, &path, upload.upload_id());
            let _ = self.send(&abort, Bytes::new()).await;
        }
        outcome
    }

    async fn upload_parts(&self, path: &str, id: &str, content: impl Stream<Item = Result<Vec<u8>>>) -> Result<()> {
        let credentials = Some(&self.credentials);
        let (mut content, mut tags, mut buffer) = (std::pin::pin!(content.fuse()), Vec::new(), Vec::new());
        for number in 1..=10_000 {
            while buffer.len() < PART_SIZE
                && let Some(chunk) = content.next().await
            {
                buffer.extend(chunk?);
            }
            if buffer.is_empty() {
                let complete =
                    self.bucket.complete_multipart_upload(credentials, path, id, tags.iter().map(String::as_str));
                // This one call can fail after it has answered 200.
                let reply = text(self.send(&complete, complete.clone().body().into()).await?).await?;
                return error_code(&reply).map_or(Ok(()), |code| Err(anyhow!("the store answered {code}")));
            }
            // Some stores want every part but the last to be of one size.
            let rest = buffer.split_off(buffer.len().min(PART_SIZE));
            let part = std::mem::replace(&mut buffer, rest);
            let reply = self.send(&self.bucket.upload_part(credentials, path, number, id), part.into()).await?;
            let tag = reply.headers().get(http::header::ETAG).and_then(|tag| tag.to_str().ok());
            tags.push(tag.context("the store gave a part no ETag")?.to_owned());
        }
        bail!("the snapshot is too large for one object")
    }

    async fn get(&self, key: &str) -> Result<Response<Incoming>> {
        self.send(&self.bucket.get_object(Some(&self.credentials), &self.path(key)), Bytes::new()).await
    }

    fn path(&self, key: &str) -> String {
        format!("{}{key}", self.prefix)
    }

    fn send<'a, A: S3Action<'a>>(
        &self,
        action: &A,
        body: Bytes,
    ) -> impl Future<Output = Result<Response<Incoming>>> + Send {
        let request = Request::builder().method(A::METHOD.to_str()).uri(action.sign(SIGNATURE_LIFETIME).as_str());
        // A bucket with Object Lock takes no object without a checksum.
        let request = match body.is_empty() {
            true => request,
            false => request.header("content-md5", BASE64_STANDARD.encode(Md5::digest(&body))),
        };
        let request = request.header(http::header::CONTENT_LENGTH, body.len()).body(Full::new(body));
        async move {
            let response = within(DEADLINE, async { Ok(self.client.request(request?).await?) }).await;
            let response = response.map_err(|error| anyhow!("the store cannot be reached: {}", error.root_cause()))?;
            let status = response.status();
            if status.is_success() {
                return Ok(response);
            }
            // The rest of the body may quote the request.
            match error_code(&text(response).await.unwrap_or_default()) {
                Some("NoSuchKey") if status == StatusCode::NOT_FOUND => Err(NoSuchKey.into()),
                Some(code) => bail!("the store answered {} {code}", status.as_u16()),
                None => bail!("the store answered {status}"),
            }
        }
    }
}

async fn text(response: Response<Incoming>) -> Result<String> {
    let read = async { Limited::new(response.into_body(), LARGEST_REPLY).collect().await.map_err(|it| anyhow!(it)) };
    let body = within(DEADLINE, read).await.context("the store's answer broke off")?;
    Ok(String::from_utf8_lossy(&body.to_bytes()).into_owned())
}

fn error_code(body: &str) -> Option<&str> {
    static CODE: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new("<Code>([A-Za-z0-9.]{1,64})</Code>").ok());
    Some(CODE.as_ref()?.captures(body)?.get(1)?.as_str())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn bucket(virtual_hosted: bool, entries: &[(&str, &str)]) -> Result<Bucket> {
        let store = json!({"bucket": "etcd", "prefix": "a/b", "secretName": "s", "virtualHosted": virtual_hosted});
        let all = [("url", "https://store.example"), ("access-key", "public"), ("secret-key", "hunter2")];
        let data = all.iter().chain(entries).map(|(key, value)| (key.to_string(), value.as_bytes().to_vec()));
        let data = Some(data.map(|(key, value)| (key, k8s_openapi::ByteString(value))).collect());
        Bucket::new(&serde_json::from_value(store).unwrap(), &Secret { data, ..Secret::default() })
    }

    #[test]
    fn a_link_expires_and_holds_no_secret_key() {
        let link = |hosted| bucket(hosted, &[("region", "eu-1")]).unwrap().link("c.db", Duration::from_secs(90));
        assert!(link(false).starts_with("https://store.example/etcd/a/b/c.db?"));
        let link = link(true);
        assert!(link.starts_with("https://etcd.store.example/a/b/c.db?"));
        assert!(link.contains("X-Amz-Expires=90") && link.contains("eu-1") && !link.contains("hunter2"));
    }

    #[test]
    fn a_bad_secret_is_named_by_its_key() {
        for (key, value, expected) in [
            ("url", "", "it has no key `url`"),
            ("url", "store.example", "`url` must look like https://HOST"),
            ("url", "ftp://store.example", "`url` must look like https://HOST"),
            ("secret-key", "\n", "it has no key `secret-key`"),
            ("ca.crt", "text", "`ca.crt` holds no certificate in PEM form"),
        ] {
            assert_eq!(format!("{:#}", bucket(false, &[(key, value)]).err().unwrap()), expected);
        }
    }
}
