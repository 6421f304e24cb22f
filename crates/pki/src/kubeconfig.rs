//! The administrator's kubeconfig for a workload cluster.

use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use crate::{Authority, Error, KeyAlgorithm, KeyPair, Result, certificate_expiry};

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
    let config = parse(kubeconfig)?;
    let expiry = |data: &str| {
        let pem = BASE64_STANDARD.decode(data.split_whitespace().collect::<String>());
        let pem = pem.map_err(|_| Error::BadKubeconfig("has client-certificate-data that is not base64"))?;
        certificate_expiry(&String::from_utf8_lossy(&pem))
    };
    let embedded = entries(&config, "users").filter_map(|user| user["user"]["client-certificate-data"].as_str());
    Ok(embedded.filter(|data| !data.is_empty()).map(expiry).collect::<Result<Vec<_>>>()?.into_iter().min())
}

/// The URL of the current context's cluster, or of the first cluster when no context is current.
pub fn server(kubeconfig: &[u8]) -> Result<String> {
    let config = parse(kubeconfig)?;
    let context = entries(&config, "contexts").find(|context| context["name"] == config["current-context"]);
    let is_current = |cluster: &&Value| context.is_none_or(|context| context["context"]["cluster"] == cluster["name"]);
    let server = entries(&config, "clusters").find(is_current).and_then(|entry| entry["cluster"]["server"].as_str());
    server.map(str::to_owned).ok_or(Error::BadKubeconfig("names no server"))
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
