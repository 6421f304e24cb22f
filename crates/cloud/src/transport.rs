//! Calls to a cloud's HTTP API: within the account's budget, with a deadline, and repeated only where that is safe.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use capstan_client::Backoff;
use http::header::RETRY_AFTER;
use http::{Request, Response, Uri};
use http_body_util::{BodyExt, Limited};
use tokio::time::sleep;

use crate::budget::{Budget, Rate};
use crate::credentials::{invalid, optional_text};
use crate::silence::Line;
use crate::{Credentials, Error, ErrorKind, Result, names, tls};

const DEADLINE: Duration = Duration::from_secs(20);
const LARGEST_REPLY: usize = 32 << 20;
const RATE_KEY: &str = "requests-per-hour";
const BURST_KEY: &str = "request-burst";
const RETRIES: Backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(4)).jittered();
/// Enough for four retries.
const RETRY_PATIENCE: Duration = Duration::from_secs(8);

pub struct Transport {
    client: reqwest::Client,
    endpoint: Uri,
    line: Arc<Line>,
    pub budget: Arc<Budget>,
}

/// Whether a call may be sent again when nobody knows if it took effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Repeat {
    Safe,
    Never,
}

impl Transport {
    /// `keys` are the secrets that tell this account from others at `endpoint`. The Secret may override `rate`, and
    /// may hold a private CA and a client certificate.
    pub fn new(credentials: &Credentials, endpoint: &str, keys: &[&str], rate: Rate) -> Result<Self> {
        let is_plain = |url: &Uri| {
            let has_host = url.authority().is_some_and(|authority| !authority.as_str().contains('@'));
            has_host && matches!(url.scheme_str(), Some("https" | "http")) && url.query().is_none()
        };
        let endpoint = endpoint.trim_end_matches('/');
        let url = endpoint.parse().ok().filter(is_plain);
        let url = url.ok_or_else(|| invalid("the endpoint must look like https://HOST/PATH"))?;
        let client = capstan_client::http::client(tls::config(credentials)?);
        let client = client.map_err(|error| invalid(error.to_string()))?;
        let identity = names::digest(&[&[endpoint], keys].concat().join("\n"));
        let budget = Budget::of(identity, chosen_rate(credentials, rate)?);
        let line = Line::to(endpoint.to_owned());
        Ok(Self { client, endpoint: url, line, budget })
    }

    pub fn endpoint(&self) -> &Uri {
        &self.endpoint
    }

    /// The endpoint with `rest` after it.
    pub fn url(&self, rest: &str) -> String {
        format!("{}{rest}", self.endpoint.to_string().trim_end_matches('/'))
    }

    /// Makes the call that errors will know as `name`. `request` runs for each try, so that signatures are fresh.
    ///
    /// The kind of error that `read` gives decides what follows. `Throttled` and `Busy` say that the call had no
    /// effect, so it is tried again. `Unreachable`, which suits a 5xx too, is tried again only if that is safe.
    /// `InvalidCredentials` rests the whole account.
    pub async fn call<T, E>(
        &self,
        name: &str,
        repeat: Repeat,
        request: impl Fn() -> std::result::Result<Request<Bytes>, E>,
        read: impl Fn(Response<Bytes>) -> Result<T>,
    ) -> Result<T> {
        let mut delays = RETRIES.within(RETRY_PATIENCE);
        let began = tokio::time::Instant::now();
        loop {
            // Before the budget, whose wait would hold a worker too.
            self.line.admit(DEADLINE).map_err(|silence| self.unreachable(silence).during(name))?;
            let trial = self.budget.sole_trial().await;
            self.budget.take().await?;
            let request = request().map_err(|_| ErrorKind::InvalidSpec.with(format!("{name} cannot be encoded")))?;
            let (outcome, rest) = match self.exchange(request).await {
                Ok(response) => {
                    let rest = retry_after(&response);
                    (read(response), rest)
                }
                Err(error) => (Err(error), None),
            };
            let error = match outcome {
                Ok(value) => {
                    self.budget.record_login(None);
                    return Ok(value);
                }
                Err(error) => error.during(name),
            };
            let delay = delays.next().filter(|_| began.elapsed() < DEADLINE);
            match error.kind {
                ErrorKind::InvalidCredentials => self.budget.record_login(Some(&error)),
                ErrorKind::Throttled => self.budget.pause(rest.or(delay).unwrap_or(Duration::from_secs(5))),
                _ => {}
            }
            drop(trial);
            let had_no_effect = matches!(error.kind, ErrorKind::Throttled | ErrorKind::Busy);
            match delay.filter(|_| had_no_effect || error.kind == ErrorKind::Unreachable && repeat == Repeat::Safe) {
                Some(delay) => sleep(delay).await,
                None => return Err(error),
            }
        }
    }

