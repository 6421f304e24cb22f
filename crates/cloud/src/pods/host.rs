//! Requests to the host cluster's API server. Each has a deadline, is paid for from the budget, and is sent once.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use capstan_api::infrastructure::NODE_CONTAINER;
use capstan_client::{Confidential, kubernetes};
use http::{Method, Request, StatusCode, header};
use http_body_util::{BodyExt, Limited};
use k8s_openapi::api::core::v1::Node;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ListMeta, ObjectMeta, Status};
use kube::{Client, Config};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use crate::budget::{Budget, Rate};
use crate::credentials::{bytes, invalid, optional_text};
use crate::names::digest;
use crate::silence::Line;
use crate::{Context, Error, ErrorKind, Result};

pub const PODS: &str = "pods";
pub const SERVICES: &str = "services";
pub const SECRETS: &str = "secrets";
pub const CLAIMS: &str = "persistentvolumeclaims";

const DEADLINE: Duration = Duration::from_secs(30);
const MOST_PAGES: usize = 100;
const REPLY_LIMIT: usize = 64 << 20;
/// What Kubernetes' own controllers allow themselves: 20 a second.
const RATE: Rate = Rate { per_hour: 72_000, burst: 200 };
const JSON: &str = "application/json";
const METADATA_ONLY: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";

pub struct Host {
    /// `None` stands for this process's own service account.
    kubeconfig: Option<Vec<u8>>,
    namespace: Option<String>,
    budget: Arc<Budget>,
    line: Arc<Line>,
    connection: OnceCell<Connection>,
}

struct Connection {
    client: Client,
    token: Option<String>,
    namespace: String,
}

#[derive(Deserialize)]
struct Page<T> {
    metadata: ListMeta,
    items: Option<Vec<T>>,
}

#[derive(Deserialize)]
struct Object {
    #[serde(default)]
    metadata: ObjectMeta,
}

impl Host {
    pub fn new(context: &Context<'_>, namespace: Option<&str>) -> Result<Self> {
        let credentials = context.credentials;
        let mut namespace = namespace.map(String::from);
        let kubeconfig = match (optional_text(credentials, "serviceAccount")?, &context.policy.pods_namespace) {
            (None, _) => Some(bytes(credentials, "kubeconfig")?.to_vec()),
            (Some(value), _) if value != "true" || credentials.contains_key("kubeconfig") => {
                return Err(invalid("it must hold either `kubeconfig`, or `serviceAccount` with the value true"));
            }
            (Some(_), Some(allowed)) if namespace.get_or_insert_with(|| allowed.clone()) == allowed => None,
            (Some(_), _) => {
                let problem = "`serviceAccount` works only in the namespace that the operator's \
                               --allow-pods-service-account names";
                return Err(invalid(problem));
            }
        };
        let identity = digest(&String::from_utf8_lossy(kubeconfig.as_deref().unwrap_or_default()));
        let budget = Budget::of(format!("pods {identity}"), RATE);
        let line = Line::to(format!("pods {identity}"));
        Ok(Self { kubeconfig, namespace, budget, line, connection: OnceCell::new() })
    }

    pub async fn namespace(&self) -> Result<&str> {
        Ok(&self.connection().await?.namespace)
    }

    /// `None` only if the API server says that there is no such object.
    pub async fn find<T: DeserializeOwned>(&self, kind: &str, name: &str) -> Result<Option<T>> {
        match self.call(Method::GET, &self.path(kind, &format!("/{name}")).await?, JSON, None).await {
            Err(error) if is_absent(&error, kind) => Ok(None),
            reply => parse(&reply?).map(Some),
        }
    }

    pub async fn list<T: DeserializeOwned>(&self, kind: &str, selector: &str) -> Result<Vec<T>> {
        self.pages(&self.path(kind, "").await?, selector, JSON).await
    }

    pub async fn list_metadata(&self, kind: &str, selector: &str) -> Result<Vec<ObjectMeta>> {
        let objects = self.pages::<Object>(&self.path(kind, "").await?, selector, METADATA_ONLY).await?;
        Ok(objects.into_iter().map(|object| object.metadata).collect())
    }

    /// Empty if the credentials may not list Nodes, which they need not.
    pub async fn nodes(&self, selector: &str) -> Result<Vec<Node>> {
        match self.pages("/api/v1/nodes", selector, JSON).await {
            Err(error) if error.has_code("Forbidden") => Ok(Vec::new()),
            nodes => nodes,
        }
    }

    pub async fn create<T: DeserializeOwned>(&self, kind: &str, object: &Value) -> Result<T> {
        parse(&self.call(Method::POST, &self.path(kind, "?fieldValidation=Strict").await?, JSON, Some(object)).await?)
    }

