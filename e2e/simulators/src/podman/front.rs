//! Passes an account's calls to Podman's socket.

use std::path::{Path, PathBuf};
use std::sync::Weak;
use std::time::Duration;

use anyhow::{Result, ensure};
use async_trait::async_trait;
use bytes::Bytes;
use http::{Method, StatusCode, header};
use http_body_util::{BodyExt, Full};
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::net::UnixStream;

use super::inventory::MACHINE;
use crate::calls::{Kind, Refusal};
use crate::server::{self, Body, Reply, Request};
use crate::{Api, Host};

const ROOT: &str = "/v4.0.0/libpod";
/// A container has no starting state, so a start that is held takes this long and then fails.
const HELD_START: Duration = Duration::from_secs(3);

pub struct Front {
    pub socket: PathBuf,
    pub host: Weak<Host>,
}

impl Front {
    fn starts_are_held(&self) -> bool {
        self.host.upgrade().is_some_and(|host| host.calls().starts_are_held())
    }

    async fn is_held(&self, request: &Request) -> bool {
        let path = request.uri().path().strip_prefix(ROOT).and_then(|path| path.strip_suffix("/start"));
        let Some(container) = path.filter(|_| self.starts_are_held()) else { return false };
        let inspected = get(self.socket.clone(), format!("{container}/json")).await.unwrap_or_default();
        if inspected["Config"]["Labels"][MACHINE].is_null() {
            return false;
        }
        tokio::time::sleep(HELD_START).await;
        self.starts_are_held()
    }
}

#[async_trait]
impl Api for Front {
    fn classify(&self, request: &Request) -> (String, Kind) {
        let steps: Vec<_> = request.uri().path().trim_start_matches(ROOT).split('/').skip(1).collect();
        let operation = match steps[..] {
            [resource, action @ ("create" | "json" | "pull")] => format!("{resource}/{action}"),
            [resource, _, .., action] => format!("{resource}/{{name}}/{action}"),
            [resource, _] => format!("{resource}/{{name}}"),
            _ => steps.concat(),
        };
        let is_machine =
            || serde_json::from_slice::<Value>(request.body()).is_ok_and(|it| it["labels"][MACHINE].is_string());
        let kind = match *request.method() {
            Method::GET | Method::HEAD => Kind::Read,
            Method::DELETE => Kind::Delete,
            _ if operation == "containers/create" && is_machine() => Kind::CreateInstance,
            _ if operation.ends_with("/create") => Kind::Create,
            _ => Kind::Change,
        };
        (format!("{} {operation}", request.method()), kind)
    }

    /// Podman has neither logins nor a rate limit, so those refusals are a proxy's.
    fn refuse(&self, _: &Request, refusal: Refusal) -> Reply {
        match refusal {
            Refusal::Unauthorized => server::json(401, &json!("unauthorized")),
            Refusal::Denied => server::json(403, &json!("forbidden")),
            Refusal::Throttled => server::json(429, &json!("too many requests")),
            Refusal::Internal => failure("an internal error occurred"),
            Refusal::Quota => failure("disk quota exceeded"),
        }
    }

    async fn handle(&self, request: Request) -> Reply {
        if self.is_held(&request).await {
            return failure("timed out waiting for the container to start");
        }
        forward(&self.socket, request).await.unwrap_or_else(|error| server::json(502, &json!(format!("{error:#}"))))
    }
}

fn failure(message: &str) -> Reply {
    server::json(500, &json!({"cause": message, "message": message, "response": 500}))
}

pub async fn get(socket: PathBuf, path: String) -> Result<Value> {
    let request = http::Request::get(format!("{ROOT}{path}")).header(header::HOST, "localhost").body(Bytes::new())?;
    let (head, body) = forward(&socket, request).await?.into_parts();
    let body = body.collect().await?.to_bytes();
    ensure!(head.status.is_success(), "Podman answered {path} with {}", String::from_utf8_lossy(&body));
    Ok(serde_json::from_slice(&body)?)
}

async fn forward(socket: &Path, mut request: Request) -> Result<Reply> {
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(UnixStream::connect(socket).await?)).await?;
    tokio::spawn(connection.with_upgrades());
    let near = hyper::upgrade::on(&mut request);
    let mut response = sender.send_request(request.map(Full::new)).await?;
    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
        let far = hyper::upgrade::on(&mut response);
        tokio::spawn(async move {
            let (mut near, mut far) = (TokioIo::new(near.await?), TokioIo::new(far.await?));
            anyhow::Ok(tokio::io::copy_bidirectional(&mut near, &mut far).await?)
        });
        return Ok(response.map(|_| Body::empty()));
    }
    let (mut head, body) = response.into_parts();
    head.headers.remove(header::TRANSFER_ENCODING);
    Ok(Reply::from_parts(head, body.collect().await?.to_bytes().into()))
}
