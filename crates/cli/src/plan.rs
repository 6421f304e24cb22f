//! `capstan plan`: the control-plane provider's planner, run ahead on an edited copy of the live objects.
//!
//! It only ever reads, and reads no Secret.

mod edit;
mod live;
mod report;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use capstan_api::admission::{self, Admit, Change};
use capstan_api::contract::CORE_GROUP;
use capstan_api::control_plane::CapstanControlPlane;
use capstan_api::meta::Meta;
use capstan_planner::observe::Management;
use capstan_planner::{self as plan, Desired};
use jiff::Timestamp;
use kube::{Api, Client};

use crate::manifest::{Manifest, Object, Source};
use crate::{management, output, variables};

const KIND: &str = "CapstanControlPlane";
const DEADLINE: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct Arguments {
    /// A YAML or JSON file with the edited CapstanControlPlane, or - for standard input
    #[arg(long = "filename", short, value_name = "FILE")]
    file: PathBuf,
    #[command(flatten)]
    management: management::Arguments,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let source = Source::read(&arguments.file)?;
    let manifest = Manifest::of(&source)?;
    manifest.warnings.iter().for_each(output::warn);
    let objects = manifest.objects()?;
    let edits: Vec<_> = objects.iter().filter(|object| object.kind() == KIND).collect();
    if edits.is_empty() {
        bail!("{} holds no {KIND}{}", source.name, hint(&objects));
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async {
        let client = arguments.management.connect().await?;
        let mut failures = 0;
        for object in &edits {
            let outcome = tokio::time::timeout(DEADLINE, look_ahead(&client, arguments, object)).await;
            let outcome = outcome.unwrap_or_else(|_| Err(anyhow!("no answer in {} s", DEADLINE.as_secs())));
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
    })
}

fn hint(objects: &[Object]) -> &'static str {
    if objects.iter().any(|object| object.kind() == "KubeadmControlPlane") {
        "; `capstan convert` makes one of a KubeadmControlPlane"
    } else if objects.iter().any(|object| object.value.pointer("/spec/topology").is_some()) {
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
    let title = format!("{KIND} {namespace}/{name}");
    let mut warnings = Vec::new();

    let live = Api::<CapstanControlPlane>::namespaced(client.clone(), namespace).get_opt(name).await;
    let live = live.context("cannot read the management cluster")?;
    let edited =
        edit::applied(object, live.as_ref(), &mut warnings).and_then(|it| admit(it, live.as_ref(), &mut warnings));
    warnings.iter().for_each(|warning| output::warn(format_args!("{object}: {warning}")));
    let edited = edited?;
    let Some(live) = live else {
        return Ok(format!("{title} does not exist yet, so no machine would be replaced.\n"));
    };

    let live::Surroundings { cluster, replicas } = &live::read(client, &live).await?;
    let now = Timestamp::now();
    let preview = |control_plane: &CapstanControlPlane| -> Result<_> {
        let desired = Desired::new(&control_plane.spec).map_err(|problem| anyhow!(problem))?;
        let mut seen = Management { control_plane, cluster, replicas }.observed();
        let machines = replicas.iter().map(|replica| (replica.machine.name(), replica.machine.conditions()));
        plan::recall_health(&desired, &mut seen, control_plane.conditions(), machines);
        Ok(plan::preview(&desired, &seen, now))
    };
    let with_edit = preview(&edited)?;
    let mut notes = Vec::new();
    if !with_edit.changes.is_empty() && preview(&live).is_ok_and(|without| without.changes == with_edit.changes) {
        notes.push("The same would happen without this edit.");
    }
    if cluster.pauses(&edited) {
        notes.push("Nothing happens while the Cluster or the control plane is paused.");
    }
    if edited.label(&format!("topology.{CORE_GROUP}/owned")).is_some() {
        notes.push("The Cluster's topology manages this object, and would undo edits to the fields that it sets.");
    }
    Ok(report::text(&title, &with_edit, &notes))
}

fn admit(
    mut edited: CapstanControlPlane,
    live: Option<&CapstanControlPlane>,
    warnings: &mut Vec<String>,
) -> Result<CapstanControlPlane> {
    edited.apply_defaults(live);
    let findings = admission::check(&edited, live.map_or_else(Change::create, Change::update));
    warnings.extend(findings.warnings.iter().map(ToString::to_string));
    findings.refusal().map_or(Ok(edited), |refusal| Err(anyhow!("admission would refuse this: {refusal}")))
}
