//! TLS settings from a credentials Secret.

use capstan_client::tls::{Identity, Pem, client_config};
use rustls::ClientConfig;

use crate::credentials::{bytes, invalid};
use crate::{Credentials, Result};

/// Trusts `ca.crt` if the Secret has it, and otherwise the system's authorities. Presents `tls.crt`, if there is one.
pub fn config(credentials: &Credentials) -> Result<ClientConfig> {
    let ca = credentials.get("ca.crt").map(|text| Pem::new("`ca.crt`", text));
    let has_identity = credentials.contains_key("tls.crt") || credentials.contains_key("tls.key");
    let identity = has_identity.then(|| identity(credentials)).transpose()?;
    client_config(ca, identity).map_err(|error| invalid(format!("{error:#}")))
}

fn identity(credentials: &Credentials) -> Result<Identity<'_>> {
    Ok(Identity {
        chain: Pem::new("`tls.crt`", bytes(credentials, "tls.crt")?),
        key: Pem::new("`tls.key`", bytes(credentials, "tls.key")?),
    })
}
