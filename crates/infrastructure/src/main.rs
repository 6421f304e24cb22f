use clap::Parser;

fn main() -> std::process::ExitCode {
    capstan_infrastructure::run(capstan_infrastructure::Options::parse())
}
