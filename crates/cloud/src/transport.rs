//! Calls to a cloud's HTTP API: within the account's budget, with a deadline, and repeated only where that is safe.

use std::error::Error as _;
use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use bytes::Bytes;
use capstan_runtime::VERSION;
use http::header::{HeaderValue, RETRY_AFTER, USER_AGENT};
use http::{Request, Response, Uri};
use http_body_util::{BodyExt, Full, Limited};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use tokio::time::sleep;

use crate::budget::{Budget, Rate};
use crate::credentials::{invalid, optional_text};
use crate::silence::Line;
use crate::{Credentials, Error, ErrorKind, Result, names, tls};

const DEADLINE: Duration = Duration::from_secs(20);
const LARGEST_REPLY: usize = 32 << 20;
const RATE_KEY: &str = "requests-per-hour";

pub struct Transport {
    client: Client<HttpsConnector<HttpConnector>, Full<Bytes>>,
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
        let connector = HttpsConnectorBuilder::new().with_tls_config(tls::config(credentials)?).https_or_http();
        let mut client = Client::builder(TokioExecutor::new());
        client.pool_timer(TokioTimer::new()).pool_idle_timeout(Duration::from_secs(20));
        let identity = names::digest(&[&[endpoint], keys].concat().join("\n"));
        let budget = Budget::of(identity, chosen_rate(credentials, rate)?);
        let line = Line::to(endpoint.to_owned());
        Ok(Self { client: client.build(connector.enable_http1().build()), endpoint: url, line, budget })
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
    pub async fn call<T>(
        &self,
        name: &str,
        repeat: Repeat,
        request: impl Fn() -> http::Result<Request<Bytes>>,
        read: impl Fn(Response<Bytes>) -> Result<T>,
    ) -> Result<T> {
        let backoff = ExponentialBuilder::new().with_min_delay(Duration::from_millis(250)).with_jitter();
        let mut delays = backoff.with_max_times(4).with_total_delay(Some(Duration::from_secs(8))).build();
        let began = tokio::time::Instant::now();
        loop {
            // Before the budget, whose wait would hold a worker too.
            self.line.admit(DEADLINE).map_err(|silence| self.unreachable(silence).during(name))?;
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
            let had_no_effect = matches!(error.kind, ErrorKind::Throttled | ErrorKind::Busy);
            match delay.filter(|_| had_no_effect || error.kind == ErrorKind::Unreachable && repeat == Repeat::Safe) {
                Some(delay) => sleep(delay).await,
                None => return Err(error),
            }
        }
    }

    async fn exchange(&self, mut request: Request<Bytes>) -> Result<Response<Bytes>> {
        let exchange = async {
            let agent = HeaderValue::try_from(format!("capstan/{VERSION}")).map_err(|error| error.to_string())?;
            request.headers_mut().entry(USER_AGENT).or_insert(agent);
            let response = self.client.request(request.map(Full::new)).await.map_err(|error| {
                let causes = std::iter::successors(error.source(), |cause| (*cause).source());
                causes.last().map_or_else(|| error.to_string(), ToString::to_string)
            })?;
            let (head, body) = response.into_parts();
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

/// A rate that the user gives keeps the default's proportions.
fn chosen_rate(credentials: &Credentials, default: Rate) -> Result<Rate> {
    let Some(text) = optional_text(credentials, RATE_KEY)? else { return Ok(default) };
    let per_hour = text.parse::<u32>().ok().filter(|rate| *rate >= 600);
    let per_hour = per_hour.ok_or_else(|| invalid(format!("`{RATE_KEY}` must be a whole number, at least 600")))?;
    let burst = u64::from(default.burst) * u64::from(per_hour) / u64::from(default.per_hour.max(1));
    Ok(Rate { per_hour, burst: burst.try_into().unwrap_or(u32::MAX) })
}

fn retry_after(response: &Response<Bytes>) -> Option<Duration> {
    response.headers().get(RETRY_AFTER)?.to_str().ok()?.parse().ok().map(Duration::from_secs)
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
    use tokio::net::TcpListener;

    use super::*;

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
