//! Checks a request's signature, in OUTSCALE's own dialect or in AWS's.

use aws_lc_rs::{digest, hmac};
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;

use super::state::REGION;
use crate::server::Request;

const ALLOWED_SKEW_SECONDS: i64 = 15 * 60;

fn header<'a>(request: &'a Request, name: &str) -> Option<&'a str> {
    request.headers().get(name)?.to_str().ok()
}

fn part<'a>(request: &'a Request, name: &str) -> Option<&'a str> {
    header(request, "authorization")?.split([' ', ',']).find_map(|part| part.strip_prefix(name)?.strip_prefix('='))
}

pub fn access_key(request: &Request) -> Option<&str> {
    part(request, "Credential")?.split('/').next()
}

/// Succeeds if the request was signed just now with `secret`, for one of the `services`.
pub fn verify(request: &Request, secret: &str, services: &[&str]) -> Option<()> {
    let algorithm = header(request, "authorization")?.split(' ').next()?;
    let (seed, date_header) = match algorithm {
        "OSC4-HMAC-SHA256" => ("OSC4", "x-osc-date"),
        "AWS4-HMAC-SHA256" => ("AWS4", "x-amz-date"),
        _ => return None,
    };
    let time = header(request, date_header)?;
    let signed_at = TimeZone::UTC.to_timestamp(DateTime::strptime("%Y%m%dT%H%M%SZ", time).ok()?).ok()?;
    let (_, scope) = part(request, "Credential")?.split_once('/')?;
    let [day, region, service, end] = scope.split('/').collect::<Vec<_>>()[..] else { return None };
    let names = part(request, "SignedHeaders")?;
    let is_in_order = (signed_at.as_second() - Timestamp::now().as_second()).abs() <= ALLOWED_SKEW_SECONDS
        && time.get(..8) == Some(day)
        && region == REGION
        && services.contains(&service)
        && end == format!("{}_request", seed.to_lowercase())
        && ["host", date_header].iter().all(|needed| names.split(';').any(|name| name == *needed));

    let headers = names.split(';').map(|name| {
        let value = header(request, name)?.trim();
        // The vendor's Python client signs the host without its port, which the real endpoint does not have.
        let value = if (seed, name) == ("OSC4", "host") { value.split(':').next()? } else { value };
        Some(format!("{name}:{value}\n"))
    });
    let canonical = [
        request.method().as_str(),
        request.uri().path(),
        request.uri().query().unwrap_or_default(),
        &headers.collect::<Option<String>>()?,
        names,
        &sha256(request.body()),
    ]
    .join("\n");
    let statement = [algorithm, time, scope, &sha256(canonical.as_bytes())].join("\n");
    let mut key = format!("{seed}{secret}").into_bytes();
    for step in [day, region, service, end, &statement] {
        key = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), step.as_bytes()).as_ref().to_vec();
    }
    (is_in_order && part(request, "Signature")? == hex(&key)).then_some(())
}

fn sha256(data: &[u8]) -> String {
    hex(digest::digest(&digest::SHA256, data).as_ref())
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
