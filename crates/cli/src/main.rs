//! Capstan's command-line tool.

mod convert;
mod kinds;
mod manifest;
mod output;
mod pattern;
mod plan;
mod render;
mod schema;
mod variables;

use std::process::ExitCode;

use clap::Parser;

/// Works with the manifests of Capstan's Cluster API providers.
#[derive(Parser)]
#[command(name = "capstan", version)]
enum Command {
    /// Print the user data that a machine would boot with, without a cluster
    Render(render::Arguments),
    /// Rewrite a template or ClusterClass from the Kubeadm kinds to Capstan's
    Convert(convert::Arguments),
    /// Say which control-plane machines an edit would replace, without changing anything
    Plan(plan::Arguments),
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Render(arguments) => render::run(&arguments),
        Command::Convert(arguments) => convert::run(&arguments),
        Command::Plan(arguments) => plan::run(&arguments),
    };
    match outcome {
        Err(error) if !error.is::<output::Closed>() => {
            output::error(format_args!("{error:#}"));
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}
