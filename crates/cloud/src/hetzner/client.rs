//! Hetzner's REST conventions: pages, actions, error codes and the rate limit's headers.

use std::collections::HashMap;
use std::time::Duration;

use bytes::Bytes;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{Method, Request, Response};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::Id;
use super::labels::Labels;
use crate::budget::Rate;
use crate::transport::{Repeat, Transport};
use crate::{Credentials, Error, ErrorKind, Pace, Result, credentials, wait};

const URL: &str = "https://api.hetzner.cloud/v1";
/// No hour then has more than the 3600 calls that a project is allowed.
const RATE: Rate = Rate { per_hour: 3000, burst: 600 };
const MOST_PAGES: u32 = 200;
/// As many as the vendor's client asks about at once.
const ACTIONS_PER_CALL: usize = 25;
const CATALOGUE_LIFETIME: Duration = Duration::from_secs(60);

pub const NOT_FOUND: &str = "not_found";

/// A kind of thing that the API lists.
pub trait Resource: DeserializeOwned {
    /// Its key in a reply. With an `s`, it is its path and the key of a list.
    const NAME: &str;
}

pub struct Client {
    transport: Transport,
    authorization: String,
    catalogue: Mutex<HashMap<String, (Instant, Vec<Value>)>>,
}

/// Work that goes on after the reply, and that can still fail.
#[derive(Clone, Deserialize)]
pub struct Action {
    id: Id,
    pub command: String,
    status: String,
    error: Option<Failure>,
}

#[derive(Clone, Deserialize)]
struct Failure {
    code: String,
    message: String,
}

impl Client {
    pub fn new(credentials: &Credentials) -> Result<Self> {
        let token = credentials::text(credentials, "token")?;
        let url = credentials::optional_text(credentials, "url")?.unwrap_or(URL);
        Ok(Self {
            transport: Transport::new(credentials, url, &[token], RATE)?,
            authorization: format!("Bearer {token}"),
            catalogue: Mutex::default(),
        })
    }

    pub fn pace(&self) -> Pace {
        self.transport.budget.pace()
    }

    pub async fn list<R: Resource>(&self, filters: &[(&str, &str)]) -> Result<Vec<R>> {
        self.pages(R::NAME, &query(filters)).await?.iter().map(|item| decode(R::NAME, item)).collect()
    }

    pub async fn labelled<R: Resource>(&self, selector: &str) -> Result<Vec<R>> {
        self.list(&[("label_selector", selector)]).await
    }

    /// Lists what seldom changes. Machines that start together share one answer, unless it is empty.
    pub async fn offered<R: Resource>(&self, filters: &[(&str, &str)]) -> Result<Vec<R>> {
        let query = query(filters);
        let (key, mut known) = (format!("{}?{query}", R::NAME), self.catalogue.lock().await);
        known.retain(|_, (read_at, items)| read_at.elapsed() < CATALOGUE_LIFETIME && !items.is_empty());
        if !known.contains_key(&key) {
            known.insert(key.clone(), (Instant::now(), self.pages(R::NAME, &query).await?));
        }
        known.get(&key).iter().flat_map(|(_, items)| items).map(|item| decode(R::NAME, item)).collect()
    }

    pub async fn get<R: Resource>(&self, id: Id) -> Result<Option<R>> {
        match self.call(Method::GET, &format!("/{}s/{id}", R::NAME), None).await {
            Err(error) if error.has_code(NOT_FOUND) => Ok(None),
            reply => decode(R::NAME, &reply?[R::NAME]).map(Some),
        }
    }

    /// Reads again what was there a moment ago.
    pub async fn reread<R: Resource>(&self, id: Id) -> Result<R> {
        self.get(id).await?.ok_or_else(|| ErrorKind::Refused.with(format!("the {} {id} has just gone", R::NAME)))
    }

    /// Returns as soon as the call is accepted.
    pub async fn begin<R: Resource>(&self, body: &Value) -> Result<(R, Vec<Action>)> {
        let reply = self.call(Method::POST, &format!("/{}s", R::NAME), Some(body)).await.map_err(|error| {
            let problem = format!("the project already has a {} named {}", R::NAME, body["name"]);
            if error.has_code("uniqueness_error") { ErrorKind::NameTaken.with(problem) } else { error }
        })?;
        Ok((decode(R::NAME, &reply[R::NAME])?, actions(&reply)?))
    }

    /// Returns the resource as it was when the call was accepted.
    pub async fn create<R: Resource>(&self, body: &Value) -> Result<R> {
        let (resource, actions) = self.begin(body).await?;
        self.finish(actions).await.map(|()| resource)
    }

    pub async fn begin_action<R: Resource>(&self, id: Id, action: &str, body: Option<&Value>) -> Result<Vec<Action>> {
        actions(&self.call(Method::POST, &format!("/{}s/{id}/actions/{action}", R::NAME), body).await?)
    }

    pub async fn act<R: Resource>(&self, id: Id, action: &str, body: &Value) -> Result<()> {
        self.finish(self.begin_action::<R>(id, action, Some(body).filter(|body| !body.is_null())).await?).await
    }

    /// Replaces all of a resource's labels.
    pub async fn relabel<R: Resource>(&self, id: Id, labels: &Labels) -> Result<()> {
        self.call(Method::PUT, &format!("/{}s/{id}", R::NAME), Some(&json!({"labels": labels}))).await.map(drop)
    }

    pub async fn rename<R: Resource>(&self, id: Id, name: &str) -> Result<()> {
        self.call(Method::PUT, &format!("/{}s/{id}", R::NAME), Some(&json!({"name": name}))).await.map(drop)
    }

