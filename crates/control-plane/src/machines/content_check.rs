//! Finds the machines whose Secrets have been edited since they got their content.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use anyhow::Result;
use capstan_api::bootstrap::{ConfigSpec, SECRETS_UP_TO_DATE};
use capstan_api::conditions::Condition;
use capstan_api::meta::Meta;

use super::content::{copy_of, read_content};
use crate::subject::Subject;

/// The originals have no label to be watched by. A settled control plane has a pass every five minutes.
const LIFETIME: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct ContentCheck {
    compared_at: Option<Instant>,
    /// The machines with earlier content, and the Secrets that it is of.
    stale: BTreeMap<String, BTreeSet<String>>,
}

impl ContentCheck {
    pub async fn compare(&mut self, subject: &Subject<'_>) -> Result<()> {
        if self.compared_at.is_some_and(|at| at.elapsed() < LIFETIME) {
            return Ok(());
        }
        let mut changed_by_copy = BTreeMap::new();
        let mut stale = BTreeMap::new();
        for replica in subject.replicas.iter().filter(|replica| !replica.machine.is_deleting()) {
            let Some((config, copy)) = replica.config.as_ref().zip(copy_of(replica)) else { continue };
            if !changed_by_copy.contains_key(copy) {
                changed_by_copy.insert(copy, changed_secrets(subject, &config.spec).await?);
            }
            if let Some(changed) = changed_by_copy.get(copy).filter(|changed| !changed.is_empty()) {
                stale.insert(replica.machine.name().to_owned(), changed.clone());
            }
        }
        *self = Self { compared_at: Some(Instant::now()), stale };
        Ok(())
    }

    /// `None` until the content has been compared.
    pub fn condition(&self, subject: &Subject) -> Option<Condition> {
        self.compared_at?;
        let mut stale = self.stale.clone();
        stale.retain(|machine, _| subject.replica(machine).is_ok());
        if stale.is_empty() {
            return Some(Condition::new(SECRETS_UP_TO_DATE, true, "UpToDate", ""));
        }
        let machines = stale.keys().cloned().collect::<Vec<_>>().join(", ");
        let secrets = Vec::from_iter(stale.into_values().flatten().collect::<BTreeSet<_>>()).join(", ");
        let kind = subject.control_plane.kind_name().to_lowercase();
        let namespace = subject.control_plane.ns();
        let name = subject.control_plane.name();
        let patch = r#"'{"spec":{"rollout":{"after":"'"$(date -u +%FT%TZ)"'"}}}'"#;
        let message = format!(
            "Secret {secrets} has changed. Its earlier content is on {machines}, and repair and scaling keep that. To \
             roll them: kubectl patch {kind} {name} -n {namespace} --type merge -p {patch}"
        );
        Some(Condition::new(SECRETS_UP_TO_DATE, false, "SecretChanged", message))
    }
}

/// The names of the originals that differ from the copy which `config` refers to.
async fn changed_secrets(subject: &Subject<'_>, config: &ConfigSpec) -> Result<BTreeSet<String>> {
    let given = read_content(subject, config.content_sources()).await?.unwrap_or_default();
    let Some(present) = read_content(subject, given.keys()).await? else {
        // They have outgrown what any copy can hold.
        return Ok(given.into_keys().map(|entry| entry.name).collect());
    };
    let changed = present.into_iter().filter(|(entry, value)| given.get(entry) != Some(value));
    Ok(changed.map(|(entry, _)| entry.name).collect())
}
