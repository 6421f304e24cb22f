//! Capstan's command-line tool.

mod check;
mod convert;
mod kinds;
mod live;
mod management;
mod manifest;
mod output;
mod pattern;
mod plan;
mod render;
mod schema;
mod takeover;
mod topology;
mod variables;

use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser};
use clap_complete::Shell;

/// Works with the manifests of Capstan's Cluster API providers.
#[derive(Parser)]
#[command(
    name = "capstan",
    version,
    after_help = "\
Examples:
  capstan convert cluster-template.yaml > converted.yaml
  capstan render converted.yaml --role worker
  capstan check --filename cluster.yaml
  capstan plan --filename control-plane.yaml
  capstan takeover check --all-namespaces"
)]
enum Command {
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
    /// Say which control-plane machines an edit would replace, without changing anything
    #[command(after_help = "\
Examples:
  capstan plan --filename control-plane.yaml
  kustomize build overlays/prod | capstan plan --filename - --namespace prod")]
    Plan(plan::Arguments),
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
    let outcome = match Command::parse() {
        Command::Check(arguments) => check::run(&arguments),
        Command::Render(arguments) => render::run(&arguments),
        Command::Convert(arguments) => convert::run(&arguments),
        Command::Plan(arguments) => plan::run(&arguments),
        Command::Takeover(command) => takeover::run(&command),
        Command::Completion { shell } => print_completion(shell),
    };
    match outcome {
        Err(error) if !error.is::<output::Closed>() => {
            output::error(format_args!("{error:#}"));
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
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
                assert!(Command::try_parse_from(call.split_whitespace()).is_ok(), "{call}");
            }
        }
    }
}
