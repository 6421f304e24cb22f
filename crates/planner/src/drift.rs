//! How a machine differs from the spec. Only a difference that would change a new machine counts.

mod exact;

use std::collections::BTreeSet;
use std::fmt;

use capstan_api::bootstrap::ConfigSpec;
use capstan_api::family::ControlPlane;
use capstan_api::version::Version;
use serde_json::{Map, Value, json};

use super::pods::CONTROL_PLANE_ROLE;

const ROOT: &str = "spec.kubeadmConfigSpec";
/// Fields that are changed in place, are read only while a machine or the cluster is first set up, or are rewritten
/// by conversion between API versions.
const IGNORED: [(&str, &str); 9] = [
    ("/clusterConfiguration", "dns"),
    ("/clusterConfiguration", "controlPlaneEndpoint"),
    ("/initConfiguration", "bootstrapTokens"),
    ("/initConfiguration/timeouts", "controlPlaneComponentHealthCheckSeconds"),
    ("/joinConfiguration", "discovery"),
    ("/joinConfiguration/timeouts", "controlPlaneComponentHealthCheckSeconds"),
    ("/capstan", "kubeProxyConfiguration"),
    ("/capstan", "restore"),
    ("/capstan", KUBELET_CONFIGURATION),
];

/// Free-form, so it is compared as it stands: an empty list in it may well mean something.
const KUBELET_CONFIGURATION: &str = "kubeletConfiguration";

/// A field in which a machine differs from the spec.
#[derive(Clone, PartialEq)]
pub enum Drift {
    Version {
        old: String,
        new: String,
    },
    Infrastructure {
        old: Template,
        new: Template,
    },
    /// The values are in their normal form, in which null is a field at its default.
    Config {
        path: String,
        old: Value,
        new: Value,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub struct Template {
    /// As in `Kind.group`.
    pub group_kind: String,
    pub name: String,
}

/// A config's values may be secret, so only the version shows its own.
impl fmt::Display for Drift {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Version { old, new } => write!(f, "spec.version ({old} to {new})"),
            Self::Infrastructure { .. } => f.write_str("spec.machineTemplate.spec.infrastructureRef"),
            Self::Config { path, .. } => f.write_str(path),
        }
    }
}

impl fmt::Debug for Drift {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// How a machine differs from the control plane's spec.
///
/// `cloned_from` is the group-kind and name of the template that its infrastructure came from. What is unknown
/// counts as equal, so that a half-finished restore replaces nothing.
pub fn drift(
    control_plane: &ControlPlane,
    machine_version: &str,
    config: Option<&ConfigSpec>,
    cloned_from: Option<(&str, &str)>,
) -> Vec<Drift> {
    let spec = &control_plane.spec;
    let mut fields = Vec::new();
    if machine_version.parse::<Version>().ok() != spec.version.parse().ok() {
        fields.push(Drift::Version { old: machine_version.to_owned(), new: spec.version.clone() });
    }
    if let Some((group_kind, name)) = cloned_from {
        let wanted = &spec.machine_template.spec.infrastructure_ref;
        let old = Template { group_kind: group_kind.to_owned(), name: name.to_owned() };
        let new = Template { group_kind: wanted.group_kind(), name: wanted.name.clone() };
        if old != new {
            fields.push(Drift::Infrastructure { old, new });
        }
    }
    match config {
        Some(config) if control_plane.conventions().compares_exactly => {
            fields.extend(exact::config_drift(config, spec))
        }
        Some(config) => fields.extend(config_drift(config, &spec.kubeadm_config_spec)),
        None => {}
    }
    fields
}

/// Whether kubeadm gives the machine with this config the control-plane taint. False if the config is unknown.
pub fn expects_taint(config: Option<&ConfigSpec>) -> bool {
    let Some(config) = config else { return false };
    let registration = match is_for_join(config) {
        true => &config.join_configuration.node_registration,
        false => &config.init_configuration.node_registration,
    };
    registration.taints.as_ref().is_none_or(|taints| taints.iter().any(|taint| taint.key == CONTROL_PLANE_ROLE))
}

fn is_for_join(config: &ConfigSpec) -> bool {
    config.init_configuration == Default::default() && config.join_configuration != Default::default()
}

fn config_drift(config: &ConfigSpec, wanted: &ConfigSpec) -> Vec<Drift> {
    let has = Sections::of(config);
    let wants = Sections::of(wanted);
    let in_init = differences(&format!("{ROOT}.initConfiguration"), &has.init, &wants.init);
    let in_join = differences(&format!("{ROOT}.joinConfiguration"), &has.join, &wants.join);
    // An adopted machine's config may hold both sections, with nothing to tell which it used.
    let may_have_joined = config.join_configuration.control_plane.is_some() && in_join.is_empty();

    let mut fields = differences(ROOT, &has.common, &wants.common);
    if is_for_join(config) {
        fields.extend(in_join);
    } else if !may_have_joined && has.init != wants.join_as_init() {
        fields.extend(in_init);
    }
    let kubelet = |spec: &ConfigSpec| Value::from(spec.capstan.kubelet_configuration.clone().unwrap_or_default());
    fields.extend(differences(&format!("{ROOT}.capstan.{KUBELET_CONFIGURATION}"), &kubelet(config), &kubelet(wanted)));
    fields
}

/// A config in its normal form, split by who reads each part.
struct Sections {
    common: Value,
    init: Value,
    join: Value,
}

impl Sections {
    fn of(config: &ConfigSpec) -> Self {
        let mut common = json!(config);
        for (parent, key) in IGNORED {
            common.pointer_mut(parent).map(|parent| take(parent, key));
        }
        normalize(&mut common);
        let init = take(&mut common, "initConfiguration");
        let join = take(&mut common, "joinConfiguration");
        Self { common, init, join }
    }

