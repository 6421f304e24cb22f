//! A call's parameters, and its errors.

use std::collections::BTreeMap;
use std::str::FromStr;

use ipnet::Ipv4Net;
use serde_json::{Value, json};

pub type Outcome<T = Value> = Result<T, Failure>;

#[derive(Clone, Debug)]
pub struct Failure {
    pub code: u16,
    pub text: String,
}

impl Failure {
    pub fn new(code: u16, text: impl Into<String>) -> Self {
        Self { code, text: text.into() }
    }

    pub fn body(&self) -> Value {
        json!({"uuidList": [], "errorcode": self.code, "cserrorcode": 9999, "errortext": self.text})
    }
}

pub fn invalid(text: impl Into<String>) -> Failure {
    Failure::new(431, text)
}

pub fn require(holds: bool, code: u16, text: impl Into<String>) -> Outcome<()> {
    if holds { Ok(()) } else { Err(Failure::new(code, text)) }
}

/// The server ignores the case of names, except for the keys within a map.
#[derive(Clone, Default)]
pub struct Parameters(BTreeMap<String, String>);

impl Parameters {
    pub fn new(pairs: impl IntoIterator<Item = (String, String)>) -> Self {
        let fold = |name: String| if name.contains('[') { name } else { name.to_lowercase() };
        Self(pairs.into_iter().map(|(name, value)| (fold(name), value)).collect())
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    pub fn command(&self) -> &str {
        self.get("command").unwrap_or("error")
    }

    pub fn required(&self, name: &str) -> Outcome<&str> {
        let command = self.command().to_lowercase();
        self.get(name)
            .ok_or_else(|| invalid(format!("Unable to execute API command {command} due to missing parameter {name}")))
    }

    pub fn parsed<T: FromStr>(&self, name: &str) -> Outcome<Option<T>> {
        self.get(name).map(|value| value.parse().map_err(|_| self.bad_value(name, value))).transpose()
    }

    pub fn port(&self, name: &str) -> Outcome<u16> {
        let value = self.required(name)?;
        value
            .parse()
            .ok()
            .filter(|port| *port > 0)
            .ok_or_else(|| invalid(format!("{name} is an invalid value: {value}")))
    }

    pub fn flag(&self, name: &str) -> Option<bool> {
        self.get(name).map(|value| value.eq_ignore_ascii_case("true"))
    }

    pub fn list(&self, name: &str) -> Vec<&str> {
        self.get(name).unwrap_or_default().split(',').filter(|item| !item.is_empty()).collect()
    }

    pub fn ranges(&self, name: &str) -> Outcome<Vec<Ipv4Net>> {
        self.list(name).into_iter().map(|range| range.parse().map_err(|_| self.bad_value(name, range))).collect()
    }

    /// The entries of `name[0].key=value`, by index.
    pub fn maps(&self, name: &str) -> Vec<BTreeMap<&str, &str>> {
        let mut maps: BTreeMap<&str, BTreeMap<_, _>> = BTreeMap::new();
        for (full, value) in self.iter() {
            if let Some((index, key)) =
                full.strip_prefix(name).and_then(|rest| rest.strip_prefix('[')?.split_once("]."))
            {
                maps.entry(index).or_default().insert(key, value);
            }
        }
        maps.into_values().collect()
    }

    pub fn tags(&self) -> Vec<(String, Option<String>)> {
        let pair = |tag: BTreeMap<&str, &str>| {
            Some(((*tag.get("key")?).to_owned(), tag.get("value").map(|it| (*it).to_owned())))
        };
        self.maps("tags").into_iter().filter_map(pair).collect()
    }

    pub fn bad_value(&self, name: &str, value: &str) -> Failure {
        invalid(format!(
            "Unable to execute API command {} due to invalid value. Invalid parameter {name} value={value} due to \
             incorrect long value format, or entity does not exist",
            self.command().to_lowercase()
        ))
    }
}
