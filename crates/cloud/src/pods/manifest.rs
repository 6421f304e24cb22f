//! The objects that make a machine: the user's templates, with what a node needs added.

use capstan_api::infrastructure::{Backing, NODE_CONTAINER, POD_VOLUMES, PodsMachine, SEED_VOLUME};
use capstan_api::meta::TemplateMeta;
use k8s_openapi::api::core::v1::{
    Container, EmptyDirVolumeSource, EnvVar, EnvVarSource, HTTPGetAction, HostPathVolumeSource, ObjectFieldSelector,
    PersistentVolumeClaimVolumeSource, PodSpec, Probe, SecretVolumeSource, Volume, VolumeMount,
};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde_json::{Value, json};

use super::names::{self, Labels, Names, label};
use super::{boot, machine_settings};
use crate::{ErrorKind, InstanceRequest, Result};

const ZONE: &str = "topology.kubernetes.io/zone";
/// Without this, the host's autoscaler may remove a machine to pack its nodes.
const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";

pub struct Manifest {
    pub name: String,
    pub spec: PodSpec,
    pub pod: Value,
    pub secret: Value,
    /// By name.
    pub claims: Vec<(String, Value)>,
}

/// A member of the endpoint is ready only while its API server is.
pub fn build(names: &Names, namespace: &str, request: &InstanceRequest<'_>, is_member: bool) -> Result<Manifest> {
    let (settings, name) = (machine_settings(request.spec)?, names.machine(request.machine));
    let labels = names.labels(&[(label::INSTANCE, &name)]);
    let data = boot::seed(request, &name, &names::provider_id(namespace, &name))?;
    let secret = json!({"metadata": metadata(&name, None, &labels), "data": data});
    let claims = settings.volume_claims.iter().flatten().map(|claim| {
        let (name, mut spec) = (names::claim(&name, &claim.name), claim.spec.clone());
        if let Some(spec) = spec.as_object_mut() {
            spec.entry("accessModes").or_insert_with(|| json!(["ReadWriteOnce"]));
        }
        let claim = json!({"metadata": metadata(&name, claim.metadata.as_ref(), &labels), "spec": spec});
        (name, claim)
    });
    let claims = claims.collect();

    let mut template = settings.pod_template.as_ref().and_then(|it| it.metadata.clone()).unwrap_or_default();
    let annotations = template.annotations.get_or_insert_default();
    annotations.insert(label::MACHINE.into(), request.machine.into());
    annotations.entry(SAFE_TO_EVICT.into()).or_insert_with(|| "false".into());
    let more = template.labels.get_or_insert_default();
    more.extend(request.control_plane.then(|| (label::CONTROL_PLANE.into(), "true".into())));
    more.extend(request.failure_domain.map(|domain| (label::FAILURE_DOMAIN.into(), domain.into())));
    let spec = pod_spec(settings, &name, request, is_member)?;
    let pod = json!({"metadata": metadata(&name, Some(&template), &labels), "spec": spec});
    Ok(Manifest { name, spec, pod, secret, claims })
}

pub fn template_spec(settings: &PodsMachine) -> Result<PodSpec> {
    settings.pod_spec().map_err(|error| ErrorKind::InvalidSpec.with(format!("spec.pods.podTemplate.spec: {error}")))
}

pub fn node_container(spec: &PodSpec) -> Option<&Container> {
    spec.containers.iter().find(|container| container.name == NODE_CONTAINER)
}

fn metadata(name: &str, template: Option<&TemplateMeta>, own: &Labels) -> Value {
    let TemplateMeta { labels, annotations } = template.cloned().unwrap_or_default();
    let labels: Labels = labels.into_iter().flatten().chain(own.clone()).collect();
    json!({"name": name, "labels": labels, "annotations": annotations})
}

fn pod_spec(settings: &PodsMachine, name: &str, request: &InstanceRequest<'_>, is_member: bool) -> Result<PodSpec> {
    let image = settings.image_for(request.kubernetes_version.as_ref());
    let image = image
        .ok_or_else(|| ErrorKind::InvalidSpec.with("the Machine has no version, so spec.pods.image needs a tag"))?;
    let mut spec = template_spec(settings)?;
    spec.restart_policy = Some("Never".into());
    // The machine's users get nothing of the host's by default: no token, no Services and none of its DNS names.
    spec.automount_service_account_token.get_or_insert(false);
    spec.enable_service_links.get_or_insert(false);
    spec.dns_policy.get_or_insert_with(|| "Default".into());
    spec.termination_grace_period_seconds.get_or_insert(10);
    if let Some(domain) = request.failure_domain {
        let zone = spec.node_selector.get_or_insert_default().entry(ZONE.into()).or_insert_with(|| domain.into());
        if zone != domain {
            let problem = format!("the failure domain is {domain:?}, but the pod template selects the zone {zone:?}");
            return Err(ErrorKind::InvalidSpec.with(problem));
        }
    }

    let mut node = node_container(&spec).cloned().unwrap_or_default();
    node.name = NODE_CONTAINER.into();
    if image.starts_with("localhost/") {
        node.image_pull_policy.get_or_insert_with(|| "Never".into());
    }
    node.image = Some(image);
    node.command = Some(boot::command());
    // This makes the container's log the machine's console.
    node.tty = Some(true);
    node.security_context.get_or_insert_default().privileged = Some(true);
    node.env.get_or_insert_default().extend(environment());
    node.readiness_probe = node.readiness_probe.or(is_member.then(|| readiness_probe(request.api_server_port)));
    add_volumes(settings, name, spec.volumes.get_or_insert_default(), node.volume_mounts.get_or_insert_default());
    // The first container is the one that kubectl chooses.
    spec.containers.retain(|container| container.name != NODE_CONTAINER);
    spec.containers.insert(0, node);
    Ok(spec)
}

