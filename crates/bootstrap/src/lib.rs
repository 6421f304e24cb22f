//! The kubeadm bootstrap provider: a pure plan, and the controller that carries it out with `capstan-render`.

mod controller;
mod data;
mod plan;

use std::process::ExitCode;

use capstan_api::bootstrap::{CapstanConfig, CapstanConfigTemplate};
use capstan_api::family::Family;
use capstan_runtime::{Flags, Webhooks};
use jiff::SignedDuration;

const NAME: &str = "capstan-bootstrap";

/// Makes the data with which Cluster API's machines run kubeadm on their first boot.
#[derive(Debug, clap::Parser)]
#[command(name = NAME, version = capstan_client::VERSION)]
pub struct Options {
    #[command(flatten)]
    common: Flags,
    /// The kinds to serve: capstan, or kubeadm in place of upstream's provider
    #[arg(long, value_name = "FAMILY", default_value = "capstan")]
    kinds: Family,
    /// How long a join token lasts once it is no longer renewed, from 10s to 24h
    #[arg(long, value_name = "DURATION", default_value = "15m", value_parser = token_lifetime)]
    bootstrap_token_ttl: SignedDuration,
}

/// Runs the operator until it is told to stop.
pub fn run(options: Options) -> ExitCode {
    let name = match options.kinds {
        Family::Capstan => NAME,
        Family::Kubeadm => "capstan-kubeadm-bootstrap",
    };
    capstan_runtime::main(name, options.common, webhooks(options.kinds), async move |operator| {
        controller::run(operator, options.kinds, options.bootstrap_token_ttl).await
    })
}

fn webhooks(family: Family) -> Webhooks {
    // A template that upstream once filled in would look changed to its class, and its workers would be replaced.
    let spell_out = |template: &mut CapstanConfigTemplate| template.spec.template.spec.apply_former_defaults();
    Webhooks::default()
        .admit_as::<CapstanConfig>(&family.resource::<CapstanConfig>(), |_| {})
        .admit_as(&family.resource::<CapstanConfigTemplate>(), spell_out)
        .convert(capstan_api::v1beta1::convert)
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
