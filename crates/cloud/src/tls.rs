//! TLS settings from a credentials Secret.

use std::sync::{Arc, LazyLock};

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};

use crate::credentials::{bytes, invalid};
use crate::{Credentials, Result};

/// Trusts `ca.crt` if the Secret has it, and otherwise the system's authorities. Presents `tls.crt`, if there is one.
pub fn config(credentials: &Credentials) -> Result<ClientConfig> {
    let builder = ClientConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
        .with_safe_default_protocol_versions()
        .map_err(|error| invalid(format!("TLS cannot be set up: {error}")))?
        .with_root_certificates(roots(credentials)?);
    if !credentials.contains_key("tls.crt") && !credentials.contains_key("tls.key") {
        return Ok(builder.with_no_client_auth());
    }
    let chain = certificates(credentials, "tls.crt")?;
    let key = PrivateKeyDer::from_pem_slice(bytes(credentials, "tls.key")?)
        .map_err(|_| invalid("`tls.key` holds no unencrypted private key in PEM form"))?;
    let config = builder.with_client_auth_cert(chain, key);
    config.map_err(|error| invalid(format!("`tls.crt` and `tls.key` cannot be used together: {error}")))
}

fn roots(credentials: &Credentials) -> Result<Arc<RootCertStore>> {
    static SYSTEM: LazyLock<Arc<RootCertStore>> = LazyLock::new(|| {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        Arc::new(roots)
    });
    if !credentials.contains_key("ca.crt") {
        return Ok(SYSTEM.clone());
    }
    let mut roots = RootCertStore::empty();
    for certificate in certificates(credentials, "ca.crt")? {
        roots.add(certificate).map_err(|error| invalid(format!("`ca.crt` cannot be used: {error}")))?;
    }
    Ok(Arc::new(roots))
}

fn certificates(credentials: &Credentials, key: &str) -> Result<Vec<CertificateDer<'static>>> {
    let parsed: Option<Vec<_>> = CertificateDer::pem_slice_iter(bytes(credentials, key)?).map(|one| one.ok()).collect();
    parsed.filter(|all| !all.is_empty()).ok_or_else(|| invalid(format!("`{key}` holds no certificate in PEM form")))
}
