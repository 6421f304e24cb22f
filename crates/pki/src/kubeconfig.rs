//! The administrator's kubeconfig for a workload cluster.

use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use crate::certificate::Bundle;
use crate::{Authority, Error, KeyAlgorithm, KeyPair, Result, ca_pins, certificate_expiry};

const AUTHORITY: &str = "certificate-authority-data";
/// How long the client certificate of [`admin`] lasts.
pub const ADMIN_LIFETIME: SignedDuration = SignedDuration::from_hours(365 * 24);

/// A kubeconfig with a new client certificate in the group `system:masters`.
pub fn admin(cluster: &str, server: &str, ca: &KeyPair, algorithm: KeyAlgorithm, now: Timestamp) -> Result<String> {
    let authority = Authority::load(ca, now)?;
    let client = authority.issue_client("kubernetes-admin", &["system:masters"], algorithm, ADMIN_LIFETIME, now)?;

    // Always quoted, since kubectl reads YAML 1.1 and a cluster may be called `no` or `010`.
    let [context, user, cluster, server] =
        [&format!("{cluster}-admin@{cluster}"), &format!("{cluster}-admin"), cluster, server].map(Value::from);
    let [ca, cert, key] = [&ca.cert, &client.cert, &client.key].map(|pem| BASE64_STANDARD.encode(pem));
    Ok(format!(
        "apiVersion: v1
kind: Config
clusters:
- cluster:
    certificate-authority-data: {ca}
    server: {server}
  name: {cluster}
contexts:
- context:
    cluster: {cluster}
    user: {user}
  name: {context}
current-context: {context}
users:
- name: {user}
  user:
    client-certificate-data: {cert}
    client-key-data: {key}
"
    ))
}

/// When the first of a kubeconfig's embedded client certificates expires. `None` if it embeds none.
pub fn client_expiry(kubeconfig: &[u8]) -> Result<Option<Timestamp>> {
    let certificates = client_certificates(&parse(kubeconfig)?)?;
    Ok(certificates.iter().map(|pem| certificate_expiry(pem)).collect::<Result<Vec<_>>>()?.into_iter().min())
}

/// The URL of the current context's cluster, or of the first cluster when no context is current.
pub fn server(kubeconfig: &[u8]) -> Result<String> {
    let config = parse(kubeconfig)?;
    current_cluster(&config)["server"].as_str().map(str::to_owned).ok_or(Error::BadKubeconfig("names no server"))
}

/// The pins of the CAs that it embeds for that cluster, in their order.
pub fn trusted(kubeconfig: &[u8]) -> Result<Vec<String>> {
    let config = parse(kubeconfig)?;
    let data = current_cluster(&config)[AUTHORITY].as_str().filter(|data| !data.is_empty());
    data.map_or(Ok(Vec::new()), |data| ca_pins(&decode(data)?))
}

/// Whether it relies on the CAs of `known`, and either lacks one of `wanted` or signs in under another than its first.
pub fn lags_behind(kubeconfig: &[u8], wanted: &str, known: &str) -> Result<bool> {
    let trusted = trusted(kubeconfig)?;
    let is_trusted = |pin: &String| trusted.contains(pin);
    if ca_pins(known)?.iter().any(is_trusted) && !ca_pins(wanted)?.iter().all(is_trusted) {
        return Ok(true);
    }
    let wanted = Bundle::read(wanted)?;
    let known = Bundle::read(known)?;
    for certificate in client_certificates(&parse(kubeconfig)?)? {
        let client = Bundle::read(&certificate)?;
        if known.issuer_of(&client).is_some() && wanted.issuer_of(&client) != Some(0) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// The same kubeconfig, as JSON, with `bundle` for each cluster's CAs.
pub fn with_authorities(kubeconfig: &[u8], bundle: &str) -> Result<Value> {
    let mut config = parse(kubeconfig)?;
    for entry in config["clusters"].as_array_mut().into_iter().flatten() {
        let cluster = entry.get_mut("cluster").and_then(Value::as_object_mut);
        let cluster = cluster.ok_or(Error::BadKubeconfig("has a cluster that is not a mapping"))?;
        cluster.insert(AUTHORITY.into(), BASE64_STANDARD.encode(bundle).into());
    }
    Ok(config)
}

fn current_cluster(config: &Value) -> &Value {
    let context = entries(config, "contexts").find(|context| context["name"] == config["current-context"]);
    let is_current = |cluster: &&Value| context.is_none_or(|context| context["context"]["cluster"] == cluster["name"]);
    entries(config, "clusters").find(is_current).map_or(&Value::Null, |entry| &entry["cluster"])
}

fn client_certificates(config: &Value) -> Result<Vec<String>> {
    let embedded = entries(config, "users").filter_map(|user| user["user"]["client-certificate-data"].as_str());
    embedded.filter(|data| !data.is_empty()).map(decode).collect()
}

/// The PEM in one of a kubeconfig's `-data` fields.
pub fn decode(data: &str) -> Result<String> {
    let pem = BASE64_STANDARD.decode(data.split_whitespace().collect::<String>());
    let pem = pem.map_err(|_| Error::BadKubeconfig("has a certificate that is not base64"))?;
    Ok(String::from_utf8_lossy(&pem).into_owned())
}

fn parse(kubeconfig: &[u8]) -> Result<Value> {
    // The parser's message could quote a key.
    capstan_budget::yaml::read(kubeconfig)
        .ok()
        .filter(Value::is_object)
        .ok_or(Error::BadKubeconfig("is not a YAML mapping"))
}

fn entries<'a>(config: &'a Value, list: &str) -> impl Iterator<Item = &'a Value> + use<'a> {
    config[list].as_array().into_iter().flatten()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::generate_ca;

    #[test]
    fn one_lags_if_it_lacks_a_ca_or_signs_in_under_the_outgoing_one() {
        let algorithm = KeyAlgorithm::EcdsaP256;
        let [old, new, other] = [(); 3].map(|()| generate_ca("kubernetes", algorithm, 1, Timestamp::now()).unwrap());
        let issue = |ca| admin("prod", "https://127.0.0.1:1", ca, algorithm, Timestamp::now()).unwrap();
        let trusting = format!("{}{}", old.cert, new.cert);
        let signing = format!("{}{}", new.cert, old.cert);
        let lags = |kubeconfig: &str, wanted: &str| lags_behind(kubeconfig.as_bytes(), wanted, &trusting).unwrap();

        let widened = with_authorities(issue(&old).as_bytes(), &trusting).unwrap().to_string();
        assert_eq!([lags(&issue(&old), &trusting), lags(&widened, &trusting)], [true, false]);
        assert_eq!([lags(&widened, &signing), lags(&issue(&new), &new.cert)], [true, false]);
        assert!(!lags(&issue(&other), &signing), "it goes through a proxy with a CA of its own");
    }
}
