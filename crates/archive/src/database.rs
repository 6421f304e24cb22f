//! Reads the keys that are live in a snapshot, as it streams past.
//!
//! The file is a bbolt database: a tree of pages in any order, among free pages that still hold old data. So every
//! page is summed up as it passes, and at the end only those that the root leads to count.

use std::collections::{BTreeSet, HashMap};
use std::hash::{BuildHasher, RandomState};

use bytes::{Buf, BytesMut};
use prost::encoding::decode_varint;

const MAGIC: u32 = 0xED0C_DAED;
/// The size of a page's header, and of each element after it.
const SLOT: usize = 16;
const BRANCH: u16 = 1;
const LEAF: u16 = 2;
/// Far above what a page of etcd's largest values takes.
const LARGEST_NODE: usize = 64 << 20;
/// The main revision, `_` and the sub-revision. A deletion has one byte more.
const REVISION_KEY: usize = 17;

/// What `note` had to say about the live keys.
pub struct Contents<T> {
    pub revision: i64,
    pub notes: BTreeSet<T>,
}

pub struct Reader<T, F> {
    note: F,
    hasher: RandomState,
    unread: BytesMut,
    /// The page size and the root's page, once they are known.
    layout: Option<(usize, u64)>,
    is_foreign: bool,
    page: u64,
    nodes: HashMap<u64, Node<T>>,
}

enum Node<T> {
    Branch(Vec<u64>),
    /// `keys` is the root page of etcd's bucket of that name, if this leaf lists it.
    Leaf {
        keys: Option<u64>,
        versions: Vec<Version<T>>,
    },
}

struct Version<T> {
    key_hash: u64,
    revision: i64,
    note: Option<Box<T>>,
}

impl<T: Ord, F: Fn(&[u8], &[u8]) -> Option<T>> Reader<T, F> {
    /// `note` is shown keys with their values, also some that turn out not to be live.
    pub fn new(note: F) -> Self {
        let unread = BytesMut::new();
        Self {
            note,
            hasher: RandomState::new(),
            unread,
            layout: None,
            is_foreign: false,
            page: 0,
            nodes: HashMap::new(),
        }
    }

    pub fn add(&mut self, bytes: &[u8]) {
        if !self.is_foreign {
            self.unread.extend_from_slice(bytes);
            self.read_pages(false);
        }
    }

    /// `None` if it is not a database that we can read.
    pub fn finish(mut self) -> Option<Contents<T>> {
        self.read_pages(true);
        let (_, root) = self.layout?;
        let keys = self.take_leaves(root)?.into_iter().find_map(|(keys, _)| keys)?;
        let mut revision = 0;
        let mut latest = HashMap::new();
        // The tree is in order of revision.
        for version in self.take_leaves(keys)?.into_iter().flat_map(|(_, versions)| versions) {
            revision = version.revision;
            match version.note {
                Some(note) => latest.insert(version.key_hash, note),
                None => latest.remove(&version.key_hash),
            };
        }
        Some(Contents { revision, notes: latest.into_values().map(|note| *note).collect() })
    }

    fn read_pages(&mut self, at_end: bool) {
        if self.layout.is_none() && self.unread.len() >= 4 * SLOT {
            self.layout = layout(&self.unread);
            self.is_foreign = self.layout.is_none();
        }
        let Some((page_size, _)) = self.layout else { return };
        while self.unread.len() >= page_size {
            // A free page may claim pages that are in use again, so those are still read in their own right.
            let pages = number::<4>(&self.unread, 12).unwrap_or_default() + 1;
            let size = usize::try_from(pages).unwrap_or(usize::MAX).saturating_mul(page_size);
            if number::<8>(&self.unread, 0) == Some(self.page) && size <= LARGEST_NODE {
                match self.unread.get(..size) {
                    Some(bytes) => self.nodes.extend(self.node(bytes).map(|node| (self.page, node))),
                    None if at_end => {}
                    None => return,
                }
            }
            self.unread.advance(page_size);
            self.page += 1;
        }
    }

    fn node(&self, page: &[u8]) -> Option<Node<T>> {
        let count = usize::try_from(number::<2>(page, 10)?).ok()?;
        let elements = (1..=count).map(|index| page.get(index * SLOT..));
        match u16::try_from(number::<2>(page, 8)?).ok()? {
            BRANCH => elements.map(|element| number::<8>(element?, 8)).collect::<Option<_>>().map(Node::Branch),
            LEAF => {
                let mut keys = None;
                let mut versions = Vec::new();
                for element in elements {
                    let (is_bucket, key, value) = leaf_element(element?)?;
                    if is_bucket && key == b"key" {
                        keys = number::<8>(value, 0);
                    }
                    versions.extend(self.version(key, value));
                }
                Some(Node::Leaf { keys, versions })
            }
            _ => None,
        }
    }

