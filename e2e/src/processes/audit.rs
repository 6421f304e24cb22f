//! What the providers have asked of the API server, by its own account.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use anyhow::Result;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Provider;

pub const FILE: &str = "audit.log";

pub fn policy() -> Value {
    json!({
        "apiVersion": "audit.k8s.io/v1",
        "kind": "Policy",
        "omitStages": ["RequestReceived"],
        "rules": [{"level": "Metadata", "userGroups": ["system:serviceaccounts"]}],
    })
}

/// A request that the API server has answered.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Request {
    pub user: String,
    pub verb: String,
    pub group: String,
    /// With its subresource, as RBAC rules name it.
    pub resource: String,
    pub namespace: String,
    pub name: String,
    pub status: u64,
}

impl Request {
    pub fn is_write(&self) -> bool {
        !matches!(self.verb.as_str(), "get" | "list" | "watch")
    }
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Event {
    stage: String,
    verb: String,
    user: Value,
    object_ref: Value,
    response_status: Value,
}

/// A place in the audit log.
pub struct AuditLog {
    reader: BufReader<File>,
    /// The last line may be half written.
    line: String,
}

impl AuditLog {
    pub(super) fn open(folder: &Path) -> Result<Self> {
        Ok(Self { reader: BufReader::new(File::open(folder.join(FILE))?), line: String::new() })
    }

    /// These providers' requests since the last call.
    pub fn read(&mut self, providers: &[Provider]) -> Result<Vec<Request>> {
        let users: Vec<_> = providers.iter().map(|provider| provider.user()).collect();
        let mut requests = Vec::new();
        while self.reader.read_line(&mut self.line)? > 0 && self.line.ends_with('\n') {
            let line = std::mem::take(&mut self.line);
            if users.iter().any(|user| line.contains(user)) {
                requests
                    .extend(serde_json::from_str(&line).ok().and_then(request).filter(|it| users.contains(&it.user)));
            }
        }
        Ok(requests)
    }
}

/// `None` for the end of a watch, whose start has been logged already.
fn request(event: Event) -> Option<Request> {
    let status = event.response_status["code"].as_u64().unwrap_or_default();
    let (text, object) = (|value: &Value| value.as_str().unwrap_or_default().to_owned(), &event.object_ref);
    let resource = [&object["resource"], &object["subresource"]].into_iter().filter_map(Value::as_str);
    (event.verb != "watch" || event.stage == "ResponseStarted").then(|| Request {
        user: text(&event.user["username"]),
        verb: event.verb.clone(),
        group: text(&object["apiGroup"]),
        resource: resource.collect::<Vec<_>>().join("/"),
        namespace: text(&object["namespace"]),
        name: text(&object["name"]),
        status,
    })
}
