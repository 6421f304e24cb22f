use std::process::ExitCode;

use capstan_control_plane::operator;
use clap::Parser;

/// Capstan's control-plane provider for Cluster API.
#[derive(Parser)]
#[command(version = capstan_runtime::VERSION)]
struct Arguments {
    #[command(flatten)]
    flags: capstan_runtime::Flags,
}

fn main() -> ExitCode {
    capstan_runtime::main("capstan-control-plane", Arguments::parse().flags, operator::webhooks(), operator::run)
}
