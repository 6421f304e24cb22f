//! Whether Jinja2 would compile one tag. minijinja's parser decides, with the rules in which Jinja2 is stricter.

use std::sync::LazyLock;

use minijinja::machinery::{Token, parse, tokenize};
use minijinja::syntax::SyntaxConfig;
use regex::Regex;

use super::lexer::Tag;
use super::{Capture, variables};

/// Jinja2 refuses a template that names any other.
const FILTERS: &str = "abs attr batch capitalize center count d default dictsort e escape filesizeformat first float \
    forceescape format groupby indent int items join last length list lower map max min pprint random reject \
    rejectattr replace reverse round safe select selectattr slice sort string striptags sum title tojson trim \
    truncate unique upper urlencode urlize wordcount wordwrap xmlattr";
const TESTS: &str = "boolean callable defined divisibleby eq equalto escaped even false filter float ge greaterthan \
    gt in integer iterable le lessthan lower lt mapping ne none number odd sameas sequence string test true \
    undefined upper";
/// A longer chain of operators nests deeper than Python compiles.
const MAX_TOKENS: usize = 300;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Kind {
    /// A comment, or either end of `raw`.
    #[default]
    Nothing,
    Expression,
    Statement,
    Open(Capture),
    /// `elif` or `else`.
    Branch,
    Close,
}

struct Patterns {
    machine_name: Regex,
    go_call: Regex,
    number: Regex,
}

#[expect(clippy::unwrap_used, reason = "the patterns are constant")]
static PATTERNS: LazyLock<Patterns> = LazyLock::new(|| {
    let name = "(?:(?:local[_-]|public[_-])?hostname|instance[_-]id|local[_-]ipv4|name|uuid)";
    let key = |key: &str| format!(r#"(?:\.{}|\['{key}'\]|\["{key}"\])"#, key.replace("[_-]", "_"));
    let lookup = format!("(?:ds{}|v1){}|local_hostname|instance_id", key("meta[_-]data"), key(name));
    Patterns {
        machine_name: Regex::new(&format!(r"^\{{\{{ *(?:{lookup}) *\}}\}}$")).unwrap(),
        go_call: Regex::new(r"^[a-zA-Z]+ +\.[a-zA-Z]").unwrap(),
        number: Regex::new(
            r"^(?:0+|[1-9][0-9_]*|0[xob][0-9a-fA-F_]+|[0-9_]+(?:\.[0-9_]+)?[eE][-+]?[0-9]+|[0-9_]+\.[0-9_]+)$",
        )
        .unwrap(),
    }
});

/// Whether a whole tag only looks up the machine's name, ID or address.
pub fn is_machine_name(written: &str) -> bool {
    PATTERNS.machine_name.is_match(written)
}

pub fn expression(body: &str) -> Option<Tag> {
    // Jinja would read Go's `{{ range .Items }}` as `range.Items`.
    if PATTERNS.go_call.is_match(body) && !body.starts_with("ds ") {
        return None;
    }
    let tokens = checked_tokens(body).filter(|_| parses(&format!("{{{{ {body} }}}}")))?;
    let allows_for_absence = matches!(
        tokens.as_slice(),
        [_, Token::Pipe, Token::Ident("default" | "d"), ..] | [_, Token::Ident("is" | "if" | "or"), ..]
    ) || tokens.iter().any(|token| matches!(token, Token::Ident("defined")));
    let root = name(tokens.first()).filter(|_| !allows_for_absence).map(str::to_owned);
    Some(Tag {
        kind: Kind::Expression,
        body: body.to_owned(),
        root,
        needs: variables::needed(&tokens),
        ..Tag::default()
    })
}

pub fn statement(body: &str) -> Option<Tag> {
    let tokens = checked_tokens(body)?;
    let keyword = name(tokens.first())?;
    // Unlike minijinja, Jinja2 lets a block's first tag end in a colon, as in Python.
    let tag = match body.strip_suffix(':') {
        Some(body) if matches!(keyword, "if" | "elif" | "else" | "for") => format!("{{% {body} %}}"),
        _ => format!("{{% {body} %}}"),
    };
    let opens = |capture| parses(&format!("{tag}{{% end{keyword} %}}")).then_some(Kind::Open(capture));
    let kind = match keyword {
        "set" | "for" | "with" if !has_valid_targets(&tokens[1..]) => return None,
        "set" if parses(&tag) => Kind::Statement,
        "do" if parses(&format!("{{{{ {} }}}}", &body[keyword.len()..])) => Kind::Statement,
        "for" if body.trim_end_matches([':', ' ']).ends_with(" recursive") => opens(Capture::Prints)?,
        "if" | "for" | "with" | "autoescape" => opens(Capture::No)?,
        "filter" if is_listed(FILTERS, &tokens[1..]) => opens(Capture::Prints)?,
        "call" => opens(Capture::Prints)?,
        "set" | "macro" => opens(Capture::Stores)?,
        "elif" | "else" if parses(&format!("{{% if a %}}{tag}{{% endif %}}")) => Kind::Branch,
        _ if keyword.starts_with("end") && tokens.len() == 1 => Kind::Close,
        _ => return None,
    };
    let needs = if matches!(keyword, "macro" | "filter") { Vec::new() } else { variables::needed(&tokens[1..]) };
    let names = tokens.iter().skip(1).filter_map(|token| name(Some(token))).map(str::to_owned);
    let mentions = names.filter(|name| !needs.contains(name)).collect();
    Some(Tag { kind, body: body.to_owned(), needs, mentions, ..Tag::default() })
}

fn parses(template: &str) -> bool {
    parse(template, "", SyntaxConfig::default()).is_ok()
}

fn checked_tokens(body: &str) -> Option<Vec<Token<'_>>> {
    let mut tokens = Vec::new();
    for next in tokenize(body, true, SyntaxConfig::default()) {
        let (token, span) = next.ok().filter(|_| tokens.len() < MAX_TOKENS)?;
        let written = body.get(span.start_offset as usize..span.end_offset as usize)?;
        if written.starts_with(|c: char| c.is_ascii_digit()) && !PATTERNS.number.is_match(written) {
            return None;
        }
        tokens.push(token);
    }
    let is_known = |index: usize| match &tokens[index..] {
        [Token::Pipe, rest @ ..] => is_listed(FILTERS, rest),
        [Token::Ident("is"), Token::Ident("not"), rest @ ..] | [Token::Ident("is"), rest @ ..] => {
            is_listed(TESTS, rest) && name(rest.get(1)) != Some("is")
        }
        _ => true,
    };
    ((0..tokens.len()).all(is_known) && !repeats_an_argument(&tokens)).then_some(tokens)
}

