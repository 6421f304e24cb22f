//! The key under which a joining machine finds the cluster's keys in the Secret `kubeadm-certs`.

use std::collections::BTreeMap;
use std::fmt;

use aws_lc_rs::aead::{AES_256_GCM, Aad, RandomizedNonceKey};

use crate::{ClusterCertificates, Error, Result};

/// It has no `Display`, so that it cannot be logged by accident.
#[derive(Clone, PartialEq, Eq)]
pub struct CertificateKey([u8; 32]);

impl CertificateKey {
    pub fn generate() -> Self {
        Self(rand::random())
    }

    /// From what [`Self::expose`] gave.
    pub fn parse(text: &str) -> Option<Self> {
        hex::decode(text).ok()?.try_into().ok().map(Self)
    }

    /// As kubeadm takes it.
    pub fn expose(&self) -> String {
        hex::encode(self.0)
    }

    /// The Secret's content.
    pub fn seal(&self, certificates: &ClusterCertificates) -> Result<BTreeMap<String, Vec<u8>>> {
        let cipher = RandomizedNonceKey::new(&AES_256_GCM, &self.0).map_err(|_| Error::Sealing)?;
        let seal = |(name, pem): (&str, &String)| {
            let mut sealed = pem.clone().into_bytes();
            let nonce = cipher.seal_in_place_append_tag(Aad::empty(), &mut sealed).map_err(|_| Error::Sealing)?;
            Ok((name.to_owned(), [nonce.as_ref(), sealed.as_slice()].concat()))
        };
        entries(certificates).into_iter().map(seal).collect()
    }
}

/// By the names that kubeadm looks for.
fn entries(certificates: &ClusterCertificates) -> Vec<(&'static str, &String)> {
    let ClusterCertificates { cluster_ca, etcd_ca, front_proxy_ca, service_account, etcd_client } = certificates;
    let mut entries = vec![
        ("ca.crt", &cluster_ca.cert),
        ("ca.key", &cluster_ca.key),
        ("front-proxy-ca.crt", &front_proxy_ca.cert),
        ("front-proxy-ca.key", &front_proxy_ca.key),
        ("sa.pub", &service_account.cert),
        ("sa.key", &service_account.key),
    ];
    match etcd_client {
        None => entries.extend([("etcd-ca.crt", &etcd_ca.cert), ("etcd-ca.key", &etcd_ca.key)]),
        Some(client) => entries.extend([
            ("external-etcd-ca.crt", &etcd_ca.cert),
            ("external-etcd.crt", &client.cert),
            ("external-etcd.key", &client.key),
        ]),
    }
    entries
}

impl fmt::Debug for CertificateKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CertificateKey").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_key_parses_and_is_not_shown() {
        let key = CertificateKey::generate();
        assert_eq!(CertificateKey::parse(&key.expose()), Some(key.clone()));
        assert_ne!(CertificateKey::generate(), key);
        assert_eq!(format!("{key:?}"), "CertificateKey { .. }");
        assert_eq!(CertificateKey::parse("abcd"), None);
    }
}
