//! The copy of an encrypted snapshot that a restore's first machine downloads.
//!
//! It has a key of its own, so the user's identity never reaches a machine. The cipher is one that `openssl enc` has.
//! It shows no tampering, so the machine checks the plain text's SHA-256.

use std::time::Duration;

use anyhow::{Result, anyhow};
use aws_lc_rs::cipher::{AES_256, EncryptingKey, EncryptionContext, UnboundCipherKey};
use futures::{Stream, StreamExt};
use http::Method;

use crate::layout::{COPY, DATABASE, RESTORES};
use crate::{Archive, Contents, Identities, Keys, Stored};

const BLOCK: u128 = 16;

/// For one copy, since the counter always starts at zero.
pub struct CopyKey([u8; 32]);

impl CopyKey {
    /// As `openssl enc -K` takes it.
    pub fn expose(&self) -> String {
        hex::encode(self.0)
    }

    /// Each piece but the last must be whole blocks.
    fn encrypt<S: Stream<Item = Result<Vec<u8>>>>(
        &self,
        plain: S,
    ) -> Result<impl Stream<Item = Result<Vec<u8>>> + use<S>> {
        let failure = |_| anyhow!("the restore's copy cannot be encrypted");
        let cipher = UnboundCipherKey::new(&AES_256, &self.0).and_then(EncryptingKey::ctr).map_err(failure)?;
        let mut offset = 0_u128;
        Ok(plain.map(move |piece| {
            let mut piece = piece?;
            let counter = EncryptionContext::Iv128((offset / BLOCK).to_be_bytes().into());
            cipher.less_safe_encrypt(&mut piece, counter).map_err(failure)?;
            offset += piece.len() as u128;
            Ok(piece)
        }))
    }
}

impl Archive {
    /// As [`Stored::read`], and meanwhile writes the copy for the restore `request`.
    pub async fn copy(
        &self,
        stored: &Stored<'_>,
        identities: &Identities,
        keys: Option<&Keys>,
        request: &str,
    ) -> Result<(Contents, CopyKey)> {
        let key = CopyKey(rand::random());
        let reading = stored.reading(keys);
        let pieces = stored.pieces(Some(identities)).await?;
        let copy = key.encrypt(pieces.inspect(|piece| reading.add(piece)))?;
        self.bucket.upload(&self.copy_name(request), copy).await?;
        let contents = reading.finish();
        if contents.is_err() {
            self.remove_copy(request).await;
        }
        Ok((contents?, key))
    }

    pub async fn link_to_snapshot(&self, name: &str, lifetime: Duration) -> Result<String> {
        self.bucket.link(Method::GET, &format!("{name}{DATABASE}"), lifetime).await
    }

    pub async fn link_to_copy(&self, request: &str, lifetime: Duration) -> Result<String> {
        self.bucket.link(Method::GET, &self.copy_name(request), lifetime).await
    }

    /// One that stays goes when the snapshots are next pruned.
    pub async fn remove_copy(&self, request: &str) {
        self.try_to_remove(&self.copy_name(request)).await;
    }

    fn copy_name(&self, request: &str) -> String {
        format!("{}{RESTORES}{request}{COPY}", self.owner.folder())
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use futures::executor::block_on;
    use futures::{TryStreamExt, stream};

    use super::*;
    use crate::sealing::PIECE;

    #[test]
    fn the_real_openssl_opens_a_copy() {
        let plain: Vec<u8> = (0..150_001_u32).map(|index| (index % 251) as u8).collect();
        let key = CopyKey(rand::random());
        let pieces = stream::iter(plain.chunks(PIECE as usize).map(|piece| Ok(piece.to_vec())));
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, block_on(key.encrypt(pieces).unwrap().try_concat()).unwrap()).unwrap();
        let mut openssl = Command::new("openssl");
        openssl.args(["enc", "-d", "-aes-256-ctr", "-K", &key.expose(), "-iv", &"0".repeat(32), "-in"]);
        assert!(openssl.arg(file.path()).output().unwrap().stdout == plain);
    }
}
