//! Writes that concern an object's field managers.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use capstan_api::meta::Meta;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;
use kube::Api;
use kube::api::{ApiResource, DynamicObject, Patch, PatchParams};
use kube::core::Request;
use serde_json::json;
use tracing::warn;

use super::{Cache, Object};
use crate::{explain, is_conflict};

/// Other controllers answer a new object with a few writes of their own.
const TRIES: usize = 4;
const PROBES_PER_WARNING: u32 = 60;

impl<K: Object> Cache<K> {
    /// A forced server-side apply, which refuses any field that the API server would drop.
    pub async fn apply(&self, manager: &str, object: &impl serde::Serialize) -> Result<Arc<K>> {
        let mut object = serde_json::to_value(object)?;
        object["apiVersion"] = self.0.resource.api_version.as_str().into();
        object["kind"] = self.kind().into();
        let text = |field: &str| object["metadata"][field].as_str().unwrap_or_default();
        let params = PatchParams::apply(manager).force().validation_strict();
        let request =
            Request::new(self.path(text("namespace"))).patch(text("name"), &params, &Patch::Apply(&object))?;
        self.send("applying", text("name"), request).await
    }

    /// Leaves an object's labels and annotations as they are, and takes them from the manager that applied them.
    pub async fn disown_metadata(&self, namespace: &str, name: &str, manager: &str) -> Result<()> {
        let api = Api::<DynamicObject>::namespaced_with(self.0.client.clone(), namespace, &self.0.resource);
        let attempt = async || -> Result<()> {
            let metadata = api.get_metadata(name).await?.metadata;
            let before = metadata.managed_fields.unwrap_or_default();
            let mut after = before.clone();
            after.iter_mut().filter(|it| it.manager.as_deref() == Some(manager)).for_each(without_metadata);
            if after != before {
                let patch = json!({"metadata": {"resourceVersion": metadata.resource_version, "managedFields": after}});
                api.patch_metadata(name, &PatchParams::default(), &Patch::Merge(patch)).await?;
            }
            Ok(())
        };
        let mut outcome = attempt().await;
        for _ in 1..TRIES {
            if outcome.as_ref().is_err_and(is_conflict) {
                outcome = attempt().await;
            }
        }
        outcome.with_context(|| self.doing("patching the field managers of", name))
    }

    /// Waits until the API server can convert this kind to `version`. Until then, any write would erase the field
    /// managers of an object that has one of that version.
    pub async fn await_conversion(&self, version: &str) {
        let api_version = format!("{}/{version}", self.0.resource.group);
        let resource = ApiResource { version: version.to_owned(), api_version, ..self.0.resource.clone() };
        self.ready().await;
        for probe in (1..=PROBES_PER_WARNING).cycle() {
            let Some(object) = self.all().pop() else { return };
            let api = Api::<DynamicObject>::namespaced_with(self.0.client.clone(), object.ns(), &resource);
            // A read could be answered from the API server's cache.
            let rehearsal = PatchParams::default().dry_run();
            let Err(error) = api.patch_status(object.name(), &rehearsal, &Patch::Merge(json!({}))).await else {
                return;
            };
            if probe == PROBES_PER_WARNING {
                warn!(kind = self.kind(), "nothing is done until its conversion works: {}", explain(&error.into()));
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }
}

fn without_metadata(entry: &mut ManagedFieldsEntry) {
    let metadata = entry.fields_v1.as_mut().and_then(|fields| fields.0.get_mut("f:metadata")?.as_object_mut());
    metadata.into_iter().for_each(|fields| fields.retain(|key, _| key != "f:labels" && key != "f:annotations"));
}
