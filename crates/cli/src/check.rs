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
use capstan_api::contract::CORE_GROUP;
use capstan_cloud::{ErrorKind, Survey, Topic, Verdict};
use clap::ValueEnum;

use self::blueprint::Blueprint;
use self::library::Library;
use self::report::Report;
use self::secrets::Secrets;
use crate::manifest::{self, Object, Source};
use crate::{management, output, variables};

#[derive(clap::Args)]
pub struct Arguments {
    /// A YAML or JSON file with Clusters and what they refer to, or - for standard input
    #[arg(long = "filename", short, value_name = "FILE")]
    file: PathBuf,
    /// How to print the report
    #[arg(long, short, default_value = "text")]
    output: Output,
    #[command(flatten)]
    management: management::Arguments,
}

#[derive(Clone, Copy, ValueEnum)]
enum Output {
    /// A line for each finding
    Text,
    /// One document, with no secret in it
    Json,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let source = Source::read(&arguments.file)?;
    let objects = manifest::objects_of(&source)?;
    let clusters: Vec<_> = objects.iter().filter(|object| is_core(object) && object.kind() == "Cluster").collect();
    ensure!(!clusters.is_empty(), "{} holds no Cluster", source.name);
    for cluster in &clusters {
        let remedy = "to fill them in, pipe from `clusterctl generate cluster`";
        ensure!(!variables::occur_in(&cluster.value["metadata"].to_string()), "{cluster}: it has variables; {remedy}");
    }

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let library = Library::new(&objects, &arguments.management);
    let mut report = Report::default();
    for cluster in clusters {
        let mut survey = Survey::default();
        let mut secrets = Secrets::new(&library, cluster.namespace());
        let backend = runtime.block_on(examine(cluster, &library, &mut secrets, &mut survey));
        report.add(cluster, backend, &survey, &secrets);
    }
    let printed = output::print(match arguments.output {
        Output::Text => report.text(),
        Output::Json => report.json()?,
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
    let blueprint = match cluster.value["spec"]["topology"].is_object() {
        true => classes::expand(cluster, library, survey).await,
        false => Blueprint::gather(cluster, library, survey).await,
    };
    survey.turn_to(None);
    let backend = account::check(cluster, &blueprint, secrets, survey).await;
    survey.turn_to(None);
    store::check(&blueprint.snapshot_store, secrets, survey).await;
    backend
}

fn is_core(object: &Object) -> bool {
    object.api_version().split('/').next() == Some(CORE_GROUP)
}

/// Notes a fault that the manifest itself has.
fn admit<T>(survey: &mut Survey, outcome: Result<T>) -> Option<T> {
    let fault = |error| Verdict::Failed(ErrorKind::InvalidSpec.with(format!("{error:#}")));
    outcome.map_err(|error| survey.add(Topic::Manifest, fault(error))).ok()
}
