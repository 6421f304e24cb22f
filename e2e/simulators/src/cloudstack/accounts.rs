//! What the account may do, and how much it may have.

use serde_json::{Value, json};

use super::request::{Outcome, require};
use super::state::{State, Table};

const UNLIMITED: [&str; 7] = ["cpu", "memory", "ip", "volume", "primarystorage", "network", "vpc"];

impl State {
    pub fn require_permission(&self, command: &str) -> Outcome<()> {
        let is_allowed = self.settings.role.as_ref().is_none_or(|role| role.contains(command));
        require(is_allowed, 432, "The given command does not exist or it is not available for the user")
    }

    pub fn list_apis(&self) -> Value {
        let commands: Vec<_> = self.settings.role.iter().flatten().map(|name| json!({"name": name})).collect();
        json!({"count": commands.len(), "api": commands})
    }

    /// An account's or a project's record, with what it has left.
    pub fn with_allowances(&self, mut owner: Value) -> Value {
        for resource in UNLIMITED {
            owner[format!("{resource}available")] = json!("Unlimited");
        }
        owner["vmavailable"] = json!(self.vms_left().map_or("Unlimited".to_owned(), |left| left.to_string()));
        owner
    }

    pub fn require_room_for_vm(&self) -> Outcome<()> {
        require(self.vms_left() != Some(0), 535, "Maximum number of resources of type 'user_vm' has been exceeded")
    }

    fn vms_left(&self) -> Option<usize> {
        let used = self.all(Table::Vms).iter().filter(|vm| vm["state"] != "Destroyed").count();
        self.settings.vm_limit.map(|most| most.saturating_sub(used))
    }
}
