//! What the rest of a file says about a config: its Cluster, its Kubernetes version and its Secrets.

use anyhow::{Context, Result};
use capstan_api::kubeadm::ClusterFacts;
use capstan_api::version::{InvalidVersion, Version};
use serde_json::Value;

use crate::kinds::Kind;
use crate::manifest::Object;
use crate::variables;

const DEFAULT_VERSION: &str = "v1.34.3";
const PLACEHOLDER_CLUSTER: &str = "cluster";
const PLACEHOLDER_ENDPOINT: &str = "cluster.invalid:6443";
const CLUSTER_LABEL: &str = "/metadata/labels/cluster.x-k8s.io~1cluster-name";

pub fn parse_version(text: &str) -> Result<Version, InvalidVersion> {
    format!("v{}", text.strip_prefix('v').unwrap_or(text)).parse()
}

/// The kind that an object which is passed over was probably meant to have.
pub fn misspelt_kind(object: &Object) -> Option<&'static str> {
    let has = |fields: [&str; 2]| fields.iter().any(|pointer| object.value.pointer(pointer).is_some());
    let meant = if object.api_version().starts_with("cluster.x-k8s.io/")
        && has(["/spec/clusterNetwork", "/spec/controlPlaneEndpoint"])
    {
        "Cluster"
    } else if object.api_version() == "v1" && strsim::osa_distance(&object.kind().to_lowercase(), "secret") <= 1 {
        "Secret"
    } else {
        return None;
    };
    Some(meant).filter(|meant| *meant != object.kind())
}

pub struct Surroundings<'a> {
    pub object: &'a Object,
    /// The objects that could share its namespace.
    neighbours: Vec<&'a Object>,
}

impl<'a> Surroundings<'a> {
    pub fn new(object: &'a Object, all: &'a [Object]) -> Self {
        let is_near = |other: &&Object| other.namespace().zip(object.namespace()).is_none_or(|(a, b)| a == b);
        Self { object, neighbours: all.iter().filter(is_near).collect() }
    }

    /// The last one, as after `kubectl apply`.
    pub fn secret(&self, name: &str) -> Option<&'a Object> {
        self.of_kind("Secret").filter(|secret| secret.name() == name).last()
    }

    pub fn cluster_name(&self) -> &'a str {
        let from_ca = || {
            let cas = self.of_kind("Secret").filter(|secret| self.could_be_a_clusters(secret));
            let suffixes = ["-ca", "-etcd", "-proxy", "-sa"];
            let mut names: Vec<_> =
                cas.filter_map(|ca| suffixes.iter().find_map(|end| ca.name().strip_suffix(end))).collect();
            names.dedup();
            only(names)
        };
        self.stated_cluster().or(self.cluster().map(Object::name)).or_else(from_ca).unwrap_or(PLACEHOLDER_CLUSTER)
    }

    pub fn cluster_facts(&self) -> ClusterFacts {
        let spec = self.cluster().map_or(&Value::Null, |cluster| &cluster.value["spec"]);
        let (network, endpoint) = (&spec["clusterNetwork"], &spec["controlPlaneEndpoint"]);
        let blocks =
            |name: &str| network[name]["cidrBlocks"].as_array().into_iter().flatten().filter_map(settled).collect();
        let address = settled(&endpoint["host"])
            .zip(settled(&endpoint["port"]))
            .map(|(host, port)| if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") });
        ClusterFacts {
            name: self.cluster_name().to_owned(),
            endpoint: Some(address.unwrap_or(PLACEHOLDER_ENDPOINT.into())),
            service_domain: settled(&network["serviceDomain"]),
            service_cidrs: blocks("services"),
            pod_cidrs: blocks("pods"),
            control_plane_version: None,
        }
    }

    pub fn kubernetes_version(&self, warnings: &mut Vec<String>) -> Result<String> {
        let own = settled(&self.object.value["spec"]["version"]);
        let stated = own.or_else(|| settled(&machine_spec(self.user()?)["version"]));
        let Some(version) = stated.or_else(|| self.control_plane_version()) else {
            warnings.push(format!(
                "no Kubernetes version is given, so {DEFAULT_VERSION} is assumed; see --kubernetes-version"
            ));
            return Ok(DEFAULT_VERSION.into());
        };
        Ok(parse_version(&version).context("spec.version")?.to_string())
    }

    pub fn control_plane_version(&self) -> Option<String> {
        let cluster = self.cluster().map_or(&Value::Null, |cluster| &cluster.value["spec"]);
        let named = &cluster["controlPlaneRef"]["name"];
        let is_ours = |other: &&Object| {
            Kind::named(other.kind()).is_some_and(Kind::is_control_plane) && (named.is_null() || named == other.name())
        };
        let control_plane = || only(self.neighbours.iter().copied().filter(is_ours));
        let version =
            settled(&self.object.value["spec"]["version"]).or_else(|| settled(&cluster["topology"]["version"]));
        let version = version.or_else(|| settled(&control_plane()?.value["spec"]["version"]))?;
        Some(parse_version(&version).map_or(version, |parsed| parsed.to_string()))
    }

    fn of_kind(&self, kind: &str) -> impl Iterator<Item = &'a Object> {
        self.neighbours.iter().copied().filter(move |other| other.kind() == kind)
    }

    fn is_named_by(&self, reference: &Value) -> bool {
        reference["name"] == self.object.name()
            && reference["kind"].as_str().and_then(Kind::named) == Kind::named(self.object.kind())
    }

    /// The Machine, MachineDeployment or MachinePool that boots from this config.
    fn user(&self) -> Option<&'a Object> {
        self.neighbours.iter().copied().find(|other| self.is_named_by(&machine_spec(other)["bootstrap"]["configRef"]))
    }

    fn stated_cluster(&self) -> Option<&'a str> {
        self.object.text(CLUSTER_LABEL).or_else(|| self.user()?.text("/spec/clusterName"))
    }

    fn cluster(&self) -> Option<&'a Object> {
        let clusters = || self.of_kind("Cluster").filter(|other| other.api_version().starts_with("cluster.x-k8s.io/"));
        if let Some(name) = self.stated_cluster() {
            return clusters().find(|cluster| cluster.name() == name);
        }
        clusters().find(|cluster| self.is_named_by(&cluster.value["spec"]["controlPlaneRef"])).or(only(clusters()))
    }

    /// A registry's CA, which a file takes its content from, may be called `registry-ca` too.
    fn could_be_a_clusters(&self, secret: &Object) -> bool {
        let has_pair = ["data", "stringData"]
            .iter()
            .any(|field| ["tls.crt", "tls.key"].iter().any(|key| secret.value[field].get(key).is_some()));
        has_pair && !self.object.value["spec"].to_string().contains(&format!("\"name\":{}", Value::from(secret.name())))
    }
}

fn machine_spec(object: &Object) -> &Value {
    object.value.pointer("/spec/template/spec").unwrap_or(&object.value["spec"])
}

fn only<T>(items: impl IntoIterator<Item = T>) -> Option<T> {
    let mut items = items.into_iter();
    items.next().filter(|_| items.next().is_none())
}

/// A string or number as text, with variables at their defaults. `None` if it is empty or cannot be known.
fn settled(value: &Value) -> Option<String> {
    let text = if value.is_number() { value.to_string() } else { variables::with_defaults(value.as_str()?)? };
    Some(text.trim_matches(['"', '\'']).to_owned()).filter(|text| !text.is_empty())
}
