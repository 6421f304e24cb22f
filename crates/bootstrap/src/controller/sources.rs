//! Tells when a Secret no longer holds what it gave a worker. A control plane does the same for its own machines.

use std::collections::BTreeMap;

use anyhow::Result;
use aws_lc_rs::digest::{SHA256, digest};
use base64::prelude::*;
use capstan_api::bootstrap::SECRETS_UP_TO_DATE;
use capstan_api::conditions::Condition;
use capstan_api::contract::label;
use capstan_api::meta::Meta;
use serde_json::json;

use super::Pass;
use crate::data;
use crate::plan::{OwnerKind, Source};

/// By the Secret's name.
type Digests = BTreeMap<String, Vec<String>>;

impl Pass<'_> {
    /// The data Secret's record of the Secrets that were read for it.
    pub(super) fn source_record(&self) -> Option<String> {
        let digests = self.digests();
        let is_worker = self.seen.owner.kind == OwnerKind::WorkerMachine;
        // Upstream would leave the condition standing for good.
        let is_told = is_worker && !self.seen.config.conventions().is_shared;
        (is_told && !digests.is_empty()).then(|| json!(digests).to_string())
    }

    /// `None` if it is not known what the machine was given.
    pub(super) async fn compare_sources(&mut self) -> Result<Option<Condition>> {
        let record = self.data_secret.as_ref().and_then(|secret| data::entry(secret, data::SOURCES));
        let Some(given) = record.and_then(|text| serde_json::from_str::<Digests>(text).ok()) else { return Ok(None) };
        let mut present = self.digests();
        for name in given.keys() {
            if !present.contains_key(name) {
                // One at a time, since they may have grown past the budget.
                self.seen.secrets.clear();
                self.read(Source::Secret(name.clone())).await?;
                present.extend(self.digests());
            }
        }
        let has_changed = |name: &&String| present.get(*name).is_some_and(|now| Some(now) != given.get(*name));
        let changed: Vec<_> = given.keys().filter(has_changed).map(String::as_str).collect();
        if changed.is_empty() {
            return Ok(Some(Condition::new(SECRETS_UP_TO_DATE, true, "UpToDate", "")));
        }
        let namespace = self.seen.config.ns();
        let machine = &self.seen.owner.name;
        let command = match self.seen.config.label(label::DEPLOYMENT_NAME) {
            Some(name) => format!("clusterctl alpha rollout restart machinedeployment/{name} -n {namespace}"),
            None => format!("kubectl delete machine {machine} -n {namespace}"),
        };
        let message = format!(
            "Machine {machine} has earlier content of Secret {}. New machines get the present one. To replace it: {command}",
            changed.join(", ")
        );
        Ok(Some(Condition::new(SECRETS_UP_TO_DATE, false, "SecretChanged", message)))
    }

    fn digests(&self) -> Digests {
        let mut digests = Digests::new();
        for source in self.seen.config.spec.content_sources() {
            let entries = self.seen.secrets.get(&source.name).and_then(Option::as_ref);
            if let Some(content) = entries.and_then(|entries| entries.get(&source.key)) {
                digests.entry(source.name.clone()).or_default().push(BASE64_STANDARD.encode(digest(&SHA256, content)));
            }
        }
        digests
    }
}
