//! The certificates of a Service's listeners: the user's own, or one that Hetzner gets from Let's Encrypt.

use std::collections::BTreeSet;

use serde::Deserialize;
use serde_json::{Value, json};

use super::adoption::VENDOR_UID;
use super::client::Resource;
use super::labels::Labels;
use super::{Hetzner, Id};
use crate::names::{digest, label};
use crate::{ErrorKind, Reach, Result, wait};

/// With this label, Hetzner asks Let's Encrypt's staging service.
const STAGING: &str = "HC-Use-Staging-CA";

pub enum CertificateWish {
    None,
    /// Names or IDs.
    Existing(Vec<String>),
    Managed(Order),
}

pub struct Order {
    pub name: Option<String>,
    pub domains: BTreeSet<String>,
    pub is_staging: bool,
}

#[derive(Deserialize)]
struct Certificate {
    id: Id,
    name: String,
    labels: Labels,
    #[serde(default)]
    domain_names: Vec<String>,
    #[serde(default)]
    status: Value,
    #[serde(default)]
    used_by: Vec<Value>,
}

impl Resource for Certificate {
    const NAME: &str = "certificate";
}

impl Certificate {
    fn fills(&self, order: &Order) -> bool {
        let domains: BTreeSet<_> = self.domain_names.iter().map(|domain| domain.to_ascii_lowercase()).collect();
        domains == order.domains && self.labels.contains_key(STAGING) == order.is_staging
    }

    fn is_issued(&self) -> bool {
        self.status["issuance"] == "completed"
    }

    fn has_failed(&self) -> bool {
        self.status["issuance"] == "failed"
    }
}

impl Hetzner {
    pub(super) async fn certificates(
        &self,
        uid: &str,
        wish: &CertificateWish,
        warnings: &mut Vec<String>,
    ) -> Result<Vec<Id>> {
        match wish {
            CertificateWish::None => Ok(Vec::new()),
            CertificateWish::Existing(names) => self.existing_certificates(names).await,
            CertificateWish::Managed(order) => Ok(vec![self.managed_certificate(uid, order, warnings).await?]),
        }
    }

    /// A hosted Service may use only the certificates that the user has labelled with the cluster's ID.
    async fn existing_certificates(&self, names: &[String]) -> Result<Vec<Id>> {
        let mut all = self.client.list::<Certificate>(&[]).await?;
        all.retain(|certificate| self.reach == Reach::Account || self.owner.owns(&certificate.labels));
        let find = |wanted: &String| {
            let found = all.iter().find(|it| it.name == *wanted || it.id.to_string() == *wanted);
            found.map(|it| it.id).ok_or_else(|| match self.reach {
                Reach::Account => ErrorKind::InvalidSpec.with(format!("there is no certificate {wanted:?}")),
                Reach::Cluster => ErrorKind::NotAllowed
                    .with(format!("no certificate {wanted:?} has the label {}", self.owner.selector(&[]))),
            })
        };
        names.iter().map(find).collect()
    }

    /// Until the certificate that is asked for has been issued, the Service's last one serves.
    async fn managed_certificate(&self, uid: &str, order: &Order, warnings: &mut Vec<String>) -> Result<Id> {
        // Any domain in the project's DNS would be issued, though it be none of this cluster's business.
        if let Some(domain) = order.domains.iter().find(|domain| self.adoptable.require(domain).is_err()) {
            return Err(ErrorKind::NotAllowed.with(format!(
                "the CapstanCluster's spec.cloudControllers.allowedLoadBalancers does not list the domain {domain:?}"
            )));
        }
        let all = self.client.list::<Certificate>(&[]).await?;
        let own: Vec<_> = all.iter().filter(|certificate| self.is_certificate_of(certificate, uid)).collect();
        let outcome = match own.iter().find(|certificate| certificate.fills(order)) {
            Some(certificate) if certificate.is_issued() => return Ok(certificate.id),
            Some(certificate) => self.resume_order(certificate).await,
            None => self.place_order(uid, order, &all).await,
        };
        match (outcome, own.iter().find(|certificate| certificate.is_issued())) {
            (Err(error), Some(last)) => {
                warnings.push(format!("the certificate {} serves until the new one is issued: {error}", last.name));
                Ok(last.id)
            }
            (outcome, _) => outcome,
        }
    }

    fn is_certificate_of(&self, certificate: &Certificate, uid: &str) -> bool {
        let is_for_it = |key| certificate.labels.get(key).is_some_and(|made_for| made_for == uid);
        let is_inherited = self.reach == Reach::Account && is_for_it(VENDOR_UID);
        is_inherited || self.owner.owns(&certificate.labels) && is_for_it(label::SERVICE_UID)
    }

    async fn place_order(&self, uid: &str, order: &Order, others: &[Certificate]) -> Result<Id> {
        let mut name = order.name.clone().unwrap_or_else(|| format!("ccm-managed-certificate-{uid}"));
        if others.iter().any(|other| other.name == name) {
            name = format!("{name}-{:.8}", digest(&json!([uid, order.domains, order.is_staging]).to_string()));
        }
        let mut labels = self.owner.labels(&[(label::SERVICE_UID, uid)]);
        labels.extend(order.is_staging.then(|| (STAGING.to_owned(), "true".to_owned())));
        let body = json!({"name": name, "type": "managed", "domain_names": order.domains, "labels": labels});
        let (certificate, _) = self.client.begin::<Certificate>(&body).await?;
        self.once_issued(&certificate).await
    }

    async fn resume_order(&self, certificate: &Certificate) -> Result<Id> {
        if certificate.has_failed() {
            self.client.begin_action::<Certificate>(certificate.id, "retry", None).await?;
        }
        self.once_issued(certificate).await
    }

    async fn once_issued(&self, Certificate { id, name, .. }: &Certificate) -> Result<Id> {
        let look = || async {
            let certificate = self.client.reread::<Certificate>(*id).await?;
            if certificate.has_failed() {
                let cause = certificate.status["error"]["message"].as_str().unwrap_or("Hetzner gives no cause");
                return Err(ErrorKind::Refused.with(format!("the certificate {name} was not issued: {cause}")));
            }
            Ok(certificate.is_issued().then_some(*id))
        };
        wait::until(&format!("Let's Encrypt to issue the certificate {name}"), look).await
    }

    /// Those that were made for the cluster's Services. The user's own have no Service's UID.
    async fn made_certificates(&self) -> Result<Vec<Certificate>> {
        let mut all = self.client.labelled::<Certificate>(&self.owner.selector(&[])).await?;
        all.retain(|certificate| certificate.labels.contains_key(label::SERVICE_UID));
        Ok(all)
    }

    pub(super) async fn services_with_certificates(&self) -> Result<Vec<String>> {
        Ok(self
            .made_certificates()
            .await?
            .into_iter()
            .filter_map(|mut it| it.labels.remove(label::SERVICE_UID))
            .collect())
    }

    /// Deletes those that were made for a Service, unless it still asks for them or a listener has them.
    pub(super) async fn prune_certificates(&self, uid: &str, wish: &CertificateWish) -> Result<()> {
        for certificate in self.made_certificates().await? {
            let is_wanted = matches!(wish, CertificateWish::Managed(order) if certificate.fills(order));
            if self.is_certificate_of(&certificate, uid) && !is_wanted && certificate.used_by.is_empty() {
                self.client.delete::<Certificate>(certificate.id).await?;
            }
        }
        Ok(())
    }

    pub(super) async fn delete_certificates(&self) -> Result<()> {
        for certificate in self.made_certificates().await? {
            self.client.delete::<Certificate>(certificate.id).await?;
        }
        Ok(())
    }
}
