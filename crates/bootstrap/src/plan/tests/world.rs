//! Stands in for both clusters, and describes in words what a pass does.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use capstan_api::capi::Cluster;
use capstan_api::family::{Config, Family};
use capstan_api::joins::Turn;
use capstan_pki::{BootstrapToken, ClusterCertificates, KeyAlgorithm};
use capstan_runtime::certificates::Unavailable;
use jiff::{SignedDuration, Timestamp};

use crate::data::{Data, Origin};
use crate::plan::{ConfigStep, Keys, Lock, Observed, Owner, OwnerKind, Source, plan};

const LIFETIME: SignedDuration = SignedDuration::from_mins(15);

static CERTIFICATES: LazyLock<ClusterCertificates> =
    LazyLock::new(|| ClusterCertificates::generate(KeyAlgorithm::EcdsaP256, 30, Timestamp::now()).unwrap());

#[derive(Clone)]
pub struct World {
    pub config: Config,
    pub cluster: Cluster,
    pub owner: Owner,
    pub started_machine: Option<String>,
    pub old_member: Option<String>,
    pub is_overtaken: bool,
    pub ca_hashes: Option<Vec<String>>,
    /// The token that can read the cluster's keys in the workload cluster.
    pub keys_are_for: Option<BootstrapToken>,
    pub data: Option<Data>,
    pub content: String,
    pub lock: Lock,
    pub unavailable: Option<Unavailable>,
    pub secrets: BTreeMap<String, BTreeMap<String, Vec<u8>>>,
    pub control_plane_version: Option<String>,
    pub skew_is_allowed: bool,
    pub tokens: BTreeMap<String, Timestamp>,
    pub now: Timestamp,
}

impl World {
    /// A new owner of this kind in a cluster that is up.
    pub fn joining(kind: OwnerKind) -> Self {
        let cluster = "
metadata: {name: prod}
spec: {controlPlaneEndpoint: {host: prod.example, port: 6443}}
status: {initialization: {infrastructureProvisioned: true, controlPlaneInitialized: true}}";
        Self {
            config: Config::new("a", Default::default()),
            cluster: serde_yaml::from_str(cluster).unwrap(),
            owner: Owner {
                kind,
                name: "a".into(),
                cluster: "prod".into(),
                version: Some("v1.34.3".into()),
                config: Some("a".into()),
                data_secret: None,
                machine_set: None,
                has_joined: false,
                is_deleting: false,
                turn: Turn::Unmarked,
                is_keyless: false,
                is_made_in_rotation: false,
            },
            is_overtaken: false,
            ca_hashes: None,
            keys_are_for: None,
            started_machine: None,
            old_member: None,
            data: None,
            content: String::new(),
            lock: Lock::Free,
            unavailable: None,
            secrets: BTreeMap::new(),
            control_plane_version: None,
            skew_is_allowed: false,
            tokens: BTreeMap::new(),
            now: Timestamp::UNIX_EPOCH,
        }
    }

    /// A new owner of this kind in a cluster that has only its infrastructure.
    pub fn founding(kind: OwnerKind) -> Self {
        let mut world = Self::joining(kind);
        world.cluster.status.as_mut().unwrap().initialization.control_plane_initialized = false;
        world
    }

    pub fn with_spec(mut self, spec: &str) -> Self {
        self.config.spec = serde_yaml::from_str(spec).unwrap();
        self
    }

    pub fn with_control_plane(mut self, version: &str) -> Self {
        self.cluster.spec.control_plane_ref = Some(Default::default());
        self.control_plane_version = Some(version.into());
        self
    }

    pub fn of_upstreams_kind(mut self) -> Self {
        self.config.family = Family::Kubeadm;
        self
    }

    /// As upstream's provider leaves a config, with a token that has five minutes left.
    pub fn left_by_upstream(mut self, token: &BootstrapToken) -> Self {
        self.set_token_in_spec(token);
        self.content = token.expose();
        self.data = Some(Data {
            origin: Origin::Own,
            token: None,
            certificate_key: None,
            next_token: None,
            generation: None,
            ca_hashes: None,
        });
        self.tokens.insert(token.id().into(), self.now + SignedDuration::from_mins(5));
        self.owner.data_secret = Some("a".into());
        self.of_upstreams_kind()
    }

    pub fn token_in_spec(&self) -> Option<BootstrapToken> {
        self.config.spec.join_configuration.discovery.bootstrap_token.token.as_ref()?.parse().ok()
    }

    fn set_token_in_spec(&mut self, token: &BootstrapToken) {
        self.config.spec.join_configuration.discovery.bootstrap_token.token = Some(token.expose());
        *self.config.metadata.generation.get_or_insert(1) += 1;
    }

    pub fn lacking(mut self, secret: &str) -> Self {
        self.unavailable = Some(Unavailable::Missing { secret: secret.into() });
        self
    }

    pub fn after_minutes(&mut self, minutes: i64) -> &mut Self {
        self.now += SignedDuration::from_mins(minutes);
        self
    }

    pub fn token(&self) -> BootstrapToken {
        self.data.as_ref().unwrap().token.clone().unwrap()
    }

