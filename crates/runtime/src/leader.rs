//! Leader election on a Lease. Every write carries the resource version, and no clock but our own is trusted.

use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta};
use kube::Api;
use kube::api::PostParams;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tracing::{info, warn};

use crate::explain;

/// Long enough to ride out an API server's restart.
const LEASE_SECONDS: i32 = 30;
/// The leader stops well before anyone else may think that its Lease has run out.
const RENEW_DEADLINE: Duration = Duration::from_secs(24);
const RENEW_EVERY: Duration = Duration::from_secs(5);
const POLL_EVERY: Duration = Duration::from_secs(2);
const CALL_DEADLINE: Duration = Duration::from_secs(5);

pub struct Election {
    leases: Api<Lease>,
    name: String,
    identity: String,
    /// The Lease as last read or written, and when we first saw it so.
    seen: Option<(Lease, Instant)>,
}

impl Election {
    pub fn new(leases: Api<Lease>, name: String) -> Self {
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "capstan".into());
        Self { leases, name, identity: format!("{host}_{:016x}", rand::random::<u64>()), seen: None }
    }

    pub async fn win(&mut self) {
        info!(lease = self.name, "waiting to become the leader");
        loop {
            match self.claim().await {
                Ok(true) => return info!(identity = self.identity, "became the leader"),
                Ok(false) => {}
                Err(error) => warn!(lease = self.name, "cannot take the Lease: {}", explain(&error)),
            }
            sleep(POLL_EVERY).await;
        }
    }

    /// Keeps the Lease, and returns only once work has to stop at once.
    pub async fn hold(&mut self) -> anyhow::Error {
        loop {
            let renewed = self.seen.as_ref().map_or_else(Instant::now, |(_, at)| *at);
            sleep(RENEW_EVERY).await;
            match timeout_at(renewed + RENEW_DEADLINE, self.renew()).await {
                Ok(Ok(())) => {}
                Ok(Err(error)) => return error,
                Err(_) => return anyhow!("the Lease {} was not renewed in {RENEW_DEADLINE:?}", self.name),
            }
        }
    }

    /// Lets the next replica take over without waiting for the Lease to run out.
    pub async fn resign(&self) {
        let release = async {
            let mut lease = self.leases.get(&self.name).await?;
            if holder(&lease) == Some(&self.identity) {
                lease.spec.get_or_insert_default().holder_identity = None;
                self.leases.replace(&self.name, &PostParams::default(), &lease).await?;
            }
            anyhow::Ok(())
        };
        if !matches!(timeout(CALL_DEADLINE, release).await, Ok(Ok(()))) {
            warn!(lease = self.name, "the Lease was not released, and will run out");
        }
    }

    async fn renew(&mut self) -> Result<()> {
        // Usually nobody else has written, which saves reading first.
        if let Some((lease, _)) = self.seen.clone()
            && self.write(lease).await.is_ok()
        {
            return Ok(());
        }
        loop {
            match self.claim().await {
                Ok(true) => return Ok(()),
                Ok(false) => bail!("another replica took the Lease {}", self.name),
                Err(error) => warn!(lease = self.name, "cannot renew the Lease: {}", explain(&error)),
            }
            sleep(POLL_EVERY).await;
        }
    }

    async fn claim(&mut self) -> Result<bool> {
        let Some(lease) = timeout(CALL_DEADLINE, self.leases.get_opt(&self.name)).await?? else {
            // A deleted Lease may still have a holder at work, who makes it again within a renewal.
            if self.seen.as_ref().is_some_and(|(lease, since)| !may_take(lease, &self.identity, since.elapsed())) {
                return Ok(false);
            }
            let metadata = ObjectMeta { name: Some(self.name.clone()), ..ObjectMeta::default() };
            return self.write(Lease { metadata, spec: None }).await.map(|()| true);
        };
        let since =
            self.seen.take().filter(|(seen, _)| seen.spec == lease.spec).map_or_else(Instant::now, |(_, at)| at);
        self.seen = Some((lease.clone(), since));
        if !may_take(&lease, &self.identity, since.elapsed()) {
            return Ok(false);
        }
        self.write(lease).await.map(|()| true)
    }

    async fn write(&mut self, mut lease: Lease) -> Result<()> {
        let (began, now) = (Instant::now(), MicroTime(Timestamp::now()));
        let is_ours = holder(&lease) == Some(&self.identity);
        let old = lease.spec.take().unwrap_or_default();
        lease.spec = Some(LeaseSpec {
            holder_identity: Some(self.identity.clone()),
            lease_duration_seconds: Some(LEASE_SECONDS),
            acquire_time: old.acquire_time.filter(|_| is_ours).or(Some(now.clone())),
            lease_transitions: Some(old.lease_transitions.map_or(0, |count| count.saturating_add((!is_ours).into()))),
            renew_time: Some(now),
            ..LeaseSpec::default()
        });
        let params = PostParams::default();
        let written = match lease.metadata.resource_version {
            Some(_) => timeout(CALL_DEADLINE, self.leases.replace(&self.name, &params, &lease)).await??,
            None => timeout(CALL_DEADLINE, self.leases.create(&params, &lease)).await??,
        };
        self.seen = Some((written, began));
        Ok(())
    }
}

fn holder(lease: &Lease) -> Option<&str> {
    lease.spec.as_ref()?.holder_identity.as_deref().filter(|holder| !holder.is_empty())
}

fn may_take(lease: &Lease, identity: &str, unchanged_for: Duration) -> bool {
    let seconds = lease.spec.as_ref().and_then(|spec| spec.lease_duration_seconds).unwrap_or(LEASE_SECONDS);
    holder(lease).is_none_or(|holder| holder == identity) || unchanged_for.as_secs() >= seconds.unsigned_abs().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn held_by(holder: &str) -> Lease {
        let spec = LeaseSpec {
            holder_identity: Some(holder.into()),
            lease_duration_seconds: Some(30),
            renew_time: Some(MicroTime(Timestamp::UNIX_EPOCH)),
            ..LeaseSpec::default()
        };
        Lease { spec: Some(spec), ..Lease::default() }
    }

    #[test]
    fn anothers_lease_runs_out_by_our_clock_whatever_time_it_states() {
        assert!(!may_take(&held_by("other"), "me", Duration::from_secs(29)));
        assert!(may_take(&held_by("other"), "me", Duration::from_secs(30)));
    }

    #[test]
    fn a_released_lease_or_our_own_is_taken_at_once() {
        assert!(may_take(&held_by(""), "me", Duration::ZERO));
        assert!(may_take(&held_by("me"), "me", Duration::ZERO));
    }
}
