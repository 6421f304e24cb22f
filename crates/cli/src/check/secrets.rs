//! The Secrets that a check uses, none of whose values may reach its report.

use anyhow::{Context, Result};
use capstan_cloud::Credentials;
use serde_json::json;

use super::library::Library;

/// These say where or how fast, and a report is of little use without them.
const PUBLIC_KEYS: [&str; 8] =
    ["url", "api-url", "lbu-url", "region", "network", "serviceAccount", "requests-per-hour", "request-burst"];
/// Anything shorter would match within ordinary words.
const SHORTEST: usize = 4;

pub struct Secrets<'a, 'b> {
    library: &'a Library<'b>,
    namespace: Option<&'a str>,
    seen: Vec<String>,
}

impl<'a, 'b> Secrets<'a, 'b> {
    pub fn new(library: &'a Library<'b>, namespace: Option<&'a str>) -> Self {
        Self { library, namespace, seen: Vec::new() }
    }

    pub async fn read(&mut self, name: &str) -> Result<Credentials> {
        let secret =
            self.library.find(&json!({"apiVersion": "v1", "kind": "Secret", "name": name}), self.namespace).await?;
        let mut data = Credentials::new();
        for key in secret.secret_keys() {
            let value =
                secret.secret_entry(key)?.with_context(|| format!("key {key} of Secret {name} is a variable"))?;
            if !PUBLIC_KEYS.contains(&key) {
                self.seen.push(String::from_utf8_lossy(&value).trim().to_owned());
            }
            data.insert(key.to_owned(), value);
        }
        Ok(data)
    }

    /// A cloud may quote a key back in its refusal.
    pub fn scrub(&self, text: &str) -> String {
        let values = self.seen.iter().filter(|value| value.len() >= SHORTEST);
        values.fold(text.to_owned(), |text, value| text.replace(value, "<secret>"))
    }
}
