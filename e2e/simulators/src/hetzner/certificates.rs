//! Certificates: uploaded ones, and those that Hetzner gets from Let's Encrypt.

use serde::Deserialize;
use serde_json::{Value, json};

use super::labels::Labels;
use super::project::Project;
use super::table::{Id, Row};
use super::wire::{Outcome, Refusal, parse, refuse, require, valid};

pub enum Certificate {
    Uploaded { pem: String },
    Managed { domains: Vec<String>, issuance: &'static str },
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Create {
    name: String,
    #[serde(default)]
    labels: Labels,
    #[serde(rename = "type")]
    kind: Option<String>,
    certificate: Option<String>,
    private_key: Option<String>,
    #[serde(default)]
    domain_names: Vec<String>,
}

impl Certificate {
    /// No source says whether a load balancer takes one that is not issued, so here it does not.
    pub fn is_usable(&self) -> bool {
        matches!(self, Self::Uploaded { .. } | Self::Managed { issuance: "completed", .. })
    }
}

impl Project {
    pub fn certificate_json(&self, certificate: &Row<Certificate>) -> Value {
        let user = |id| json!({"id": id, "type": "load_balancer"});
        let mut json = certificate.json(json!({
            "used_by": Vec::from_iter(self.certificate_users(certificate.id).into_iter().map(user)),
            "certificate": null, "domain_names": [], "fingerprint": null,
            "not_valid_before": null, "not_valid_after": null,
        }));
        match &**certificate {
            Certificate::Uploaded { pem } => {
                json["type"] = json!("uploaded");
                json["certificate"] = json!(pem);
            }
            Certificate::Managed { domains, issuance } => {
                let failure = json!({"code": "dns_zone_not_found", "message": "DNS zone not found"});
                let error = (*issuance == "failed").then_some(failure);
                json["type"] = json!("managed");
                json["domain_names"] = json!(domains);
                json["status"] = json!({"issuance": issuance, "renewal": "unavailable", "error": error});
            }
        }
        json
    }

    fn certificate_users(&self, id: Id) -> Vec<Id> {
        self.balancers.ids(|balancer| {
            balancer.services.iter().flat_map(|service| &service.http).any(|http| http.certificates.contains(&id))
        })
    }

    pub fn create_certificate(&mut self, body: &Value) -> Outcome {
        let create = parse::<Create>(body)?;
        let id = self.next_id();
        let is_managed = create.kind.as_deref() == Some("managed");
        let certificate = match create.private_key.and(create.certificate) {
            Some(pem) if !is_managed => Certificate::Uploaded { pem },
            None if is_managed && !create.domain_names.is_empty() => {
                Certificate::Managed { domains: create.domain_names, issuance: "pending" }
            }
            _ => return refuse("invalid_input", "give either a certificate and its key, or domain names"),
        };
        self.certificates.insert(id, create.name, create.labels, certificate)?;
        let action = is_managed.then(|| self.begin_issuance(id));
        Ok((201, json!({"certificate": self.certificate_json(self.certificates.get(id)?), "action": action})))
    }

    pub fn retry_certificate(&mut self, id: Id) -> Outcome {
        let has_failed = matches!(**self.certificates.get(id)?, Certificate::Managed { issuance: "failed", .. });
        valid(has_failed, "the certificate has not failed")?;
        self.set_issuance(id, "pending")?;
        Ok((201, json!({"action": self.begin_issuance(id)})))
    }

    fn begin_issuance(&mut self, id: Id) -> Value {
        self.begin("issue_certificate", ("certificate", id), move |project, succeeded| {
            project.set_issuance(id, if succeeded { "completed" } else { "failed" })
        })
    }

    fn set_issuance(&mut self, id: Id, state: &'static str) -> Result<(), Refusal> {
        if let Certificate::Managed { issuance, .. } = &mut **self.certificates.get_mut(id)? {
            *issuance = state;
        }
        Ok(())
    }

    pub fn require_unused_certificate(&self, id: Id) -> Result<(), Refusal> {
        require(self.certificate_users(id).is_empty(), "resource_in_use", "a load balancer uses the certificate")
    }
}
