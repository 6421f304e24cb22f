//! Nets, internet services and public IPs, which take no name, token or tag when they are made.
//!
//! A crash between making one and tagging it would lose it. So the call that makes it carries a note in its
//! user agent, which the account's API log keeps: which untagged resources of its kind were there before. If the log later shows that the
//! call succeeded and that no tagging followed, then an untagged resource that is not in the note is ours, provided
//! that there is only one. In any doubt nothing is taken: a leak is cheaper than somebody else's address.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::MutexGuard;
use tokio::time::Instant;

use super::Outscale;
use super::client::field;
use super::model::{InternetService, Net, PublicIp, Resource, Subnet, Tags};
use super::tags::LAN_GROUPS;
use crate::names::digest;
use crate::{ErrorKind, Result};

/// How long a call may take to reach the log. After that, the log is taken as it is.
const LOG_DELAY: Duration = Duration::from_secs(180);
/// More would make the note too long for a header.
const MOST_LISTED: usize = 100;

/// A moment after every call whose outcome is unknown. Once the log shows a call that names it, it shows those too.
pub struct Horizon {
    name: String,
    since: Instant,
    is_logged: bool,
}

impl Horizon {
    pub fn now() -> Self {
        Self { name: Timestamp::now().as_nanosecond().to_string(), since: Instant::now(), is_logged: false }
    }
}

#[derive(Deserialize, Default)]
#[serde(rename_all = "PascalCase", default)]
struct Entry {
    query_call_name: String,
    query_date: String,
    query_user_agent: String,
    response_status_code: u16,
}

impl Entry {
    /// `None` too if the log has cut the note short.
    fn noted(&self, key: &str) -> Option<&str> {
        Some(self.query_user_agent.split_once(&format!("{key}=("))?.1.split_once(')')?.0)
    }

    fn is_successful(&self) -> bool {
        self.response_status_code == 200
    }
}

/// The search for a cluster's resource. While it lasts no other runs, so that ours cannot be mistaken for each other.
pub struct Search<'a, T> {
    cloud: &'a Outscale,
    /// What each of its calls' user agent begins with.
    product: String,
    tags: Tags,
    horizon: MutexGuard<'a, Horizon>,
    /// The request that would make the resource.
    body: Value,
    untagged: Vec<String>,
    /// By now it is tagged, even if an interrupted attempt had left it untagged.
    pub found: Option<T>,
}

impl<T: Resource> Search<'_, T> {
    pub async fn or_create(mut self) -> Result<T> {
        if let Some(found) = self.found.take() {
            return Ok(found);
        }
        // Unless this runs to its end, the next search must wait for the log to show what happened.
        let settled = std::mem::replace(&mut *self.horizon, Horizon::now());
        let mut note = format!("attempt=({})", self.horizon.name);
        if self.untagged.len() <= MOST_LISTED {
            let short: Vec<_> = self.untagged.iter().map(|id| shorten(id)).collect();
            note += &format!(" before=({})", short.join(" "));
        }
        let agent = self.agent(&note);
        let reply = self.cloud.client.traced(&format!("Create{}", T::NAME), &self.body, Some(&agent)).await?;
        let resource = field(&reply, T::NAME)?;
        self.tag(&resource, &self.horizon.name).await?;
        *self.horizon = settled;
        Ok(resource)
    }

    fn agent(&self, note: &str) -> String {
        format!("{} {note}", self.product)
    }

    fn horizon_agent(&self) -> String {
        self.agent(&format!("horizon=({})", self.horizon.name))
    }

    fn tagging_agent(&self, attempt: &str) -> String {
        self.agent(&format!("tagging=({attempt})"))
    }

    async fn tag(&self, resource: &T, attempt: &str) -> Result<()> {
        let body = json!({"ResourceIds": [resource.id()], "Tags": self.tags});
        self.cloud.client.traced("CreateTags", &body, Some(&self.tagging_agent(attempt))).await.map(drop)
    }

    async fn calls_by(&self, agent: String) -> Result<Vec<Entry>> {
        self.cloud.client.log(json!({"QueryUserAgents": [agent]})).await
    }

    async fn await_log(&mut self) -> Result<()> {
        if !self.horizon.is_logged && self.horizon.since.elapsed() < LOG_DELAY {
            self.horizon.is_logged = !self.calls_by(self.horizon_agent()).await?.is_empty();
            if !self.horizon.is_logged {
                let problem = "Waiting for the API log to show whether an untagged resource is ours";
                return Err(ErrorKind::Pending.with(problem));
            }
        }
        Ok(())
    }

    /// The last attempt, if it made a resource and never tagged it, with the one among `idle` that this must be.
    async fn lost_among<'b>(&mut self, idle: &[&'b T]) -> Result<Option<(String, &'b T)>> {
        self.await_log().await?;
        let actions = ["Create", "Delete"].map(|verb| format!("{verb}{}", T::NAME));
        let mut log = self.cloud.client.log::<Entry>(json!({"QueryCallNames": actions})).await?;
        log.retain(Entry::is_successful);
        let (ours, others): (Vec<_>, Vec<_>) =
            log.iter().partition(|it| it.query_user_agent.starts_with(&self.product));
        let Some(last) = ours.into_iter().max_by_key(|entry| &entry.query_date) else { return Ok(None) };
        let Some(attempt) = last.noted("attempt") else { return Ok(None) };

        let has_followed =
            |action: &String| others.iter().any(|it| it.query_call_name == *action && it.query_date >= last.query_date);
        let may_be_replaced = actions.iter().all(has_followed);
        if may_be_replaced || self.calls_by(self.tagging_agent(attempt)).await?.iter().any(Entry::is_successful) {
            return Ok(None);
        }
        let id = only_newcomer(last, &Vec::from_iter(idle.iter().map(|resource| resource.id())));
        Ok(idle.iter().find(|resource| Some(resource.id()) == id).map(|resource| (attempt.to_owned(), *resource)))
    }
}

