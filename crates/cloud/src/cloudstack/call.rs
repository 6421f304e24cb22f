//! One API call's parameters, and their signed form.

use std::collections::BTreeMap;

use aws_lc_rs::hmac;
use base64::prelude::*;
use jiff::{SignedDuration, Timestamp};

const SIGNATURE_LIFETIME: SignedDuration = SignedDuration::from_mins(15);

#[derive(Clone)]
pub struct Call {
    pub command: &'static str,
    /// The call sees or makes a project's resources only if it names the project.
    pub takes_project: bool,
    parameters: BTreeMap<String, String>,
}

pub struct Keys {
    pub api: String,
    pub secret: String,
}

impl Call {
    pub fn new(command: &'static str) -> Self {
        Self { command, takes_project: false, parameters: BTreeMap::new() }
    }

    pub fn in_project(command: &'static str) -> Self {
        Self { takes_project: true, ..Self::new(command) }
    }

    pub fn with(mut self, name: impl Into<String>, value: impl ToString) -> Self {
        self.parameters.insert(name.into(), value.to_string());
        self
    }

    pub fn maybe(self, name: &str, value: Option<impl ToString>) -> Self {
        match value {
            Some(value) => self.with(name, value),
            None => self,
        }
    }

    /// An empty list is left out.
    pub fn with_list(self, name: &str, values: impl IntoIterator<Item = impl ToString>) -> Self {
        let values: Vec<_> = values.into_iter().map(|value| value.to_string()).collect();
        self.maybe(name, (!values.is_empty()).then(|| values.join(",")))
    }

    /// As a filter, several tags match what has any one of them.
    pub fn with_tags<'a>(self, tags: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        tags.into_iter().enumerate().fold(self, |call, (index, (key, value))| {
            call.with(format!("tags[{index}].key"), key).with(format!("tags[{index}].value"), value)
        })
    }

    pub fn is_read(&self) -> bool {
        self.command.starts_with("list") || self.command.starts_with("query")
    }

    /// The body of a POST.
    pub fn signed(&self, keys: &Keys, now: Timestamp) -> String {
        let expires = now.saturating_add(SIGNATURE_LIFETIME).unwrap_or(now).strftime("%Y-%m-%dT%H:%M:%S+0000");
        let call = self.clone().with("command", self.command).with("apiKey", &keys.api).with("response", "json");
        let parameters = call.with("signatureVersion", 3).with("expires", expires).parameters;
        // The server signs what Java's URL encoder gives, with its spaces respelled. Names stay as they are.
        let encode =
            |value: &str| form_urlencoded::byte_serialize(value.as_bytes()).collect::<String>().replace('+', "%20");
        let pairs: Vec<_> = parameters.iter().map(|(name, value)| format!("{name}={}", encode(value))).collect();
        let key = hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, keys.secret.as_bytes());
        let signature = BASE64_STANDARD.encode(hmac::sign(&key, pairs.join("&").to_lowercase().as_bytes()));
        form_urlencoded::Serializer::new(String::new())
            .extend_pairs(&parameters)
            .append_pair("signature", &signature)
            .finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The signature is the one that the Python client `cs` 5.2.0 gives for the same call.
    #[test]
    fn signs_as_another_client_does() {
        let keys = Keys { api: "Key".into(), secret: "secret".into() };
        let call = Call::new("listZones").with("name", "Zürich 1*+&=").with_tags([("a/b", "C")]);
        let body = call.signed(&keys, "2026-01-31T11:45:00Z".parse().unwrap());
        let signature = form_urlencoded::parse(body.as_bytes()).find(|(name, _)| name == "signature").unwrap().1;
        assert_eq!(signature, "8ii0tvoDJJULs9KEfjMlA5fQKlE=");
    }
}
