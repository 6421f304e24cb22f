//! Defaults and rules for both kinds.

#[cfg(test)]
mod tests;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use super::{
    CapstanControlPlane, CapstanControlPlaneTemplate, ControlPlaneSpec, DOWNGRADE_FOR_RESTORE, PartialMachineTemplate,
    PartialMachineTemplateSpec, Rollout, RolloutStrategyType, TemplateResourceSpec, coredns, is_default,
};
use crate::admission::{Admit, Change, Findings, Path};
use crate::bootstrap::{ClusterConfiguration, ConfigSpec};
use crate::capi::MachineTaint;
use crate::family::Family;
use crate::meta::{Meta, is_qualified_name};
use crate::version::Version;

const MAX_SURGE: &str = "rollout.strategy.rollingUpdate.maxSurge";
const DEFAULT_CA_DAYS: i32 = 3650;
const DEFAULT_CERTIFICATE_DAYS: i32 = 365;

impl Admit for CapstanControlPlane {
    fn apply_defaults(&mut self, _old: Option<&Self>) {
        let spec = &mut self.spec;
        spec.replicas.get_or_insert(1);
        if spec.version.starts_with(|c: char| c.is_ascii_digit()) {
            spec.version.insert(0, 'v');
        }
        default_strategy(&mut spec.rollout);
    }

    fn validate(&self, change: Change<'_, Self>, findings: &mut Findings) {
        // A rule added by a later release must not keep a stored object from losing its finalizer.
        if change.old.is_some_and(|old| old.spec == self.spec) {
            return;
        }
        let path = Path::new("spec");
        self.spec.validate_replicas(self.spec.replicas.unwrap_or(1), findings);
        validate_version(&self.spec.version, change.old, findings);
        let stages_by_default = stages_by_default(change.kind);
        validate_shared(&self.spec.shared(), stages_by_default, &path, findings);
        if let Some(obstacle) = self.spec.staging_obstacle(stages_by_default) {
            if self.spec.max_surge() > 1 {
                findings.warn(path.field(MAX_SURGE), format!("counts as 1, since {obstacle}"));
            } else if self.spec.capstan.staged_joins == Some(true) {
                findings.warn(path.field("capstan.stagedJoins"), format!("has no effect, since {obstacle}"));
            }
        }
        if let Some(old) = change.old {
            validate_no_downgrade(old, self, findings);
            validate_rotation_change(old, self, findings);
            let kube_proxy = |object: &Self| object.spec.kubeadm_config_spec.capstan.kube_proxy_configuration.clone();
            if old.is_initialized() && kube_proxy(old) != kube_proxy(self) {
                let problem = "is read only when the cluster is created; edit its kube-proxy ConfigMap instead";
                findings.error(path.field("kubeadmConfigSpec.capstan.kubeProxyConfiguration"), problem);
            }
            let path = path.field("kubeadmConfigSpec.clusterConfiguration");
            let old = &old.spec.kubeadm_config_spec.cluster_configuration;
            validate_unchanged(old, &self.spec.kubeadm_config_spec.cluster_configuration, &path, findings);
        }
    }
}

impl Admit for CapstanControlPlaneTemplate {
    fn validate(&self, change: Change<'_, Self>, findings: &mut Findings) {
        let path = Path::new("spec.template");
        let template = &self.spec.template;
        template.metadata.validate(&path.field("metadata"), findings);
        match change.old {
            Some(old) if spelt_out(&old.spec.template.spec) == spelt_out(&template.spec) => {}
            Some(_) if !change.topology_dry_run => {
                findings.error(path.field("spec"), "cannot be changed; make a new template");
            }
            _ => validate_shared(&template.spec, stages_by_default(change.kind), &path.field("spec"), findings),
        }
    }
}

fn default_strategy(rollout: &mut Rollout) {
    let strategy = rollout.strategy.get_or_insert_default();
    strategy.type_ = Some(RolloutStrategyType::RollingUpdate);
    strategy.rolling_update.max_surge.get_or_insert(IntOrString::Int(1));
}

/// A template that upstream once filled in must still take the manifest that it was made from.
fn spelt_out(spec: &TemplateResourceSpec) -> TemplateResourceSpec {
    let mut spec = spec.clone();
    spec.kubeadm_config_spec.apply_former_defaults();
    default_strategy(&mut spec.rollout);
    spec
}

impl ControlPlaneSpec {
    pub fn has_stacked_etcd(&self) -> bool {
        self.kubeadm_config_spec.cluster_configuration.etcd.external.is_none()
    }

    /// Checks a number of replicas against the rest of the spec. The scale subresource needs this alone.
    pub fn validate_replicas(&self, replicas: i32, findings: &mut Findings) {
        const PATH: &str = "spec.replicas";
        if replicas < 1 {
            findings.error(PATH, "must be at least 1");
        } else if replicas % 2 == 0 && self.has_stacked_etcd() {
            findings.error(PATH, "must be odd unless etcd is external");
        } else if replicas < 3 && self.rollout.surge() == Some(0) {
            findings.error(PATH, "must be at least 3 while rollout.strategy.rollingUpdate.maxSurge is 0");
        }
    }

