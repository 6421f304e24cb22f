//! The snapshot that the plan decides on.

use std::collections::BTreeMap;
use std::sync::Arc;

use capstan_api::capi::{Cluster, Machine, MachinePool, MachineSpec};
use capstan_api::contract::CORE_GROUP;
use capstan_api::family::{Config, Family};
use capstan_api::joins::{KEYLESS, Turn};
use capstan_api::lineage::MADE_IN_ROTATION;
use capstan_api::meta::Meta;
use capstan_pki::{BootstrapToken, CertificateKey, ClusterCertificates};
use capstan_render::Role;
use capstan_runtime::certificates::Unavailable;
use jiff::{SignedDuration, Timestamp};

use super::content::Rendered;
use crate::data::Data;

/// Below `data_is_confirmed`, an outer `None` or a missing entry means that it has not been read.
pub struct Observed {
    pub config: Arc<Config>,
    pub cluster: Arc<Cluster>,
    pub owner: Owner,
    /// Another Machine which shows that `kubeadm init` has been handed out.
    pub started_machine: Option<String>,
    /// Another control-plane Machine, beside which a restored etcd must not serve.
    pub old_member: Option<String>,
    /// Another Machine has been admitted since this one was.
    pub is_overtaken: bool,
    /// For a pool: those of the cluster's CAs, if the cache has them.
    pub ca_hashes: Option<Vec<String>>,
    pub token_lifetime: SignedDuration,
    /// The plan's randomness, for when it needs a new token.
    pub spare_token: BootstrapToken,
    /// Likewise, for keyless data.
    pub spare_key: CertificateKey,
    pub data: Option<Data>,
    /// `data` came from the API server. The cache shows only labelled Secrets.
    pub data_is_confirmed: bool,
    pub lock: Option<Lock>,
    pub keys: Option<Result<Keys, Unavailable>>,
    /// The entries that the spec refers to, of each such Secret that exists.
    pub secrets: BTreeMap<String, Option<BTreeMap<String, Vec<u8>>>>,
    pub control_plane_version: Option<Option<String>>,
    pub skew_is_allowed: Option<bool>,
    pub rendered: Option<Rendered>,
    /// When each token expires, by ID, if the workload cluster has it.
    pub expiries: BTreeMap<String, Option<Timestamp>>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Lock {
    /// There is none, or its holder is gone.
    Free,
    HeldBy(String),
}

/// The key material for one role.
#[derive(Clone)]
pub enum Keys {
    /// The CA's certificate, which is all that a worker gets.
    ClusterCa(String),
    All(Box<ClusterCertificates>),
}

/// The Machine or MachinePool that a config is for.
#[derive(Clone, Debug, PartialEq)]
pub struct Owner {
    pub kind: OwnerKind,
    pub name: String,
    pub cluster: String,
    pub version: Option<String>,
    /// The config that it refers to.
    pub config: Option<String>,
    pub data_secret: Option<String>,
    pub machine_set: Option<String>,
    /// Every machine that it stands for is a Node.
    pub has_joined: bool,
    pub is_deleting: bool,
    pub turn: Turn,
    pub is_keyless: bool,
    pub is_made_in_rotation: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum OwnerKind {
    ControlPlaneMachine,
    WorkerMachine,
    Pool,
}

impl Observed {
    pub fn new(config: Arc<Config>, cluster: Arc<Cluster>, owner: Owner, token_lifetime: SignedDuration) -> Self {
        Self {
            config,
            cluster,
            owner,
            started_machine: None,
            old_member: None,
            is_overtaken: false,
            ca_hashes: None,
            token_lifetime,
            spare_key: CertificateKey::generate(),
            spare_token: BootstrapToken::generate(),
            data: None,
            data_is_confirmed: false,
            lock: None,
            keys: None,
            secrets: BTreeMap::new(),
            control_plane_version: None,
            skew_is_allowed: None,
            rendered: None,
            expiries: BTreeMap::new(),
        }
    }

    /// A Machine keeps the Secret that it names. A pool may still name that of the config which it had before.
    pub fn data_name(&self) -> &str {
        self.owner.data_secret.as_deref().filter(|_| !self.owner.is_pool()).unwrap_or(self.config.name())
    }

    /// Whether a machine may have read the data. The owner's spec remembers it when a move empties our status.
    pub fn data_in_use(&self) -> bool {
        self.owner.data_secret.as_deref() == Some(self.data_name())
            || self.config.status.as_ref().is_some_and(|status| status.data_secret_name.is_some())
    }

