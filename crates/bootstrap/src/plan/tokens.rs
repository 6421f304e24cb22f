//! Keeps a join token valid for as long as a machine may need it, and no longer.

use capstan_api::joins::Turn;
use capstan_pki::{BootstrapToken, CertificateKey};
use jiff::{SignedDuration, Timestamp};

use super::{Blocker, ConfigStep, Keys, Observed, Or, Source, content};
use crate::data::Data;
use capstan_render::Role;

pub fn for_machine(seen: &Observed, data: &Data, now: Timestamp) -> Or<ConfigStep> {
    let Some(token) = &data.token else { return extend_token_in_spec(seen, now) };
    match (&data.certificate_key, seen.owner.has_joined) {
        (Some(_), true) => Ok(ConfigStep::RevokeKeys(token.clone())),
        (None, true) => Ok(ConfigStep::ForgetToken),
        _ if seen.owner.turn == Turn::Waiting => Ok(ConfigStep::Ready { renew_in: None }),
        (Some(key), false) if is_missing(seen, token) => hand_over_keys(seen, token, key),
        (_, false) => keep_alive(seen, token, now),
    }
}

fn hand_over_keys(seen: &Observed, token: &BootstrapToken, key: &CertificateKey) -> Or<ConfigStep> {
    // The cluster has one place for them, and this machine's join is over even if its Machine does not show it yet.
    if seen.is_overtaken {
        return Ok(ConfigStep::Ready { renew_in: None });
    }
    match content::keys(seen, Role::ControlPlane)? {
        Keys::All(certificates) => {
            Ok(ConfigStep::HandOverKeys { token: token.clone(), key: key.clone(), certificates })
        }
        Keys::ClusterCa(_) => Ok(ConfigStep::Read(Source::Certificates)),
    }
}

fn is_missing(seen: &Observed, token: &BootstrapToken) -> bool {
    seen.expiries.get(token.id()) == Some(&None)
}

/// One that has lapsed is not made again: a move empties the status of a Machine that joined long ago.
fn extend_token_in_spec(seen: &Observed, now: Timestamp) -> Or<ConfigStep> {
    match seen.token_in_spec() {
        Some(token) if !seen.owner.has_joined && !is_missing(seen, &token) => keep_alive(seen, &token, now),
        _ => Ok(ConfigStep::Ready { renew_in: None }),
    }
}

/// A pool always needs a token, so one is replaced whenever no machine is on its way in.
pub fn for_pool(seen: &Observed, data: &Data, now: Timestamp) -> Or<ConfigStep> {
    // An edit cannot wait for that: it may be the cure for machines that never join. But where the spec has the token,
    // a new generation tells nothing.
    let is_edited = data.generation != seen.config.metadata.generation && !seen.config.conventions().has_token_in_spec;
    if is_edited || has_other_cas(seen, data) {
        match rotate(seen, data, now) {
            Err(ConfigStep::Wait(_)) => {}
            step => return step,
        }
    }
    let needs_token = seen.needs_token(Role::Worker);
    let Some(token) = &data.token.clone().or_else(|| seen.token_in_spec()) else {
        return if needs_token { rotate(seen, data, now) } else { Ok(ConfigStep::Ready { renew_in: None }) };
    };
    if !seen.owner.has_joined || !seen.data_in_use() {
        return keep_alive(seen, token, now);
    }
    // Half a lifetime is left for a machine that was started just before the change.
    if let Some(ready) = ready_until(seen, token, seen.token_lifetime / 2, now)? {
        return Ok(ready);
    }
    match rotate(seen, data, now) {
        // The old data still works, which beats a pool that cannot grow.
        Err(ConfigStep::Wait(blocker)) => Ok(renew(token, Some(blocker))),
        step => step,
    }
}

/// Data that does not say which it has was made before any rotation, so only a second CA can be news to it.
fn has_other_cas(seen: &Observed, data: &Data) -> bool {
    let Some(present) = &seen.ca_hashes else { return false };
    data.ca_hashes.as_ref().map_or(present.len() > 1, |given| given != present)
}

/// Records the next token, makes it valid, and only then hands it out.
fn rotate(seen: &Observed, data: &Data, now: Timestamp) -> Or<ConfigStep> {
    let next = data.next_token.as_ref().unwrap_or(&seen.spare_token);
    let token = seen.needs_token(Role::Worker).then_some(next);
    let content = content::render(seen, Role::Worker, token)?;
    if token.is_some() {
        if data.next_token.is_none() {
            return Ok(ConfigStep::StageToken(next.clone()));
        }
        if let step @ ConfigStep::RenewToken { .. } = keep_alive(seen, next, now)? {
            return Ok(step);
        }
    }
    Ok(ConfigStep::WriteData { role: Role::Worker, content, token: token.cloned() })
}

/// Renews early enough that the operator can be away for two thirds of a lifetime.
fn keep_alive(seen: &Observed, token: &BootstrapToken, now: Timestamp) -> Or<ConfigStep> {
    Ok(ready_until(seen, token, seen.token_lifetime * 2 / 3, now)?.unwrap_or_else(|| renew(token, None)))
}

/// `Ready`, if the token has more than `margin` left.
fn ready_until(
    seen: &Observed,
    token: &BootstrapToken,
    margin: SignedDuration,
    now: Timestamp,
) -> Or<Option<ConfigStep>> {
    let expiry = seen.expiries.get(token.id()).ok_or_else(|| ConfigStep::Read(Source::Token(token.clone())))?;
    let to_spare = expiry.map(|expiry| expiry.duration_since(now) - margin).filter(SignedDuration::is_positive);
    Ok(to_spare.map(|to_spare| ConfigStep::Ready { renew_in: Some(to_spare.unsigned_abs()) }))
}

fn renew(token: &BootstrapToken, rotation_blocker: Option<Blocker>) -> ConfigStep {
    ConfigStep::RenewToken { token: token.clone(), rotation_blocker: rotation_blocker.map(Box::new) }
}
