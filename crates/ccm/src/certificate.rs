//! Approves kubelets' requests for serving certificates. Any other is left pending, for another approver to judge.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use capstan_api::meta::Meta;
use k8s_openapi::api::certificates::v1::{CertificateSigningRequest as Request, CertificateSigningRequestSpec};
use kube::Api;
use kube::api::{Patch, PatchParams};
use serde_json::json;
use x509_parser::prelude::{FromDer, GeneralName, ParsedExtension, X509CertificationRequest};

use crate::matching::{Pair, ips, is_called, uid};
use crate::node_lane::Pass;

pub const SIGNER: &str = "kubernetes.io/kubelet-serving";
const NODES_GROUP: &str = "system:nodes";
const SERVER_AUTH: &str = "server auth";

/// By request UID, what was last said or done.
#[derive(Default)]
pub struct CertificateApprover(HashMap<String, Result<(), String>>);

pub fn is_pending(request: &Request) -> bool {
    request.status.iter().flat_map(|status| status.conditions.iter().flatten()).next().is_none()
}

impl CertificateApprover {
    pub async fn sync(&mut self, pass: &mut Pass<'_>, pending: &[Arc<Request>]) {
        let mut before = std::mem::take(&mut self.0);
        for request in pending {
            let verdict = check(&request.spec, pass.pairs).map_err(|problem| problem.to_string());
            match &verdict {
                _ if before.remove(uid(&**request)).as_ref() == Some(&verdict) => {}
                Ok(()) => {
                    if let Err(error) = approve(pass, request).await {
                        pass.errors.push(error);
                        continue;
                    }
                }
                Err(problem) => {
                    let note = format!("Not approving {}, since {problem}", request.name());
                    pass.manager.events.warning(&**request, "ServingCertificateRefused", note);
                }
            }
            self.0.insert(uid(&**request).to_owned(), verdict);
        }
    }
}

async fn approve(pass: &Pass<'_>, request: &Request) -> Result<()> {
    let message = "Its names and addresses are those of the Node's instance";
    let patch = Patch::Merge(json!({
        "metadata": {"uid": request.metadata.uid, "resourceVersion": request.metadata.resource_version},
        "status": {
            "conditions": [{"type": "Approved", "status": "True", "reason": "MatchesInstance", "message": message}],
        },
    }));
    let requests = Api::<Request>::all(pass.manager.watches.connection.client.clone());
    let approval = requests.patch_approval(request.name(), &PatchParams::default(), &patch).await;
    approval.with_context(|| format!("approving {}", request.name()))?;
    tracing::info!(request = request.name(), "approved a serving certificate");
    Ok(())
}

