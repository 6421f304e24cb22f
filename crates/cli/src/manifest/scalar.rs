//! What a YAML scalar means to kubectl, which follows YAML 1.1 except for times and base-60 numbers.

use base64::{Engine, prelude::BASE64_STANDARD};
use granit_parser::Tag;
use serde_json::Value;

pub fn resolve(text: String, is_plain: bool, tag: Option<&Tag>) -> Value {
    let infers = match tag.map(|tag| tag.suffix_in_namespace("tag:yaml.org,2002:")).as_ref().map(Option::as_deref) {
        None => is_plain,
        Some(Some("bool" | "float" | "int" | "null")) => true,
        Some(Some("binary")) => {
            let bytes = BASE64_STANDARD.decode(text.split_whitespace().collect::<String>());
            return bytes.map_or(text, |bytes| String::from_utf8_lossy(&bytes).into_owned()).into();
        }
        Some(_) => false,
    };
    infers.then(|| infer(&text)).flatten().unwrap_or(Value::String(text))
}

fn infer(text: &str) -> Option<Value> {
    match text {
        "" | "~" | "null" | "Null" | "NULL" => Some(Value::Null),
        "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" | "true" | "True" | "TRUE" => Some(true.into()),
        "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" | "false" | "False" | "FALSE" => Some(false.into()),
        _ if text.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c)) => {
            let digits = text.replace('_', "");
            integer(&digits).map(Value::from).or_else(|| digits.parse().ok().and_then(float))
        }
        _ => None,
    }
}

fn integer(text: &str) -> Option<i64> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text).to_ascii_lowercase();
    let prefixes = [("0x", 16), ("0o", 8), ("0b", 2), ("0", 8), ("", 10)];
    let (digits, radix) =
        prefixes.into_iter().find_map(|(prefix, radix)| Some((unsigned.strip_prefix(prefix)?, radix)))?;
    let magnitude = i64::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with(['+', '-']))?;
    Some(if text.starts_with('-') { -magnitude } else { magnitude })
}

/// JSON does not tell `1.0` from `1`, so an integer field takes both.
fn float(number: f64) -> Option<Value> {
    let is_whole = number.fract() == 0.0 && number.abs() < 9e15;
    number.is_finite().then(|| if is_whole { (number as i64).into() } else { number.into() })
}
