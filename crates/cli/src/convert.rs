//! `capstan convert`: changes the names of kinds where they are written, and no other byte.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::Result;

use crate::kinds::{Kind, VERSIONS};
use crate::manifest::{Manifest, Node};
use crate::pattern::{self, Pattern};
use crate::{output, variables};

const THEIRS: &str = "Kubeadm";
const OURS: &str = "Capstan";

static KIND: Pattern = Pattern::new(|| pattern::compile(r"\bKubeadm(Config|ControlPlane)(Template)?(List)?\b"));
/// A `kind:` in YAML or JSON that is itself inside a string, where quotes and line breaks may be escaped.
static INNER_KIND: Pattern = Pattern::new(|| {
    pattern::compile(r#"(?:\b|\\n)kind[\\"']*\s*:[\s\\"']*(Kubeadm)(?:Config|ControlPlane)(?:Template)?\b"#)
});
/// A kind, or its resource as RBAC rules and kubectl name it.
static MENTION: Pattern = Pattern::new(|| {
    pattern::compile(r"\b(Kubeadm(Config|ControlPlane)(Template)?|kubeadm(config|controlplane)(template)?s)\b")
});

#[derive(clap::Args)]
pub struct Arguments {
    /// A YAML or JSON file, or - for standard input. The result goes to standard output
    file: PathBuf,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let manifest = Manifest::read(&arguments.file)?;
    let mut conversion =
        Conversion { source: &manifest.text, edits: BTreeSet::new(), remarks: BTreeSet::new(), mentions: Vec::new() };
    for document in &manifest.documents {
        conversion.visit(document, "");
    }
    conversion.report_mentions();

    manifest.warnings.iter().for_each(output::warn);
    for (offset, remark) in &conversion.remarks {
        output::warn(format_args!("{}: {remark}", manifest.place(*offset)));
    }
    if conversion.edits.is_empty() {
        output::warn(format_args!("{}: there is no Kubeadm kind to convert", manifest.name()));
    }

    // The two words have one length, so no edit moves another.
    let mut text = manifest.text.clone();
    for offset in &conversion.edits {
        text.replace_range(*offset..offset + THEIRS.len(), OURS);
    }
    output::print(manifest.encode(&text))
}

struct Conversion<'a> {
    source: &'a str,
    /// Where a [`THEIRS`] starts that is to change.
    edits: BTreeSet<usize>,
    remarks: BTreeSet<(usize, String)>,
    /// Strings that name one of upstream's kinds.
    mentions: Vec<&'a Node>,
}

impl<'a> Conversion<'a> {
    /// `key` is the nearest key above `node`. Returns whether anything in `node` changes.
    fn visit(&mut self, node: &'a Node, key: &str) -> bool {
        if key != "description" && node.text().is_some_and(|text| MENTION.is_match(text)) {
            self.mentions.push(node);
        }
        let mut changes = self.convert_kind(node, key) | self.convert_patch(node, key);
        for item in node.items() {
            changes |= self.visit(item, key);
        }
        for (key, value) in node.entries() {
            changes |= self.visit(value, key);
        }

        if changes && node.text_of("kind") == Some("ClusterClass") && node.get("spec").is_some() {
            let name = node.get("metadata").and_then(|metadata| metadata.text_of("name")).unwrap_or_default();
            let remark = format!(
                "ClusterClass {name}: a class that is in use needs a new name, since Cluster API does not let its \
                 control plane change kind"
            );
            self.remarks.insert((node.span.start, remark));
        }
        changes
    }

    /// An object, a reference to one, or a selector.
    fn convert_kind(&mut self, node: &Node, key: &str) -> bool {
        let Some((field, written)) = node.get("kind").and_then(|field| Some((field, field.text()?))) else {
            return false;
        };
        let name = variables::with_defaults(written).unwrap_or_default();
        let name = name.strip_suffix("List").unwrap_or(&name);
        let Some(kind) = Kind::named(name).filter(|_| name.starts_with(THEIRS)) else { return false };

        match ["apiVersion", "apiGroup", "group"].iter().find_map(|key| node.text_of(key)) {
            Some(api) => {
                let (group, version) = api.split_once('/').unwrap_or((api, ""));
                if group != kind.group && !variables::occur_in(group) {
                    return false;
                }
                if !version.is_empty() && !VERSIONS.contains(&version) && !variables::occur_in(version) {
                    let remark =
                        format!("Capstan serves only v1beta2 and v1beta1; move this {name} from {version} first");
                    self.remarks.insert((field.span.start, remark));
                }
            }
            // Without a group, only its place tells a reference from, say, a label called `kind`.
            None if key.is_empty() || key.ends_with("Ref") || ["ref", "target"].contains(&key) => {}
            None => return false,
        }
        self.edit_value(field)
    }

    /// A ClusterClass's or kustomize's patch, whose text or value may hold a reference.
    fn convert_patch(&mut self, node: &Node, key: &str) -> bool {
        if node.text_of("path").is_some_and(|path| path.ends_with("Ref/kind")) {
            return node.get("value").is_some_and(|value| self.edit_value(value));
        }
        if node.text().is_none() || !["patch", "patchesStrategicMerge", "template"].contains(&key) {
            return false;
        }
        let kinds = INNER_KIND.captures_iter(self.written(node)).filter_map(|captures| captures.get(1));
        let offsets: Vec<_> = kinds.map(|kind| node.span.start + kind.start()).collect();
        self.edits.extend(&offsets);
        !offsets.is_empty()
    }

    /// The last match, since an anchor's name comes before the value.
    fn edit_value(&mut self, field: &Node) -> bool {
        let found = KIND.find_iter(self.written(field)).last().filter(|_| field.text().is_some());
        self.edits.extend(found.map(|kind| field.span.start + kind.start()));
        found.is_some()
    }

    fn written(&self, node: &Node) -> &'a str {
        self.source.get(node.span.clone()).unwrap_or_default()
    }

    fn report_mentions(&mut self) {
        for node in &self.mentions {
            let name = node
                .text()
                .and_then(|text| MENTION.find(text))
                .filter(|_| self.edits.range(node.span.clone()).next().is_none());
            if let Some(name) = name {
                let line = self.written(node).find(name.as_str()).unwrap_or_default();
                let remark = format!("{} is left as it is; change it if it means the converted objects", name.as_str());
                self.remarks.insert((node.span.start + line, remark));
            }
        }
    }
}