impl Outscale {
    pub(super) async fn search_net(&self) -> Result<Search<'_, Net>> {
        let (subnets, range) = (self.client.list::<Subnet>(json!({})).await?, self.settings.cidr());
        let is_idle = |net: &Net| net.ip_range == range && subnets.iter().all(|subnet| subnet.net_id != net.id);
        // It is there before any subnet, which is when the cloud reads it.
        let tags = self.tags_for("net").with(LAN_GROUPS, "true");
        self.search("net", tags, json!({"IpRange": range}), is_idle).await
    }

    pub(super) async fn search_gateway(&self) -> Result<Search<'_, InternetService>> {
        let purpose = "internet-service";
        self.search(purpose, self.tags_for(purpose), json!({}), |it: &InternetService| it.net_id.is_empty()).await
    }

    pub(super) async fn search_ip(&self, purpose: &str) -> Result<Search<'_, PublicIp>> {
        self.search(purpose, self.tags_for(purpose), json!({}), |ip: &PublicIp| ip.link_public_ip_id.is_empty()).await
    }

    async fn search<T: Resource>(
        &self,
        purpose: &str,
        tags: Tags,
        body: Value,
        is_idle: impl Fn(&T) -> bool,
    ) -> Result<Search<'_, T>> {
        let horizon = self.horizon.lock().await;
        let product = format!("capstan-allocation/{:.32}", digest(&format!("{}/{purpose}", self.id)));
        let mut search = Search { cloud: self, product, tags, horizon, body, untagged: Vec::new(), found: None };
        let all = self.client.list_all::<T>(json!({}), Some(&search.horizon_agent())).await?;
        let (untagged, tagged): (Vec<_>, Vec<_>) = all.into_iter().partition(|resource| resource.tags().is_empty());
        search.found = tagged.into_iter().find(|resource| self.serves(resource, purpose));
        search.untagged = untagged.iter().map(|resource| resource.id().to_owned()).collect();

        let idle: Vec<_> = untagged.iter().filter(|resource| is_idle(resource)).collect();
        if search.found.is_some() || idle.is_empty() {
            return Ok(search);
        }
        match search.lost_among(&idle).await {
            Ok(Some((attempt, resource))) => {
                search.tag(resource, &attempt).await?;
                search.found = Some(resource.clone());
            }
            Ok(None) => {}
            Err(error) if matches!(error.kind, ErrorKind::Denied | ErrorKind::Refused) => {
                tracing::warn!(cluster = self.id, %error, "cannot look for what an interrupted call may have left");
            }
            Err(error) => return Err(error),
        }
        Ok(search)
    }
}

/// An ID without the prefix that all of its kind have.
fn shorten(id: &str) -> &str {
    id.rsplit('-').next().unwrap_or(id)
}

/// The one among `idle` that was not there before `creation`.
fn only_newcomer<'a>(creation: &Entry, idle: &[&'a str]) -> Option<&'a str> {
    let before = BTreeSet::from_iter(creation.noted("before")?.split(' '));
    match idle.iter().filter(|id| !before.contains(shorten(id))).collect::<Vec<_>>()[..] {
        [] => None,
        [id] => Some(id),
        ref several => {
            tracing::warn!(?several, "an interrupted call made one of these, which is left behind");
            None
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_resource_is_taken_only_if_a_whole_note_leaves_no_other() {
        let found = |agent: &str, idle: &[&'static str]| {
            only_newcomer(&Entry { query_user_agent: agent.to_owned(), ..Entry::default() }, idle)
        };
        let whole = "capstan-allocation/a attempt=(1) before=(01 02)";
        assert_eq!(found(whole, &["vpc-01", "vpc-03"]), Some("vpc-03"));
        assert_eq!(found(whole, &["vpc-01"]), None);
        assert_eq!(found(whole, &["vpc-03", "vpc-04"]), None);
        assert_eq!(found("capstan-allocation/a attempt=(1)", &["vpc-03"]), None);
        assert_eq!(found("capstan-allocation/a attempt=(1) before=(01", &["vpc-02"]), None);
    }
}
