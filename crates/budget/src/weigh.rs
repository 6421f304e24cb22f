//! Charges a budget for a document without building it.

use std::cell::Cell;
use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, EnumAccess, Error, MapAccess, SeqAccess, VariantAccess, Visitor};

use crate::{Budget, Exceeded, MOST_DEPTH};

/// A built value takes about a hundred bytes, however short its text.
const STEPS_PER_VALUE: usize = 4;

impl Budget {
    /// A document that is malformed is charged as far as it reads. Its own parser names the fault.
    pub fn spend_on<'de>(&self, document: impl Deserializer<'de>) -> Result<(), Exceeded> {
        let exceeded = Cell::new(None);
        let _ = Scales { budget: self, depth: 0, exceeded: &exceeded }.deserialize(document);
        exceeded.get().map_or(Ok(()), Err)
    }
}

#[derive(Clone, Copy)]
struct Scales<'a> {
    budget: &'a Budget,
    depth: usize,
    exceeded: &'a Cell<Option<Exceeded>>,
}

impl Scales<'_> {
    fn stop_on<E: Error>(self, outcome: Result<(), Exceeded>) -> Result<(), E> {
        outcome.inspect_err(|exceeded| self.exceeded.set(Some(*exceeded))).map_err(E::custom)
    }

    fn deeper<E: Error>(self) -> Result<Self, E> {
        if self.depth == MOST_DEPTH {
            self.stop_on(Err(Exceeded::Depth))?;
        }
        Ok(Self { depth: self.depth + 1, ..self })
    }
}

impl<'de> DeserializeSeed<'de> for Scales<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, value: D) -> Result<(), D::Error> {
        self.stop_on(self.budget.spend_steps(STEPS_PER_VALUE))?;
        value.deserialize_any(self)
    }
}

macro_rules! weightless {
    ($($visit:ident($($type:ty)?)),*) => {$(
        fn $visit<E>(self $(, _: $type)?) -> Result<(), E> {
            Ok(())
        }
    )*};
}

impl<'de> Visitor<'de> for Scales<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    weightless!(visit_unit(), visit_none(), visit_bool(bool), visit_f64(f64));
    weightless!(visit_i64(i64), visit_u64(u64), visit_i128(i128), visit_u128(u128));

    fn visit_str<E: Error>(self, text: &str) -> Result<(), E> {
        self.stop_on(self.budget.spend_bytes(text.len()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        let inner = self.deeper()?;
        while items.next_element_seed(inner)?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        let inner = self.deeper()?;
        while entries.next_entry_seed(inner, inner)?.is_some() {}
        Ok(())
    }

    /// A value with a YAML tag.
    fn visit_enum<A: EnumAccess<'de>>(self, tagged: A) -> Result<(), A::Error> {
        let ((), value) = tagged.variant_seed(self)?;
        value.newtype_variant_seed(self)
    }
}
