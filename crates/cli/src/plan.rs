//! `capstan plan`: the control-plane provider's planner, run ahead on an edited copy of the live objects.
//!
//! It only ever reads, and reads no Secret.

mod edit;
pub mod report;

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail, ensure};
use capstan_api::admission::{self, Admit, Change};
use capstan_api::contract::CORE_GROUP;
use capstan_api::control_plane::CapstanControlPlane;
use capstan_api::family::{ControlPlane, Family};
use capstan_api::meta::Meta;
use capstan_api::takeover::{self, Stage};
use capstan_client::{References, within};
use capstan_planner as plan;
use jiff::Timestamp;
use kube::{Api, Client};

use crate::live::Surroundings;
use crate::manifest::{self, Object, Source};
use crate::target::DEADLINE;
use crate::{management, output, variables};

const KINDS: [&str; 2] = ["CapstanControlPlane", "KubeadmControlPlane"];

#[derive(clap::Args)]
pub struct Arguments {
    /// A YAML or JSON file with the edited control plane, or - for standard input
    #[arg(long = "filename", short, value_name = "FILE")]
    file: PathBuf,
    #[command(flatten)]
    management: management::Arguments,
}

pub async fn run(arguments: &Arguments) -> Result<()> {
    let source = Source::read(&arguments.file)?;
    let objects = manifest::objects_of(&source)?;
    let edits: Vec<_> = objects.iter().filter(|object| KINDS.contains(&object.kind())).collect();
    if edits.is_empty() {
        bail!("{} holds no {}{}", source.name, KINDS.join(" or "), hint(&objects));
    }
    let client = arguments.management.connect().await?;
    let mut failures = 0;
    for object in &edits {
        let outcome = within(DEADLINE, look_ahead(&client, arguments, object)).await;
        match outcome.with_context(|| object.to_string()) {
            Ok(text) => output::print(text)?,
            Err(error) if edits.len() == 1 => return Err(error),
            Err(error) => {
                output::error(format_args!("{error:#}"));
                failures += 1;
            }
        }
    }
    ensure!(failures == 0, "{failures} of {} control planes have no plan", edits.len());
    Ok(())
}

fn hint(objects: &[Object]) -> &'static str {
    if objects.iter().any(|object| object.value.pointer("/spec/topology").is_some()) {
        "; what a ClusterClass makes of a topology is known only to Cluster API's own controller"
    } else {
        ""
    }
}

async fn look_ahead(client: &Client, arguments: &Arguments, object: &Object) -> Result<String> {
    let name = object.text("/metadata/name").context("metadata.name: is required")?;
    let asked = arguments.management.namespace.as_deref();
    let namespace = object.namespace().or(asked).unwrap_or(client.default_namespace());
    ensure!(asked.is_none_or(|asked| asked == namespace), "its namespace, {namespace}, is not the one given with -n");
    ensure!(
        ![name, namespace].into_iter().any(variables::occur_in),
        "it has variables; to fill them in, pipe from `clusterctl generate yaml --from`"
    );
    let title = format!("{} {namespace}/{name}", object.kind());
    let family = Family::of_kind(object.kind()).unwrap_or_default();
    let mut warnings = Vec::new();

    let live = Api::<ControlPlane>::namespaced_with(client.clone(), namespace, &family).get_opt(name).await;
    let live = live.context("cannot read the management cluster")?;
    let stored = live.clone().map(CapstanControlPlane::from);
    let edited = edit::applied(object, stored.as_ref(), &mut warnings)
        .and_then(|it| admit(it, object.kind(), stored.as_ref(), &mut warnings));
    warnings.iter().for_each(|warning| output::warn(format_args!("{object}: {warning}")));
    let edited = edited?;
    let Some(live) = live else {
        return Ok(format!("{title} does not exist yet, so no machine would be replaced.\n"));
    };

    let edited = ControlPlane { spec: edited.spec, ..live.clone() };
    let around = Surroundings::read(client, &References::new(client.clone()), &live).await?;
    let now = Timestamp::now();
    let preview = |control_plane: &ControlPlane| -> Result<_> {
        let (desired, seen) = around.snapshot(control_plane)?;
        Ok(plan::preview(&desired, &seen, now))
    };
    let with_edit = preview(&edited)?;
    let mut notes = Vec::new();
    if !with_edit.changes.is_empty() && preview(&live).is_ok_and(|without| without.changes == with_edit.changes) {
        notes.push("The same would happen without this edit.");
    }
    if around.cluster.spec.paused || (around.cluster.pauses(&live) && takeover::stage(&live) != Stage::Active) {
        notes.push("Nothing happens while the Cluster or the control plane is paused.");
    }
    if edited.label(&format!("topology.{CORE_GROUP}/owned")).is_some() {
        notes.push("The Cluster's topology manages this object, and would undo edits to the fields that it sets.");
    }
    Ok(report::text(&title, &with_edit, &notes))
}

fn admit(
    mut edited: CapstanControlPlane,
    kind: &str,
    live: Option<&CapstanControlPlane>,
    warnings: &mut Vec<String>,
) -> Result<CapstanControlPlane> {
    edited.apply_defaults(live);
    let change = Change { kind: Some(kind), ..live.map_or_else(Change::create, Change::update) };
    let findings = admission::check(&edited, change);
    warnings.extend(findings.warnings.iter().map(ToString::to_string));
    findings.refusal().map_or(Ok(edited), |refusal| Err(anyhow!("admission would refuse this: {refusal}")))
}
