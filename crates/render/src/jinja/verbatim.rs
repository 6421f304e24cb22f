//! Text that an infrastructure provider runs through Go's templates before the node sees it.
//!
//! Nobody here can tell whose a tag is, or what it will print, so every tag stays as it was written.

use std::sync::LazyLock;

use capstan_budget::{Budget, Exceeded};
use regex::Regex;

use super::text::{Piece, Text};

const STEPS_PER_TAG: usize = 4;

/// An action's strings may hold braces of their own, as in ``{{ `{{ v1.instance_id }}` }}``.
#[expect(clippy::unwrap_used, reason = "the pattern is constant")]
static TAG: LazyLock<Regex> = LazyLock::new(|| {
    let strings = r#"`[^`]*`|"(?:[^"\\\n]|\\.)*""#;
    Regex::new(&format!(r#"(?s)^(?:\{{\{{(?:{strings}|[^`"])*?\}}\}}|\{{%.*?%\}})"#)).unwrap()
});

pub fn read(source: &str, budget: &Budget) -> Result<Text, Exceeded> {
    let mut text = Text::default();
    let mut rest = source;
    while let Some(start) = opener(rest) {
        budget.spend_steps(STEPS_PER_TAG)?;
        let (before, from_tag) = rest.split_at(start);
        // No provider gets past a tag that never ends, so what follows one is text.
        let Some(tag) = TAG.find(from_tag) else { break };
        text.push(Piece::Literal(before.to_owned()));
        text.push(Piece::Verbatim(tag.as_str().to_owned()));
        rest = &from_tag[tag.end()..];
    }
    text.push(Piece::Literal(rest.to_owned()));
    Ok(text)
}

fn opener(text: &str) -> Option<usize> {
    text.as_bytes().windows(2).position(|pair| pair == b"{{" || pair == b"{%")
}
