//! An account's records. Each is kept as the API shows it, with private fields under names that begin with `_`.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::sync::Arc;

use ipnet::Ipv4Net;
use serde_json::{Value, json};

use super::Settings;
use super::jobs::Job;
use super::request::{Outcome, Parameters, invalid};
use crate::Host;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Table {
    Zones,
    Projects,
    ComputeOfferings,
    DiskOfferings,
    NetworkOfferings,
    VpcOfferings,
    Templates,
    KeyPairs,
    AffinityGroups,
    Vpcs,
    AclLists,
    AclItems,
    Networks,
    Addresses,
    IngressRules,
    EgressRules,
    BalancerRules,
    Forwards,
    Vms,
    Volumes,
}

pub struct State {
    pub host: Arc<Host>,
    pub settings: Settings,
    pub jobs: Vec<Job>,
    /// What is made while this is set belongs to the user, not to the client under test.
    pub as_user: bool,
    /// Numbers things, as the database's own IDs do.
    pub serial: u32,
    tables: BTreeMap<Table, Vec<Value>>,
    /// An ID stays valid as a parameter after its record has gone.
    known_ids: BTreeSet<String>,
}

/// Reading a record's fields.
pub trait Record {
    fn text(&self, field: &str) -> &str;

    fn id(&self) -> &str {
        self.text("id")
    }

    fn address(&self, field: &str) -> Option<Ipv4Addr> {
        self.text(field).parse().ok()
    }

    fn ranges(&self, field: &str) -> Vec<Ipv4Net> {
        self.text(field).split([',', ' ']).filter_map(|range| range.parse().ok()).collect()
    }

    /// Some kinds quote their ports.
    fn port(&self, field: &str) -> Option<u16>;

    fn items(&self, field: &str) -> &[Value];
}

impl Record for Value {
    fn text(&self, field: &str) -> &str {
        self[field].as_str().unwrap_or_default()
    }

    fn port(&self, field: &str) -> Option<u16> {
        self[field].to_string().trim_matches('"').parse().ok()
    }

    fn items(&self, field: &str) -> &[Value] {
        self[field].as_array().map_or(&[], Vec::as_slice)
    }
}

pub fn uuid() -> String {
    let hex = format!("{:032x}", rand::random::<u128>());
    format!("{}-{}-{}-{}-{}", &hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..])
}

pub fn joined(ranges: &[Ipv4Net], separator: &str) -> String {
    ranges.iter().map(Ipv4Net::to_string).collect::<Vec<_>>().join(separator)
}

/// A record as a client sees it. The server leaves out what is null.
pub fn shown(record: &Value) -> Value {
    let fields = record.as_object().into_iter().flatten();
    Value::Object(
        fields
            .filter(|(name, value)| !name.starts_with('_') && !value.is_null())
            .map(|(name, value)| (name.clone(), value.clone()))
            .collect(),
    )
}

impl State {
    pub fn new(host: Arc<Host>) -> Self {
        let (settings, tables, known_ids) = Default::default();
        Self { host, settings, jobs: Vec::new(), as_user: false, serial: 0, tables, known_ids }
    }

    pub fn all(&self, table: Table) -> &[Value] {
        self.tables.get(&table).map_or(&[], Vec::as_slice)
    }

    pub fn having<'a>(&'a self, table: Table, field: &'a str, value: &'a str) -> impl Iterator<Item = &'a Value> {
        self.all(table).iter().filter(move |record| record[field] == value)
    }

    pub fn find(&self, table: Table, id: &str) -> Option<&Value> {
        self.all(table).iter().find(|record| record.id() == id)
    }

    pub fn was_ever_known(&self, id: &str) -> bool {
        self.known_ids.contains(id)
    }

    /// The record that a required parameter names.
    pub fn named(&self, table: Table, parameters: &Parameters, name: &str) -> Outcome {
        self.existing(table, parameters.required(name)?)
    }

    pub fn existing(&self, table: Table, id: &str) -> Outcome {
        self.find(table, id).cloned().ok_or_else(|| invalid(format!("Unable to find {id} among the {table:?}")))
    }

    /// Gives the record an ID, and returns that. `project` is the ID of the project that owns it, or null.
    pub fn insert(&mut self, table: Table, project: Value, mut record: Value) -> String {
        let id = uuid();
        (record["id"], record["_project"], record["_users"]) = (json!(id), project, json!(self.as_user));
        self.known_ids.insert(id.clone());
        self.tables.entry(table).or_default().push(record);
        id
    }

    /// Sets these fields. Null unsets one.
    pub fn update(&mut self, table: Table, id: &str, fields: Value) {
        for record in self.tables.entry(table).or_default().iter_mut().filter(|record| record.id() == id) {
            fields.as_object().into_iter().flatten().for_each(|(name, value)| record[name] = value.clone());
        }
    }

    pub fn remove_where(&mut self, table: Table, field: &str, value: &str) {
        self.tables.entry(table).or_default().retain(|record| record[field] != value);
    }

    pub fn ids_where(&self, table: Table, field: &str, value: &str) -> Vec<String> {
        self.having(table, field, value).map(|record| record.id().to_owned()).collect()
    }

    /// A record under its key, as a creation answers.
    pub fn wrapped(&self, table: Table, id: &str, key: &str) -> Outcome {
        Ok(json!({key: shown(&self.existing(table, id)?)}))
    }
}
