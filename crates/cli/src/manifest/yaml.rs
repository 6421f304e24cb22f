//! YAML, through a port of libyaml, from which kubectl's parser descends too.

use std::collections::HashMap;
use std::ops::Range;
use std::panic::{self, AssertUnwindSafe};
use std::rc::Rc;

use libyaml_safer::{Event, EventData, Mark, Parser, ScalarStyle};
use serde_json::Value;

use super::mask::Masked;
use super::node::{Builder, Content, Key, Node};
use super::{Remark, lines, scalar};

/// Each costs another pass over its document.
const MAX_VARIABLE_LINES: usize = 20;

pub fn parse(text: &str, builder: &mut Builder) -> Result<Vec<Rc<Node>>, Remark> {
    if let Some(offset) = text.find(|c: char| c.is_control() && !"\t\n\r\u{85}".contains(c)) {
        return Err(Remark::new(offset, "YAML may not hold a control character"));
    }
    let mut documents = Vec::new();
    for piece in pieces(text) {
        documents.extend(parse_piece(text, piece, builder)?);
    }
    Ok(documents)
}

/// Splits before each `---`, and around each byte-order mark, which joining files leaves in the middle.
fn pieces(text: &str) -> Vec<Range<usize>> {
    let (mut pieces, mut start, mut follows_directive) = (Vec::new(), 0, false);
    for (offset, line) in lines(text) {
        let content = line.trim_start_matches('\u{feff}');
        let is_marker =
            content.strip_prefix("---").is_some_and(|rest| rest.chars().next().is_none_or(char::is_whitespace));
        let is_directive = content.starts_with("%YAML") || content.starts_with("%TAG");
        if content.len() < line.len() || ((is_marker || is_directive) && !follows_directive) {
            pieces.push(start..offset);
            start = offset + line.len() - content.len();
        }
        follows_directive = is_directive || (follows_directive && !is_marker);
    }
    pieces.push(start..text.len());
    pieces
}

fn parse_piece(text: &str, piece: Range<usize>, builder: &mut Builder) -> Result<Vec<Rc<Node>>, Remark> {
    let source = &text[piece.clone()];
    let (total, warnings) = (builder.total, builder.warnings.len());
    let (mut masked, mut is_masked, mut skipped) = (Masked::unchanged(source), false, Vec::new());
    loop {
        let error = match read(&masked, &piece, builder) {
            Ok(documents) => {
                let message = "a variable stands for whole lines here; what it holds is not read";
                builder.warnings.extend(skipped.into_iter().map(|offset| Remark::new(offset, message)));
                return Ok(documents);
            }
            Err(Failure::Other(remark)) => return Err(remark),
            Err(Failure::Syntax(error)) => error,
        };
        builder.total = total;
        builder.warnings.truncate(warnings);

        if !std::mem::replace(&mut is_masked, true)
            && let Some(with_variables) = Masked::variables(source)
        {
            masked = with_variables;
            continue;
        }
        let mut marks = [error.context_mark(), error.problem_mark()].into_iter().flatten();
        match marks.find_map(|mark| masked.skip_variable_line(mark.index as usize)) {
            Some(offset) if skipped.len() < MAX_VARIABLE_LINES => {
                skipped.push(piece.start + masked.source_offset(offset))
            }
            _ => return Err(syntax_error(&error, &masked, &piece)),
        }
    }
}

fn syntax_error(error: &libyaml_safer::Error, masked: &Masked, piece: &Range<usize>) -> Remark {
    // A key that lacks its colon, or a quote that is never closed, is noticed only further on.
    let began_earlier =
        matches!(error.context(), Some("while scanning a simple key" | "while scanning a quoted scalar"));
    let mark = if began_earlier { error.context_mark() } else { error.problem_mark() };
    let index = mark.map_or(0, |mark| mark.index as usize);
    let (before, after) = masked.text.split_at_checked(index).unwrap_or_default();
    let last_two_lines = || before.rsplit('\n').take(2);
    let problem = if after.starts_with('\t') {
        "found a tab; indent with spaces".to_owned()
    } else if after.starts_with("```") {
        "found a Markdown fence; remove it".to_owned()
    } else if last_two_lines().chain(after.lines().take(1)).any(|line| line.contains('\u{a0}')) {
        "this line or the one before has a no-break space (U+00A0); use a plain one".to_owned()
    } else if lines(before).any(|(_, line)| line.trim_start().starts_with("//"))
        && masked.text.trim_end().ends_with('}')
    {
        "JSON may not have // comments".to_owned()
    } else {
        format!("{} {}", error.problem(), error.context().unwrap_or_default())
    };
    let offset = (piece.start + masked.source_offset(index)).min(piece.end);
    Remark::new(offset, format!("invalid YAML: {problem}").trim_end())
}

