//! Converts a file that is YAML only once Helm, Terraform or the like has run, by its lines and their indentation.

use std::ops::Range;

use super::Conversion;
use super::rules::{self, GROUP_KEYS, KIND, NEW_CLASS_NAME, PATCH_KEYS, PATCHED_KIND};
use crate::manifest::lines;
use crate::pattern::{self, Pattern};

const OPENERS: [&str; 4] = ["{{", "{%", "%{", "${"];

/// The start of a line that has a key, in YAML, JSON or Terraform's language.
static ENTRY: Pattern = Pattern::new(|| {
    pattern::compile(r#"^\u{feff}?\s*(?<dashes>(?:-\s+)*)(?<start>["']?)(?<key>[\w./-]+)["']?\s*[:=](?:\s|$)"#)
});
static BLOCK_HEADER: Pattern = Pattern::new(|| pattern::compile(r"^[|>][-+0-9]*\s*$"));
/// A mapping that is written on one line, with its key if it has one, and that holds no other.
static FLOW: Pattern = Pattern::new(|| {
    pattern::compile(
        r#"(?:(?<key>[\w./-]+)["']?\s*[:=]\s*\[?\s*)?\{(?<inside>[^{}](?:[^{}]|\$\{[^{}]*\}|\{\{[^{}]*\}\})*)\}"#,
    )
});
static FLOW_ENTRY: Pattern =
    Pattern::new(|| pattern::compile(r#"(?:^|,)\s*["']?(?<key>\w+)["']?\s*[:=]\s*(?<value>[^,]*)"#));
static ACTION: Pattern = Pattern::new(|| pattern::compile(r"\{\{.*?\}\}|\{%.*?%\}|[$%]\{[^}]*\}"));
/// In such an action, a string is a comment, a key or a template's name.
static NAMES_NO_KIND: Pattern =
    Pattern::new(|| pattern::compile(r"/\*|[\s({](?:block|define|dig|get|hasKey|include|index|template)\s"));
static QUOTED_KIND: Pattern =
    Pattern::new(|| pattern::compile(r#"["'`](Kubeadm)(?:Config|ControlPlane)(?:Template)?["'`]"#));
/// A chart's helper that is nothing but a kind.
static DEFINED_KIND: Pattern = Pattern::new(|| {
    pattern::compile(r"\{\{-?\s*define\s[^}]*\}\}\s*(Kubeadm)(?:Config|ControlPlane)(?:Template)?\s*\{\{")
});

pub fn is_template(text: &str) -> bool {
    OPENERS.iter().any(|opener| text.contains(opener))
}

pub fn convert(text: &str, conversion: &mut Conversion) {
    let mut scan = Scan { text, conversion, open: Vec::new(), block: None };
    for (start, line) in lines(text) {
        scan.line(start, line.trim_end());
    }
    scan.close_from(0);
    for pattern in [&PATCHED_KIND, &DEFINED_KIND] {
        conversion.edit_captures(pattern, 0, text);
    }
}

/// A mapping, as far as it has been read. Its group may follow its kind, so nothing is decided until it ends.
#[derive(Default)]
struct Mapping<'a> {
    column: usize,
    parent: &'a str,
    last_key: &'a str,
    /// Each branch of a condition may give its own.
    apis: Vec<&'a str>,
    /// The keys that name a kind, with where their values are.
    kinds: Vec<(&'a str, Range<usize>)>,
    earlier_edits: usize,
}

struct Scan<'a> {
    text: &'a str,
    conversion: &'a mut Conversion,
    open: Vec<Mapping<'a>>,
    /// While the lines are a string's: the column of its key, and that key.
    block: Option<(usize, &'a str)>,
}

impl<'a> Scan<'a> {
    fn line(&mut self, start: usize, line: &'a str) {
        let content = line.trim_start();
        if content.is_empty() || content.starts_with('#') {
            return;
        }
        for action in ACTION.find_iter(line).filter(|action| !NAMES_NO_KIND.is_match(action.as_str())) {
            self.conversion.edit_captures(&QUOTED_KIND, start + action.start(), action.as_str());
        }
        // An action stands at any column.
        if OPENERS.iter().any(|opener| content.starts_with(opener)) {
            return;
        }
        let indent = line.len() - content.len();
        match self.block {
            Some((column, "description")) if indent > column => self.conversion.prose.push(start..start + line.len()),
            Some((column, _)) if indent > column => {}
            _ => {
                self.block = None;
                self.structure(start, line.split(" #").next().unwrap_or(line));
            }
        }
    }

    fn structure(&mut self, start: usize, line: &'a str) {
        if line.starts_with("---") {
            self.close_from(0);
        }
        if let Some(entry) = ENTRY.captures(line)
            && let Some(key_start) = entry.name("start")
            && let Some(key) = entry.name("key")
        {
            let value = entry.get_match().end();
            let is_item = !entry["dashes"].is_empty();
            self.entry(key_start.start(), is_item, key.as_str(), start + value..start + line.len());
        } else if line.trim_start().starts_with(['}', '{']) {
            // In JSON and Terraform, the items of a list have no dash.
            self.close_from(line.len() - line.trim_start().len() + 1);
        }
        for flow in FLOW.captures_iter(line) {
            let above = self.open.last().map_or("", |mapping| mapping.last_key);
            let parent = flow.name("key").map_or(above, |key| key.as_str());
            flow.name("inside").into_iter().for_each(|it| self.flow(parent, start + it.start(), it.as_str()));
        }
    }

    fn entry(&mut self, column: usize, is_item: bool, key: &'a str, value: Range<usize>) {
        self.close_from(if is_item { column } else { column + 1 });
        if self.open.last().is_none_or(|mapping| mapping.column < column) {
            let parent = self.open.last().map_or("", |mapping| mapping.last_key);
            let earlier_edits = self.conversion.edits.len();
            self.open.push(Mapping { column, parent, earlier_edits, ..Mapping::default() });
        }
        if BLOCK_HEADER.is_match(self.text[value.clone()].trim()) && !PATCH_KEYS.contains(&key) {
            self.block = Some((column, key));
        }
        if key == "description" {
            self.conversion.prose.push(value.clone());
        }
        if let Some(mapping) = self.open.last_mut() {
            mapping.add(key, value, self.text);
        }
    }

    fn flow(&mut self, parent: &'a str, start: usize, inside: &'a str) {
        let mut mapping = Mapping { parent, earlier_edits: self.conversion.edits.len(), ..Mapping::default() };
        for entry in FLOW_ENTRY.captures_iter(inside) {
            if let Some((key, value)) = entry.name("key").zip(entry.name("value")) {
                mapping.add(key.as_str(), start + value.start()..start + value.end(), self.text);
            }
        }
        self.decide(&mapping);
    }

    /// Ends the mappings at this column and to its right.
    fn close_from(&mut self, column: usize) {
        while let Some(mapping) = self.open.pop_if(|mapping| mapping.column >= column) {
            self.decide(&mapping);
        }
    }

    fn decide(&mut self, mapping: &Mapping<'a>) {
        for (key, value) in &mapping.kinds {
            let written = &self.text[value.clone()];
            let apis = if *key == "kind" { mapping.apis.as_slice() } else { &[] };
            for word in KIND.find_iter(written) {
                let Some(kind) = rules::their_kind(word.as_str()) else { continue };
                let is_groupless = apis.is_empty() && rules::is_reference(kind, None, mapping.parent);
                if is_groupless || apis.iter().any(|api| rules::is_reference(kind, Some(api), mapping.parent)) {
                    self.conversion.edits.insert(value.start + word.start());
                    let remarks = apis.iter().filter_map(|api| rules::version_remark(api));
                    self.conversion.remarks.extend(remarks.map(|remark| (value.start, remark)));
                }
            }
            if !KIND.is_match(written) {
                self.conversion.edit_target(rules::target(mapping.parent, bare(written)), value.start, written);
            }
            if bare(written) == "ClusterClass" && self.conversion.edits.len() > mapping.earlier_edits {
                self.conversion.remarks.insert((value.start, format!("ClusterClass: {NEW_CLASS_NAME}")));
            }
        }
    }
}

impl<'a> Mapping<'a> {
    fn add(&mut self, key: &'a str, value: Range<usize>, text: &'a str) {
        self.last_key = key;
        if GROUP_KEYS.contains(&key) {
            self.apis.push(bare(&text[value]));
        } else if rules::is_kind_key(key) {
            self.kinds.push((key, value));
        }
    }
}

fn bare(value: &str) -> &str {
    value.trim().trim_end_matches(',').trim_matches(['"', '\''])
}