    /// Fails as the object's creation would. That it exists already is no failure.
    pub async fn rehearse(&self, kind: &str, object: &Value) -> Result<()> {
        let path = self.path(kind, "?fieldValidation=Strict&dryRun=All").await?;
        match self.call(Method::POST, &path, JSON, Some(object)).await {
            Err(error) if !error.has_code("AlreadyExists") => Err(error),
            _ => Ok(()),
        }
    }

    /// A merge patch of that very object, never of a successor with its name.
    pub async fn patch<T: DeserializeOwned>(&self, kind: &str, object: &ObjectMeta, mut patch: Value) -> Result<T> {
        patch["metadata"]["uid"] = json!(object.uid);
        parse(&self.call(Method::PATCH, &self.path_of(kind, object).await?, JSON, Some(&patch)).await?)
    }

    /// False if the object is still there, as a pod is until its containers have stopped.
    pub async fn delete(&self, kind: &str, object: &ObjectMeta) -> Result<bool> {
        let options = json!({"preconditions": {"uid": object.uid}});
        match self.call(Method::DELETE, &self.path_of(kind, object).await?, JSON, Some(&options)).await {
            Err(error) if is_absent(&error, kind) => Ok(true),
            reply => Ok(parse::<Object>(&reply?)?.metadata.deletion_timestamp.is_none()),
        }
    }

    /// The end of what a machine has written to its console.
    pub async fn console(&self, pod: &str) -> Result<String> {
        let path = self.path(PODS, &format!("/{pod}/log?container={NODE_CONTAINER}&tailLines=500")).await?;
        Ok(String::from_utf8_lossy(&self.call(Method::GET, &path, "*/*", None).await?).into_owned())
    }

    async fn pages<T: DeserializeOwned>(&self, path: &str, selector: &str, accept: &str) -> Result<Vec<T>> {
        let (mut all, mut next) = (Vec::new(), String::new());
        for _ in 0..MOST_PAGES {
            let pairs = [("limit", "500"), ("labelSelector", selector), ("continue", &next)];
            let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
            let page: Page<T> = parse(&self.call(Method::GET, &format!("{path}?{query}"), accept, None).await?)?;
            all.extend(page.items.into_iter().flatten());
            match page.metadata.continue_.filter(|token| !token.is_empty() && *token != next) {
                Some(token) => next = token,
                None => return Ok(all),
            }
        }
        Err(ErrorKind::Refused.with(format!("the host cluster gave more than {MOST_PAGES} pages")))
    }

    async fn path(&self, kind: &str, rest: &str) -> Result<String> {
        Ok(format!("/api/v1/namespaces/{}/{kind}{rest}", self.namespace().await?))
    }

    async fn path_of(&self, kind: &str, object: &ObjectMeta) -> Result<String> {
        // Without a name, the path would be that of the whole collection.
        let name = object.name.as_deref().filter(|name| !name.is_empty());
        let name = name.ok_or_else(|| ErrorKind::Refused.with("the host cluster listed an object with no name"))?;
        self.path(kind, &format!("/{name}")).await
    }

    async fn call(&self, method: Method, path: &str, accept: &str, body: Option<&Value>) -> Result<Bytes> {
        let Connection { client, token, .. } = self.connection().await?;
        let content_type = if method == Method::PATCH { "application/merge-patch+json" } else { JSON };
        let request = Request::builder().method(&method).uri(path);
        let request = request.header(header::ACCEPT, accept).header(header::CONTENT_TYPE, content_type);
        let request = request.body(body.map(Value::to_string).unwrap_or_default().into_bytes().into());
        let request = request.map_err(|error| ErrorKind::InvalidSpec.with(error.to_string()))?;
        self.line.admit(DEADLINE).map_err(|silence| unreachable(&silence))?;
        self.budget.take().await?;
        tracing::debug!(%method, path, "calling the host cluster");
        let exchange = async {
            let (head, body) = client.send(request).await?.into_parts();
            let body = Limited::new(body, REPLY_LIMIT).collect().await.map_err(anyhow::Error::from_boxed)?;
            anyhow::Ok((head.status, body.to_bytes()))
        };
        let outcome = self.line.within(DEADLINE, exchange).await.map_err(|silence| unreachable(&silence))?;
        let (status, body) = outcome.map_err(|error| unreachable(error.root_cause()))?;
        if status == StatusCode::TOO_MANY_REQUESTS {
            self.budget.pause(Duration::from_secs(1));
        }
        if status.is_success() {
            return Ok(body);
        }
        let resource = if path.contains(&format!("/{SECRETS}")) { SECRETS } else { "" };
        let told = Confidential::of(&method, resource, token.as_deref()).status(status, &body);
        Err(refusal(status, &body, &told.message))
    }

