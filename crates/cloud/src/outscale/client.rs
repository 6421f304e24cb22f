//! The wire: actions, their errors and their pages.

use bytes::Bytes;
use http::header::USER_AGENT;
use http::{HeaderValue, Response};
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::model::Resource;
use super::signature::Signer;
use crate::budget::Rate;
use crate::credentials::{invalid, optional_text, text};
use crate::transport::{Repeat, Transport};
use crate::{Credentials, Error, ErrorKind, Result};

/// The vendor's own clients keep to five calls a second.
const RATE: Rate = Rate { per_hour: 18_000, burst: 100 };
/// A VM is listed with its user data, so a page of them can be large.
const PAGE_SIZE: usize = 200;
/// The cloud takes a minute or two to let go of the group, subnet or internet service that something deleted had used.
const STILL_IN_USE: [u32; 4] = [9085, 9095, 1005, 1018];
const MOST_PAGES: usize = 500;
/// The keys are good, and a policy or an API access rule forbids the call.
const NOT_ALLOWED: [u32; 2] = [4, 5];

pub struct Client {
    pub transport: Transport,
    signer: Signer,
    /// Of the ELB-compatible API.
    lbu_url: Option<String>,
}

impl Client {
    pub fn new(credentials: &Credentials) -> Result<Self> {
        let [access_key, secret_key, region] = ["access-key", "secret-key", "region"].map(|key| text(credentials, key));
        let signer = Signer { access_key: access_key?.into(), secret_key: secret_key?.into(), region: region?.into() };
        let region = &signer.region;
        if !region.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-') {
            return Err(invalid("the key `region` must hold a region, such as eu-west-2"));
        }
        // Whoever names another endpoint never means the public one for the second API.
        let (url, lbu_url) = match optional_text(credentials, "url")? {
            Some(url) => (url.to_owned(), None),
            None => (
                format!("https://api.{region}.outscale.com/api/v1"),
                Some(format!("https://lbu.{region}.outscale.com/")),
            ),
        };
        let lbu_url = optional_text(credentials, "lbu-url")?.map(str::to_owned).or(lbu_url);
        let transport = Transport::new(credentials, &url, &[&signer.access_key, &signer.secret_key], RATE)?;
        Ok(Self { transport, signer, lbu_url })
    }

    pub fn region(&self) -> &str {
        &self.signer.region
    }

    pub async fn call(&self, action: &str, body: Value) -> Result<Value> {
        self.traced(action, &body, None).await
    }

    /// The call can be found again in the account's API log by this user agent.
    pub async fn traced(&self, action: &str, body: &Value, agent: Option<&str>) -> Result<Value> {
        let makes_something = action != "CreateTags" && (action.starts_with("Create") || action.starts_with("Link"));
        let repeat = if makes_something && body["ClientToken"].is_null() { Repeat::Never } else { Repeat::Safe };
        let (url, body) = (self.transport.url(&format!("/{action}")), body.to_string());
        let request = || {
            let mut request = self.signer.post("oapi", &url, "application/json", &body, Timestamp::now())?;
            if let Some(agent) = agent {
                request.headers_mut().insert(USER_AGENT, HeaderValue::try_from(agent)?);
            }
            anyhow::Ok(request)
        };
        self.transport.call(action, repeat, request, |response| read_reply(&response)).await
    }

    pub async fn create<T: Resource>(&self, body: Value) -> Result<T> {
        field(&self.call(&format!("Create{}", T::NAME), body).await?, T::NAME)
    }

    /// Makes a call that removes something. That it is gone already is no error.
    pub async fn remove(&self, action: &str, body: Value) -> Result<()> {
        match self.call(action, body).await {
            Err(error) if !is_not_found(&error) => Err(error),
            _ => Ok(()),
        }
    }

    pub async fn delete<T: Resource>(&self, resource: &T) -> Result<()> {
        self.remove(&format!("Delete{}", T::NAME), json!({format!("{}Id", T::NAME): resource.id()})).await
    }

    /// Everything of a kind that matches `filters`, less what is listed for a while after its end.
    pub async fn list<T: Resource>(&self, filters: Value) -> Result<Vec<T>> {
        let mut found = self.list_all::<T>(filters, None).await?;
        found.retain(T::exists);
        Ok(found)
    }

    pub async fn list_all<T: Resource>(&self, filters: Value, agent: Option<&str>) -> Result<Vec<T>> {
        self.pages(&format!("Read{}s", T::NAME), &format!("{}s", T::NAME), filters, agent).await
    }

    pub async fn log<T: DeserializeOwned>(&self, filters: Value) -> Result<Vec<T>> {
        self.pages("ReadApiLogs", "Logs", filters, None).await
    }

    pub async fn pages<T: DeserializeOwned>(
        &self,
        action: &str,
        key: &str,
        filters: Value,
        agent: Option<&str>,
    ) -> Result<Vec<T>> {
        let (mut found, mut body) = (Vec::new(), json!({"Filters": filters}));
        if key != "LoadBalancers" {
            body["ResultsPerPage"] = PAGE_SIZE.into();
        }
        for _ in 0..MOST_PAGES {
            let reply = self.traced(action, &body, agent).await?;
            found.extend(field::<Vec<T>>(&reply, key)?);
            match reply["NextPageToken"].as_str() {
                None | Some("") => return Ok(found),
                Some(token) => body["NextPageToken"] = token.into(),
            }
        }
        Err(ErrorKind::Refused.with(format!("{action} gave over {MOST_PAGES} pages")))
    }

    pub fn has_elb(&self) -> bool {
        self.lbu_url.is_some()
    }

    /// Makes a call to the ELB-compatible API. Its reply is XML, of which only an error's code is read.
    pub async fn elb(&self, action: &str, balancer: &str, fields: &[(&str, &str)]) -> Result<()> {
        let url = self
            .lbu_url
            .as_ref()
            .ok_or_else(|| ErrorKind::Unsupported.with("the Secret has `url` but no `lbu-url`"))?;
        let head = [("Action", action), ("Version", "2012-06-01"), ("LoadBalancerName", balancer)];
        let body = form_urlencoded::Serializer::new(String::new()).extend_pairs(head.iter().chain(fields)).finish();
        let form = "application/x-www-form-urlencoded";
        let request = || self.signer.post("elasticloadbalancing", url, form, &body, Timestamp::now());
        let read = |response: Response<Bytes>| {
            let (status, text) = (response.status(), String::from_utf8_lossy(response.body()));
            let code =
                text.split_once("<Code>").and_then(|(_, rest)| rest.split_once('<')).map_or("", |(code, _)| code);
            let kind = match kind_of(status.as_u16()) {
                // The main API has just taken the keys. Nor must an annotation be able to rest the whole account.
                ErrorKind::InvalidCredentials => ErrorKind::Denied,
                kind => kind,
            };
            let error = || kind.with(format!("{status} {code:.100}")).coded(code);
            if status.is_success() { Ok(()) } else { Err(error()) }
        };
        self.transport.call(action, Repeat::Safe, request, read).await
    }
}

