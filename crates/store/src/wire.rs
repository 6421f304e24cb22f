//! The library's way to the store. It keeps each answer within a size and a time, and out of error messages.
//!
//! The library would read a reply of any length, and quote it. A store's refusal can echo the request's key.

use std::error::Error;
use std::time::Duration;

use async_trait::async_trait;
use http::StatusCode;
use http::header::DATE;
use http_body_util::{BodyExt, Limited};
use jiff::Timestamp;
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
};
use serde::Deserialize;

pub const DEADLINE: Duration = Duration::from_secs(60);
pub const LARGEST_REPLY: usize = 8 << 20;

#[derive(Clone, Debug)]
pub struct Wire(pub reqwest::Client);

/// On a request whose answer is read piece by piece, however long it is.
#[derive(Clone)]
pub struct Streamed;

/// On an answer: the time by the store's own clock.
#[derive(Clone, Copy)]
pub struct StoreTime(pub Timestamp);

/// It follows the name of whoever was called.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Failure {
    /// The store's definite word.
    #[error("has no such object")]
    NoSuchKey,
    #[error("answered {} {code}", status.as_u16())]
    Refused { status: StatusCode, code: String },
    #[error("cannot be reached: {0}")]
    Unreachable(String),
    #[error("gave an answer that cannot be read")]
    Garbled,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ErrorReply {
    code: String,
}

impl HttpConnector for Wire {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.clone()))
    }
}

#[async_trait]
impl HttpService for Wire {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let silence = |_| Failure::Unreachable(format!("no answer in {} s", DEADLINE.as_secs()));
        let outcome = tokio::time::timeout(DEADLINE, self.exchange(request)).await.map_err(silence).flatten();
        outcome.map_err(|failure| {
            // The kind tells the library whether to try again.
            let kind = if failure.may_pass() { HttpErrorKind::Interrupted } else { HttpErrorKind::Unknown };
            HttpError::new(kind, failure)
        })
    }
}

impl Wire {
    async fn exchange(&self, request: HttpRequest) -> Result<HttpResponse, Failure> {
        let is_streamed = request.extensions().get::<Streamed>().is_some();
        let mut response = self.0.call(request).await.map_err(|error| Failure::unreachable(&error))?;
        let date = response.headers().get(DATE).and_then(|date| jiff::fmt::rfc2822::parse(date.to_str().ok()?).ok());
        if let Some(date) = date {
            response.extensions_mut().insert(StoreTime(date.timestamp()));
        }
        let status = response.status();
        if is_streamed && status.is_success() {
            return Ok(response);
        }
        let (head, body) = response.into_parts();
        let body = Limited::new(body, LARGEST_REPLY).collect().await.map_err(|error| Failure::unreachable(&*error))?;
        match status.is_success() {
            true => Ok(HttpResponse::from_parts(head, body.to_bytes().into())),
            false => Err(Failure::refusal(status, &body.to_bytes())),
        }
    }
}

impl Failure {
    /// What lies behind one of the library's errors.
    pub fn behind(error: &object_store::Error) -> Self {
        let cut_off = || causes(error).find(|cause| cause.is::<HttpError>()).map(Self::unreachable);
        causes(error).find_map(|cause| cause.downcast_ref().cloned()).or_else(cut_off).unwrap_or(Self::Garbled)
    }

    fn unreachable(error: &(dyn Error + 'static)) -> Self {
        Self::Unreachable(causes(error).last().unwrap_or(error).to_string())
    }

    fn refusal(status: StatusCode, body: &[u8]) -> Self {
        let is_word = |code: &String| code.len() <= 64 && code.chars().all(|c| c.is_ascii_alphanumeric() || c == '.');
        let code = quick_xml::de::from_reader(body).ok().map(|reply: ErrorReply| reply.code).filter(is_word);
        match code {
            Some(code) if code == "NoSuchKey" && status == StatusCode::NOT_FOUND => Self::NoSuchKey,
            Some(code) => Self::Refused { status, code },
            None => Self::Refused { status, code: status.canonical_reason().unwrap_or_default().into() },
        }
    }

    fn may_pass(&self) -> bool {
        match self {
            Self::Refused { status, .. } => status.is_server_error() || *status == StatusCode::TOO_MANY_REQUESTS,
            Self::Unreachable(_) => true,
            Self::NoSuchKey | Self::Garbled => false,
        }
    }
}

fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |cause| (*cause).source())
}
