//! Whom an outgoing connection trusts, and what it presents.

use std::sync::{Arc, LazyLock};

use anyhow::{Context, Result, anyhow};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};

/// PEM text, and what an error calls it. An error never quotes the text.
#[derive(Clone, Copy)]
pub struct Pem<'a> {
    name: &'a str,
    text: &'a [u8],
}

impl<'a> Pem<'a> {
    pub fn new(name: &'a str, text: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        Self { name, text: text.as_ref() }
    }

    fn certificates(self) -> Result<Vec<CertificateDer<'static>>> {
        let parsed: Option<Vec<_>> = CertificateDer::pem_slice_iter(self.text).map(Result::ok).collect();
        parsed.filter(|all| !all.is_empty()).with_context(|| format!("{} holds no certificate in PEM form", self.name))
    }

    fn private_key(self) -> Result<PrivateKeyDer<'static>> {
        PrivateKeyDer::from_pem_slice(self.text)
            .map_err(|_| anyhow!("{} holds no unencrypted private key in PEM form", self.name))
    }
}

/// A client certificate and its key.
pub struct Identity<'a> {
    pub chain: Pem<'a>,
    pub key: Pem<'a>,
}

/// Without `ca`, the system's authorities are trusted.
pub fn client_config(ca: Option<Pem>, identity: Option<Identity>) -> Result<ClientConfig> {
    let builder = ClientConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
        .with_safe_default_protocol_versions()
        .context("TLS cannot be set up")?
        .with_root_certificates(roots(ca)?);
    let Some(Identity { chain, key }) = identity else { return Ok(builder.with_no_client_auth()) };
    let config = builder.with_client_auth_cert(chain.certificates()?, key.private_key()?);
    config.with_context(|| format!("{} and {} cannot be used together", chain.name, key.name))
}

fn roots(ca: Option<Pem>) -> Result<Arc<RootCertStore>> {
    static SYSTEM: LazyLock<Arc<RootCertStore>> = LazyLock::new(|| {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        Arc::new(roots)
    });
    let Some(ca) = ca else { return Ok(SYSTEM.clone()) };
    let mut roots = RootCertStore::empty();
    for certificate in ca.certificates()? {
        roots.add(certificate).with_context(|| format!("{} cannot be used", ca.name))?;
    }
    Ok(Arc::new(roots))
}

#[cfg(test)]
mod tests {
    use capstan_pki::{KeyAlgorithm, KeyPair, generate_ca};
    use jiff::Timestamp;

    use super::*;

    fn pair() -> KeyPair {
        generate_ca("test", KeyAlgorithm::EcdsaP256, 1, Timestamp::now()).unwrap()
    }

    fn config(ca: &str, chain: &str, key: &str) -> Result<ClientConfig> {
        let identity = Identity { chain: Pem::new("CHAIN", chain), key: Pem::new("KEY", key) };
        client_config(Some(Pem::new("CA", ca)), Some(identity))
    }

    #[test]
    fn a_certificate_is_presented_only_if_one_is_given() {
        let KeyPair { cert, key } = &pair();
        assert!(config(cert, cert, key).unwrap().client_auth_cert_resolver.has_certs());
        assert!(!client_config(None, None).unwrap().client_auth_cert_resolver.has_certs());
    }

    #[test]
    fn a_given_bundle_is_trusted_whole_and_alone() {
        let bundle = pair().cert + &pair().cert;
        assert_eq!(roots(Some(Pem::new("CA", &bundle))).unwrap().len(), 2);
    }

    #[test]
    fn the_faulty_part_is_named_and_not_quoted() {
        let (KeyPair { cert, key }, other) = (&pair(), pair());
        let not_x509 = "-----BEGIN CERTIFICATE-----\naHVudGVyMg==\n-----END CERTIFICATE-----\n";
        for (outcome, expected) in [
            (config("hunter2", cert, key), "CA holds no certificate in PEM form"),
            (config("-----BEGIN hunter2", cert, key), "CA holds no certificate in PEM form"),
            (config(not_x509, cert, key), "CA cannot be used: "),
            (config(cert, key, key), "CHAIN holds no certificate in PEM form"),
            (config(cert, cert, "-----BEGIN hunter2"), "KEY holds no unencrypted private key in PEM form"),
            (config(cert, cert, &other.key), "CHAIN and KEY cannot be used together: "),
        ] {
            let message = format!("{:#}", outcome.unwrap_err());
            assert!(message.starts_with(expected) && !message.contains("hunter2"), "{message}");
        }
    }
}
