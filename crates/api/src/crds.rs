//! The CustomResourceDefinitions of Capstan's kinds.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, JSONSchemaProps, JSONSchemaPropsOrArray, JSONSchemaPropsOrBool,
};
use kube::CustomResourceExt;

use crate::bootstrap::{CapstanConfig, CapstanConfigTemplate};
use crate::contract::label;
use crate::control_plane::{CapstanControlPlane, CapstanControlPlaneTemplate, CapstanRestore};
use crate::family::Family;
use crate::infrastructure::{
    CapstanCluster, CapstanClusterTemplate, CapstanMachine, CapstanMachinePool, CapstanMachinePoolTemplate,
    CapstanMachineTemplate,
};
use crate::v1beta1;

/// Every kind, with all its versions and their contract labels. Where webhooks are served is left to `deploy/`.
pub fn all() -> Result<Vec<CustomResourceDefinition>, v1beta1::Error> {
    let mut crds = vec![
        CapstanConfig::crd(),
        CapstanConfigTemplate::crd(),
        CapstanControlPlane::crd(),
        CapstanControlPlaneTemplate::crd(),
        CapstanRestore::crd(),
        CapstanCluster::crd(),
        CapstanClusterTemplate::crd(),
        CapstanMachine::crd(),
        CapstanMachineTemplate::crd(),
        CapstanMachinePool::crd(),
        CapstanMachinePoolTemplate::crd(),
    ];
    for crd in &mut crds {
        let schemas = crd.spec.versions.iter_mut().filter_map(|version| version.schema.as_mut());
        schemas.filter_map(|schema| schema.open_api_v3_schema.as_mut()).for_each(forbid_null);
        v1beta1::add_version(crd)?;
        label_contracts(crd);
    }
    Ok(crds)
}

/// Upstream's four kinds, with our fields added.
pub fn kubeadm() -> Result<Vec<CustomResourceDefinition>, v1beta1::Error> {
    let mut crds = Vec::new();
    for ours in all()?.iter().filter(|crd| Family::Kubeadm.rename(&crd.spec.names.kind) != crd.spec.names.kind) {
        let text = Family::Kubeadm.rename(&serde_json::to_string(ours)?);
        let mut crd: CustomResourceDefinition = serde_json::from_str(&text)?;
        crd.spec.names.short_names.iter_mut().flatten().for_each(|name| *name = name.replace("ccp", "kcp"));
        crds.push(crd);
    }
    Ok(crds)
}

/// Each version keeps the contract of its own name, and no other: core maps versions back to contracts.
fn label_contracts(crd: &mut CustomResourceDefinition) {
    for (contract, version) in [(label::CONTRACT_V1BETA2, "v1beta2"), (label::CONTRACT_V1BETA1, "v1beta1")] {
        if crd.spec.versions.iter().any(|served| served.name == version) {
            crd.metadata.labels.get_or_insert_default().insert(contract.to_owned(), version.to_owned());
        }
    }
}

/// The derive lets every `Option` be null. Without that the API server drops a null, as it does for Cluster API's own
/// kinds, and kubectl's client-side validation stops refusing enums that list one.
fn forbid_null(schema: &mut JSONSchemaProps) {
    schema.nullable = None;
    if let Some(values) = &mut schema.enum_ {
        values.retain(|value| !value.0.is_null());
    }
    schema.properties.iter_mut().flat_map(|properties| properties.values_mut()).for_each(forbid_null);
    if let Some(JSONSchemaPropsOrArray::Schema(item)) = &mut schema.items {
        forbid_null(item);
    }
    if let Some(JSONSchemaPropsOrBool::Schema(value)) = &mut schema.additional_properties {
        forbid_null(value);
    }
}