fn environment() -> [EnvVar; 2] {
    let field_ref = Some(ObjectFieldSelector { field_path: "status.podIP".into(), api_version: None });
    let address = Some(EnvVarSource { field_ref, ..Default::default() });
    [
        // systemd reads this, and then leaves the host's devices and kernel alone.
        EnvVar { name: "container".into(), value: Some("pod".into()), value_from: None },
        EnvVar { name: "POD_IP".into(), value: None, value_from: address },
    ]
}

fn readiness_probe(port: u16) -> Probe {
    let port = IntOrString::Int(port.into());
    let get = HTTPGetAction { port, path: Some("/readyz".into()), scheme: Some("HTTPS".into()), ..Default::default() };
    Probe { http_get: Some(get), period_seconds: Some(2), timeout_seconds: Some(5), ..Default::default() }
}

fn add_volumes(settings: &PodsMachine, pod: &str, volumes: &mut Vec<Volume>, mounts: &mut Vec<VolumeMount>) {
    let named = |name: &str| Volume { name: name.into(), ..Default::default() };
    let mount = |name: &str, path: &str, read_only: bool| VolumeMount {
        name: name.into(),
        mount_path: path.into(),
        read_only: read_only.then_some(true),
        ..Default::default()
    };
    for claim in settings.volume_claims.iter().flatten() {
        let source = PersistentVolumeClaimVolumeSource { claim_name: names::claim(pod, &claim.name), read_only: None };
        volumes.push(Volume { persistent_volume_claim: Some(source), ..named(&claim.name) });
    }
    for own in POD_VOLUMES {
        if mounts.iter().any(|mount| mount.mount_path.trim_end_matches('/') == own.path) {
            continue;
        }
        mounts.push(mount(own.name, own.path, matches!(own.backing, Backing::Host)));
        if volumes.iter().all(|volume| volume.name != own.name) {
            let mut volume = named(own.name);
            let temporary =
                |medium: Option<&str>| EmptyDirVolumeSource { medium: medium.map(Into::into), size_limit: None };
            match own.backing {
                Backing::Disk => volume.empty_dir = Some(temporary(None)),
                Backing::Memory => volume.empty_dir = Some(temporary(Some("Memory"))),
                Backing::Host => volume.host_path = Some(HostPathVolumeSource { path: own.path.into(), type_: None }),
            }
            volumes.push(volume);
        }
    }
    let seed = SecretVolumeSource { secret_name: Some(pod.into()), default_mode: Some(0o400), ..Default::default() };
    volumes.push(Volume { secret: Some(seed), ..named(SEED_VOLUME.0) });
    mounts.push(mount(SEED_VOLUME.0, SEED_VOLUME.1, true));
}

#[cfg(test)]
mod tests {
    use super::*;

    fn built(settings: Value, user_data: &[u8]) -> Result<Manifest> {
        let request = InstanceRequest {
            machine: "a",
            spec: &serde_json::from_value(json!({"pods": settings})).unwrap(),
            kubernetes_version: "v1.34.3".parse().ok(),
            control_plane: true,
            api_server_port: 6443,
            cluster_addresses: Vec::new(),
            group: None,
            failure_domain: Some("east"),
            user_data,
            ignition: false,
        };
        build(&Names::new("one"), "team", &request, true)
    }

    #[test]
    fn the_template_keeps_what_it_sets_and_a_claim_replaces_a_temporary_volume() {
        let probe = json!({"tcpSocket": {"port": 6443}});
        let node =
            json!({"name": "node", "readinessProbe": probe, "volumeMounts": [{"name": "x", "mountPath": "/var/log/"}]});
        let spec = json!({"dnsPolicy": "ClusterFirst", "containers": [{"name": "side", "image": "b"}, node]});
        let claim = json!({"name": "etcd", "spec": {}});
        let Manifest { name, pod, claims, .. } =
            built(json!({"podTemplate": {"spec": spec}, "volumeClaims": [claim]}), b"").unwrap();
        let (spec, node) = (&pod["spec"], &pod["spec"]["containers"][0]);
        assert_eq!([&node["image"], &node["imagePullPolicy"]], ["localhost/capstan-node:v1.34.3", "Never"]);
        assert_eq!((&node["readinessProbe"], &spec["dnsPolicy"]), (&probe, &json!("ClusterFirst")));
        assert_eq!([&spec["nodeSelector"][ZONE], &spec["containers"][1]["name"]], ["east", "side"]);
        let volumes = spec["volumes"].as_array().unwrap();
        let names: Vec<_> = volumes.iter().map(|volume| &volume["name"]).collect();
        assert_eq!(names, ["etcd", "containerd", "kubelet", "run", "modules", "capstan-seed"]);
        assert_eq!(volumes[0]["persistentVolumeClaim"]["claimName"], format!("{name}-etcd"));
        assert_eq!(claims[0].1["spec"]["accessModes"], json!(["ReadWriteOnce"]));
    }

    #[test]
    fn a_template_cannot_leave_its_failure_domain() {
        let settings = json!({"podTemplate": {"spec": {"nodeSelector": {ZONE: "west"}}}});
        assert_eq!(built(settings, b"").err().unwrap().kind, ErrorKind::InvalidSpec);
    }

    #[test]
    fn user_data_too_large_for_a_secret_is_compressed() {
        let secret = built(json!({}), &vec![b'a'; 2 << 20]).unwrap().secret;
        assert!(secret["data"]["user-data"].as_str().unwrap().starts_with("H4sI"));
    }
}
