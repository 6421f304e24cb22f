//! Requests to libpod's API. Each has its own connection, so none is lost to a pooled one that has gone stale.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::request::Builder;
use http::{Method, Request, Response, StatusCode, header};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::{Body, Incoming};
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::transport::{Stream, Transport};
use crate::silence::Line;
use crate::{Error, ErrorKind, Result};

const CONNECT_DEADLINE: Duration = Duration::from_secs(10);
const READ_DEADLINE: Duration = Duration::from_secs(30);
const CHANGE_DEADLINE: Duration = Duration::from_secs(120);
const REPLY_LIMIT: usize = 32 << 20;

pub struct Client {
    transport: Transport,
    line: Arc<Line>,
}

/// An answer that came from Podman itself.
enum Reply {
    Done(Bytes),
    NotFound(Error),
}

impl Reply {
    fn into_body(self) -> Result<Bytes> {
        match self {
            Self::Done(body) => Ok(body),
            Self::NotFound(error) => Err(error),
        }
    }
}

impl Client {
    pub fn new(transport: Transport) -> Self {
        Self { line: Line::to(transport.to_string()), transport }
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        parse(path, &self.call(Method::GET, path, Bytes::new(), READ_DEADLINE).await?)
    }

    /// `None` only if Podman says that there is no such thing.
    pub async fn find<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>> {
        self.find_bytes(path).await?.map(|body| parse(path, &body)).transpose()
    }

    pub async fn find_bytes(&self, path: &str) -> Result<Option<Bytes>> {
        match self.exchange(Method::GET, path, Bytes::new(), READ_DEADLINE).await? {
            Reply::Done(body) => Ok(Some(body)),
            Reply::NotFound(_) => Ok(None),
        }
    }

    pub async fn post<T: DeserializeOwned>(&self, path: &str, body: &Value) -> Result<T> {
        parse(path, &self.change(Method::POST, path, body.to_string().into()).await?)
    }

    pub async fn change(&self, method: Method, path: &str, body: Bytes) -> Result<Bytes> {
        self.call(method, path, body, CHANGE_DEADLINE).await
    }

    /// Succeeds too if the thing is already gone.
    pub async fn delete(&self, path: &str) -> Result<()> {
        self.exchange(Method::DELETE, path, Bytes::new(), CHANGE_DEADLINE).await.map(drop)
    }

    pub async fn call(&self, method: Method, path: &str, body: Bytes, deadline: Duration) -> Result<Bytes> {
        self.exchange(method, path, body, deadline).await?.into_body()
    }

    /// Puts to one path what another gives, without holding it.
    pub async fn relay(&self, from: &str, to: &str) -> Result<()> {
        let work = async {
            let get = self.request(Method::GET, from);
            let mut response = self.send(self.connect().await?, get, Full::default()).await?;
            if response.status().is_success() {
                let put = self.request(Method::PUT, to);
                response = self.send(self.connect().await?, put, response.into_body()).await?;
            }
            classify(response.status(), self.read(response).await?)?.into_body().map(drop)
        };
        self.within(CHANGE_DEADLINE, work).await
    }

    /// Posts `body`, and takes over the connection as a two-way stream.
    pub async fn attach(&self, path: &str, body: &Value) -> Result<TokioIo<Upgraded>> {
        let request =
            self.request(Method::POST, path).header(header::CONNECTION, "Upgrade").header(header::UPGRADE, "tcp");
        self.within(READ_DEADLINE, async {
            let response = self.send(self.connect().await?, request, Full::from(body.to_string())).await?;
            match response.status() {
                StatusCode::SWITCHING_PROTOCOLS => {
                    hyper::upgrade::on(response).await.map(TokioIo::new).map_err(|error| self.unreachable(error))
                }
                status => match classify(status, self.read(response).await?)? {
                    Reply::NotFound(error) => Err(error),
                    Reply::Done(_) => Err(ErrorKind::Refused.with("the proxy before Podman does not pass upgrades")),
                },
            }
        })
        .await
    }

    pub async fn within<T>(&self, deadline: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
        let late = |_| self.unreachable(format_args!("no answer in {} s", deadline.as_secs()));
        tokio::time::timeout(deadline, work).await.map_err(late)?
    }