    fn version(&self, revision: &[u8], entry: &[u8]) -> Option<Version<T>> {
        let (main, rest) = revision.split_first_chunk::<8>()?;
        if rest.first() != Some(&b'_') {
            return None;
        }
        let (key, value) = key_and_value(entry)?;
        let note = if revision.len() == REVISION_KEY { (self.note)(key, value).map(Box::new) } else { None };
        Some(Version { key_hash: self.hasher.hash_one(key), revision: i64::from_be_bytes(*main), note })
    }

    /// The leaves below a page, in order. Each page is taken once, so a loop among them ends the walk.
    #[allow(clippy::type_complexity, reason = "the two fields of a leaf")]
    fn take_leaves(&mut self, root: u64) -> Option<Vec<(Option<u64>, Vec<Version<T>>)>> {
        let mut leaves = Vec::new();
        let mut ahead = vec![root];
        while let Some(page) = ahead.pop() {
            match self.nodes.remove(&page)? {
                Node::Branch(children) => ahead.extend(children.into_iter().rev()),
                Node::Leaf { keys, versions } => leaves.push((keys, versions)),
            }
        }
        Some(leaves)
    }
}

fn layout(first_page: &[u8]) -> Option<(usize, u64)> {
    let page_size = usize::try_from(number::<4>(first_page, SLOT + 8)?).ok()?;
    let is_bbolt = number::<4>(first_page, SLOT) == Some(MAGIC.into()) && (1024..=1 << 16).contains(&page_size);
    is_bbolt.then_some((page_size, number::<8>(first_page, SLOT + 16)?))
}

/// Whether it is a bucket, its key and its value.
fn leaf_element(element: &[u8]) -> Option<(bool, &[u8], &[u8])> {
    let field = |index: usize| usize::try_from(number::<4>(element, index * 4)?).ok();
    let (key, rest) = element.get(field(1)?..)?.split_at_checked(field(2)?)?;
    Some((field(0)? & 1 == 1, key, rest.get(..field(3)?)?))
}

/// Fields 1 and 5 of etcd's `KeyValue` message. Its others are numbers.
fn key_and_value(mut message: &[u8]) -> Option<(&[u8], &[u8])> {
    let mut key = None;
    let mut value = &[][..];
    while !message.is_empty() {
        let tag = decode_varint(&mut message).ok()?;
        let number = decode_varint(&mut message).ok()?;
        let length = || usize::try_from(number).ok();
        match tag {
            0x0a => key = Some(message.split_off(..length()?)?),
            0x2a => value = message.split_off(..length()?)?,
            _ => {}
        }
    }
    Some((key?, value))
}

/// A little-endian number of `N` bytes.
fn number<const N: usize>(bytes: &[u8], at: usize) -> Option<u64> {
    let bytes = bytes.get(at..)?.first_chunk::<N>()?;
    Some(bytes.iter().rev().fold(0, |number, byte| number << 8 | u64::from(*byte)))
}

#[cfg(test)]
mod tests {
    use super::*;

    const PAGE: usize = 1024;

    fn page(number: u64, kind: u16, count: u16, content: &[u8]) -> Vec<u8> {
        let mut page =
            [&number.to_le_bytes()[..], &kind.to_le_bytes(), &count.to_le_bytes(), &[0; 4], content].concat();
        page.resize(PAGE, 0);
        page
    }

    fn leaf(number: u64, flags: u32, key: &[u8], value: &[u8]) -> Vec<u8> {
        let element = [flags, SLOT as u32, key.len() as u32, value.len() as u32].map(u32::to_le_bytes).concat();
        page(number, LEAF, 1, &[&element, key, value].concat())
    }

    fn read(file: &[u8], chunk_size: usize) -> Option<(i64, BTreeSet<Vec<u8>>)> {
        let mut reader = Reader::new(|key, value| Some([key, value].concat()));
        file.chunks(chunk_size).for_each(|chunk| reader.add(chunk));
        reader.finish().map(|contents| (contents.revision, contents.notes))
    }

    #[test]
    fn fuzz_snapshot_reader() {
        let file = [
            page(0, 4, 0, &[MAGIC, 2, PAGE as u32, 0, 1].map(u32::to_le_bytes).concat()),
            leaf(1, 1, b"key", &2_u64.to_le_bytes()),
            page(2, BRANCH, 1, &[0, 3].map(u64::to_le_bytes).concat()),
            leaf(3, 0, &[&7_i64.to_be_bytes()[..], b"_", &[0; 8]].concat(), b"\x0a\x01k\x10\x07\x2a\x01v"),
        ];
        assert_eq!(read(&file.concat(), 100), Some((7, [b"kv".to_vec()].into())));
        // Most of a page is padding, so only its start is damaged.
        let starts = file.each_ref().map(|page| capstan_fuzz::bytes(vec![page[..80].to_vec()]));
        capstan_fuzz::check((starts, 0..file.len(), 1..3000_usize), |(starts, victim, chunk_size)| {
            let mut file = file.clone();
            file[victim].clone_from(&starts[victim]);
            file[victim].resize(PAGE, 0);
            assert_eq!(read(&file.concat(), chunk_size), read(&file.concat(), usize::MAX));
        });
    }
}
