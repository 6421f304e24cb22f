//! Finds a machine's instance with few calls: one list serves all of a cluster's machines.

use std::collections::HashMap;

use anyhow::Result;
use capstan_api::capi::Machine;
use capstan_api::conditions;
use capstan_api::infrastructure::CapstanMachine;
use capstan_api::meta::Meta;
use capstan_cloud::{Instance, State};
use capstan_runtime::Key;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{BOOT_POLL, boot};
use crate::sessions::Session;

#[derive(Default)]
pub struct Finder {
    /// When each instance was last read on its own. An older list would take its status back in time.
    read_at: Mutex<HashMap<Key, Instant>>,
}

impl Finder {
    /// What the list says is checked by a direct read only when that is news, or when a read has overtaken it.
    /// Editing a machine is how a user asks for a look now.
    pub async fn find(
        &self,
        session: &Session,
        object: &CapstanMachine,
        machine: &Machine,
        is_edited: bool,
    ) -> Result<Option<Instance>> {
        let is_own = |instance: &Instance| object.spec.provider_id.as_ref() == Some(&instance.provider_id);
        let read = async || {
            let instance = session.backend.instance(object.name()).await?;
            self.note_read(object);
            Ok(instance.filter(is_own))
        };
        let is_dead = boot::is_dead(object);
        if is_edited && !is_dead {
            return read().await;
        }
        let pace = session.backend.pace().instances;
        let is_suspect = !is_dead && !conditions::is_true(machine.conditions(), "NodeReady");
        let age = if is_suspect { (pace / 10).max(BOOT_POLL) } else { pace };
        let (listed_at, instances) = session.inventory.dated_list(age).await?;
        let listed = instances.iter().find(|instance| is_own(instance));
        let looks_dead = listed.is_none_or(|instance| instance.state == State::Stopped);
        let is_news = if looks_dead { !boot::is_told(object, listed.is_some()) } else { is_dead };
        let is_overtaken = self.read_at.lock().get(&Key::of(object)).is_some_and(|read_at| listed_at < *read_at);
        if is_news || is_overtaken { read().await } else { Ok(listed.cloned()) }
    }

    /// Call it when the backend has just described the machine's instance.
    pub fn note_read(&self, object: &CapstanMachine) {
        self.read_at.lock().insert(Key::of(object), Instant::now());
    }

    pub fn forget(&self, key: &Key) {
        self.read_at.lock().remove(key);
    }
}
