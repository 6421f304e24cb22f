//! The parts of `users` that both formats read in the same way.

use anyhow::{Context, Result};
use capstan_api::bootstrap::User;
use capstan_budget::Budget;
use serde_json::Value;

use super::{Input, given};

pub fn password(input: &Input, index: usize, user: &User) -> Result<Option<String>> {
    let Some(source) = &user.passwd_from else { return Ok(given(&user.passwd).map(str::to_owned)) };
    let field = format!("users[{index}].passwdFrom");
    let hash = str::from_utf8(input.secret(&field, source)?).with_context(|| format!("{field} is not UTF-8"))?;
    // A Secret made from a file ends in a newline, which no hash does.
    Ok(Some(hash.trim_end_matches(['\r', '\n']).to_owned()).filter(|hash| !hash.is_empty()))
}

/// Two of a user's fields may be read as YAML.
pub fn spend_on_yaml(users: &[User], budget: &Budget) -> Result<()> {
    for (index, user) in users.iter().enumerate() {
        for text in [&user.groups, &user.sudo].into_iter().filter_map(given) {
            capstan_budget::yaml::spend(budget, text.as_bytes()).with_context(|| format!("users[{index}]"))?;
        }
    }
    Ok(())
}

/// A rule, a list of rules, `false` or null. Only what could never be a rule is read as YAML.
pub fn sudo(user: &User) -> Value {
    let is_null = |text: &str| text == "~" || text.eq_ignore_ascii_case("null");
    let Some(text) = given(&user.sudo).filter(|text| !is_null(text)) else { return Value::Null };
    if ["false", "no", "off"].iter().any(|word| text.eq_ignore_ascii_case(word)) {
        return false.into();
    }
    let quoted = || text.starts_with(['"', '\'']).then(|| serde_yaml::from_str::<String>(text).ok()).flatten();
    flow_list(text).map(Value::from).unwrap_or_else(|| quoted().as_deref().unwrap_or(text).into())
}

/// The items of text such as `[a, "b"]`.
pub fn flow_list(text: &str) -> Option<Vec<String>> {
    text.trim_start().starts_with('[').then(|| serde_yaml::from_str(text).ok()).flatten()
}
