use std::process::ExitCode;

use capstan_bootstrap::Options;
use clap::Parser;

fn main() -> ExitCode {
    capstan_bootstrap::run(Options::parse())
}
