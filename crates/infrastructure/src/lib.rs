//! The infrastructure provider: four controllers that share one set of caches and know no backend by name.
//!
//! `cluster` and `machine` look after our two kinds, `hook` takes a control-plane Machine out of the load balancer
//! before its etcd member goes, and `hosted` runs the cloud controllers for each workload cluster.

mod boot_log;
mod cluster;
mod credentials;
mod fleet;
mod hook;
mod hosted;
mod machine;
mod problem;
mod sessions;
#[cfg(test)]
mod testing;

use std::path::PathBuf;
use std::process::ExitCode;

use capstan_api::infrastructure::{CapstanCluster, CapstanClusterTemplate, CapstanMachine, CapstanMachineTemplate};
use capstan_cloud::Policy;
use capstan_runtime::{Flags, Webhooks};
use clap::Parser;

use self::fleet::Fleet;

/// Capstan's infrastructure provider for Cluster API.
#[derive(Parser)]
#[command(name = "capstan-infrastructure", version)]
pub struct Options {
    #[command(flatten)]
    common: Flags,
    /// Switches backends on or off, as in Podman=false. Podman is on by default.
    #[arg(long, value_name = "NAME=BOOL,...", value_delimiter = ',', value_parser = parse_gate)]
    feature_gates: Vec<Gate>,
    /// Lets credentials name this Podman socket. Anyone who can create a CapstanCluster is then root on its host.
    #[arg(long, value_name = "PATH")]
    allow_podman_socket: Option<PathBuf>,
}

#[derive(Clone, Copy)]
enum Gate {
    Podman(bool),
}

fn parse_gate(text: &str) -> Result<Gate, &'static str> {
    match text.split_once('=').map(|(name, value)| (name, value.parse())) {
        Some(("Podman", Ok(enabled))) => Ok(Gate::Podman(enabled)),
        _ => Err("expected Podman=true or Podman=false"),
    }
}

pub fn run(options: Options) -> ExitCode {
    let mut policy = Policy { podman_enabled: true, podman_socket: options.allow_podman_socket };
    for Gate::Podman(enabled) in options.feature_gates {
        policy.podman_enabled = enabled;
    }
    let webhooks = Webhooks::default()
        .admit::<CapstanCluster>()
        .admit::<CapstanClusterTemplate>()
        .admit::<CapstanMachine>()
        .admit::<CapstanMachineTemplate>();
    capstan_runtime::main("capstan-infrastructure", options.common, webhooks, async |operator| {
        let fleet = Fleet::start(operator, policy).await;
        tokio::try_join!(cluster::run(&fleet), machine::run(&fleet), hook::run(&fleet), hosted::run(&fleet)).map(drop)
    })
}
