//! What a request meets before the project does: the token and the rate limit.

use std::time::Instant;

use async_trait::async_trait;
use http::header::AUTHORIZATION;
use serde_json::Value;

use super::wire::{self, Outcome, Query, refuse, require};
use super::{Hetzner, RATE_LIMIT};
use crate::Api;
use crate::calls::{Kind, Refusal};
use crate::server::{self, Body, Reply, Request};

/// The requests that the project may still make.
pub struct Allowance {
    left: f64,
    at: Instant,
}

impl Allowance {
    pub fn of(left: u32) -> Self {
        Self { left: left.into(), at: Instant::now() }
    }

    fn take(&mut self) -> bool {
        let refill = self.at.elapsed().as_secs_f64() * f64::from(RATE_LIMIT.per_hour) / 3600.0;
        (self.left, self.at) = ((self.left + refill).min(RATE_LIMIT.burst.into()), Instant::now());
        let has_one = self.left >= 1.0;
        self.left -= f64::from(has_one);
        has_one
    }
}

fn path(request: &Request) -> &str {
    request.uri().path().strip_prefix("/v1/").unwrap_or_default()
}

impl Hetzner {
    fn carry_out(&self, request: &Request) -> Outcome {
        let token = request.headers().get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
        let is_read_only = token == Some(&self.read_only_token());
        require(is_read_only || token == Some(&self.token), "unauthorized", "unable to authenticate")?;
        require(self.allowance.lock().take(), "rate_limit_exceeded", "limit of 3600 requests per hour reached")?;
        require(!is_read_only || request.method() == "GET", "token_readonly", "the token is read-only")?;
        let body = match request.body().as_ref() {
            [] => Value::Null,
            bytes => serde_json::from_slice(bytes).or_else(|error| refuse("json_error", error.to_string()))?,
        };
        let query = Query(server::form(request.uri().query().unwrap_or_default()));
        self.project().answer(request.method().as_str(), path(request), &query, &body)
    }

    fn reply(&self, outcome: Outcome, left: u32) -> Reply {
        let (status, body) = outcome.unwrap_or_else(|refusal| (refusal.status(), refusal.body()));
        let mut reply = server::json(status, &body);
        if body.is_null() {
            *reply.body_mut() = Body::empty();
        }
        // The time at which the allowance will be whole again.
        let reset = jiff::Timestamp::now().as_second() + i64::from(RATE_LIMIT.burst - left);
        let headers = reply.headers_mut();
        headers.insert("ratelimit-limit", RATE_LIMIT.burst.into());
        headers.insert("ratelimit-remaining", left.into());
        headers.insert("ratelimit-reset", reset.into());
        reply
    }

    fn requests_left(&self) -> u32 {
        self.allowance.lock().left as u32
    }
}

#[async_trait]
impl Api for Hetzner {
    fn classify(&self, request: &Request) -> (String, Kind) {
        let parts = path(request).split('/').map(|part| if part.parse::<u64>().is_ok() { "{id}" } else { part });
        let parts: Vec<_> = parts.collect();
        let starts_with = |action: &str, words: &[&str]| words.iter().any(|word| action.starts_with(word));
        let kind = match (request.method().as_str(), parts.as_slice()) {
            ("GET", _) => Kind::Read,
            ("DELETE", _) => Kind::Delete,
            ("POST", ["servers"]) => Kind::CreateInstance,
            ("POST", [_]) => Kind::Create,
            ("POST", [.., action]) if starts_with(action, &["add_", "attach", "apply_"]) => Kind::Create,
            ("POST", [.., action]) if starts_with(action, &["delete_", "detach", "remove_"]) => Kind::Delete,
            _ => Kind::Change,
        };
        (format!("{} /{}", request.method(), parts.join("/")), kind)
    }

    fn refuse(&self, _: &Request, refusal: Refusal) -> Reply {
        let (code, message) = match refusal {
            Refusal::Unauthorized => ("unauthorized", "unable to authenticate"),
            Refusal::Denied => ("forbidden", "insufficient permissions for this request"),
            Refusal::Throttled => ("rate_limit_exceeded", "limit of 3600 requests per hour reached"),
            Refusal::Internal => ("server_error", "internal server error"),
            Refusal::Quota => ("resource_limit_exceeded", "server limit reached"),
        };
        if refusal == Refusal::Quota {
            self.allowance.lock().take();
        }
        self.reply(wire::refuse(code, message), self.requests_left())
    }

    async fn handle(&self, request: Request) -> Reply {
        self.reply(self.carry_out(&request), self.requests_left())
    }
}