    pub fn pass(&mut self) -> String {
        self.pass_until_crash(50).0.join(", ")
    }

    /// The first `steps` steps of a pass, and whether that was all of it.
    pub fn pass_until_crash(&mut self, steps: usize) -> (Vec<String>, bool) {
        let (config, cluster) = (Arc::new(self.config.clone()), Arc::new(self.cluster.clone()));
        let mut seen = Observed::new(config, cluster, self.owner.clone(), LIFETIME);
        seen.started_machine.clone_from(&self.started_machine);
        seen.old_member.clone_from(&self.old_member);
        seen.is_overtaken = self.is_overtaken;
        seen.ca_hashes.clone_from(&self.ca_hashes);
        let mut done = Vec::new();
        for _ in 0..steps {
            seen.data.clone_from(&self.data);
            let mut step = plan(&seen, self.now);
            if let ConfigStep::Render(job) = step {
                seen.rendered = Some(job.run());
                step = plan(&seen, self.now);
            }
            let is_last = matches!(step, ConfigStep::Wait(_) | ConfigStep::Ready { .. });
            done.push(self.execute(step, &mut seen));
            if is_last {
                return (done, true);
            }
        }
        (done, false)
    }

    fn execute(&mut self, step: ConfigStep, seen: &mut Observed) -> String {
        match step {
            ConfigStep::Read(source) => format!("read {}", self.read(source, seen)),
            ConfigStep::Render(_) => panic!("it was rendered twice"),
            ConfigStep::GenerateCertificates => {
                (self.unavailable, seen.keys) = (None, None);
                "generate certificates".into()
            }
            ConfigStep::TakeLock => {
                self.lock = Lock::HeldBy(self.owner.name.clone());
                seen.lock = Some(self.lock.clone());
                "take lock".into()
            }
            ConfigStep::WriteData { role, content, token } => {
                let certificate_key = content.is_keyless.then(|| seen.spare_key.clone());
                self.content = content.value;
                let generation = self.config.metadata.generation;
                let ca_hashes = seen.ca_hashes.clone();
                self.data =
                    Some(Data { origin: Origin::Own, token, certificate_key, next_token: None, generation, ca_hashes });
                format!("write {role:?}")
            }
            ConfigStep::AdoptData => self.change_data("adopt", |data| data.origin = Origin::Own),
            ConfigStep::StageToken(token) => self.change_data("stage token", |data| data.next_token = Some(token)),
            ConfigStep::RecordToken(token) => {
                self.set_token_in_spec(&token);
                seen.config = Arc::new(self.config.clone());
                "record token".into()
            }
            ConfigStep::HandOverKeys { token, key, .. } => {
                assert!(self.content.contains(&key.expose()) && self.content.contains(&token.expose()));
                self.tokens.insert(token.id().into(), self.now + LIFETIME);
                seen.expiries.insert(token.id().into(), Some(self.now + LIFETIME));
                self.keys_are_for = Some(token);
                "hand over keys".into()
            }
            ConfigStep::RevokeKeys(token) => {
                self.tokens.remove(token.id());
                self.keys_are_for = None;
                self.change_data("revoke keys", |data| data.token = None)
            }
            ConfigStep::ForgetToken => self.change_data("forget token", |data| data.token = None),
            ConfigStep::RenewToken { token, rotation_blocker } => {
                self.tokens.insert(token.id().into(), self.now + LIFETIME);
                seen.expiries.insert(token.id().into(), Some(self.now + LIFETIME));
                rotation_blocker.map_or("renew token".into(), |blocker| format!("renew token for {}", blocker.reason()))
            }
            ConfigStep::Wait(blocker) => format!("{}: {blocker}", blocker.reason()),
            ConfigStep::Ready { renew_in } => {
                self.config.status.get_or_insert_default().data_secret_name = Some(seen.data_name().into());
                renew_in.map_or("ready".into(), |delay| format!("ready for {} s", delay.as_secs()))
            }
        }
    }

    fn change_data(&mut self, what: &str, change: impl FnOnce(&mut Data)) -> String {
        change(self.data.as_mut().unwrap());
        what.into()
    }

    fn read(&self, source: Source, seen: &mut Observed) -> String {
        let keys = |keys| Some(self.unavailable.clone().map_or(Ok(keys), Err));
        match &source {
            Source::Data => seen.data_is_confirmed = true,
            Source::Lock => seen.lock = Some(self.lock.clone()),
            Source::ClusterCa => seen.keys = keys(Keys::ClusterCa(CERTIFICATES.cluster_ca.cert.clone())),
            Source::Certificates => seen.keys = keys(Keys::All(Box::new(CERTIFICATES.clone()))),
            Source::ControlPlaneVersion => seen.control_plane_version = Some(self.control_plane_version.clone()),
            Source::SkewExemption => seen.skew_is_allowed = Some(self.skew_is_allowed),
            Source::Secret(name) => {
                seen.secrets.insert(name.clone(), self.secrets.get(name).cloned());
                return format!("Secret {name}");
            }
            Source::Token(token) => {
                seen.expiries.insert(token.id().into(), self.tokens.get(token.id()).copied());
                return "Token".into();
            }
        }
        format!("{source:?}")
    }
}