    /// The fields that a template has too.
    fn shared(&self) -> TemplateResourceSpec {
        let machine = self.machine_template.clone();
        TemplateResourceSpec {
            machine_template: PartialMachineTemplate {
                metadata: machine.metadata,
                spec: PartialMachineTemplateSpec { deletion: machine.spec.deletion, taints: machine.spec.taints },
            },
            kubeadm_config_spec: self.kubeadm_config_spec.clone(),
            rollout: self.rollout.clone(),
            remediation: self.remediation.clone(),
            machine_naming: self.machine_naming.clone(),
            capstan: self.capstan.clone(),
        }
    }
}

fn validate_version(version: &str, old: Option<&CapstanControlPlane>, findings: &mut Findings) {
    const PATH: &str = "spec.version";
    let new: Version = match version.parse() {
        Ok(new) => new,
        Err(error) => return findings.error(PATH, error.to_string()),
    };
    let Some(old) = old.filter(|old| old.spec.version != version) else { return };
    // Two quick edits could otherwise skip a minor version that the machines never ran.
    let running = old.status.as_ref().and_then(|status| status.version.as_ref());
    let oldest = running.into_iter().chain([&old.spec.version]).filter_map(|text| text.parse::<Version>().ok()).min();
    if let Some(oldest) = oldest {
        let (major, minor) = oldest.release();
        let next = minor.saturating_add(1);
        if new.release() > (major, next) {
            findings.error(PATH, format!("{oldest} to {new} skips a minor version; finish v{major}.{next} first"));
        }
    }
}

/// An older etcd and API server cannot read all that newer ones have stored.
fn validate_no_downgrade(old: &CapstanControlPlane, new: &CapstanControlPlane, findings: &mut Findings) {
    if old.spec.version == new.spec.version || !old.is_initialized() || new.annotation(DOWNGRADE_FOR_RESTORE).is_some()
    {
        return;
    }
    let Some(status) = &old.status else { return };
    let joined = status.capstan.newest_joined_version.as_ref().or(status.version.as_ref());
    let Some(joined) = joined.and_then(|text| text.parse::<Version>().ok()) else { return };
    let Ok(wanted) = new.spec.version.parse::<Version>() else { return };
    // A spec that is far behind its machines may rise only one minor version at a time, and must be able to catch up.
    let is_raised = old.spec.version.parse::<Version>().is_ok_and(|before| before.release() < wanted.release());
    if wanted.release() < joined.release() && !is_raised {
        let problem = format!(
            "a machine of {joined} has joined, and Kubernetes cannot go back a minor version. To restore a snapshot of \
             {} instead, first annotate the control plane with {DOWNGRADE_FOR_RESTORE}",
            new.spec.version
        );
        findings.error("spec.version", problem);
    }
}

fn validate_rotation_change(old: &CapstanControlPlane, new: &CapstanControlPlane, findings: &mut Findings) {
    let changed = new.spec.capstan.rotation.as_ref().filter(|it| Some(*it) != old.spec.capstan.rotation.as_ref());
    let last = old.status.as_ref().and_then(|status| status.capstan.rotation.as_ref());
    if let Some((wanted, last)) = changed.zip(last) {
        wanted.validate_change(last, &Path::new("spec.capstan.rotation"), findings);
    }
}

fn validate_unchanged(old: &ClusterConfiguration, new: &ClusterConfiguration, path: &Path, findings: &mut Findings) {
    findings.immutable(path.field("controlPlaneEndpoint"), &old.control_plane_endpoint, &new.control_plane_endpoint);
    findings.immutable(path.field("certificatesDir"), &old.certificates_dir, &new.certificates_dir);
    findings.immutable(
        path.field("caCertificateValidityPeriodDays"),
        &old.ca_certificate_validity_period_days,
        &new.ca_certificate_validity_period_days,
    );
    if old.etcd.external.is_some() != new.etcd.external.is_some() {
        findings.error(path.field("etcd.external"), "a cluster cannot change between local and external etcd");
    }
}

fn stages_by_default(kind: Option<&str>) -> bool {
    kind.and_then(Family::of_kind).unwrap_or_default().conventions().acts_unasked
}

