//! The cluster's certificate authorities and its kubeconfig.

pub mod kubeconfig;
mod secrets;

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use capstan_pki::{DEFAULT_CA_DAYS, KeyPair, Purpose};
use capstan_runtime::certificates::{Certificates, Generate, Unavailable};
use capstan_runtime::owners;

use self::kubeconfig::KubeconfigKeeper;
pub use self::secrets::may_own;
use self::secrets::{algorithm, own};
use crate::job::Tolerated;
use crate::subject::Subject;

/// How long an authority's expiry can go unnoticed here. The bootstrap provider checks for each machine.
const CHECK_LIFETIME: Duration = Duration::from_secs(60);

#[derive(Clone, Default)]
pub struct Authorities {
    pub cluster: Option<KeyPair>,
    pub etcd: Option<KeyPair>,
    /// Why a new machine could not be given all that it needs.
    pub problem: Option<String>,
}

/// Authorities that were found sound. Checking a private key costs more than the rest of a pass.
struct Checked {
    versions: Vec<String>,
    at: Instant,
    authorities: Authorities,
}

#[derive(Default)]
pub struct Trust {
    checked: Option<Checked>,
    kubeconfig: KubeconfigKeeper,
}

impl Trust {
    /// Gives the authorities, which it first makes for a new cluster, and looks after their Secrets and the kubeconfig.
    pub async fn prepare(&mut self, subject: &Subject<'_>, tolerated: &mut Tolerated) -> Result<Authorities> {
        // Until then a user may still be supplying their own.
        if !subject.cluster.infrastructure_provisioned() && subject.replicas.is_empty() {
            let problem = Some("they are made once the infrastructure is provisioned".into());
            return Ok(Authorities { problem, ..Authorities::default() });
        }
        let certificates = Certificates {
            secrets: &subject.stores.secrets,
            cluster: &subject.cluster_key(),
            external_etcd: !subject.control_plane.spec.has_stacked_etcd(),
        };
        let authorities = self.authorities(subject, &certificates).await?;
        for purpose in Purpose::GENERATED {
            if let Some(secret) = certificates.secret(purpose).await? {
                tolerated.note(own(subject, secret).await);
            }
        }
        let kept = self.kubeconfig.keep(subject, authorities.cluster.as_ref()).await;
        tolerated.note(kept.context("cannot maintain the kubeconfig"));
        Ok(authorities)
    }

    async fn authorities(&mut self, subject: &Subject<'_>, certificates: &Certificates<'_>) -> Result<Authorities> {
        let versions = certificates.cached_versions();
        let holds = |last: &&Checked| Some(&last.versions) == versions.as_ref() && last.at.elapsed() < CHECK_LIFETIME;
        if let Some(last) = self.checked.as_ref().filter(holds) {
            return Ok(last.authorities.clone());
        }
        let authorities = load(subject, certificates).await?;
        let sound = versions.filter(|_| authorities.problem.is_none());
        self.checked = sound.map(|versions| Checked { versions, at: Instant::now(), authorities: authorities.clone() });
        Ok(authorities)
    }
}

async fn load(subject: &Subject<'_>, certificates: &Certificates<'_>) -> Result<Authorities> {
    let mut loaded = certificates.load().await?;
    if matches!(loaded, Err(Unavailable::Missing { .. })) && is_new(subject).await? {
        let configuration = &subject.control_plane.spec.kubeadm_config_spec.cluster_configuration;
        let days = configuration.ca_certificate_validity_period_days.and_then(|days| u32::try_from(days).ok());
        let settings = Generate {
            algorithm: algorithm(subject),
            ca_days: days.filter(|days| *days > 0).unwrap_or(DEFAULT_CA_DAYS),
            owner: owners::controller(&*subject.control_plane),
        };
        certificates.generate_missing(&settings).await?;
        loaded = certificates.load().await?;
    }
    Ok(match loaded {
        Ok(all) => Authorities { cluster: Some(all.cluster_ca), etcd: Some(all.etcd_ca), problem: None },
        Err(problem) => Authorities {
            cluster: certificates.pair(Purpose::ClusterCa).await?.ok(),
            etcd: certificates.pair(Purpose::EtcdCa).await?.ok(),
            problem: Some(problem.to_string()),
        },
    })
}

/// Whether no machine can ever have received a certificate. A second CA would cut every node off for good.
async fn is_new(subject: &Subject<'_>) -> Result<bool> {
    Ok(!subject.management().has_run()
        && subject.replicas.is_empty()
        && subject.stores.live_machines(&subject.cluster).await?.is_empty()
        && subject.is_current().await?)
}
