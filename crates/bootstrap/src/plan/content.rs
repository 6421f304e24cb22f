//! Gathers what the renderer needs.

use capstan_api::bootstrap::Discovery;
use capstan_api::meta::Meta;
use capstan_api::version::Version;
use capstan_pki::{BootstrapToken, Purpose};
use capstan_runtime::certificates::Unavailable;

use super::{Blocker, Keys, Observed, Or, Source, Step};
use crate::render::{self, Certificates, ClusterFacts, Input, Role, Secrets, UserData};

pub fn render(seen: &Observed, role: Role, token: Option<&BootstrapToken>) -> Or<Box<UserData>> {
    let (spec, cluster) = (&seen.config.spec, &seen.cluster);
    let kubernetes_version = seen.owner.version.as_deref().ok_or(Step::Wait(Blocker::NoVersion))?;
    if role != Role::Init && cluster.endpoint().is_none() && !names_own_endpoint(&spec.join_configuration.discovery) {
        return Err(Step::Wait(Blocker::Endpoint));
    }
    let skew_warning = if role == Role::Worker { check_skew(seen, kubernetes_version)? } else { None };
    let network = &cluster.spec.cluster_network;
    let control_plane_version =
        if render::needs_control_plane_version(spec) { control_plane_version(seen)? } else { None };
    let token = token.map(BootstrapToken::expose);
    let input = Input {
        spec,
        role,
        kubernetes_version,
        cluster: &ClusterFacts {
            name: cluster.name().to_owned(),
            endpoint: cluster.endpoint().map(ToString::to_string),
            service_domain: network.service_domain.clone(),
            service_cidrs: network.services.cidr_blocks.clone(),
            pod_cidrs: network.pods.cidr_blocks.clone(),
            control_plane_version: control_plane_version.map(|version| format!("v{}", version.trim_start_matches('v'))),
        },
        secrets: &secrets(seen)?,
        certificates: certificates(seen, role)?,
        token: token.as_deref(),
    };
    let mut data = render::render(&input).map_err(|cause| Step::Wait(Blocker::InvalidSpec(format!("{cause:#}"))))?;
    data.warnings.extend(skew_warning);
    Ok(Box::new(data))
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
    if ours == theirs || seen.skew_is_allowed.ok_or(Step::Read(Source::SkewExemption))? {
        return Ok(None);
    }
    if ours > theirs {
        return Err(Step::Wait(Blocker::VersionSkew { machine: machine.into(), control_plane: control_plane.into() }));
    }
    Ok(Some(format!(
        "kubeadm {machine} joins a control plane at {control_plane}, which kubeadm does not support. Upgrade the workers"
    )))
}

fn control_plane_version(seen: &Observed) -> Or<Option<&str>> {
    if seen.cluster.spec.control_plane_ref.is_none() {
        return Ok(None);
    }
    Ok(seen.control_plane_version.as_ref().ok_or(Step::Read(Source::ControlPlaneVersion))?.as_deref())
}

fn secrets(seen: &Observed) -> Or<Secrets> {
    let mut found = Secrets::new();
    for (field, wanted) in seen.config.spec.secret_references() {
        let (secret, key) = (wanted.name.clone(), wanted.key.clone());
        let Some(read) = seen.secrets.get(&secret) else { return Err(Step::Read(Source::Secret(secret))) };
        let Some(entries) = read else { return Err(Step::Wait(Blocker::NoSecret { field, secret })) };
        let Some(value) = entries.get(&key) else {
            return Err(Step::Wait(Blocker::NoSecretKey { field, secret, key }));
        };
        found.insert((secret, key), value.clone());
    }
    Ok(found)
}

fn certificates(seen: &Observed, role: Role) -> Or<Certificates<'_>> {
    match (&seen.keys, role) {
        (Some(Ok(Keys::All(all))), _) => Ok(Certificates::All(all)),
        (Some(Ok(Keys::ClusterCa(certificate))), Role::Worker) => Ok(Certificates::ClusterCa(certificate)),
        // Only the founder gets here, and only while no other machine has started.
        (Some(Err(Unavailable::Missing { secret })), Role::Init) if is_ours_to_make(seen, secret) => {
            Err(Step::GenerateCertificates)
        }
        (Some(Err(unavailable)), _) => Err(Step::Wait(Blocker::Certificates(unavailable.clone()))),
        (_, Role::Worker) => Err(Step::Read(Source::ClusterCa)),
        _ => Err(Step::Read(Source::Certificates)),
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
