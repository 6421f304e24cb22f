//! Gathers what the renderer needs.

use std::sync::Arc;

use capstan_api::bootstrap::Discovery;
use capstan_api::family::Config;
use capstan_api::joins::Turn;
use capstan_api::meta::Meta;
use capstan_api::version::Version;
use capstan_budget::Budget;
use capstan_pki::{BootstrapToken, Purpose};
use capstan_runtime::certificates::Unavailable;

use super::{Blocker, ConfigStep, Keys, Observed, Or, Source};
use capstan_render::{self as render, Certificates, ClusterFacts, Input, Role, Secrets, UserData};

/// All that rendering needs, so that another thread can do it.
pub struct Job {
    config: Arc<Config>,
    role: Role,
    kubernetes_version: String,
    cluster: ClusterFacts,
    secrets: Secrets,
    keys: Keys,
    token: Option<BootstrapToken>,
    certificate_key: Option<String>,
    is_staged: bool,
}

/// A job's outcome, with the two inputs that a pass could change.
pub struct Rendered {
    role: Role,
    token: Option<BootstrapToken>,
    data: Result<UserData, String>,
}

impl Job {
    pub fn run(mut self) -> Rendered {
        if self.config.conventions().is_shared {
            render::read_as_upstream(&mut Arc::make_mut(&mut self.config).spec, &mut self.secrets);
        }
        let token = self.token.as_ref().map(BootstrapToken::expose);
        let data = render::render(&Input {
            spec: &self.config.spec,
            role: self.role,
            kubernetes_version: &self.kubernetes_version,
            cluster: &self.cluster,
            secrets: &self.secrets,
            certificates: match &self.keys {
                Keys::All(all) => Certificates::All(all),
                Keys::ClusterCa(certificate) => Certificates::ClusterCa(certificate),
            },
            token: token.as_deref(),
            certificate_key: self.certificate_key.as_deref(),
            is_staged: self.is_staged,
        });
        Rendered { role: self.role, token: self.token, data: data.map_err(|cause| format!("{cause:#}")) }
    }
}

pub fn render(seen: &Observed, role: Role, token: Option<&BootstrapToken>) -> Or<Box<UserData>> {
    let (spec, cluster) = (&seen.config.spec, &seen.cluster);
    let kubernetes_version = seen.owner.version.as_deref().ok_or(ConfigStep::Wait(Blocker::NoVersion))?;
    if role != Role::Init && cluster.endpoint().is_none() && !names_own_endpoint(&spec.join_configuration.discovery) {
        return Err(ConfigStep::Wait(Blocker::Endpoint));
    }
    let skew_warning = if role == Role::Worker { check_skew(seen, kubernetes_version)? } else { None };
    if let Some(rendered) = seen.rendered.as_ref().filter(|it| it.role == role && it.token.as_ref() == token) {
        let mut data = rendered.data.clone().map_err(|cause| ConfigStep::Wait(Blocker::InvalidSpec(cause)))?;
        data.warnings.extend(skew_warning);
        return Ok(Box::new(data));
    }
    let network = &cluster.spec.cluster_network;
    let control_plane_version =
        if render::needs_control_plane_version(spec) { control_plane_version(seen)? } else { None };
    Err(ConfigStep::Render(Box::new(Job {
        config: seen.to_render(),
        role,
        kubernetes_version: kubernetes_version.to_owned(),
        cluster: ClusterFacts {
            name: cluster.name().to_owned(),
            endpoint: cluster.endpoint().map(ToString::to_string),
            service_domain: network.service_domain.clone(),
            service_cidrs: network.services.cidr_blocks.clone(),
            pod_cidrs: network.pods.cidr_blocks.clone(),
            control_plane_version: control_plane_version.map(|version| format!("v{}", version.trim_start_matches('v'))),
        },
        secrets: secrets(seen)?,
        keys: keys(seen, role)?,
        token: token.cloned(),
        certificate_key: seen.owner.is_keyless.then(|| seen.spare_key.expose()),
        is_staged: seen.owner.turn == Turn::Waiting,
    })))
}

