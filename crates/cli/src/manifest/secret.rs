//! The entries of a Secret, as a file gives them.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail};
use base64::{Engine, prelude::BASE64_STANDARD};

use super::Object;
use crate::variables;

impl Object {
    pub fn secret_keys(&self) -> BTreeSet<&str> {
        let maps = ["stringData", "data"].into_iter().filter_map(|field| self.value[field].as_object());
        maps.flat_map(|entries| entries.keys().map(String::as_str)).collect()
    }

    /// `None` if the value is a variable.
    pub fn secret_entry(&self, key: &str) -> Result<Option<Vec<u8>>> {
        self.require_decrypted()?;
        let name = self.name();
        if let Some(text) = self.value["stringData"][key].as_str() {
            let is_variable = variables::find(text.trim()).next().is_some_and(|range| range.len() == text.trim().len());
            return Ok((!is_variable).then(|| text.into()));
        }
        let Some(encoded) = self.value["data"][key].as_str() else {
            if self.secret_keys().contains(key) {
                bail!("key {key} of Secret {name} must be a string; put it in quotes");
            }
            bail!("Secret {name} has no key {key}");
        };
        if variables::occur_in(encoded) {
            return Ok(None);
        }
        let decoded = BASE64_STANDARD.decode(encoded.replace(['\r', '\n'], "")).ok();
        decoded.map(Some).with_context(|| format!("key {key} of Secret {name} is not base64"))
    }
}
