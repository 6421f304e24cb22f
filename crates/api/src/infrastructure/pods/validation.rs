use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::{Container, PersistentVolumeClaimSpec, PodSpec};

use super::{HostServiceType, NODE_CONTAINER, POD_VOLUMES, PodsCluster, PodsMachine, SEED_VOLUME, embedded};
use crate::admission::{Findings, Path};
use crate::infrastructure::quantity;
use crate::infrastructure::settings::{ClusterSettings, MachineSettings, validate_ranges};
use crate::meta::{TemplateMeta, is_dns_subdomain};

const OWN_KEYS: &str = "capstan.cluster.x-k8s.io/";
const NAME_RULE: &str = "must be up to 63 lower-case letters and digits, with '-' between them";

impl ClusterSettings for PodsCluster {
    fn validate(&self, path: &Path, findings: &mut Findings) {
        if !self.namespace.as_deref().is_none_or(is_dns_label) {
            findings.error(path.field("namespace"), NAME_RULE);
        }
        if let Some(services) = &self.service_load_balancers {
            validate_annotations(&services.annotations, &path.field("serviceLoadBalancers"), findings);
        }
        if let Some(ranges) = &self.allowed_api_ranges {
            let path = path.field("allowedAPIRanges");
            if self.endpoint_type() != HostServiceType::LoadBalancer {
                findings.error(&path, "can be enforced only when loadBalancer.type is LoadBalancer");
            }
            validate_ranges(ranges, &path, findings);
        }
        let Some(balancer) = &self.load_balancer else { return };
        let path = path.field("loadBalancer");
        validate_annotations(&balancer.annotations, &path, findings);
        let is_described = balancer.type_.is_some() || balancer.annotations.is_some();
        if !self.has_load_balancer() && is_described {
            findings.error(&path, "is not enabled, so it takes no other field");
        }
    }

    fn validate_change(&self, old: &Self, path: &Path, findings: &mut Findings) {
        findings.immutable(path.field("namespace"), &old.namespace, &self.namespace);
        findings.immutable(path.field("loadBalancer.enabled"), &old.has_load_balancer(), &self.has_load_balancer());
        findings.immutable(path.field("loadBalancer.type"), &old.endpoint_type(), &self.endpoint_type());
    }

    fn has_load_balancer(&self) -> bool {
        Self::has_load_balancer(self)
    }
}

impl MachineSettings for PodsMachine {
    fn validate(&self, path: &Path, findings: &mut Findings) {
        let is_image = |image: &str| {
            image.starts_with(|c: char| c.is_ascii_alphanumeric())
                && image.ends_with(|c: char| c.is_ascii_alphanumeric())
                && image.chars().all(|c| c.is_ascii_alphanumeric() || "._-/:@".contains(c))
        };
        if !self.image.as_deref().is_none_or(is_image) {
            findings.error(path.field("image"), "must be an image name, such as example.com/node");
        }
        let template = self.pod_template.clone().unwrap_or_default();
        validate_metadata(template.metadata.as_ref(), &path.field("podTemplate.metadata"), findings);
        let spec_path = path.field("podTemplate.spec");
        let pod = template.spec.map_or(Some(PodSpec::default()), |spec| embedded::read(&spec, &spec_path, findings));
        if let Some(pod) = &pod {
            validate_pod(pod, &spec_path, findings);
        }
        self.validate_claims(pod.as_ref(), &path.field("volumeClaims"), findings);
    }

    fn unique_fields(&self) -> Vec<&'static str> {
        let names_a_volume = self.volume_claims.iter().flatten().any(|claim| claim.spec.get("volumeName").is_some());
        Vec::from_iter(names_a_volume.then_some("volumeClaims[*].spec.volumeName"))
    }
}

