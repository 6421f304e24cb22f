//! The config controller: observe, plan, execute, report.

mod awaited;
mod execute;
mod handover;
mod lock;
mod observe;
mod sources;
mod status;
mod tokens;
mod watches;
mod workload;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use capstan_api::capi::{Cluster, Machine, MachinePool};
use capstan_api::contract::CORE_GROUP;
use capstan_api::family::{Config, Family};
use capstan_api::meta::Meta;
use capstan_runtime::{Cache, Key, Next, Operator, Queue, Reconcile, Unreadable, aside, is_conflict};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use parking_lot::Mutex;

use self::awaited::{Awaited, Target};
use self::status::Report;
use self::tokens::{ClusterIsSilent, Tokens};
use crate::plan::{Blocker, ConfigStep, Observed, Owner, OwnerKind, plan};

/// Enough to read a Secret for every file and user that a spec can have.
const MOST_STEPS: usize = 400;
const UPSTREAMS_LEASE: &str = "kubeadm-bootstrap-manager-leader-election-capi";

struct Controller {
    operator: Operator,
    token_lifetime: SignedDuration,
    configs: Cache<Config>,
    clusters: Cache<Cluster>,
    machines: Cache<Machine>,
    pools: Cache<MachinePool>,
    secrets: Cache<Secret>,
    awaited: Awaited,
    tokens: Tokens,
    /// The initialized Clusters whose init lock is known to be gone.
    unlocked: Arc<Mutex<HashSet<Key>>>,
}

/// One pass over one config: the plan's snapshot, and the objects behind it that a step may change.
struct Pass<'a> {
    controller: &'a Controller,
    seen: Observed,
    data_secret: Option<Arc<Secret>>,
    lock: Option<ConfigMap>,
    /// What was read to judge a version skew.
    skew_sources: Vec<Target>,
}

enum Outcome {
    Ready { renew_in: Option<Duration> },
    Waiting(Blocker),
}

pub async fn run(operator: Operator, family: Family, token_lifetime: SignedDuration) -> Result<()> {
    let is_shared = family.conventions().is_shared;
    let work = async {
        let queue = Queue::default();
        let controller = Arc::new(Controller::start(&operator, family, &queue, token_lifetime).await);
        if is_shared {
            controller.configs.await_conversion("v1beta1").await;
        }
        operator.control(&controller.configs, &queue, controller.clone()).await
    };
    if is_shared {
        operator.yielding_to(UPSTREAMS_LEASE, "upstream's kubeadm bootstrap provider", work).await
    } else {
        work.await
    }
}

impl Reconcile for Controller {
    type Object = Config;

    async fn reconcile(&self, config: Arc<Config>) -> Result<Next> {
        let key = Key::of(&*config);
        let Some(owner) = self.owner_of(&config).filter(|_| !config.is_deleting()) else {
            self.forget(&key);
            return Ok(Next::OnChange);
        };
        let report = match self.clusters.get(config.ns(), &owner.cluster) {
            Some(cluster) if cluster.pauses(&*config) => Report::Paused,
            Some(cluster) => return Pass::new(self, config, cluster, owner).run().await,
            None => Report::Waiting(&Blocker::NoCluster(owner.cluster)),
        };
        self.forget(&key);
        self.report(&config, report).await?;
        Ok(Next::OnChange)
    }

    /// Only a control-plane machine's plan looks at other machines.
    fn needs(&self, config: &Config, unreadable: &Unreadable) -> bool {
        let is_of_control_plane =
            self.owner_of(config).is_some_and(|owner| owner.kind == OwnerKind::ControlPlaneMachine);
        unreadable.kind == "Cluster" || is_of_control_plane && unreadable.is_of_control_plane()
    }

    fn forget(&self, config: &Key) {
        self.awaited.set(config, Vec::new());
        self.tokens.release(config);
    }
}

impl Controller {
    fn owner_of(&self, config: &Config) -> Option<Owner> {
        if let Some(machine) = config.owner(CORE_GROUP, "Machine") {
            return Some(Owner::machine(&*self.machines.get(config.ns(), &machine.name)?, config.family));
        }
        let pool = config.owner(CORE_GROUP, "MachinePool")?;
        Some(Owner::pool(&*self.pools.get(config.ns(), &pool.name)?, config.family))
    }
}

