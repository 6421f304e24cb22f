use std::sync::LazyLock;

use regex::Regex;

pub type Pattern = LazyLock<Regex>;

#[expect(clippy::expect_used, reason = "the patterns are constants")]
pub fn compile(source: &str) -> Regex {
    Regex::new(source).expect("a valid pattern")
}
