//! Pairs the tags that open, divide and close blocks.

use super::Capture;
use super::lexer::{Item, Token};
use super::syntax::Kind;

/// Python compiles at most 20 nested loops.
const MAX_DEPTH: usize = 16;

struct Block {
    keyword: String,
    captures: bool,
    has_else: bool,
    /// The positions of its tags so far.
    tags: Vec<usize>,
}

/// Turns into text every tag that is not part of a whole block.
pub fn reject_unpaired(items: &mut [Item]) {
    let mut open: Vec<Block> = Vec::new();
    let mut rejected = Vec::new();
    for (index, item) in items.iter().enumerate() {
        let tag = match &item.token {
            Token::Tag(tag) => tag,
            // A block that works on its own output cannot take in the YAML between two strings.
            Token::End => {
                let first = open.iter().position(|block| block.captures).unwrap_or(open.len());
                rejected.extend(open.drain(first..).flat_map(|block| block.tags));
                continue;
            }
            Token::Text | Token::Invalid => continue,
        };
        let keyword = tag.body.split(|c: char| !c.is_ascii_alphabetic()).next().unwrap_or_default();
        match tag.kind {
            Kind::Open(capture) if open.len() < MAX_DEPTH => {
                let captures = capture != Capture::No;
                open.push(Block { keyword: keyword.to_owned(), captures, has_else: false, tags: vec![index] });
            }
            Kind::Open(_) => rejected.push(index),
            Kind::Branch => match open.last_mut().filter(|block| block.takes(keyword)) {
                Some(block) => {
                    block.has_else = keyword == "else";
                    block.tags.push(index);
                }
                None => rejected.push(index),
            },
            Kind::Close => match open.iter().rposition(|block| tag.body.strip_prefix("end") == Some(&block.keyword)) {
                Some(closed) => rejected.extend(open.drain(closed..).skip(1).flat_map(|block| block.tags)),
                None => rejected.push(index),
            },
            Kind::Nothing | Kind::Expression | Kind::Statement => {}
        }
    }
    for index in rejected.into_iter().chain(open.into_iter().flat_map(|block| block.tags)) {
        items[index].token = Token::Invalid;
    }
}

impl Block {
    fn takes(&self, branch: &str) -> bool {
        !self.has_else && (self.keyword == "if" || (self.keyword == "for" && branch == "else"))
    }
}
