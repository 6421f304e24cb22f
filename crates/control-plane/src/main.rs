use std::process::ExitCode;

use capstan_control_plane::Options;
use clap::Parser;

fn main() -> ExitCode {
    capstan_control_plane::run(Options::parse())
}
