//! Reads files of Kubernetes objects as kubectl does, and remembers where each value was written.

mod mask;
mod node;
mod scalar;
#[cfg(test)]
mod tests;
mod yaml;

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::rc::Rc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};
use serde_json::Value;

use self::node::Builder;
pub use self::node::{Content, Node};

const MAX_BYTES: u64 = 8 << 20;

pub struct Manifest {
    name: String,
    /// With its byte-order mark, if the file has one.
    pub text: String,
    encoding: &'static Encoding,
    pub documents: Vec<Rc<Node>>,
    /// What kubectl would accept, but the author may not expect. Each names its line.
    pub warnings: Vec<String>,
    line_starts: Vec<usize>,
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

impl Manifest {
    /// `-` is standard input.
    pub fn read(path: &Path) -> Result<Self> {
        let is_stdin = path == Path::new("-");
        let name = if is_stdin { "standard input".to_owned() } else { path.display().to_string() };
        let mut bytes = Vec::new();
        let mut read = |source: &mut dyn Read| source.take(MAX_BYTES + 1).read_to_end(&mut bytes);
        let outcome =
            if is_stdin { read(&mut io::stdin()) } else { File::open(path).and_then(|mut file| read(&mut file)) };
        outcome.with_context(|| format!("cannot read {name}"))?;
        Self::parse(name, &bytes)
    }

    fn parse(name: String, bytes: &[u8]) -> Result<Self> {
        ensure!(bytes.len() as u64 <= MAX_BYTES, "{name} is larger than the limit of {} MiB", MAX_BYTES >> 20);
        let encoding = Encoding::for_bom(bytes).map_or(UTF_8, |(encoding, _)| encoding);
        let (text, is_damaged) = encoding.decode_without_bom_handling(bytes);
        let text = text.into_owned();
        let line_starts = lines(&text).map(|(start, _)| start).collect();
        let mut manifest = Self { name, text, encoding, documents: Vec::new(), warnings: Vec::new(), line_starts };
        if is_damaged {
            let place = manifest.place(manifest.text.find(char::REPLACEMENT_CHARACTER).unwrap_or_default());
            bail!("{place} is not {}; save the file as UTF-8", encoding.name());
        }

        let mut builder = Builder::default();
        let documents = yaml::parse(&manifest.text, &mut builder);
        let describe = |remark: Remark| format!("{}: {}", manifest.place(remark.offset), remark.message);
        let documents = documents.map_err(|remark| anyhow!(describe(remark)))?;
        manifest.warnings = builder.warnings.into_iter().map(describe).collect();
        manifest.documents = documents;
        Ok(manifest)
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// `text` in the encoding that the file has.
    pub fn encode(&self, text: &str) -> Vec<u8> {
        if self.encoding == UTF_16LE {
            text.encode_utf16().flat_map(u16::to_le_bytes).collect()
        } else if self.encoding == UTF_16BE {
            text.encode_utf16().flat_map(u16::to_be_bytes).collect()
        } else {
            text.into()
        }
    }

    /// The file and line of an offset into the text.
    pub fn place(&self, offset: usize) -> String {
        format!("{}, line {}", self.name, self.line_starts.partition_point(|start| *start <= offset).max(1))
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

        let (mut value, place) = (node.to_value(), self.place(node.span.start));
        if value.is_null() || node.text().is_some_and(crate::variables::occur_in) {
            return Ok(());
        }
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
fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let ending = if text.contains('\n') { '\n' } else { '\r' };
    text.split_inclusive(ending).scan(0, |next, line| Some((std::mem::replace(next, *next + line.len()), line)))
}
