//! What a config reports.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::is_unset;
use crate::conditions::Condition;
use crate::deprecated::V1Beta1Condition;

/// The condition that says whether the data Secret exists, and if not, what it waits for.
pub const DATA_SECRET_AVAILABLE: &str = "DataSecretAvailable";
/// The condition that says whether the cluster's certificates could be used.
pub const CERTIFICATES_AVAILABLE: &str = "CertificatesAvailable";

/// The condition that says whether a machine has what the Secrets behind its files and passwords hold now.
pub const SECRETS_UP_TO_DATE: &str = "SecretsUpToDate";

/// How far a config has come.
#[serde_with::apply(_ => #[serde(default, skip_serializing_if = "is_unset")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CapstanConfigStatus {
    /// `Ready`, `DataSecretAvailable`, `CertificatesAvailable` and `Paused`. On a worker that takes content from
    /// Secrets, also `SecretsUpToDate`.
    #[schemars(length(max = 32), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// The steps that Cluster API waits for.
    pub initialization: ConfigInitialization,
    /// The Secret that holds the bootstrap data.
    #[schemars(length(min = 1, max = 253))]
    pub data_secret_name: Option<String>,
    /// The generation of the object that this status describes.
    #[schemars(range(min = 1))]
    pub observed_generation: Option<i64>,
    /// The fields that only `v1beta1` has. The provider writes them only on upstream's kind.
    pub deprecated: DeprecatedStatus,
}

/// The steps that Cluster API waits for.
#[serde_with::apply(_ => #[serde(default, skip_serializing_if = "is_unset")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ConfigInitialization {
    /// True once the data Secret exists.
    pub data_secret_created: Option<bool>,
}

/// Status fields of older API versions.
#[serde_with::apply(_ => #[serde(default, skip_serializing_if = "is_unset")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DeprecatedStatus {
    /// Those of `v1beta1`.
    pub v1beta1: V1Beta1Status,
}

/// The status fields that only `v1beta1` has.
#[serde_with::apply(_ => #[serde(default, skip_serializing_if = "is_unset")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct V1Beta1Status {
    /// Conditions in the older form.
    pub conditions: Vec<V1Beta1Condition>,
    /// A word for a lasting failure.
    #[schemars(length(min = 1, max = 256))]
    pub failure_reason: Option<String>,
    /// A description of a lasting failure.
    #[schemars(length(min = 1, max = 10240))]
    pub failure_message: Option<String>,
}
