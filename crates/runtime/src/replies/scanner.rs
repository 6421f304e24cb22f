//! Follows the structure of JSON as it streams past, without parsing it.

use bytes::Bytes;

use crate::limits::{Breach, Limits};

#[derive(Default)]
pub struct Scanner {
    depth: usize,
    in_string: bool,
    escaped: bool,
    values: usize,
}

impl Scanner {
    pub fn count_values(&mut self, chunk: &[u8], most: usize) -> Result<(), Breach> {
        for &byte in chunk {
            self.step(byte);
        }
        if self.values > most { Err(Breach::Values(most)) } else { Ok(()) }
    }

    /// Whether this byte ends an outermost object.
    fn step(&mut self, byte: u8) -> bool {
        match byte {
            _ if self.escaped => self.escaped = false,
            b'"' => self.in_string = !self.in_string,
            _ if self.in_string => self.escaped = byte == b'\\',
            b',' | b'[' => self.values += 1,
            b'{' => {
                self.values += 1;
                self.depth += 1;
            }
            b'}' => {
                self.depth = self.depth.saturating_sub(1);
                return self.depth == 0;
            }
            _ => {}
        }
        false
    }
}

/// A watch is a stream of JSON objects. kube reads one a line, and some API servers indent theirs over many.
pub struct WatchLines {
    limits: Limits,
    event: Scanner,
    length: usize,
}

impl WatchLines {
    pub fn new(limits: Limits) -> Self {
        Self { limits, event: Scanner::default(), length: 0 }
    }

    /// Puts each object on a line of its own, wherever the chunks are cut.
    pub fn reflow(&mut self, chunk: &[u8]) -> Result<Bytes, Breach> {
        let mut lines = Vec::with_capacity(chunk.len() + 1);
        for &byte in chunk {
            // JSON has a bare line break only between tokens, so dropping one changes no value.
            if matches!(byte, b'\r' | b'\n') {
                continue;
            }
            lines.push(byte);
            self.length += 1;
            if self.event.step(byte) {
                self.check()?;
                lines.push(b'\n');
                *self = Self::new(self.limits);
            }
        }
        self.check()?;
        Ok(lines.into())
    }

    fn check(&self) -> Result<(), Breach> {
        match self.limits.values {
            _ if self.length > self.limits.bytes => Err(Breach::Bytes(self.limits.bytes)),
            Some(most) if self.event.values > most => Err(Breach::Values(most)),
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::limits::WORKLOAD;

    #[test]
    fn fuzz_watch_lines() {
        let texts = capstan_fuzz::text(&["a \"}\" and\na \\", "{é"]);
        capstan_fuzz::check((capstan_fuzz::json(texts), 1..50_usize), |(object, chunk_size)| {
            let event = json!({"object": object});
            let stream = format!("{event:#}{event}\n{event:#}\r\n");
            let mut lines = WatchLines::new(WORKLOAD);
            let output = stream.as_bytes().chunks(chunk_size).flat_map(|chunk| lines.reflow(chunk).unwrap());
            let output = String::from_utf8(output.collect()).unwrap();
            let read: Vec<Value> = output.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
            assert_eq!(read, vec![event; 3]);
        });
    }

    #[test]
    fn the_limits_are_each_events_and_not_the_streams() {
        let mut lines = WatchLines::new(Limits { bytes: 10, ..WORKLOAD });
        assert!(lines.reflow(&br#"{"a": 1}"#.repeat(100)).is_ok());
        assert_eq!(lines.reflow(br#"{"a": "endless"#), Err(Breach::Bytes(10)));
    }
}
