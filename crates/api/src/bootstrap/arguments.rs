//! Flags and environment variables for the programs that kubeadm starts.

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use schemars::{JsonSchema, Schema};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::is_unset;

/// A command-line flag.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Arg {
    /// The flag's name, without dashes in front.
    #[schemars(length(min = 1, max = 256))]
    pub name: String,
    /// The flag's value, which may be empty.
    #[schemars(length(max = 1024))]
    pub value: String,
}

/// Lets several field managers each own some of a list's flags, and refuses a flag that is named twice.
pub(super) fn argument_list(schema: &mut Schema) {
    let unique = json!({
    "rule": "self.all(a, self.exists_one(b, a.name == b.name))",
    "message": "each flag may be named only once",
    });
    schema.insert("maxItems".into(), json!(100));
    schema.insert("x-kubernetes-list-type".into(), json!("map"));
    schema.insert("x-kubernetes-list-map-keys".into(), json!(["name", "value"]));
    schema.insert("x-kubernetes-validations".into(), json!([unique]));
}

// k8s-openapi's own type follows the oldest Kubernetes that we support, which has no `fileKeyRef`.
/// An environment variable, written as in a Pod.
#[serde_with::apply(_ => #[serde(default, skip_serializing_if = "is_unset")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct EnvVar {
    /// The variable's name.
    #[serde_with(skip_apply)]
    pub name: String,
    /// Its value, in which the kubelet expands `$(NAME)`.
    pub value: Option<String>,
    /// Where the kubelet finds the value, in place of `value`.
    pub value_from: Option<EnvVarSource>,
}

/// The source of a variable's value. Set one field.
#[serde_with::apply(_ => #[serde(default, skip_serializing_if = "is_unset")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct EnvVarSource {
    /// An entry of a ConfigMap.
    pub config_map_key_ref: Option<KeySelector>,
    /// A field of the pod itself.
    pub field_ref: Option<FieldSelector>,
    /// An entry of an environment file in one of the pod's volumes.
    pub file_key_ref: Option<FileKeySelector>,
    /// A container's request or limit.
    pub resource_field_ref: Option<ResourceSelector>,
    /// An entry of a Secret.
    pub secret_key_ref: Option<KeySelector>,
}

/// An entry of a ConfigMap or Secret in the pod's namespace.
#[serde_with::apply(_ => #[serde(default, skip_serializing_if = "is_unset")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-map-type" = "atomic"))]
pub struct KeySelector {
    /// The entry's key.
    #[serde_with(skip_apply)]
    pub key: String,
    /// The object's name.
    pub name: Option<String>,
    /// Whether the container may start without it.
    pub optional: Option<bool>,
}

/// A field of a pod.
#[serde_with::apply(_ => #[serde(default, skip_serializing_if = "is_unset")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-map-type" = "atomic"))]
pub struct FieldSelector {
    /// The API version that the path is written for. The default is `v1`.
    pub api_version: Option<String>,
    /// The path, such as `status.hostIP`.
    #[serde_with(skip_apply)]
    pub field_path: String,
}

/// An entry of an environment file.
#[serde_with::apply(_ => #[serde(default, skip_serializing_if = "is_unset")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-map-type" = "atomic"))]
pub struct FileKeySelector {
    /// The entry's key.
    #[serde_with(skip_apply)]
    pub key: String,
    /// Whether the container may start without it.
    pub optional: Option<bool>,
    /// The file's path inside the volume.
    #[serde_with(skip_apply)]
    pub path: String,
    /// The volume's name.
    #[serde_with(skip_apply)]
    pub volume_name: String,
}

/// A container's request or limit.
#[serde_with::apply(_ => #[serde(default, skip_serializing_if = "is_unset")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-map-type" = "atomic"))]
pub struct ResourceSelector {
    /// The container. The default is the one that has the variable.
    pub container_name: Option<String>,
    /// The unit to express it in, such as `1Mi`. The default is 1.
    pub divisor: Option<IntOrString>,
    /// Which one, such as `limits.memory`.
    #[serde_with(skip_apply)]
    pub resource: String,
}