enum Failure {
    Syntax(libyaml_safer::Error),
    Other(Remark),
}

impl From<Remark> for Failure {
    fn from(remark: Remark) -> Self {
        Self::Other(remark)
    }
}

fn read(masked: &Masked, piece: &Range<usize>, builder: &mut Builder) -> Result<Vec<Rc<Node>>, Failure> {
    let mut parser = Parser::new();
    parser.set_input(masked.text.as_bytes());
    let mut reader = Reader { parser, masked, piece, builder, anchors: HashMap::new() };

    // The parser panics on a few malformed inputs, such as `[!tag, a]`.
    let hook = panic::take_hook();
    panic::set_hook(Box::new(|_| {}));
    let outcome = panic::catch_unwind(AssertUnwindSafe(|| reader.documents()));
    panic::set_hook(hook);
    outcome.unwrap_or_else(|_| Err(Remark::new(piece.start, "invalid YAML in the document that starts here").into()))
}

struct Reader<'a> {
    parser: Parser<&'a [u8]>,
    masked: &'a Masked,
    piece: &'a Range<usize>,
    builder: &'a mut Builder,
    anchors: HashMap<String, Rc<Node>>,
}

impl Reader<'_> {
    fn next(&mut self) -> Result<Event, Failure> {
        self.parser.parse().map_err(Failure::Syntax)
    }

    fn offset(&self, mark: Mark) -> usize {
        (self.piece.start + self.masked.source_offset(mark.index as usize)).min(self.piece.end)
    }

    fn documents(&mut self) -> Result<Vec<Rc<Node>>, Failure> {
        let mut documents = Vec::new();
        loop {
            match self.next()?.data {
                EventData::StreamEnd => return Ok(documents),
                EventData::DocumentStart { .. } => {
                    let root = self.next()?;
                    documents.push(self.node(root, 0)?);
                }
                _ => {}
            }
        }
    }

    fn node(&mut self, event: Event, depth: usize) -> Result<Rc<Node>, Failure> {
        let start = self.offset(event.start_mark);
        Builder::check_depth(depth, start)?;
        let (anchor, node) = match event.data {
            EventData::Alias { anchor } => {
                let unknown = || Remark::new(start, format!("*{anchor} names no earlier anchor in this document"));
                (None, self.builder.alias(self.anchors.get(&anchor).ok_or_else(unknown)?, start)?)
            }
            EventData::Scalar { anchor, tag, value, style, .. } => {
                let value = scalar::resolve(self.masked.restore(value), style == ScalarStyle::Plain, tag.as_deref());
                (anchor, self.builder.node(start..self.offset(event.end_mark), Content::Scalar(value))?)
            }
            EventData::SequenceStart { anchor, .. } => (anchor, self.list(start, depth)?),
            EventData::MappingStart { anchor, .. } => (anchor, self.map(start, depth)?),
            _ => return Err(Remark::new(start, "invalid YAML: expected a value").into()),
        };
        self.anchors.extend(anchor.map(|anchor| (anchor, node.clone())));
        Ok(node)
    }

    fn list(&mut self, start: usize, depth: usize) -> Result<Rc<Node>, Failure> {
        let mut items = Vec::new();
        loop {
            let event = self.next()?;
            if matches!(event.data, EventData::SequenceEnd) {
                return Ok(self.builder.node(start..self.offset(event.end_mark), Content::List(items))?);
            }
            items.push(self.node(event, depth + 1)?);
        }
    }

    fn map(&mut self, start: usize, depth: usize) -> Result<Rc<Node>, Failure> {
        let mut entries = Vec::new();
        loop {
            let event = self.next()?;
            if matches!(event.data, EventData::MappingEnd) {
                return Ok(self.builder.map(start..self.offset(event.end_mark), entries)?);
            }
            let offset = self.offset(event.start_mark);
            let is_plain = matches!(event.data, EventData::Scalar { style: ScalarStyle::Plain, .. });
            let key = match &self.node(event, depth + 1)?.content {
                Content::Scalar(Value::String(name)) if is_plain && name == "<<" => Key::Merge,
                Content::Scalar(Value::String(name)) => Key::Name(name.clone()),
                Content::Scalar(other) => Key::Name(other.to_string()),
                _ => {
                    return Err(
                        Remark::new(offset, "a key must be text; put a value that starts with {{ in quotes").into()
                    );
                }
            };
            let value = self.next()?;
            entries.push((key, offset, self.node(value, depth + 1)?));
        }
    }
}
