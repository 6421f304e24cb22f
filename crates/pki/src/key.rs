use std::{fmt, str::FromStr};

use rcgen::RsaKeySize;

use crate::{Error, Result, der};

/// The values of kubeadm's `encryptionAlgorithm`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum KeyAlgorithm {
    #[default]
    Rsa2048,
    Rsa3072,
    Rsa4096,
    EcdsaP256,
    EcdsaP384,
}

impl KeyAlgorithm {
    pub const ALL: [Self; 5] = [Self::Rsa2048, Self::Rsa3072, Self::Rsa4096, Self::EcdsaP256, Self::EcdsaP384];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Rsa2048 => "RSA-2048",
            Self::Rsa3072 => "RSA-3072",
            Self::Rsa4096 => "RSA-4096",
            Self::EcdsaP256 => "ECDSA-P256",
            Self::EcdsaP384 => "ECDSA-P384",
        }
    }

    pub(crate) fn is_rsa(self) -> bool {
        matches!(self, Self::Rsa2048 | Self::Rsa3072 | Self::Rsa4096)
    }

    /// A new key and its PEM.
    pub(crate) fn generate(self) -> Result<(rcgen::KeyPair, String)> {
        let rsa = |size| rcgen::KeyPair::generate_rsa_for(&rcgen::PKCS_RSA_SHA256, size);
        let key = match self {
            Self::Rsa2048 => rsa(RsaKeySize::_2048),
            Self::Rsa3072 => rsa(RsaKeySize::_3072),
            Self::Rsa4096 => rsa(RsaKeySize::_4096),
            Self::EcdsaP256 => rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256),
            Self::EcdsaP384 => rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P384_SHA384),
        }?;
        let pem = der::traditional_key(key.serialized_der(), self.is_rsa())?;
        Ok((key, pem))
    }
}

impl FromStr for KeyAlgorithm {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Self::ALL.into_iter().find(|known| known.as_str() == name).ok_or_else(|| Error::UnknownAlgorithm(name.into()))
    }
}

impl fmt::Display for KeyAlgorithm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// The `tls.crt` and `tls.key` of a Secret, as PEM, exactly as they were given.
#[derive(Clone, PartialEq, Eq)]
pub struct KeyPair {
    /// One or more certificates or, for the service-account pair, a public key.
    pub cert: String,
    /// Empty when the key is kept elsewhere, as an external etcd's CA key is.
    pub key: String,
}

impl KeyPair {
    /// Only checks that both are text. [`crate::Purpose::check`] looks inside.
    pub fn from_bytes(cert: &[u8], key: &[u8]) -> Result<Self> {
        let text = |bytes: &[u8], what| String::from_utf8(bytes.to_vec()).map_err(|_| Error::NotPem(what));
        Ok(Self { cert: text(cert, "certificate")?, key: text(key, "private key")? })
    }

    pub fn has_key(&self) -> bool {
        !self.key.trim().is_empty()
    }

    /// However each is encoded.
    pub fn has_key_of(&self, other: &Self) -> bool {
        let public = |pair: &Self| pair.private_key().map(|key| key.public_key_raw().to_vec()).ok();
        public(self).is_some_and(|own| Some(own) == public(other))
    }

    pub(crate) fn private_key(&self) -> Result<rcgen::KeyPair> {
        let blocks = der::blocks(&self.key, "private key")?;
        let block = blocks.iter().find(|block| block.tag().ends_with("PRIVATE KEY"));
        let block = block.ok_or_else(|| der::wrong_block("private key", &blocks))?;
        if block.tag().starts_with("ENCRYPTED") || block.headers().get("DEK-Info").is_some() {
            return Err(Error::EncryptedKey);
        }
        // rcgen reads Ed25519 too, but kubeadm would refuse it on the machine, where that is far harder to see.
        let for_kubeadm = [
            &rcgen::PKCS_RSA_SHA256,
            &rcgen::PKCS_ECDSA_P256_SHA256,
            &rcgen::PKCS_ECDSA_P384_SHA384,
            &rcgen::PKCS_ECDSA_P521_SHA512,
        ];
        let key = rcgen::KeyPair::try_from(block.contents()).ok();
        key.filter(|key| for_kubeadm.contains(&key.algorithm())).ok_or(Error::UnsupportedKey)
    }
}

impl fmt::Debug for KeyPair {
    // Neither half is shown: people do paste keys into the certificate's place.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KeyPair").finish_non_exhaustive()
    }
}
