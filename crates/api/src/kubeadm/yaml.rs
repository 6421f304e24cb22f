//! Writes YAML that means the same in versions 1.1 and 1.2.
//!
//! kubeadm and cloud-init read 1.1, where `off`, `1_000` and `1000:10` are not strings. serde_yaml writes 1.2 and
//! gives no say over quoting, which user data also needs in order to keep Jinja intact.

use std::fmt::Write;

use serde_json::Value;

pub fn to_yaml(value: &Value) -> String {
    Node::from_json(value, "", &mut |_, text| text.to_owned()).to_yaml()
}

/// A document whose strings are of type `T`.
#[derive(Clone, Debug)]
pub enum Node<T> {
    /// A number, a boolean or null, as it is written.
    Literal(String),
    Text(T),
    List(Vec<Node<T>>),
    Map(Vec<(T, Node<T>)>),
}

/// A kind of string that can be written as YAML, giving a string of the same kind.
pub trait Scalar: Default {
    fn push_syntax(&mut self, syntax: &str);
    /// Writes a key and its colon. `margin` is the indentation of the map.
    fn push_key(&mut self, key: &Self, margin: &str);
    /// Writes a value and ends its last line. `margin` is the indentation of any further lines.
    fn push_value(&mut self, value: &Self, margin: &str);
}

impl<T: Scalar> Node<T> {
    /// `read` is given each key and string with its path, which starts with `path`.
    pub fn from_json(value: &Value, path: &str, read: &mut dyn FnMut(&str, &str) -> T) -> Self {
        match value {
            Value::String(text) => Self::Text(read(path, text)),
            Value::Array(items) => {
                let item = |(index, item)| Self::from_json(item, &format!("{path}[{index}]"), read);
                Self::List(items.iter().enumerate().map(item).collect())
            }
            Value::Object(fields) => {
                let field = |(key, value): (&String, _)| {
                    (read(path, key), Self::from_json(value, &format!("{path}.{key}"), read))
                };
                Self::Map(fields.iter().map(field).collect())
            }
            literal => Self::Literal(literal.to_string()),
        }
    }

    pub fn to_yaml(&self) -> T {
        let mut out = T::default();
        self.write(&mut out, "");
        out
    }

    /// The first line is already indented.
    pub fn write(&self, out: &mut T, margin: &str) {
        let inner = format!("{margin}  ");
        match self {
            Self::Literal(literal) => out.push_syntax(&format!("{literal}\n")),
            Self::Text(text) => out.push_value(text, margin),
            Self::List(items) if items.is_empty() => out.push_syntax("[]\n"),
            Self::Map(fields) if fields.is_empty() => out.push_syntax("{}\n"),
            Self::List(items) => {
                for (index, item) in items.iter().enumerate() {
                    out.push_syntax(&format!("{}- ", if index == 0 { "" } else { margin }));
                    item.write(out, &inner);
                }
            }
            Self::Map(fields) => {
                for (index, (key, value)) in fields.iter().enumerate() {
                    out.push_syntax(if index == 0 { "" } else { margin });
                    out.push_key(key, margin);
                    let (separator, value_margin) = match value {
                        Self::List(items) if !items.is_empty() => (format!("\n{margin}"), margin),
                        Self::Map(fields) if !fields.is_empty() => (format!("\n{inner}"), inner.as_str()),
                        _ => (" ".to_owned(), inner.as_str()),
                    };
                    out.push_syntax(&separator);
                    value.write(out, value_margin);
                }
            }
        }
    }
}

impl Scalar for String {
    fn push_syntax(&mut self, syntax: &str) {
        self.push_str(syntax);
    }

    fn push_key(&mut self, key: &Self, margin: &str) {
        let key = if is_plain(key) { key.clone() } else { format!("\"{}\"", escape(key, None)) };
        // Parsers look only 1024 characters ahead for a colon.
        self.push_str(&if key.len() > 1000 { format!("? {key}\n{margin}:") } else { format!("{key}:") });
    }

    fn push_value(&mut self, value: &Self, margin: &str) {
        if is_plain(value) {
            self.push_str(value);
        } else if value.contains('\n') && fits_block(value) {
            self.push_str(&block_header(value));
            self.push_str(&indent(value.strip_suffix('\n').unwrap_or(value), margin));
        } else {
            self.push_str(&format!("\"{}\"", escape(value, Some(margin))));
        }
        self.push('\n');
    }
}

