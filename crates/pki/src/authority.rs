//! Making a CA, and signing with one.

use std::{fmt, time::SystemTime};

use jiff::{SignedDuration, Timestamp};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyIdMethod,
    KeyUsagePurpose,
};
use x509_parser::extensions::ParsedExtension;

use crate::certificate::{self, Bundle, CLOCK_SKEW};
use crate::{Error, KeyAlgorithm, KeyPair, Result, der};

/// A self-signed CA that may sign only leaf certificates.
pub fn generate_ca(common_name: &str, algorithm: KeyAlgorithm, days: u32, now: Timestamp) -> Result<KeyPair> {
    let mut params = params(algorithm, SignedDuration::from_hours(i64::from(days) * 24), now)?;
    params.distinguished_name.push(DnType::CommonName, common_name);
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages.push(KeyUsagePurpose::KeyCertSign);
    let (key, key_pem) = algorithm.generate()?;
    Ok(KeyPair { cert: der::to_pem("CERTIFICATE", params.self_signed(&key)?.der().to_vec()), key: key_pem })
}

/// A CA that is known to be able to sign.
pub struct Authority {
    subject: Vec<u8>,
    has_key_identifier: bool,
    issuer: Issuer<'static, rcgen::KeyPair>,
}

impl Authority {
    /// Takes a PKCS#1, PKCS#8 or SEC1 key. In a chain, the signing certificate comes first.
    pub fn load(pair: &KeyPair, now: Timestamp) -> Result<Self> {
        let bundle = Bundle::read(&pair.cert)?;
        let key = pair.private_key()?;
        bundle.check_key(&key)?;

        let ca = certificate::parse(bundle.first())?;
        // The parser stops at a bad part of a name and says nothing, and the name goes into all that is signed.
        if der::split(ca.subject().as_raw()).ok().is_none_or(|parts| parts.len() != ca.subject().iter().count()) {
            return Err(Error::BadCertificate("its subject is malformed".into()));
        }
        if !ca.is_ca() {
            return Err(Error::NotCa(ca.subject().to_string()));
        }
        if ca.key_usage().ok().flatten().is_some_and(|usage| !usage.value.key_cert_sign()) {
            return Err(Error::CannotSign(ca.subject().to_string()));
        }
        certificate::check_current(&ca, now)?;

        let key_identifier = ca.iter_extensions().find_map(|extension| match extension.parsed_extension() {
            ParsedExtension::SubjectKeyIdentifier(identifier) => Some(identifier.0.to_vec()),
            _ => None,
        });
        let has_key_identifier = key_identifier.is_some();
        let mut params = CertificateParams::default();
        params.key_identifier_method = KeyIdMethod::PreSpecified(key_identifier.unwrap_or_default());
        Ok(Self { subject: ca.subject().as_raw().to_vec(), has_key_identifier, issuer: Issuer::new(params, key) })
    }

    /// Kubernetes reads the common name as the user and the organizations as its groups.
    pub fn issue_client(
        &self,
        common_name: &str,
        organizations: &[&str],
        algorithm: KeyAlgorithm,
        lifetime: SignedDuration,
        now: Timestamp,
    ) -> Result<KeyPair> {
        let mut params = params(algorithm, lifetime, now)?;
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        self.issue(params, &der::subject(common_name, organizations), algorithm)
    }

    /// Each of `hosts` is a DNS name or an IP address.
    pub fn issue_server(
        &self,
        common_name: &str,
        hosts: &[&str],
        algorithm: KeyAlgorithm,
        lifetime: SignedDuration,
        now: Timestamp,
    ) -> Result<KeyPair> {
        let mut params = params(algorithm, lifetime, now)?;
        let hosts: Vec<String> = hosts.iter().map(|host| (*host).to_owned()).collect();
        params.subject_alt_names = CertificateParams::new(hosts)?.subject_alt_names;
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        self.issue(params, &der::subject(common_name, &[]), algorithm)
    }

    fn issue(&self, mut params: CertificateParams, subject: &[u8], algorithm: KeyAlgorithm) -> Result<KeyPair> {
        params.is_ca = IsCa::ExplicitNoCa;
        params.use_authority_key_identifier_extension = self.has_key_identifier;
        // Replaced below, but an empty name would change how rcgen marks the alternative names.
        params.distinguished_name.push(DnType::CommonName, "draft");
        let (key, key_pem) = algorithm.generate()?;
        let draft = params.signed_by(&key, &self.issuer)?;
        let certificate = der::with_names(draft.der(), &self.subject, subject, self.issuer.key())?;
        Ok(KeyPair { cert: der::to_pem("CERTIFICATE", certificate), key: key_pem })
    }
}

impl fmt::Debug for Authority {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Authority").finish_non_exhaustive()
    }
}

fn params(algorithm: KeyAlgorithm, lifetime: SignedDuration, now: Timestamp) -> Result<CertificateParams> {
    if !lifetime.is_positive() {
        return Err(Error::BadLifetime);
    }
    let after = |offset| now.checked_add(offset).map(SystemTime::from).map_err(|_| Error::BadLifetime);
    let mut serial: [u8; 16] = rand::random();
    serial[0] = serial[0] & 0x3f | 0x40;

    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.serial_number = Some(serial.to_vec().into());
    params.not_before = after(-CLOCK_SKEW)?.into();
    params.not_after = after(lifetime)?.into();
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    if algorithm.is_rsa() {
        params.key_usages.push(KeyUsagePurpose::KeyEncipherment);
    }
    Ok(params)
}
