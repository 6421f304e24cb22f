//! Passes an account's calls to the API server, which checks their token and their rights itself.

use std::sync::mpsc::Sender;

use anyhow::Result;
use async_trait::async_trait;
use http::{Method, header};
use http_body_util::BodyExt;
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::json;

use super::host;
use crate::Api;
use crate::calls::{Kind, Refusal};
use crate::server::{self, Body, Reply, Request};

/// What a machine's console shows after a good boot.
const CONSOLE: &str = "capstan: bootstrap succeeded\r\n";

pub struct Front {
    client: kube::Client,
    kubelet: Sender<()>,
}

impl Front {
    pub fn new(kubelet: Sender<()>) -> Result<Self> {
        let cluster = host::cluster()?;
        let kubeconfig = Kubeconfig::read_from(cluster.kubeconfig())?;
        let (sender, client) = std::sync::mpsc::channel();
        let connect = async {
            let mut config = kube::Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?;
            (config.auth_info, config.default_retry, config.proxy_url) = (Default::default(), false, None);
            anyhow::Ok(kube::Client::try_from(config)?)
        };
        cluster.sandbox().tasks().spawn(async move { sender.send(connect.await).ok() });
        Ok(Self { client: client.recv()??, kubelet })
    }

    async fn forward(&self, request: Request) -> Result<Reply> {
        let (client, mut request) = (self.client.clone(), request.map(kube::client::Body::from));
        request.headers_mut().remove(header::HOST);
        let exchange = async move {
            let (head, body) = client.send(request).await?.into_parts();
            let body = Body::from(body.collect().await?.to_bytes());
            Ok(http::Response::builder().status(head.status).body(body)?)
        };
        // The API server is in a network namespace of its own.
        host::cluster()?.sandbox().tasks().spawn(exchange).await?
    }
}

#[async_trait]
impl Api for Front {
    fn classify(&self, request: &Request) -> (String, Kind) {
        let steps: Vec<_> = request.uri().path().split('/').collect();
        let resource = match steps[..] {
            [_, _, _, "namespaces", _, resource, _, subresource] => format!("{resource}/{subresource}"),
            [_, _, _, "namespaces", _, resource, ..] | [_, _, _, resource, ..] => resource.to_owned(),
            _ => "other".to_owned(),
        };
        if request.uri().query().is_some_and(|query| query.contains("dryRun=All")) {
            return (format!("dry run {resource}"), Kind::Read);
        }
        let kind = match *request.method() {
            Method::POST if resource == "pods" => Kind::CreateInstance,
            Method::POST => Kind::Create,
            Method::PATCH | Method::PUT => Kind::Change,
            Method::DELETE => Kind::Delete,
            _ => Kind::Read,
        };
        (format!("{} {resource}", request.method()), kind)
    }

    fn refuse(&self, _: &Request, refusal: Refusal) -> Reply {
        match refusal {
            Refusal::Unauthorized => failure(401, "Unauthorized", "Unauthorized"),
            Refusal::Denied => {
                failure(403, "Forbidden", r#"pods is forbidden: User "a" cannot create resource "pods""#)
            }
            Refusal::Throttled => failure(429, "TooManyRequests", "too many requests"),
            Refusal::Internal => failure(500, "InternalError", "an internal error occurred"),
            Refusal::Quota => failure(403, "Forbidden", "exceeded quota"),
        }
    }

    async fn handle(&self, mut request: Request) -> Reply {
        let is_write = self.classify(&request).1.is_write();
        // There is no kubelet to ask for a log, so only the pod is looked for.
        let logged_pod = request.uri().path().strip_suffix("/log").and_then(|pod| pod.parse().ok());
        let wants_log = logged_pod.map(|pod| *request.uri_mut() = pod).is_some();
        let reply = self.forward(request).await;
        if is_write {
            self.kubelet.send(()).ok();
        }
        match reply {
            Ok(reply) if wants_log && reply.status().is_success() => Reply::new(CONSOLE.into()),
            Ok(reply) => reply,
            Err(error) => failure(502, "", &format!("{error:#}")),
        }
    }
}

fn failure(code: u16, reason: &str, message: &str) -> Reply {
    let status = json!({
        "apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code, "reason": reason,
        "message": message,
    });
    server::json(code, &status)
}
