//! A template need not be YAML until its variables are filled in: `[${A}, ${B}]` is not. This hides from the parser
//! what it would trip on, and finds the way back.

use super::lines;
use crate::pattern::{self, Pattern};
use crate::variables;

/// What means something to YAML inside a variable, and what stands in for it. Unicode keeps the stand-ins for a
/// program's own use, so no text has them.
const STAND_INS: [(char, char); 10] = [
    ('{', '\u{fdd0}'),
    ('}', '\u{fdd1}'),
    ('[', '\u{fdd2}'),
    (']', '\u{fdd3}'),
    (',', '\u{fdd4}'),
    (':', '\u{fdd5}'),
    ('#', '\u{fdd6}'),
    ('"', '\u{fdd7}'),
    ('\'', '\u{fdd8}'),
    ('-', DASH),
];
const DASH: char = '\u{fdd9}';
/// How many bytes longer a stand-in is than what it hides.
const GROWTH: usize = 2;
const VARIABLE: &str = "$\u{fdd0}";
const VARIABLE_AS_COMMENT: &str = "#\u{fdd0}";

/// The start of a line that holds a mapping's key or a list's item.
static ENTRY: Pattern = Pattern::new(|| pattern::compile(r"^[ -]*?(?<entry>[^\s#-][^#]*?:(?:\s|$)|-\s[^:]*$)"));
static LONE_DASH: Pattern = Pattern::new(|| pattern::compile(r"[\[ ](-)[,\]}]"));

pub struct Masked {
    pub text: String,
    /// Where in `text` a variable on a line of its own has become a comment.
    pub commented: Vec<usize>,
    /// Where the stand-ins are in `text`.
    stand_ins: Vec<usize>,
}

impl Masked {
    pub fn new(source: &str) -> Self {
        let mut masked = Self { text: String::new(), commented: Vec::new(), stand_ins: Vec::new() };
        let mut copied = 0;
        for range in variables::find(source) {
            masked.push_text(&source[copied..range.start]);
            copied = range.end;
            masked.push_variable(&source[range]);
        }
        masked.push_text(&source[copied..]);
        // kubectl ends the last line too, which a block scalar there then keeps.
        if !masked.text.ends_with(['\n', '\r']) {
            masked.text.push('\n');
        }
        if !masked.stand_ins.is_empty() {
            masked.comment_variable_lines();
        }
        masked
    }

    pub fn source_offset(&self, offset: usize) -> usize {
        offset - GROWTH * self.stand_ins.partition_point(|at| *at < offset)
    }

    pub fn restore(&self, scalar: &str) -> String {
        if self.stand_ins.is_empty() {
            return scalar.to_owned();
        }
        let original = |c| STAND_INS.iter().find(|(_, stand_in)| *stand_in == c).map_or(c, |(original, _)| *original);
        scalar.replace(VARIABLE_AS_COMMENT, VARIABLE).chars().map(original).collect()
    }

    /// To kubectl the dash in `[apply, -f, -]` is text, although YAML 1.2 forbids it.
    fn push_text(&mut self, text: &str) {
        let mut copied = 0;
        for dash in LONE_DASH.captures_iter(text).filter_map(|found| found.get(1)) {
            self.text += &text[copied..dash.start()];
            self.stand_ins.push(self.text.len());
            self.text.push(DASH);
            copied = dash.end();
        }
        self.text += &text[copied..];
    }

    fn push_variable(&mut self, variable: &str) {
        // An odd quote ends the string that the `${` is in, so this only looks like a variable.
        if ['"', '\''].iter().any(|quote| variable.matches(*quote).count() % 2 == 1) {
            return self.text.push_str(variable);
        }
        for (index, c) in variable.char_indices() {
            let (before, rest) = variable.split_at(index);
            let is_doubled = c == '\'' && (before.ends_with('\'') || rest.starts_with("''"));
            let is_escaped = is_doubled || before.ends_with('\\');
            match STAND_INS.iter().find(|(original, _)| *original == c && !is_escaped) {
                Some((_, stand_in)) => {
                    self.stand_ins.push(self.text.len());
                    self.text.push(*stand_in);
                }
                None => self.text.push(c),
            }
        }
    }

    /// A variable beside keys or items stands for more of them. One that is indented further is a value.
    fn comment_variable_lines(&mut self) {
        let indent = |line: &str| line.len() - line.trim_start().len();
        let mut written = lines(&self.text).filter(|(_, line)| !line.trim().is_empty()).peekable();
        let mut last_entry_column = None;
        while let Some((start, line)) = written.next() {
            if !self.is_one_variable(line.trim()) {
                last_entry_column = entry_column(line).or(last_entry_column);
                continue;
            }
            let follows_entry = last_entry_column.is_some_and(|column| indent(line) <= column);
            let next = written.peek().map_or("", |(_, next)| next);
            let precedes_entry = entry_column(next).is_some() && indent(next) >= indent(line);
            if follows_entry || precedes_entry {
                self.commented.push(start + indent(line));
            }
        }
        drop(written);
        for dollar in &self.commented {
            self.text.replace_range(*dollar..=*dollar, "#");
        }
    }

    fn is_one_variable(&self, masked: &str) -> bool {
        if !masked.starts_with(VARIABLE) {
            return false;
        }
        let written = self.restore(masked);
        variables::find(&written).next().is_some_and(|range| range.len() == written.len())
    }
}

fn entry_column(line: &str) -> Option<usize> {
    Some(ENTRY.captures(line)?.name("entry")?.start())
}