/// A part of a reply. One that is missing is an error, never an empty list, since that would mean "gone".
pub fn field<T: DeserializeOwned>(reply: &Value, key: &str) -> Result<T> {
    T::deserialize(&reply[key]).map_err(|_| ErrorKind::Refused.with(format!("OUTSCALE's reply has no readable {key}")))
}

fn is_not_found(error: &Error) -> bool {
    let code = error.code.as_ref().and_then(|code| code.parse().ok());
    error.kind == ErrorKind::Refused && matches!(code, Some(5000..6000 | 9053))
}

fn kind_of(status: u16) -> ErrorKind {
    match status {
        401 | 403 => ErrorKind::InvalidCredentials,
        429 | 503 => ErrorKind::Throttled,
        500.. => ErrorKind::Unreachable,
        _ => ErrorKind::Refused,
    }
}

fn read_reply(response: &Response<Bytes>) -> Result<Value> {
    let (status, body) = (response.status(), serde_json::from_slice::<Value>(response.body()).unwrap_or_default());
    if status.is_success() {
        return Some(body).filter(Value::is_object).ok_or_else(|| ErrorKind::Unreachable.with("the reply is not JSON"));
    }
    let [code, type_, details] =
        ["Code", "Type", "Details"].map(|key| body["Errors"][0][key].as_str().unwrap_or_default());
    let kind = match (kind_of(status.as_u16()), code.parse()) {
        (ErrorKind::InvalidCredentials, Ok(code)) if NOT_ALLOWED.contains(&code) => ErrorKind::Denied,
        (ErrorKind::Refused, Ok(6000..7000 | 9002)) => ErrorKind::Busy,
        (ErrorKind::Refused | ErrorKind::Unreachable, Ok(code)) if STILL_IN_USE.contains(&code) => ErrorKind::Pending,
        (ErrorKind::Refused, Ok(5023)) => ErrorKind::ImageUnavailable,
        (ErrorKind::Refused, Ok(5024)) => ErrorKind::TypeUnavailable,
        (kind, _) => kind,
    };
    let message = format!("OUTSCALE answered {status}: {code:.10} {type_:.60} {details:.300}");
    let mut message = message.trim_end_matches([' ', ':']).to_owned();
    if kind == ErrorKind::Pending {
        message +=
            ". It is still in use. If that lasts more than a few minutes, look for something of yours in the Net";
    }
    Err(kind.with(message).coded(code))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn error(status: u16, body: &'static str) -> Error {
        read_reply(&Response::builder().status(status).body(body.into()).unwrap()).unwrap_err()
    }

    #[test]
    fn only_the_apis_own_code_means_not_found() {
        let missing = r#"{"Errors": [{"Code": "5063", "Type": "InvalidResource", "Details": ""}]}"#;
        assert_eq!(error(400, missing).message, "OUTSCALE answered 400 Bad Request: 5063 InvalidResource");
        assert!(is_not_found(&error(400, missing)));
        for (status, body) in [(500, missing), (401, missing), (404, "<html>"), (200, "<html>")] {
            assert!(!is_not_found(&error(status, body)), "{status}");
        }
        assert!(field::<Vec<Value>>(&json!({}), "Vms").is_err());
    }

    #[test]
    fn a_private_endpoint_never_falls_back_to_the_public_one() {
        let keys = [("access-key", "a"), ("secret-key", "b"), ("region", "eu-west-2"), ("url", "http://127.0.0.1:1")];
        assert!(!Client::new(&keys.map(|(key, value)| (key.into(), value.into())).into()).unwrap().has_elb());
    }
}