    /// The init section that makes the same machine as the join section does.
    fn join_as_init(&self) -> Value {
        let mut section = self.join.clone();
        take(&mut section, "caCertPath");
        if let (Value::Object(control_plane), Some(fields)) =
            (take(&mut section, "controlPlane"), section.as_object_mut())
        {
            fields.extend(control_plane);
        }
        section
    }
}

fn take(parent: &mut Value, key: &str) -> Value {
    parent.as_object_mut().and_then(|fields| fields.remove(key)).unwrap_or_else(|| json!({}))
}

/// Drops what is empty or at its default, and keys flags by name, since v1beta1 does not keep their order.
fn normalize(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(normalize),
        Value::Object(fields) => fields.retain(|key, value| {
            if let ("extraArgs" | "kubeletExtraArgs", Value::Array(flags)) = (key.as_str(), &*value) {
                let by_name = |flag: &Value| Some((flag.get("name")?.as_str()?.to_owned(), flag.get("value")?.clone()));
                *value = flags.iter().filter_map(by_name).collect::<Map<_, _>>().into();
            } else {
                normalize(value);
            }
            !is_default(key, value)
        }),
        _ => {}
    }
}

fn is_default(key: &str, value: &Value) -> bool {
    match (key, value) {
        // An empty list turns kubeadm's own taint off.
        ("taints", _) => false,
        (_, Value::Null) => true,
        (_, Value::Array(items)) => items.is_empty(),
        (_, Value::Object(fields)) => fields.is_empty(),
        ("append" | "inactive" | "optional" | "overwrite" | "readOnly" | "strict" | "templatedByProvider", _) => {
            value == false
        }
        ("imagePullSerial" | "ControlPlaneKubeletLocalMode", _) => value == true,
        ("apiVersion", _) => value == "v1",
        ("bindPort", _) => value == 6443,
        ("caCertPath", _) => value == "/etc/kubernetes/pki/ca.crt",
        ("caCertificateValidityPeriodDays", _) => value == 3650,
        ("certificateValidityPeriodDays", _) => value == 365,
        ("certificatesDir", _) => value == "/etc/kubernetes/pki",
        ("contentFormat", _) => value == "Raw",
        ("divisor", _) => value == "0" || value == "1" || value == 1,
        ("encryptionAlgorithm", _) => value == "RSA-2048",
        ("format", _) => value == "cloud-config",
        ("ignitionVersion", _) => value == "v2.3",
        ("imagePullPolicy", _) => value == "IfNotPresent",
        _ => false,
    }
}

/// The deepest places at which two values differ, in a fixed order.
fn differences(path: &str, left: &Value, right: &Value) -> Vec<Drift> {
    if left == right {
        return Vec::new();
    }
    let keys: BTreeSet<_> = [left, right].into_iter().filter_map(Value::as_object).flat_map(Map::keys).collect();
    let within = |key: &String| {
        let [left, right] = [left, right].map(|side| side.get(key).unwrap_or(&Value::Null));
        differences(&format!("{path}.{key}"), left, right)
    };
    let deeper: Vec<_> = match (left, right) {
        (Value::Array(left), Value::Array(right)) if left.len() == right.len() => {
            let pairs = left.iter().zip(right).enumerate();
            pairs.flat_map(|(index, (left, right))| differences(&format!("{path}[{index}]"), left, right)).collect()
        }
        _ => keys.into_iter().flat_map(within).collect(),
    };
    if !deeper.is_empty() {
        return deeper;
    }
    vec![Drift::Config { path: path.to_owned(), old: left.clone(), new: right.clone() }]
}
