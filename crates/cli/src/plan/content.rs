//! What machines are made from beside their group's own spec: templates, and the Secrets behind files.

use anyhow::Result;
use capstan_api::bootstrap::ConfigSpec;
use serde::Deserialize;
use serde_json::Value;

use super::edit::{changed_fields, is_within};
use super::report::Entry;
use super::world::{Name, World};
use crate::kinds::Kind;

/// How a template or a pool's config changes under its name.
#[derive(Default)]
pub struct Content {
    changed_fields: Vec<String>,
    /// Null if there is none.
    pub edited: Value,
}

impl Content {
    pub fn between(before: &Value, after: Value) -> Self {
        let fields = changed_fields(before, &after).into_iter().filter(|field| is_within(field, "spec"));
        Self { changed_fields: fields.collect(), edited: after }
    }

    /// Each changed field, with the object's kind and name.
    pub fn changes(&self) -> Vec<String> {
        let Name { kind, name, .. } = Name::of(&self.edited);
        self.changed_fields.iter().map(|field| format!("{field} of {kind} {name}")).collect()
    }

    /// Takes out the changes at or below `parent`.
    pub fn split_off(&mut self, parent: &str) -> Self {
        let changed_fields = self.changed_fields.extract_if(.., |field| is_within(field, parent)).collect();
        Self { changed_fields, edited: self.edited.clone() }
    }

    /// Of what `reference` names. It warns if there would be no such object.
    pub async fn referred_to(world: &mut World, reference: &Value, entry: &mut Entry) -> Result<Self> {
        let Some(name) = Name::referred_to(reference, &entry.object.namespace) else { return Ok(Self::default()) };
        let versions = match world.get(&name, reference["apiVersion"].as_str()).await {
            Err(error) if world.file(&name).is_none() => {
                entry.warnings.push(format!("its {} {} is not checked: {error:#}", name.kind, name.name));
                return Ok(Self::default());
            }
            versions => versions?,
        };
        if versions.edited.is_null() {
            entry.warnings.push(format!("the {} {} does not exist, so no machine can be made", name.kind, name.name));
        }
        let before = if versions.live.is_null() { &versions.edited } else { &versions.live };
        Ok(Self::between(before, versions.edited.clone()))
    }

    /// `None` for another bootstrap provider's.
    pub fn config(&self) -> Option<ConfigSpec> {
        let kind = Kind::named(self.edited["kind"].as_str()?)?;
        ConfigSpec::deserialize(kind.config.split('.').fold(&self.edited, |parent, key| &parent[key])).ok()
    }
}

/// Warns of those that are missing, and gives the entries that the files change.
pub async fn changed_secrets(world: &mut World, config: &ConfigSpec, entry: &mut Entry) -> Result<Vec<String>> {
    let mut changes = Vec::new();
    for source in config.content_sources() {
        let name = Name::new("", "Secret", &entry.object.namespace, &source.name);
        let title = format!("key {} of Secret {}", source.key, source.name);
        let exists = if world.file(&name).is_some() {
            let versions = world.get(&name, None).await?;
            let [live, edited] = [&versions.live, &versions.edited].map(|secret| &secret["data"][&source.key]);
            changes.extend((!live.is_null() && live != edited).then(|| title.clone()));
            Ok(!edited.is_null())
        } else {
            world.has_secret(&name).await
        };
        match exists {
            Ok(true) => {}
            Ok(false) => entry.warnings.push(format!("there is no {title}, so a new machine would wait for it")),
            Err(error) => entry.warnings.push(format!("the {title} is not checked: {error:#}")),
        }
    }
    Ok(changes)
}
