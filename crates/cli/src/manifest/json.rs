//! JSON, one value or several in a row. It is not quite YAML: its escapes and line breaks differ.

use std::collections::HashMap;
use std::rc::Rc;

use serde_json::{Deserializer, Value, value::RawValue};

use super::node::{Builder, Content, Key, Node};
use super::{Remark, scalar};

/// `None` if the text is not JSON.
pub fn parse(text: &str, builder: &mut Builder) -> Option<Result<Vec<Rc<Node>>, Remark>> {
    let json = text.trim_start_matches('\u{feff}');
    if !json.trim_start().starts_with(['{', '[']) {
        return None;
    }
    let values: Vec<&RawValue> = Deserializer::from_str(json).into_iter().collect::<Result<_, _>>().ok()?;
    let document = |raw: &RawValue| {
        Builder::check_depth(depth(raw.get()), offset(text, raw))?;
        node(text, raw, builder)
    };
    Some(values.into_iter().map(document).collect())
}

fn offset(text: &str, raw: &RawValue) -> usize {
    raw.get().as_ptr().addr() - text.as_ptr().addr()
}

/// Measured first, since `node` reads each level's text anew.
fn depth(json: &str) -> usize {
    let (mut current, mut deepest, mut in_string, mut escaped) = (0, 0, false, false);
    for byte in json.bytes() {
        match byte {
            _ if escaped => escaped = false,
            b'\\' => escaped = true,
            b'"' => in_string = !in_string,
            b'[' | b'{' if !in_string => current += 1,
            b']' | b'}' if !in_string => current -= 1,
            _ => {}
        }
        deepest = deepest.max(current);
    }
    deepest
}

fn node(text: &str, raw: &RawValue, builder: &mut Builder) -> Result<Rc<Node>, Remark> {
    let (json, start) = (raw.get(), offset(text, raw));
    let span = start..start + json.len();
    let invalid = |_| Remark::new(start, "invalid JSON: a number is out of range or an escape is not Unicode");
    if json.starts_with('{') {
        let fields: HashMap<String, &RawValue> = serde_json::from_str(json).map_err(invalid)?;
        let mut fields: Vec<_> = fields.into_iter().collect();
        fields.sort_by_key(|(_, raw)| offset(text, raw));
        let entry = |(name, raw)| Ok((Key::Name(name), offset(text, raw), node(text, raw, builder)?));
        let entries = fields.into_iter().map(entry).collect::<Result<_, _>>()?;
        builder.map(span, entries)
    } else if json.starts_with('[') {
        let items: Vec<&RawValue> = serde_json::from_str(json).map_err(invalid)?;
        let items = items.into_iter().map(|raw| node(text, raw, builder)).collect::<Result<_, _>>()?;
        builder.node(span, Content::List(items))
    } else {
        let value: Value = serde_json::from_str(json).map_err(invalid)?;
        let whole = value.as_f64().filter(|_| value.is_f64()).and_then(scalar::float);
        builder.node(span, Content::Scalar(whole.unwrap_or(value)))
    }
}
