//! The cluster's certificate authorities and its kubeconfig.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use capstan_api::contract::{SECRET_TYPE, label};
use capstan_api::meta::Meta;
use capstan_pki::{DEFAULT_CA_DAYS, KeyAlgorithm, KeyPair, Purpose, kubeconfig};
use capstan_runtime::certificates::{Certificates, Generate, Unavailable, cluster_secret};
use capstan_runtime::owners;
use jiff::Timestamp;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::api::ObjectMeta;

use super::pass::Pass;
use crate::observe;
use crate::plan::Controller;

const KUBECONFIG_KEY: &str = "value";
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
pub struct Checked {
    versions: Vec<String>,
    at: Instant,
    authorities: Authorities,
}

impl Pass<'_> {
    pub async fn prepare_secrets(&mut self) -> Result<()> {
        let (control_plane, cluster) = (self.management.control_plane.clone(), self.cluster_key());
        // Until then a user may still be supplying their own.
        if !self.management.cluster.infrastructure_provisioned() && self.management.replicas.is_empty() {
            self.authorities.problem = Some("they are made once the infrastructure is provisioned".into());
            return Ok(());
        }
        let external_etcd = !control_plane.spec.has_stacked_etcd();
        let certificates = Certificates { secrets: &self.reconciler.stores.secrets, cluster: &cluster, external_etcd };
        let versions = certificates.cached_versions();
        let holds = |last: &Checked| Some(&last.versions) == versions.as_ref() && last.at.elapsed() < CHECK_LIFETIME;
        if let Some(last) = self.memory.certificates.as_ref().filter(|last| holds(last)) {
            self.authorities = last.authorities.clone();
        } else {
            self.authorities = self.load_authorities(&certificates).await?;
            let sound = versions.filter(|_| self.authorities.problem.is_none());
            self.memory.certificates =
                sound.map(|versions| Checked { versions, at: Instant::now(), authorities: self.authorities.clone() });
        }

        for purpose in Purpose::GENERATED {
            if let Some(secret) = certificates.secret(purpose).await? {
                let owned = self.own(secret).await;
                self.tolerate(owned.map(drop));
            }
        }
        let kept = self.keep_kubeconfig().await.context("cannot maintain the kubeconfig");
        self.tolerate(kept);
        Ok(())
    }

    /// Makes them first, for a new cluster.
    async fn load_authorities(&self, certificates: &Certificates<'_>) -> Result<Authorities> {
        let control_plane = &*self.management.control_plane;
        let mut loaded = certificates.load().await?;
        if matches!(loaded, Err(Unavailable::Missing { .. })) && self.is_new().await? {
            let days = control_plane.spec.kubeadm_config_spec.cluster_configuration.ca_certificate_validity_period_days;
            let ca_days =
                days.and_then(|days| u32::try_from(days).ok()).filter(|days| *days > 0).unwrap_or(DEFAULT_CA_DAYS);
            let owner = owners::controller(control_plane);
            certificates.generate_missing(&Generate { algorithm: self.algorithm(), ca_days, owner }).await?;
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
    async fn is_new(&self) -> Result<bool> {
        let management = &self.management;
        Ok(!management.has_run()
            && management.replicas.is_empty()
            && self.reconciler.stores.live_machines(&management.cluster).await?.is_empty()
            && self.is_current().await?)
    }

    /// Whether the Secret is ours to own and renew. Owning it ties its life to ours, so it is left alone while any
    /// Machine that relies on it is not.
    pub fn may_own(&self, secret: &Secret) -> bool {
        let (control_plane, replicas) = (&self.management.control_plane, &self.management.replicas);
        secret.type_.as_deref() == Some(SECRET_TYPE)
            && replicas.iter().all(|replica| observe::controller(&replica.machine, control_plane) == Controller::Us)
    }

    async fn own(&self, secret: Arc<Secret>) -> Result<Arc<Secret>> {
        if !self.may_own(&secret) {
            return Ok(secret);
        }
        let claim = |metadata: &mut ObjectMeta| {
            owners::set(metadata, owners::controller(&*self.management.control_plane));
            let labels = metadata.labels.get_or_insert_default();
            labels.insert(label::CLUSTER_NAME.into(), self.management.cluster.name().into());
        };
        self.reconciler.stores.secrets.edit_metadata(&secret, claim).await
    }

    async fn keep_kubeconfig(&mut self) -> Result<()> {
        let (secrets, cluster) = (&self.reconciler.stores.secrets, self.cluster_key());
        let Some(endpoint) = self.management.cluster.endpoint() else { return Ok(()) };
        let (name, default_server) = (format!("{}-kubeconfig", cluster.name), format!("https://{endpoint}"));
        let Some(secret) = secrets.get_or_fetch(&cluster.namespace, &name).await? else {
            if let Some(text) = self.issue_kubeconfig(default_server).await? {
                let owner = owners::controller(&*self.management.control_plane);
                secrets.create(&cluster_secret(&cluster, &name, owner, [(KUBECONFIG_KEY, text)])).await?;
            }
            return Ok(());
        };
        let secret = self.own(secret).await?;
        ensure!(secret.cluster_name().is_some(), "the Secret {name} needs the label {}", label::CLUSTER_NAME);
        let stored = secret.data.as_ref().and_then(|data| data.get(KUBECONFIG_KEY)).map_or(&[][..], |value| &value.0);
        let version = &secret.metadata.resource_version;
        let known = self.memory.kubeconfig.take().filter(|(of, _)| of == version);
        let (_, due) = *self.memory.kubeconfig.insert(known.unwrap_or_else(|| (version.clone(), renewal_time(stored))));
        if !self.may_own(&secret) || Timestamp::now() <= due {
            return Ok(());
        }
        // Someone may have pointed it at another address of the same cluster.
        if let Some(text) = self.issue_kubeconfig(kubeconfig::server(stored).unwrap_or(default_server)).await? {
            let value = ByteString(text.into_bytes());
            secrets
                .edit(&secret, |secret| drop(secret.data.get_or_insert_default().insert(KUBECONFIG_KEY.into(), value)))
                .await?;
            self.tell("KubeconfigRenewed", format!("Renewed the client certificate in Secret {name}"));
        }
        Ok(())
    }

    /// `None` while the cluster's CA is unavailable, which status reports already.
    async fn issue_kubeconfig(&self, server: String) -> Result<Option<String>> {
        let Some(ca) = self.authorities.cluster.clone() else { return Ok(None) };
        let (cluster, algorithm) = (self.cluster_key().name, self.algorithm());
        let issue = move || kubeconfig::admin(&cluster, &server, &ca, algorithm, Timestamp::now());
        Ok(Some(capstan_runtime::aside(issue).await??))
    }

    fn algorithm(&self) -> KeyAlgorithm {
        let chosen = self.management.control_plane.spec.kubeadm_config_spec.cluster_configuration.encryption_algorithm;
        chosen.unwrap_or_default().as_str().parse().unwrap_or_default()
    }
}

/// Halfway through its life, or at once if it is unreadable. One that signs in without a certificate is never renewed.
fn renewal_time(kubeconfig: &[u8]) -> Timestamp {
    match kubeconfig::client_expiry(kubeconfig) {
        Ok(Some(expiry)) => expiry.checked_sub(kubeconfig::ADMIN_LIFETIME / 2).unwrap_or(Timestamp::MIN),
        Ok(None) => Timestamp::MAX,
        Err(_) => Timestamp::MIN,
    }
}

#[cfg(test)]
mod tests {
    use jiff::SignedDuration;

    use super::*;

    #[test]
    fn a_kubeconfig_is_renewed_after_half_its_life() {
        let (algorithm, issued) = (KeyAlgorithm::EcdsaP256, Timestamp::now());
        let ca = Purpose::ClusterCa.generate(algorithm, DEFAULT_CA_DAYS, issued).unwrap();
        let text = kubeconfig::admin("prod", "https://127.0.0.1:1", &ca, algorithm, issued).unwrap();
        let after = |days: i64| renewal_time(text.as_bytes()) < issued + SignedDuration::from_hours(days * 24);
        assert_eq!([after(0), after(182), after(183)], [false, false, true]);
        assert!(renewal_time(b"[not a kubeconfig") < issued);
    }
}
