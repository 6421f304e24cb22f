//! Writes through a cache. Each returns the object as stored, and none is sent if it would change nothing.

use std::sync::Arc;

use anyhow::{Context, Result};
use capstan_api::meta::Meta;
use kube::api::{DeleteParams, ListParams, ObjectList, ObjectMeta, Patch, PatchParams, Preconditions};
use kube::core::Request;
use kube::core::params::GetParams;
use serde_json::{Value, json};

use super::guarded::Guarded;
use super::{Cache, Object};
use crate::{Key, is_not_found, merge_patch};

#[derive(Clone, Copy)]
enum Part {
    Main,
    Status,
}

impl<K: Object + PartialEq> Cache<K> {
    /// Patches what `change` alters outside the status. It fails with a conflict if `object` is out of date.
    pub async fn edit(&self, object: &Arc<K>, change: impl FnOnce(&mut K)) -> Result<Arc<K>> {
        self.patch_difference(object, change, Part::Main, true).await
    }

    /// Patches what `change` alters in a status that nobody else writes.
    pub async fn edit_status(&self, object: &Arc<K>, change: impl FnOnce(&mut K)) -> Result<Arc<K>> {
        self.patch_difference(object, change, Part::Status, false).await
    }

    /// As [`Self::edit_status`], for a status that others write too: it conflicts rather than undo their work.
    pub async fn edit_shared_status(&self, object: &Arc<K>, change: impl FnOnce(&mut K)) -> Result<Arc<K>> {
        self.patch_difference(object, change, Part::Status, true).await
    }

    async fn patch_difference(
        &self,
        old: &Arc<K>,
        change: impl FnOnce(&mut K),
        part: Part,
        lock: bool,
    ) -> Result<Arc<K>> {
        let mut new = K::clone(old);
        change(&mut new);
        if **old == new {
            return Ok(old.clone());
        }
        let patch = merge_patch::between(&serde_json::to_value(&**old)?, &serde_json::to_value(&new)?);
        if matches!(part, Part::Status) {
            self.0.echoes.expect(&new);
        }
        self.patch_if_any(old, patch, part, lock).await
    }
}

impl<K: Object> Cache<K> {
    /// Creates an object from its JSON form, refusing any field that the API server would drop.
    pub async fn create(&self, object: &impl serde::Serialize) -> Result<Arc<K>> {
        let object = serde_json::to_value(object)?;
        let text = |field: &str| object["metadata"][field].as_str().unwrap_or_default();
        let request = http::Request::post(format!("{}?fieldValidation=Strict", self.path(text("namespace"))))
            .header(http::header::CONTENT_TYPE, "application/json")
            .body(serde_json::to_vec(&object)?)?;
        self.send("creating", text("name"), request).await
    }

    /// Patches what `change` alters in the metadata. It fails with a conflict if `object` is out of date.
    pub async fn edit_metadata(&self, object: &Arc<K>, change: impl FnOnce(&mut ObjectMeta)) -> Result<Arc<K>> {
        let mut new = object.meta().clone();
        change(&mut new);
        if new == *object.meta() {
            return Ok(object.clone());
        }
        let patch = merge_patch::between(&json!({"metadata": object.meta()}), &json!({"metadata": new}));
        self.patch_if_any(object, patch, Part::Main, true).await
    }

    pub async fn add_finalizer(&self, object: &Arc<K>, finalizer: &str) -> Result<Arc<K>> {
        if object.has_finalizer(finalizer) {
            return Ok(object.clone());
        }
        self.edit_metadata(object, |metadata| metadata.finalizers.get_or_insert_default().push(finalizer.into())).await
    }

