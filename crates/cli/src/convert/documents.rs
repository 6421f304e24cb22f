//! Converts a file that is YAML as it stands.

use super::Conversion;
use super::rules::{self, GROUP_KEYS, KIND, NEW_CLASS_NAME, PATCH_KEYS, PATCHED_KIND};
use crate::manifest::{Manifest, Node};
use crate::pattern::{self, Pattern};
use crate::variables;

/// A `kind:` in YAML or JSON that is itself inside a string, where quotes and line breaks may be escaped.
static INNER_KIND: Pattern = Pattern::new(|| {
    pattern::compile(r#"(?:\b|\\n)kind[\\"']*\s*:[\s\\"']*(Kubeadm)(?:Config|ControlPlane)(?:Template)?\b"#)
});

pub fn convert(manifest: Manifest<'_>, conversion: &mut Conversion) {
    let mut walk = Walk { text: &manifest.source.text, conversion };
    for document in &manifest.documents {
        walk.visit(document, "");
    }
    conversion.warnings = manifest.warnings;
}

struct Walk<'a> {
    text: &'a str,
    conversion: &'a mut Conversion,
}

impl<'a> Walk<'a> {
    /// `parent` is the nearest key above `node`.
    fn visit(&mut self, node: &Node, parent: &str) {
        let earlier_edits = self.conversion.edits.len();
        if parent == "description" && node.text().is_some() {
            self.conversion.prose.push(node.span.clone());
        }
        self.convert_patch(node, parent);
        for item in node.items() {
            self.visit(item, parent);
        }
        for (key, value) in node.entries() {
            if rules::is_kind_key(key) {
                self.convert_kind(value, if key == "kind" { api_of(node) } else { None }, parent);
            }
            self.visit(value, key);
        }

        let changes = self.conversion.edits.len() > earlier_edits;
        if changes && node.text_of("kind") == Some("ClusterClass") && node.get("spec").is_some() {
            let name = node.get("metadata").and_then(|metadata| metadata.text_of("name")).unwrap_or_default();
            self.conversion.remarks.insert((node.span.start, format!("ClusterClass {name}: {NEW_CLASS_NAME}")));
        }
    }

    /// Of an object, a reference to one, or a selector.
    fn convert_kind(&mut self, field: &Node, api: Option<&str>, parent: &str) {
        let Some(text) = field.text() else { return };
        let Some(kind) = rules::their_kind(&variables::with_defaults(text).unwrap_or_default()) else {
            return self.conversion.edit_target(rules::target(parent, text), field.span.start, self.written(field));
        };
        if rules::is_reference(kind, api, parent) {
            self.conversion.remarks.extend(api.and_then(rules::version_remark).map(|it| (field.span.start, it)));
            self.edit_value(field);
        }
    }

    /// A ClusterClass's or kustomize's patch, whose text or value may hold a reference.
    fn convert_patch(&mut self, node: &Node, parent: &str) {
        if node.text_of("path").is_some_and(|path| path.ends_with("Ref/kind")) {
            node.get("value").into_iter().for_each(|value| self.edit_value(value));
        }
        if node.text().is_some() && PATCH_KEYS.contains(&parent) {
            for pattern in [&INNER_KIND, &PATCHED_KIND] {
                self.conversion.edit_captures(pattern, node.span.start, self.written(node));
            }
        }
    }

    /// The last match, since an anchor's name comes before the value.
    fn edit_value(&mut self, field: &Node) {
        let found = KIND.find_iter(self.written(field)).last().filter(|_| field.text().is_some());
        self.conversion.edits.extend(found.map(|kind| field.span.start + kind.start()));
    }

    fn written(&self, node: &Node) -> &'a str {
        self.text.get(node.span.clone()).unwrap_or_default()
    }
}

fn api_of(mapping: &Node) -> Option<&str> {
    GROUP_KEYS.iter().find_map(|key| mapping.text_of(key))
}
