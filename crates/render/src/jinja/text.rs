//! A string with parts that the node fills in, and how to write it so that it comes through Jinja and YAML intact.

use capstan_api::kubeadm::yaml::{self, Scalar};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Text(Vec<Piece>);

/// Apart from a `Name`, the Jinja of a piece is one line that is also valid inside a double-quoted YAML string.
/// So the document parses before cloud-init has seen it, which some infrastructure providers need.
#[derive(Clone, Debug, PartialEq)]
pub enum Piece {
    Literal(String),
    /// A lookup of the machine's name, ID or address, as it was written. Its value is one line and never empty.
    Name(String),
    /// Jinja that may print anything.
    Output(String),
    /// Jinja that prints nothing.
    Statement(String),
    /// A tag of any language, as it was written. None of the above holds for it.
    Verbatim(String),
}

impl Piece {
    pub fn inline(&self) -> String {
        match self {
            Self::Name(source) => source.replace('"', "'"),
            Self::Literal(source) | Self::Output(source) | Self::Statement(source) | Self::Verbatim(source) => {
                source.clone()
            }
        }
    }
}

impl Text {
    pub fn literal(text: &str) -> Self {
        let mut literal = Self::default();
        literal.push_syntax(text);
        literal
    }

    pub fn push(&mut self, piece: Piece) {
        match (self.0.last_mut(), piece) {
            (_, Piece::Literal(text)) if text.is_empty() => {}
            (Some(Piece::Literal(last)), Piece::Literal(text)) => last.push_str(&text),
            (_, piece) => self.0.push(piece),
        }
    }

    pub fn append(&mut self, other: Self) {
        other.0.into_iter().for_each(|piece| self.push(piece));
    }

    /// The pieces as they stand. This is valid Jinja only for the result of `to_yaml`, which hides stray braces.
    pub fn into_source(self) -> String {
        let source =
            |(Piece::Literal(s) | Piece::Name(s) | Piece::Output(s) | Piece::Statement(s) | Piece::Verbatim(s))| s;
        self.0.into_iter().map(source).collect()
    }

    /// As one word for the shell.
    pub fn shell_quoted(&self) -> Self {
        const QUOTE: &str = r"'\''";
        let filter = format!("replace({}, {})", string_literal("'"), string_literal(QUOTE));
        self.enclosed(
            "'",
            |text| text.replace('\'', QUOTE),
            |jinja| format!("{{% filter {filter} %}}{jinja}{{% endfilter %}}"),
        )
    }

    fn yaml_quoted(&self, margin: Option<&str>) -> Self {
        // `tojson` writes YAML's escapes too, except above U+FFFF, where it would give a surrogate pair.
        const ESCAPE: &str = r"{% for _c in _out %}{{ _c if _c > '\uffff' else (_c|tojson)[1:-1] }}{% endfor %}";
        self.enclosed(
            "\"",
            |text| hide_braces(&yaml::escape(text, margin)),
            |jinja| format!("{{% set _out %}}{jinja}{{% endset %}}{ESCAPE}"),
        )
    }

    /// Between two `quote`s, with literals escaped now and the node's values escaped by Jinja.
    fn enclosed(&self, quote: &str, now: impl Fn(&str) -> String, on_node: impl Fn(&str) -> String) -> Self {
        let mut out = Self::literal(quote);
        for piece in &self.0 {
            out.push(match piece {
                Piece::Literal(text) => Piece::Literal(now(text)),
                Piece::Name(_) | Piece::Output(_) => Piece::Output(on_node(&piece.inline())),
                Piece::Statement(_) | Piece::Verbatim(_) => piece.clone(),
            });
        }
        out.push_syntax(quote);
        out
    }

    /// The whole text, if Jinja would leave it alone.
    fn inert(&self) -> Option<String> {
        match self.0.as_slice() {
            [] => Some(String::new()),
            [Piece::Literal(text)] if !opens_tag(text) => Some(text.clone()),
            _ => None,
        }
    }

    /// A literal block needs no escapes. The common `{{ ds.meta_data.local_hostname }}` thus stays as it was written,
    /// for people and for the providers that replace it as text.
    fn block(&self, margin: &str) -> Option<Self> {
        let fits = |piece: &Piece| match piece {
            Piece::Literal(text) => !opens_tag(text) && !text.ends_with('{'),
            Piece::Name(_) | Piece::Verbatim(_) => true,
            Piece::Output(_) | Piece::Statement(_) => false,
        };
        let source = self.0.iter().all(fits).then(|| self.clone().into_source()).filter(|s| yaml::fits_block(s))?;
        let mut out = Self::literal(&format!("{}\n", yaml::block_header(&source)));
        let mut at_line_start = true;
        for piece in &self.0 {
            let lines = match piece {
                Piece::Literal(text) => text.split_inclusive('\n').map(|line| Piece::Literal(line.into())).collect(),
                // It stays one piece, and so as it is, however many blocks it comes to lie in.
                Piece::Verbatim(tag) => vec![Piece::Verbatim(tag.replace('\n', &format!("\n{margin}")))],
                name => vec![name.clone()],
            };
            for line in lines {
                if at_line_start && !matches!(&line, Piece::Literal(text) if text == "\n") {
                    out.push_syntax(margin);
                }
                at_line_start = matches!(&line, Piece::Literal(text) if text.ends_with('\n'));
                out.push(line);
            }
        }
        out.push_syntax(if at_line_start { "" } else { "\n" });
        Some(out)
    }
}

impl Scalar for Text {
    fn push_syntax(&mut self, syntax: &str) {
        self.push(Piece::Literal(syntax.to_owned()));
    }

    fn push_key(&mut self, key: &Self, margin: &str) {
        let mut written = String::new();
        if let Some(key) = key.inert() {
            written.push_key(&key, margin);
        } else {
            // The explicit form, since its length is not known yet.
            self.push_syntax("? ");
            self.append(key.yaml_quoted(None));
            written = format!("\n{margin}:");
        }
        self.push_syntax(&written);
    }

    fn push_value(&mut self, value: &Self, margin: &str) {
        if let Some(value) = value.inert() {
            let mut written = String::new();
            written.push_value(&value, margin);
            self.push_syntax(&written);
        } else if let Some(block) = value.block(margin) {
            self.append(block);
        } else {
            self.append(value.yaml_quoted(Some(margin)));
            self.push_syntax("\n");
        }
    }
}

fn opens_tag(text: &str) -> bool {
    ["{{", "{%", "{#"].iter().any(|opener| text.contains(opener))
}

/// Inside double quotes, writes as a YAML escape each brace that Jinja could take for the start of a tag.
fn hide_braces(escaped: &str) -> String {
    let mut out = String::with_capacity(escaped.len());
    let mut characters = escaped.chars().peekable();
    while let Some(c) = characters.next() {
        match (c, characters.peek()) {
            ('{', None | Some('{' | '%' | '#')) => out.push_str(r"\x7B"),
            _ => out.push(c),
        }
    }
    out
}

/// A Jinja string, using only the escapes that Jinja and YAML share.
pub fn string_literal(text: &str) -> String {
    format!("'{}'", text.chars().map(escape_in_literal).collect::<String>())
}

pub fn escape_in_literal(c: char) -> String {
    match c {
        '\'' | '"' => format!(r"\x{:02x}", u32::from(c)),
        c => yaml::escape(c.encode_utf8(&mut [0; 4]), None),
    }
}
