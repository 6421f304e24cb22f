//! The policies that users are told to give. A simulated account allows no more, so every test tries them.

use std::collections::BTreeSet;

use capstan_lab::kubectl::{items, text};
use serde_json::Value;

/// Each with its API in front, as in `api:CreateVms`.
pub fn outscale() -> BTreeSet<String> {
    let policy: Value =
        serde_json::from_str(include_str!("../../../deploy/permissions/outscale.json")).unwrap_or_default();
    items(&policy["Statement"][0]["Action"]).iter().map(|action| text(action).to_owned()).collect()
}

pub fn cloudstack() -> BTreeSet<String> {
    let rules = include_str!("../../../deploy/permissions/cloudstack.csv").lines();
    rules.filter_map(|rule| rule.split_once(",allow,")).map(|(command, _)| command.to_owned()).collect()
}
