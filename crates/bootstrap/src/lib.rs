//! The kubeadm bootstrap provider: a pure plan, and the controller that carries it out with `capstan-render`.

mod controller;
mod data;
mod plan;

use std::process::ExitCode;

use capstan_api::bootstrap::{CapstanConfig, CapstanConfigTemplate};
use capstan_runtime::{Flags, Webhooks};
use jiff::SignedDuration;

const NAME: &str = "capstan-bootstrap";

/// Makes the data with which Cluster API's machines run kubeadm on their first boot.
#[derive(Debug, clap::Parser)]
#[command(name = NAME, version = capstan_client::VERSION)]
pub struct Options {
    #[command(flatten)]
    common: Flags,
    /// How long a join token lasts once it is no longer renewed, from 10s to 24h
    #[arg(long, value_name = "DURATION", default_value = "15m", value_parser = token_lifetime)]
    bootstrap_token_ttl: SignedDuration,
}

/// Runs the operator until it is told to stop.
pub fn run(options: Options) -> ExitCode {
    let webhooks = Webhooks::default()
        .admit::<CapstanConfig>()
        .admit::<CapstanConfigTemplate>()
        .convert(capstan_api::v1beta1::convert);
    capstan_runtime::main(NAME, options.common, webhooks, async move |operator| {
        controller::run(operator, options.bootstrap_token_ttl).await
    })
}

fn token_lifetime(text: &str) -> Result<SignedDuration, &'static str> {
    let allowed = SignedDuration::from_secs(10)..=SignedDuration::from_hours(24);
    text.parse()
        .ok()
        .filter(|lifetime| allowed.contains(lifetime))
        .ok_or("expected a duration from 10s to 24h, such as 15m")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_lifetime_is_written_as_in_go() {
        assert_eq!(token_lifetime("1h30m0s"), Ok(SignedDuration::from_mins(90)));
        for bad in ["", "15", "9s", "-15m", "25h"] {
            assert!(token_lifetime(bad).is_err(), "{bad}");
        }
    }
}
