//! Capstan's command-line tool.

mod check;
mod convert;
mod kinds;
mod live;
mod logs;
mod management;
mod manifest;
mod output;
mod pattern;
mod plan;
mod recover;
mod render;
mod restore;
mod rollout;
mod rotate;
mod schema;
mod snapshot;
mod snapshots;
mod status;
mod store;
mod table;
mod takeover;
mod target;
mod topology;
mod variables;

use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser};
use clap_complete::Shell;

/// Works with the manifests and the clusters of Capstan's Cluster API providers.
#[derive(Parser)]
#[command(
    name = "capstan",
    version,
    after_help = "\
Examples:
  capstan status --all-namespaces
  capstan convert cluster-template.yaml > converted.yaml
  capstan render converted.yaml --role worker
  capstan check --filename cluster.yaml
  capstan plan --filename control-plane.yaml
  capstan takeover check --all-namespaces"
)]
enum Command {
    /// Show each cluster's health, worst first, or one cluster's machines and what they wait for
    #[command(after_help = "\
Examples:
  capstan status --all-namespaces
  capstan status --selector env=prod --output json
  capstan status prod --namespace team --watch")]
    Status(status::Arguments),
    /// Print the end of a machine's boot log, with any secret that is in it
    #[command(after_help = "\
Examples:
  capstan logs prod-md-0-x7w4n-8kq2d
  capstan logs prod-control-plane-b5tzr --namespace team")]
    Logs(logs::Arguments),
    /// Replace a control plane's or a MachineDeployment's machines
    #[command(
        subcommand,
        after_help = "\
Examples:
  capstan rollout restart capstancontrolplane/prod
  capstan rollout restart md/prod-md-0 md/prod-md-1 --namespace team"
    )]
    Rollout(rollout::Command),
    /// Try a manifest's credentials, images, types, zones, quotas and store, without making anything
    #[command(after_help = "\
Examples:
  capstan check --filename cluster.yaml
  clusterctl generate cluster demo --flavor hetzner | capstan check --filename - --output json")]
    Check(check::Arguments),
    /// Print the user data that a machine would boot with, without a cluster
    #[command(after_help = "\
Examples:
  capstan render cluster.yaml --role worker --kubernetes-version v1.34.3
  clusterctl generate cluster demo | capstan render - --role init")]
    Render(render::Arguments),
    /// Rewrite manifests, Helm charts, Terraform templates or kustomize trees from the Kubeadm kinds to Capstan's
    #[command(after_help = "\
Examples:
  capstan convert cluster-template.yaml > converted.yaml
  capstan convert --in-place charts/cluster")]
    Convert(convert::Arguments),
    /// Say which machines an edit would replace, and which it would not reach, without changing anything
    #[command(after_help = "\
Examples:
  capstan plan --filename control-plane.yaml
  capstan plan --filename clusters --recursive --detailed-exitcode --output json
  kustomize build overlays/prod | capstan plan --filename - --namespace prod")]
    Plan(plan::Arguments),
    /// List a cluster's snapshots, or those in a bucket
    #[command(after_help = "\
Examples:
  capstan snapshots prod --namespace team
  capstan snapshots --store-url https://s3.example.com --bucket backups --prefix etcd --output json")]
    Snapshots(snapshots::Arguments),
    /// Take a snapshot of a cluster's etcd, and wait for it
    #[command(after_help = "\
Examples:
  capstan snapshot prod
  capstan snapshot prod --namespace team --output json")]
    Snapshot(snapshot::Arguments),
    /// Take a cluster back to a snapshot, after saying what is lost
    #[command(after_help = "\
Examples:
  capstan restore prod --identity key.txt
  capstan restore prod etcd/team/prod-b8fe5aa4cbe2/20270101T060000.080Z.db --yes")]
    Restore(restore::Arguments),
    /// Rebuild a cluster whose management cluster is lost, from its manifests and an encrypted snapshot
    #[command(after_help = "\
Examples:
  capstan recover --filename prod.yaml --identity key.txt --ca-hash $CA_HASH
  kustomize build prod | capstan recover -f - -i key.txt --ca-hash $CA_HASH --old-cluster-is-gone")]
    Recover(recover::Arguments),
    /// Replace a cluster's CAs and its service-account key, phase by phase
    #[command(after_help = "\
Examples:
  capstan rotate prod
  capstan rotate prod trust --wait
  capstan rotate prod back")]
    Rotate(rotate::Arguments),
    /// Take over clusters that upstream's kubeadm providers run, or hand them back, without replacing a machine
    #[command(
        subcommand,
        after_help = "\
Examples:
  capstan takeover check --all-namespaces
  capstan takeover start staging --namespace team
  capstan takeover replace > replace.sh"
    )]
    Takeover(takeover::Command),
    /// Print a script that completes commands and flags in a shell
    #[command(after_help = "\
Examples:
  capstan completion bash > ~/.local/share/bash-completion/completions/capstan
  capstan completion fish > ~/.config/fish/completions/capstan.fish")]
    Completion { shell: Shell },
}

fn main() -> ExitCode {
    let command = match Command::try_parse() {
        Ok(command) => command,
        // There, 2 means that something would change.
        Err(error) if error.use_stderr() && std::env::args_os().any(|word| word == "--detailed-exitcode") => {
            output::note(error);
            return ExitCode::FAILURE;
        }
        Err(error) => error.exit(),
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    match runtime.map_err(Into::into).and_then(|runtime| runtime.block_on(run(command))) {
        Ok(code) => code,
        Err(error) if error.is::<output::Closed>() => ExitCode::SUCCESS,
        Err(error) => {
            output::error(format_args!("{error:#}"));
            ExitCode::FAILURE
        }
    }
}

async fn run(command: Command) -> Result<ExitCode> {
    let outcome = match command {
        Command::Status(arguments) => status::run(&arguments).await,
        Command::Logs(arguments) => logs::run(&arguments).await,
        Command::Rollout(command) => rollout::run(&command).await,
        Command::Check(arguments) => check::run(&arguments).await,
        Command::Render(arguments) => render::run(&arguments),
        Command::Convert(arguments) => convert::run(&arguments),
        Command::Plan(arguments) => return plan::run(&arguments).await,
        Command::Snapshots(arguments) => snapshots::run(&arguments).await,
        Command::Snapshot(arguments) => snapshot::run(&arguments).await,
        Command::Restore(arguments) => restore::run(&arguments).await,
        Command::Recover(arguments) => recover::run(&arguments).await,
        Command::Rotate(arguments) => rotate::run(&arguments).await,
        Command::Takeover(command) => takeover::run(&command).await,
        Command::Completion { shell } => print_completion(shell),
    };
    outcome.map(|()| ExitCode::SUCCESS)
}

fn print_completion(shell: Shell) -> Result<()> {
    // The generator panics on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Command::command(), "capstan", &mut script);
    output::print(script)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_has_examples_that_parse() {
        let root = Command::command();
        for command in root.get_subcommands().chain([&root]) {
            let help = command.get_after_help().unwrap().to_string();
            let calls: Vec<_> = help.split(['\n', '|', '>']).filter(|it| it.trim().starts_with("capstan ")).collect();
            assert!(calls.len() > 1, "{help}");
            for call in calls {
                let call = call.replace("$CA_HASH", &"a".repeat(64));
                assert!(Command::try_parse_from(call.split_whitespace()).is_ok(), "{call}");
            }
        }
    }
}
