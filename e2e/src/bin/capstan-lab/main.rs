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
use capstan_lab::images::Programs;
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
        /// The Kubernetes version, from 1.33 to 1.37
        #[arg(value_parser = tools::kubernetes_version, required_unless_present = "binaries")]
        version: Option<&'static str>,
        /// Take Kubernetes' programs from this folder, such as server/bin of a release, and the version from its kubeadm
        #[arg(long, value_name = "DIR", conflicts_with = "version")]
        binaries: Option<PathBuf>,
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
        Command::NodeImage { version, binaries, output } => {
            let programs = match binaries {
                Some(folder) => Programs::in_folder(&folder)?,
                None => Programs::of_the_lab(version.context("no version given")?)?,
            };
            node_image(&programs, output)
        }
        Command::Lab { name, action } => {
            let lab = Lab::named(&name)?;
            match action {
                LabAction::Up => lab.up(&tools::PACKAGED_KUBERNETES, false),
                LabAction::Deploy => lab.running()?.redeploy(),
                LabAction::Exec(exec) => exec.run(lab),
                LabAction::Down => lab.down(),
                LabAction::Serve { online } => lab.serve(online),
            }
        }
    }
}

fn node_image(programs: &Programs, output: Option<PathBuf>) -> Result<()> {
    let node = images::node_of(programs)?;
    // A packaged version's are on its neighbour's nodes already.
    let add_ons = if programs.neighbour()?.is_some() { Vec::new() } else { images::add_ons(programs)? };
    if let Some(folder) = output {
        user::create_folder(&folder)?;
        let mut archives = vec![(node.as_str(), format!("capstan-node-{}.tar", programs.version))];
        archives.push((images::haproxy()?, "capstan-haproxy.tar".into()));
        for (image, file) in archives {
            images::save(image, &folder.join(&file))?;
            user::give_to_owner(&folder.join(&file))?;
        }
    }
    for image in add_ons {
        progress!("For an upgrade in the lab, nodes of another version can preload {image}");
    }
    println!("{node}");
    Ok(())
}
