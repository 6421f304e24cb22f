//! Secrets from the file, and stand-ins for those that it lacks.

use std::io::Write;

use anyhow::{Context, Result};
use base64::{Engine, prelude::BASE64_STANDARD};
use capstan_api::bootstrap::{ConfigSpec, Encoding, SecretKey};
use capstan_pki::{Authority, ClusterCertificates, KeyAlgorithm, KeyPair, Purpose};
use capstan_render::Secrets;
use flate2::{Compression, write::GzEncoder};
use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::Surroundings;

/// Key pairs that last a day, made once for all the objects of a file.
#[derive(Default)]
pub struct Throwaway(Vec<((Purpose, KeyAlgorithm), KeyPair)>);

impl Throwaway {
    fn get(&mut self, purpose: Purpose, algorithm: KeyAlgorithm, now: Timestamp) -> Result<KeyPair> {
        if let Some((_, pair)) = self.0.iter().find(|(key, _)| *key == (purpose, algorithm)) {
            return Ok(pair.clone());
        }
        let pair = if purpose == Purpose::EtcdClient {
            let ca = Authority::load(&self.get(Purpose::EtcdCa, algorithm, now)?, now)?;
            ca.issue_client("kube-apiserver-etcd-client", &[], algorithm, SignedDuration::from_hours(24), now)?
        } else {
            purpose.generate(algorithm, 1, now)?
        };
        self.0.push(((purpose, algorithm), pair.clone()));
        Ok(pair)
    }
}

pub fn certificates(
    file: &Surroundings<'_>,
    spec: &ConfigSpec,
    is_worker: bool,
    throwaway: &mut Throwaway,
) -> Result<ClusterCertificates> {
    let (now, cluster) = (Timestamp::now(), file.cluster_name());
    let external_etcd = spec.cluster_configuration.etcd.external.is_some();
    // A worker is given only the CA's hash, so it gets the keys that are quickest to make.
    let algorithm = match json!(spec.cluster_configuration.encryption_algorithm).as_str() {
        _ if is_worker => KeyAlgorithm::EcdsaP256,
        Some(name) => name.parse()?,
        None => KeyAlgorithm::default(),
    };

    let mut pair = |purpose: Purpose| -> Result<KeyPair> {
        let is_used = !is_worker || purpose == Purpose::ClusterCa;
        let name = purpose.secret_name(cluster);
        let Some(secret) = file.secret(&name).filter(|_| is_used) else {
            return throwaway.get(purpose, algorithm, now);
        };
        let needs_key = !(is_worker || (external_etcd && purpose == Purpose::EtcdCa));
        let key = if needs_key || secret.secret_keys().contains("tls.key") {
            secret.secret_entry("tls.key")?
        } else {
            Some(Vec::new())
        };
        let Some((cert, key)) = secret.secret_entry("tls.crt")?.zip(key) else {
            return throwaway.get(purpose, algorithm, now);
        };
        let checked = KeyPair::from_bytes(&cert, &key).and_then(|pair| {
            if is_worker && !pair.has_key() {
                capstan_pki::ca_pins(&pair.cert)?;
            } else {
                purpose.check(&pair, external_etcd, now)?;
            }
            Ok(pair)
        });
        checked.with_context(|| format!("Secret {}", secret.name()))
    };
    Ok(ClusterCertificates {
        cluster_ca: pair(Purpose::ClusterCa)?,
        etcd_ca: pair(Purpose::EtcdCa)?,
        front_proxy_ca: pair(Purpose::FrontProxyCa)?,
        service_account: pair(Purpose::ServiceAccount)?,
        etcd_client: external_etcd.then(|| pair(Purpose::EtcdClient)).transpose()?,
    })
}

/// What `contentFrom` and `passwdFrom` refer to.
pub fn referenced(file: &Surroundings<'_>, spec: &ConfigSpec, warnings: &mut Vec<String>) -> Result<Secrets> {
    let mut secrets = Secrets::new();
    for (field, reference) in spec.secret_references() {
        let SecretKey { name, key } = reference;
        let given =
            file.secret(name).map(|secret| secret.secret_entry(key)).transpose().with_context(|| field.clone())?;
        let content = match given.flatten() {
            Some(content) => content,
            None => {
                warnings.push(format!(
                    "{field}: the file does not give key {key} of Secret {name}; a placeholder stands in"
                ));
                placeholder(spec, reference)?
            }
        };
        secrets.insert((name.clone(), key.clone()), content);
    }
    Ok(secrets)
}

/// Encoded as the file that takes it says, so that it decodes on the node.
fn placeholder(spec: &ConfigSpec, reference: &SecretKey) -> Result<Vec<u8>> {
    let taker = spec.files.iter().find(|file| file.content_from.as_ref().is_some_and(|from| from.secret == *reference));
    let encoding = taker.and_then(|file| file.encoding);
    let mut bytes = format!("placeholder for key {} of Secret {}", reference.key, reference.name).into_bytes();
    if matches!(encoding, Some(Encoding::Gzip | Encoding::GzipBase64)) {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        encoder.write_all(&bytes)?;
        bytes = encoder.finish()?;
    }
    if matches!(encoding, Some(Encoding::Base64 | Encoding::GzipBase64)) {
        bytes = BASE64_STANDARD.encode(bytes).into_bytes();
    }
    Ok(bytes)
}
