//! Nets, internet services and public IPs, which take no name, token or tag when they are made.
//!
//! A crash between making one and tagging it would lose it. So the call that makes it carries a note, which the
//! account's API log keeps: which untagged resources of its kind were there before. If the log later shows that the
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
use super::client::{Trace, field};
use super::model::{InternetService, Net, PublicIp, Resource, Subnet};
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
    query_header_raw: String,
    response_status_code: u16,
}

impl Entry {
    fn noted(&self, key: &str) -> Option<&str> {
        Some(self.query_header_raw.split_once(&format!("{key}=("))?.1.split_once(')')?.0)
    }

    fn is_successful(&self, action: &str) -> bool {
        self.query_call_name == action && self.response_status_code == 200
    }
}

/// The search for a cluster's resource. While it lasts no other runs, so that ours cannot be mistaken for each other.
pub struct Search<'a, T> {
    cloud: &'a Outscale,
    purpose: String,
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
            note += &format!(" before=({})", self.untagged.join(" "));
        }
        let reply =
            self.cloud.client.traced(&format!("Create{}", T::NAME), &self.body, Some(&self.trace(note))).await?;
        let resource = field(&reply, T::NAME)?;
        self.tag(&resource, &self.horizon.name).await?;
        *self.horizon = settled;
        Ok(resource)
    }

    fn trace(&self, note: String) -> Trace {
        Trace {
            agent: format!("capstan-allocation/{:.32}", digest(&format!("{}/{}", self.cloud.id, self.purpose))),
            note,
        }
    }

    async fn tag(&self, resource: &T, attempt: &str) -> Result<()> {
        let body = json!({"ResourceIds": [resource.id()], "Tags": self.cloud.tags_for(&self.purpose)});
        self.cloud.client.traced("CreateTags", &body, Some(&self.trace(format!("attempt=({attempt})")))).await.map(drop)
    }
}

impl Outscale {
    pub(super) async fn search_net(&self) -> Result<Search<'_, Net>> {
        let (subnets, range) = (self.client.list::<Subnet>(json!({})).await?, self.settings.cidr());
        let is_idle = |net: &Net| net.ip_range == range && subnets.iter().all(|subnet| subnet.net_id != net.id);
        self.search("net", json!({"IpRange": range}), is_idle).await
    }

    pub(super) async fn search_gateway(&self) -> Result<Search<'_, InternetService>> {
        self.search("internet-service", json!({}), |gateway: &InternetService| gateway.net_id.is_empty()).await
    }

    pub(super) async fn search_ip(&self, purpose: &str) -> Result<Search<'_, PublicIp>> {
        self.search(purpose, json!({}), |ip: &PublicIp| ip.link_public_ip_id.is_empty()).await
    }

    async fn search<T: Resource>(
        &self,
        purpose: &str,
        body: Value,
        is_idle: impl Fn(&T) -> bool,
    ) -> Result<Search<'_, T>> {
        let (horizon, purpose) = (self.horizon.lock().await, purpose.to_owned());
        let mut search = Search { cloud: self, purpose, horizon, body, untagged: Vec::new(), found: None };
        let trace = search.trace(format!("horizon=({})", search.horizon.name));
        let all = self.client.list_all::<T>(json!({}), Some(&trace)).await?;
        let (untagged, tagged): (Vec<_>, Vec<_>) = all.into_iter().partition(|resource| resource.tags().is_empty());
        search.found = tagged.into_iter().find(|resource| self.serves(resource, &search.purpose));
        search.untagged = untagged.iter().map(|resource| resource.id().to_owned()).collect();

        let idle: Vec<_> = untagged.iter().filter(|resource| is_idle(resource)).map(T::id).collect();
        if search.found.is_none() && !idle.is_empty() {
            let log = self.read_log(&trace.agent, &mut search.horizon).await?;
            if let Some((attempt, id)) = lost_resource(&log, &format!("Create{}", T::NAME), &idle)
                && let Some(resource) = untagged.iter().find(|resource| resource.id() == id)
                && !self.may_be_replaced::<T>(attempt).await?
            {
                search.tag(resource, attempt).await?;
                search.found = Some(resource.clone());
            }
        }
        Ok(search)
    }

    /// Whether ours may have been deleted since the attempt, and another made.
    async fn may_be_replaced<T: Resource>(&self, attempt: &str) -> Result<bool> {
        let actions = ["Create", "Delete"].map(|verb| format!("{verb}{}", T::NAME));
        let log = self.client.log::<Entry>(json!({"QueryCallNames": actions})).await?;
        let (ours, others): (Vec<_>, Vec<_>) = log.iter().partition(|entry| entry.noted("attempt") == Some(attempt));
        let is_later = |entry: &Entry| ours.first().is_none_or(|ours| entry.query_date >= ours.query_date);
        Ok(actions.iter().all(|action| others.iter().any(|entry| entry.is_successful(action) && is_later(entry))))
    }

    async fn read_log(&self, agent: &str, horizon: &mut Horizon) -> Result<Vec<Entry>> {
        let log = match self.client.log::<Entry>(json!({"QueryUserAgents": [agent]})).await {
            Err(error) if error.kind == ErrorKind::Refused => {
                tracing::warn!(cluster = self.id, %error, "cannot look for what an interrupted call may have left");
                return Ok(Vec::new());
            }
            outcome => outcome?,
        };
        horizon.is_logged |= log.iter().any(|entry| entry.noted("horizon") == Some(&horizon.name));
        if !horizon.is_logged && horizon.since.elapsed() < LOG_DELAY {
            return Err(ErrorKind::Pending.with("Waiting for the API log to show whether an untagged resource is ours"));
        }
        Ok(log)
    }
}

