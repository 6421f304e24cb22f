//! The PEM and DER handling that rcgen leaves to its caller.

use pem::{EncodeConfig, LineEnding, Pem};
use rcgen::SigningKey;

use crate::{Error, Result};

/// Every block of a PEM text, of which there is at least one. `what` names the text in errors.
pub fn blocks(text: &str, what: &'static str) -> Result<Vec<Pem>> {
    if text.trim().is_empty() {
        return Err(Error::Missing(what));
    }
    pem::parse_many(text).ok().filter(|blocks| !blocks.is_empty()).ok_or(Error::NotPem(what))
}

pub fn wrong_block(expected: &'static str, blocks: &[Pem]) -> Error {
    // A damaged BEGIN line can swallow key material, which must not be echoed.
    let printable = |tag: &&str| tag.len() <= 40 && tag.bytes().all(|b| b.is_ascii_uppercase() || b == b' ');
    let found = blocks.first().map(Pem::tag).filter(printable).unwrap_or("something else");
    Error::WrongBlock { expected, found: found.to_owned() }
}

pub fn to_pem(tag: &str, der: Vec<u8>) -> String {
    pem::encode_config(&Pem::new(tag, der), EncodeConfig::new().set_line_ending(LineEnding::LF))
}

pub fn split(sequence: &[u8]) -> Result<Vec<Vec<u8>>> {
    yasna::parse_der(sequence, |reader| reader.collect_sequence_of(|item| item.read_der())).map_err(|_| Error::Encoding)
}

fn join(items: &[Vec<u8>]) -> Vec<u8> {
    yasna::construct_der(|writer| {
        writer.write_sequence(|sequence| items.iter().for_each(|item| sequence.next().write_der(item)));
    })
}

/// Turns a PKCS#8 key into PKCS#1 (RSA) or SEC1 (EC) PEM, the forms that Cluster API writes.
pub fn traditional_key(pkcs8: &[u8], is_rsa: bool) -> Result<String> {
    let parts = split(pkcs8)?;
    let [_version, algorithm, key, ..] = parts.as_slice() else { return Err(Error::Encoding) };
    let key = yasna::parse_der(key, |reader| reader.read_bytes()).map_err(|_| Error::Encoding)?;
    if is_rsa {
        return Ok(to_pem("RSA PRIVATE KEY", key));
    }

    // PKCS#8 names the curve outside the key, and SEC1 inside it.
    let (algorithm, key) = (split(algorithm)?, split(&key)?);
    let ([_, curve], [version, scalar, .., public]) = (algorithm.as_slice(), key.as_slice()) else {
        return Err(Error::Encoding);
    };
    let curve = yasna::construct_der(|writer| writer.write_tagged(yasna::Tag::context(0), |w| w.write_der(curve)));
    Ok(to_pem("EC PRIVATE KEY", join(&[version.clone(), scalar.clone(), curve, public.clone()])))
}

/// Encodes a subject of organizations and a common name.
pub fn subject(common_name: &str, organizations: &[&str]) -> Vec<u8> {
    const COMMON_NAME: u64 = 3;
    const ORGANIZATION: u64 = 10;
    let attributes = organizations.iter().map(|name| (ORGANIZATION, *name)).chain([(COMMON_NAME, common_name)]);
    let encode = |(kind, text): (u64, &str)| {
        let oid = yasna::models::ObjectIdentifier::from_slice(&[2, 5, 4, kind]);
        let pair = join(&[yasna::encode_der(&oid), yasna::construct_der(|writer| writer.write_utf8_string(text))]);
        yasna::construct_der(|writer| writer.write_set_of(|set| set.next().write_der(&pair)))
    };
    join(&attributes.map(encode).collect::<Vec<_>>())
}

/// Puts two encoded names into a certificate and signs it again.
///
/// rcgen keeps one value for each attribute of a name, so it cannot write a CA's name with two `OU` or `DC` parts, and
/// a certificate chains only if its issuer has the very bytes of the CA's subject.
pub fn with_names(certificate: &[u8], issuer: &[u8], subject: &[u8], key: &rcgen::KeyPair) -> Result<Vec<u8>> {
    let parts = split(certificate)?;
    let [body, algorithm, _signature] = parts.as_slice() else { return Err(Error::Encoding) };
    let mut fields = split(body)?;
    let [_version, _serial, _algorithm, issuer_field, _validity, subject_field, ..] = fields.as_mut_slice() else {
        return Err(Error::Encoding);
    };
    *issuer_field = issuer.to_vec();
    *subject_field = subject.to_vec();
    let body = join(&fields);
    let signature = key.sign(&body)?;
    let signature = yasna::construct_der(|writer| writer.write_bitvec_bytes(&signature, signature.len() * 8));
    Ok(join(&[body, algorithm.clone(), signature]))
}

#[cfg(test)]
mod tests {
    use jiff::{SignedDuration, Timestamp};

    use super::*;
    use crate::{Authority, CertificateInfo, KeyAlgorithm, KeyPair, generate_ca};

    const ALGORITHM: KeyAlgorithm = KeyAlgorithm::EcdsaP256;

    #[test]
    fn a_ca_with_a_damaged_subject_signs_nothing() {
        let now = Timestamp::now();
        let ca = generate_ca("kubernetes", ALGORITHM, 1, now).unwrap();
        let mut der = blocks(&ca.cert, "it").unwrap().remove(0).into_contents();
        let name = subject("kubernetes", &[]);
        let start = der.windows(name.len()).rposition(|window| window == name).unwrap();
        der[start + 2] = 0;
        let refusal = Authority::load(&KeyPair { cert: to_pem("CERTIFICATE", der), ..ca }, now).unwrap_err();
        assert!(refusal.to_string().contains("its subject is malformed"), "{refusal}");
    }

    /// A user's CA is the one input here that others wrote. Whatever is issued under it must name it byte for byte.
    #[test]
    fn fuzz_der() {
        let now = Timestamp::now();
        let ca = generate_ca("kubernetes", ALGORITHM, 1, now).unwrap();
        let key = ca.private_key().unwrap();
        let certificate = blocks(&ca.cert, "it").unwrap().remove(0).into_contents();
        capstan_fuzz::check(capstan_fuzz::bytes(vec![certificate, key.serialize_der()]), |der| {
            let _ = (CertificateInfo::from_der(&der), traditional_key(&der, true), traditional_key(&der, false));
            let _ = with_names(&der, &der, &der, &key);
            let _ = Authority::load(&KeyPair { key: to_pem("PRIVATE KEY", der.clone()), ..ca.clone() }, now);
            let damaged = KeyPair { cert: to_pem("CERTIFICATE", der.clone()), ..ca.clone() };
            let Ok(authority) = Authority::load(&damaged, now) else { return };
            let Ok(issued) = authority.issue_client("a", &[], ALGORITHM, SignedDuration::from_hours(1), now) else {
                return;
            };
            let issued = blocks(&issued.cert, "it").unwrap().remove(0).into_contents();
            let parse = crate::certificate::parse;
            assert_eq!(parse(&issued).unwrap().issuer().as_raw(), parse(&der).unwrap().subject().as_raw());
        });
    }
}
