//! The parts of a control plane's spec that decisions depend on.

use capstan_api::control_plane::{ControlPlaneSpec, MaintenanceWindow};
use capstan_api::family::ControlPlane;
use capstan_api::joins::Turn;
use capstan_api::version::Version;
use jiff::{SignedDuration, Timestamp};

use crate::{Role, config};

const DEFAULT_ETCD_QUOTA: i64 = 2 << 30;
const DEFAULT_CERTIFICATE_DAYS: i32 = 365;

/// A spec with its defaults filled in. What a machine should look like enters through [`drift`](super::drift).
#[derive(Clone, Debug, PartialEq)]
pub struct Desired {
    pub replicas: usize,
    pub version: Version,
    pub stacked_etcd: bool,
    /// At most 1 unless it `stages`.
    pub max_surge: usize,
    /// Whether machines boot ahead of their turn.
    pub stages: bool,
    pub keyless: bool,
    pub drains: bool,
    /// Whether a control-plane machine's kubelet talks to its own API server, and not to the endpoint.
    pub has_local_kubelets: bool,
    pub rollout_after: Option<Timestamp>,
    /// How long before its certificates expire a machine is replaced, if the spec says.
    pub renew_before: Option<SignedDuration>,
    /// How long the spec has kubeadm's certificates last.
    pub certificate_life: SignedDuration,
    pub window: Option<MaintenanceWindow>,
    pub max_retry: Option<u32>,
    pub retry_period: SignedDuration,
    pub min_healthy_period: SignedDuration,
    /// `None` is only where it is safe.
    pub defragment: Option<bool>,
    /// etcd's quota in bytes, for members that do not report theirs.
    pub etcd_quota: i64,
    /// Whether a machine is replaced for its certificates, its failure domain or a slow first boot where the spec does not ask for it.
    pub acts_unasked: bool,
}

impl Desired {
    /// Fails, naming the field, only on a spec that admission refuses.
    pub fn new(control_plane: &ControlPlane) -> Result<Self, String> {
        let spec = &control_plane.spec;
        let acts_unasked = control_plane.conventions().acts_unasked;
        let window = spec.capstan.maintenance_window.clone();
        if let Some(Err(error)) = window.as_ref().map(|window| window.state(Timestamp::UNIX_EPOCH)) {
            return Err(format!("spec.capstan.maintenanceWindow: {error}"));
        }
        let seconds = |value: Option<i32>, default| SignedDuration::from_secs(value.unwrap_or(default).into());
        let days = |days: i32| SignedDuration::from_hours(i64::from(days) * 24);
        let validity = spec.kubeadm_config_spec.cluster_configuration.certificate_validity_period_days;
        let stages = spec.staging_obstacle(acts_unasked).is_none();
        Ok(Self {
            replicas: spec.desired_replicas(),
            version: spec.version.parse().map_err(|error| format!("spec.version: {error}"))?,
            stacked_etcd: spec.has_stacked_etcd(),
            max_surge: if stages { spec.max_surge() } else { spec.max_surge().min(1) },
            stages,
            keyless: spec.capstan.keyless_joins.unwrap_or(acts_unasked),
            drains: spec.capstan.drain_nodes.unwrap_or(acts_unasked),
            has_local_kubelets: config::has_local_kubelets(spec),
            rollout_after: spec.rollout.after.as_ref().map(|time| time.0),
            renew_before: spec.rollout.before.certificates_expiry_days.map(days),
            certificate_life: days(validity.filter(|days| *days > 0).unwrap_or(DEFAULT_CERTIFICATE_DAYS)),
            window,
            max_retry: spec.remediation.max_retry.map(|limit| u32::try_from(limit).unwrap_or(0)),
            retry_period: seconds(spec.remediation.retry_period_seconds, 0),
            min_healthy_period: seconds(spec.remediation.min_healthy_period_seconds, 3600),
            defragment: spec.capstan.etcd.defragment.or((!acts_unasked).then_some(false)),
            acts_unasked,
            etcd_quota: etcd_quota(spec).unwrap_or(DEFAULT_ETCD_QUOTA),
        })
    }

    /// That of a machine which is made in its turn. With neither feature, it stays as upstream would make it.
    pub fn turn(&self, role: Role, now: Timestamp) -> Turn {
        if role == Role::Join && (self.stages || self.keyless) { Turn::Admitted(now) } else { Turn::Unmarked }
    }
}

fn etcd_quota(spec: &ControlPlaneSpec) -> Option<i64> {
    let flags = &spec.kubeadm_config_spec.cluster_configuration.etcd.local.extra_args;
    flags.iter().find(|flag| flag.name == "quota-backend-bytes")?.value.parse().ok().filter(|quota| *quota > 0)
}
