//! Separates the Jinja in a user's string, which the node evaluates, from the text around it.
//!
//! cloud-init runs Jinja over the whole document and only then parses the YAML, so one bad tag loses the machine,
//! and a value from the node lands inside YAML syntax. Here each string is split into tags (`lexer`), each tag is
//! checked (`syntax`), blocks are paired (`blocks`), and what fails any step stays text. Comments, `raw` and
//! whitespace control are settled at once. What is left is a [`Text`], which can be written as YAML to any depth.

mod blocks;
mod lexer;
mod syntax;
#[cfg(test)]
mod tests;
mod text;
mod variables;
mod verbatim;

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use capstan_api::kubeadm::yaml::Node;
use capstan_budget::{Budget, Exceeded};
use serde_json::Value;

use lexer::{Item, Tag, Token};
use syntax::Kind;
pub use text::Text;
use text::{Piece, string_literal};

/// The top level of cloud-init's instance data, and Jinja's own globals and constants.
const KNOWN_NAMES: &str = "ds v1 availability_zone base64_encoded_keys cloud_id cloud_name distro distro_release \
    distro_version features instance_id kernel_release local_hostname machine merged_cfg merged_system_cfg platform \
    public_ssh_keys python_version region sensitive_keys subplatform sys_info system_platform variant \
    caller cycler dict joiner kwargs lipsum loop namespace range varargs not true false none True False None";

const NOT_JINJA: &str = "has text that looks like Jinja but is not valid; it is kept as it is";
const LIKE_GO: &str = "has text that looks like Jinja but is not valid; it reaches the node as it is. If the \
    infrastructure provider is to fill it in, set capstan.templatedByProvider";

/// Reads the strings of one document, in order.
pub struct Reader<'a> {
    budget: &'a Budget,
    /// Where the budget ran out. Nothing is read from there on.
    outcome: Result<()>,
    warnings: &'a mut Vec<String>,
    /// Every name that a statement has mentioned, and so may have set.
    mentioned: BTreeSet<String>,
    /// Every tag stays as it was written.
    pub keeps_tags: bool,
}

impl<'a> Reader<'a> {
    pub fn new(budget: &'a Budget, warnings: &'a mut Vec<String>) -> Self {
        Self { budget, outcome: Ok(()), warnings, mentioned: BTreeSet::new(), keeps_tags: false }
    }

    /// What has been read is of use only if this succeeds.
    pub fn finish(self) -> Result<()> {
        self.outcome
    }

    pub fn read(&mut self, field: &str, source: &str) -> Text {
        self.read_together(&[source], &|_| field.to_owned()).pop().unwrap_or_default()
    }

    /// A block may open in one of `sources` and close in a later one.
    pub fn read_list(&mut self, field: &str, sources: &[String]) -> Vec<Text> {
        let sources: Vec<_> = sources.iter().map(String::as_str).collect();
        self.read_together(&sources, &|index| format!("{field}[{index}]"))
    }

    pub fn read_json(&mut self, field: &str, value: &Value) -> Node<Text> {
        Node::from_json(value, field, &mut |field, source| self.read(field, source))
    }

    fn read_together(&mut self, sources: &[&str], field: &dyn Fn(usize) -> String) -> Vec<Text> {
        let read = match self.keeps_tags {
            true => sources.iter().map(|source| verbatim::read(source, self.budget)).collect(),
            false => self.read_jinja(sources, field),
        };
        read.unwrap_or_else(|exceeded| {
            if self.outcome.is_ok() {
                self.outcome = Err(exceeded).context(field(0));
            }
            vec![Text::default(); sources.len()]
        })
    }

    fn read_jinja(&mut self, sources: &[&str], field: &dyn Fn(usize) -> String) -> Result<Vec<Text>, Exceeded> {
        let mut items = lexer::split(sources, self.budget)?;
        blocks::reject_unpaired(&mut items);
        let strings = items.split_inclusive(|item| matches!(item.token, Token::End)).zip(sources).enumerate();
        Ok(strings.map(|(index, (items, source))| self.assemble(&field(index), source, items)).collect())
    }

