//! What the rest of a file says about a config: its Cluster, its Kubernetes version and its Secrets.

use anyhow::{Context, Result};
use capstan_api::kubeadm::ClusterFacts;
use serde_json::Value;

use crate::kinds::{Kind, parse_version};
use crate::manifest::{Index, Object};
use crate::variables;

const DEFAULT_VERSION: &str = "v1.34.3";
const PLACEHOLDER_CLUSTER: &str = "cluster";
const PLACEHOLDER_ENDPOINT: &str = "cluster.invalid:6443";
const CLUSTER_LABEL: &str = "/metadata/labels/cluster.x-k8s.io~1cluster-name";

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

/// What an object is looked for by.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Key<'a> {
    Secret(&'a str),
    /// A Secret that has the name and the entries of a cluster's certificate authority.
    Authority,
    /// With no name, any.
    Cluster(Option<&'a str>),
    ControlPlane(Option<&'a str>),
    /// A Cluster, by its control plane.
    ClusterOf(Kind, &'a str),
    /// A Machine, MachineDeployment or MachinePool, by its config.
    UserOf(Kind, &'a str),
}

pub fn index(objects: &[Object]) -> Index<'_, Key<'_>> {
    Index::new(objects, keys_of)
}

fn keys_of(object: &Object) -> Vec<Key<'_>> {
    let name = object.name();
    let mut keys = Vec::new();
    keys.extend(target(&machine_spec(object)["bootstrap"]["configRef"]).map(|(kind, name)| Key::UserOf(kind, name)));
    if object.kind() == "Secret" {
        let has_pair = object.secret_keys().iter().any(|key| ["tls.crt", "tls.key"].contains(key));
        keys.push(Key::Secret(name));
        keys.extend(cluster_of_authority(object).filter(|_| has_pair).map(|_| Key::Authority));
    } else if object.kind() == "Cluster" && object.api_version().starts_with("cluster.x-k8s.io/") {
        keys.extend([Key::Cluster(None), Key::Cluster(Some(name))]);
        keys.extend(target(&object.value["spec"]["controlPlaneRef"]).map(|(kind, name)| Key::ClusterOf(kind, name)));
    } else if Kind::named(object.kind()).is_some_and(Kind::is_control_plane) {
        keys.extend([Key::ControlPlane(None), Key::ControlPlane(Some(name))]);
    }
    keys
}

fn target(reference: &Value) -> Option<(Kind, &str)> {
    Kind::named(reference["kind"].as_str()?).zip(reference["name"].as_str())
}

fn cluster_of_authority(secret: &Object) -> Option<&str> {
    ["-ca", "-etcd", "-proxy", "-sa"].iter().find_map(|end| secret.name().strip_suffix(end))
}

pub struct Surroundings<'a> {
    pub object: &'a Object,
    pub index: &'a Index<'a, Key<'a>>,
}

impl<'a> Surroundings<'a> {
    /// The last one, as after `kubectl apply`.
    pub fn secret<'b>(&'b self, name: &'b str) -> Option<&'b Object> {
        self.near(Key::Secret(name)).next_back()
    }

    pub fn cluster_name(&self) -> &'a str {
        let from_ca = || {
            // A registry's CA, which a file takes its content from, may be called `registry-ca` too.
            let spec = self.object.value["spec"].to_string();
            let is_unused = |secret: &&Object| !spec.contains(&format!("\"name\":{}", Value::from(secret.name())));
            let mut names = self.near(Key::Authority).filter(is_unused).filter_map(cluster_of_authority);
            names.next().filter(|first| names.all(|name| name == *first))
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
        let control_plane = || only(self.near(Key::ControlPlane(cluster["controlPlaneRef"]["name"].as_str())));
        let version =
            settled(&self.object.value["spec"]["version"]).or_else(|| settled(&cluster["topology"]["version"]));
        let version = version.or_else(|| settled(&control_plane()?.value["spec"]["version"]))?;
        Some(parse_version(&version).map_or(version, |parsed| parsed.to_string()))
    }

    /// Among the objects that could share its namespace.
    fn near<'b>(&self, key: Key<'b>) -> impl DoubleEndedIterator<Item = &'b Object> + use<'b>
    where
        'a: 'b,
    {
        let index: &'b Index<'b, Key<'b>> = self.index;
        index.near(key, self.object.namespace())
    }

    /// The Machine, MachineDeployment or MachinePool that boots from this config.
    fn user(&self) -> Option<&'a Object> {
        self.near(Key::UserOf(Kind::named(self.object.kind())?, self.object.name())).next()
    }

    fn stated_cluster(&self) -> Option<&'a str> {
        self.object.text(CLUSTER_LABEL).or_else(|| self.user()?.text("/spec/clusterName"))
    }

    fn cluster(&self) -> Option<&'a Object> {
        if let Some(name) = self.stated_cluster() {
            return self.near(Key::Cluster(Some(name))).next();
        }
        let by_reference = || self.near(Key::ClusterOf(Kind::named(self.object.kind())?, self.object.name())).next();
        by_reference().or_else(|| only(self.near(Key::Cluster(None))))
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
