//! What an encrypted snapshot carries beside etcd's data.
//!
//! `age` does not show who wrote a file. A keyring does: it holds the private key of the CA that its manifest names,
//! and a copy of that manifest, with the data's checksum. Whoever knows which CA to expect can trust them all.

use anyhow::{Context, Result, ensure};
use capstan_api::meta::Meta;
use capstan_pki::{Authority, KeyPair, KeySet, Purpose};
use k8s_openapi::api::core::v1::Secret;
use serde::{Deserialize, Serialize};

use crate::manifest::SEALED;
use crate::{Manifest, Refusal, sealing};

/// What makes a snapshot an encrypted one.
pub struct Seal {
    pub recipients: Vec<String>,
    pub endpoint: Option<String>,
    pub secrets: Vec<Secret>,
}

/// It has no `Debug`.
#[derive(Serialize, Deserialize)]
pub struct Keyring {
    pub snapshot: Manifest,
    /// The control plane's `HOST:PORT`.
    pub endpoint: Option<String>,
    pub secrets: Vec<Secret>,
}

impl Seal {
    /// Gives the encrypted keyring, and makes the manifest agree with it.
    pub(crate) fn close(self, manifest: &mut Manifest) -> Result<Vec<u8>> {
        let mut keyring = Keyring { snapshot: manifest.clone(), endpoint: self.endpoint, secrets: self.secrets };
        manifest.format = SEALED;
        manifest.ca_hash = keyring.keys().ca_hash().context("the cluster's CA is not available")?;
        keyring.snapshot = manifest.clone();
        sealing::seal_whole(&self.recipients, &serde_json::to_vec_pretty(&keyring)?)
    }
}

impl Keyring {
    /// From the plain text that was stored beside `manifest`.
    pub(crate) fn parse(text: &[u8], manifest: &Manifest) -> Result<Self> {
        // The parser's message could quote a key.
        let keyring: Self = serde_json::from_slice(text).map_err(|_| Refusal::new("its Secrets cannot be read"))?;
        ensure!(keyring.snapshot == *manifest, Refusal::new("its manifest is not the one that it was taken with"));
        let keys = keyring.keys();
        let can_sign = keys.0.get(&Purpose::ClusterCa).is_some_and(|ca| Authority::load(ca, manifest.time).is_ok());
        let is_named = keys.ca_hash().as_ref() == Some(&manifest.ca_hash);
        ensure!(can_sign && is_named, Refusal::new("whoever wrote it did not have the key of the CA that it names"));
        Ok(keyring)
    }

    pub fn secret(&self, name: &str) -> Option<&Secret> {
        self.secrets.iter().find(|secret| secret.name() == name)
    }

    pub fn keys(&self) -> KeySet {
        let pair = |purpose: Purpose| {
            let data = self.secret(&purpose.secret_name(&self.snapshot.cluster))?.data.as_ref()?;
            Some((purpose, KeyPair::from_bytes(&data.get("tls.crt")?.0, &data.get("tls.key")?.0).ok()?))
        };
        KeySet(Purpose::GENERATED.into_iter().filter_map(pair).collect())
    }
}

#[cfg(test)]
mod tests {
    use base64::prelude::*;
    use capstan_pki::{KeyAlgorithm, ca_pins, generate_ca};
    use jiff::Timestamp;
    use serde_json::json;

    use super::*;

    #[test]
    fn only_the_holder_of_the_cas_key_can_write_one_that_is_believed() {
        let time = Timestamp::now();
        let [real, forged] = [(); 2].map(|()| generate_ca("a", KeyAlgorithm::EcdsaP256, 1, time).unwrap());
        let manifest = Manifest {
            format: SEALED,
            cluster: "prod".into(),
            ca_hash: ca_pins(&real.cert).unwrap().remove(0),
            kubernetes_version: "v1.34.3".into(),
            time,
            size_bytes: 1,
            sha256: "aa".into(),
        };
        let refusal = |certificate: &str, key: &str, sha256: &str| {
            let data = json!({"tls.crt": BASE64_STANDARD.encode(certificate), "tls.key": BASE64_STANDARD.encode(key)});
            let secret = json!({"metadata": {"name": "prod-ca"}, "data": data});
            let text = json!({"snapshot": manifest, "secrets": [secret]}).to_string();
            let stored = Manifest { sha256: sha256.into(), ..manifest.clone() };
            Keyring::parse(text.as_bytes(), &stored).err().map(|error| error.to_string()).unwrap_or_default()
        };
        assert_eq!(refusal(&real.cert, &real.key, "aa"), "");
        assert!(refusal(&real.cert, &real.key, "bb").starts_with("its manifest is not"));
        for certificate in [real.cert.clone(), forged.cert.clone(), forged.cert.clone() + &real.cert] {
            assert!(refusal(&certificate, &forged.key, "aa").starts_with("whoever wrote it"));
        }
    }
}
