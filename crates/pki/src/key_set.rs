//! A cluster's key pairs as one value, which a rotation replaces and a snapshot carries.

use std::collections::BTreeMap;

use crate::{ClusterCertificates, KeyPair, Purpose, Result, ca_pins, der};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct KeySet(pub BTreeMap<Purpose, KeyPair>);

impl KeySet {
    /// Those pairs that `entry` has under the names of [`Self::entries`].
    pub fn from_entries<'a>(prefix: &str, entry: impl Fn(&str) -> Option<&'a [u8]>) -> Self {
        let pair = |purpose: Purpose| {
            let (certificate, key) = entry_names(prefix, purpose);
            Some((purpose, KeyPair::from_bytes(entry(&certificate)?, entry(&key)?).ok()?))
        };
        Self(Purpose::GENERATED.into_iter().filter_map(pair).collect())
    }

    /// For a Secret that holds them all.
    pub fn entries(&self, prefix: &str) -> Vec<(String, String)> {
        let of_pair = |(purpose, pair): (&Purpose, &KeyPair)| {
            let (certificate, key) = entry_names(prefix, *purpose);
            [(certificate, pair.cert.clone()), (key, pair.key.clone())]
        };
        self.0.iter().flat_map(of_pair).collect()
    }

    /// The certificates of one purpose. Empty if it has none.
    pub fn bundle(&self, purpose: Purpose) -> &str {
        self.0.get(&purpose).map_or("", |pair| &pair.cert)
    }

    /// Of the cluster CA that signs.
    pub fn ca_hash(&self) -> Option<String> {
        ca_pins(self.bundle(Purpose::ClusterCa)).ok()?.into_iter().next()
    }

    /// Signs as this set does, and trusts `other` as well.
    pub fn trusting(&self, other: &Self) -> Result<Self> {
        let mut both = self.clone();
        for (purpose, pair) in &mut both.0 {
            let own = der::blocks(&pair.cert, "certificate")?;
            pair.cert = format!("{}\n", pair.cert.trim_end());
            for block in der::blocks(other.bundle(*purpose), "certificate")? {
                if !own.contains(&block) {
                    pair.cert += &der::to_pem(block.tag(), block.contents().to_vec());
                }
            }
        }
        Ok(both)
    }

    /// For a machine with stacked etcd. `None` if a pair is missing.
    pub fn into_certificates(mut self) -> Option<ClusterCertificates> {
        Some(ClusterCertificates {
            cluster_ca: self.0.remove(&Purpose::ClusterCa)?,
            etcd_ca: self.0.remove(&Purpose::EtcdCa)?,
            front_proxy_ca: self.0.remove(&Purpose::FrontProxyCa)?,
            service_account: self.0.remove(&Purpose::ServiceAccount)?,
            etcd_client: None,
        })
    }
}

fn entry_names(prefix: &str, purpose: Purpose) -> (String, String) {
    let name = purpose.secret_name(prefix);
    (format!("{name}.crt"), format!("{name}.key"))
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;
    use crate::KeyAlgorithm;

    fn generate() -> KeySet {
        let pair = |purpose: Purpose| purpose.generate(KeyAlgorithm::EcdsaP256, 1, Timestamp::now()).unwrap();
        KeySet(Purpose::GENERATED.map(|purpose| (purpose, pair(purpose))).into())
    }

    #[test]
    fn a_set_that_trusts_another_signs_as_before() {
        let mut old = generate();
        // As people paste it.
        old.0.values_mut().for_each(|pair| pair.cert = pair.cert.trim_end().replace('\n', "\r\n"));
        let new = generate();
        let both = old.trusting(&new).unwrap();
        for (purpose, pair) in &both.0 {
            purpose.check(pair, false, Timestamp::now()).unwrap();
            assert_eq!(der::blocks(&pair.cert, "it").unwrap().len(), 2);
        }
        assert_eq!(both.ca_hash(), old.ca_hash());
        assert_eq!(both.trusting(&new).unwrap(), both);
    }

    #[test]
    fn two_sets_share_one_secret() {
        let (old, new) = (generate(), generate());
        let entries: BTreeMap<_, _> = old.entries("old").into_iter().chain(new.entries("new")).collect();
        let read = |prefix| KeySet::from_entries(prefix, |name| entries.get(name).map(String::as_bytes));
        assert_eq!([read("old"), read("new"), read("other")], [old, new, KeySet::default()]);
        assert!(entries.contains_key("old-ca.crt") && entries.contains_key("new-sa.key"));
    }
}