    /// No machine will boot from this config any more.
    pub fn is_retired(&self) -> bool {
        self.owner.is_deleting || self.cluster.is_deleting() || self.owner.config.as_deref() != Some(self.config.name())
    }

    /// The token that upstream's provider, or ours in its place, has noted in the spec.
    pub fn token_in_spec(&self) -> Option<BootstrapToken> {
        let text = self.config.spec.join_configuration.discovery.bootstrap_token.token.as_ref();
        text.filter(|_| self.config.conventions().has_token_in_spec)?.parse().ok()
    }

    pub fn lacks_in_spec(&self, token: &BootstrapToken) -> bool {
        self.config.conventions().has_token_in_spec && self.token_in_spec().as_ref() != Some(token)
    }

    /// The config as it is rendered. The token noted in a pool's is that of the data which is being replaced.
    pub fn to_render(&self) -> Arc<Config> {
        let mut config = self.config.clone();
        if self.owner.is_pool() && self.token_in_spec().is_some() {
            Arc::make_mut(&mut config).spec.join_configuration.discovery.bootstrap_token.token = None;
        }
        config
    }

    pub fn needs_token(&self, role: Role) -> bool {
        capstan_render::needs_token(&self.to_render().spec, role)
    }

    pub fn has_external_etcd(&self) -> bool {
        self.config.spec.cluster_configuration.etcd.external.is_some()
    }
}

impl Owner {
    pub fn machine(machine: &Machine, family: Family) -> Self {
        let kind = if machine.is_control_plane() { OwnerKind::ControlPlaneMachine } else { OwnerKind::WorkerMachine };
        let turn = if machine.is_control_plane() { Turn::of(machine) } else { Turn::Unmarked };
        Self {
            turn,
            // Only machines that take turns can share the cluster's one place for keys.
            is_keyless: turn != Turn::Unmarked && machine.annotation(KEYLESS).is_some(),
            is_made_in_rotation: machine.annotation(MADE_IN_ROTATION).is_some(),
            machine_set: machine.owner(CORE_GROUP, "MachineSet").map(|set| set.name.clone()),
            has_joined: machine.node_name().is_some(),
            ..Self::new(kind, machine, &machine.spec.cluster_name, &machine.spec, family)
        }
    }

    pub fn pool(pool: &MachinePool, family: Family) -> Self {
        let nodes = pool.status.as_ref().map_or(0, |status| status.node_refs.len());
        Self {
            // More Nodes than replicas is a rollout, in which machines are joining too.
            has_joined: usize::try_from(pool.spec.replicas.unwrap_or(1)) == Ok(nodes),
            ..Self::new(OwnerKind::Pool, pool, &pool.spec.cluster_name, &pool.spec.template.spec, family)
        }
    }

    fn new(kind: OwnerKind, object: &impl Meta, cluster: &str, spec: &MachineSpec, family: Family) -> Self {
        let config = spec.bootstrap.config_ref.as_ref().and_then(|reference| reference.name_if_of::<Config>(&family));
        Self {
            kind,
            name: object.name().to_owned(),
            cluster: cluster.to_owned(),
            version: spec.version.clone(),
            config: config.map(str::to_owned),
            data_secret: spec.bootstrap.data_secret_name.clone().filter(|name| !name.is_empty()),
            machine_set: None,
            has_joined: false,
            is_deleting: object.is_deleting(),
            turn: Turn::Unmarked,
            is_keyless: false,
            is_made_in_rotation: false,
        }
    }

    pub fn is_pool(&self) -> bool {
        self.kind == OwnerKind::Pool
    }

    /// A pool can always grow.
    pub fn has_joined_for_good(&self) -> bool {
        self.has_joined && !self.is_pool()
    }

    /// Whether this machine has been given `kubeadm init`, or could only have got this far after one.
    pub fn shows_cluster_started(&self, config_has_data: bool) -> bool {
        if self.turn == Turn::Waiting {
            return self.has_joined;
        }
        // A worker's data from elsewhere, such as a Secret named by hand, may be older than the control plane.
        let data_counts = self.kind == OwnerKind::ControlPlaneMachine || self.config.is_some();
        self.has_joined || config_has_data || data_counts && self.data_secret.is_some()
    }
}
