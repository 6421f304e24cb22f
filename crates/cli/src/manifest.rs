//! Reads files of Kubernetes objects as kubectl does, and remembers where each value was written.

mod index;
mod mask;
mod node;
mod scalar;
mod secret;
mod source;
#[cfg(test)]
mod tests;
mod yaml;

use std::rc::Rc;

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::Value;

pub use self::index::Index;
use self::node::Builder;
pub use self::node::{Content, Node};
pub use self::source::Source;

const ENCRYPTED: &str = "is encrypted with SOPS; decrypt it first, as with `sops decrypt`";

pub struct Manifest<'a> {
    pub source: &'a Source,
    pub documents: Vec<Rc<Node>>,
    /// What kubectl would accept, but the author may not expect. Each names its line.
    pub warnings: Vec<String>,
}

/// Something to say about the text at an offset.
#[derive(Debug)]
struct Remark {
    offset: usize,
    message: String,
}

impl Remark {
    fn new(offset: usize, message: impl Into<String>) -> Self {
        Self { offset, message: message.into() }
    }
}

#[derive(Clone, Debug)]
pub struct Object {
    pub value: Value,
    /// The file and line.
    pub place: String,
}

impl Object {
    /// The string at a JSON pointer, unless it is empty.
    pub fn text(&self, pointer: &str) -> Option<&str> {
        self.value.pointer(pointer)?.as_str().filter(|text| !text.is_empty())
    }

    pub fn api_version(&self) -> &str {
        self.text("/apiVersion").unwrap_or_default()
    }

    pub fn kind(&self) -> &str {
        self.text("/kind").unwrap_or_default()
    }

    pub fn name(&self) -> &str {
        self.text("/metadata/name").or(self.text("/metadata/generateName")).unwrap_or_default()
    }

    pub fn namespace(&self) -> Option<&str> {
        self.text("/metadata/namespace")
    }

    /// Whether it is of this kind of Cluster API's own.
    pub fn is_core(&self, kind: &str) -> bool {
        self.kind() == kind && capstan_api::meta::group_of(self.api_version()) == capstan_api::contract::CORE_GROUP
    }

    pub fn require_decrypted(&self) -> Result<()> {
        ensure!(self.text("/sops/mac").is_none(), "{} {} {ENCRYPTED}", self.kind(), self.name());
        Ok(())
    }
}

impl std::fmt::Display for Object {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let title = format!("{} {}", self.kind(), self.name());
        match title.trim() {
            "" => f.write_str(&self.place),
            title => write!(f, "{}: {title}", self.place),
        }
    }
}

/// Prints what the parser has to warn of.
pub fn objects_of(source: &Source) -> Result<Vec<Object>> {
    let manifest = Manifest::of(source)?;
    manifest.warnings.iter().for_each(crate::output::warn);
    manifest.objects()
}

impl<'a> Manifest<'a> {
    pub fn of(source: &'a Source) -> Result<Self> {
        let mut builder = Builder::default();
        let describe = |remark: Remark| format!("{}: {}", source.place(remark.offset), remark.message);
        let documents = yaml::parse(&source.text, &mut builder).map_err(|remark| anyhow!(describe(remark)))?;
        Ok(Self { source, documents, warnings: builder.warnings.into_iter().map(describe).collect() })
    }

    /// Every object, with lists opened and empty documents left out.
    pub fn objects(&self) -> Result<Vec<Object>> {
        let mut objects = Vec::new();
        for document in &self.documents {
            self.collect(document, None, &mut objects)?;
        }
        Ok(objects)
    }

    fn collect(&self, node: &Node, list: Option<&Node>, objects: &mut Vec<Object>) -> Result<()> {
        let is_list = node.text_of("kind").is_some_and(|kind| kind.ends_with("List"));
        let list_items = node.get("items").filter(|_| is_list).map(|items| items.items());
        if let Some(items) = list_items.or(matches!(node.content, Content::List(_)).then(|| node.items())) {
            return items.iter().try_for_each(|item| self.collect(item, Some(node), objects));
        }

        let (mut value, place) = (node.to_value(), self.source.place(node.span.start));
        if value.is_null() || node.text().is_some_and(crate::variables::occur_in) {
            return Ok(());
        }
        // With even its kind hidden, nobody can tell whether it matters.
        ensure!(!node.text_of("kind").is_some_and(|kind| kind.starts_with("ENC[")), "{place}: the object {ENCRYPTED}");
        let fields = value.as_object_mut().with_context(|| format!("{place}: expected an object with a kind"))?;
        // The API server leaves the type out of a typed list's items.
        for (key, suffix) in [("apiVersion", ""), ("kind", "List")] {
            if let Some(inherited) = list.and_then(|list| list.text_of(key)?.strip_suffix(suffix)) {
                fields.entry(key).or_insert(inherited.into());
            }
        }
        objects.push(Object { value, place });
        Ok(())
    }
}

/// The value that a piece of YAML stands for.
pub fn parse_value(text: &str) -> Option<Value> {
    let documents = yaml::parse(text, &mut Builder::default()).ok()?;
    Some(documents.first().map_or(Value::Null, |document| document.to_value()))
}

/// Each line, with its ending, and where it starts.
pub fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let ending = if text.contains('\n') { '\n' } else { '\r' };
    text.split_inclusive(ending).scan(0, |next, line| Some((std::mem::replace(next, *next + line.len()), line)))
}
