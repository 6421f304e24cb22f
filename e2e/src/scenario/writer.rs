//! A client that writes through the cluster's endpoint at a steady rate, and never tries twice.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{ListParams, ObjectMeta, PostParams};
use kube::config::Kubeconfig;
use kube::{Api, Client, Config, ResourceExt};
use tokio::runtime::Runtime;
use tokio::sync::oneshot;
use tokio::task::{JoinHandle, JoinSet};

use crate::progress;

const INTERVAL: Duration = Duration::from_millis(100);
/// A request that takes longer has failed.
const DEADLINE: Duration = Duration::from_secs(10);
const TOLERATED_FAILURES: usize = 3;

pub struct Writer {
    runtime: Runtime,
    api: Api<ConfigMap>,
    stop: oneshot::Sender<()>,
    task: JoinHandle<Vec<Attempt>>,
}

/// How a writer fared.
pub struct Tally {
    pub sent: usize,
    pub failed: usize,
    /// Acknowledged, and not stored.
    pub lost: usize,
}

struct Attempt {
    name: String,
    outcome: Result<Duration, String>,
}

impl Writer {
    pub fn start(kubeconfig: &str) -> Result<Self> {
        let runtime = Runtime::new()?;
        let client = runtime.block_on(async {
            let mut config =
                Config::from_custom_kubeconfig(Kubeconfig::from_yaml(kubeconfig)?, &Default::default()).await?;
            config.default_retry = false;
            anyhow::Ok(Client::try_from(config)?)
        })?;
        let api = Api::namespaced(client, "default");
        let (stop, stopped) = oneshot::channel();
        let task = runtime.spawn(write_until(api.clone(), stopped));
        Ok(Self { runtime, api, stop, task })
    }

    /// Fails if an acknowledged write is not stored, or too many were not acknowledged.
    pub fn finish(self) -> Result<()> {
        let Tally { sent, failed, lost } = self.stop()?;
        ensure!(sent > 0 && lost == 0 && failed <= TOLERATED_FAILURES, "the client was not served well enough");
        Ok(())
    }

    pub fn stop(self) -> Result<Tally> {
        self.stop.send(()).map_err(|()| anyhow!("the writer stopped early"))?;
        let attempts = self.runtime.block_on(self.task)?;
        let stored = self.runtime.block_on(self.api.list_metadata(&ListParams::default()))?;
        let stored: BTreeSet<_> = stored.iter().map(ResourceExt::name_any).collect();
        let (sent, mut slowest, mut failed, mut lost) = (attempts.len(), Duration::ZERO, 0, 0);
        for Attempt { name, outcome } in attempts {
            match outcome {
                Ok(took) if stored.contains(&name) => slowest = slowest.max(took),
                Ok(_) => lost += 1,
                Err(failure) => {
                    failed += 1;
                    progress!("A write failed: {failure}");
                }
            }
        }
        progress!("Of {sent} writes, {failed} failed and {lost} were lost; the slowest took {slowest:.2?}");
        Ok(Tally { sent, failed, lost })
    }
}

/// Each write is its own task, so that a slow one does not lower the rate.
async fn write_until(api: Api<ConfigMap>, mut stopped: oneshot::Receiver<()>) -> Vec<Attempt> {
    let (mut ticks, mut writes) = (tokio::time::interval(INTERVAL), JoinSet::new());
    // An earlier writer's objects may still be there.
    let began = jiff::Timestamp::now().as_second();
    loop {
        tokio::select! {
            _ = &mut stopped => return writes.join_all().await,
            _ = ticks.tick() => drop(writes.spawn(write(api.clone(), format!("write-{began}-{}", writes.len())))),
        }
    }
}

async fn write(api: Api<ConfigMap>, name: String) -> Attempt {
    let object =
        ConfigMap { metadata: ObjectMeta { name: Some(name.clone()), ..Default::default() }, ..Default::default() };
    let (sent, began) = (jiff::Timestamp::now(), Instant::now());
    let outcome = match tokio::time::timeout(DEADLINE, api.create(&PostParams::default(), &object)).await {
        Ok(Ok(_)) => Ok(began.elapsed()),
        Ok(Err(error)) => Err(format!("{sent}: {:#}", anyhow!(error))),
        Err(_) => Err(format!("{sent}: no answer in {DEADLINE:?}")),
    };
    Attempt { name, outcome }
}
