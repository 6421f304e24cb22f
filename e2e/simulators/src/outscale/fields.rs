//! Requests and resources are both kept as the JSON of the wire. These read and edit it.

use std::str::FromStr;

use serde_json::{Value, json};

use super::error::{BAD_VALUE, MISSING, Outcome, error};

pub trait Fields {
    /// Empty if the field is absent.
    fn text(&self, key: &str) -> &str;
    fn list(&self, key: &str) -> &[Value];
    fn texts(&self, key: &str) -> Vec<&str>;
    fn required(&self, key: &str) -> Outcome<&str>;
    fn parsed<T: FromStr>(&self, key: &str) -> Outcome<T>;
    fn number(&self, key: &str, range: std::ops::RangeInclusive<u16>) -> Outcome<u16>;
    fn tag(&self, key: &str) -> Option<&str>;
    fn push(&mut self, key: &str, item: Value);
    /// Removes the list's items that match, and says whether there were any.
    fn discard(&mut self, key: &str, matches: impl Fn(&Value) -> bool) -> bool;
    fn unset(&mut self, keys: &[&str]);
    fn set_tag(&mut self, key: &str, value: &str);
}

impl Fields for Value {
    fn text(&self, key: &str) -> &str {
        self[key].as_str().unwrap_or_default()
    }

    fn list(&self, key: &str) -> &[Value] {
        self[key].as_array().map_or(&[], Vec::as_slice)
    }

    fn texts(&self, key: &str) -> Vec<&str> {
        self.list(key).iter().filter_map(Value::as_str).collect()
    }

    fn required(&self, key: &str) -> Outcome<&str> {
        self[key].as_str().ok_or_else(|| error(MISSING, key))
    }

    fn parsed<T: FromStr>(&self, key: &str) -> Outcome<T> {
        self.required(key)?.parse().map_err(|_| error(BAD_VALUE, key))
    }

    fn number(&self, key: &str, range: std::ops::RangeInclusive<u16>) -> Outcome<u16> {
        let number = self[key].as_u64().and_then(|number| u16::try_from(number).ok());
        number.filter(|number| range.contains(number)).ok_or_else(|| error(BAD_VALUE, key))
    }

    fn tag(&self, key: &str) -> Option<&str> {
        self.list("Tags").iter().find(|tag| tag["Key"] == key).map(|tag| tag.text("Value"))
    }

    fn push(&mut self, key: &str, item: Value) {
        match self[key].as_array_mut() {
            Some(items) => items.push(item),
            None => self[key] = json!([item]),
        }
    }

    fn discard(&mut self, key: &str, matches: impl Fn(&Value) -> bool) -> bool {
        let items = self.get_mut(key).and_then(Value::as_array_mut);
        items.is_some_and(|items| items.extract_if(.., |item| matches(item)).count() > 0)
    }

    fn unset(&mut self, keys: &[&str]) {
        if let Some(fields) = self.as_object_mut() {
            fields.retain(|key, _| !keys.contains(&key.as_str()));
        }
    }

    fn set_tag(&mut self, key: &str, value: &str) {
        self.discard("Tags", |tag| tag["Key"] == key);
        self.push("Tags", json!({"Key": key, "Value": value}));
    }
}