impl PodsMachine {
    fn validate_claims(&self, pod: Option<&PodSpec>, path: &Path, findings: &mut Findings) {
        let volumes = pod.into_iter().flat_map(|pod| pod.volumes.iter().flatten());
        let mut taken: BTreeSet<_> = volumes.map(|volume| volume.name.as_str()).chain([SEED_VOLUME.0]).collect();
        for (index, claim) in self.volume_claims.iter().flatten().enumerate() {
            let path = path.at(index);
            if !is_dns_label(&claim.name) {
                findings.error(path.field("name"), NAME_RULE);
            } else if !taken.insert(&claim.name) {
                findings.error(path.field("name"), "is already the name of a volume");
            } else if pod.is_some_and(|pod| !is_used(pod, &claim.name)) {
                findings.error(path.field("name"), "is mounted by no container of podTemplate");
            }
            validate_metadata(claim.metadata.as_ref(), &path.field("metadata"), findings);
            let Some(spec) = embedded::read::<PersistentVolumeClaimSpec>(&claim.spec, &path.field("spec"), findings)
            else {
                continue;
            };
            let size = spec.resources.and_then(|resources| resources.requests?.remove("storage"));
            if size.and_then(|size| quantity::scaled(&size, 1)).is_none_or(|bytes| bytes == 0) {
                findings.error(path.field("spec.resources.requests.storage"), "must be a size, such as 20Gi");
            }
        }
    }
}

fn validate_pod(pod: &PodSpec, path: &Path, findings: &mut Findings) {
    const SHARED: &str = "cannot be true: the machine's systemd and kubelet need namespaces of their own";
    let policy_restarts = pod.restart_policy.as_deref().is_some_and(|policy| policy != "Never");
    for (field, is_wrong, problem) in [
        ("restartPolicy", policy_restarts, "must be Never: a restarted container has lost the node's identity"),
        ("hostNetwork", pod.host_network == Some(true), SHARED),
        ("hostPID", pod.host_pid == Some(true), SHARED),
        ("shareProcessNamespace", pod.share_process_namespace == Some(true), SHARED),
        ("hostname", pod.hostname.is_some(), "is set by the operator"),
    ] {
        if is_wrong {
            findings.error(path.field(field), problem);
        }
    }
    if let Some(index) = pod.volumes.iter().flatten().position(|volume| volume.name == SEED_VOLUME.0) {
        findings.error(path.field("volumes").at(index).field("name"), "is the operator's own volume");
    }
    for (index, container) in pod.containers.iter().enumerate() {
        let path = path.field("containers").at(index);
        if container.name == NODE_CONTAINER {
            validate_node(container, &path, findings);
        } else if container.image.is_none() {
            findings.error(path.field("image"), "is required, unless this is the machine itself, named `node`");
        }
    }
}

fn validate_node(node: &Container, path: &Path, findings: &mut Findings) {
    let privileged = node.security_context.as_ref().and_then(|context| context.privileged);
    for (field, is_wrong, problem) in [
        ("image", node.image.is_some(), "belongs in the field `image`, beside podTemplate"),
        ("command", node.command.is_some(), "is set by the operator"),
        ("args", node.args.is_some(), "is set by the operator"),
        ("securityContext.privileged", privileged == Some(false), "cannot be false: a node needs its privileges"),
    ] {
        if is_wrong {
            findings.error(path.field(field), problem);
        }
    }
    let Some(resources) = &node.resources else { return };
    for (list, amounts) in [("limits", &resources.limits), ("requests", &resources.requests)] {
        for (name, _) in amounts.iter().flatten().filter(|(_, amount)| quantity::scaled(amount, 1).is_none()) {
            findings.error(path.field("resources").field(list).at(name), "must be a quantity, such as 2 or 4Gi");
        }
    }
}

fn is_used(pod: &PodSpec, volume: &str) -> bool {
    let uses = |container: &Container| {
        container.volume_mounts.iter().flatten().any(|mount| mount.name == volume)
            || container.volume_devices.iter().flatten().any(|device| device.name == volume)
    };
    POD_VOLUMES.iter().any(|own| own.name == volume)
        || pod.containers.iter().chain(pod.init_containers.iter().flatten()).any(uses)
}

fn validate_annotations(annotations: &Option<BTreeMap<String, String>>, path: &Path, findings: &mut Findings) {
    validate_metadata(Some(&TemplateMeta { labels: None, annotations: annotations.clone() }), path, findings);
}

fn validate_metadata(metadata: Option<&TemplateMeta>, path: &Path, findings: &mut Findings) {
    let Some(metadata) = metadata else { return };
    metadata.validate(path, findings);
    for (field, entries) in [("labels", &metadata.labels), ("annotations", &metadata.annotations)] {
        for key in entries.iter().flat_map(BTreeMap::keys).filter(|key| key.contains(OWN_KEYS)) {
            findings.error(path.field(field).at(key), "is the operator's own key");
        }
    }
}

fn is_dns_label(name: &str) -> bool {
    name.len() <= 63 && !name.contains('.') && is_dns_subdomain(name)
}