fn repeats_an_argument(tokens: &[Token]) -> bool {
    let mut calls: Vec<Vec<&str>> = Vec::new();
    for pair in tokens.windows(2) {
        match (pair, calls.last_mut()) {
            ([Token::ParenOpen, _], _) => calls.push(Vec::new()),
            ([Token::ParenClose, _], _) => _ = calls.pop(),
            ([Token::Ident(name), Token::Assign], Some(names)) if names.contains(name) => return true,
            ([Token::Ident(name), Token::Assign], Some(names)) => names.push(name),
            _ => {}
        }
    }
    false
}

/// Whether `tokens` start with a name from `list`. A dot would be part of the name.
fn is_listed(list: &str, tokens: &[Token]) -> bool {
    list.split(' ').any(|listed| Some(listed) == name(tokens.first())) && !matches!(tokens.get(1), Some(Token::Dot))
}

/// Whether the names that a statement assigns to, which `tokens` start with, may be assigned to.
fn has_valid_targets(tokens: &[Token]) -> bool {
    let end = tokens.iter().position(|token| matches!(token, Token::Assign | Token::Ident("in")));
    let targets = &tokens[..end.unwrap_or(tokens.len())];
    let is_reserved =
        |token: &Token| matches!(token, Token::Ident("loop" | "true" | "false" | "none" | "True" | "False" | "None"));
    end != Some(0) && !targets.iter().any(is_reserved) && !matches!(targets.last(), Some(Token::Comma))
}

fn name<'a>(token: Option<&Token<'a>>) -> Option<&'a str> {
    match token {
        Some(Token::Ident(name)) => Some(name),
        _ => None,
    }
}
