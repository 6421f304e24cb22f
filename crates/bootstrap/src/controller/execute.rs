//! The plan's writes. Each leaves its outcome in the snapshot.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use capstan_api::family::Config;
use capstan_api::joins::{HONOURS_STAGING, Turn};
use capstan_api::meta::Meta;
use capstan_pki::{BootstrapToken, DEFAULT_CA_DAYS};
use capstan_runtime::certificates::{Generate, cluster_secret};
use capstan_runtime::{Key, is_conflict, owners};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use tracing::info;

use super::workload::Workload;
use super::{Pass, handover};
use crate::data::{self, set_entry};
use crate::plan::{Blocker, Source};
use capstan_render::{LARGEST, Role, UserData};

impl Pass<'_> {
    pub(super) async fn generate_certificates(&mut self) -> Result<()> {
        let settings = &self.seen.config.spec.cluster_configuration;
        let how = Generate {
            algorithm: settings.encryption_algorithm.unwrap_or_default().as_str().parse()?,
            ca_days: settings.ca_certificate_validity_period_days.map_or(Ok(DEFAULT_CA_DAYS), u32::try_from)?,
            // Not the config: the certificates have to outlive the first machine.
            owner: owners::plain(&*self.seen.cluster),
        };
        self.certificates(&self.cluster_key()).generate_missing(&how).await?;
        info!("generated the cluster's certificates");
        self.seen.keys = None;
        Ok(())
    }

    pub(super) async fn write_data(
        &mut self,
        role: Role,
        content: UserData,
        token: Option<BootstrapToken>,
    ) -> Result<()> {
        let (controller, config) = (self.controller, self.seen.config.clone());
        let generation = config.metadata.generation.filter(|_| self.seen.owner.is_pool());
        let sources = self.source_record().filter(|record| record.len() + content.value.len() <= LARGEST);
        let certificate_key = content.is_keyless.then(|| self.seen.spare_key.expose());
        let ca_hashes = self.seen.ca_hashes.as_ref().map(|hashes| hashes.join(","));
        let fill = |secret: &mut Secret| {
            if role != Role::Worker {
                secret.metadata.annotations.get_or_insert_default().insert(HONOURS_STAGING.into(), String::new());
            }
            set_entry(secret, data::CERTIFICATE_KEY, certificate_key);
            owners::set(&mut secret.metadata, owners::controller(&*config));
            set_entry(secret, data::VALUE, Some(content.value));
            set_entry(secret, data::FORMAT, Some(content.format.as_str().to_owned()));
            set_entry(secret, data::TOKEN, token.as_ref().map(BootstrapToken::expose));
            set_entry(secret, data::NEXT_TOKEN, None);
            set_entry(secret, data::SOURCES, sources);
            set_entry(secret, data::CA_HASHES, ca_hashes);
            set_entry(secret, data::GENERATION, generation.map(|generation| generation.to_string()));
        };
        if self.data_secret.is_some() {
            self.edit_data(fill).await?;
        } else {
            let mut secret = cluster_secret(&self.cluster_key(), config.name(), owners::controller(&*config), []);
            fill(&mut secret);
            match controller.secrets.create(&secret).await {
                Ok(secret) => self.saw_data(Some(secret)),
                // Either an earlier reply was lost, or the Secret is somebody else's.
                Err(error) if is_conflict(&error) && !self.seen.data_is_confirmed => {
                    return self.read(Source::Data).await;
                }
                Err(error) => return Err(error),
            }
        }
        info!(?role, "wrote the bootstrap data");
        if let Some(token) = token {
            // A token that was drawn in this pass need not be looked for.
            self.seen.expiries.entry(token.id().to_owned()).or_insert(None);
        }
        content
            .warnings
            .iter()
            .for_each(|warning| controller.operator.events.warning(&*config, "RenderWarning", warning));
        Ok(())
    }

    pub(super) async fn adopt_data(&mut self) -> Result<()> {
        let owner = owners::controller(&*self.seen.config);
        self.edit_data(|secret| owners::set(&mut secret.metadata, owner)).await
    }

    pub(super) async fn stage_token(&mut self, token: &BootstrapToken) -> Result<()> {
        self.edit_data(|secret| set_entry(secret, data::NEXT_TOKEN, Some(token.expose()))).await
    }

    pub(super) async fn record_token(&mut self, token: &BootstrapToken) -> Result<()> {
        let record = |config: &mut Config| {
            config.spec.join_configuration.discovery.bootstrap_token.token = Some(token.expose());
        };
        self.seen.config = self.controller.configs.edit(&self.seen.config, record).await?;
        Ok(())
    }

    pub(super) async fn forget_token(&mut self) -> Result<()> {
        let forget = |secret: &mut Secret| {
            set_entry(secret, data::TOKEN, None);
            set_entry(secret, data::CERTIFICATE_KEY, None);
        };
        self.edit_data(forget).await
    }

    pub(super) async fn hand_over_keys(
        &mut self,
        token: &BootstrapToken,
        sealed: BTreeMap<String, Vec<u8>>,
    ) -> Result<()> {
        let expires = Timestamp::now().checked_add(self.seen.token_lifetime)?;
        let workload = self.workload(token).await?;
        handover::give(&workload, token, expires, sealed).await.context("handing over the cluster's keys")?;
        self.seen.expiries.insert(token.id().to_owned(), Some(expires));
        Ok(())
    }

    pub(super) async fn revoke_keys(&mut self, token: &BootstrapToken) -> Result<()> {
        let workload = self.workload(token).await?;
        handover::revoke(&workload, token).await.context("revoking the join token")?;
        self.forget_token().await
    }

    pub(super) async fn workload(&self, token: &BootstrapToken) -> Result<Arc<Workload>> {
        self.controller.tokens.connect(&Key::of(&*self.seen.config), &self.cluster_key(), token).await
    }

    pub(super) async fn renew_token(
        &mut self,
        token: &BootstrapToken,
        rotation_blocker: Option<&Blocker>,
    ) -> Result<()> {
        let (controller, config) = (self.controller, &*self.seen.config);
        let expires = Timestamp::now().checked_add(self.seen.token_lifetime)?;
        let data = self.seen.data.as_ref();
        let is_own = data.is_some_and(|data| [&data.token, &data.next_token].contains(&&Some(token.clone())));
        let workload = self.workload(token).await?;
        if data.is_some_and(|data| data.certificate_key.is_some()) {
            // Made anew here, it would let the machine in without its keys.
            workload.extend(token, expires).await?;
        } else {
            workload.put(token, expires, is_own).await?;
        }
        let was_missing = self.seen.expiries.insert(token.id().to_owned(), Some(expires)) == Some(None);
        // A staged machine has its data long before its token.
        let may_be_new = *token == self.seen.spare_token || self.seen.owner.turn != Turn::Unmarked;
        let events = &controller.operator.events;
        if let Some(blocker) = rotation_blocker {
            events.warning(config, "TokenNotRotated", format!("the old join token stays in use: {blocker}"));
        } else if was_missing && self.seen.data_in_use() && !may_be_new {
            events.normal(config, "TokenRestored", "the join token had expired or been deleted, and is valid again");
        }
        Ok(())
    }

    async fn edit_data(&mut self, change: impl FnOnce(&mut Secret)) -> Result<()> {
        let secret = self.data_secret.as_ref().context("the data Secret has not been read")?;
        let secret = self.controller.secrets.edit(secret, change).await?;
        self.saw_data(Some(secret));
        Ok(())
    }
}
