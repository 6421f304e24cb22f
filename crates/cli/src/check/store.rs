//! Tries the bucket that a control plane's snapshots go to.

use std::time::Duration;

use anyhow::{Context, Result};
use capstan_api::control_plane::SnapshotStore;
use capstan_client::within;
use capstan_cloud::{ErrorKind, Survey, Topic, Verdict};
use capstan_store::Bucket;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use serde::Deserialize;
use serde_json::Value;

use super::secrets::Secrets;

const DEADLINE: Duration = Duration::from_secs(90);
/// A folder that is empty, so that the answer is short.
const FOLDER: &str = "capstan-check";

pub async fn check(store: &Value, secrets: &mut Secrets<'_, '_>, survey: &mut Survey) {
    if store.is_null() {
        return;
    }
    if let Err(error) = within(DEADLINE, try_listing(store, secrets, survey)).await {
        survey.add(Topic::Store, Verdict::Failed(ErrorKind::Refused.with(format!("{error:#}"))));
    }
}

async fn try_listing(store: &Value, secrets: &mut Secrets<'_, '_>, survey: &mut Survey) -> Result<()> {
    let store = SnapshotStore::deserialize(store).context("its settings cannot be read")?;
    let data = secrets.read(&store.secret_name).await?;
    if !data.contains_key("access-key") && !data.contains_key("secret-key") {
        survey.skip(Topic::Store, "its Secret has no keys, and the operator's own identity is not at hand here");
        return Ok(());
    }
    let data = Some(data.into_iter().map(|(key, value)| (key, ByteString(value))).collect());
    let bucket = Bucket::open(&store, &Secret { data, ..Secret::default() }, None).await;
    let bucket = bucket.with_context(|| format!("the Secret {}", store.secret_name))?;
    bucket.list(FOLDER).await.with_context(|| format!("listing the bucket {}", store.bucket))?;
    survey.add(Topic::Store, Verdict::Passed);
    survey.skip(Topic::Store, "only a write shows whether the keys may write");
    Ok(())
}
