//! The work queue: one pass at a time over each object, with back-off after errors.

mod workers;

use std::collections::HashMap;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use capstan_api::meta::Kinded;
use capstan_client::Backoff;
use futures::channel::mpsc::{UnboundedReceiver, UnboundedSender, unbounded};
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt};
use k8s_openapi::api::core::v1::ObjectReference;
use kube::Resource;
use kube::runtime::events::EventType;
use kube::runtime::scheduler::{ScheduleRequest, scheduler};
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout};
use tracing::{Instrument, debug, error_span, warn};

use self::workers::Workers;
use crate::errors::retry_after;
use crate::{Cache, Key, Object, Operator, Unreadable, explain, is_conflict, status_of};

/// The safety net under the watches.
const RESYNC: Duration = Duration::from_secs(600);
const PASS_DEADLINE: Duration = Duration::from_secs(180);
const BACKOFF: Backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(60)).jittered();
/// An error that outlasts this many passes is no longer a blip, and the object's owner should see it.
const FAILURES_BEFORE_EVENT: u32 = 5;

/// When an object needs its next pass, if nothing triggers one sooner.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    OnChange,
    After(Duration),
}

pub trait Reconcile: Send + Sync + 'static {
    type Object: Object + Kinded;

    fn reconcile(&self, object: Arc<Self::Object>) -> impl Future<Output = Result<Next>> + Send;

    /// Whether a pass over `object` could be misled by the lack of another object of its cluster, which does not parse.
    /// If so there is no pass.
    fn needs(&self, _object: &Self::Object, _unreadable: &Unreadable) -> bool {
        true
    }

    /// The object is gone, or `--watch-filter` no longer gives it to us. Drop what is remembered about it.
    fn forget(&self, _key: &Key) {}
}

/// Asks for passes over the objects of one controller. Requests made before it runs are kept.
#[derive(Clone)]
pub struct Queue {
    sender: UnboundedSender<ScheduleRequest<Key>>,
    receiver: Arc<Mutex<Option<UnboundedReceiver<ScheduleRequest<Key>>>>>,
}

impl Default for Queue {
    fn default() -> Self {
        let (sender, receiver) = unbounded();
        Self { sender, receiver: Arc::new(Mutex::new(Some(receiver))) }
    }
}

impl Queue {
    pub fn add(&self, key: Key) {
        self.add_after(key, Duration::ZERO);
    }

    pub fn add_after(&self, key: Key, delay: Duration) {
        // Fails only once the controller has stopped.
        let _ =
            self.sender.unbounded_send(ScheduleRequest { message: key, run_at: Instant::now() + delay.min(RESYNC) });
    }

    /// Whenever an object in `cache` changes, asks for passes over the keys that `affected` gives for it, before
    /// and after.
    pub fn follow<K: Object, Keys: IntoIterator<Item = Key>>(
        &self,
        cache: &Cache<K>,
        affected: impl Fn(&K) -> Keys + Send + Sync + 'static,
    ) {
        let queue = self.clone();
        cache.on_change(move |old, new| old.into_iter().chain(new).flat_map(&affected).for_each(|key| queue.add(key)));
    }

    /// A pass that reports a failure must not wake itself with that report, or it would never back off.
    fn follow_own_kind<K: Object>(&self, cache: &Cache<K>) {
        let queue = self.clone();
        let written = cache.clone();
        cache.on_change(move |old, new| {
            if let Some(object) = new.or(old).filter(|_| !written.is_echo(old, new)) {
                queue.add(Key::of(object));
            }
        });
    }
}

/// A pass that has not started.
struct PendingPass {
    object: ObjectReference,
    /// Its Cluster, or else its namespace.
    tenant: Key,
    work: BoxFuture<'static, Result<Next>>,
}

