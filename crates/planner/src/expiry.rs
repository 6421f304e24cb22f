//! Machines' certificates: when to warn of their expiry, and when to replace a machine for it.

use capstan_api::conditions::Condition;
use jiff::{SignedDuration, Timestamp};

use super::view::{View, later};
use super::{Desired, Machine};

pub const CONDITION: &str = "CertificatesExpiring";
pub const LONGEST_WARNING: SignedDuration = SignedDuration::from_hours(30 * 24);
const LONGEST_MARGIN: SignedDuration = SignedDuration::from_hours(7 * 24);

/// Whether the plan depends on the certificate that the machine serves now. A recorded date may be out of date, as
/// after `kubeadm certs renew`, and only a spec that asks for it replaces machines on that alone.
pub fn needs_live_reading(desired: &Desired, machine: &Machine, now: Timestamp) -> bool {
    desired.renew_before.is_none() && warning_time(desired, machine).is_some_and(|time| time <= now)
}

pub fn warning_time(desired: &Desired, machine: &Machine) -> Option<Timestamp> {
    Some(later(machine.certificates_expire?, -LONGEST_WARNING.min(life(desired, machine) / 2)))
}

pub fn renewal_time(desired: &Desired, machine: &Machine) -> Option<Timestamp> {
    let by_default = machine
        .live_certificate_life
        .filter(|_| desired.acts_unasked)
        .map(|_| LONGEST_MARGIN.min(life(desired, machine) / 3));
    Some(later(machine.certificates_expire?, -desired.renew_before.or(by_default)?))
}

/// Some kubeadm releases date a certificate's start back to its CA's, so the spec's figure caps the certificate's own.
fn life(desired: &Desired, machine: &Machine) -> SignedDuration {
    machine.live_certificate_life.map_or(desired.certificate_life, |life| life.min(desired.certificate_life))
}

pub(super) fn condition(view: &View) -> Condition {
    let warning = |machine: &Machine| {
        let expiry = machine.certificates_expire?;
        warning_time(view.desired, machine).filter(|time| *time <= view.now)?;
        let remedy = match renewal_time(view.desired, machine) {
            Some(time) => format!("it is replaced from {time}"),
            None if !view.desired.acts_unasked => {
                "spec.rollout.before.certificatesExpiryDays would replace it".to_owned()
            }
            None => "they cannot be read, so it is not replaced for that".to_owned(),
        };
        Some(format!("* Machine {}: its certificates expire at {expiry}; {remedy}", machine.name))
    };
    let lines: Vec<_> = view.staying().filter_map(warning).collect();
    let reason = if lines.is_empty() { "NotExpiring" } else { CONDITION };
    Condition::new(CONDITION, !lines.is_empty(), reason, lines.join("\n"))
}
