//! Whether Jinja2 would compile one tag. minijinja's parser decides, with the rules in which Jinja2 is stricter.

use std::sync::LazyLock;

use minijinja::machinery::{Token, parse, tokenize};
use minijinja::syntax::SyntaxConfig;
use regex::Regex;

use super::Capture;
use super::lexer::Tag;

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
    let root = name(tokens.first()).map(str::to_owned);
    Some(Tag { kind: Kind::Expression, body: body.to_owned(), root, ..Tag::default() })
}

pub fn statement(body: &str) -> Option<Tag> {
    let tokens = checked_tokens(body)?;
    let keyword = name(tokens.first())?;
    let tag = format!("{{% {body} %}}");
    let opens = |capture| parses(&format!("{tag}{{% end{keyword} %}}")).then_some(Kind::Open(capture));
    let kind = match keyword {
        "set" | "for" | "with" if assigns_to_reserved(&tokens) => return None,
        "set" | "do" if parses(&tag) => Kind::Statement,
        "for" if name(tokens.last()) == Some("recursive") => opens(Capture::Prints)?,
        "if" | "for" | "with" | "autoescape" => opens(Capture::No)?,
        "filter" if is_listed(FILTERS, &tokens[1..]) => opens(Capture::Prints)?,
        "call" => opens(Capture::Prints)?,
        "set" | "macro" => opens(Capture::Stores)?,
        "elif" | "else" if parses(&format!("{{% if a %}}{tag}{{% endif %}}")) => Kind::Branch,
        _ if keyword.starts_with("end") && tokens.len() == 1 => Kind::Close,
        _ => return None,
    };
    let mentions = tokens.iter().skip(1).filter_map(|token| name(Some(token))).map(str::to_owned).collect();
    Some(Tag { kind, body: body.to_owned(), mentions, ..Tag::default() })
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
            is_listed(TESTS, rest)
        }
        _ => true,
    };
    (0..tokens.len()).all(is_known).then_some(tokens)
}

/// Whether `tokens` start with a name from `list`. A dot would be part of the name.
fn is_listed(list: &str, tokens: &[Token]) -> bool {
    list.split(' ').any(|listed| Some(listed) == name(tokens.first())) && !matches!(tokens.get(1), Some(Token::Dot))
}

fn assigns_to_reserved(tokens: &[Token]) -> bool {
    let mut targets = tokens.iter().take_while(|token| !matches!(token, Token::Assign | Token::Ident("in")));
    targets.any(|token| matches!(token, Token::Ident("loop" | "true" | "false" | "none" | "True" | "False" | "None")))
}

fn name<'a>(token: Option<&Token<'a>>) -> Option<&'a str> {
    match token {
        Some(Token::Ident(name)) => Some(name),
        _ => None,
    }
}
