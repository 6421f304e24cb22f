//! The resources of one kind, and what all kinds have in common.

use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};

use serde::Deserialize;
use serde_json::{Value, json};

use super::labels::{self, Labels, Selector};
use super::wire::{Refusal, parse, require, valid};

pub type Id = i64;
/// The simulator keeps no calendar.
pub const LONG_AGO: &str = "2026-01-01T00:00:00+00:00";

pub struct Table<T> {
    pub kind: &'static str,
    rows: BTreeMap<Id, Row<T>>,
}

#[derive(Clone)]
pub struct Row<T> {
    pub id: Id,
    pub name: String,
    pub labels: Labels,
    pub protected: bool,
    details: T,
}

impl<T> Deref for Row<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.details
    }
}

impl<T> DerefMut for Row<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.details
    }
}

impl<T> Row<T> {
    /// `fields`, with those that every kind has.
    pub fn json(&self, mut fields: Value) -> Value {
        fields["id"] = json!(self.id);
        fields["name"] = json!(self.name);
        fields["labels"] = json!(self.labels);
        fields["created"] = json!(LONG_AGO);
        fields
    }
}

impl<T> Table<T> {
    pub fn new(kind: &'static str) -> Self {
        Self { kind, rows: BTreeMap::new() }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Row<T>> {
        self.rows.values()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Row<T>> {
        self.rows.values_mut()
    }

    pub fn ids(&self, wanted: impl Fn(&Row<T>) -> bool) -> Vec<Id> {
        self.iter().filter(|row| wanted(row)).map(|row| row.id).collect()
    }

    pub fn selected(&self, selector: &str) -> Vec<Id> {
        Selector::parse(selector).map(|selector| self.ids(|row| selector.matches(&row.labels))).unwrap_or_default()
    }

    pub fn get(&self, id: Id) -> Result<&Row<T>, Refusal> {
        self.rows.get(&id).ok_or_else(|| not_found(self.kind, id))
    }

    pub fn get_mut(&mut self, id: Id) -> Result<&mut Row<T>, Refusal> {
        self.rows.get_mut(&id).ok_or_else(|| not_found(self.kind, id))
    }

    pub fn admit(&self, id: Id, name: &str, labels: &Labels) -> Result<(), Refusal> {
        valid((1..=128).contains(&name.len()) && name.trim() == name, "invalid input in field 'name'")?;
        labels::validate(labels)?;
        let is_free = self.iter().all(|row| row.id == id || row.name != name);
        require(is_free, "uniqueness_error", format!("{} name is already used", self.kind))
    }

    pub fn insert(&mut self, id: Id, name: String, labels: Labels, details: T) -> Result<(), Refusal> {
        self.admit(id, &name, &labels)?;
        self.rows.insert(id, Row { id, name, labels, protected: false, details });
        Ok(())
    }

    pub fn update(&mut self, id: Id, body: &Value) -> Result<(), Refusal> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Update {
            name: Option<String>,
            labels: Option<Labels>,
        }
        let (update, row) = (parse::<Update>(body)?, self.get(id)?);
        let name = update.name.unwrap_or_else(|| row.name.clone());
        let labels = update.labels.unwrap_or_else(|| row.labels.clone());
        self.admit(id, &name, &labels)?;
        let row = self.get_mut(id)?;
        (row.name, row.labels) = (name, labels);
        Ok(())
    }

    pub fn require_unprotected(&self, id: Id) -> Result<(), Refusal> {
        require(!self.get(id)?.protected, "protected", format!("{} deletion is protected", self.kind))
    }

    pub fn remove(&mut self, id: Id) -> bool {
        self.rows.remove(&id).is_some()
    }
}

pub fn not_found(kind: &str, id: Id) -> Refusal {
    Refusal { code: "not_found", message: format!("{kind} with ID '{id}' not found") }
}