fn is_plain(text: &str) -> bool {
    const WORDS: [&str; 9] = ["y", "n", "yes", "no", "on", "off", "true", "false", "null"];
    let starts_as_text = match text.chars().next() {
        // No number or date has a slash or two dots; addresses do.
        Some('0'..='9') => text.contains('/') || text.matches('.').count() > 1,
        Some(first) => first.is_ascii_alphabetic() || matches!(first, '/' | '$'),
        None => false,
    };
    starts_as_text
        && text.chars().all(|c| matches!(c, ' '..='~'))
        && !text.ends_with([' ', ':'])
        && !text.contains(": ")
        && !text.contains(" #")
        && !WORDS.iter().any(|word| text.eq_ignore_ascii_case(word))
}

/// Whether every parser takes the character as it is. PyYAML before 5.1 takes none above U+FFFF.
fn is_printable(c: char) -> bool {
    matches!(c, ' '..='~' | '\u{a0}'..='\u{fffd}') && !matches!(c, '\u{2028}' | '\u{2029}' | '\u{feff}')
}

/// Whether a literal block can hold `text`. It has no escapes, and needs a line that is not blank.
pub fn fits_block(text: &str) -> bool {
    text.chars().all(|c| is_printable(c) || matches!(c, '\n' | '\t')) && !text.trim().is_empty()
}

/// What comes before the first character of `text` in a literal block, but for the indentation.
pub fn block_header(text: &str) -> String {
    let indentation = if text.starts_with([' ', '\t', '\n']) { "2" } else { "" };
    let chomping = match text.strip_suffix('\n') {
        None => "-",
        Some(rest) if rest.ends_with('\n') => "+",
        Some(_) => "",
    };
    format!("|{indentation}{chomping}")
}

/// Starts a new line, indented unless it is empty, for each line of `text`.
fn indent(text: &str, margin: &str) -> String {
    text.split('\n').flat_map(|line| ["\n", if line.is_empty() { "" } else { margin }, line]).collect()
}

/// The inside of a double-quoted string. With a `margin`, it goes on to a new line wherever `text` does.
pub fn escape(text: &str, margin: Option<&str>) -> String {
    let mut out = String::with_capacity(text.len());
    let mut characters = text.chars().peekable();
    while let Some(c) = characters.next() {
        let _ = match (c, margin, characters.peek()) {
            ('\n', Some(margin), Some(' ')) => write!(out, "\\n\\\n{margin}\\"),
            ('\n', Some(margin), Some(_)) => write!(out, "\\n\\\n{margin}"),
            ('\n', ..) => write!(out, "\\n"),
            ('\r', ..) => write!(out, "\\r"),
            ('\t', ..) => write!(out, "\\t"),
            ('"' | '\\', ..) => write!(out, "\\{c}"),
            _ if is_printable(c) => write!(out, "{c}"),
            (..='\u{ffff}', ..) => write!(out, "\\u{:04X}", u32::from(c)),
            _ => write!(out, "\\U{:08X}", u32::from(c)),
        };
    }
    out
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn quotes_what_yaml_1_1_reads_as_another_type() {
        for text in ["yes", "Off", "n", "1_000", "1000:10", "2024-01-01", "=", "<<", "~", "", "0640", "1e3", "*"] {
            assert_eq!(to_yaml(&json!([text])), format!("- \"{text}\"\n"));
        }
    }

    #[test]
    fn fuzz_yaml_writer() {
        let texts =
            capstan_fuzz::text(&["a", "yes", "1e3", "  deep\nshallow\n", "a: b #c", "- [x]", "? &a *b !c |", "<<"]);
        capstan_fuzz::check(capstan_fuzz::json(texts), |value| {
            let document = json!({"value": value});
            assert_eq!(serde_yaml::from_str::<Value>(&to_yaml(&document)).unwrap(), document);
        });
    }

    #[test]
    fn reads_back_as_it_was() {
        let texts =
            ["  deep\nshallow", "a\n", "a\n\n", "\n", "\ta\n b", "a\r\n b\r\n", "a: b #c", "\0\u{85}🙂", "a\n "];
        let long_key = "k".repeat(2000);
        let value = json!({"list": texts, "maps": texts.map(|t| json!({t: t})), long_key: [[1, null], [], {}]});
        assert_eq!(serde_yaml::from_str::<Value>(&to_yaml(&value)).unwrap(), value);
    }
}