impl Operator {
    /// Runs a controller until shutdown. Await `ready()` on the other caches that it reads first.
    pub async fn control<R: Reconcile>(
        &self,
        cache: &Cache<R::Object>,
        queue: &Queue,
        reconciler: Arc<R>,
    ) -> Result<()> {
        queue.follow_own_kind(cache);
        cache.ready().await;
        cache.all().iter().for_each(|object| queue.add(Key::of(&**object)));
        let kind = cache.kind();
        let begin = |key: &Key| -> Option<PendingPass> {
            let Some(object) = cache.get(&key.namespace, &key.name).filter(|object| self.handles(&**object)) else {
                reconciler.forget(key);
                return None;
            };
            let mut unreadable = self.unreadable.around(kind, &*object).into_iter();
            let missed = unreadable.find(|it| it.is_or_owns(&*object) || reconciler.needs(&object, it));
            let reconciler = reconciler.clone();
            Some(PendingPass {
                object: object.object_ref(&object.dynamic_type()),
                tenant: Key::cluster_around(kind, &*object).unwrap_or_else(|| Key::new(&key.namespace, "")),
                work: match missed {
                    Some(unreadable) => futures::future::err(anyhow!("nothing is done while {unreadable}")).boxed(),
                    None => async move { reconciler.reconcile(object).await }.boxed(),
                },
            })
        };
        self.drain(kind, queue, &begin).await
    }

    async fn drain(
        &self,
        kind: &str,
        queue: &Queue,
        begin: &(dyn Fn(&Key) -> Option<PendingPass> + Sync),
    ) -> Result<()> {
        let requests = queue.receiver.lock().take().context("two controllers share one queue")?;
        let mut due = pin!(scheduler(requests));
        let mut passes = JoinSet::new();
        let mut workers = Workers::new(self.flags.concurrency.get());
        let mut failures = HashMap::<Key, u32>::new();
        loop {
            let key = match workers.next_in_line() {
                Some(key) => key,
                None => {
                    let mut startable = due.as_mut().hold_unless(|key| workers.could_take(key));
                    tokio::select! {
                        biased;
                        () = self.shutdown.cancelled() => break,
                        Some(done) = passes.join_next() => {
                            let (key, failed) = done?;
                            workers.finish(&key);
                            match failed {
                                true => *failures.entry(key).or_default() += 1,
                                false => drop(failures.remove(&key)),
                            }
                            continue;
                        }
                        Some(key) = startable.next() => key,
                    }
                }
            };
            let Some(pass) = begin(&key) else {
                failures.remove(&key);
                continue;
            };
            if workers.start_or_line_up(&key, &pass.tenant) {
                let span = error_span!("reconcile", kind, namespace = key.namespace, object = key.name);
                let failed_before = failures.get(&key).copied().unwrap_or_default();
                passes.spawn(self.clone().finish(pass, key, queue.clone(), failed_before).instrument(span));
            }
        }
        passes.join_all().await;
        Ok(())
    }

    /// Runs one pass, schedules the next, and says whether it failed.
    async fn finish(
        self,
        PendingPass { object, work, .. }: PendingPass,
        key: Key,
        queue: Queue,
        failed_before: u32,
    ) -> (Key, bool) {
        let began = Instant::now();
        let outcome = match timeout(PASS_DEADLINE, AssertUnwindSafe(work).catch_unwind()).await {
            Ok(Ok(outcome)) => outcome,
            Ok(Err(_)) => Err(anyhow!("the pass panicked, which is a bug in Capstan")),
            Err(_) => Err(anyhow!("the pass did not finish in {PASS_DEADLINE:?}")),
        };
        let kind = object.kind.clone().unwrap_or_default();
        let (result, delay) = match &outcome {
            Ok(Next::OnChange) => ("ok", RESYNC),
            Ok(Next::After(delay)) => ("ok", *delay),
            Err(error) if is_conflict(error) && failed_before < FAILURES_BEFORE_EVENT => {
                debug!("{}", explain(error));
                ("conflict", BACKOFF.after(failed_before))
            }
            Err(error) => {
                warn!("{}", explain(error));
                if failed_before == FAILURES_BEFORE_EVENT {
                    self.events.publish(object, EventType::Warning, "ReconcileFailed", explain(error));
                }
                ("error", BACKOFF.after(failed_before).max(retry_after(status_of(error))))
            }
        };
        self.metrics.reconciled(&kind, result, began.elapsed());
        queue.add_after(key.clone(), delay);
        (key, outcome.is_err())
    }
}
