//! The cluster's kubeconfig Secret.

use anyhow::{Result, ensure};
use capstan_api::contract::label;
use capstan_api::meta::Meta;
use capstan_pki::{KeyPair, ca_pins, kubeconfig};
use capstan_runtime::certificates::{cluster_secret, entry};
use capstan_runtime::{aside, owners};
use jiff::Timestamp;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;

use super::Authorities;
use super::secrets::{algorithm, may_own, own};
use crate::subject::Subject;

const KEY: &str = "value";

#[derive(Default)]
pub struct KubeconfigKeeper {
    /// A version of the Secret, and when the certificate in it is to be renewed.
    renewal: Option<(Option<String>, Timestamp)>,
}

impl KubeconfigKeeper {
    /// Makes it, and renews it. Without the cluster's CA it can do neither, which status reports already.
    pub async fn keep(&mut self, subject: &Subject<'_>, authorities: &Authorities) -> Result<()> {
        let ca = authorities.cluster.as_ref();
        let Some(endpoint) = subject.cluster.endpoint() else { return Ok(()) };
        let default_server = format!("https://{endpoint}");
        let secrets = &subject.stores.secrets;
        let name = secret_name(subject);
        let Some(secret) = secrets.get_or_fetch(subject.cluster.ns(), &name).await? else {
            let Some(ca) = ca else { return Ok(()) };
            let text = issue(subject, ca, default_server).await?;
            let owner = owners::controller(&*subject.control_plane);
            secrets.create(&cluster_secret(&subject.cluster_key(), &name, owner, [(KEY, text)])).await?;
            return Ok(());
        };
        let secret = own(subject, secret).await?;
        ensure!(secret.cluster_name().is_some(), "the Secret {name} needs the label {}", label::CLUSTER_NAME);
        let has_other_cas = |ca: &KeyPair| kubeconfig::trusted(content(&secret)).ok() != ca_pins(&ca.cert).ok();
        // Until a first rotation, other CAs there are the user's own doing.
        let is_overtaken = authorities.lineage.has_rotated() && ca.is_some_and(has_other_cas);
        let is_due = is_overtaken || self.due(&secret) < Timestamp::now();
        let Some(ca) = ca.filter(|_| is_due && may_own(subject, &secret)) else { return Ok(()) };

        // Someone may have pointed it at another address of the same cluster.
        let server = server(&secret).unwrap_or(default_server);
        let value = ByteString(issue(subject, ca, server).await?.into_bytes());
        let renew = |secret: &mut Secret| {
            secret.data.get_or_insert_default().insert(KEY.into(), value);
        };
        secrets.edit(&secret, renew).await?;
        subject.tell("KubeconfigRenewed", format!("Renewed the client certificate in Secret {name}"));
        Ok(())
    }

    fn due(&mut self, secret: &Secret) -> Timestamp {
        let version = &secret.metadata.resource_version;
        if let Some((_, due)) = self.renewal.as_ref().filter(|(of, _)| of == version) {
            return *due;
        }
        let due = renewal_time(content(secret));
        self.renewal = Some((version.clone(), due));
        due
    }
}

pub fn secret_name(subject: &Subject) -> String {
    format!("{}-kubeconfig", subject.cluster.name())
}

/// The URL that the Secret leads to.
pub fn server(secret: &Secret) -> Option<String> {
    kubeconfig::server(content(secret)).ok()
}

pub fn content(secret: &Secret) -> &[u8] {
    entry(secret, KEY).unwrap_or_default()
}

async fn issue(subject: &Subject<'_>, ca: &KeyPair, server: String) -> Result<String> {
    let cluster = subject.cluster.name().to_owned();
    let algorithm = algorithm(subject);
    let ca = ca.clone();
    Ok(aside(move || kubeconfig::admin(&cluster, &server, &ca, algorithm, Timestamp::now())).await??)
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
    use capstan_pki::{DEFAULT_CA_DAYS, KeyAlgorithm, Purpose};
    use jiff::SignedDuration;

    use super::*;

    #[test]
    fn a_kubeconfig_is_renewed_after_half_its_life() {
        let algorithm = KeyAlgorithm::EcdsaP256;
        let issued = Timestamp::now();
        let ca = Purpose::ClusterCa.generate(algorithm, DEFAULT_CA_DAYS, issued).unwrap();
        let text = kubeconfig::admin("prod", "https://127.0.0.1:1", &ca, algorithm, issued).unwrap();
        let after = |days: i64| renewal_time(text.as_bytes()) < issued + SignedDuration::from_hours(days * 24);
        assert_eq!([after(0), after(182), after(183)], [false, false, true]);
        assert!(renewal_time(b"[not a kubeconfig") < issued);
    }
}
