//! The four kubeadm-shaped kinds, under upstream's names and ours.

use std::sync::OnceLock;

use anyhow::{Context, Result, anyhow, ensure};
use capstan_api::bootstrap::{CapstanConfig, CapstanConfigTemplate};
use capstan_api::contract::{BOOTSTRAP_GROUP, CONTROL_PLANE_GROUP};
use capstan_api::control_plane::{CapstanControlPlane, CapstanControlPlaneTemplate};
use capstan_api::v1beta1;
use capstan_api::version::{InvalidVersion, Version};
use kube::CustomResourceExt;
use serde_json::{Value, json};

use crate::manifest::Object;
use crate::schema::Check;

pub const VERSIONS: [&str; 2] = ["v1beta1", "v1beta2"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Kind {
    /// Capstan's name for it.
    pub name: &'static str,
    pub group: &'static str,
    /// Where its config spec is.
    pub config: &'static str,
}

const KINDS: [Kind; 4] = [
    Kind { name: "CapstanConfig", group: BOOTSTRAP_GROUP, config: "spec" },
    Kind { name: "CapstanConfigTemplate", group: BOOTSTRAP_GROUP, config: "spec.template.spec" },
    Kind { name: "CapstanControlPlane", group: CONTROL_PLANE_GROUP, config: "spec.kubeadmConfigSpec" },
    Kind {
        name: "CapstanControlPlaneTemplate",
        group: CONTROL_PLANE_GROUP,
        config: "spec.template.spec.kubeadmConfigSpec",
    },
];

impl Kind {
    /// Takes upstream's name or ours.
    pub fn named(name: &str) -> Option<Self> {
        let name = name.replacen("Kubeadm", "Capstan", 1);
        KINDS.into_iter().find(|kind| kind.name == name)
    }

    /// The kind that `name` is a slip of the finger away from.
    pub fn meant_by(name: &str) -> Option<String> {
        let names = KINDS.iter().flat_map(|kind| [kind.name.to_owned(), kind.name.replace("Capstan", "Kubeadm")]);
        names.into_iter().find(|known| strsim::osa_distance(&known.to_lowercase(), &name.to_lowercase()) <= 2)
    }

    pub fn is_control_plane(self) -> bool {
        self.group == CONTROL_PLANE_GROUP
    }

    /// Deriving a schema takes longer than all the rest of a run, so each is made once, when it is needed.
    fn schema(self, version: &str) -> Result<&'static Value> {
        static CRDS: [OnceLock<Result<Value, v1beta1::Error>>; 4] = [const { OnceLock::new() }; 4];
        let (_, cell) = KINDS.iter().zip(&CRDS).find(|(kind, _)| kind.name == self.name).context("unknown kind")?;
        let versions = cell.get_or_init(|| {
            let mut crd = match self.name {
                "CapstanConfig" => CapstanConfig::crd(),
                "CapstanConfigTemplate" => CapstanConfigTemplate::crd(),
                "CapstanControlPlane" => CapstanControlPlane::crd(),
                _ => CapstanControlPlaneTemplate::crd(),
            };
            v1beta1::add_version(&mut crd).map(|()| json!(crd.spec.versions))
        });
        let versions = versions.as_ref().map_err(|error| anyhow!("{error}"))?.as_array();
        let served = versions.into_iter().flatten().find(|served| served["name"] == version);
        Ok(&served.with_context(|| format!("{} has no {version}", self.name))?["schema"]["openAPIV3Schema"])
    }
}

/// With or without its `v`.
pub fn parse_version(text: &str) -> Result<Version, InvalidVersion> {
    format!("v{}", text.strip_prefix('v').unwrap_or(text)).parse()
}

/// Checks an object of any of the four kinds against its schema, and returns it as Capstan's `v1beta2`, without status.
///
/// Required fields may be missing outside the config spec, as they are in a kustomize patch.
pub fn current(object: &Object, warnings: &mut Vec<String>) -> Result<Value> {
    object.require_decrypted()?;
    let kind = Kind::named(object.kind()).with_context(|| format!("{} is not a kubeadm kind", object.kind()))?;
    let version = VERSIONS.into_iter().find(|version| object.api_version() == format!("{}/{version}", kind.group));
    let version = version.ok_or_else(|| anyhow!("apiVersion: must be {}/v1beta2, or v1beta1", kind.group))?;

    let mut value = object.value.clone();
    value["kind"] = kind.name.into();
    value.as_object_mut().and_then(|fields| fields.shift_remove("status"));
    let mut check = Check::new(kind.config);
    check.object(&mut value, kind.schema(version)?);
    warnings.extend(check.findings.warnings.iter().map(ToString::to_string));
    ensure!(check.findings.errors.is_empty(), check.findings.refusal().unwrap_or_default());

    let value = v1beta1::convert(value, &format!("{}/v1beta2", kind.group))?;
    let annotations = serde_json::from_value(value["metadata"]["annotations"].clone()).unwrap_or_default();
    warnings.extend(v1beta1::warnings(&annotations, object.namespace()));
    Ok(value)
}

/// As [`current`], under its own kind. An object of any other kind is left as it is.
pub fn in_current_version(object: &Object, warnings: &mut Vec<String>) -> Result<Object> {
    let mut converted = object.clone();
    if Kind::named(object.kind()).is_some() {
        converted.value = current(object, warnings)?;
        converted.value["kind"] = object.kind().into();
    }
    Ok(converted)
}
