//! CloudStack's wire format: envelopes, errors, pages and jobs.

use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;
use capstan_api::infrastructure::CloudStackRef;
use http::header::CONTENT_TYPE;
use http::{Request, Response};
use jiff::Timestamp;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use tokio::sync::OnceCell;

use super::call::{Call, Keys};
use super::model::{Named, lenient, the_one};
use crate::budget::Rate;
use crate::transport::{Repeat, Transport};
use crate::{Credentials, Error, ErrorKind, Pace, Result, credentials, wait};

/// Within the 25 calls a second that CloudStack allows by default once its limit is switched on.
const RATE: Rate = Rate { per_hour: 36_000, burst: 15 };
/// The default cap. Where an operator has lowered it, the error says to what.
const PAGE_SIZE: usize = 500;
const MOST_PAGES: usize = 1000;
const LONGEST_ERROR: usize = 500;

pub const BAD_PARAMETER: &str = "431";

pub struct Client {
    transport: Transport,
    keys: Keys,
    project: Option<CloudStackRef>,
    project_id: OnceCell<String>,
    page_size: AtomicUsize,
}

/// What an asynchronous call answers at once.
#[derive(Deserialize)]
pub struct Started {
    pub jobid: String,
    /// What it is making, if anything.
    #[serde(default)]
    pub id: String,
}

#[derive(Deserialize)]
struct Job {
    #[serde(default, deserialize_with = "lenient")]
    jobstatus: Option<u8>,
    #[serde(default)]
    jobresult: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Failure {
    #[serde(deserialize_with = "lenient")]
    errorcode: Option<u16>,
    errortext: String,
}

impl Client {
    pub fn new(credentials: &Credentials, project: Option<CloudStackRef>) -> Result<Self> {
        // The second spellings are those of the vendor's own provider, whose Secrets then work as they are.
        let either =
            |key, other| credentials::text(credentials, if credentials.contains_key(other) { other } else { key });
        let secret = credentials::text(credentials, "secret-key")?.to_owned();
        let keys = Keys { api: either("access-key", "api-key")?.to_owned(), secret };
        let transport = Transport::new(credentials, either("url", "api-url")?, &[&keys.api, &keys.secret], RATE)?;
        Ok(Self { transport, keys, project, project_id: OnceCell::new(), page_size: PAGE_SIZE.into() })
    }

    pub fn pace(&self) -> Pace {
        self.transport.budget.pace()
    }

    /// A synchronous call that answers with one object.
    pub async fn get<T: DeserializeOwned>(&self, call: Call) -> Result<T> {
        let command = call.command;
        decode(command, inner(self.send(&self.scoped(call).await?).await?))
    }

    /// A synchronous call whose answer says only that it worked.
    pub async fn tell(&self, call: Call) -> Result<()> {
        self.send(&call).await.map(drop)
    }

    pub async fn list<T: DeserializeOwned>(&self, call: Call) -> Result<Vec<T>> {
        self.pages(self.scoped(call).await?).await
    }

    /// For a list command that takes no page.
    pub async fn unpaged<T: DeserializeOwned>(&self, call: Call) -> Result<Vec<T>> {
        decode(call.command, Value::Array(listed(self.send(&call).await?)))
    }

    /// An ID that never existed is an error to CloudStack, and so is an unknown project, which must stay one.
    pub async fn list_by_id<T: DeserializeOwned>(&self, call: Call, id: &str) -> Result<Vec<T>> {
        or_none(self.pages(self.scoped(call).await?.with("id", id)).await)
    }

    pub async fn start(&self, call: Call) -> Result<Started> {
        let command = call.command;
        decode(command, Value::Object(self.send(&self.scoped(call).await?).await?))
    }

    /// An asynchronous call, to its end.
    pub async fn run(&self, call: Call) -> Result<()> {
        self.make::<Value>(call).await.map(drop)
    }

    /// An asynchronous call, and the object that it made.
    pub async fn make<T: DeserializeOwned>(&self, call: Call) -> Result<T> {
        let command = call.command;
        let job = self.start(call).await?.jobid;
        decode(command, wait::until(&format!("CloudStack to finish {command}"), || self.outcome(command, &job)).await?)
    }

    /// `None` while the job runs.
    pub async fn outcome(&self, command: &str, job: &str) -> Result<Option<Value>> {
        let reply = self.send(&Call::new("queryAsyncJobResult").with("jobid", job)).await?;
        let job: Job = decode(command, Value::Object(reply))?;
        match (job.jobstatus, job.jobresult) {
            (Some(0), _) => Ok(None),
            (Some(1), Value::Object(result)) if result.get("success") != Some(&false.into()) => Ok(Some(inner(result))),
            (_, result) => Err(self.failure(ErrorKind::Refused, 530, result).during(command)),
        }
    }

    /// `None` if the account itself owns everything.
    pub async fn project_id(&self) -> Result<Option<&String>> {
        let Some(project) = &self.project else { return Ok(None) };
        let look_up = async {
            let call = Call::new("listProjects").with("listall", true).maybe("id", project.id.as_ref());
            let projects: Vec<Named> = or_none(self.pages(call.maybe("name", project.name.as_ref())).await)?;
            the_one(projects, |it| it, project, "project", ErrorKind::InvalidSpec).map(|project| project.id)
        };
        self.project_id.get_or_try_init(|| look_up).await.map(Some)
    }

    async fn scoped(&self, call: Call) -> Result<Call> {
        let project = if call.takes_project { self.project_id().await? } else { None };
        Ok(call.maybe("projectid", project))
    }

