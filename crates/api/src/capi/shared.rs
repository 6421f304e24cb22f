//! The shapes that Cluster API's kinds and ours have in common.

use std::collections::BTreeMap;
use std::fmt;

use kube::Resource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::meta::Meta;

/// An object in the same namespace. Its version comes from its CRD's contract label.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ObjectRef {
    /// The object's API group, without a version.
    #[schemars(length(min = 1, max = 253))]
    #[schemars(pattern(r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$"))]
    pub api_group: String,
    /// The object's kind.
    #[schemars(length(min = 1, max = 63), pattern(r"^[a-zA-Z]([-a-zA-Z0-9]*[a-zA-Z0-9])?$"))]
    pub kind: String,
    /// The object's name.
    #[schemars(length(min = 1, max = 253))]
    #[schemars(pattern(r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$"))]
    pub name: String,
}

impl ObjectRef {
    pub fn to<K: Resource<DynamicType = ()>>(object: &K) -> Self {
        Self { api_group: K::group(&()).into(), kind: K::kind(&()).into(), name: object.name().to_owned() }
    }

    /// The name referred to, if the reference is to kind `K`.
    pub fn name_if<K: Resource<DynamicType = ()>>(&self) -> Option<&str> {
        self.name_if_of::<K>(&())
    }

    /// The same for a type that stands for several kinds.
    pub fn name_if_of<K: Resource>(&self, kind: &K::DynamicType) -> Option<&str> {
        (self.kind == K::kind(kind) && self.api_group == K::group(kind)).then_some(&self.name)
    }

    /// As in `Kind.group`.
    pub fn group_kind(&self) -> String {
        format!("{}.{}", self.kind, self.api_group)
    }
}

/// Where a cluster's API server is reached.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ApiEndpoint {
    /// A DNS name or an IP address.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(min = 1, max = 512))]
    pub host: String,
    /// The TCP port.
    #[serde(default, skip_serializing_if = "is_zero")]
    #[schemars(range(min = 1, max = 65535))]
    pub port: i32,
}

fn is_zero(port: &i32) -> bool {
    *port == 0
}

impl ApiEndpoint {
    pub fn is_complete(&self) -> bool {
        !self.host.is_empty() && self.port != 0
    }
}

/// `host:port`, with an IPv6 address in brackets.
impl fmt::Display for ApiEndpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

/// A part of the infrastructure that can fail alone.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FailureDomain {
    /// The name that Machines choose it by.
    #[schemars(length(min = 1, max = 256))]
    pub name: String,
    /// Whether control-plane machines may be placed in it.
    pub control_plane: Option<bool>,
    /// Further facts about it, for people and other programs.
    pub attributes: Option<BTreeMap<String, String>>,
}

/// One address of a machine.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct MachineAddress {
    /// What sort of address it is.
    #[serde(rename = "type")]
    pub type_: AddressType,
    /// The address or name.
    pub address: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum AddressType {
    Hostname,
    ExternalIP,
    InternalIP,
    ExternalDNS,
    InternalDNS,
}

/// A condition that a Machine needs before it counts as ready.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ReadinessGate {
    /// The type of a condition on the Machine.
    #[schemars(length(min = 1, max = 316))]
    #[schemars(pattern(
        r"^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$"
    ))]
    pub condition_type: String,
    /// `Positive`, the default, needs the condition true; `Negative` needs it false.
    pub polarity: Option<Polarity>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Polarity {
    Positive,
    Negative,
}

/// How long each step of deleting a Machine may take.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MachineDeletion {
    /// Seconds to spend draining the Node. Zero, the default, sets no limit.
    #[schemars(range(min = 0))]
    pub node_drain_timeout_seconds: Option<i32>,
    /// Seconds to wait for the Node's volumes to detach. Zero, the default, sets no limit.
    #[schemars(range(min = 0))]
    pub node_volume_detach_timeout_seconds: Option<i32>,
    /// Seconds to keep trying to delete the Node. Zero sets no limit; the default is 10.
    #[schemars(range(min = 0))]
    pub node_deletion_timeout_seconds: Option<i32>,
}

/// A taint that Cluster API puts on a Machine's Node.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct MachineTaint {
    /// The taint's key.
    #[schemars(length(min = 1, max = 317))]
    pub key: String,
    /// The taint's value.
    #[schemars(length(min = 1, max = 63), pattern(r"^(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])?$"))]
    pub value: Option<String>,
    /// What happens to pods that do not tolerate it.
    pub effect: TaintEffect,
    /// `Always` puts the taint back whenever it is removed; `OnInitialization` sets it once.
    pub propagation: TaintPropagation,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum TaintEffect {
    NoSchedule,
    PreferNoSchedule,
    NoExecute,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum TaintPropagation {
    Always,
    OnInitialization,
}
