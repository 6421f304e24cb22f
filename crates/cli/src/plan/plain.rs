//! The files' own objects, and the control planes and worker groups that refer to those which change.

use std::collections::BTreeSet;

use anyhow::Result;
use capstan_api::contract::{CONTROL_PLANE_GROUP, CORE_GROUP};
use serde_json::Value;

use super::content::Content;
use super::report::{Action, Entry};
use super::workers::{self, DEPLOYMENT, POOL, Sources};
use super::world::{Name, Versions, World};
use super::{admission, control_plane};

pub const CONTROL_PLANES: [&str; 2] = ["CapstanControlPlane", "KubeadmControlPlane"];
const OWNED: &str = "topology.cluster.x-k8s.io/owned";
const OF_CONTROL_PLANE: &str = "/spec/machineTemplate/spec/infrastructureRef";
const BOOTSTRAP: &str = "/spec/template/spec/bootstrap/configRef";
const INFRASTRUCTURE: &str = "/spec/template/spec/infrastructureRef";

/// All but those that are `planned` already.
pub async fn plan(world: &mut World, changed: &BTreeSet<Name>, planned: &BTreeSet<Name>) -> Result<Vec<Entry>> {
    let mut entries = Vec::new();
    let mut names = BTreeSet::from_iter(world.in_files());
    names.extend(users(world, changed).await?);
    for name in names.difference(planned) {
        let versions = world.get(name, None).await?;
        let mut entry = Entry::new(name, &versions);
        let outcome = plan_one(world, &versions, &mut entry).await;
        entry.note_failure(outcome);
        let is_asked_for = world.file(name).is_some() && has_machines(name);
        if is_asked_for && versions.edited["metadata"]["labels"].get(OWNED).is_some() {
            entry.notes.push(
                "The Cluster's topology manages this object, and would undo edits to the fields that it sets.".into(),
            );
        }
        if is_asked_for || entry.action != Action::None {
            entries.push(entry);
        }
    }
    Ok(entries)
}

fn is_control_plane(name: &Name) -> bool {
    name.group == CONTROL_PLANE_GROUP && CONTROL_PLANES.contains(&name.kind.as_str())
}

fn has_machines(name: &Name) -> bool {
    is_control_plane(name) || name.is_core(DEPLOYMENT) || name.is_core(POOL)
}

async fn plan_one(world: &mut World, versions: &Versions, entry: &mut Entry) -> Result<()> {
    let reference = |pointer| versions.edited.pointer(pointer).unwrap_or(&Value::Null);
    if is_control_plane(&entry.object) {
        let template = Content::referred_to(world, reference(OF_CONTROL_PLANE), entry).await?;
        return control_plane::plan(world, versions, template, None, entry).await;
    }
    if has_machines(&entry.object) {
        let bootstrap = Content::referred_to(world, reference(BOOTSTRAP), entry).await?;
        let infrastructure = Content::referred_to(world, reference(INFRASTRUCTURE), entry).await?;
        return workers::plan(world, versions, Sources { bootstrap, infrastructure, are_renamed: false }, entry).await;
    }
    if versions.is_changed() {
        entry.changed = if versions.live.is_null() { Vec::new() } else { versions.changed_fields() };
        entry.note_changes(entry.changed.len());
        admission::check(&entry.object.kind, versions, &mut entry.warnings)?;
    }
    Ok(())
}

/// Which of them use a Secret shows only in their templates, so a changed Secret calls up all of its namespace's.
async fn users(world: &mut World, changed: &BTreeSet<Name>) -> Result<Vec<Name>> {
    let sources = changed.iter().filter(|name| !has_machines(name) && name.group != CORE_GROUP);
    let mut users = Vec::new();
    for namespace in BTreeSet::from_iter(sources.map(|name| name.namespace.as_str())) {
        let has_changed_secret = changed.iter().any(|name| name.is_secret() && name.namespace == namespace);
        let is_user = |group: &&Value| {
            let references =
                [OF_CONTROL_PLANE, BOOTSTRAP, INFRASTRUCTURE].into_iter().filter_map(|it| group.pointer(it));
            let mut names = references.filter_map(|reference| Name::referred_to(reference, namespace));
            has_changed_secret || names.any(|name| changed.contains(&name))
        };
        let control_planes = CONTROL_PLANES.map(|kind| (CONTROL_PLANE_GROUP, kind));
        for (group, kind) in control_planes.into_iter().chain([(CORE_GROUP, DEPLOYMENT), (CORE_GROUP, POOL)]) {
            users.extend(world.list(group, kind, Some(namespace)).await?.iter().filter(is_user).map(Name::of));
        }
    }
    Ok(users)
}
