//! The program behind the scripts in `hack/`.

mod conformance;
mod demo;
mod interrupt;
mod lint;
mod suite;

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use capstan_lab::lab::Lab;
use capstan_lab::tools::{self, Profile};
use capstan_lab::{images, progress, release, user};
use clap::{Parser, Subcommand};

#[derive(Parser)]
#[command(multicall = true)]
enum Command {
    /// Start a management cluster with Capstan in it, and have it create a workload cluster
    #[command(bin_name = "hack/demo")]
    Demo(demo::Arguments),
    /// Run the linters and the tests
    #[command(bin_name = "hack/test")]
    Test(suite::Arguments),
    /// Write a release: a clusterctl repository, the same files as flat assets, and the images
    #[command(bin_name = "hack/release")]
    Release {
        /// The folder to write into
        dir: PathBuf,
        /// Where the images will be pushed, such as example.com/capstan
        #[arg(long, default_value = release::LOCAL_REGISTRY)]
        registry: String,
        /// The release's version. Its series must be in metadata.yaml
        #[arg(long, default_value = release::VERSION)]
        version: String,
        /// Use unoptimised builds, which are quicker to make and report the checkout's version
        #[arg(long)]
        dev: bool,
    },
    /// Run Kubernetes' conformance suite on a cluster that can pull images
    #[command(bin_name = "hack/conformance")]
    Conformance(conformance::Arguments),
    /// Build a node image in the lab's image store
    #[command(bin_name = "hack/node-image")]
    NodeImage {
        /// The Kubernetes version
        #[arg(value_parser = tools::kubernetes_version)]
        version: &'static str,
        /// Also write the node's and the load balancer's images to this folder, for `podman load`
        #[arg(long, value_name = "DIR")]
        output: Option<PathBuf>,
    },
    /// Keep a management cluster running while you work on the providers
    #[command(bin_name = "hack/lab")]
    Lab {
        /// Which lab; several can be up at once
        #[arg(long, global = true, default_value = "dev")]
        name: String,
        #[command(subcommand)]
        action: LabAction,
    },
}

#[derive(Subcommand)]
enum LabAction {
    /// Start the management cluster and install the providers
    Up,
    /// Build the providers again and restart them
    Deploy,
    /// Run a command, such as kubectl, clusterctl or podman, inside the lab
    Exec(Exec),
    /// Remove the lab and every cluster in it
    Down,
    #[command(hide = true)]
    Serve {
        #[arg(long)]
        online: bool,
    },
}

#[derive(clap::Args)]
struct Exec {
    #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
    command: Vec<OsString>,
}

impl Exec {
    fn run(self, lab: Lab) -> Result<()> {
        ensure!(lab.is_up(), "the lab {:?} is not up", lab.name());
        let (program, arguments) = self.command.split_first().context("no command given")?;
        Err(lab.command(program).args(arguments).exec()).context("cannot enter the lab")
    }
}

fn main() -> ExitCode {
    // Each script passes its own name first.
    match run(Command::parse_from(std::env::args_os().skip(1))) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(command: Command) -> Result<()> {
    if !matches!(command, Command::Test(_) | Command::Conformance(_)) {
        user::become_root()?;
    }
    match command {
        Command::Demo(arguments) => demo::run(arguments),
        Command::Test(arguments) => suite::run(&arguments),
        Command::Conformance(arguments) => conformance::run(&arguments),
        Command::Release { dir, registry, version, dev } => {
            let stamp = release::Stamp::new(&registry, &version)?;
            let profile = if dev { Profile::Dev } else { Profile::Release };
            release::write(&dir, profile, &stamp)?;
            release::write_ccm(&dir, profile, &stamp)?;
            progress!("Wrote {}; pass its clusterctl.yaml to clusterctl with --config", dir.display());
            Ok(())
        }
        Command::NodeImage { version, output } => node_image(version, output),
        Command::Lab { name, action } => {
            let lab = Lab::named(&name)?;
            match action {
                LabAction::Up => lab.up(&tools::KUBERNETES_VERSIONS, false),
                LabAction::Deploy => lab.running()?.redeploy(),
                LabAction::Exec(exec) => exec.run(lab),
                LabAction::Down => lab.down(),
                LabAction::Serve { online } => lab.serve(online),
            }
        }
    }
}

fn node_image(version: &str, output: Option<PathBuf>) -> Result<()> {
    let node = images::node(version)?;
    if let Some(folder) = output {
        user::create_folder(&folder)?;
        for (image, file) in
            [(&*node, format!("capstan-node-{version}.tar")), (images::haproxy()?, "capstan-haproxy.tar".into())]
        {
            images::save(image, &folder.join(&file))?;
            user::give_to_owner(&folder.join(&file))?;
        }
    }
    println!("{node}");
    Ok(())
}
