//! What would become of each object, as data and in words.

use anyhow::Result;
use capstan_api::contract::label;
use capstan_planner::{Cause, Change, Outdated};
use serde::Serialize;

use super::world::{Name, Versions};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Action {
    #[default]
    None,
    Create,
    Update,
    Delete,
    Unknown,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    #[serde(flatten)]
    pub object: Name,
    pub cluster: Option<String>,
    pub action: Action,
    /// How many machines.
    pub created: usize,
    pub deleted: Vec<Deletion>,
    /// A control plane's creations and deletions, in their order.
    pub steps: Vec<String>,
    #[serde(rename = "blocked")]
    pub is_blocked: bool,
    /// The fields of an object that has no machines of its own.
    pub changed: Vec<String>,
    pub in_place: Vec<String>,
    /// Edits that only later machines would get.
    pub unreached: Vec<String>,
    /// It replaces the machines, so that those edits reach them.
    pub command: Option<String>,
    pub unknown: Vec<String>,
    pub notes: Vec<String>,
    pub warnings: Vec<String>,
    pub error: Option<String>,
}

#[derive(Serialize)]
pub struct Deletion {
    pub machine: String,
    pub reason: String,
    #[serde(skip)]
    pub is_outdated: bool,
}

impl Entry {
    pub fn new(object: &Name, versions: &Versions) -> Self {
        let edited = &versions.edited;
        let cluster = edited["spec"].get("clusterName").unwrap_or(&edited["metadata"]["labels"][label::CLUSTER_NAME]);
        Self {
            object: object.clone(),
            cluster: cluster.as_str().map(str::to_owned),
            action: if versions.live.is_null() { Action::Create } else { Action::None },
            warnings: versions.warnings.clone(),
            ..Self::default()
        }
    }

    pub fn note_changes(&mut self, count: usize) {
        if count > 0 && matches!(self.action, Action::None | Action::Unknown) {
            self.action = Action::Update;
        }
    }

    pub fn add_unknown(&mut self, reasons: impl IntoIterator<Item = String>) {
        self.unknown.extend(reasons);
        if !self.unknown.is_empty() && self.action == Action::None {
            self.action = Action::Unknown;
        }
    }

    /// One object's failure leaves the others' plans standing.
    pub fn note_failure(&mut self, outcome: Result<()>) {
        if let Err(error) = outcome {
            self.error = Some(format!("{error:#}"));
            self.action = Action::Unknown;
        }
    }

    fn heading(&self) -> String {
        let object = &self.object;
        let counts = format!("{} to create, {} to delete", self.created, self.deleted.len());
        match self.action {
            Action::Create => format!("{object} does not exist yet, so no machine would be replaced."),
            Action::Delete => format!("{object} would be deleted, with its machines:"),
            _ if !self.steps.is_empty() => format!("{object}: {counts}, in this order:"),
            _ if self.created + self.deleted.len() > 0 => format!("{object}: {counts}."),
            _ if !self.changed.is_empty() => format!("{object}: changes {}.", self.changed.join(", ")),
            _ if self.is_blocked => format!("{object}: no machine can be created or deleted as things stand."),
            _ if !self.unknown.is_empty() => format!("{object}: what would happen is not known."),
            _ => format!("{object}: no machine would be created or deleted."),
        }
    }

    fn lines(&self) -> Vec<String> {
        let mut lines = vec![self.heading()];
        lines.extend((1..).zip(&self.steps).map(|(number, step)| format!("{number:>3}. {step}")));
        if self.steps.is_empty() {
            lines.extend(self.deleted.iter().map(|it| format!("  delete {}: {}", it.machine, it.reason)));
        }
        for (title, edits) in [("In place", &self.in_place), ("Running machines would not get", &self.unreached)] {
            lines.extend((!edits.is_empty()).then(|| format!("{title}: {}.", edits.join(", "))));
        }
        lines.extend(self.command.iter().map(|command| format!("To replace them afterwards: {command}")));
        lines.extend(self.unknown.iter().map(|reason| format!("Unknown: {reason}.")));
        lines.extend(self.notes.iter().cloned());
        lines
    }
}

pub fn text(entries: &[Entry]) -> String {
    if entries.is_empty() {
        return "Nothing would change.\n".into();
    }
    entries.iter().filter(|entry| entry.error.is_none()).flat_map(Entry::lines).map(|line| line + "\n").collect()
}

pub fn describe(change: &Change) -> String {
    match change {
        Change::Create { failure_domain: Some(domain), .. } => format!("create a machine in {domain}"),
        Change::Create { failure_domain: None, .. } => "create a machine".to_owned(),
        Change::Delete { machine, cause: Cause::Rollout, reasons } => {
            format!("delete {machine}: {}", Outdated::describe(reasons))
        }
        Change::Delete { machine, cause, .. } => format!("delete {machine} {cause}"),
    }
}
