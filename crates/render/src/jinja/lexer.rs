//! Finds where tags start and end, as Jinja2 does with cloud-init's settings, but goes on after a bad one.

use std::sync::LazyLock;

use capstan_budget::{Budget, Exceeded};
use regex::Regex;

use super::syntax::{self, Kind};
use super::text::escape_in_literal;

/// Bounds on one tag, which stay well inside Python's recursion limit on the node.
const MAX_TAG_BYTES: usize = 4096;
const MAX_BRACKET_DEPTH: usize = 16;
/// Each bad tag is read again from its second character. No real text comes near this much reading.
const MAX_SCANNED_BYTES: usize = 4 << 20;
const STEPS_PER_ITEM: usize = 4;
const SCANNED_BYTES_PER_STEP: usize = 16;

pub struct Item<'a> {
    pub token: Token,
    pub source: &'a str,
    pub offset: usize,
}

pub enum Token {
    Text,
    /// Text that was perhaps meant as Jinja.
    Invalid,
    Tag(Tag),
    /// The end of one of the strings.
    End,
}

#[derive(Default)]
pub struct Tag {
    pub kind: Kind,
    /// What is between the delimiters, on one line and with no double quote.
    pub body: String,
    /// The variable that an expression starts with, unless it allows for that being undefined.
    pub root: Option<String>,
    /// The variables without which it fails on the node.
    pub needs: Vec<String>,
    /// The names that a statement may set or test for.
    pub mentions: Vec<String>,
    pub trims_before: bool,
    pub trims_after: Trim,
}

#[derive(Clone, Copy, Default)]
pub enum Trim {
    #[default]
    Nothing,
    /// cloud-init sets `trim_blocks`.
    Newline,
    Whitespace,
}

impl Trim {
    fn after_block(sign: &str) -> Self {
        match sign {
            "-" => Self::Whitespace,
            "+" => Self::Nothing,
            _ => Self::Newline,
        }
    }

    pub fn apply(self, text: &str) -> &str {
        match self {
            Self::Nothing => text,
            Self::Newline => text.strip_prefix("\r\n").or_else(|| text.strip_prefix(['\n', '\r'])).unwrap_or(text),
            Self::Whitespace => text.trim_start_matches(is_space),
        }
    }
}

/// Python's idea of whitespace.
pub fn is_space(c: char) -> bool {
    c.is_whitespace() || matches!(c, '\x1c'..='\x1f')
}

#[expect(clippy::unwrap_used, reason = "the patterns are constant")]
static RAW: LazyLock<[Regex; 2]> = LazyLock::new(|| {
    [r"^\{%([-+]?)\s*raw\s*(-?)%\}", r"\{%([-+]?)\s*endraw\s*([-+]?)%\}"].map(|pattern| Regex::new(pattern).unwrap())
});

pub fn split<'a>(sources: &[&'a str], budget: &Budget) -> Result<Vec<Item<'a>>, Exceeded> {
    let mut items = Vec::new();
    // Knowing the last ends spares a search to the end of the text for each opener that has none.
    let endraw = |(index, source): (usize, &&str)| Some((index, RAW[1].find_iter(source).last()?.start()));
    let last_endraw = sources.iter().enumerate().rev().find_map(endraw);
    let mut in_raw = false;
    let mut scanned = 0;
    for (index, source) in sources.iter().enumerate() {
        let last_comment_end = source.rfind("#}");
        let mut offset = 0;
        while let Some(rest) = source.get(offset..).filter(|rest| !rest.is_empty()) {
            let (token, length) = if in_raw {
                let (token, length) = inside_raw(rest);
                in_raw = matches!(token, Token::Text);
                (token, length)
            } else if !["{{", "{%", "{#"].iter().any(|opener| rest.starts_with(opener)) {
                let next_brace = rest.char_indices().skip(1).find(|(_, c)| *c == '{');
                (Token::Text, next_brace.map_or(rest.len(), |(at, _)| at))
            } else if rest.starts_with("{#") && source[..offset].ends_with('$') {
                // The shell's `${#a[@]}`.
                (Token::Text, 1)
            } else {
                let tag = if rest.starts_with("{#") {
                    last_comment_end.filter(|end| *end >= offset + 2).and_then(|_| comment(rest))
                } else if let Some(raw) = raw_start(rest) {
                    in_raw = last_endraw.is_some_and(|end| end > (index, offset));
                    in_raw.then_some(raw)
                } else {
                    let mut unread = inside(rest);
                    let tag = (scanned < MAX_SCANNED_BYTES).then(|| code(rest, &mut unread)).flatten();
                    scanned += rest.len() - unread.len();
                    budget.spend_steps((rest.len() - unread.len()) / SCANNED_BYTES_PER_STEP)?;
                    tag
                };
                tag.map_or((Token::Invalid, 1), |(tag, length)| (Token::Tag(tag), length))
            };
            budget.spend_steps(STEPS_PER_ITEM)?;
            items.push(Item { token, source: &rest[..length], offset });
            offset += length;
        }
        items.push(Item { token: Token::End, source: "", offset });
    }
    Ok(items)
}