fn names_own_endpoint(discovery: &Discovery) -> bool {
    match &discovery.file {
        Some(file) => file.kube_config.as_ref().is_none_or(|generated| generated.cluster.server.is_some()),
        None => discovery.bootstrap_token.api_server_endpoint.is_some(),
    }
}

/// Core makes this check for a MachineSet only if its template is a KubeadmConfigTemplate.
///
/// An older worker gets only a warning. Core goes on remediating such workers, so one that waited would be one lost.
fn check_skew(seen: &Observed, machine: &str) -> Or<Option<String>> {
    if seen.owner.machine_set.is_none() {
        return Ok(None);
    }
    let Some(control_plane) = control_plane_version(seen)? else { return Ok(None) };
    let release = |version: &str| version.parse::<Version>().ok().map(|version| version.release());
    let Some((ours, theirs)) = release(machine).zip(release(control_plane)) else { return Ok(None) };
    if ours == theirs || seen.skew_is_allowed.ok_or(ConfigStep::Read(Source::SkewExemption))? {
        return Ok(None);
    }
    if ours > theirs {
        return Err(ConfigStep::Wait(Blocker::VersionSkew {
            machine: machine.into(),
            control_plane: control_plane.into(),
        }));
    }
    Ok(Some(format!(
        "kubeadm {machine} joins a control plane at {control_plane}, which kubeadm does not support. Upgrade the workers"
    )))
}

fn control_plane_version(seen: &Observed) -> Or<Option<&str>> {
    if seen.cluster.spec.control_plane_ref.is_none() {
        return Ok(None);
    }
    Ok(seen.control_plane_version.as_ref().ok_or(ConfigStep::Read(Source::ControlPlaneVersion))?.as_deref())
}

fn secrets(seen: &Observed) -> Or<Secrets> {
    let mut found = Secrets::new();
    // The renderer would refuse too, but only after every Secret had been fetched.
    let budget = Budget::default();
    for (field, wanted) in seen.config.spec.secret_references() {
        let (secret, key) = (wanted.name.clone(), wanted.key.clone());
        let Some(read) = seen.secrets.get(&secret) else { return Err(ConfigStep::Read(Source::Secret(secret))) };
        let Some(entries) = read else { return Err(ConfigStep::Wait(Blocker::NoSecret { field, secret })) };
        let Some(value) = entries.get(&key) else {
            return Err(ConfigStep::Wait(Blocker::NoSecretKey { field, secret, key }));
        };
        let refusal = |exceeded| ConfigStep::Wait(Blocker::InvalidSpec(format!("{field}: {exceeded}")));
        budget.spend_bytes(value.len()).map_err(refusal)?;
        found.insert((secret, key), value.clone());
    }
    Ok(found)
}

pub fn keys(seen: &Observed, role: Role) -> Or<Keys> {
    match (&seen.keys, role) {
        (Some(Ok(keys @ Keys::All(_))), _) | (Some(Ok(keys)), Role::Worker) => Ok(keys.clone()),
        // Only the founder gets here, and only while no other machine has started.
        (Some(Err(Unavailable::Missing { secret })), Role::Init) if is_ours_to_make(seen, secret) => {
            Err(ConfigStep::GenerateCertificates)
        }
        (Some(Err(unavailable)), _) => Err(ConfigStep::Wait(Blocker::Certificates(unavailable.clone()))),
        (_, Role::Worker) => Err(ConfigStep::Read(Source::ClusterCa)),
        _ => Err(ConfigStep::Read(Source::Certificates)),
    }
}

fn is_ours_to_make(seen: &Observed, secret: &str) -> bool {
    let is_external = |purpose| purpose == Purpose::EtcdCa && seen.has_external_etcd();
    seen.cluster.spec.control_plane_ref.is_none()
        && seen.config.spec.capstan.restore.is_none()
        && Purpose::GENERATED
            .into_iter()
            .any(|purpose| !is_external(purpose) && purpose.secret_name(seen.cluster.name()) == secret)
}