    fn unreachable(&self, cause: impl Display) -> Error {
        ErrorKind::Unreachable.with(format!("cannot reach Podman at {}: {cause}", self.transport))
    }

    async fn exchange(&self, method: Method, path: &str, body: Bytes, deadline: Duration) -> Result<Reply> {
        tracing::debug!(%method, path, "calling Podman");
        self.line.admit(deadline).map_err(|silence| self.unreachable(silence))?;
        let connection = self.connect().await?;
        let exchange = async {
            let response = self.send(connection, self.request(method, path), Full::new(body)).await?;
            classify(response.status(), self.read(response).await?)
        };
        self.line.within(deadline, exchange).await.map_err(|silence| self.unreachable(silence))?
    }

    fn request(&self, method: Method, path: &str) -> Builder {
        Request::builder()
            .method(method)
            .uri(format!("/v4.0.0/libpod{path}"))
            .header(header::HOST, self.transport.host())
    }

    async fn connect(&self) -> Result<Box<dyn Stream>> {
        let outcome = self.line.prepare(CONNECT_DEADLINE, self.transport.connect()).await;
        outcome.map_err(|silence| self.unreachable(silence))?.map_err(|error| self.unreachable(error))
    }

    async fn send<B>(&self, stream: Box<dyn Stream>, request: Builder, body: B) -> Result<Response<Incoming>>
    where
        B: Body<Data = Bytes> + Send + 'static,
        B::Error: std::error::Error + Send + Sync,
    {
        let request = request.body(body).map_err(|error| ErrorKind::InvalidSpec.with(error.to_string()))?;
        let stream = TokioIo::new(stream);
        // hyper's own message hides the cause, which for a refused client certificate is the TLS alert.
        let failed = |error: hyper::Error| self.unreachable(std::error::Error::source(&error).unwrap_or(&error));
        let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await.map_err(failed)?;
        tokio::spawn(connection.with_upgrades());
        sender.send_request(request).await.map_err(failed)
    }

    async fn read(&self, response: Response<Incoming>) -> Result<Bytes> {
        let body = Limited::new(response.into_body(), REPLY_LIMIT).collect().await;
        Ok(body.map_err(|error| self.unreachable(error))?.to_bytes())
    }
}

/// A 404 counts only in Podman's own error format: a proxy's would otherwise make every machine look deleted.
fn classify(status: StatusCode, body: Bytes) -> Result<Reply> {
    #[derive(Deserialize)]
    struct Failure {
        message: String,
        response: u16,
    }
    if status.is_success() || status == StatusCode::NOT_MODIFIED {
        return Ok(Reply::Done(body));
    }
    let Ok(Failure { message, response }) = serde_json::from_slice(&body) else {
        let kind = match status {
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => ErrorKind::InvalidCredentials,
            StatusCode::TOO_MANY_REQUESTS => ErrorKind::Throttled,
            _ => ErrorKind::Refused,
        };
        return Err(kind.with(format!("the answer was {status}, and not from Podman's API")));
    };
    let error = ErrorKind::Refused.with(format!("Podman: {message}"));
    if status == StatusCode::NOT_FOUND && response == 404 { Ok(Reply::NotFound(error)) } else { Err(error) }
}

fn parse<T: DeserializeOwned>(path: &str, body: &[u8]) -> Result<T> {
    serde_json::from_slice(body)
        .map_err(|error| ErrorKind::Refused.with(format!("Podman's answer to {path} cannot be read: {error}")))
}

/// `text` as one path segment or query value.
pub fn escape(text: &str) -> String {
    form_urlencoded::byte_serialize(text.as_bytes()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_podmans_own_404_means_gone() {
        let is_gone = |status, body: &'static str| {
            matches!(classify(StatusCode::from_u16(status).unwrap(), body.into()), Ok(Reply::NotFound(_)))
        };
        assert!(is_gone(404, r#"{"cause":"no such container","message":"no container with name a","response":404}"#));
        assert!(!is_gone(404, "<h1>Not Found</h1>"));
        assert!(!is_gone(404, r#"{"message":"no route"}"#));
        assert!(!is_gone(500, r#"{"cause":"no such container","message":"no such container","response":500}"#));
    }
}