fn validate_shared(spec: &TemplateResourceSpec, stages_by_default: bool, path: &Path, findings: &mut Findings) {
    spec.machine_template.metadata.validate(&path.field("machineTemplate.metadata"), findings);
    for (index, taint) in spec.machine_template.spec.taints.iter().enumerate() {
        if let Some(problem) = taint_problem(taint) {
            findings.error(path.field("machineTemplate.spec.taints").at(index).field("key"), problem);
        }
    }
    validate_config(&spec.kubeadm_config_spec, &path.field("kubeadmConfigSpec"), findings);
    validate_lifetimes(spec, path, findings);
    match spec.rollout.surge() {
        None | Some(..0) => findings.error(path.field(MAX_SURGE), "must be a number, and not negative"),
        Some(2..) if !spec.capstan.staged_joins.unwrap_or(stages_by_default) => {
            findings.error(path.field(MAX_SURGE), "must be 0 or 1, unless capstan.stagedJoins is true");
        }
        Some(_) => {}
    }
    if spec.remediation.max_retry.is_some_and(|retries| retries < 0) {
        findings.error(path.field("remediation.maxRetry"), "cannot be negative");
    }
    if let Err(problem) = spec.machine_naming.name("cluster", "control-plane", "x7k2q") {
        findings.error(path.field("machineNaming.template"), problem);
    }
    if let Some(Err(error)) = spec.capstan.maintenance_window.as_ref().map(|window| window.state(Timestamp::now())) {
        findings.error(path.field("capstan.maintenanceWindow").field(error.field()), error.to_string());
    }
    if let Some(snapshots) = &spec.capstan.etcd.snapshots {
        snapshots.validate(&path.field("capstan.etcd.snapshots"), findings);
    }
    let has_stacked_etcd = spec.kubeadm_config_spec.cluster_configuration.etcd.external.is_none();
    if let Some(rotation) = &spec.capstan.rotation {
        rotation.validate(has_stacked_etcd, &path.field("capstan.rotation"), findings);
    }
    if !is_default(&spec.capstan.etcd) && !has_stacked_etcd {
        findings.error(path.field("capstan.etcd"), "cannot be set when etcd is external");
    }
}

fn taint_problem(taint: &MachineTaint) -> Option<&'static str> {
    match taint.key.split_once('/') {
        _ if !is_qualified_name(&taint.key) => Some("must have the form of a label's key"),
        Some(("node.kubernetes.io", "out-of-service")) => None,
        Some(("node.kubernetes.io" | "node.cloudprovider.kubernetes.io", _)) => Some("is managed by Kubernetes"),
        Some(("node.cluster.x-k8s.io", "uninitialized" | "outdated-revision")) => Some("is managed by Cluster API"),
        Some(("node-role.kubernetes.io", "master")) => Some("is obsolete; use node-role.kubernetes.io/control-plane"),
        _ => None,
    }
}

fn validate_config(config: &ConfigSpec, path: &Path, findings: &mut Findings) {
    config.validate(path, findings);
    config.forbid_restore(path, findings);
    // v1beta1 has one field for both, so different values would not survive a client of that version.
    if config.init_configuration.timeouts.control_plane_component_health_check_seconds
        != config.join_configuration.timeouts.control_plane_component_health_check_seconds
    {
        let path = path.field("joinConfiguration.timeouts.controlPlaneComponentHealthCheckSeconds");
        findings.error(path, "must equal the same field of initConfiguration.timeouts");
    }

    let (cluster, path) = (&config.cluster_configuration, path.field("clusterConfiguration"));
    if cluster.etcd.external.is_some() && !is_default(&cluster.etcd.local) {
        findings.error(path.field("etcd.local"), "cannot be set together with external");
    }
    for (field, tag) in
        [("dns.imageTag", &cluster.dns.image_tag), ("etcd.local.imageTag", &cluster.etcd.local.image_tag)]
    {
        if tag.as_ref().is_some_and(|tag| !tag.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))) {
            findings.error(path.field(field), "an image tag has only letters, digits, '-', '_' and '.'");
        }
    }
    if let Some(tag) = cluster.dns.image_tag.as_ref().filter(|tag| !tag.is_empty()) {
        let (major, minor, patch) = coredns::NEWEST_KNOWN;
        match coredns::release(tag) {
            None => findings.error(path.field("dns.imageTag"), "must be a CoreDNS version, such as v1.12.1"),
            Some(release) if release > coredns::NEWEST_KNOWN => findings.warn(
                path.field("dns.imageTag"),
                format!(
                    "CoreDNS {tag} is newer than v{major}.{minor}.{patch}, the newest that this release knows; \
                     check that it still has the plugins that the Corefile uses"
                ),
            ),
            Some(_) => {}
        }
    }
}

fn validate_lifetimes(spec: &TemplateResourceSpec, path: &Path, findings: &mut Findings) {
    let cluster = &spec.kubeadm_config_spec.cluster_configuration;
    let ca_days = cluster.ca_certificate_validity_period_days.unwrap_or(DEFAULT_CA_DAYS);
    if cluster.certificate_validity_period_days.is_some_and(|days| days > ca_days) {
        let path = path.field("kubeadmConfigSpec.clusterConfiguration.certificateValidityPeriodDays");
        findings.error(path, format!("cannot exceed caCertificateValidityPeriodDays ({ca_days})"));
    }
    let days = cluster.certificate_validity_period_days.unwrap_or(DEFAULT_CERTIFICATE_DAYS);
    if spec.rollout.before.certificates_expiry_days.is_some_and(|margin| margin >= days) {
        let path = path.field("rollout.before.certificatesExpiryDays");
        let problem = format!("must be less than certificateValidityPeriodDays ({days}), or rollouts would never end");
        // A machine image may carry a kubeadm that issues longer certificates by default.
        match cluster.certificate_validity_period_days {
            Some(_) => findings.error(path, problem),
            None => findings.warn(path, problem),
        }
    }
}
