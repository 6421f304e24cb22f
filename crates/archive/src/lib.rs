//! Snapshots of etcd as they lie in a bucket.
//!
//! An [`Archive`] is one cluster's folder, which its operator writes and prunes. A [`Stored`] is one snapshot, which
//! anyone with the bucket can read. `layout` has the objects' names.

mod at_rest;
mod checksum;
mod copy;
mod database;
mod keyring;
mod layout;
mod manifest;
mod sealing;
mod signals;
mod stored;

use anyhow::{Context, Result, ensure};
use capstan_api::lineage::Lineage;
use capstan_store::Bucket;
use futures::{Stream, StreamExt, stream};
use jiff::Timestamp;
use parking_lot::Mutex;

pub use self::at_rest::Keys;
use self::checksum::Checksum;
pub use self::copy::CopyKey;
pub use self::keyring::{Keyring, Seal};
use self::layout::{DATABASE, KEYRING, MANIFEST, SEALED_DATABASE};
pub use self::layout::{Snapshot, name_of};
pub use self::manifest::Manifest;
pub use self::sealing::Identities;
pub use self::stored::{Contents, Refusal, Stored};

/// Whose snapshots.
#[derive(Clone, Debug, PartialEq)]
pub struct Owner {
    pub namespace: String,
    pub cluster: String,
    /// Of the CA that signs.
    pub ca_hash: String,
    /// Of every CA that the cluster has or has had, that with which it was founded first.
    pub known_hashes: Vec<String>,
}

pub struct Archive {
    pub bucket: Bucket,
    pub owner: Owner,
}

impl Owner {
    /// `bundle` is the cluster CA's, in PEM.
    pub fn new(namespace: &str, cluster: &str, bundle: &str, lineage: &Lineage) -> Option<Self> {
        let present = capstan_pki::ca_pins(bundle).ok()?;
        Some(Self {
            namespace: namespace.to_owned(),
            cluster: cluster.to_owned(),
            ca_hash: present.first()?.clone(),
            known_hashes: [lineage.history.as_slice(), &present].concat(),
        })
    }

    /// Its ID keeps a new cluster with an old one's name from pruning the old one's snapshots.
    pub fn folder(&self) -> String {
        let founder = self.known_hashes.first().unwrap_or(&self.ca_hash);
        layout::folder(&self.namespace, &self.cluster, founder)
    }
}

/// The snapshots of every cluster, or of those in one namespace, in the order of their names.
pub async fn list(bucket: &Bucket, namespace: Option<&str>) -> Result<Vec<Snapshot>> {
    let objects = bucket.list(namespace.unwrap_or_default()).await.context("cannot list the snapshots")?;
    Ok(layout::complete(&objects))
}

impl Archive {
    pub async fn newest(&self) -> Result<Option<Snapshot>> {
        let folder = self.owner.folder();
        let objects = self.bucket.list(&folder).await.context("cannot list the snapshots")?;
        Ok(layout::complete(&objects).into_iter().rfind(|snapshot| snapshot.folder() == folder))
    }

    pub async fn save(
        &self,
        time: Timestamp,
        version: &str,
        content: impl Stream<Item = Result<Vec<u8>>> + Send,
        seal: Option<Seal>,
    ) -> Result<Snapshot> {
        let name = layout::name(&self.owner.folder(), time);
        let sum = Mutex::new(Checksum::default());
        let content = content.inspect(|chunk| chunk.iter().for_each(|chunk| sum.lock().add(chunk)));
        let end = stream::once(async {
            ensure!(sum.lock().is_whole(), "what etcd sent does not match its own checksum");
            Ok(Vec::new())
        });
        let content = content.chain(end);
        let size = match &seal {
            None => self.bucket.upload(&format!("{name}{DATABASE}"), content).await?,
            Some(seal) => {
                let sealed = sealing::seal(&seal.recipients, content)?;
                self.bucket.upload(&format!("{name}{SEALED_DATABASE}"), sealed).await?
            }
        };

        let sum = sum.into_inner();
        let mut manifest = Manifest {
            format: manifest::PLAIN,
            cluster: self.owner.cluster.clone(),
            ca_hash: self.owner.ca_hash.clone(),
            kubernetes_version: version.to_owned(),
            time,
            size_bytes: sum.size,
            sha256: sum.hex(),
        };
        let is_encrypted = seal.is_some();
        if let Some(seal) = seal {
            self.bucket.write(&format!("{name}{KEYRING}"), seal.close(&mut manifest)?).await?;
        }
        self.bucket.write(&format!("{name}{MANIFEST}"), serde_json::to_string_pretty(&manifest)?).await?;
        Ok(Snapshot { name, time, size, is_encrypted })
    }

    /// Never during a restore, whose copy it would delete.
    pub async fn prune(&self, keep: usize) -> Result<()> {
        let folder = self.owner.folder();
        for key in layout::surplus(&folder, &self.bucket.list(&folder).await?, keep) {
            self.bucket.delete(&key).await?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use capstan_pki::{KeyAlgorithm, ca_pins, generate_ca};

    use super::*;

    #[test]
    fn the_folder_keeps_its_name_through_a_rotation() {
        let [old, new] = [(); 2].map(|()| generate_ca("a", KeyAlgorithm::EcdsaP256, 1, Timestamp::now()).unwrap().cert);
        let hashes = ca_pins(&format!("{old}{new}")).unwrap();
        let before = Owner::new("n", "prod", &old, &Lineage::default()).unwrap();
        assert_eq!(before.folder(), format!("n/prod-{}/", &hashes[0][7..19]));

        let after = Owner::new("n", "prod", &new, &Lineage { history: hashes.clone(), ..Lineage::default() }).unwrap();
        assert_eq!(after.folder(), before.folder());
        assert_eq!(after.ca_hash, hashes[1]);
    }
}
