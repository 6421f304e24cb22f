//! The tree that a file is read into, and the limits on its size.

use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;

use serde_json::Value;

use super::Remark;

const MAX_DEPTH: usize = 100;
const MAX_VALUES: usize = 250_000;
const MAX_WARNINGS: usize = 100;
const MAX_TEXT: usize = 32 << 20;

/// An alias is the very node that it names.
#[derive(Debug)]
pub struct Node {
    /// Where it is in the manifest's text, with any quotes.
    pub span: Range<usize>,
    pub content: Content,
    size: Size,
    height: usize,
}

#[derive(Debug)]
pub enum Content {
    Scalar(Value),
    List(Vec<Rc<Node>>),
    /// With merge keys applied.
    Map(Vec<(String, Rc<Node>)>),
}

impl Node {
    pub fn text(&self) -> Option<&str> {
        let Content::Scalar(value) = &self.content else { return None };
        value.as_str()
    }

    pub fn items(&self) -> &[Rc<Node>] {
        if let Content::List(items) = &self.content { items } else { &[] }
    }

    pub fn entries(&self) -> &[(String, Rc<Node>)] {
        if let Content::Map(entries) = &self.content { entries } else { &[] }
    }

    pub fn get(&self, key: &str) -> Option<&Node> {
        self.entries().iter().find(|(name, _)| name == key).map(|(_, node)| &**node)
    }

    pub fn text_of(&self, key: &str) -> Option<&str> {
        self.get(key)?.text()
    }

    pub fn to_value(&self) -> Value {
        match &self.content {
            Content::Scalar(value) => value.clone(),
            Content::List(items) => items.iter().map(|item| item.to_value()).collect(),
            Content::Map(entries) => entries.iter().map(|(key, node)| (key.clone(), node.to_value())).collect(),
        }
    }
}

/// How much something comes to once aliases are expanded.
#[derive(Clone, Copy, Debug, Default)]
struct Size {
    values: usize,
    text: usize,
}

impl Size {
    fn plus(self, other: Self) -> Self {
        Self { values: self.values + other.values, text: self.text + other.text }
    }
}

pub enum Key {
    Name(String),
    Merge,
}

/// Makes the nodes of one file, and stops as soon as it passes a limit.
#[derive(Default)]
pub(super) struct Builder {
    total: Size,
    pub warnings: Vec<Remark>,
}

type Built = Result<Rc<Node>, Remark>;

impl Builder {
    pub fn check_depth(depth: usize, offset: usize) -> Result<(), Remark> {
        if depth > MAX_DEPTH {
            return Err(Self::too_deep(offset));
        }
        Ok(())
    }

    pub fn too_deep(offset: usize) -> Remark {
        Remark::new(offset, format!("nesting is deeper than the limit of {MAX_DEPTH} levels"))
    }

    pub fn warn(&mut self, offset: usize, message: impl Into<String>) {
        if self.warnings.len() < MAX_WARNINGS {
            self.warnings.push(Remark::new(offset, message));
        }
    }

    pub fn alias(&mut self, node: &Rc<Node>, offset: usize) -> Built {
        self.count(node.size, offset)?;
        Ok(node.clone())
    }

    pub fn node(&mut self, span: Range<usize>, content: Content) -> Built {
        let mut node = Node { span, content, size: Size::default(), height: 0 };
        let keys: usize = node.entries().iter().map(|(key, _)| key.len()).sum();
        let own = Size { values: 1, text: keys + node.text().map_or(0, str::len) };
        self.count(own, node.span.start)?;

        let children = node.items().iter().chain(node.entries().iter().map(|(_, child)| child));
        let size = children.clone().fold(own, |size, child| size.plus(child.size));
        node.height = children.map(|child| child.height + 1).max().unwrap_or(0);
        node.size = size;
        Self::check_depth(node.height, node.span.start)?;
        Ok(Rc::new(node))
    }

    /// As in kubectl, a later entry replaces an earlier one, even if the later one comes from a merge.
    pub fn map(&mut self, span: Range<usize>, written: Vec<(Key, usize, Rc<Node>)>) -> Built {
        let mut entries: Vec<(String, Rc<Node>)> = Vec::new();
        let mut seen: HashMap<String, (usize, bool)> = HashMap::new();
        for (key, offset, node) in written {
            let (added, is_explicit) = match key {
                Key::Name(name) => (vec![(name, node)], true),
                Key::Merge => (merged(&node, offset)?, false),
            };
            for (name, node) in added {
                let (index, was_explicit) = seen.entry(name.clone()).or_insert((entries.len(), false));
                if std::mem::replace(was_explicit, is_explicit) {
                    self.warn(offset, format!("{name} is set twice; as in kubectl, the value from this line wins"));
                }
                match entries.get_mut(*index) {
                    Some(entry) => entry.1 = node,
                    None => entries.push((name, node)),
                }
            }
        }
        self.node(span, Content::Map(entries))
    }

    fn count(&mut self, size: Size, offset: usize) -> Result<(), Remark> {
        self.total = self.total.plus(size);
        if self.total.values > MAX_VALUES || self.total.text > MAX_TEXT {
            let limit = format!("{MAX_VALUES} values or {} MiB of text", MAX_TEXT >> 20);
            return Err(Remark::new(offset, format!("with aliases expanded, the file is over the limit of {limit}")));
        }
        Ok(())
    }
}

/// Of several merged mappings, the first wins.
fn merged(node: &Rc<Node>, offset: usize) -> Result<Vec<(String, Rc<Node>)>, Remark> {
    let sources = if matches!(node.content, Content::List(_)) { node.items() } else { std::slice::from_ref(node) };
    if !sources.iter().all(|source| matches!(source.content, Content::Map(_))) {
        return Err(Remark::new(offset, "<< takes a mapping or a list of mappings"));
    }
    Ok(sources.iter().rev().flat_map(|source| source.entries().iter().cloned()).collect())
}
