//! The machine that starts from the snapshot, and its links to the store.

use std::time::Duration;

use anyhow::Result;
use capstan_api::bootstrap::{Restore, SecretKey, SecretSource};
use capstan_api::contract::annotation::SKIP_REMEDIATION;
use capstan_api::control_plane::FIRST_MACHINE_OF;
use capstan_api::meta::Meta;
use capstan_runtime::certificates::cluster_secret;
use capstan_runtime::{explain, owners};
use jiff::Timestamp;
use kube::api::ObjectMeta;

use crate::operator::create::Order;
use crate::operator::execute::annotate;
use crate::operator::pass::Pass;
use crate::plan::restore::{Record, Report};
use crate::plan::{Observed, Role};

/// After the Machine's name, it names the Secret that holds its links.
const LINK_SUFFIX: &str = "-restore-link";
const SNAPSHOT: &str = "url";
const REPORT: &str = "report-url";
const START: &str = "start-url";

/// What a machine's config says of the restore. Only one that is `held` waits for the word.
pub fn settings(record: &Record, machine: &str, held: bool) -> Restore {
    let link =
        |key: &str| SecretSource { secret: SecretKey { name: format!("{machine}{LINK_SUFFIX}"), key: key.into() } };
    Restore {
        url_from: link(SNAPSHOT),
        sha256: record.sha256.clone(),
        ca_certificate: None,
        revision_bump: record.revision_bump(Timestamp::now()),
        tool_image: record.tool_image.clone(),
        report_url_from: Some(link(REPORT)),
        start_url_from: held.then(|| link(START)),
    }
}

impl Pass<'_> {
    pub(super) async fn create_first(
        &self,
        record: &Record,
        failure_domain: Option<&str>,
        held: bool,
    ) -> Result<String> {
        let archive = self.archive().await?;
        let name = self.new_name()?;
        let restore =
            Restore { ca_certificate: archive.bucket.ca_certificate.clone(), ..settings(record, &name, held) };
        let links = [
            (SNAPSHOT, archive.link(&record.snapshot, Duration::from_secs(record.link_lifetime_seconds.into()))),
            (REPORT, archive.report_link(&name)),
            (START, archive.start_link(&name)),
        ];
        self.remove_links(|machine| self.management.replica(machine).is_err()).await?;
        let owner = owners::controller(&*self.management.control_plane);
        let secret = cluster_secret(&self.cluster_key(), &restore.url_from.secret.name, owner, links);
        self.reconciler.stores.secrets.create(&secret).await?;

        let mut annotations = [(FIRST_MACHINE_OF.to_owned(), record.request.clone())].to_vec();
        // It has no Node for as long as the old machines take to go.
        annotations.extend(held.then(|| (SKIP_REMEDIATION.to_owned(), String::new())));
        let annotations = annotations.into_iter().collect();
        let order = Order { role: Role::Init, failure_domain, peers: &[], annotations, restore: Some((name, restore)) };
        self.create_replica(order).await
    }

    pub(super) async fn read_report(&self, record: &Record, observed: &Observed) -> Report {
        let first = observed.machines.iter().find(|it| it.first_machine_of.as_ref() == Some(&record.request));
        let Some(first) = first else { return Report::Silent };
        let read = async { self.archive().await?.report(&first.name, &record.sha256).await };
        read.await.unwrap_or_else(|error| Report::Unknown(explain(&error)))
    }

    pub(super) async fn allow_remediation(&self) -> Result<()> {
        for replica in &self.management.replicas {
            let allow = |metadata: &mut ObjectMeta| annotate(metadata, SKIP_REMEDIATION, None);
            self.reconciler.stores.machines.edit_metadata(&replica.machine, allow).await?;
        }
        Ok(())
    }

    /// Deletes the links and signals of the machines that `is_done` picks by name.
    pub(super) async fn remove_links(&self, is_done: impl Fn(&str) -> bool) -> Result<()> {
        let secrets = &self.reconciler.stores.secrets;
        let cluster = &self.management.cluster;
        for secret in secrets.in_cluster(cluster.ns(), cluster.name()) {
            let is_ours = secret.controller().is_some_and(|owner| owner.name == self.management.control_plane.name());
            let Some(machine) = secret.name().strip_suffix(LINK_SUFFIX).filter(|it| is_ours && is_done(it)) else {
                continue;
            };
            if let Ok(archive) = self.archive().await {
                archive.remove_signals(machine).await;
            }
            secrets.delete(&secret).await?;
        }
        Ok(())
    }
}