    async fn pages<T: DeserializeOwned>(&self, call: Call) -> Result<Vec<T>> {
        let size = self.page_size.load(Ordering::Relaxed);
        let listing = match self.pages_of(&call, size).await {
            Err(error) if error.has_code(BAD_PARAMETER) && error.message.contains("max allowed page size") => {
                let cap = error.message.split_whitespace().find_map(|word| word.parse().ok());
                let cap = cap.filter(|cap| *cap > 0).ok_or(error)?;
                self.page_size.store(cap, Ordering::Relaxed);
                self.pages_of(&call, cap).await
            }
            listing => listing,
        };
        decode(call.command, Value::Array(listing?))
    }

    /// Some commands count only the page at hand, and some give everything on each page, so `count` is not used.
    async fn pages_of(&self, call: &Call, size: usize) -> Result<Vec<Value>> {
        let mut items = Vec::new();
        for page in 1..=MOST_PAGES {
            let reply = self.send(&call.clone().with("page", page).with("pagesize", size)).await?;
            let page = Some(listed(reply)).filter(|page| *page != items).unwrap_or_default();
            let is_last = page.len() != size;
            items.extend(page);
            if is_last {
                return Ok(items);
            }
        }
        Err(ErrorKind::Refused.with(format!("{} gave more than {MOST_PAGES} pages", call.command)))
    }

    async fn send(&self, call: &Call) -> Result<Map<String, Value>> {
        let request = || {
            let request = Request::post(self.transport.endpoint());
            let request = request.header(CONTENT_TYPE, "application/x-www-form-urlencoded; charset=UTF-8");
            request.body(call.signed(&self.keys, Timestamp::now()).into())
        };
        let repeat = if call.is_read() { Repeat::Safe } else { Repeat::Never };
        self.transport.call(call.command, repeat, request, |response| self.read(call, &response)).await
    }

    fn read(&self, call: &Call, response: &Response<Bytes>) -> Result<Map<String, Value>> {
        let envelope: Map<String, Value> = serde_json::from_slice(response.body()).unwrap_or_default();
        let content = envelope.into_iter().find(|(key, _)| key.ends_with("response")).map(|(_, content)| content);
        let status = response.status().as_u16();
        let kind = match status {
            401 => ErrorKind::InvalidCredentials,
            429 => ErrorKind::Throttled,
            500..=504 => ErrorKind::Unreachable,
            530 if call.is_read() => ErrorKind::Unreachable,
            _ => ErrorKind::Refused,
        };
        match content {
            Some(Value::Object(content)) if status == 200 && !content.contains_key("errorcode") => Ok(content),
            Some(content) => Err(self.failure(kind, status, content)),
            // A proxy's page must not be taken for an empty list.
            None => Err(kind.with(format!("the answer, with status {status}, is not CloudStack's; check the url"))),
        }
    }

    fn failure(&self, kind: ErrorKind, status: u16, content: Value) -> Error {
        let Failure { errorcode, errortext } = serde_json::from_value(content).unwrap_or_default();
        let text: String = errortext.replace(&self.keys.api, "<key>").chars().take(LONGEST_ERROR).collect();
        let code = errorcode.unwrap_or(status);
        // Releases differ in the code with which a role's refusal comes.
        let is_denied = code == 432 || code == 401 && text.contains("not available");
        let kind = if is_denied { ErrorKind::Denied } else { kind };
        kind.with(format!("{text} (error {code})")).coded(code)
    }
}

fn or_none<T>(listing: Result<Vec<T>>) -> Result<Vec<T>> {
    match listing {
        Err(error) if error.has_code(BAD_PARAMETER) && error.message.contains("parameter id value") => Ok(Vec::new()),
        listing => listing,
    }
}

/// The list within a reply, whatever its key. An empty one is left out.
fn listed(reply: Map<String, Value>) -> Vec<Value> {
    let list = |value| if let Value::Array(items) = value { Some(items) } else { None };
    reply.into_values().find_map(list).unwrap_or_default()
}

/// The object within a result, whatever its key.
fn inner(result: Map<String, Value>) -> Value {
    result.into_iter().map(|(_, value)| value).find(Value::is_object).unwrap_or_default()
}

fn decode<T: DeserializeOwned>(command: &str, value: Value) -> Result<T> {
    serde_json::from_value(value)
        .map_err(|error| ErrorKind::Refused.with(format!("{command}: unreadable reply: {error}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(status: u16, body: &'static str) -> Result<Map<String, Value>> {
        let credentials = [("api-url", "http://127.0.0.1:1"), ("api-key", "k3y"), ("secret-key", "s")];
        let client = Client::new(&credentials.map(|(key, value)| (key.into(), value.into())).into(), None).unwrap();
        client.read(&Call::new("listZones"), &Response::builder().status(status).body(body.into()).unwrap())
    }

    #[test]
    fn only_cloudstacks_own_answer_is_an_empty_list() {
        assert!(read(200, r#"{"listzonesresponse": {}}"#).unwrap().is_empty());
        for body in ["", "{}", "<html>", r#"{"status": {}}"#, r#"{"errorresponse": {"errorcode": "530"}}"#] {
            assert!(read(200, body).is_err(), "{body}");
        }
    }

    #[test]
    fn an_error_keeps_its_code_and_loses_the_key() {
        let error = read(401, r#"{"xresponse": {"errorcode": 401, "errortext": "no user has k3y"}}"#).unwrap_err();
        assert_eq!(error, ErrorKind::InvalidCredentials.with("no user has <key> (error 401)").coded(401));
    }

    #[test]
    fn an_unknown_project_is_not_a_missing_resource() {
        let unknown = |name| ErrorKind::Refused.with(format!("Invalid parameter {name} value=1 due to")).coded(431);
        assert_eq!(or_none::<u8>(Err(unknown("id"))), Ok(Vec::new()));
        assert!(or_none::<u8>(Err(unknown("projectid"))).is_err());
    }
}