    async fn connection(&self) -> Result<&Connection> {
        let connect = async || {
            let config = match &self.kubeconfig {
                Some(kubeconfig) => kubernetes::config_from_secret(kubeconfig).await?,
                None => Config::incluster()?,
            };
            let namespace = self.namespace.clone().unwrap_or_else(|| config.default_namespace.clone());
            anyhow::ensure!(capstan_api::meta::is_dns_subdomain(&namespace), "its kubeconfig's namespace is malformed");
            let token = kubernetes::bearer_token(&config);
            Ok(Connection { client: kubernetes::client_builder(config)?.build(), namespace, token })
        };
        self.connection.get_or_try_init(connect).await.map_err(|error| invalid(error.to_string()))
    }
}

fn unreachable(cause: &dyn std::error::Error) -> Error {
    ErrorKind::Unreachable.with(format!("cannot reach the host cluster: {cause}"))
}

/// The error's code is the API server's reason. A 404's also says of what kind, since a proxy's 404 proves nothing.
fn refusal(code: StatusCode, body: &[u8], message: &str) -> Error {
    let status: Status = serde_json::from_slice(body).unwrap_or_default();
    let missing = status.details.and_then(|details| details.kind).filter(|_| code == StatusCode::NOT_FOUND);
    let kind = match code.as_u16() {
        401 => ErrorKind::InvalidCredentials,
        // Quotas and admission answer 403 too.
        403 if message.contains(" cannot ") => ErrorKind::Denied,
        409 => ErrorKind::Busy,
        422 => ErrorKind::InvalidSpec,
        429 => ErrorKind::Throttled,
        _ => ErrorKind::Refused,
    };
    let message =
        status.message.map_or_else(|| format!("the answer was {code}, and not from an API server"), |_| message.into());
    let reason = status.reason.unwrap_or_default();
    kind.with(format!("the host cluster: {message}"))
        .coded(missing.map_or(reason.clone(), |it| format!("{reason} {it}")))
}

pub fn is_absent(error: &Error, kind: &str) -> bool {
    error.has_code(&format!("NotFound {kind}"))
}

/// The parser's own message could quote a Secret.
fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T> {
    serde_json::from_slice(body).map_err(|_| ErrorKind::Refused.with("the host cluster's answer cannot be read"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Policy;

    #[test]
    fn only_the_api_servers_404_for_that_kind_means_gone() {
        let is_gone =
            |code, body: &str| is_absent(&refusal(StatusCode::from_u16(code).unwrap(), body.as_bytes(), ""), PODS);
        let of_kind = |kind| json!({"kind": "Status", "reason": "NotFound", "details": {"kind": kind}}).to_string();
        assert!(is_gone(404, &of_kind("pods")));
        assert!(!is_gone(404, &of_kind("clusters")));
        assert!(!is_gone(500, &of_kind("pods")));
        assert!(!is_gone(404, r#"{"kind": "Status", "reason": "NotFound", "details": {}}"#));
        assert!(!is_gone(404, "<h1>Not Found</h1>"));
    }

    async fn namespace(entries: &[(&str, &str)], allowed: Option<&str>) -> Result<String> {
        let credentials = &entries.iter().map(|(key, value)| (key.to_string(), value.as_bytes().to_vec())).collect();
        let policy = &Policy { pods_namespace: allowed.map(String::from), ..Policy::default() };
        let host =
            Host::new(&Context { cluster_id: "a", spec: &Default::default(), credentials, policy }, Some("team"))?;
        host.namespace().await.map(String::from)
    }

    #[tokio::test]
    async fn credentials_give_no_power_beyond_their_own() {
        let kubeconfig = |user| {
            format!(
                "current-context: c\ncontexts: [{{name: c, context: {{cluster: c, user: u}}}}]\n\
                 clusters: [{{name: c, cluster: {{server: 'http://127.0.0.1:1'}}}}]\nusers: [{{name: u, user: {user}}}]"
            )
        };
        assert_eq!(namespace(&[("kubeconfig", &kubeconfig("{token: a}"))], None).await.unwrap(), "team");
        for (entries, allowed, cause) in [
            (
                &[("kubeconfig", kubeconfig("{tokenFile: token}").as_str())][..],
                None,
                "may not run commands or name files",
            ),
            (&[("serviceAccount", "true")], None, "--allow-pods-service-account"),
            (&[("serviceAccount", "true")], Some("another"), "--allow-pods-service-account"),
            (&[("serviceAccount", "true"), ("kubeconfig", "")], Some("team"), "either"),
            (&[], Some("team"), "the key `kubeconfig` is missing"),
        ] {
            let error = namespace(entries, allowed).await.unwrap_err();
            assert!(error.kind == ErrorKind::InvalidCredentials && error.message.contains(cause), "{error}");
        }
    }
}
