//! Reading a credentials Secret. Its values are never quoted back.

use std::collections::BTreeMap;

use crate::{Error, ErrorKind, Result};

/// The data of a credentials Secret.
pub type Credentials = BTreeMap<String, Vec<u8>>;

pub fn bytes<'a>(credentials: &'a Credentials, key: &str) -> Result<&'a [u8]> {
    credentials.get(key).map(Vec::as_slice).ok_or_else(|| invalid(format!("the key `{key}` is missing")))
}

/// One line of text, without the line break that a file or `echo` adds.
pub fn text<'a>(credentials: &'a Credentials, key: &str) -> Result<&'a str> {
    let text = str::from_utf8(bytes(credentials, key)?).map(str::trim).ok();
    let text = text.filter(|text| !text.is_empty() && !text.contains(char::is_control));
    text.ok_or_else(|| invalid(format!("the key `{key}` must hold one line of text")))
}

pub fn optional_text<'a>(credentials: &'a Credentials, key: &str) -> Result<Option<&'a str>> {
    credentials.contains_key(key).then(|| text(credentials, key)).transpose()
}

pub fn invalid(problem: impl Into<String>) -> Error {
    ErrorKind::InvalidCredentials.with(problem)
}
