//! UTF-8, and the UTF-16 that Windows PowerShell writes. A byte-order mark stays in the text.

use anyhow::{Result, anyhow, ensure};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    Utf8,
    Utf16Le,
    Utf16Be,
}

impl Encoding {
    pub fn encode(self, text: &str) -> Vec<u8> {
        match self {
            Self::Utf8 => text.into(),
            Self::Utf16Le => text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            Self::Utf16Be => text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        }
    }
}

pub fn decode(bytes: &[u8]) -> Result<(String, Encoding)> {
    match bytes {
        [0xff, 0xfe, 0, 0, ..] | [0, 0, ..] => Err(anyhow!("is UTF-32 or not text; save it as UTF-8")),
        [0xff, 0xfe, ..] | [_, 0, ..] => Ok((utf16(bytes, u16::from_le_bytes)?, Encoding::Utf16Le)),
        [0xfe, 0xff, ..] | [0, _, ..] => Ok((utf16(bytes, u16::from_be_bytes)?, Encoding::Utf16Be)),
        _ => {
            let text = str::from_utf8(bytes).map_err(|error| {
                let line = 1 + bytes.iter().take(error.valid_up_to()).filter(|byte| **byte == b'\n').count();
                anyhow!("line {line} is not UTF-8; save the file as UTF-8")
            })?;
            Ok((text.to_owned(), Encoding::Utf8))
        }
    }
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String> {
    let (pairs, rest) = bytes.as_chunks();
    let text = char::decode_utf16(pairs.iter().copied().map(unit)).collect::<Result<String, _>>();
    ensure!(text.is_ok() && rest.is_empty(), "starts as UTF-16 but is not; save it as UTF-8");
    Ok(text?)
}
