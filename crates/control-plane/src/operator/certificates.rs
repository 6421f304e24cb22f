//! Reads the certificates that machines serve.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use capstan_api::bootstrap::CapstanConfig;
use capstan_api::contract::annotation::CERTIFICATES_EXPIRY;
use capstan_api::meta::Meta;
use capstan_pki::CertificateInfo;
use jiff::Timestamp;
use kube::api::ObjectMeta;

use super::execute::annotate;
use super::pass::Pass;
use crate::observe::Replica;
use crate::plan::{self, Desired, Inside, Workload};
use crate::workload::expiry;
use crate::workload::tunnel::Route;

/// A rollout acts on no older reading.
const READING_LIFETIME: Duration = Duration::from_secs(60);

/// By Machine, for those whose recorded expiry is near. A certificate that could not be read is `None`.
pub type Readings = BTreeMap<String, (Instant, Option<CertificateInfo>)>;

impl Pass<'_> {
    /// Notes on each config when its machine's certificates expire. Core copies that to the Machine's status.
    pub async fn record_expiries(&self, inside: &Inside) -> Result<()> {
        for replica in &self.management.replicas {
            let Some(config) = replica.config.as_ref().filter(|it| it.annotation(CERTIFICATES_EXPIRY).is_none()) else {
                continue;
            };
            if let Some(certificate) = self.read_certificate(replica, inside).await? {
                self.note_expiry(config, &certificate).await?;
            }
        }
        Ok(())
    }

    /// Reads again the certificates that a rollout may soon rest on.
    pub async fn reread_certificates(&mut self, desired: &Desired, workload: &Workload) {
        let Workload::Reachable(inside) = workload else { return };
        let control_plane = self.management.control_plane.clone();
        let mut earlier = std::mem::take(&mut self.memory.certificate_readings);
        for replica in self.management.replicas.clone() {
            if !plan::expiry::needs_live_reading(desired, &replica.observed(&control_plane), Timestamp::now()) {
                continue;
            }
            let name = replica.machine.name();
            let reading = match earlier.remove(name).filter(|(at, _)| at.elapsed() < READING_LIFETIME) {
                Some(reading) => reading,
                None => {
                    let read = self.reread(&replica, inside).await;
                    (Instant::now(), read.inspect_err(|error| tracing::warn!("{error:#}")).ok().flatten())
                }
            };
            self.memory.certificate_readings.insert(name.to_owned(), reading);
        }
    }

    pub fn add_readings(&self, machines: &mut [plan::Machine]) {
        for machine in machines {
            if let Some((_, Some(certificate))) = self.memory.certificate_readings.get(&machine.name) {
                machine.certificates_expire = Some(certificate.not_after);
                machine.live_certificate_life = Some(certificate.not_after.duration_since(certificate.not_before));
            }
        }
    }

    async fn reread(&self, replica: &Replica, inside: &Inside) -> Result<Option<CertificateInfo>> {
        let certificate = self.read_certificate(replica, inside).await?;
        let template = &self.management.control_plane.spec.machine_template.metadata;
        let is_the_templates = template.annotations.as_ref().is_some_and(|all| all.contains_key(CERTIFICATES_EXPIRY));
        if let Some((config, certificate)) =
            replica.config.as_ref().zip(certificate.as_ref()).filter(|_| !is_the_templates)
        {
            self.note_expiry(config, certificate).await?;
        }
        Ok(certificate)
    }

    /// `None` if its API server does not serve.
    async fn read_certificate(&self, replica: &Replica, inside: &Inside) -> Result<Option<CertificateInfo>> {
        let (Some(ca), Some(workload)) = (&self.authorities.cluster, &self.workload) else { return Ok(None) };
        let (Some(config), Some(node)) = (&replica.config, replica.machine.node_name()) else { return Ok(None) };
        let serves = inside.nodes.get(node).is_some_and(|node| node.api_server == plan::Pod::Ready);
        if !serves || replica.machine.is_deleting() {
            return Ok(None);
        }
        let route = Route::to(&self.management.cluster, &workload.client);
        let certificate = expiry::read(&route, &ca.cert, node, &config.spec).await;
        certificate.map(Some).with_context(|| format!("cannot read when the certificates on {node} expire"))
    }

    async fn note_expiry(&self, config: &Arc<CapstanConfig>, certificate: &CertificateInfo) -> Result<()> {
        let expiry = certificate.not_after.to_string();
        let note = |metadata: &mut ObjectMeta| annotate(metadata, CERTIFICATES_EXPIRY, Some(expiry));
        self.reconciler.stores.configs.edit_metadata(config, note).await.map(drop)
    }
}