    async fn exchange(&self, request: Request<Bytes>) -> Result<Response<Bytes>> {
        let exchange = async {
            let request = request.try_into().map_err(root_cause)?;
            let response = self.client.execute(request).await.map_err(root_cause)?;
            let (head, body) = Response::from(response).into_parts();
            let body = Limited::new(body, LARGEST_REPLY).collect().await.map_err(|error| error.to_string())?;
            Ok(Response::from_parts(head, body.to_bytes()))
        };
        let outcome = self.line.within(DEADLINE, exchange).await.map_err(|silence| self.unreachable(silence))?;
        outcome.map_err(|cause: String| self.unreachable(cause))
    }

    fn unreachable(&self, cause: impl Display) -> Error {
        ErrorKind::Unreachable.with(format!("no answer from {}: {cause}", self.endpoint))
    }
}

/// The URL is left out, since CloudStack's holds the key.
fn root_cause(error: reqwest::Error) -> String {
    anyhow::Error::new(error.without_url()).root_cause().to_string()
}

/// Unless the Secret gives a burst too, its rate keeps the default's proportions.
fn chosen_rate(credentials: &Credentials, default: Rate) -> Result<Rate> {
    let per_hour = number(credentials, RATE_KEY, 600)?.unwrap_or(default.per_hour);
    let in_proportion = u64::from(default.burst) * u64::from(per_hour) / u64::from(default.per_hour.max(1));
    let burst = number(credentials, BURST_KEY, 5)?.unwrap_or(in_proportion.try_into().unwrap_or(u32::MAX));
    Ok(Rate { per_hour, burst })
}

fn number(credentials: &Credentials, key: &str, least: u32) -> Result<Option<u32>> {
    let Some(text) = optional_text(credentials, key)? else { return Ok(None) };
    let number = text.parse().ok().filter(|number| *number >= least);
    number.map(Some).ok_or_else(|| invalid(format!("`{key}` must be a whole number, at least {least}")))
}

fn retry_after(response: &Response<Bytes>) -> Option<Duration> {
    response.headers().get(RETRY_AFTER)?.to_str().ok()?.parse().ok().map(Duration::from_secs)
}

#[cfg(test)]
mod tests {
    use capstan_client::VERSION;
    use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
    use tokio::net::TcpListener;

    use super::*;

    #[test]
    fn a_larger_burst_leaves_the_rate_and_so_the_pace_alone() {
        let chosen = |entries: &[(&str, &str)]| {
            let credentials = entries.iter().map(|(key, value)| (key.to_string(), value.as_bytes().to_vec())).collect();
            chosen_rate(&credentials, Rate { per_hour: 3000, burst: 600 }).map_err(|error| error.message)
        };
        assert_eq!(chosen(&[(BURST_KEY, "3600")]), Ok(Rate { per_hour: 3000, burst: 3600 }));
        assert_eq!(chosen(&[(RATE_KEY, "6000")]), Ok(Rate { per_hour: 6000, burst: 1200 }));
        assert_eq!(chosen(&[(BURST_KEY, "0")]), Err("`request-burst` must be a whole number, at least 5".into()));
    }

    #[tokio::test]
    async fn a_call_names_the_release() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let endpoint = format!("http://{}", listener.local_addr().unwrap());
        let transport = Transport::new(&Credentials::new(), &endpoint, &[], Rate { per_hour: 600, burst: 1 }).unwrap();
        let serve = async {
            let (mut stream, mut head) = (BufReader::new(listener.accept().await.unwrap().0), String::new());
            while stream.read_line(&mut head).await.unwrap() > "\r\n".len() {}
            stream.write_all(b"HTTP/1.1 204 No Content\r\n\r\n").await.unwrap();
            head
        };
        let (head, response) =
            tokio::join!(serve, transport.exchange(Request::get(&endpoint).body(Bytes::new()).unwrap()));
        assert_eq!(response.unwrap().status(), 204);
        assert!(head.contains(&format!("user-agent: capstan/{VERSION}\r\n")), "{head}");
    }
}
