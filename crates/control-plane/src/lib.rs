//! The control-plane provider: the controller around `capstan-planner`.
//!
//! `reconciler` starts a `pass` for each control plane that needs one. The pass holds the objects in a `subject`, asks
//! the planner, and hands each job to a part: `trust`, `inspect`, `machines`, `drain`, `etcd`, `restore`, `rotation`,
//! `upkeep` and `report`. A part owns what it remembers between passes, is given what else it needs, and never calls
//! the pass. Below them, `stores` watches the management cluster, and `workload` speaks to the cluster itself.

mod cadence;
mod canary;
mod decision;
mod drain;
mod etcd;
mod execute;
mod gauges;
mod inspect;
mod job;
mod machines;
mod objects;
mod operator;
mod pass;
mod patch;
mod reconciler;
mod report;
mod restore;
mod rotation;
mod stores;
mod subject;
mod trust;
mod upkeep;
mod workload;

use std::process::ExitCode;

use capstan_api::family::Family;
use capstan_runtime::Flags;

const NAME: &str = "capstan-control-plane";

/// Capstan's control-plane provider for Cluster API.
#[derive(clap::Parser)]
#[command(name = NAME, version = capstan_client::VERSION)]
pub struct Options {
    #[command(flatten)]
    common: Flags,
    /// The kinds to serve: capstan, or kubeadm in place of upstream's provider
    #[arg(long, value_name = "FAMILY", default_value = "capstan")]
    kinds: Family,
    /// Lets snapshots in these namespaces use the operator's own AWS identity in place of keys. Anyone who can edit a
    /// control plane there can then do all that this identity can
    #[arg(long, value_name = "NAMESPACE,...", value_delimiter = ',')]
    allow_ambient_identity: Vec<String>,
}

/// Runs the operator until it is told to stop.
pub fn run(options: Options) -> ExitCode {
    let name = match options.kinds {
        Family::Capstan => NAME,
        Family::Kubeadm => "capstan-kubeadm-control-plane",
    };
    capstan_runtime::main(name, options.common, objects::webhooks(options.kinds), async move |operator| {
        operator::run(operator, options.kinds, options.allow_ambient_identity).await
    })
}
