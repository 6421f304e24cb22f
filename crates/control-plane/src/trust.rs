//! The cluster's certificate authorities and its kubeconfig.

pub mod keys;
pub mod kubeconfig;
mod secrets;
pub mod vault;

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use capstan_api::lineage::Lineage;
use capstan_pki::{KeyPair, Purpose, ca_pins, certificate_expiry};
use capstan_runtime::certificates::{Certificates, Generate, Unavailable, key_pair};
use capstan_runtime::owners;
use jiff::Timestamp;

use self::kubeconfig::KubeconfigKeeper;
use self::secrets::own;
pub use self::secrets::{algorithm, ca_days, may_own};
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
    pub lineage: Lineage,
    /// Of the cluster CA that signs. This and the date are known even once it has expired.
    pub ca_hash: Option<String>,
    pub first_expiry: Option<(Purpose, Timestamp)>,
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
            is_live: false,
        };
        let authorities = self.authorities(subject, &certificates).await?;
        for purpose in Purpose::GENERATED {
            if let Some(secret) = certificates.secret(purpose).await? {
                tolerated.note(own(subject, secret).await);
            }
        }
        let kept = self.kubeconfig.keep(subject, &authorities).await;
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
        let owner = owners::controller(&*subject.control_plane);
        let settings = Generate { algorithm: algorithm(subject), ca_days: ca_days(subject), owner };
        certificates.generate_missing(&settings).await?;
        loaded = certificates.load().await?;
    }
    let mut authorities = match loaded {
        Ok(all) => Authorities { cluster: Some(all.cluster_ca), etcd: Some(all.etcd_ca), ..Authorities::default() },
        Err(problem) => Authorities {
            cluster: certificates.pair(Purpose::ClusterCa).await?.ok(),
            etcd: certificates.pair(Purpose::EtcdCa).await?.ok(),
            problem: Some(problem.to_string()),
            ..Authorities::default()
        },
    };
    describe(certificates, &mut authorities).await?;
    Ok(authorities)
}

/// Adds what can be said of CAs that are not sound too.
async fn describe(certificates: &Certificates<'_>, authorities: &mut Authorities) -> Result<()> {
    let mut expiries = Vec::new();
    let own_etcd = (!certificates.external_etcd).then_some(Purpose::EtcdCa);
    for purpose in [Purpose::ClusterCa, Purpose::FrontProxyCa].into_iter().chain(own_etcd) {
        let Some(secret) = certificates.secret(purpose).await? else { continue };
        let bundle = key_pair(&secret).map(|pair| pair.cert).unwrap_or_default();
        expiries.extend(certificate_expiry(&bundle).map(|expiry| (purpose, expiry)));
        if purpose == Purpose::ClusterCa {
            authorities.lineage = Lineage::of(&secret.metadata);
            authorities.ca_hash = ca_pins(&bundle).into_iter().flatten().next();
        }
    }
    authorities.first_expiry = expiries.into_iter().min_by_key(|(_, expiry)| *expiry);
    Ok(())
}

/// Whether no machine can ever have received a certificate. A second CA would cut every node off for good.
async fn is_new(subject: &Subject<'_>) -> Result<bool> {
    Ok(!subject.management().has_run()
        && subject.replicas.is_empty()
        && subject.stores.live_machines(&subject.cluster).await?.is_empty()
        && subject.is_current().await?)
}