    pub async fn delete<R: Resource>(&self, id: Id) -> Result<()> {
        match self.call(Method::DELETE, &format!("/{}s/{id}", R::NAME), None).await {
            Err(error) if error.has_code(NOT_FOUND) => Ok(()),
            reply => self.finish(actions(&reply?)?).await,
        }
    }

    pub async fn finish(&self, begun: Vec<Action>) -> Result<()> {
        for batch in begun.chunks(ACTIONS_PER_CALL) {
            self.finish_batch(batch).await?;
        }
        Ok(())
    }

    /// Takes one call for each look.
    async fn finish_batch(&self, begun: &[Action]) -> Result<()> {
        if have_succeeded(begun)? {
            return Ok(());
        }
        let ids: Vec<_> = begun.iter().map(|action| format!("id={}", action.id)).collect();
        let mut commands: Vec<_> = begun.iter().map(|action| action.command.as_str()).collect();
        commands.dedup();
        let path = format!("/actions?{}", ids.join("&"));
        // A look at once would nearly always be wasted.
        tokio::time::sleep(Duration::from_millis(100)).await;
        let look = || async {
            let seen = actions(&self.call(Method::GET, &path, None).await?)?;
            Ok((have_succeeded(&seen)? && seen.len() == ids.len()).then_some(()))
        };
        wait::until(&format!("Hetzner to finish {}", commands.join(" and ")), look).await
    }

    async fn pages(&self, name: &str, query: &str) -> Result<Vec<Value>> {
        let (mut items, key) = (Vec::new(), format!("{name}s"));
        for page in 1..=MOST_PAGES {
            let reply = self.call(Method::GET, &format!("/{key}?{query}&page={page}"), None).await?;
            items.extend(decode::<Vec<Value>>(&key, &reply[&key])?);
            if reply["meta"]["pagination"]["next_page"].is_null() {
                return Ok(items);
            }
        }
        Err(ErrorKind::Refused.with(format!("the list of {key} has more than {MOST_PAGES} pages")))
    }

    async fn call(&self, method: Method, path: &str, body: Option<&Value>) -> Result<Value> {
        let name = format!("{method} {}", path.split('?').next().unwrap_or(path));
        let repeat = if method == Method::POST { Repeat::Never } else { Repeat::Safe };
        let request = || {
            let request = Request::builder().method(&method).uri(self.transport.url(path));
            let request = request.header(AUTHORIZATION, &self.authorization).header(CONTENT_TYPE, "application/json");
            request.body(body.map(|body| Bytes::from(body.to_string())).unwrap_or_default())
        };
        self.transport.call(&name, repeat, request, |response| self.read(&response)).await
    }

    fn read(&self, response: &Response<Bytes>) -> Result<Value> {
        let remaining = response.headers().get("ratelimit-remaining");
        if let Some(remaining) = remaining.and_then(|value| value.to_str().ok()?.parse().ok()) {
            self.transport.budget.limit_to(remaining);
        }
        let (status, body) = (response.status(), serde_json::from_slice::<Value>(response.body()).unwrap_or_default());
        if status.is_success() {
            return Ok(body);
        }
        let Ok(failure) = Failure::deserialize(&body["error"]) else {
            return Err(kind_of(status.as_u16(), "").with(format!("the answer was {status}")));
        };
        let fields = body["error"]["details"]["fields"].as_array().into_iter().flatten();
        let reasons = fields.flat_map(|field| field["messages"].as_array()).flatten().filter_map(Value::as_str);
        let message = reasons.fold(failure.message, |message, reason| format!("{message}; {reason}"));
        Err(Failure { message, ..failure }.into_error(status.as_u16()))
    }
}

impl Failure {
    fn into_error(self, status: u16) -> Error {
        kind_of(status, &self.code).with(format!("{} ({})", self.message, self.code)).coded(self.code)
    }
}

fn kind_of(status: u16, code: &str) -> ErrorKind {
    match (status, code) {
        (_, "token_readonly" | "forbidden") => ErrorKind::Denied,
        (401, _) => ErrorKind::InvalidCredentials,
        (429, _) => ErrorKind::Throttled,
        (_, "locked" | "conflict") => ErrorKind::Busy,
        (_, "ip_not_available" | "no_subnet_available") => ErrorKind::NoFreeAddress,
        (500.., _) => ErrorKind::Unreachable,
        _ => ErrorKind::Refused,
    }
}

fn have_succeeded(actions: &[Action]) -> Result<bool> {
    match actions.iter().find(|action| action.status == "error") {
        Some(Action { command, error: Some(failure), .. }) => Err(failure.clone().into_error(0).during(command)),
        Some(Action { command, .. }) => Err(ErrorKind::Refused.with(format!("{command} failed"))),
        None => Ok(actions.iter().all(|action| action.status == "success")),
    }
}

fn actions(reply: &Value) -> Result<Vec<Action>> {
    let lists = ["actions", "next_actions"].into_iter().filter_map(|key| reply[key].as_array()).flatten();
    let all = Some(&reply["action"]).filter(|action| !action.is_null()).into_iter().chain(lists);
    all.map(|action| decode("action", action)).collect()
}

fn query(filters: &[(&str, &str)]) -> String {
    form_urlencoded::Serializer::new(String::new()).extend_pairs(filters).append_pair("per_page", "50").finish()
}

fn decode<T: DeserializeOwned>(name: &str, value: &Value) -> Result<T> {
    T::deserialize(value).map_err(|error| ErrorKind::Refused.with(format!("the reply has no readable {name}: {error}")))
}

/// Takes an error with this code to mean that the work was already done.
pub fn unless(code: &str, outcome: Result<()>) -> Result<()> {
    outcome.or_else(|error| if error.has_code(code) { Ok(()) } else { Err(error) })
}
