//! `capstan restore`: says what a restore would lose, asks, and follows it.

pub mod request;

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use capstan_api::capi::Machine;
use capstan_api::contract::label;
use capstan_api::meta::{Meta, whole_seconds};
use capstan_archive::{Manifest, Refusal, Stored, name_of};
use kube::Api;
use kube::api::ListParams;
use serde::Serialize;

use self::request::Options;
use crate::management::answer;
use crate::store::{self, Identity};
use crate::target::{Target, own_status};
use crate::{management, output};

#[derive(clap::Args)]
pub struct Arguments {
    /// The Cluster's name
    cluster: String,
    /// A snapshot's name, or the key of one of its objects [default: the newest]
    snapshot: Option<String>,
    /// The age identity file that opens an encrypted snapshot
    #[arg(long, short, value_name = "FILE")]
    identity: Option<PathBuf>,
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
    /// Delete the old machines before the new one boots, where there is no spare host
    #[arg(long)]
    delete_machines_first: bool,
    #[command(flatten)]
    options: Options,
    #[command(flatten)]
    access: store::Access,
    #[command(flatten)]
    management: management::Arguments,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Losses {
    /// `None` if the store cannot be read from here.
    writes_since: Option<jiff::Timestamp>,
    control_plane_machines: Vec<String>,
    workers: Vec<String>,
    /// Likewise.
    old_keys_come_back: Option<bool>,
}

pub async fn run(arguments: &Arguments) -> Result<()> {
    let identity = arguments.identity.as_deref().map(Identity::read).transpose()?;
    let target = Target::find(&arguments.management, &arguments.cluster).await?;
    let prefix = target.store()?.prefix.as_deref();
    let name = match &arguments.snapshot {
        Some(text) => name_of(text, prefix).to_owned(),
        None => own_status(&target.control_plane).last_snapshot.context("the cluster has no snapshot")?.name,
    };
    let manifest = match examine(arguments, &target, &name, identity.as_ref()).await {
        Ok(manifest) => Some(manifest),
        Err(error) if error.is::<Refusal>() => return Err(error.context(format!("snapshot {name} cannot be restored"))),
        // The operator has its own way to the store, and checks it all again.
        Err(error) => {
            output::warn(format_args!("the snapshot cannot be read from here: {error:#}"));
            None
        }
    };
    let losses = losses(&target, manifest.as_ref()).await?;
    output::note(losses.describe(&name));
    ensure!(arguments.yes || output::confirm(&arguments.cluster)?, "nothing was restored");

    let order = request::Order {
        snapshot: &name,
        identity: identity.as_ref(),
        deletes_machines_first: arguments.delete_machines_first,
    };
    let request = request::create(&target, &order, &arguments.options).await?;
    request::follow(&target, &request, &arguments.options).await?;
    let result = serde_json::json!({"restore": request.name(), "snapshot": name, "lost": losses});
    arguments.options.output.print(&result, || format!("Restored {} from {name}.\n", arguments.cluster))
}

async fn examine(arguments: &Arguments, target: &Target, name: &str, identity: Option<&Identity>) -> Result<Manifest> {
    let bucket = arguments.access.bucket_of(target).await?;
    let stored = Stored::find(&bucket, name).await?;
    if stored.manifest.is_encrypted() {
        stored.keyring(&identity.ok_or(Refusal::new("it is encrypted; give --identity"))?.keys).await?;
    }
    Ok(stored.manifest)
}

async fn losses(target: &Target, manifest: Option<&Manifest>) -> Result<Losses> {
    let api = Api::<Machine>::namespaced(target.client.clone(), target.cluster.ns());
    let of_cluster = ListParams::default().labels(&format!("{}={}", label::CLUSTER_NAME, target.cluster.name()));
    let machines = answer(api.list(&of_cluster)).await?.items;
    let names = |is_wanted: &dyn Fn(&Machine) -> bool| {
        machines.iter().filter(|machine| is_wanted(machine)).map(|machine| machine.name().to_owned()).collect()
    };
    let time = manifest.map(|manifest| whole_seconds(manifest.time));
    let is_later = |machine: &Machine| {
        let created = machine.metadata.creation_timestamp.as_ref().map(|created| created.0);
        time.is_some() && created > time
    };
    let present_ca = own_status(&target.control_plane).authorities.map(|authorities| authorities.ca_hash);
    Ok(Losses {
        writes_since: time,
        control_plane_machines: names(&Machine::is_control_plane),
        workers: names(&|machine| !machine.is_control_plane() && is_later(machine)),
        old_keys_come_back: manifest.zip(present_ca).map(|(it, present)| it.is_encrypted() && it.ca_hash != present),
    })
}

impl Losses {
    fn describe(&self, snapshot: &str) -> String {
        let since = self.writes_since.map_or_else(|| "it was taken".to_owned(), |time| time.to_string());
        let mut lines = vec![
            format!("Restoring {snapshot} loses:"),
            format!("- everything written to the cluster since {since}"),
            format!("- every control-plane machine: {}", self.control_plane_machines.join(", ")),
        ];
        lines.push(match &self.workers[..] {
            [] => "- any worker that joined since then".to_owned(),
            workers => format!("- the workers that joined since then, among them {}", workers.join(", ")),
        });
        let keys = "the old keys back, and with them every certificate and token that they have signed";
        match self.old_keys_come_back {
            Some(true) => lines.push(format!("It is from before a rotation, so this brings {keys}.")),
            None => lines.push(format!("If it is encrypted and from before a rotation, this brings {keys}.")),
            Some(false) => {}
        }
        lines.join("\n")
    }
}
