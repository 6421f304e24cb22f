//! `capstan check`: asks each cloud what would stop a manifest's clusters, and changes nothing.

mod account;
mod blueprint;
mod classes;
mod library;
mod report;
mod secrets;
mod store;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use capstan_cloud::{ErrorKind, Survey, Topic, Verdict};

pub use self::account::work_only_in_the_operator;
use self::blueprint::Blueprint;
pub use self::library::Library;
use self::report::Report;
use self::secrets::Secrets;
use crate::manifest::{self, Object, Source};
use crate::output::Form;
use crate::{management, output, variables};

#[derive(clap::Args)]
pub struct Arguments {
    /// A YAML or JSON file with Clusters and what they refer to, or - for standard input
    #[arg(long = "filename", short, value_name = "FILE")]
    file: PathBuf,
    /// How to print the report
    #[arg(long, short, default_value = "text")]
    output: Form,
    #[command(flatten)]
    management: management::Arguments,
}

pub async fn run(arguments: &Arguments) -> Result<()> {
    let source = Source::read(&arguments.file)?;
    let objects = manifest::objects_of(&source)?;
    let clusters: Vec<_> = objects.iter().filter(|object| object.is_core("Cluster")).collect();
    ensure!(!clusters.is_empty(), "{} holds no Cluster", source.name);
    for cluster in &clusters {
        let remedy = "to fill them in, pipe from `clusterctl generate cluster`";
        ensure!(!variables::occur_in(&cluster.value["metadata"].to_string()), "{cluster}: it has variables; {remedy}");
    }

    let library = Library::new(&objects, &arguments.management);
    let mut report = Report::default();
    for cluster in clusters {
        let mut survey = Survey::default();
        let mut secrets = Secrets::new(&library, cluster.namespace());
        let backend = examine(cluster, &library, &mut secrets, &mut survey).await;
        report.add(cluster, backend, &survey, &secrets);
    }
    let printed = output::print(match arguments.output {
        Form::Text => report.text(),
        Form::Json => report.json()?,
    });
    // A reader that leaves early must not turn a failure into success.
    ensure!(report.failures() == 0, "{} of the checks failed", report.failures());
    printed
}

/// Returns the name of the cluster's backend.
async fn examine<'a>(
    cluster: &'a Object,
    library: &Library<'a>,
    secrets: &mut Secrets<'_, 'a>,
    survey: &mut Survey,
) -> Option<&'static str> {
    let blueprint = blueprint(cluster, library, survey).await;
    survey.turn_to(None);
    let backend = account::check(cluster, &blueprint, secrets, survey).await;
    survey.turn_to(None);
    store::check(&blueprint.snapshot_store, secrets, survey).await;
    backend
}

/// That of the control plane that this Cluster would have. Null if it has none, or cannot be found.
pub async fn snapshot_store<'a>(cluster: &'a Object, library: &Library<'a>) -> serde_json::Value {
    blueprint(cluster, library, &mut Survey::default()).await.snapshot_store
}

async fn blueprint<'a>(cluster: &'a Object, library: &Library<'a>, survey: &mut Survey) -> Blueprint {
    match cluster.value["spec"]["topology"].is_object() {
        true => classes::expand(cluster, library, survey).await,
        false => Blueprint::gather(cluster, library, survey).await,
    }
}

/// Notes a fault that the manifest itself has.
fn admit<T>(survey: &mut Survey, outcome: Result<T>) -> Option<T> {
    let fault = |error| Verdict::Failed(ErrorKind::InvalidSpec.with(format!("{error:#}")));
    outcome.map_err(|error| survey.add(Topic::Manifest, fault(error))).ok()
}
