//! Samples with a few edits each.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};

/// What lengths, offsets and counts go wrong at.
const EDGES: [u8; 8] = [0, 1, 2, 0x10, 0x7f, 0x80, 0x84, 0xff];
pub const AWKWARD_TEXT: [&str; 24] = [
    "\n",
    "\r\n",
    "\t",
    " ",
    "\0",
    "\"",
    "'",
    "\\",
    ": ",
    " #",
    "- ",
    "---",
    "{{",
    "}}",
    "{%",
    "%}",
    "{#",
    "é",
    "🙂",
    "\u{85}",
    "\u{2028}",
    "\u{feff}",
    "\x1b[",
    "99999999999999999999",
];

#[derive(Clone, Debug)]
enum Edit {
    Insert(Vec<u8>),
    Overwrite(Vec<u8>),
    Remove(usize),
    CutOff,
}

pub fn bytes(samples: Vec<Vec<u8>>) -> impl Strategy<Value = Vec<u8>> {
    damaged(samples, vec(prop_oneof![select(&EDGES[..]), any::<u8>()], 1..5).boxed())
}

pub fn text(samples: &[&str]) -> impl Strategy<Value = String> + use<> {
    let samples = samples.iter().map(|sample| sample.as_bytes().to_vec()).collect();
    let noise = prop_oneof![select(&AWKWARD_TEXT[..]).prop_map(String::from), any::<char>().prop_map(String::from)];
    damaged(samples, noise.prop_map(String::into_bytes).boxed()).prop_map(|text| String::from_utf8_lossy(&text).into())
}

fn damaged(samples: Vec<Vec<u8>>, noise: BoxedStrategy<Vec<u8>>) -> impl Strategy<Value = Vec<u8>> {
    let all = samples.concat();
    let excerpt = (0..all.len(), 1..40_usize);
    let excerpt =
        excerpt.prop_map(move |(start, length)| all[start..].iter().copied().take(length).collect::<Vec<_>>());
    let piece = prop_oneof![noise, excerpt].boxed();
    let repeated = (piece.clone(), 2..200_usize).prop_map(|(piece, times)| piece.repeat(times));
    let edit = prop_oneof![
        6 => piece.clone().prop_map(Edit::Insert),
        6 => piece.prop_map(Edit::Overwrite),
        4 => (1..20_usize).prop_map(Edit::Remove),
        1 => repeated.prop_map(Edit::Insert),
        1 => Just(Edit::CutOff),
    ];
    (select(samples), vec((any::<Index>(), edit), 0..5)).prop_map(|(mut sample, edits)| {
        for (place, edit) in edits {
            let start = place.index(sample.len() + 1);
            let (length, replacement) = match edit {
                Edit::Insert(piece) => (0, piece),
                Edit::Overwrite(piece) => (piece.len(), piece),
                Edit::Remove(length) => (length, Vec::new()),
                Edit::CutOff => (sample.len(), Vec::new()),
            };
            sample.splice(start..sample.len().min(start + length), replacement);
        }
        sample
    })
}