    fn assemble(&mut self, field: &str, source: &str, items: &[Item]) -> Text {
        let mut out = Assembly::default();
        let mut first_invalid = None;
        let mut first_unknown = None;
        let is_stray = |item: &Item| matches!(item.token, Token::Invalid) && source[item.offset..].starts_with("{{");
        let among_go_actions = items.iter().any(is_stray);
        for item in items {
            match &item.token {
                Token::Text => out.pending.push_str(item.source),
                Token::Tag(tag) if !(self.is_go_keyword(tag) || among_go_actions && is_go_string(tag, item.source)) => {
                    let missing = tag.needs.iter().find(|name| !self.knows(name));
                    let unknown = missing.or(tag.root.as_ref().filter(|name| !self.knows(name)));
                    first_unknown = first_unknown.or(unknown.map(|_| item.offset));
                    self.mentioned.extend(tag.mentions.iter().cloned());
                    out.push(tag, item.source, missing.map(String::as_str));
                }
                Token::Invalid | Token::Tag(_) => {
                    first_invalid.get_or_insert(item.offset);
                    out.pending.push_str(item.source);
                }
                Token::End => out.flush(false),
            }
        }
        for (offset, problem) in [
            (first_invalid, if among_go_actions { LIKE_GO } else { NOT_JINJA }),
            (first_unknown, "reads a Jinja variable that cloud-init does not set; use {% raw %} if it is text"),
        ] {
            if let Some(before) = offset.and_then(|offset| source.get(..offset)) {
                self.warnings.push(format!("{field}, line {}, {problem}", before.matches('\n').count() + 1));
            }
        }
        out.text
    }

    fn knows(&self, name: &str) -> bool {
        self.mentioned.contains(name) || KNOWN_NAMES.split(' ').any(|known| known == name)
    }

    /// Jinja would take Go's `{{ end }}` for a variable.
    fn is_go_keyword(&self, tag: &Tag) -> bool {
        let is_keyword = matches!(tag.body.as_str(), "break" | "continue" | "else" | "end" | "println");
        tag.kind == Kind::Expression && is_keyword && !self.knows(&tag.body)
    }
}

/// Go's `{{"\n"}}` is valid Jinja too.
fn is_go_string(tag: &Tag, written: &str) -> bool {
    let inside = tag.body.strip_prefix('\'').and_then(|rest| rest.strip_suffix('\''));
    inside.is_some_and(|text| !text.contains('\'')) && written.trim_start_matches(['{', '-', ' ']).starts_with('"')
}

#[derive(Default)]
struct Assembly {
    text: Text,
    /// Text since the last tag, which that tag and the next may still trim.
    pending: String,
    trim_start: lexer::Trim,
    /// Blocks such as `filter` and `macro` work on their own output, so nothing inside one is escaped for YAML.
    /// Their source is gathered here, and their result is escaped as a whole.
    captured: String,
    capture_depth: usize,
    /// For each open block of this string, whether it captures.
    open: Vec<Capture>,
}

#[derive(Clone, Copy, PartialEq)]
enum Capture {
    No,
    Prints,
    Stores,
}

impl Assembly {
    fn flush(&mut self, trim_end: bool) {
        let pending = std::mem::take(&mut self.pending);
        let text = self.trim_start.apply(&pending);
        let text = if trim_end { text.trim_end_matches(lexer::is_space) } else { text };
        if self.capture_depth == 0 {
            self.text.push(Piece::Literal(text.to_owned()));
        } else if !text.is_empty() {
            self.captured.push_str(&format!("{{{{ {} }}}}", string_literal(text)));
        }
    }

    fn push(&mut self, tag: &Tag, written: &str, missing: Option<&str>) {
        self.flush(tag.trims_before);
        self.trim_start = tag.trims_after;
        let statement = format!("{{% {} %}}", tag.body);
        match tag.kind {
            Kind::Nothing => {}
            Kind::Expression => self.emit(expression(tag, written, missing)),
            Kind::Statement | Kind::Branch => self.emit(Piece::Statement(statement)),
            Kind::Open(capture) => {
                self.open.push(capture);
                self.capture_depth += usize::from(capture != Capture::No);
                self.emit(Piece::Statement(statement));
            }
            Kind::Close => {
                self.emit(Piece::Statement(statement));
                let capture = self.open.pop().unwrap_or(Capture::No);
                self.capture_depth -= usize::from(capture != Capture::No);
                if capture != Capture::No && self.capture_depth == 0 {
                    let block = std::mem::take(&mut self.captured);
                    self.emit(if capture == Capture::Prints { Piece::Output(block) } else { Piece::Statement(block) });
                }
            }
        }
    }

    fn emit(&mut self, piece: Piece) {
        if self.capture_depth == 0 { self.text.push(piece) } else { self.captured.push_str(&piece.inline()) }
    }
}

fn expression(tag: &Tag, written: &str, missing: Option<&str>) -> Piece {
    let source = format!("{{{{ {} }}}}", tag.body);
    match missing {
        // Were the name undefined, as in another tool's `{{ item.name }}`, cloud-init would drop the whole document.
        Some(name) => Piece::Output(format!(
            "{{% if {name} is defined %}}{source}{{% else %}}{{{{ {} }}}}{{% endif %}}",
            string_literal(written)
        )),
        None if syntax::is_machine_name(written) => Piece::Name(written.to_owned()),
        None => Piece::Output(source),
    }
}
