//! A snapshot's SHA-256, and the one that etcd appends to it.

use aws_lc_rs::digest::{Context, SHA256, SHA256_OUTPUT_LEN};

pub struct Checksum {
    /// Of all but `tail`.
    body: Context,
    tail: Vec<u8>,
    pub size: u64,
}

impl Default for Checksum {
    fn default() -> Self {
        Self { body: Context::new(&SHA256), tail: Vec::new(), size: 0 }
    }
}

impl Checksum {
    pub fn add(&mut self, bytes: &[u8]) {
        self.size += bytes.len() as u64;
        self.tail.extend(bytes);
        let settled = self.tail.len().saturating_sub(SHA256_OUTPUT_LEN);
        self.body.update(self.tail.drain(..settled).as_slice());
    }

    /// Whether it ends as etcd ends a snapshot: with the SHA-256 of what came before.
    pub fn is_whole(&self) -> bool {
        self.body.clone().finish().as_ref() == self.tail
    }

    pub fn hex(&self) -> String {
        let mut all = self.body.clone();
        all.update(&self.tail);
        all.finish().as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(bytes: &[u8], chunk: usize) -> Checksum {
        let mut sum = Checksum::default();
        bytes.chunks(chunk).for_each(|part| sum.add(part));
        sum
    }

    #[test]
    fn only_a_complete_stream_is_whole() {
        let body = [7; 100];
        let snapshot = [&body, aws_lc_rs::digest::digest(&SHA256, &body).as_ref()].concat();
        for chunk in [1, 31, 33, 1000] {
            assert!(of(&snapshot, chunk).is_whole());
            assert!((0..snapshot.len()).all(|cut| !of(&snapshot[..cut], chunk).is_whole()));
        }
        assert_eq!(of(b"abc", 2).hex(), "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
    }
}