impl Pass<'_> {
    async fn run(mut self) -> Result<Next> {
        let outcome = self.advance().await;
        let controller = self.controller;
        let config = self.seen.config.clone();
        let key = Key::of(&*config);
        match outcome {
            Ok(Outcome::Ready { renew_in }) => {
                controller.awaited.set(&key, Vec::new());
                if renew_in.is_none() {
                    controller.tokens.release(&key);
                }
                let sources = self.compare_sources().await?;
                controller.report(&config, Report::Ready(self.seen.data_name(), sources.as_ref())).await?;
                self.remove_spent_lock().await?;
                Ok(renew_in.map_or(Next::OnChange, Next::After))
            }
            Ok(Outcome::Waiting(blocker)) => {
                controller.awaited.set(&key, self.sources_of(&blocker));
                controller.tokens.release(&key);
                controller.report(&config, Report::Waiting(&blocker)).await?;
                Ok(Next::OnChange)
            }
            Err(error) if is_conflict(&error) => Err(error),
            Err(error) => {
                // Data that has been handed out stays available while its token cannot be reached.
                if self.seen.data_in_use() && self.seen.data.is_some() {
                    controller.report(&config, Report::Ready(self.seen.data_name(), None)).await?;
                } else {
                    controller.report(&config, Report::Waiting(&Blocker::RequestFailed(summary(&error)))).await?;
                }
                // The tokens' watch keeps trying, and wakes the config when it gets an answer.
                if error.is::<ClusterIsSilent>() { Ok(Next::OnChange) } else { Err(error) }
            }
        }
    }

    async fn advance(&mut self) -> Result<Outcome> {
        for _ in 0..MOST_STEPS {
            match plan(&self.seen, Timestamp::now()) {
                ConfigStep::Read(source) => self.read(source).await?,
                ConfigStep::Render(job) => self.seen.rendered = Some(aside(|| job.run()).await?),
                ConfigStep::GenerateCertificates => self.generate_certificates().await?,
                ConfigStep::TakeLock => self.take_lock().await?,
                ConfigStep::WriteData { role, content, token } => self.write_data(role, *content, token).await?,
                ConfigStep::AdoptData => self.adopt_data().await?,
                ConfigStep::StageToken(token) => self.stage_token(&token).await?,
                ConfigStep::RenewToken { token, rotation_blocker } => {
                    self.renew_token(&token, rotation_blocker.as_deref()).await?
                }
                ConfigStep::HandOverKeys { token, key, certificates } => {
                    self.hand_over_keys(&token, key.seal(&certificates)?).await?
                }
                ConfigStep::RevokeKeys(token) => self.revoke_keys(&token).await?,
                ConfigStep::RecordToken(token) => self.record_token(&token).await?,
                ConfigStep::ForgetToken => self.forget_token().await?,
                ConfigStep::Wait(blocker) => return Ok(Outcome::Waiting(blocker)),
                ConfigStep::Ready { renew_in } => return Ok(Outcome::Ready { renew_in }),
            }
        }
        bail!("the config did not settle in {MOST_STEPS} steps")
    }

    /// The objects outside our caches whose change may end a wait.
    fn sources_of(&self, blocker: &Blocker) -> Vec<Target> {
        let secret = |name: &str| Target::of::<Secret>(self.seen.config.ns(), name);
        match blocker {
            Blocker::VersionSkew { .. } => self.skew_sources.clone(),
            // The fault may be in content that came from a Secret.
            Blocker::InvalidSpec(_) => self.seen.secrets.keys().map(|name| secret(name)).collect(),
            other => other.secret().map(secret).into_iter().collect(),
        }
    }

    fn cluster_key(&self) -> Key {
        Key::of(&*self.seen.cluster)
    }
}

/// What was tried and why it failed, without the layers between, which may differ from one try to the next.
fn summary(error: &anyhow::Error) -> String {
    match capstan_runtime::status_of(error) {
        Some(status) => format!("{error}: {}", status.message),
        None if error.chain().len() > 1 => format!("{error}: {}", error.root_cause()),
        None => error.to_string(),
    }
}
