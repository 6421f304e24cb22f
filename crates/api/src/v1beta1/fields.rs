//! Every place where the two versions differ.

use serde_json::Value;

use super::{Form, Version, status::Status, tree};
use crate::family::Family;

/// One setting, as each version spells it.
#[derive(Clone, Debug)]
pub struct Field {
    /// An object that both versions have, which the other paths start from. `*` stands for each item of a list.
    pub base: String,
    old: Vec<String>,
    new: Vec<String>,
    pub form: Form,
}

impl Field {
    fn new(base: String, old: &[&str], new: &[&str], form: Form) -> Self {
        let own = |paths: &[&str]| paths.iter().map(|path| (*path).to_owned()).collect();
        Self { base, old: own(old), new: own(new), form }
    }

    fn relative_paths(&self, version: Version) -> impl Iterator<Item = &String> {
        if version == Version::V1beta1 { self.old.iter() } else { self.new.iter() }
    }

    pub fn paths(&self, version: Version) -> impl Iterator<Item = String> {
        self.relative_paths(version).map(|path| tree::join(&self.base, path))
    }

    /// The objects between the base and the values, deepest first.
    fn containers(&self, version: Version) -> impl Iterator<Item = String> {
        let parents = self.relative_paths(version).flat_map(|path| path.rmatch_indices('.').map(|(at, _)| &path[..at]));
        parents.map(|parent| tree::join(&self.base, parent))
    }

    /// The containers that the other version has no place for.
    pub fn own_containers(&self, version: Version) -> impl Iterator<Item = String> {
        self.containers(version).filter(|path| !is_in_both_versions(path))
    }

    pub fn shared_containers(&self) -> impl Iterator<Item = String> {
        let all = self.containers(Version::V1beta1).chain(self.containers(Version::V1beta2));
        all.filter(|path| is_in_both_versions(path))
    }

    /// Where an empty object may vanish on a trip to the other version.
    pub fn possible_hollows(&self, version: Version) -> impl Iterator<Item = String> {
        self.own_containers(version).chain(self.shared_containers())
    }

    pub fn read(&self, object: &Value, version: Version) -> Vec<Option<Value>> {
        self.paths(version).map(|path| tree::get(object, &path).cloned()).collect()
    }

    pub fn for_each_item(&self, object: &Value) -> Vec<Self> {
        let Some(list) = self.base.strip_suffix(".*") else { return vec![self.clone()] };
        let length = tree::get(object, list).and_then(Value::as_array).map_or(0, Vec::len);
        (0..length).map(|index| Self { base: format!("{list}.{index}"), ..self.clone() }).collect()
    }
}

/// `None` for a kind that has no `v1beta1`.
pub fn of(kind: &str) -> Option<Vec<Field>> {
    let status = |kind| vec![Field::new(String::new(), &["status"], &["status"], Form::Status(kind))];
    let family = Family::of_kind(kind)?;
    let (root, mut parts) = match kind.strip_prefix(family.prefix())? {
        "Config" => ("spec", vec![status(Status::Config)]),
        "ConfigTemplate" => ("spec.template.spec", vec![]),
        "ControlPlane" => {
            ("spec.kubeadmConfigSpec", vec![control_plane("spec"), machine_references(), status(Status::ControlPlane)])
        }
        "ControlPlaneTemplate" => ("spec.template.spec.kubeadmConfigSpec", vec![control_plane("spec.template.spec")]),
        _ => return None,
    };
    parts.insert(0, config(root));
    parts.extend(family.conventions().is_shared.then(|| plain_flags(root)));
    Some(parts.concat())
}

fn is_in_both_versions(container: &str) -> bool {
    ["Configuration", ".apiServer", ".discovery"].iter().any(|end| container.ends_with(end))
}

/// What to do in place of a `v1beta1` field that has no effect.
pub fn advice(path: &str) -> Option<&'static str> {
    let advice = [
        (".clusterName", "the Cluster's name is used"),
        (".kubernetesVersion", "set the version on the control plane or the Machine"),
        (".networking.dnsDomain", "set spec.clusterNetwork.serviceDomain on the Cluster"),
        (".networking.podSubnet", "set spec.clusterNetwork.pods on the Cluster"),
        (".networking.serviceSubnet", "set spec.clusterNetwork.services on the Cluster"),
        ("useExperimentalRetryJoin", "kubeadm retries by itself"),
        (".infrastructureRef.namespace", "the template must be in the control plane's namespace"),
        (".infrastructureRef.fieldPath", "the template is found by its kind and name"),
        (".infrastructureRef.resourceVersion", "the template is found by its kind and name"),
        (".infrastructureRef.uid", "the template is found by its kind and name"),
    ];
    advice.into_iter().find(|(end, _)| path.ends_with(end)).map(|(_, advice)| advice)
}

