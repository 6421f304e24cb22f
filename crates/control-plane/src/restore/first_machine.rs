//! The machine that starts from the snapshot, and its links to the store.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use capstan_api::bootstrap::{Restore, SecretKey, SecretSource};
use capstan_api::contract::annotation::SKIP_REMEDIATION;
use capstan_api::control_plane::FIRST_MACHINE_OF;
use capstan_api::meta::Meta;
use capstan_planner::restore::{Record, Report};
use capstan_planner::{Observed, Role};
use capstan_runtime::certificates::cluster_secret;
use capstan_runtime::{explain, owners};
use jiff::Timestamp;
use kube::api::ObjectMeta;

use super::keys;
use super::means::Means;
use crate::machines::{self, Order};
use crate::patch::annotate;
use crate::subject::Subject;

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
        key_from: record.has_copy.then(|| keys::copy_key(record)),
        certificates_secret_name: record.brings_keys_back.then(|| keys::secret_name(record)),
        sha256: record.sha256.clone(),
        ca_certificate: None,
        revision_bump: record.revision_bump(Timestamp::now()),
        tool_image: record.tool_image.clone(),
        report_url_from: Some(link(REPORT)),
        start_url_from: held.then(|| link(START)),
    }
}

/// Gives its name.
pub async fn create(
    subject: &Subject<'_>,
    means: Means<'_>,
    record: &Record,
    failure_domain: Option<&str>,
    held: bool,
) -> Result<String> {
    let archive = means.archive(subject).await?;
    let name = machines::new_name(subject)?;
    let restore = Restore { ca_certificate: archive.bucket.ca_certificate.clone(), ..settings(record, &name, held) };
    let lifetime = Duration::from_secs(record.link_lifetime_seconds.into());
    let download = match record.has_copy {
        true => archive.link_to_copy(&record.request, lifetime).await?,
        false => archive.link_to_snapshot(&record.snapshot, lifetime).await?,
    };
    let links =
        [(SNAPSHOT, download), (REPORT, archive.report_link(&name).await?), (START, archive.start_link(&name).await?)];
    remove_links(subject, means, |machine| subject.replica(machine).is_err()).await?;
    let owner = owners::controller(&*subject.control_plane);
    let secret = cluster_secret(&subject.cluster_key(), &restore.url_from.secret.name, owner, links);
    subject.stores.secrets.create(&secret).await?;

    let mut annotations = BTreeMap::from([(FIRST_MACHINE_OF.to_owned(), record.request.clone())]);
    if held {
        // It has no Node for as long as the old machines take to go.
        annotations.insert(SKIP_REMEDIATION.to_owned(), String::new());
    }
    let restore = Some((name, restore));
    let order = Order { role: Role::Init, failure_domain, peers: &[], annotations, restore };
    machines::create(subject, means.authorities, order).await
}

pub async fn read_report(subject: &Subject<'_>, means: Means<'_>, record: &Record, observed: &Observed) -> Report {
    let first = observed.machines.iter().find(|it| it.first_machine_of.as_ref() == Some(&record.request));
    let Some(first) = first else { return Report::Silent };
    let read = async { means.archive(subject).await?.report(&first.name, &record.sha256).await };
    read.await.unwrap_or_else(|error| Report::Unknown(explain(&error)))
}

pub async fn allow_remediation(subject: &Subject<'_>) -> Result<()> {
    for replica in &subject.replicas {
        let allow = |metadata: &mut ObjectMeta| annotate(metadata, SKIP_REMEDIATION, None);
        subject.stores.machines.edit_metadata(&replica.machine, allow).await?;
    }
    Ok(())
}

/// Deletes the links and signals of the machines that `is_done` picks by name.
pub async fn remove_links(subject: &Subject<'_>, means: Means<'_>, is_done: impl Fn(&str) -> bool) -> Result<()> {
    let secrets = &subject.stores.secrets;
    for secret in secrets.in_cluster(subject.cluster.ns(), subject.cluster.name()) {
        let is_ours = secret.controller().is_some_and(|owner| owner.name == subject.control_plane.name());
        let Some(machine) = secret.name().strip_suffix(LINK_SUFFIX).filter(|it| is_ours && is_done(it)) else {
            continue;
        };
        if let Ok(archive) = means.archive(subject).await {
            archive.remove_signals(machine).await;
        }
        secrets.delete(&secret).await?;
    }
    Ok(())
}
