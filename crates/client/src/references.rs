//! From a reference without a version to an API that can be called.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use capstan_api::capi::ObjectRef;
use capstan_api::contract::label;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::core::Version;
use kube::{Api, Client, ResourceExt};
use parking_lot::Mutex;

/// Another provider's upgrade can change its labels, and its old version stays served for far longer than this.
const REMEMBER_FOR: Duration = Duration::from_secs(300);

#[derive(Clone)]
pub struct References {
    client: Client,
    known: Arc<Mutex<HashMap<String, (Instant, ApiResource)>>>,
}

impl References {
    pub fn new(client: Client) -> Self {
        Self { client, known: Arc::default() }
    }

    /// The kind at the version that keeps Cluster API's newest contract.
    pub async fn resource(&self, group: &str, kind: &str) -> Result<ApiResource> {
        let of_version = |version| ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind));
        let name = format!("{}.{group}", of_version("").plural);
        if let Some((_, resource)) = self.known.lock().get(&name).filter(|(read, _)| read.elapsed() < REMEMBER_FOR) {
            return Ok(resource.clone());
        }
        let crd = Api::<CustomResourceDefinition>::all(self.client.clone())
            .get_metadata_opt(&name)
            .await
            .with_context(|| format!("reading the CRD {name}"))?
            .with_context(|| format!("the CRD {name} is not installed"))?;
        let version = contract_version(crd.labels())
            .with_context(|| format!("the CRD {name} has no {} label", label::CONTRACT_V1BETA2))?;
        let resource = of_version(version);
        self.known.lock().insert(name, (Instant::now(), resource.clone()));
        Ok(resource)
    }

    pub async fn api(&self, namespace: &str, group: &str, kind: &str) -> Result<Api<DynamicObject>> {
        Ok(Api::namespaced_with(self.client.clone(), namespace, &self.resource(group, kind).await?))
    }

    /// Reads the object from the API server. `None` means that it definitely does not exist.
    pub async fn get(&self, namespace: &str, reference: &ObjectRef) -> Result<Option<DynamicObject>> {
        let ObjectRef { api_group, kind, name } = reference;
        let api = self.api(namespace, api_group, kind).await?;
        api.get_opt(name).await.with_context(|| format!("reading {kind} {name}"))
    }
}

fn contract_version(labels: &BTreeMap<String, String>) -> Option<&str> {
    let highest = |contract| {
        let versions = labels.get(contract)?.split('_').filter(|version| !version.is_empty());
        versions.max_by_key(|version| Version::parse(version).priority())
    };
    highest(label::CONTRACT_V1BETA2).or_else(|| highest(label::CONTRACT_V1BETA1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn takes_the_highest_version_of_the_newest_contract() {
        let mut labels = BTreeMap::new();
        assert_eq!(contract_version(&labels), None);
        labels.insert(label::CONTRACT_V1BETA1.to_owned(), "v1".to_owned());
        assert_eq!(contract_version(&labels), Some("v1"));
        labels.insert(label::CONTRACT_V1BETA2.to_owned(), "v1beta10_v1beta2_v1alpha1".to_owned());
        assert_eq!(contract_version(&labels), Some("v1beta10"));
    }
}