    /// An object that is gone already is no error.
    pub async fn remove_finalizer(&self, object: &Arc<K>, finalizer: &str) -> Result<()> {
        let remove = |metadata: &mut ObjectMeta| {
            metadata.finalizers.iter_mut().for_each(|all| all.retain(|held| held != finalizer))
        };
        match self.edit_metadata(object, remove).await {
            Ok(left) if left.is_deleting() && left.meta().finalizers.iter().flatten().next().is_none() => {
                self.hide(object)
            }
            Ok(_) => {}
            Err(error) if is_not_found(&error) => self.hide(object),
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// Sends a JSON merge patch as it is, to this object and not to a later one of its name.
    pub async fn merge(&self, object: &K, patch: impl serde::Serialize) -> Result<Arc<K>> {
        self.patch(object, Part::Main, serde_json::to_value(patch)?).await
    }

    /// Deletes this object and not a later one of its name. One that is gone already is no error.
    pub async fn delete(&self, object: &K) -> Result<()> {
        let preconditions = Preconditions { uid: object.meta().uid.clone(), resource_version: None };
        let params = DeleteParams::background().preconditions(preconditions);
        let request = Request::new(self.path(object.ns())).delete(object.name(), &params)?;
        match self.0.client.request_text(request).await {
            // The answer is the object if finalizers hold it, and else may be anything.
            Ok(answer) => {
                match serde_json::from_str(&answer).ok().and_then(|it: Guarded<K>| it.0.ok()).filter(K::is_deleting) {
                    Some(held) => drop(self.record(held)),
                    None => self.hide(object),
                }
            }
            Err(kube::Error::Api(status)) if status.code == 404 => self.hide(object),
            Err(error) => return Err(error).context(self.doing("deleting", object.name())),
        }
        Ok(())
    }

    /// Reads an object from the API server, whatever the cache selects or trims.
    pub async fn get_live(&self, namespace: &str, name: &str) -> Result<Option<K>> {
        match self.0.client.request(Request::new(self.path(namespace)).get(name, &GetParams::default())?).await {
            Ok(Guarded(object)) => object.map(Some).with_context(|| self.doing("reading", name)),
            Err(kube::Error::Api(status)) if status.code == 404 => Ok(None),
            Err(error) => Err(error).context(self.doing("reading", name)),
        }
    }

    /// A cache may lag, or select by a label that the object lacks, so only the API server can say that it is absent.
    pub async fn get_or_fetch(&self, namespace: &str, name: &str) -> Result<Option<Arc<K>>> {
        match self.get(namespace, name) {
            Some(object) => Ok(Some(object)),
            None => Ok(self.get_live(namespace, name).await?.map(Arc::new)),
        }
    }

    /// Lists from the API server. Do so before a step that an unseen write, such as one whose reply was lost, would
    /// make unsafe.
    pub async fn list_live(&self, namespace: &str, labels: &str) -> Result<Vec<K>> {
        let request = Request::new(self.path(namespace)).list(&ListParams::default().labels(labels))?;
        let list: ObjectList<Guarded<K>> =
            self.0.client.request(request).await.with_context(|| self.doing("listing", labels))?;
        list.items.into_iter().map(|Guarded(object)| object.with_context(|| self.doing("listing", labels))).collect()
    }

    async fn patch_if_any(&self, old: &Arc<K>, patch: Option<Value>, part: Part, lock: bool) -> Result<Arc<K>> {
        let Some(mut patch) = patch else { return Ok(old.clone()) };
        if lock {
            json_patch::merge(&mut patch, &json!({"metadata": {"resourceVersion": old.meta().resource_version}}));
        }
        self.patch(old, part, patch).await
    }

    async fn patch(&self, object: &K, part: Part, mut body: Value) -> Result<Arc<K>> {
        json_patch::merge(&mut body, &json!({"metadata": {"uid": object.meta().uid}}));
        let (collection, name, patch) = (Request::new(self.path(object.ns())), object.name(), Patch::Merge(body));
        let params = &PatchParams::default();
        match part {
            Part::Main => self.send("patching", name, collection.patch(name, params, &patch)?).await,
            Part::Status => {
                self.send("patching the status of", name, collection.patch_subresource("status", name, params, &patch)?)
                    .await
            }
        }
    }

    pub(super) async fn send(&self, verb: &str, name: &str, request: http::Request<Vec<u8>>) -> Result<Arc<K>> {
        let Guarded(object) = self.0.client.request(request).await.with_context(|| self.doing(verb, name))?;
        Ok(self.record(object.with_context(|| self.doing(verb, name))?))
    }

    fn record(&self, object: K) -> Arc<K> {
        let object = Arc::new(self.trim(object));
        self.0.store.write().wrote(object.clone());
        object
    }

    fn hide(&self, object: &K) {
        self.0.store.write().deleted(Key::of(object), object.meta().uid.as_deref());
    }

    pub(super) fn doing(&self, verb: &str, name: &str) -> String {
        format!("{verb} {} {name}", self.0.resource.kind)
    }
}
