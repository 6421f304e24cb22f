//! kubeadm's own configuration documents, made from a config's spec.
//!
//! The bootstrap provider writes them to machines, and the control plane keeps `kubeadm-config` in step with them.
//! The spec's blocks follow kubeadm's v1beta4 closely, so each document starts as the block's JSON.

pub mod yaml;

use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::bootstrap::{ConfigSpec, InitConfiguration, JoinConfiguration};
use crate::version::{InvalidVersion, Version};

pub use yaml::to_yaml;

/// What a machine's configuration takes from its Cluster.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ClusterFacts {
    pub name: String,
    /// The control plane's `host:port`.
    pub endpoint: Option<String>,
    pub service_domain: Option<String>,
    pub service_cidrs: Vec<String>,
    pub pod_cidrs: Vec<String>,
    /// What templated files see as `.controlPlane.version`.
    pub control_plane_version: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Converted {
    pub document: Value,
    /// The paths in the spec of fields that are set, but that this kubeadm has no place for.
    pub dropped: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the Kubernetes version {0}")]
    Invalid(#[from] InvalidVersion),
    #[error("Kubernetes {0} is not supported: the oldest is v1.22.0")]
    TooOld(Version),
    #[error("cannot convert the spec for kubeadm: {0}")]
    Json(#[from] serde_json::Error),
}

pub fn cluster_configuration(
    spec: &ConfigSpec,
    kubernetes_version: &str,
    cluster: &ClusterFacts,
) -> Result<Converted, Error> {
    let mut draft = Draft::new("clusterConfiguration", &spec.cluster_configuration, kubernetes_version)?;
    draft.fill("/clusterName", &cluster.name);
    draft.fill("/kubernetesVersion", &draft.version.to_string());
    draft.fill("/controlPlaneEndpoint", cluster.endpoint.as_deref().unwrap_or_default());
    draft.fill("/networking/dnsDomain", cluster.service_domain.as_deref().unwrap_or_default());
    draft.fill("/networking/serviceSubnet", &cluster.service_cidrs.join(","));
    draft.fill("/networking/podSubnet", &cluster.pod_cidrs.join(","));

    if draft.is_v1beta3() {
        for component in ["apiServer", "controllerManager", "scheduler", "etcd/local"] {
            draft.arguments_to_map(&format!("/{component}/extraArgs"));
            draft.discard(&format!("/{component}/extraEnvs"));
        }
        for field in ["/encryptionAlgorithm", "/certificateValidityPeriodDays", "/caCertificateValidityPeriodDays"] {
            draft.discard(field);
        }
        if let Some(seconds) = spec.init_configuration.timeouts.control_plane_component_health_check_seconds {
            draft.fill("/apiServer/timeoutForControlPlane", &duration(seconds.into()));
        }
    }
    convert_durations(&mut draft.document, "Days", 24 * 3600);
    Ok(draft.finish("ClusterConfiguration"))
}

pub fn init_configuration(init: &InitConfiguration, kubernetes_version: &str) -> Result<Converted, Error> {
    let mut draft = Draft::new("initConfiguration", init, kubernetes_version)?;
    for token in draft.document.get_mut("bootstrapTokens").and_then(Value::as_array_mut).into_iter().flatten() {
        convert_durations(token, "Seconds", 1);
    }
    Ok(draft.finish_node("InitConfiguration"))
}

pub fn join_configuration(join: &JoinConfiguration, kubernetes_version: &str) -> Result<Converted, Error> {
    let mut draft = Draft::new("joinConfiguration", join, kubernetes_version)?;
    // This describes a file that we write; kubeadm only takes the file's path.
    draft.take("/discovery/file/kubeConfig");
    if draft.is_v1beta3()
        && let Some(seconds) = draft.take("/timeouts/tlsBootstrapSeconds").as_ref().and_then(Value::as_i64)
    {
        draft.fill("/discovery/timeout", &duration(seconds));
    }
    Ok(draft.finish_node("JoinConfiguration"))
}

struct Draft {
    block: &'static str,
    version: Version,
    document: Value,
    dropped: Vec<String>,
}

impl Draft {
    fn new(block: &'static str, content: &impl Serialize, version: &str) -> Result<Self, Error> {
        let version: Version = version.parse()?;
        if version.release() < (1, 22) {
            return Err(Error::TooOld(version));
        }
        Ok(Self { block, version, document: serde_json::to_value(content)?, dropped: Vec::new() })
    }

    fn is_v1beta3(&self) -> bool {
        self.version.release() < (1, 31)
    }

    /// Sets a field that the spec left unset, unless `value` is empty too.
    fn fill(&mut self, pointer: &str, value: &str) {
        if value.is_empty() {
            return;
        }
        let field = pointer.split('/').skip(1).fold(&mut self.document, |parent, key| &mut parent[key]);
        if field.as_str().is_none_or(str::is_empty) {
            *field = value.into();
        }
    }

    fn take(&mut self, pointer: &str) -> Option<Value> {
        let (parent, key) = pointer.rsplit_once('/')?;
        self.document.pointer_mut(parent)?.as_object_mut()?.remove(key)
    }

    fn discard(&mut self, pointer: &str) {
        if self.take(pointer).is_some() {
            self.dropped.push(format!("{}{}", self.block, pointer.replace('/', ".")));
        }
    }

    fn arguments_to_map(&mut self, pointer: &str) {
        let Some(field) = self.document.pointer_mut(pointer) else { return };
        let entry = |argument: &Value| Some((argument["name"].as_str()?.to_owned(), argument["value"].clone()));
        *field = field.as_array().into_iter().flatten().filter_map(entry).collect::<Map<_, _>>().into();
    }

    fn finish_node(mut self, kind: &str) -> Converted {
        if self.is_v1beta3() {
            self.arguments_to_map("/nodeRegistration/kubeletExtraArgs");
            self.discard("/nodeRegistration/imagePullSerial");
            // v1beta3 has this one in the ClusterConfiguration.
            self.take("/timeouts/controlPlaneComponentHealthCheckSeconds");
            if let Some(Value::Object(timeouts)) = self.take("/timeouts") {
                self.dropped.extend(timeouts.keys().map(|name| format!("{}.timeouts.{name}", self.block)));
            }
        } else if let Some(timeouts) = self.document.get_mut("timeouts") {
            convert_durations(timeouts, "Seconds", 1);
        }
        self.finish(kind)
    }

    fn finish(mut self, kind: &str) -> Converted {
        let api = if self.is_v1beta3() { "kubeadm.k8s.io/v1beta3" } else { "kubeadm.k8s.io/v1beta4" };
        self.document["apiVersion"] = json!(api);
        self.document["kind"] = json!(kind);
        // As kubeadm writes them. Scripts that edit these documents by line count on the order.
        self.document.sort_all_objects();
        Converted { document: self.document, dropped: self.dropped }
    }
}

/// Turns each number whose name ends in `suffix`, such as `ttlSeconds`, into a duration such as `ttl`.
fn convert_durations(object: &mut Value, suffix: &str, unit_seconds: i64) {
    let Some(fields) = object.as_object_mut() else { return };
    let convert = |(key, value): (String, Value)| match (key.strip_suffix(suffix), value.as_i64()) {
        (Some(name), Some(count)) => (name.to_owned(), duration(count * unit_seconds).into()),
        _ => (key, value),
    };
    *fields = std::mem::take(fields).into_iter().map(convert).collect();
}

/// As Go prints one.
fn duration(seconds: i64) -> String {
    match (seconds / 3600, seconds / 60 % 60) {
        (1.., minutes) => format!("{}h{minutes}m{}s", seconds / 3600, seconds % 60),
        (0, minutes @ 1..) => format!("{minutes}m{}s", seconds % 60),
        _ => format!("{seconds}s"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn convert(version: &str) -> Result<Converted, Error> {
        let spec = json!({
            "clusterConfiguration": {
                "apiServer": {"extraArgs": [{"name": "v", "value": "2"}]},
                "certificateValidityPeriodDays": 2,
            },
            "initConfiguration": {"timeouts": {"controlPlaneComponentHealthCheckSeconds": 90}},
        });
        let pod_cidrs = vec!["10.0.0.0/16".into(), "fd00::/56".into()];
        let cluster = ClusterFacts { name: "a".into(), pod_cidrs, ..Default::default() };
        cluster_configuration(&serde_json::from_value(spec).unwrap(), version, &cluster)
    }

    #[test]
    fn writes_v1beta4_from_1_31() {
        let expected = "\
apiServer:
  extraArgs:
  - name: v
    value: \"2\"
apiVersion: kubeadm.k8s.io/v1beta4
certificateValidityPeriod: \"48h0m0s\"
clusterName: a
kind: ClusterConfiguration
kubernetesVersion: v1.31.0-rc.1
networking:
  podSubnet: 10.0.0.0/16,fd00::/56
";
        assert_eq!(to_yaml(&convert("1.31.0-rc.1").unwrap().document), expected);
    }

    #[test]
    fn names_what_v1beta3_cannot_hold() {
        let converted = convert("v1.30.9").unwrap();
        let api_server = json!({"extraArgs": {"v": "2"}, "timeoutForControlPlane": "1m30s"});
        assert_eq!(converted.document["apiServer"], api_server);
        assert_eq!(converted.dropped, ["clusterConfiguration.certificateValidityPeriodDays"]);
    }

    #[test]
    fn refuses_a_version_before_1_22() {
        assert!(matches!(convert("v1.21.14"), Err(Error::TooOld(_))));
    }
}
