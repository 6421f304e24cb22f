//! Filters, paging and tags, which work alike for every kind.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use super::error::{Outcome, error, require};
use super::fields::Fields;
use super::state::{BALANCER, Kind, SUBNET, State};

/// `ResultsPerPage` is only a maximum. A short first page makes a client prove that it follows the token.
const FIRST_PAGE: usize = 25;
/// The filters that are not simply a field's name in the plural.
const IRREGULAR_FILTERS: [(&str, &str); 3] =
    [("LinkNetIds", "NetId"), ("VmStateNames", "State"), ("AccountAliases", "AccountAlias")];

impl State {
    pub(super) fn read(&self, kind: &'static Kind, request: &Value) -> Outcome {
        let mut found = filter(self.listed(kind), request)?;
        for subnet in found.iter_mut().filter(|_| kind == SUBNET) {
            subnet["AvailableIpsCount"] = self.free_addresses(subnet)?.count().into();
        }
        if kind == BALANCER { Ok(json!({kind.plural: found})) } else { page(kind.plural, found, request) }
    }

    pub(super) fn read_log(&self, request: &Value) -> Outcome {
        page("Logs", filter(self.log.iter().take(self.log_shown.unwrap_or(usize::MAX)), request)?, request)
    }

    /// Sets or removes tags on the resources that the request lists under `key`.
    pub(super) fn change_tags(&mut self, request: &Value, key: &str, set: bool) -> Outcome {
        validate_tags(request)?;
        let is = |resource: &super::state::Resource, id: &str| {
            resource.shown[resource.kind.id_field] == id && (resource.kind == BALANCER) == (key == "LoadBalancerNames")
        };
        let ids = request.texts(key);
        require(!ids.is_empty(), 7000, key)?;
        if let Some(id) = ids.iter().find(|id| !self.resources.iter().any(|resource| is(resource, id))) {
            return Err(Kind::of(id).missing(id));
        }
        for resource in self.resources.iter_mut().filter(|resource| ids.iter().any(|id| is(resource, id))) {
            for tag in request.list("Tags") {
                if set {
                    resource.shown.set_tag(tag.text("Key"), tag.text("Value"));
                } else {
                    resource.shown.discard("Tags", |other| other["Key"] == tag["Key"]);
                }
            }
        }
        Ok(json!({}))
    }
}

pub fn validate_tags(holder: &Value) -> Outcome<()> {
    holder.list("Tags").iter().try_for_each(|tag| {
        require((1..=255).contains(&tag.text("Key").len()), 4069, "Key")?;
        require(tag.text("Value").len() <= 255, 4071, "Value")
    })
}

fn filter<'a>(resources: impl Iterator<Item = &'a Value>, request: &Value) -> Outcome<Vec<Value>> {
    let mut found: Vec<_> = resources.collect();
    for (name, wanted) in request["Filters"].as_object().into_iter().flatten() {
        let wanted = wanted.as_array().ok_or_else(|| error(4023, name))?;
        let irregular = IRREGULAR_FILTERS.iter().find(|(filter, _)| filter == name).map(|(_, field)| *field);
        let field = irregular.or(name.strip_suffix('s')).ok_or_else(|| error(4023, name))?;
        let values = |shown: &Value| -> Vec<Value> {
            let tags = shown.list("Tags").iter();
            match field {
                "Tag" => tags.map(|tag| format!("{}={}", tag.text("Key"), tag.text("Value")).into()).collect(),
                "TagKey" => tags.map(|tag| tag["Key"].clone()).collect(),
                "TagValue" => tags.map(|tag| tag["Value"].clone()).collect(),
                field => vec![shown[field].clone()],
            }
        };
        found.retain(|shown| wanted.is_empty() || values(shown).iter().any(|value| wanted.contains(value)));
    }
    Ok(found.into_iter().cloned().collect())
}

fn page(key: &str, found: Vec<Value>, request: &Value) -> Outcome {
    let decode = |token: &str| String::from_utf8(BASE64_STANDARD.decode(token).ok()?).ok()?.parse::<usize>().ok();
    let start =
        request["NextPageToken"].as_str().map_or(Some(0), decode).ok_or_else(|| error(4047, "NextPageToken"))?;
    let longest = if start == 0 { FIRST_PAGE } else { usize::MAX };
    let size = match request["ResultsPerPage"] {
        Value::Null => usize::MAX,
        _ => usize::from(request.number("ResultsPerPage", 1..=1000)?).min(longest),
    };
    let end = start.saturating_add(size);
    let mut reply = json!({key: found.iter().skip(start).take(size).collect::<Vec<_>>()});
    if end < found.len() {
        reply["NextPageToken"] = BASE64_STANDARD.encode(end.to_string()).into();
    }
    Ok(reply)
}
