//! Work that depends on what else the management cluster has.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::core::PartialObjectMeta;
use kube::runtime::watcher;
use tokio::sync::Notify;
use tokio::time::timeout;
use tracing::{info, warn};

use crate::{Cache, CacheOptions, Object, Operator};

/// No clock is this wrong, so a Lease that is older needs no watching to be known as dead.
const LONG_DEAD: SignedDuration = SignedDuration::from_mins(10);
const USUAL_LEASE_SECONDS: i32 = 60;

impl Operator {
    /// Runs `work` whenever this CRD exists. Whatever it starts through the operator that it is given ends with the CRD.
    pub async fn while_defined<F>(&self, crd: &str, work: impl Fn(Operator) -> F) -> Result<()>
    where
        F: Future<Output = Result<()>>,
    {
        let crds = self.named::<PartialObjectMeta<CustomResourceDefinition>>(crd);
        let changed = Arc::new(Notify::new());
        let announcer = changed.clone();
        crds.on_change(move |_, _| announcer.notify_one());
        let until_defined = async |wanted: bool| {
            while crds.all().is_empty() == wanted {
                changed.notified().await;
            }
        };
        while self.shutdown.run_until_cancelled(until_defined(true)).await.is_some() {
            let scope = self.shutdown.child_token();
            let _ends_scope = scope.clone().drop_guard();
            tokio::select! {
                outcome = work(Operator { shutdown: scope, ..self.clone() }) => return outcome,
                () = until_defined(false) => info!(crd, "the CRD is gone"),
            }
        }
        Ok(())
    }

    /// Runs `work` once nobody holds a Lease of this name, in any namespace. It fails at once if somebody takes one.
    pub async fn yielding_to(&self, lease: &str, rival: &str, work: impl Future<Output = Result<()>>) -> Result<()> {
        let leases = self.named::<Lease>(lease);
        let renewed = Arc::new(Notify::new());
        let announcer = renewed.clone();
        leases.on_change(move |old, new| {
            let is_renewal = |new: &Lease| old.is_none_or(|old| old.spec != new.spec) && term(new).is_some();
            if new.is_some_and(is_renewal) {
                announcer.notify_one();
            }
        });
        leases.ready().await;
        if let Some(term) = leases.all().iter().filter_map(|lease| term(lease)).max() {
            warn!(
                lease,
                "nothing is done while {rival} runs; waiting until its Lease has not been renewed for {term:?}"
            );
            while timeout(term, renewed.notified()).await.is_ok() {}
            info!(lease, "{rival} has stopped");
        }
        tokio::select! {
            biased;
            () = renewed.notified() => bail!("stopping, since {rival} has taken its Lease {lease}"),
            outcome = work => outcome,
        }
    }

    /// Whatever `--namespace` says.
    fn named<K: Object<DynamicType = ()>>(&self, name: &str) -> Cache<K> {
        let watch = watcher::Config::default().fields(&format!("metadata.name={name}"));
        let options = CacheOptions { watch, ..CacheOptions::default() };
        // kubectl keeps a copy of what it applied there.
        Cache::start(self.source(), (), options.trimmed(|object: &mut K| object.meta_mut().annotations = None))
    }
}

/// How long its holder may go on working without renewing it. `None` if it has none.
fn term(lease: &Lease) -> Option<Duration> {
    let spec = lease.spec.as_ref()?;
    spec.holder_identity.as_ref().filter(|holder| !holder.is_empty())?;
    let is_dead = spec.renew_time.as_ref().is_some_and(|time| Timestamp::now().duration_since(time.0) > LONG_DEAD);
    let seconds = spec.lease_duration_seconds.unwrap_or(USUAL_LEASE_SECONDS);
    (!is_dead).then(|| Duration::from_secs(seconds.unsigned_abs().into()))
}
