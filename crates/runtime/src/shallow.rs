//! Reads JSON of any depth. serde_json gives up on a whole list, or review, for one part that is too deep.

use std::cell::Cell;
use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

/// With the two levels of a list around it, this is all that serde_json will enter.
pub const MOST_DEPTH: usize = 124;

pub struct Shallow {
    pub value: Value,
    /// Whether a part that was too deep has been replaced by null.
    pub is_cut: bool,
}

/// Leaves out what is at the path `without`.
pub fn read<'de, D: Deserializer<'de>>(deserializer: D, without: &[&str]) -> Result<Shallow, D::Error> {
    let is_cut = Cell::new(false);
    let value = Reader { depth: 0, without, is_cut: &is_cut }.deserialize(deserializer)?;
    Ok(Shallow { value, is_cut: is_cut.get() })
}

#[derive(Clone, Copy)]
struct Reader<'a> {
    depth: usize,
    without: &'a [&'a str],
    is_cut: &'a Cell<bool>,
}

impl<'a> Reader<'a> {
    fn inner(self, without: &'a [&'a str]) -> Self {
        Self { depth: self.depth + 1, without, ..self }
    }

    fn cut(self) -> Value {
        self.is_cut.set(true);
        Value::Null
    }
}

impl<'de> DeserializeSeed<'de> for Reader<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        deserializer.deserialize_any(self)
    }
}

macro_rules! scalars {
    ($($visit:ident($type:ty)),*) => {$(
        fn $visit<E>(self, value: $type) -> Result<Value, E> {
            Ok(value.into())
        }
    )*};
}

impl<'de> Visitor<'de> for Reader<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    scalars!(visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64), visit_str(&str));

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        if self.depth == MOST_DEPTH {
            return IgnoredAny.visit_seq(items).map(|_| self.cut());
        }
        let mut kept = Vec::new();
        while let Some(item) = items.next_element_seed(self.inner(&[]))? {
            kept.push(item);
        }
        Ok(Value::Array(kept))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Value, A::Error> {
        if self.depth == MOST_DEPTH {
            return IgnoredAny.visit_map(fields).map(|_| self.cut());
        }
        let mut kept = Map::new();
        while let Some(key) = fields.next_key::<String>()? {
            let value = match self.without {
                [last] if *last == key => {
                    fields.next_value::<IgnoredAny>()?;
                    continue;
                }
                [first, rest @ ..] if *first == key => fields.next_value_seed(self.inner(rest))?,
                _ => fields.next_value_seed(self.inner(&[]))?,
            };
            kept.insert(key, value);
        }
        Ok(Value::Object(kept))
    }
}
