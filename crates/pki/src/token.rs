//! The tokens with which machines join a cluster.

use std::{collections::BTreeMap, fmt, str::FromStr};

use jiff::Timestamp;

use crate::{Error, Result};

pub const SECRET_TYPE: &str = "bootstrap.kubernetes.io/token";
pub const SECRET_NAMESPACE: &str = "kube-system";
pub const EXPIRATION_KEY: &str = "expiration";
/// The entries that let a token be used, while they are `true`.
pub const USAGE_KEYS: [&str; 2] = ["usage-bootstrap-signing", "usage-bootstrap-authentication"];

const ALPHABET: &[u8] = b"abcdefghijklmnopqrstuvwxyz0123456789";
const ID_LENGTH: usize = 6;
const SECRET_LENGTH: usize = 16;

/// A public ID and a secret. It has no `Display`, so that it cannot be logged by accident.
#[derive(Clone, PartialEq, Eq)]
pub struct BootstrapToken {
    id: String,
    secret: String,
}

impl BootstrapToken {
    pub fn generate() -> Self {
        let draw = |length| (0..length).map(|_| char::from(ALPHABET[rand::random_range(0..ALPHABET.len())])).collect();
        Self { id: draw(ID_LENGTH), secret: draw(SECRET_LENGTH) }
    }

    pub fn id(&self) -> &str {
        &self.id
    }

    pub fn secret(&self) -> &str {
        &self.secret
    }

    /// The whole token, as kubeadm takes it.
    pub fn expose(&self) -> String {
        format!("{}.{}", self.id, self.secret)
    }

    /// The name of the Secret that makes the token valid in a workload cluster.
    pub fn secret_name(&self) -> String {
        format!("bootstrap-token-{}", self.id)
    }

    /// The name by which the API server knows its bearer.
    pub fn user(&self) -> String {
        format!("system:bootstrap:{}", self.id)
    }

    /// The content of its Secret.
    pub fn secret_data(&self, expires: Timestamp) -> BTreeMap<String, String> {
        let data = [
            ("token-id", self.id()),
            ("token-secret", self.secret()),
            (EXPIRATION_KEY, &format!("{expires:.0}")),
            (USAGE_KEYS[0], "true"),
            (USAGE_KEYS[1], "true"),
            ("auth-extra-groups", "system:bootstrappers:kubeadm:default-node-token"),
            ("description", "Lets a machine join; managed by Capstan"),
        ];
        data.into_iter().map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
    }
}

impl FromStr for BootstrapToken {
    type Err = Error;

    fn from_str(token: &str) -> Result<Self> {
        let fits = |part: &str, length| part.len() == length && part.bytes().all(|byte| ALPHABET.contains(&byte));
        match token.split_once('.') {
            Some((id, secret)) if fits(id, ID_LENGTH) && fits(secret, SECRET_LENGTH) => {
                Ok(Self { id: id.to_owned(), secret: secret.to_owned() })
            }
            _ => Err(Error::BadToken),
        }
    }
}

impl fmt::Debug for BootstrapToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BootstrapToken").field("id", &self.id).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_token_parses_and_hides_its_secret() {
        let token = BootstrapToken::generate();
        assert_eq!(token.expose().parse::<BootstrapToken>().unwrap(), token);
        assert_ne!(BootstrapToken::generate(), token);
        assert!(!format!("{token:?}").contains(token.secret()));
    }

    #[test]
    fn rejects_other_forms() {
        for token in ["", "abcdef", "abcdef.short", "ABCDEF.0123456789abcdef", "abcdef.0123456789abcdef\n"] {
            assert!(token.parse::<BootstrapToken>().is_err(), "{token:?}");
        }
    }

    #[test]
    fn expiry_is_in_whole_seconds() {
        let data = BootstrapToken::generate().secret_data("2030-01-02T03:04:05.678Z".parse().unwrap());
        assert_eq!(data[EXPIRATION_KEY], "2030-01-02T03:04:05Z");
    }
}
