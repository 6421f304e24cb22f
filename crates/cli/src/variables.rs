//! clusterctl's `${VARIABLES}`.
//!
//! A shell's variables look the same, so text is never searched and replaced. Only a field that cannot hold a variable,
//! such as a number, takes the variable's default.

use std::ops::Range;

use crate::pattern::{self, Pattern};

/// A variable, whose default may hold others.
static VARIABLE: Pattern =
    Pattern::new(|| pattern::compile(r"\$\{ *[A-Za-z_](?:[^{}\r\n]|\$\{(?:[^{}\r\n]|\$\{[^{}\r\n]*\})*\}|\{\})*\}"));
static DEFAULT: Pattern = Pattern::new(|| pattern::compile(r"^\$\{\w+(?::=|:-|=)(.*)\}$"));

pub fn find(text: &str) -> impl Iterator<Item = Range<usize>> {
    VARIABLE.find_iter(text).map(|found| found.range())
}

pub fn occur_in(text: &str) -> bool {
    text.contains("${") && VARIABLE.is_match(text)
}

/// The text with each variable replaced by its default. `None` if one has no default.
pub fn with_defaults(text: &str) -> Option<String> {
    let (mut result, mut copied) = (String::new(), 0);
    for range in find(text) {
        result += &text[copied..range.start];
        result += &with_defaults(DEFAULT.captures(&text[range.clone()])?.get(1)?.as_str())?;
        copied = range.end;
    }
    Some(result + &text[copied..])
}

/// For YAML inside a string: gives its default to each variable that is a whole value, if that is a number or boolean.
pub fn with_typed_defaults(yaml: &str) -> String {
    let settle = |line: &str| {
        let range = find(line).next()?;
        let (before, after) = (&line[..range.start], &line[range.end..]);
        let default = with_defaults(&line[range])?;
        let is_typed = default.parse::<bool>().is_ok() || default.parse::<u64>().is_ok();
        (is_typed && before.ends_with(": ") && after.trim().is_empty()).then(|| format!("{before}{default}{after}"))
    };
    yaml.split_inclusive('\n').map(|line| settle(line).unwrap_or_else(|| line.to_owned())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn takes_defaults_in_each_of_clusterctls_forms() {
        assert_eq!(with_defaults("${A:=1}.${B:-${C=2}}.${D:={}}").as_deref(), Some("1.2.{}"));
        assert_eq!(with_defaults("${#a[@]} $A").as_deref(), Some("${#a[@]} $A"));
        assert_eq!(with_defaults("${A:=${B}}"), None);
    }
}