/// The last attempt, if it made a resource and never tagged it, with the one among `idle` that this must be.
fn lost_resource<'a, 'b>(log: &'a [Entry], action: &str, idle: &[&'b str]) -> Option<(&'a str, &'b str)> {
    let last = log.iter().filter(|entry| entry.is_successful(action)).max_by_key(|entry| &entry.query_date)?;
    let (attempt, before) = (last.noted("attempt")?, BTreeSet::from_iter(last.noted("before")?.split(' ')));
    if log.iter().any(|entry| entry.is_successful("CreateTags") && entry.noted("attempt") == Some(attempt)) {
        return None;
    }
    match idle.iter().filter(|id| !before.contains(*id)).collect::<Vec<_>>()[..] {
        [] => None,
        [id] => Some((attempt, id)),
        ref several => {
            tracing::warn!(action, ?several, "an interrupted call made one of these, which is left behind");
            None
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(calls: &[(&str, u16, &str)], idle: &[&'static str]) -> Option<&'static str> {
        let entry = |(second, (name, status, note)): (usize, &(&str, u16, &str))| Entry {
            query_call_name: name.to_string(),
            query_date: format!("2026-01-01T00:00:0{second}.000Z"),
            query_header_raw: format!("Host: a\\nX-Capstan-Note: {note}\\nAccept: */*"),
            response_status_code: *status,
        };
        lost_resource(&Vec::from_iter(calls.iter().enumerate().map(entry)), "CreateNet", idle).map(|(_, id)| id)
    }

    #[test]
    fn a_resource_is_taken_only_if_the_log_proves_it_ours() {
        let made = ("CreateNet", 200, "attempt=(1) before=(old older)");
        assert_eq!(found(&[made], &["old", "new"]), Some("new"));
        assert_eq!(found(&[made, ("CreateTags", 500, "attempt=(1)")], &["new"]), Some("new"));
        assert_eq!(found(&[], &["new"]), None);
        assert_eq!(found(&[("CreateNet", 400, made.2)], &["new"]), None);
        assert_eq!(found(&[("CreateNet", 200, "attempt=(1)")], &["new"]), None);
        assert_eq!(found(&[made], &["old"]), None);
        assert_eq!(found(&[made], &["new", "newer"]), None);
        assert_eq!(found(&[made, ("CreateTags", 200, "attempt=(1)")], &["new"]), None);
        let again = [made, ("CreateNet", 200, "attempt=(2) before=(new)"), ("CreateTags", 200, "attempt=(2)")];
        assert_eq!(found(&again, &["new"]), None);
    }
}
