//! The infrastructure provider: controllers that share one set of caches and know no backend by name.
//!
//! `cluster` and `machine` look after our two kinds, `hook` takes a control-plane Machine out of the load balancer
//! before its etcd member goes, `capacity` tells the autoscaler what a template gives, and `hosted` runs the cloud
//! controllers for each workload cluster.

mod boot_log;
mod capacity;
mod cluster;
mod credentials;
mod fleet;
mod hook;
mod hosted;
mod machine;
mod pool;
mod problem;
mod retries;
mod sessions;
#[cfg(test)]
mod testing;

use std::path::PathBuf;
use std::process::ExitCode;

use capstan_api::infrastructure::{
    BackendKind, CapstanCluster, CapstanClusterTemplate, CapstanMachine, CapstanMachinePool,
    CapstanMachinePoolTemplate, CapstanMachineTemplate,
};
use capstan_cloud::Policy;
use capstan_runtime::{Flags, Webhooks};
use clap::Parser;

use self::fleet::Fleet;

/// Capstan's infrastructure provider for Cluster API.
#[derive(Parser)]
#[command(name = "capstan-infrastructure", version = capstan_client::VERSION)]
pub struct Options {
    #[command(flatten)]
    common: Flags,
    /// Switches backends on or off, as in Podman=false: Podman, Pods, Outscale, CloudStack, Hetzner. All are on by
    /// default.
    #[arg(long, value_name = "NAME=BOOL,...", value_delimiter = ',', value_parser = parse_gate)]
    feature_gates: Vec<Gate>,
    /// Lets credentials name this Podman socket. Anyone who can create a CapstanCluster is then root on its host.
    #[arg(long, value_name = "PATH")]
    allow_podman_socket: Option<PathBuf>,
    /// Lets credentials use the operator's own service account, to run machines as pods in this namespace. Anyone
    /// who can create a CapstanCluster can then run privileged pods there.
    #[arg(long, value_name = "NAMESPACE")]
    allow_pods_service_account: Option<String>,
}

#[derive(Clone, Copy)]
struct Gate {
    backend: BackendKind,
    enabled: bool,
}

fn parse_gate(text: &str) -> Result<Gate, String> {
    let gate = text.split_once('=').and_then(|(name, value)| {
        let backend = BackendKind::ALL.into_iter().find(|backend| backend.gate() == name)?;
        Some(Gate { backend, enabled: value.parse().ok()? })
    });
    let names = BackendKind::ALL.map(BackendKind::gate).join(", ");
    gate.ok_or_else(|| format!("expected one of {names}, as in Podman=true or Podman=false"))
}

pub fn run(options: Options) -> ExitCode {
    let mut policy = Policy {
        podman_socket: options.allow_podman_socket,
        pods_namespace: options.allow_pods_service_account,
        ..Policy::default()
    };
    for Gate { backend, enabled } in options.feature_gates {
        if enabled {
            policy.disabled.remove(&backend)
        } else {
            policy.disabled.insert(backend)
        };
    }
    let webhooks = Webhooks::default()
        .admit::<CapstanCluster>()
        .admit::<CapstanClusterTemplate>()
        .admit::<CapstanMachine>()
        .admit::<CapstanMachinePool>()
        .admit::<CapstanMachinePoolTemplate>()
        .admit::<CapstanMachineTemplate>();
    capstan_runtime::main("capstan-infrastructure", options.common, webhooks, async |operator| {
        let fleet = Fleet::start(operator, policy).await;
        tokio::try_join!(
            cluster::run(&fleet),
            machine::run(&fleet),
            hook::run(&fleet),
            pool::run(&fleet),
            capacity::run(&fleet),
            hosted::run(&fleet)
        )
        .map(drop)
    })
}
