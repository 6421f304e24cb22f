//! A template need not be YAML until its variables are filled in: `[${A}, ${B}]` is not. This hides from the parser
//! what it would trip on, and finds the way back.

use std::ops::Range;

use super::lines;
use crate::variables;

/// Characters of a private-use block stand in for ASCII ones.
const STAND_INS: u32 = 0xf700;
const GROWTH: usize = 2;

pub struct Masked {
    pub text: String,
    /// Where the stand-ins are in `text`.
    stand_ins: Vec<usize>,
}

impl Masked {
    pub fn unchanged(source: &str) -> Self {
        Self::new(source, [])
    }

    /// `None` if there is nothing to hide, or the source has stand-ins of its own.
    pub fn variables(source: &str) -> Option<Self> {
        let is_usable = variables::occur_in(source) && !source.chars().any(|c| original(c).is_some());
        is_usable.then(|| Self::new(source, variables::find(source)))
    }

    fn new(source: &str, hidden: impl IntoIterator<Item = Range<usize>>) -> Self {
        let (mut text, mut stand_ins, mut copied) = (String::new(), Vec::new(), 0);
        for range in hidden {
            text += &source[copied..range.start];
            for c in source[range.clone()].chars() {
                let is_syntax = "{}[],:#\"'".contains(c) && !text.ends_with('\\');
                let stand_in = char::from_u32(STAND_INS + u32::from(c)).filter(|_| is_syntax);
                stand_ins.extend(stand_in.map(|_| text.len()));
                text.push(stand_in.unwrap_or(c));
            }
            copied = range.end;
        }
        text += &source[copied..];
        // kubectl ends the last line too, which a block scalar there then keeps.
        if !text.ends_with(['\n', '\r']) {
            text.push('\n');
        }
        Self { text, stand_ins }
    }

    /// Makes a comment of the line at `offset` if it is only a variable, and says where that starts.
    pub fn skip_variable_line(&mut self, offset: usize) -> Option<usize> {
        let (start, line) = lines(&self.text).take_while(|(start, _)| *start <= offset).last()?;
        let written = self.restore(line.trim().to_owned());
        variables::find(&written).next().filter(|range| range.len() == written.len())?;
        let dollar = start + line.find('$')?;
        self.text.replace_range(dollar..=dollar, "#");
        Some(dollar)
    }

    pub fn source_offset(&self, offset: usize) -> usize {
        offset - GROWTH * self.stand_ins.partition_point(|at| *at < offset)
    }

    pub fn restore(&self, scalar: String) -> String {
        if self.stand_ins.is_empty() { scalar } else { scalar.chars().map(|c| original(c).unwrap_or(c)).collect() }
    }
}

fn original(c: char) -> Option<char> {
    char::from_u32(u32::from(c).checked_sub(STAND_INS)?).filter(char::is_ascii)
}
