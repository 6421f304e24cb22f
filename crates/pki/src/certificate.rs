//! Reading certificates.

use aws_lc_rs::digest::{SHA256, digest};
use jiff::{SignedDuration, Timestamp};
use rcgen::PublicKeyData;
use x509_parser::{certificate::X509Certificate, time::ASN1Time};

use crate::{Error, Result, der};

/// How far two machines' clocks may differ.
pub(crate) const CLOCK_SKEW: SignedDuration = SignedDuration::from_mins(5);

/// Whom a certificate names, and when it is valid.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CertificateInfo {
    pub common_name: Option<String>,
    pub not_before: Timestamp,
    pub not_after: Timestamp,
}

impl CertificateInfo {
    pub fn from_der(der: &[u8]) -> Result<Self> {
        Ok(Self::of(&parse(der)?))
    }

    /// Reads the first certificate of a PEM text.
    pub fn from_pem(pem: &str) -> Result<Self> {
        Self::from_der(Bundle::read(pem)?.first())
    }

    fn of(certificate: &X509Certificate<'_>) -> Self {
        // "Never expires" is written as the last second of 9999, a little past what a Timestamp holds.
        let instant = |time: ASN1Time| Timestamp::from_second(time.timestamp()).unwrap_or(Timestamp::MAX);
        let common_name = certificate.subject().iter_common_name().next().and_then(|name| name.as_str().ok());
        Self {
            common_name: common_name.map(str::to_owned),
            not_before: instant(certificate.validity().not_before),
            not_after: instant(certificate.validity().not_after),
        }
    }
}

/// When the first certificate of a PEM text expires.
pub fn certificate_expiry(pem: &str) -> Result<Timestamp> {
    Ok(CertificateInfo::from_pem(pem)?.not_after)
}

/// The first certificate of a PEM text on its own, if others follow it.
pub fn signer_of_chain(pem: &str) -> Result<Option<String>> {
    let bundle = Bundle::read(pem)?;
    Ok((bundle.0.len() > 1).then(|| der::to_pem("CERTIFICATE", bundle.first().to_vec())))
}

/// kubeadm's `caCertHashes`: one for each certificate of a PEM text.
pub fn ca_pins(pem: &str) -> Result<Vec<String>> {
    let pin = |der: &Vec<u8>| {
        let hash = digest(&SHA256, parse(der)?.public_key().raw);
        Ok(hash.as_ref().iter().fold("sha256:".to_owned(), |pin, byte| pin + &format!("{byte:02x}")))
    };
    Bundle::read(pem)?.0.iter().map(pin).collect()
}

/// The certificates of a PEM text, as DER: at least one, and all well formed.
pub(crate) struct Bundle(Vec<Vec<u8>>);

impl Bundle {
    pub fn read(pem: &str) -> Result<Self> {
        let blocks = der::blocks(pem, "certificate")?;
        let certificates = blocks.iter().filter(|block| block.tag() == "CERTIFICATE");
        let certificates = certificates.map(|block| parse(block.contents()).map(|_| block.contents().to_vec()));
        let certificates = certificates.collect::<Result<Vec<_>>>()?;
        if certificates.is_empty() {
            return Err(der::wrong_block("certificate", &blocks));
        }
        Ok(Self(certificates))
    }

    pub fn first(&self) -> &[u8] {
        self.0.first().map_or(&[], Vec::as_slice)
    }

    /// The place of the CA that has signed the first certificate of `leaf`.
    pub fn issuer_of(&self, leaf: &Self) -> Option<usize> {
        let leaf = parse(leaf.first()).ok()?;
        self.0.iter().position(|ca| parse(ca).is_ok_and(|ca| leaf.verify_signature(Some(ca.public_key())).is_ok()))
    }

    /// kubeadm and TLS both pair a key with the first certificate.
    pub fn check_key(&self, key: &rcgen::KeyPair) -> Result<()> {
        let holds_key = |der: &Vec<u8>| {
            parse(der).is_ok_and(|certificate| *certificate.public_key().subject_public_key.data == *key.der_bytes())
        };
        match self.0.iter().position(holds_key) {
            Some(0) => Ok(()),
            Some(index) => Err(Error::SignerNotFirst(index + 1)),
            None => Err(Error::KeyMismatch("certificate")),
        }
    }

    /// For a bundle that is only trusted: during a rotation it may hold an expired CA beside a good one.
    pub fn check_any_current(&self, now: Timestamp) -> Result<()> {
        let check = |der: &[u8]| check_current(&parse(der)?, now);
        if self.0.iter().any(|der| check(der).is_ok()) { Ok(()) } else { check(self.first()) }
    }
}

pub(crate) fn parse(der: &[u8]) -> Result<X509Certificate<'_>> {
    let parsed = x509_parser::parse_x509_certificate(der).map_err(|error| Error::BadCertificate(error.to_string()))?;
    Ok(parsed.1)
}

pub(crate) fn check_current(certificate: &X509Certificate<'_>, now: Timestamp) -> Result<()> {
    let CertificateInfo { not_before, not_after, .. } = CertificateInfo::of(certificate);
    let subject = certificate.subject().to_string();
    if not_after < now {
        return Err(Error::Expired { subject, at: not_after });
    }
    if not_before.duration_since(now) > CLOCK_SKEW {
        return Err(Error::NotYetValid { subject, at: not_before });
    }
    Ok(())
}
