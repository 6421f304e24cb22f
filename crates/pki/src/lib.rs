//! Certificate authorities, kubeconfigs and bootstrap tokens.
//!
//! Nothing here does I/O or reads the clock. Making an RSA key can take a second, so async callers should do it on a
//! blocking thread. No `Debug` output or error holds a key or a token.

mod authority;
mod certificate;
mod certificate_key;
mod cluster;
mod der;
mod error;
mod key;
mod key_set;
pub mod kubeconfig;
pub mod token;

pub use authority::{Authority, generate_ca};
pub use certificate::{CertificateInfo, ca_pins, certificate_expiry, signer_of_chain};
pub use certificate_key::CertificateKey;
pub use cluster::{ClusterCertificates, DEFAULT_CA_DAYS, Purpose};
pub use error::{Error, Result};
pub use key::{KeyAlgorithm, KeyPair};
pub use key_set::KeySet;
pub use token::BootstrapToken;
