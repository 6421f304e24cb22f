//! `capstan snapshots`: lists what a store holds.

use anyhow::{Context, Result};
use capstan_api::control_plane::SnapshotStore;
use capstan_api::meta::{Meta, whole_seconds};
use capstan_archive::{Refusal, Snapshot, Stored};
use capstan_store::Bucket;
use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use serde::Serialize;

use crate::output::Form;
use crate::target::Target;
use crate::{management, store};

const READS_AT_ONCE: usize = 8;

#[derive(clap::Args)]
pub struct Arguments {
    /// The Cluster's name [default with --bucket: every cluster]
    #[arg(required_unless_present = "bucket")]
    cluster: Option<String>,
    /// Read this bucket, with no management cluster
    #[arg(long, value_name = "NAME", requires = "store_url")]
    bucket: Option<String>,
    /// The folder in it that the control plane's store names
    #[arg(long, value_name = "FOLDER", requires = "bucket")]
    prefix: Option<String>,
    /// Put the bucket in the host name
    #[arg(long, requires = "bucket")]
    virtual_hosted: bool,
    #[command(flatten)]
    access: store::Access,
    /// How to print them
    #[arg(long, short, default_value = "text")]
    output: Form,
    #[command(flatten)]
    management: management::Arguments,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    name: String,
    time: Timestamp,
    size_bytes: u64,
    encrypted: bool,
    kubernetes_version: Option<String>,
    /// As the store has it, which proves nothing.
    ca_hash: Option<String>,
    /// Why its manifest cannot be read.
    problem: Option<String>,
}

pub async fn run(arguments: &Arguments) -> Result<()> {
    let (bucket, namespace) = open(arguments).await?;
    let mut snapshots = capstan_archive::list(&bucket, namespace.as_deref()).await?;
    snapshots.retain(|snapshot| arguments.cluster.as_deref().is_none_or(|name| snapshot.cluster() == Some(name)));
    let rows = stream::iter(snapshots).map(|snapshot| row(&bucket, snapshot));
    let rows: Vec<_> = rows.buffered(READS_AT_ONCE).try_collect().await?;
    arguments.output.print(&serde_json::json!({"snapshots": rows}), || table(&rows))
}

/// With the namespace to look in, if there is one.
async fn open(arguments: &Arguments) -> Result<(Bucket, Option<String>)> {
    let Some(bucket) = &arguments.bucket else {
        let target = Target::find(&arguments.management, arguments.cluster.as_deref().unwrap_or_default()).await?;
        return Ok((arguments.access.bucket_of(&target).await?, Some(target.cluster.ns().to_owned())));
    };
    let store = SnapshotStore {
        bucket: bucket.clone(),
        prefix: arguments.prefix.as_ref().map(|it| it.trim_matches('/').to_owned()).filter(|it| !it.is_empty()),
        virtual_hosted: Some(arguments.virtual_hosted),
        ..SnapshotStore::default()
    };
    let secret = arguments.access.secret()?.context("--bucket needs --store-url")?;
    Ok((store::open(&store, &secret).await?, arguments.management.namespace.clone()))
}

async fn row(bucket: &Bucket, snapshot: Snapshot) -> Result<Row> {
    let manifest = match Stored::find(bucket, &snapshot.name).await {
        Ok(stored) => Ok(stored.manifest),
        Err(error) => Err(error.downcast::<Refusal>()?.to_string()),
    };
    Ok(Row {
        name: snapshot.name,
        time: whole_seconds(snapshot.time),
        size_bytes: snapshot.size,
        encrypted: snapshot.is_encrypted,
        kubernetes_version: manifest.as_ref().ok().map(|manifest| manifest.kubernetes_version.clone()),
        ca_hash: manifest.as_ref().ok().map(|manifest| manifest.ca_hash.clone()),
        problem: manifest.err(),
    })
}

fn table(rows: &[Row]) -> String {
    if rows.is_empty() {
        return "There are no snapshots.\n".into();
    }
    let cells = |row: &Row| {
        [
            row.name.clone(),
            row.time.to_string(),
            format!("{:.1} MiB", row.size_bytes as f64 / f64::from(1 << 20)),
            if row.encrypted { "yes" } else { "no" }.to_owned(),
            row.kubernetes_version.clone().or_else(|| row.problem.clone()).unwrap_or_default(),
        ]
    };
    crate::table::text(["NAME", "TIME", "SIZE", "ENCRYPTED", "KUBERNETES"], rows.iter().map(cells))
}
