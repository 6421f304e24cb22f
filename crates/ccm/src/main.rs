use clap::Parser;

fn main() -> std::process::ExitCode {
    capstan_ccm::standalone::run(capstan_ccm::standalone::Options::parse())
}
