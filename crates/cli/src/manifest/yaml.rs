//! YAML, of which JSON is a part.

use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;

use granit_parser::{
    ErrorKind, Event, Marker, Options, Parser, ScalarStyle, ScanError, Span, StrInput, StructureStyle,
};
use serde_json::Value;

use super::mask::Masked;
use super::node::{Builder, Content, Key, Node};
use super::{Remark, lines, scalar};

pub fn parse(text: &str, builder: &mut Builder) -> Result<Vec<Rc<Node>>, Remark> {
    if let Some(offset) = text.find(|c: char| c < ' ' && !"\t\n\r".contains(c)) {
        return Err(Remark::new(offset, "YAML may not hold a control character; save the file as UTF-8 text"));
    }
    let mut documents = Vec::new();
    for piece in pieces(text) {
        let masked = Masked::new(&text[piece.clone()]);
        documents.extend(Reader::new(&masked, piece, builder).documents()?);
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

fn parser(text: &str) -> Parser<'_, StrInput<'_>> {
    let mut options = Options::default();
    options.set_emit_comments(false);
    // kubectl lets a quoted scalar or a flow collection go on at any indentation.
    options.strict_indentation = false;
    options.emit_unresolved_aliases = true;
    Parser::new_from_str_with_options(text, options)
}

struct Reader<'a> {
    parser: Parser<'a, StrInput<'a>>,
    /// Where in the masked text the parser began, and how far its events have come.
    parsed: Range<usize>,
    masked: &'a Masked,
    piece: Range<usize>,
    builder: &'a mut Builder,
    anchors: HashMap<usize, Rc<Node>>,
    /// The variables made comments that no event has passed yet.
    commented: &'a [usize],
}

impl<'a> Reader<'a> {
    fn new(masked: &'a Masked, piece: Range<usize>, builder: &'a mut Builder) -> Self {
        let parser = parser(&masked.text);
        Self { parser, parsed: 0..0, masked, piece, builder, anchors: HashMap::new(), commented: &masked.commented }
    }

    fn documents(mut self) -> Result<Vec<Rc<Node>>, Remark> {
        let mut documents = Vec::new();
        loop {
            let (event, span) = self.next()?;
            match event {
                Event::StreamEnd => return Ok(documents),
                Event::StreamStart | Event::DocumentStart(..) | Event::DocumentEnd => {}
                Event::MappingStart(StructureStyle::Flow, ..) | Event::SequenceStart(StructureStyle::Flow, ..) => {
                    documents.push(self.node(event, span, 0)?);
                    // JSON values follow each other with no `---`, so what comes next is a stream of its own.
                    self.parsed.start = self.parsed.end;
                    self.parser = parser(&self.masked.text[self.parsed.start..]);
                }
                _ => documents.push(self.node(event, span, 0)?),
            }
        }
    }

    /// The next event, and where it is in the file.
    fn next(&mut self) -> Result<(Event<'a>, Range<usize>), Remark> {
        let ended = (Event::StreamEnd, Span::default());
        let (event, span) = self.parser.next().unwrap_or(Ok(ended)).map_err(|error| self.syntax_error(&error))?;
        let start = self.index(span.start);
        self.parsed.end = self.index(span.end);
        while let Some(variable) = self.commented.first().copied().filter(|variable| *variable < self.parsed.end) {
            self.commented = &self.commented[1..];
            let is_in_scalar = matches!(event, Event::Scalar(..)) && variable >= start;
            if !is_in_scalar {
                let message = "a variable stands for whole lines here; what it holds is not read";
                self.builder.warn(self.offset(variable), message);
            }
        }
        Ok((event, self.offset(start)..self.offset(self.parsed.end)))
    }

    /// Where a marker is in the masked text.
    fn index(&self, marker: Marker) -> usize {
        self.parsed.start + marker.byte_offset().unwrap_or_default()
    }

    /// Where a place in the masked text is in the file.
    fn offset(&self, index: usize) -> usize {
        (self.piece.start + self.masked.source_offset(index)).min(self.piece.end)
    }

    fn syntax_error(&self, error: &ScanError) -> Remark {
        let index = self.index(*error.marker());
        let offset = self.offset(index);
        if matches!(error.kind(), ErrorKind::RecursionLimitExceeded) {
            return Builder::too_deep(offset);
        }
        // No editor shows the difference.
        let (before, after) = self.masked.text.split_at_checked(index).unwrap_or_default();
        if before.rsplit('\n').take(2).chain(after.lines().take(1)).any(|line| line.contains('\u{a0}')) {
            return Remark::new(offset, "this line or the one before has a no-break space (U+00A0); use a plain one");
        }
        Remark::new(offset, format!("invalid YAML: {}", error.info()))
    }

    fn node(&mut self, event: Event, span: Range<usize>, depth: usize) -> Result<Rc<Node>, Remark> {
        let start = span.start;
        Builder::check_depth(depth, start)?;
        let anchor = event.anchor_id();
        let node = match event {
            Event::Alias(anchor) => {
                let unfinished = || Remark::new(start, "an alias may not be inside the value that it names");
                self.builder.alias(self.anchors.get(&anchor).ok_or_else(unfinished)?, start)?
            }
            Event::UnresolvedAlias(name) => {
                return Err(Remark::new(start, format!("*{name} names no earlier anchor in this document")));
            }
            Event::Scalar(text, style, _, tag) => {
                let value = scalar::resolve(self.masked.restore(&text), style == ScalarStyle::Plain, tag.as_deref());
                self.builder.node(span, Content::Scalar(value))?
            }
            Event::SequenceStart(..) => self.list(start, depth)?,
            Event::MappingStart(..) => self.map(start, depth)?,
            _ => return Err(Remark::new(start, "invalid YAML: expected a value")),
        };
        self.anchors.extend(anchor.map(|anchor| (anchor, node.clone())));
        Ok(node)
    }

    fn list(&mut self, start: usize, depth: usize) -> Result<Rc<Node>, Remark> {
        let mut items = Vec::new();
        loop {
            let (event, span) = self.next()?;
            if event == Event::SequenceEnd {
                return self.builder.node(start..span.end, Content::List(items));
            }
            items.push(self.node(event, span, depth + 1)?);
        }
    }

    fn map(&mut self, start: usize, depth: usize) -> Result<Rc<Node>, Remark> {
        let mut entries = Vec::new();
        loop {
            let (event, span) = self.next()?;
            if event == Event::MappingEnd {
                return self.builder.map(start..span.end, entries);
            }
            let offset = span.start;
            let is_plain = matches!(event, Event::Scalar(_, ScalarStyle::Plain, ..));
            let key = match &self.node(event, span, depth + 1)?.content {
                Content::Scalar(Value::String(name)) if is_plain && name == "<<" => Key::Merge,
                Content::Scalar(Value::String(name)) => Key::Name(name.clone()),
                Content::Scalar(other) => Key::Name(other.to_string()),
                _ => return Err(Remark::new(offset, "a key must be text; put a value that starts with {{ in quotes")),
            };
            let (event, span) = self.next()?;
            entries.push((key, offset, self.node(event, span, depth + 1)?));
        }
    }
}
