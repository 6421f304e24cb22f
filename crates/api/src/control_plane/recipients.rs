//! Those to whom snapshots are encrypted.

// The library would have everyone move to post-quantum keys, but most that users have are the classic kind.
#![allow(deprecated)]

use age::Encryptor;

pub const SNAPSHOTS_ENCRYPTED: &str = "SnapshotsEncrypted";

/// Never quotes an entry, which may be a private key.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum RecipientError {
    #[error(
        "entry {0} is a private key, which must not be stored here; give what `age-keygen -y` prints for a new one"
    )]
    Private(usize),
    #[error("entry {0} is not an age recipient; give what `age-keygen -y` prints, which begins with age1")]
    Invalid(usize),
    #[error("age cannot mix post-quantum recipients with others")]
    Mixed,
}

/// For one file. There must be at least one recipient.
pub fn encryptor(recipients: &[String]) -> Result<Encryptor, RecipientError> {
    let parsed = recipients.iter().enumerate().map(|(index, text)| parse(index, text.trim()));
    let parsed = parsed.collect::<Result<Vec<_>, _>>()?;
    Encryptor::with_recipients(parsed.iter().map(AsRef::as_ref)).map_err(|_| RecipientError::Mixed)
}

fn parse(index: usize, text: &str) -> Result<Box<dyn age::Recipient>, RecipientError> {
    if text.contains("AGE-SECRET-KEY-") {
        return Err(RecipientError::Private(index));
    }
    if let Ok(recipient) = text.parse::<age::pq::Recipient>() {
        return Ok(Box::new(recipient));
    }
    match text.parse::<age::x25519::Recipient>() {
        Ok(recipient) if has_private_key(text) => Ok(Box::new(recipient)),
        _ => Err(RecipientError::Invalid(index)),
    }
}

/// The library panics on the few points of small order, which belong to no private key.
fn has_private_key(recipient: &str) -> bool {
    let point = bech32::decode(recipient).ok().and_then(|(_, bytes)| bytes.try_into().ok());
    point.is_some_and(|point| x25519_dalek::x25519([1; 32], point) != [0; 32])
}

#[cfg(test)]
mod tests {
    use age::secrecy::ExposeSecret;

    use super::*;

    #[test]
    fn only_public_keys_of_one_kind_are_taken() {
        let identity = age::x25519::Identity::generate();
        let classic = identity.to_public().to_string();
        let post_quantum = age::pq::Identity::generate().to_public().to_string();
        let zero = bech32::encode::<bech32::Bech32>(bech32::Hrp::parse("age").unwrap(), &[0; 32]).unwrap();
        let check = |all: &[&str]| encryptor(&all.iter().map(|it| it.to_string()).collect::<Vec<_>>()).err();
        assert_eq!(check(&[&classic, &format!(" {classic}\r\n")]), None);
        assert_eq!(check(&[&post_quantum]), None);
        assert_eq!(check(&[&classic, &post_quantum]), Some(RecipientError::Mixed));
        assert_eq!(check(&[&classic, identity.to_string().expose_secret()]), Some(RecipientError::Private(1)));
        for invalid in [&classic[..classic.len() - 1], &zero, "ssh-ed25519 AAAA", ""] {
            assert_eq!(check(&[invalid]), Some(RecipientError::Invalid(0)), "{invalid}");
        }
    }
}
