//! What every call shares: errors, bodies, queries and pages.

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

/// A status and its body, which is null for 204.
pub type Outcome = Result<(u16, Value), Refusal>;

#[derive(Clone, Debug)]
pub struct Refusal {
    pub code: &'static str,
    pub message: String,
}

pub fn refuse<T>(code: &'static str, message: impl Into<String>) -> Result<T, Refusal> {
    Err(Refusal { code, message: message.into() })
}

pub fn require(holds: bool, code: &'static str, message: impl Into<String>) -> Result<(), Refusal> {
    if holds { Ok(()) } else { refuse(code, message) }
}

pub fn invalid(message: impl Into<String>) -> Refusal {
    Refusal { code: "invalid_input", message: message.into() }
}

pub fn valid(holds: bool, message: impl Into<String>) -> Result<(), Refusal> {
    require(holds, "invalid_input", message)
}

impl Refusal {
    pub fn status(&self) -> u16 {
        match self.code {
            "json_error" => 400,
            "unauthorized" => 401,
            "forbidden" | "token_readonly" | "resource_limit_exceeded" => 403,
            "not_found" | "firewall_resource_not_found" => 404,
            "uniqueness_error" | "conflict" => 409,
            "resource_unavailable" => 412,
            "locked" | "protected" => 423,
            "rate_limit_exceeded" => 429,
            "server_error" => 500,
            _ => 422,
        }
    }

    pub fn body(&self) -> Value {
        json!({"error": {"code": self.code, "message": self.message, "details": null}})
    }
}

/// Request types deny unknown fields. The real API is more lenient, but a misspelt field should fail a test.
pub fn parse<T: DeserializeOwned>(body: &Value) -> Result<T, Refusal> {
    T::deserialize(body).map_err(|error| invalid(error.to_string()))
}

pub struct Query(pub Vec<(String, String)>);

impl Query {
    pub fn all(&self, key: &'static str) -> impl Iterator<Item = &str> {
        self.0.iter().filter(move |(name, _)| name == key).map(|(_, value)| value.as_str())
    }

    /// Whether the filter `key` is absent, or names the item's own value of that field.
    fn admits(&self, key: &'static str, item: &Value) -> bool {
        self.all(key).next().is_none() || self.all(key).any(|wanted| item[key] == wanted)
    }

    fn number(&self, key: &'static str, default: usize) -> Result<usize, Refusal> {
        let given = self.all(key).next().map(|text| text.parse().ok().filter(|number| *number > 0));
        given.unwrap_or(Some(default)).ok_or_else(|| invalid(format!("{key} must be a positive number")))
    }

    /// One page of those `items` that pass the query's filters.
    pub fn page(&self, key: &str, mut items: Vec<Value>) -> Outcome {
        items.retain(|item| ["name", "type", "status", "architecture"].iter().all(|key| self.admits(key, item)));
        for selector in self.all("label_selector") {
            let selector = super::labels::Selector::parse(selector)?;
            items.retain(|item| selector.matches(&parse(&item["labels"]).unwrap_or_default()));
        }
        let (page, size, total) = (self.number("page", 1)?, self.number("per_page", 25)?.min(50), items.len());
        let last = total.div_ceil(size).max(1);
        let items: Vec<_> = items.into_iter().skip((page - 1).saturating_mul(size)).take(size).collect();
        let pagination = json!({
            "page": page,
            "per_page": size,
            "previous_page": (page > 1).then(|| page - 1),
            "next_page": (page < last).then(|| page + 1),
            "last_page": last,
            "total_entries": total,
        });
        Ok((200, json!({key: items, "meta": {"pagination": pagination}})))
    }
}
