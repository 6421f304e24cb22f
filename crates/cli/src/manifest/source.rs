//! A file's text, and how to write it back as it was saved.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};

use super::lines;

const MAX_BYTES: u64 = 8 << 20;

pub struct Source {
    pub name: String,
    /// With its byte-order mark, if the file has one.
    pub text: String,
    encoding: &'static Encoding,
    line_starts: Vec<usize>,
}

impl Source {
    /// `-` is standard input.
    pub fn read(path: &Path) -> Result<Self> {
        let is_stdin = path == Path::new("-");
        let name = if is_stdin { "standard input".to_owned() } else { path.display().to_string() };
        let mut bytes = Vec::new();
        let mut read = |source: &mut dyn Read| source.take(MAX_BYTES + 1).read_to_end(&mut bytes);
        let outcome =
            if is_stdin { read(&mut io::stdin()) } else { File::open(path).and_then(|mut file| read(&mut file)) };
        outcome.with_context(|| format!("cannot read {name}"))?;
        Self::decode(name, &bytes)
    }

    pub fn decode(name: String, bytes: &[u8]) -> Result<Self> {
        ensure!(bytes.len() as u64 <= MAX_BYTES, "{name} is larger than the limit of {} MiB", MAX_BYTES >> 20);
        let encoding = Encoding::for_bom(bytes).map_or(UTF_8, |(encoding, _)| encoding);
        let (text, is_damaged) = encoding.decode_without_bom_handling(bytes);
        let line_starts = lines(&text).map(|(start, _)| start).collect();
        let source = Self { name, text: text.into_owned(), encoding, line_starts };
        if is_damaged {
            let place = source.place(source.text.find(char::REPLACEMENT_CHARACTER).unwrap_or_default());
            bail!("{place} is not {}; save the file as UTF-8", encoding.name());
        }
        Ok(source)
    }

    /// `text` in the encoding that the file has.
    pub fn encode(&self, text: &str) -> Vec<u8> {
        if self.encoding == UTF_16LE {
            text.encode_utf16().flat_map(u16::to_le_bytes).collect()
        } else if self.encoding == UTF_16BE {
            text.encode_utf16().flat_map(u16::to_be_bytes).collect()
        } else {
            text.into()
        }
    }

    /// The file and line of an offset into the text.
    pub fn place(&self, offset: usize) -> String {
        format!("{}, line {}", self.name, self.line_starts.partition_point(|start| *start <= offset).max(1))
    }
}
