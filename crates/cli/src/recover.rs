//! `capstan recover`: rebuilds a cluster from its snapshot, under a management cluster that has never had it.
//!
//! Nothing is written until every check has passed. The CA's Secret comes first, with the mark that forbids a fresh
//! `kubeadm init`. So the command may be stopped anywhere, and run again.

mod endpoint;
mod manifests;
mod secrets;
mod source;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use capstan_api::lineage::is_ca_hash;
use capstan_api::meta::Meta;
use kube::Client;

use self::manifests::Manifests;
use self::secrets::Standing;
use crate::management::answer;
use crate::restore::request::{self, Options, Order};
use crate::store::{self, Identity};
use crate::target::{self, Look, Target};
use crate::{management, output};

#[derive(clap::Args)]
pub struct Arguments {
    /// A YAML or JSON file with the Cluster and what it refers to, or - for standard input
    #[arg(long = "filename", short, value_name = "FILE")]
    file: PathBuf,
    /// The age identity file that opens the snapshot
    #[arg(long, short, value_name = "FILE")]
    identity: PathBuf,
    /// The hash of the cluster's CA, from a record of your own and not from the store
    #[arg(long, value_name = "sha256:HEX", value_parser = ca_hash)]
    ca_hash: String,
    /// A snapshot's name, or the key of one of its objects [default: the newest encrypted one under that CA]
    #[arg(long, value_name = "NAME")]
    snapshot: Option<String>,
    /// Do not ask whether the old machines have stopped for good. An old cluster that answers is refused all the same
    #[arg(long)]
    old_cluster_is_gone: bool,
    #[command(flatten)]
    options: Options,
    #[command(flatten)]
    access: store::Access,
    #[command(flatten)]
    management: management::Arguments,
}

pub async fn run(arguments: &Arguments) -> Result<()> {
    let identity = Identity::read(&arguments.identity)?;
    let client = arguments.management.connect().await?;
    let manifests = Manifests::read(&arguments.file, arguments.management.namespace.as_deref(), &client)?;
    let cluster = manifests.cluster.name();

    let standing = answer(secrets::standing(&client, &manifests, &arguments.ca_hash)).await?;
    let mut open = None;
    if standing == Standing::Begun
        && let Ok(target) = Target::read(&client, &manifests.namespace, cluster).await
    {
        open = request::find_open(&target).await?.map(|request| (target, request));
    }
    let (target, request) = match open {
        Some(open) => open,
        None => begin(arguments, &client, &manifests, &identity).await?,
    };
    request::follow(&target, &request, &arguments.options).await?;

    let snapshot = &request.spec.snapshot;
    let endpoint = target.cluster.endpoint().map(ToString::to_string).unwrap_or_default();
    let result = serde_json::json!({"restore": request.name(), "snapshot": snapshot, "endpoint": endpoint});
    arguments.options.output.print(&result, || format!("Recovered {cluster} from {snapshot}, at {endpoint}.\n"))
}

async fn begin(
    arguments: &Arguments,
    client: &Client,
    manifests: &Manifests,
    identity: &Identity,
) -> Result<(Target, capstan_api::control_plane::CapstanRestore)> {
    let cluster = manifests.cluster.name();
    let found = source::find(arguments, manifests, identity).await?;
    let order = Order { snapshot: &found.name, identity: Some(identity), deletes_machines_first: false };
    request::rehearse(client, cluster, &order, &arguments.options).await?;

    let silence = endpoint::require_silence(&found).await?;
    output::note(format_args!("Snapshot {} is sound. {silence}", found.name));
    if !arguments.old_cluster_is_gone {
        output::note("The old cluster may only be out of reach. Two copies would both run its workloads.");
        output::note("Go on only if its machines have stopped for good.");
        ensure!(output::confirm(cluster)?, "nothing was created; --old-cluster-is-gone answers for you");
    }

    manifests.create_namespace(client).await?;
    secrets::restore(client, manifests, &found).await?;
    manifests.apply(client, &secrets::of_keys(cluster)).await?;
    let target = target::follow(arguments.options.timeout, async || {
        let target = Target::read(client, &manifests.namespace, cluster).await?;
        let is_ready = target.cluster.infrastructure_provisioned() && target.cluster.endpoint().is_some();
        Ok(if is_ready { Look::Done(target) } else { Look::Waiting("waiting for the cluster's endpoint".into()) })
    })
    .await?;
    let request = request::create(&target, &order, &arguments.options).await?;
    Ok((target, request))
}

/// As kubeadm and openssl print it.
fn ca_hash(text: &str) -> Result<String, &'static str> {
    let text = text.trim().to_ascii_lowercase();
    let hash = format!("sha256:{}", text.trim_start_matches("sha256:"));
    if is_ca_hash(&hash) { Ok(hash) } else { Err("expected sha256: and 64 hexadecimal digits") }
}
