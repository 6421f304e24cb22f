//! Reads the certificates that machines serve.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use capstan_api::contract::annotation::CERTIFICATES_EXPIRY;
use capstan_api::meta::Meta;
use capstan_pki::CertificateInfo;
use capstan_planner::{self as plan, Desired, Pod};
use jiff::Timestamp;
use kube::api::ObjectMeta;

use crate::inspect::Sight;
use crate::objects::Replica;
use crate::patch::annotate;
use crate::subject::Subject;
use crate::trust::Authorities;
use crate::workload::expiry;
use crate::workload::tunnel::Route;

/// A rollout acts on no older reading.
const READING_LIFETIME: Duration = Duration::from_secs(60);

/// The last reading of each machine whose recorded expiry is near.
#[derive(Default)]
pub struct Expiries(BTreeMap<String, Reading>);

struct Reading {
    at: Instant,
    /// `None` if it could not be read.
    certificate: Option<CertificateInfo>,
}

impl Expiries {
    /// Puts the live certificate's dates in place of each recorded one that a rollout may soon rest on.
    pub async fn verify(
        &mut self,
        subject: &Subject<'_>,
        authorities: &Authorities,
        sight: &Sight,
        desired: &Desired,
        machines: &mut [plan::Machine],
    ) {
        let now = Timestamp::now();
        let mut doubtful: Vec<_> =
            machines.iter_mut().filter(|machine| plan::expiry::needs_live_reading(desired, machine, now)).collect();
        self.0.retain(|name, _| doubtful.iter().any(|machine| machine.name == *name));
        for machine in &mut doubtful {
            let is_fresh = self.0.get(&machine.name).is_some_and(|reading| reading.at.elapsed() < READING_LIFETIME);
            if !is_fresh && sight.inside().is_some() {
                let read = reread(subject, authorities, sight, &machine.name).await;
                let certificate = read.inspect_err(|error| tracing::warn!("{error:#}")).unwrap_or_default();
                self.0.insert(machine.name.clone(), Reading { at: Instant::now(), certificate });
            }
            if let Some(certificate) = self.0.get(&machine.name).and_then(|reading| reading.certificate.as_ref()) {
                machine.certificates_expire = Some(certificate.not_after);
                machine.live_certificate_life = Some(certificate.not_after.duration_since(certificate.not_before));
            }
        }
    }
}

/// Notes on each config when its machine's certificates expire. Core copies that to the Machine's status.
pub async fn record_expiries(subject: &Subject<'_>, authorities: &Authorities, sight: &Sight) -> Result<()> {
    for replica in &subject.replicas {
        let lacks_record = replica.config.as_ref().is_some_and(|it| it.annotation(CERTIFICATES_EXPIRY).is_none());
        if lacks_record && let Some(certificate) = read(subject, authorities, sight, replica).await? {
            record(subject, replica, &certificate).await?;
        }
    }
    Ok(())
}

async fn reread(
    subject: &Subject<'_>,
    authorities: &Authorities,
    sight: &Sight,
    machine: &str,
) -> Result<Option<CertificateInfo>> {
    let replica = subject.replica(machine)?;
    let Some(certificate) = read(subject, authorities, sight, replica).await? else { return Ok(None) };
    // A date that the template gives would be put back at once.
    let template = &subject.control_plane.spec.machine_template.metadata;
    if template.annotations.as_ref().is_none_or(|all| !all.contains_key(CERTIFICATES_EXPIRY)) {
        record(subject, replica, &certificate).await?;
    }
    Ok(Some(certificate))
}

/// `None` if its API server does not serve.
async fn read(
    subject: &Subject<'_>,
    authorities: &Authorities,
    sight: &Sight,
    replica: &Replica,
) -> Result<Option<CertificateInfo>> {
    let Some(ca) = &authorities.cluster else { return Ok(None) };
    let Some((inside, workload)) = sight.inside().zip(sight.reachable()) else { return Ok(None) };
    let Some((config, node)) = replica.config.as_ref().zip(replica.machine.node_name()) else { return Ok(None) };
    let serves = inside.nodes.get(node).is_some_and(|node| node.api_server == Pod::Ready);
    if !serves || replica.machine.is_deleting() {
        return Ok(None);
    }
    let route = Route::to(&subject.cluster, &workload.client);
    let certificate = expiry::read(&route, &ca.cert, node, &config.spec).await;
    certificate.map(Some).with_context(|| format!("cannot read when the certificates on {node} expire"))
}

async fn record(subject: &Subject<'_>, replica: &Replica, certificate: &CertificateInfo) -> Result<()> {
    let Some(config) = &replica.config else { return Ok(()) };
    let expiry = certificate.not_after.to_string();
    let note = |metadata: &mut ObjectMeta| annotate(metadata, CERTIFICATES_EXPIRY, Some(expiry));
    subject.stores.configs.edit_metadata(config, note).await.map(drop)
}
