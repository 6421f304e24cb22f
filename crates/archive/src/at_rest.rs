//! Whether an API server with certain keys could read what a snapshot holds.

use aws_lc_rs::cipher::{DecryptingKey, DecryptionContext, UnboundCipherKey};
use aws_lc_rs::{aead, cipher};
use base64::prelude::*;
use serde_json::Value;

const ENCRYPTED: &[u8] = b"k8s:enc:";
/// How an object begins in protobuf, JSON and CBOR.
const BEGINNINGS: [&[u8]; 3] = [b"k8s\0", b"{\"", b"\xd9\xd9\xf7"];

/// The keys of some EncryptionConfigurations.
#[derive(Default)]
pub struct Keys(Vec<Key>);

struct Key {
    provider: String,
    name: String,
    /// `None` if only the machine will know it, as with a KMS or a placeholder.
    secret: Option<Vec<u8>>,
}

impl Keys {
    /// Takes in a file's keys. False if it is no EncryptionConfiguration.
    pub fn add(&mut self, file: &[u8]) -> bool {
        let config: Value = capstan_budget::yaml::read(file).unwrap_or_default();
        let providers = items(&config["resources"]).flat_map(|resource| items(&resource["providers"]));
        for (provider, settings) in providers.filter_map(Value::as_object).flatten() {
            // A KMS has its name where the others have a list of keys.
            for key in items(&settings["keys"]).chain([settings]) {
                let name = match &key["name"] {
                    Value::Null => continue,
                    Value::String(name) => name.clone(),
                    number => number.to_string(),
                };
                let secret = key["secret"].as_str().and_then(|text| BASE64_STANDARD.decode(text.trim()).ok());
                let secret = secret.filter(|secret| [16, 24, 32].contains(&secret.len()));
                self.0.push(Key { provider: provider.clone(), name, secret });
            }
        }
        config["kind"] == "EncryptionConfiguration"
    }

    /// The key that this value needs, as `provider key NAME`, if it is not among these.
    pub fn missing_for(&self, etcd_key: &[u8], value: &[u8]) -> Option<String> {
        let mut parts = value.strip_prefix(ENCRYPTED)?.splitn(3, |byte| *byte == b':');
        let provider = String::from_utf8_lossy(parts.next()?);
        let named = parts.nth(1)?;
        let opens = |key: &Key| {
            let sealed = named.strip_prefix(key.name.as_bytes()).and_then(|rest| rest.strip_prefix(b":"));
            key.provider == provider && sealed.is_some_and(|sealed| key.opens(etcd_key, sealed))
        };
        let name = String::from_utf8_lossy(named.split(|byte| *byte == b':').next()?);
        (!self.0.iter().any(opens)).then(|| format!("{provider:.16} key {name:.64}"))
    }
}

impl Key {
    /// A key that was replaced under its old name fails here. `secretbox` and `kms` go by the name alone.
    fn opens(&self, etcd_key: &[u8], sealed: &[u8]) -> bool {
        match (self.provider.as_str(), &self.secret) {
            ("aescbc", Some(secret)) => opens_cbc(secret, sealed).is_some(),
            ("aesgcm", Some(secret)) => opens_gcm(secret, etcd_key, sealed).is_some(),
            _ => true,
        }
    }
}

fn opens_cbc(secret: &[u8], sealed: &[u8]) -> Option<()> {
    let algorithm = match secret.len() {
        16 => &cipher::AES_128,
        24 => &cipher::AES_192,
        _ => &cipher::AES_256,
    };
    let key = DecryptingKey::cbc(UnboundCipherKey::new(algorithm, secret).ok()?).ok()?;
    let (iv, rest) = sealed.split_first_chunk::<16>()?;
    let mut block = *rest.first_chunk::<16>()?;
    let plain = key.decrypt(&mut block, DecryptionContext::Iv128(iv.into())).ok()?;
    BEGINNINGS.iter().any(|beginning| plain.starts_with(beginning)).then_some(())
}

fn opens_gcm(secret: &[u8], etcd_key: &[u8], sealed: &[u8]) -> Option<()> {
    let algorithms = [&aead::AES_128_GCM, &aead::AES_192_GCM, &aead::AES_256_GCM];
    let key = algorithms.into_iter().find_map(|algorithm| aead::UnboundKey::new(algorithm, secret).ok())?;
    let (nonce, rest) = sealed.split_first_chunk::<12>()?;
    let nonce = aead::Nonce::assume_unique_for_key(*nonce);
    aead::LessSafeKey::new(key).open_in_place(nonce, aead::Aad::from(etcd_key), &mut rest.to_vec()).ok().map(drop)
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
