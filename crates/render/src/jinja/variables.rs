//! Which variables a tag cannot do without.
//!
//! An undefined variable can be printed or tested. Reaching into one, calling one or doing sums with one is an error,
//! on which cloud-init drops the whole document.

use minijinja::machinery::Token;

const KEYWORDS: [&str; 7] = ["and", "else", "if", "in", "is", "not", "or"];

pub fn needed(tokens: &[Token]) -> Vec<String> {
    let uses = (0..tokens.len()).filter_map(|index| Some((index, variable_at(tokens, index)?)));
    let (strict, lenient): (Vec<_>, Vec<_>) = uses.partition(|(index, _)| is_operand(tokens, *index));
    let may_stop_early = tokens.iter().any(|token| matches!(token, Token::Ident("and" | "if" | "or")));
    // As in `a.b if a is defined`.
    let is_tested = |name: &str| lenient.iter().any(|(_, other)| *other == name);
    let certain = strict.into_iter().filter(|(index, name)| (*index == 0 || !may_stop_early) && !is_tested(name));
    certain.map(|(_, name)| name.to_owned()).collect()
}

/// Not a keyword, an attribute, a filter, a test or a name that is being given a value.
fn variable_at<'a>(tokens: &[Token<'a>], index: usize) -> Option<&'a str> {
    match tokens.split_at(index) {
        ([.., Token::Dot | Token::Pipe | Token::Ident("is")] | [.., Token::Ident("is"), Token::Ident("not")], _)
        | (_, [_, Token::Assign, ..]) => None,
        (_, [Token::Ident(name), ..]) if !KEYWORDS.contains(name) => Some(name),
        _ => None,
    }
}

fn is_operand(tokens: &[Token], index: usize) -> bool {
    let is_sum = |token: &Token| matches!(token, Token::Plus | Token::Minus | Token::Mul | Token::Div);
    match tokens.get(index + 1) {
        Some(Token::Dot | Token::BracketOpen | Token::ParenOpen) => true,
        // These bind more tightly than a sum does.
        Some(Token::Pipe | Token::Ident("is")) => false,
        next => next.is_some_and(is_sum) || tokens[..index].last().is_some_and(is_sum),
    }
}
