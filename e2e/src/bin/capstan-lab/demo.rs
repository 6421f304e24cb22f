//! `hack/demo`.

use std::fs;

use anyhow::{Context, Result, ensure};
use capstan_lab::command::Run;
use capstan_lab::lab::{Endpoint, Lab};
use capstan_lab::scenario::store::{self, Store};
use capstan_lab::scenario::{Cluster, Shape};
use capstan_lab::tools::apt;
use capstan_lab::{host, progress, tools, user};

use crate::Exec;

/// The name of both the lab and its workload cluster.
const NAME: &str = "demo";
const NAMESPACE: &str = "default";

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Arguments {
    #[command(subcommand)]
    action: Option<Action>,
    /// How many control-plane machines; an odd number
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = odd_number)]
    control_plane: u8,
    /// How many workers
    #[arg(long, value_name = "N", default_value_t = 1)]
    workers: u8,
    /// The workload cluster's version, from 1.33 to 1.37. Those after 1.34 are compiled first
    #[arg(long, value_name = "V", default_value = tools::NEW_KUBERNETES, value_parser = tools::kubernetes_version)]
    kubernetes_version: &'static str,
    /// Let the clusters reach the network that this machine is on, to pull images for instance
    #[arg(long)]
    online: bool,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Print a kubeconfig that works on this machine
    Kubeconfig { cluster: Endpoint },
    /// Run a command, such as kubectl, clusterctl or podman, inside the lab
    Exec(Exec),
    /// Start an S3 store with the bucket `etcd`, and put its keys in the Secret `store-credentials`
    Store,
    /// Remove both clusters and the lab
    Down,
}

fn odd_number(text: &str) -> Result<u8> {
    let number = text.parse()?;
    ensure!(number % 2 == 1, "etcd needs an odd number of members");
    Ok(number)
}

pub fn run(arguments: Arguments) -> Result<()> {
    let lab = Lab::named(NAME)?;
    match arguments.action {
        Some(Action::Kubeconfig { cluster }) => kubeconfig(&lab.running()?, cluster).map(|text| print!("{text}")),
        Some(Action::Exec(exec)) => exec.run(lab),
        Some(Action::Store) => start_store(&lab.running()?),
        Some(Action::Down) => lab.down(),
        None => {
            ensure!(!lab.is_up(), "the demo is up already; `hack/demo down` removes it");
            let (control_planes, workers) = (arguments.control_plane.into(), arguments.workers.into());
            let shape = Shape { version: arguments.kubernetes_version, control_planes, workers };
            host::require_room_for(shape.machines() + 1)?;
            up(&lab, shape, arguments.online)
                .context("the demo did not finish; look around with `hack/demo exec`, and then run `hack/demo down`")
        }
    }
}

fn up(lab: &Lab, shape: Shape, online: bool) -> Result<()> {
    lab.up(&[shape.version], online)?;
    progress!("clusterctl generate cluster {NAME} | kubectl apply -f -");
    let cluster = Cluster::generate(lab, NAMESPACE, NAME, shape)?;
    cluster.apply()?;
    cluster.wait_for(shape, 300 + 180 * u64::try_from(shape.machines())?)?;
    progress!("clusterctl describe cluster {NAME}");
    lab.clusterctl(&["describe", "cluster", NAME]).show()?;

    let file = lab.file("workload.kubeconfig");
    fs::write(&file, kubeconfig(lab, Endpoint::Workload)?)?;
    user::give_to_owner(&file)?;
    println!(
        "
The cluster is ready. To use it:

    export KUBECONFIG={}
    kubectl get nodes              # there is a kubectl in {}

To manage it, and to remove everything:

    hack/demo exec kubectl get clusters,capstancontrolplanes,machines
    hack/demo down",
        file.display(),
        lab.file("bin").display(),
    );
    Ok(())
}

fn start_store(lab: &Lab) -> Result<()> {
    apt::ensure(&[apt::AGE])?;
    let cluster = Cluster::existing(lab, NAMESPACE, NAME)?;
    ensure!(cluster.management.get("secret", "store-credentials").is_err(), "the store runs already");
    let store = Store::start(lab)?;
    store.set_key(&cluster, store::SECRET_KEY)?;
    store.leave_running();
    Ok(())
}

fn kubeconfig(lab: &Lab, endpoint: Endpoint) -> Result<String> {
    let inside = match endpoint {
        Endpoint::Management => fs::read_to_string(lab.kubectl()?.kubeconfig())?,
        Endpoint::Workload => Cluster::existing(lab, NAMESPACE, NAME)?.kubeconfig()?,
    };
    lab.expose(endpoint, &inside)
}