fn config(root: &str) -> Vec<Field> {
    let field = |base, old: &[&str], new: &[&str], form| Field::new(tree::join(root, base), old, new, form);
    let in_place = |base, name, form| field(base, &[name], &[name], form);
    let only_old = |base, name| field(base, &[name], &[], Form::OnlyOld);
    let only_new = |base, name| field(base, &[], &[name], Form::OnlyNew);
    let (cluster, init, join) = ("clusterConfiguration", "initConfiguration", "joinConfiguration");

    let mut fields = vec![
        in_place("clusterConfiguration.apiServer", "extraArgs", Form::Arguments),
        in_place("clusterConfiguration.controllerManager", "extraArgs", Form::Arguments),
        in_place("clusterConfiguration.scheduler", "extraArgs", Form::Arguments),
        in_place("clusterConfiguration.etcd.local", "extraArgs", Form::Arguments),
        in_place("initConfiguration.nodeRegistration", "kubeletExtraArgs", Form::Arguments),
        in_place("joinConfiguration.nodeRegistration", "kubeletExtraArgs", Form::Arguments),
        in_place("initConfiguration.localAPIEndpoint", "bindPort", Form::ZeroIsUnset),
        in_place("joinConfiguration.controlPlane.localAPIEndpoint", "bindPort", Form::ZeroIsUnset),
        field("initConfiguration.bootstrapTokens.*", &["ttl"], &["ttlSeconds"], Form::Duration),
        field("diskSetup.partitions.*", &["layout", "diskLayout"], &["layout", "diskLayout"], Form::Layout),
        field(join, &["discovery.timeout"], &["timeouts.tlsBootstrapSeconds"], Form::Duration),
        field(
            "",
            &["clusterConfiguration.apiServer.timeoutForControlPlane"],
            &[
                "initConfiguration.timeouts.controlPlaneComponentHealthCheckSeconds",
                "joinConfiguration.timeouts.controlPlaneComponentHealthCheckSeconds",
            ],
            Form::SharedDuration,
        ),
        only_new(init, "timeouts.tlsBootstrapSeconds"),
        only_old("", "useExperimentalRetryJoin"),
        only_old(cluster, "clusterName"),
        only_old(cluster, "kubernetesVersion"),
        only_old(cluster, "networking.dnsDomain"),
        only_old(cluster, "networking.podSubnet"),
        only_old(cluster, "networking.serviceSubnet"),
    ];
    for block in [cluster, init, join] {
        fields.extend([only_old(block, "apiVersion"), only_old(block, "kind")]);
    }
    for block in [init, join] {
        fields.extend([
            only_new(block, "timeouts.discoverySeconds"),
            only_new(block, "timeouts.etcdAPICallSeconds"),
            only_new(block, "timeouts.kubeletHealthCheckSeconds"),
            only_new(block, "timeouts.kubernetesAPICallSeconds"),
        ]);
    }
    fields
}

fn control_plane(root: &str) -> Vec<Field> {
    let spec = |old, new, form| Field::new(root.to_owned(), &[old], &[new], form);
    let machine = |old, new, form| Field::new(tree::join(root, "machineTemplate"), &[old], &[new], form);
    vec![
        spec("rolloutAfter", "rollout.after", Form::Same),
        spec("rolloutBefore.certificatesExpiryDays", "rollout.before.certificatesExpiryDays", Form::ZeroIsUnset),
        Field::new(
            root.to_owned(),
            &["rolloutStrategy.type", "rolloutStrategy.rollingUpdate.maxSurge"],
            &["rollout.strategy.type", "rollout.strategy.rollingUpdate.maxSurge"],
            Form::Strategy,
        ),
        spec("remediationStrategy.maxRetry", "remediation.maxRetry", Form::Same),
        spec("remediationStrategy.retryPeriod", "remediation.retryPeriodSeconds", Form::Duration),
        spec("remediationStrategy.minHealthyPeriod", "remediation.minHealthyPeriodSeconds", Form::Duration),
        spec("machineNamingStrategy.template", "machineNaming.template", Form::Same),
        machine("taints", "spec.taints", Form::Same),
        machine("nodeDrainTimeout", "spec.deletion.nodeDrainTimeoutSeconds", Form::Duration),
        machine("nodeVolumeDetachTimeout", "spec.deletion.nodeVolumeDetachTimeoutSeconds", Form::Duration),
        machine("nodeDeletionTimeout", "spec.deletion.nodeDeletionTimeoutSeconds", Form::Duration),
    ]
}

/// The flags that upstream's `v1beta1` cannot leave unset, so that it stores no `false` of theirs.
fn plain_flags(root: &str) -> Vec<Field> {
    let flags = [
        ("clusterConfiguration.apiServer.extraVolumes.*", "readOnly"),
        ("clusterConfiguration.controllerManager.extraVolumes.*", "readOnly"),
        ("clusterConfiguration.scheduler.extraVolumes.*", "readOnly"),
        ("files.*", "append"),
        ("ignition.containerLinuxConfig", "strict"),
        ("joinConfiguration.discovery.bootstrapToken", "unsafeSkipCAVerification"),
        ("joinConfiguration.discovery.file.kubeConfig.cluster", "insecureSkipTLSVerify"),
        ("joinConfiguration.discovery.file.kubeConfig.user.exec", "provideClusterInfo"),
    ];
    flags.map(|(base, name)| Field::new(tree::join(root, base), &[name], &[name], Form::FalseIsUnset)).into()
}

/// What a control plane says about its machines and its template does not.
fn machine_references() -> Vec<Field> {
    let field = |old: &[&str], new: &[&str], form| Field::new("spec.machineTemplate".into(), old, new, form);
    vec![
        field(&["readinessGates"], &["spec.readinessGates"], Form::Same),
        field(&["infrastructureRef.name"], &["spec.infrastructureRef.name"], Form::Same),
        field(
            &["infrastructureRef.apiVersion", "infrastructureRef.kind"],
            &["spec.infrastructureRef.apiGroup", "spec.infrastructureRef.kind"],
            Form::GroupAndKind,
        ),
        field(&["infrastructureRef.namespace"], &[], Form::OnlyOld),
        field(&["infrastructureRef.fieldPath"], &[], Form::OnlyOld),
        field(&["infrastructureRef.resourceVersion"], &[], Form::OnlyOld),
        field(&["infrastructureRef.uid"], &[], Form::OnlyOld),
    ]
}
