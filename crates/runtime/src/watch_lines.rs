//! A watch is a stream of JSON values. kube reads one value a line, and some API servers indent theirs over many.

use bytes::Bytes;

/// Puts each JSON value of a stream on a line of its own, wherever the chunks are cut.
#[derive(Default)]
pub struct WatchLines {
    depth: usize,
    in_string: bool,
    escaped: bool,
}

impl WatchLines {
    pub fn reflow(&mut self, chunk: &[u8]) -> Bytes {
        let mut lines = Vec::with_capacity(chunk.len() + 1);
        // JSON has a bare line break only between tokens, so dropping one changes no value.
        for &byte in chunk.iter().filter(|byte| !b"\r\n".contains(byte)) {
            lines.push(byte);
            match byte {
                _ if self.escaped => self.escaped = false,
                b'\\' if self.in_string => self.escaped = true,
                b'"' => self.in_string = !self.in_string,
                b'{' if !self.in_string => self.depth += 1,
                b'}' if !self.in_string => {
                    self.depth = self.depth.saturating_sub(1);
                    if self.depth == 0 {
                        lines.push(b'\n');
                    }
                }
                _ => {}
            }
        }
        lines.into()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::WatchLines;

    #[test]
    fn each_event_gets_one_line_however_it_is_indented_and_cut() {
        let events = [json!({"object": {"note": "a \"}\" and\na \\", "list": [{}, {}]}}), json!({"é": "{"}), json!({})];
        let stream = format!("{:#}{}\n{:#}\r\n", events[0], events[1], events[2]);
        for size in 1..=stream.len() {
            let mut lines = WatchLines::default();
            let output: Vec<u8> = stream.as_bytes().chunks(size).flat_map(|chunk| lines.reflow(chunk)).collect();
            let output = String::from_utf8(output).unwrap();
            let read: Vec<Value> = output.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
            assert_eq!(read, events, "in chunks of {size}");
        }
    }
}
