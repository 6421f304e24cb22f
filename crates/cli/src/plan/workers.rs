//! What core makes of an edit to a MachineDeployment, and our pools of one to a MachinePool.

use anyhow::Result;
use capstan_api::contract::{CORE_GROUP, annotation, label};
use serde_json::Value;

use super::content::{self, Content};
use super::edit::is_within;
use super::report::{Deletion, Entry};
use super::world::{Versions, World};
use crate::rollout;
use crate::topology::items;

pub const DEPLOYMENT: &str = "MachineDeployment";
pub const POOL: &str = "MachinePool";
const OUR_POOL: &str = "CapstanMachinePool";
const MACHINE: &str = "spec.template.spec";
/// Within a machine's spec. Core compares a reference by its kind and name.
const REPLACING: [&str; 7] = [
    "version",
    "failureDomain",
    "bootstrap.dataSecretName",
    "bootstrap.configRef.kind",
    "bootstrap.configRef.name",
    "infrastructureRef.kind",
    "infrastructureRef.name",
];
/// In each API version.
const RESTART: [&str; 2] = ["spec.rollout.after", "spec.rolloutAfter"];

pub struct Sources {
    pub bootstrap: Content,
    pub infrastructure: Content,
    /// Core gives a topology's changed templates new names.
    pub are_renamed: bool,
}

pub async fn plan(world: &mut World, versions: &Versions, mut sources: Sources, entry: &mut Entry) -> Result<()> {
    let secrets = match sources.bootstrap.config() {
        Some(config) => content::changed_secrets(world, &config, entry).await?,
        None => Vec::new(),
    };
    let spec = &versions.edited["spec"];
    let replicas = spec["replicas"].as_u64().and_then(|count| usize::try_from(count).ok());
    if versions.live.is_null() {
        entry.created = replicas.unwrap_or(1);
        return Ok(());
    }
    let is_pool = entry.object.kind == POOL;
    let mut fields = versions.changed_fields();
    let of_pools_strategy = sources.infrastructure.split_off("spec.rollout").changes();
    let mut edits = [sources.bootstrap.changes(), sources.infrastructure.changes()].concat();
    entry.note_changes(fields.len() + of_pools_strategy.len() + edits.len() + secrets.len());
    let mut causes: Vec<_> = fields.extract_if(.., |field| replaces(field, versions)).collect();
    if is_pool || sources.are_renamed {
        causes.append(&mut edits);
    }
    entry.in_place = [fields, of_pools_strategy].concat();

    let machines = machines(world, &versions.live).await?;
    if is_pool && spec["template"]["spec"]["infrastructureRef"]["kind"] != OUR_POOL && !causes.is_empty() {
        entry.unknown.push(format!("the pool's own provider decides what becomes of {}", causes.join(", ")));
        return Ok(());
    }
    if causes.is_empty() {
        entry.unreached = [edits, secrets].concat();
        let object = &entry.object;
        let is_wanted = !is_pool && !entry.unreached.is_empty();
        entry.command = is_wanted.then(|| rollout::command(&object.kind, &object.namespace, &object.name));
    }
    entry.deleted = machines.iter().filter_map(|machine| outdated(machine, &causes, spec)).collect();
    let wanted = replicas.unwrap_or(machines.len());
    let staying = machines.len() - entry.deleted.len();
    entry.created = wanted.saturating_sub(staying);
    if wanted < staying {
        entry.notes.push(format!("Scaling down deletes {} of its machines.", staying - wanted));
    }
    if !entry.deleted.is_empty() {
        entry.notes.extend(holds(&versions.edited));
    }
    Ok(())
}

/// Each of the group's machines goes, and nothing comes.
pub async fn plan_deletion(world: &mut World, live: &Value, entry: &mut Entry) -> Result<()> {
    let gone = |machine: &Value| deletion(machine, "its group has left the topology".into());
    entry.deleted = machines(world, live).await?.iter().map(gone).collect();
    Ok(())
}

fn replaces(field: &str, versions: &Versions) -> bool {
    let value = |object: &Value| field.split('.').fold(object, |parent, key| &parent[key]).as_str().map(str::to_owned);
    // Core's webhook adds a version's `v`.
    let [live, edited] =
        [&versions.live, &versions.edited].map(|it| value(it).map(|it| it.trim_start_matches('v').to_owned()));
    if RESTART.contains(&field) {
        return edited.is_some();
    }
    let is_same_version = field.ends_with(".version") && live == edited;
    !is_same_version && REPLACING.iter().any(|inner| is_within(field, &format!("{MACHINE}.{inner}")))
}

fn outdated(machine: &Value, causes: &[String], spec: &Value) -> Option<Deletion> {
    let domains = items(&spec["failureDomains"]);
    let is_outside = !domains.is_empty() && !domains.contains(&machine["spec"]["failureDomain"]);
    match causes {
        [] if is_outside => Some(deletion(machine, "is outside spec.failureDomains".into())),
        [] => None,
        causes => Some(deletion(machine, format!("differs in {}", causes.join(", ")))),
    }
}

fn deletion(machine: &Value, reason: String) -> Deletion {
    Deletion { machine: machine["metadata"]["name"].as_str().unwrap_or_default().to_owned(), reason, is_outdated: true }
}

fn holds(group: &Value) -> Vec<String> {
    let spec = &group["spec"];
    let is_paused = spec["paused"] == true || group["metadata"]["annotations"].get(annotation::PAUSED).is_some();
    let is_on_delete = [&spec["rollout"], spec].iter().any(|parent| parent["strategy"]["type"] == "OnDelete");
    let notes = [
        (is_paused, "Nothing happens while it is paused."),
        (is_on_delete, "With the strategy OnDelete, each machine is replaced only when you delete it."),
    ];
    notes.into_iter().filter(|(holds, _)| *holds).map(|(_, note)| note.to_owned()).collect()
}

/// Those that are not being deleted already.
async fn machines(world: &mut World, group: &Value) -> Result<Vec<Value>> {
    let key = if group["kind"] == POOL { label::POOL_NAME } else { label::DEPLOYMENT_NAME };
    let all = world.list(CORE_GROUP, "Machine", group["metadata"]["namespace"].as_str()).await?;
    let is_member = |metadata: &Value| {
        metadata["labels"][key] == group["metadata"]["name"] && metadata["deletionTimestamp"].is_null()
    };
    Ok(all.iter().filter(|machine| is_member(&machine["metadata"])).cloned().collect())
}
