//! Labels, and the selectors that match them.

use std::collections::BTreeMap;

use super::wire::{Refusal, valid};

pub type Labels = BTreeMap<String, String>;

/// Letters and digits at both ends, and those or `inner` between.
pub fn is_word(text: &str, limit: usize, inner: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric();
    let has_plain_ends = text.starts_with(is_plain) && text.ends_with(is_plain);
    text.len() <= limit && has_plain_ends && text.chars().all(|c| is_plain(c) || inner.contains(c))
}

fn is_label(key: &str, value: &str) -> bool {
    let (prefix, name) = key.split_once('/').map_or((None, key), |(prefix, name)| (Some(prefix), name));
    prefix.is_none_or(|prefix| is_word(prefix, 253, "-."))
        && is_word(name, 63, "-_.")
        && (value.is_empty() || is_word(value, 63, "-_."))
}

pub fn validate(labels: &Labels) -> Result<(), Refusal> {
    labels.iter().try_for_each(|(key, value)| {
        valid(is_label(key, value) && !key.starts_with("hetzner.cloud/"), format!("invalid label {key}={value}"))
    })
}

pub struct Selector(Vec<Term>);

struct Term {
    key: String,
    value: Option<String>,
    negated: bool,
}

impl Selector {
    /// Reads `k=v`, `k==v`, `k!=v`, `k` and `!k`, joined by commas.
    pub fn parse(text: &str) -> Result<Self, Refusal> {
        let term = |text: &str| {
            let comparison = ["!=", "==", "="].into_iter().find_map(|sign| Some((sign, text.split_once(sign)?)));
            let (key, value, negated) = match comparison {
                Some((sign, (key, value))) => (key, Some(value), sign == "!="),
                None => (text.strip_prefix('!').unwrap_or(text), None, text.starts_with('!')),
            };
            valid(is_label(key, value.unwrap_or_default()), format!("invalid label selector {text:?}"))?;
            Ok(Term { key: key.to_owned(), value: value.map(str::to_owned), negated })
        };
        text.split(',').map(str::trim).map(term).collect::<Result<_, _>>().map(Self)
    }

    pub fn matches(&self, labels: &Labels) -> bool {
        self.0.iter().all(|Term { key, value, negated }| {
            labels.get(key).is_some_and(|has| value.as_ref().is_none_or(|value| value == has)) != *negated
        })
    }
}
