//! YAML that users wrote. A few kilobytes of aliases can stand for gigabytes.

use serde::de::DeserializeOwned;

use crate::{Budget, Exceeded};

/// The parser holds all of a text's events before it gives the first. Each of these may begin one.
const PUNCTUATION: &[u8] = b"[{,:?-";
const STEPS_PER_EVENT: usize = 2;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Exceeded(#[from] Exceeded),
    /// Its message may quote the text.
    #[error(transparent)]
    Malformed(#[from] serde_yaml::Error),
}

/// Reads a text that has a budget to itself.
pub fn read<T: DeserializeOwned>(text: impl AsRef<[u8]>) -> Result<T, Error> {
    read_within(&Budget::default(), text)
}

pub fn read_within<T: DeserializeOwned>(budget: &Budget, text: impl AsRef<[u8]>) -> Result<T, Error> {
    let text = text.as_ref();
    spend(budget, text)?;
    Ok(serde_yaml::from_slice(text)?)
}

/// Charges for the text with its aliases expanded.
pub fn spend(budget: &Budget, text: &[u8]) -> Result<(), Exceeded> {
    budget.spend_bytes(text.len())?;
    budget.spend_steps(text.iter().filter(|byte| PUNCTUATION.contains(byte)).count() * STEPS_PER_EVENT)?;
    for document in serde_yaml::Deserializer::from_slice(text).take(1) {
        budget.spend_on(document)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn refusal(text: &str) -> Exceeded {
        match read::<Value>(text) {
            Err(Error::Exceeded(exceeded)) => exceeded,
            other => panic!("{:?}", other.map(drop)),
        }
    }

    fn aliases(leaf: &str) -> String {
        format!("a: &a {leaf}\nb: &b [{}]\nc: [{}]", ["*a"; 700].join(","), ["*b"; 150].join(","))
    }

    #[test]
    fn ordinary_aliases_and_tags_are_read() {
        assert_eq!(read::<Value>("a: &a [1, !!str b]\nc: *a").unwrap(), json!({"a": [1, "b"], "c": [1, "b"]}));
        assert!(matches!(read::<Value>("a: [b"), Err(Error::Malformed(_))));
    }

    #[test]
    fn each_use_of_an_alias_is_charged() {
        let long = "x".repeat(8000);
        for leaf in [long.clone(), format!("!tag {long}"), format!("!{long} x"), format!("{{? {long} : 1}}")] {
            assert_eq!(refusal(&aliases(&leaf)), Exceeded::Size);
        }
    }

    #[test]
    fn nesting_is_refused_before_it_takes_long() {
        assert_eq!(refusal(&format!("{}{}", "[".repeat(65), "]".repeat(65))), Exceeded::Depth);
        assert_eq!(refusal(&"[".repeat(100_000)), Exceeded::Depth);
        assert_eq!(refusal("&a [*a]"), Exceeded::Depth);
        assert_eq!(refusal(&"[".repeat(1 << 20)), Exceeded::Work(crate::MOST_STEPS));
    }

    #[test]
    fn texts_share_a_budget() {
        let (budget, text) = (Budget::default(), "x".repeat(900_000));
        let outcomes = [(); 3].map(|()| read_within::<String>(&budget, &text).is_ok());
        assert_eq!(outcomes, [true, true, false]);
    }
}