fn raw_start(rest: &str) -> Option<(Tag, usize)> {
    let (whole, [before, after]) = rest.starts_with("{%").then(|| RAW[0].captures(rest))??.extract();
    let trims_after = if after == "-" { Trim::Whitespace } else { Trim::Nothing };
    Some((Tag { trims_before: before == "-", trims_after, ..Tag::default() }, whole.len()))
}

fn inside_raw(rest: &str) -> (Token, usize) {
    let Some(end) = RAW[1].captures(rest) else { return (Token::Text, rest.len()) };
    let (whole, [before, after]) = end.extract();
    match end.get_match().start() {
        0 => {
            let tag = Tag { trims_before: before == "-", trims_after: Trim::after_block(after), ..Tag::default() };
            (Token::Tag(tag), whole.len())
        }
        start => (Token::Text, start),
    }
}

/// What follows a tag's two opening characters and its sign.
fn inside(tag: &str) -> &str {
    tag[2..].strip_prefix(['-', '+']).unwrap_or(&tag[2..])
}

fn comment(rest: &str) -> Option<(Tag, usize)> {
    let (body, after) = inside(rest).split_once("#}")?;
    let trims_after = Trim::after_block(body.get(body.len().saturating_sub(1)..).unwrap_or_default());
    Some((Tag { trims_before: rest[2..].starts_with('-'), trims_after, ..Tag::default() }, rest.len() - after.len()))
}

/// `rest` starts as the inside of `whole`, and is left where reading stopped.
fn code(whole: &str, rest: &mut &str) -> Option<(Tag, usize)> {
    let is_expression = whole.starts_with("{{");
    let ends: &[_] = match is_expression {
        true => &[("-}}", Trim::Whitespace), ("}}", Trim::Nothing)],
        false => &[("-%}", Trim::Whitespace), ("+%}", Trim::Nothing), ("%}", Trim::Newline)],
    };
    let mut body = String::new();
    let mut depth = 0_usize;
    while whole.len() - rest.len() < MAX_TAG_BYTES && depth <= MAX_BRACKET_DEPTH {
        if depth == 0
            && let Some((end, trims_after)) = ends.iter().find(|(end, _)| rest.starts_with(end))
        {
            let tag = if is_expression { syntax::expression(body.trim()) } else { syntax::statement(body.trim()) }?;
            let tag = Tag { trims_before: whole[2..].starts_with('-'), trims_after: *trims_after, ..tag };
            return Some((tag, whole.len() - rest.len() + end.len()));
        }
        let c = take(rest)?;
        match c {
            '(' | '[' | '{' => depth += 1,
            ')' | ']' | '}' => depth = depth.checked_sub(1)?,
            _ => {}
        }
        match c {
            '\'' | '"' => string(rest, c, &mut body)?,
            c if is_space(c) => body.push(' '),
            c if c.is_ascii_graphic() => body.push(c),
            _ => return None,
        }
    }
    None
}

fn take(rest: &mut &str) -> Option<char> {
    let mut characters = rest.chars();
    let first = characters.next();
    *rest = characters.as_str();
    first
}

/// Reads a string up to its closing `quote`, with Python's escapes, and writes it again in single quotes.
fn string(rest: &mut &str, quote: char, out: &mut String) -> Option<()> {
    out.push('\'');
    while out.len() < 4 * MAX_TAG_BYTES {
        let c = match take(rest)? {
            c if c == quote => {
                out.push('\'');
                return Some(());
            }
            '\\' if rest.starts_with(['\n', '\r']) => {
                *rest = Trim::Newline.apply(rest);
                continue;
            }
            '\\' => unescape(rest)?,
            '\r' => {
                *rest = rest.strip_prefix('\n').unwrap_or(rest);
                '\n'
            }
            c => c,
        };
        out.push_str(&escape_in_literal(c));
    }
    None
}

/// The character that a backslash stands for, given what follows it.
fn unescape(rest: &mut &str) -> Option<char> {
    let (skip, digits, radix) = match rest.chars().next()? {
        'x' => (1, 2, 16),
        'u' => (1, 4, 16),
        'U' => (1, 8, 16),
        '0'..='7' => (0, rest.chars().take(3).take_while(|c| c.is_digit(8)).count(), 8),
        'N' => return None,
        c => {
            let Some(index) = r#"\'"abfnrtv"#.find(c) else { return Some('\\') };
            take(rest);
            return "\\'\"\x07\x08\x0c\n\r\t\x0b".chars().nth(index);
        }
    };
    let number = rest.get(skip..skip + digits).filter(|number| number.chars().all(|c| c.is_digit(radix)))?;
    *rest = &rest[skip + digits..];
    char::from_u32(u32::from_str_radix(number, radix).ok()?)
}