/// The API server has checked the signature, and has filled in who asked.
fn check(spec: &CertificateSigningRequestSpec, pairs: &[Pair<'_>]) -> Result<()> {
    ensure!(spec.signer_name == SIGNER, "it is for another signer");
    let user = spec.username.as_deref().unwrap_or_default();
    let is_node = spec.groups.iter().flatten().any(|group| group == NODES_GROUP);
    let name = user.strip_prefix("system:node:").filter(|_| is_node).context("no kubelet asked for it")?;
    let usages = Vec::from_iter(spec.usages.iter().flatten().map(String::as_str));
    let is_allowed = |usage| [SERVER_AUTH, "digital signature", "key encipherment"].contains(usage);
    ensure!(usages.contains(&SERVER_AUTH) && usages.iter().all(is_allowed), "its usages are not a server's");

    let instance = match pairs.iter().find(|(node, _)| node.name() == name) {
        Some((_, Ok(instance))) => instance,
        Some((_, Err(refusal))) => bail!("Node {name} is refused: {refusal}"),
        None => bail!("there is no Node {name}"),
    };
    // A Node chooses its own provider ID, so that alone would let it speak for an instance that has no Node yet.
    ensure!(is_called(instance, name), "the instance of Node {name} has another name");

    let pem = pem::parse(&spec.request.0).ok().context("it is not PEM")?;
    let (_, parsed) = X509CertificationRequest::from_der(pem.contents()).ok().context("it cannot be parsed")?;
    let subject = &parsed.certification_request_info.subject;
    let is_own = subject.iter_common_name().map(|it| it.as_str().ok()).eq([Some(user)])
        && subject.iter_organization().map(|it| it.as_str().ok()).eq([Some(NODES_GROUP)]);
    ensure!(is_own, "its subject is not the kubelet's that asked");

    // The signer takes names from every attribute, so a second one must not hide any from us.
    let attributes = parsed.certification_request_info.attributes();
    ensure!(attributes.len() <= 1 && attributes.iter().all(|it| is_one_value(it.value)), "it has extra attributes");
    let mut names = Vec::new();
    for extension in parsed.requested_extensions().into_iter().flatten() {
        match extension {
            ParsedExtension::SubjectAlternativeName(list) => names.extend(&list.general_names),
            ParsedExtension::KeyUsage(_) | ParsedExtension::ExtendedKeyUsage(_) => {}
            _ => bail!("it asks for an extension that no kubelet needs"),
        }
    }
    ensure!(!names.is_empty(), "it has no name or address");
    for name in names {
        match name {
            GeneralName::DNSName(name) => ensure!(is_called(instance, name), "{name:?} is not the instance's name"),
            GeneralName::IPAddress(bytes) => {
                let address = address(bytes).context("it has a malformed address")?;
                ensure!(ips(instance).any(|ip| ip == address), "{address} is not the instance's address");
            }
            _ => bail!("it has a name that is neither a host's nor an address"),
        }
    }
    Ok(())
}

/// Whether an attribute's DER set has exactly one member.
fn is_one_value(set: &[u8]) -> bool {
    use x509_parser::asn1_rs::Any;
    Any::from_der(set).is_ok_and(|(_, set)| Any::from_der(set.data).is_ok_and(|(rest, _)| rest.is_empty()))
}

fn address(bytes: &[u8]) -> Option<IpAddr> {
    <[u8; 4]>::try_from(bytes).map(IpAddr::from).or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()
}

#[cfg(test)]
mod tests {
    use k8s_openapi::ByteString;
    use rcgen::{CertificateParams, DistinguishedName, DnType, KeyPair, SanType};

    use super::*;
    use crate::matching::pair;
    use crate::testing::{instances, node, parse};

    type Spec = CertificateSigningRequestSpec;

    fn request(node: &str, names: &[&str], change: fn(&mut CertificateParams)) -> Spec {
        let user = format!("system:node:{node}");
        let mut params = CertificateParams::new(Vec::from_iter(names.iter().map(ToString::to_string))).unwrap();
        params.distinguished_name = DistinguishedName::new();
        params.distinguished_name.push(DnType::OrganizationName, NODES_GROUP);
        params.distinguished_name.push(DnType::CommonName, &user);
        change(&mut params);
        let pem = params.serialize_request(&KeyPair::generate().unwrap()).unwrap().pem().unwrap();
        Spec {
            request: ByteString(pem.into()),
            signer_name: SIGNER.into(),
            username: Some(user),
            groups: Some(vec![NODES_GROUP.into()]),
            usages: Some(vec!["digital signature".into(), SERVER_AUTH.into()]),
            ..Spec::default()
        }
    }

    fn verdict(spec: &Spec) -> String {
        let renamed = node("renamed", json!({"spec": {"providerID": "cloud:///b"}}));
        let (nodes, instances) = ([node("a", json!({})), node("stranger", json!({})), renamed], instances());
        check(spec, &pair(&nodes, &instances, &parse)).map_or_else(|problem| problem.to_string(), |()| "ok".into())
    }

    #[test]
    fn every_name_and_address_must_be_the_instances() {
        for (node, names, expected) in [
            ("a", &["a", "10.89.0.3", "192.0.2.3"][..], "ok"),
            ("a", &["a", "10.89.0.4"], "10.89.0.4 is not the instance's address"),
            ("a", &["a", "kubernetes.default"], "\"kubernetes.default\" is not the instance's name"),
            ("a", &[], "it has no name or address"),
            ("b", &["b"], "there is no Node b"),
            ("renamed", &["b"], "the instance of Node renamed has another name"),
        ] {
            assert_eq!(verdict(&request(node, names, |_| {})), expected);
        }
        assert!(verdict(&request("stranger", &["stranger"], |_| {})).starts_with("Node stranger is refused"));
    }

    #[test]
    fn only_a_kubelet_may_ask_and_only_for_itself_as_a_server() {
        let good = || request("a", &["a"], |_| {});
        let other_subject = request("a", &["a"], |it| it.distinguished_name.push(DnType::CommonName, "system:node:b"));
        let mail = request("a", &["a"], |it| it.subject_alt_names.push(SanType::Rfc822Name("a@b".try_into().unwrap())));
        for (spec, expected) in [
            (Spec { username: Some("admin".into()), ..good() }, "no kubelet asked for it"),
            (Spec { groups: None, ..good() }, "no kubelet asked for it"),
            (Spec { usages: Some(vec![SERVER_AUTH.into(), "client auth".into()]), ..good() }, "its usages are not"),
            (Spec { signer_name: "example.com/other".into(), ..good() }, "it is for another signer"),
            (Spec { request: ByteString(b"junk".into()), ..good() }, "it is not PEM"),
            (other_subject, "its subject is not"),
            (mail, "it has a name that is neither"),
        ] {
            assert!(verdict(&spec).starts_with(expected), "{}", verdict(&spec));
        }
    }
}
