//! The control-plane provider's planner, run ahead on an edited copy of the live objects.

use anyhow::{Context, Result};
use capstan_api::admission::Admit;
use capstan_api::capi::Topology;
use capstan_api::control_plane::{CapstanControlPlane, ControlPlaneSpec};
use capstan_api::family::ControlPlane;
use capstan_planner::{self as plan, Change, Outdated, Preview, summary};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use super::admission;
use super::content::{self, Content};
use super::edit::{changed_fields, is_within};
use super::report::{Deletion, Entry, describe};
use super::world::{Versions, World};
use crate::live::Surroundings;
use crate::management::answer;
use crate::rollout;

const CONFIG: &str = "spec.kubeadmConfigSpec";
/// The one part of the config that reaches a running cluster.
const DNS: &str = "spec.kubeadmConfigSpec.clusterConfiguration.dns";
const REPLACING: [&str; 3] = ["spec.version", "spec.rollout.after", "spec.machineTemplate.spec.infrastructureRef"];

/// `template` is its infrastructure template's change under an unchanged name.
pub async fn plan(
    world: &mut World,
    versions: &Versions,
    template: Content,
    topology_version: Option<&str>,
    entry: &mut Entry,
) -> Result<()> {
    let admitted: CapstanControlPlane = admission::admit(versions, &mut entry.warnings)?;
    let mut unreached = template.changes();
    unreached.extend(content::changed_secrets(world, &admitted.spec.kubeadm_config_spec, entry).await?);
    if versions.live.is_null() {
        entry.created = admitted.spec.desired_replicas();
        return Ok(());
    }
    let live = ControlPlane::deserialize(&versions.live).context("it cannot be read")?;
    let edited = ControlPlane { spec: admitted.spec, ..live.clone() };
    let mut around = answer(Surroundings::read(&world.client, &world.references, &live)).await?;
    if let Some(version) = topology_version {
        around.cluster.spec.topology = Some(Topology { version: version.to_owned() });
    }
    let now = Timestamp::now();
    let preview = |control_plane: &ControlPlane| -> Result<_> {
        let (desired, seen) = around.snapshot(control_plane)?;
        Ok(plan::preview(&desired, &seen, now))
    };
    let with_edit = preview(&edited)?;
    record(&with_edit, entry);

    // With the defaults on both sides, so that spelling one out is no change.
    let mut defaulted = CapstanControlPlane::from(live.clone());
    defaulted.apply_defaults(None);
    let whole = |object: &Value, spec: &ControlPlaneSpec| json!({"metadata": object["metadata"], "spec": spec});
    let mut fields = changed_fields(&whole(&versions.live, &defaulted.spec), &whole(&versions.edited, &edited.spec));
    entry.note_changes(fields.len() + unreached.len());
    fields.retain(|field| !REPLACING.iter().any(|parent| is_within(field, parent)));
    let (of_config, others): (Vec<_>, Vec<_>) =
        fields.into_iter().partition(|it| is_within(it, CONFIG) && !is_within(it, DNS));
    entry.in_place = others;
    let replaced = entry.deleted.iter().filter(|it| it.is_outdated).count() + with_edit.left.len();
    if replaced < around.replicas.len() {
        if replaced == 0 {
            unreached.extend(of_config);
        }
        let object = &entry.object;
        entry.command =
            (!unreached.is_empty()).then(|| rollout::command(&object.kind, &object.namespace, &object.name));
        entry.unreached = unreached;
    }

    if !with_edit.changes.is_empty() && preview(&live).is_ok_and(|without| without.changes == with_edit.changes) {
        entry.notes.push("The same would happen without this edit.".into());
    }
    if summary::is_paused(&around.cluster, &live) {
        entry.notes.push("Nothing happens while the Cluster or the control plane is paused.".into());
    }
    Ok(())
}

fn record(preview: &Preview, entry: &mut Entry) {
    for change in &preview.changes {
        entry.steps.push(describe(change));
        match change {
            Change::Create { .. } => entry.created += 1,
            Change::Delete { machine, cause, reasons } => {
                let is_outdated = !reasons.is_empty();
                let reason = if is_outdated { Outdated::describe(reasons) } else { cause.to_string() };
                entry.deleted.push(Deletion { machine: machine.clone(), reason, is_outdated });
            }
        }
    }
    entry.is_blocked = preview.blocked.is_some();
    let left = |(machine, reasons): &(String, Vec<Outdated>)| {
        format!("Still to replace: {machine} {}", Outdated::describe(reasons))
    };
    let notes = &mut entry.notes;
    notes.extend(preview.blocked.iter().map(|blocker| format!("The control plane would wait: {blocker}.")));
    notes.extend(preview.left.iter().map(left));
    notes.extend(preview.scheduled.map(|time| format!("spec.rollout.after takes effect at {time}.")));
    notes.extend(preview.held_back.iter().map(|blocker| format!("The rollout would not start yet: {blocker}.")));
}
