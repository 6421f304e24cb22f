//! The wire format: one URL, signed form parameters, and a JSON envelope.

use std::time::Instant;

use async_trait::async_trait;
use aws_lc_rs::hmac;
use base64::prelude::*;
use http::Method;
use jiff::Timestamp;
use parking_lot::Mutex;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::json;

use super::request::{Failure, Outcome, Parameters, require};
use super::{API_KEY, PATH, RATE_LIMIT, SECRET_KEY, Shared};
use crate::calls::{Kind, Refusal};
use crate::server::{self, Api, Reply, Request};

/// What Java's URL encoder escapes.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_').remove(b'*');
const UNVERIFIED: &str = "unable to verify user credentials and/or request signature";
/// What `ApiServer.commandAvailable` says where a role forbids a command.
const UNAVAILABLE: &str =
    "The given command either does not exist, is not available for user, or not available from ip";
const THROTTLED: &str = "The given user has reached his/her account api limit";
const LONGEST_USER_DATA_BY_GET: usize = 4096;

pub struct Server {
    state: Shared,
    /// How many calls are left, and since when.
    allowance: Mutex<(f64, Instant)>,
}

/// A call's parameters as they were sent, from its query and its body.
pub fn pairs(request: &Request) -> Vec<(String, String)> {
    let body = String::from_utf8_lossy(request.body());
    [request.uri().query().unwrap_or_default(), &body].into_iter().flat_map(server::form).collect()
}

fn is_signed(mut pairs: Vec<(String, String)>, parameters: &Parameters) -> bool {
    pairs.retain(|(name, _)| name != "signature");
    pairs.sort();
    let pairs: Vec<_> =
        pairs.iter().map(|(name, value)| format!("{name}={}", utf8_percent_encode(value, ESCAPED))).collect();
    let key = hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, SECRET_KEY.as_bytes());
    let signature = BASE64_STANDARD.decode(parameters.get("signature").unwrap_or_default()).unwrap_or_default();
    let expires = parameters.get("expires").and_then(|time| Timestamp::strptime("%Y-%m-%dT%H:%M:%S%z", time).ok());
    let is_current =
        parameters.get("signatureversion") != Some("3") || expires.is_some_and(|time| time > Timestamp::now());
    let is_genuine = hmac::verify(&key, pairs.join("&").to_lowercase().as_bytes(), &signature).is_ok();
    parameters.get("apikey") == Some(API_KEY) && is_current && is_genuine
}

fn reply(parameters: &Parameters, outcome: Outcome) -> Reply {
    let (status, content) = outcome.map_or_else(|failure| (failure.code, failure.body()), |content| (200, content));
    server::json(status, &json!({format!("{}response", parameters.command().to_lowercase()): content}))
}

impl Server {
    pub fn new(state: Shared) -> Self {
        Self { state, allowance: Mutex::new((RATE_LIMIT.burst.into(), Instant::now())) }
    }

    fn take_turn(&self) -> bool {
        let (left, since) = &mut *self.allowance.lock();
        let earned =
            std::mem::replace(since, Instant::now()).elapsed().as_secs_f64() * f64::from(RATE_LIMIT.per_hour) / 3600.0;
        *left = (*left + earned).min(RATE_LIMIT.burst.into());
        let has_turn = *left >= 1.0;
        *left -= f64::from(u8::from(has_turn));
        has_turn
    }

    fn answer(&self, request: &Request, parameters: &Parameters) -> Outcome {
        require(request.uri().path() == PATH, 404, "Not found")?;
        require(is_signed(pairs(request), parameters), 401, UNVERIFIED)?;
        require(self.take_turn(), 429, THROTTLED)?;
        require(parameters.get("response") == Some("json"), 430, "This simulator does not answer in XML")?;
        let longest = if request.method() == Method::GET { LONGEST_USER_DATA_BY_GET } else { usize::MAX };
        require(
            parameters.get("userdata").unwrap_or_default().len() <= longest,
            431,
            "User data is too long for an http GET request",
        )?;
        let mut state = self.state.lock();
        state.require_permission(parameters.command())?;
        state.advance(None);
        state.execute(parameters)
    }
}

#[async_trait]
impl Api for Server {
    fn classify(&self, request: &Request) -> (String, Kind) {
        let command = Parameters::new(pairs(request)).command().to_owned();
        let begins = |verbs: &[&str]| verbs.iter().any(|verb| command.starts_with(verb));
        let kind = match command.as_str() {
            "deployVirtualMachine" => Kind::CreateInstance,
            "createTags" | "deleteTags" => Kind::Change,
            _ if begins(&["list", "query"]) => Kind::Read,
            _ if begins(&["create", "associate", "assign", "register", "replace"]) => Kind::Create,
            _ if begins(&["delete", "destroy", "disassociate", "expunge", "remove"]) => Kind::Delete,
            _ => Kind::Change,
        };
        (command, kind)
    }

    fn refuse(&self, request: &Request, refusal: Refusal) -> Reply {
        let failure = match refusal {
            Refusal::Unauthorized => Failure::new(401, UNVERIFIED),
            Refusal::Denied => Failure::new(401, UNAVAILABLE),
            Refusal::Throttled => Failure::new(429, THROTTLED),
            Refusal::Internal => Failure::new(500, "Internal error executing command"),
            Refusal::Quota => Failure::new(535, "Maximum number of resources for the account has been exceeded"),
        };
        reply(&Parameters::new(pairs(request)), Err(failure))
    }

    async fn handle(&self, request: Request) -> Reply {
        let parameters = Parameters::new(pairs(&request));
        reply(&parameters, self.answer(&request, &parameters))
    }
}
