//! What core would do to the objects of a Cluster's topology.
//!
//! The class is expanded twice, as things are and as they would be. Only the difference is applied to the live objects,
//! so whatever core adds that is not known here stays out of the answer.

mod expansion;
mod groups;

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use capstan_api::contract::CORE_GROUP;
use capstan_api::version::Version;
use serde_json::{Value, json};

use self::expansion::{Expansion, Side};
use super::content::Content;
use super::control_plane;
use super::edit::carry_over;
use super::plain::CONTROL_PLANES;
use super::report::Entry;
use super::world::{Name, Versions, World};
use crate::kinds::parse_version;
use crate::output;
use crate::topology::{Part, class_reference, items, template_reference};

const UPGRADE_HOOK: &str = "before-upgrade.hook.cluster.cluster.x-k8s.io";

/// One Cluster's class, expanded on both sides of the edit.
struct Both {
    before: Expansion,
    after: Expansion,
}

pub async fn plan(world: &mut World, changed: &BTreeSet<Name>) -> Result<Vec<Entry>> {
    let mut entries = Vec::new();
    for name in clusters(world, changed).await? {
        let cluster = world.get(&name, None).await?;
        if cluster.edited["spec"]["topology"].is_null() {
            continue;
        }
        let mut entry = Entry::new(&name, &cluster);
        entry.cluster = Some(name.name.clone());
        let mut parts = Vec::new();
        let outcome = plan_cluster(world, &cluster, &mut entry, &mut parts).await;
        entry.note_failure(outcome);
        entries.push(entry);
        entries.append(&mut parts);
    }
    Ok(entries)
}

/// Those that change, and those whose class or whose class's templates do.
async fn clusters(world: &mut World, changed: &BTreeSet<Name>) -> Result<BTreeSet<Name>> {
    let mut clusters: BTreeSet<_> = changed.iter().filter(|name| name.is_core("Cluster")).cloned().collect();
    let mut classes: BTreeSet<_> = changed.iter().filter(|name| name.is_core("ClusterClass")).cloned().collect();
    let templates = changed.iter().filter(|name| name.kind.ends_with("Template"));
    for namespace in BTreeSet::from_iter(templates.map(|name| name.namespace.as_str())) {
        let all = world.list(CORE_GROUP, "ClusterClass", Some(namespace)).await?;
        let uses_one = |class: &&Value| expansion::templates(class).any(|name| changed.contains(&name));
        classes.extend(all.iter().filter(uses_one).map(Name::of));
    }
    for class in &classes {
        let all = match world.list(CORE_GROUP, "Cluster", None).await {
            Ok(all) => all,
            Err(error) => {
                output::warn(format_args!("{class}: its Clusters in other namespaces are left out: {error:#}"));
                world.list(CORE_GROUP, "Cluster", Some(&class.namespace)).await?
            }
        };
        clusters.extend(all.iter().filter(|cluster| class_of(cluster).as_ref() == Some(class)).map(Name::of));
    }
    Ok(clusters)
}

fn class_of(cluster: &Value) -> Option<Name> {
    let (reference, namespace) = class_reference(cluster);
    Name::referred_to(&reference, namespace?)
}

async fn plan_cluster(world: &mut World, cluster: &Versions, entry: &mut Entry, parts: &mut Vec<Entry>) -> Result<()> {
    let after = Expansion::of(world, &cluster.edited, Side::Edited, &mut entry.warnings).await?;
    let Some(after) = after.filter(|_| !cluster.live.is_null()) else {
        entry.note_changes(1);
        return Ok(());
    };
    let before = Expansion::of(world, &cluster.live, Side::Live, &mut Vec::new()).await?;
    let both = Both { before: before.context("its present class or one of its templates does not exist")?, after };

    let topology = both.after.topology();
    entry.changed = cluster.changed_fields();
    // Core writes the class's defaults into that list, so a file's is seldom the same.
    if both.before.topology().variables(Part::Infrastructure) == topology.variables(Part::Infrastructure) {
        entry.changed.retain(|field| field != "spec.topology.variables");
    }
    entry.note_changes(entry.changed.len());
    let external = topology.external_patches();
    entry.add_unknown(external.iter().map(|name| format!("the class's external patch {name} may change any of this")));
    if both.before.version() != both.after.version() {
        entry.add_unknown(hooks(world, &cluster.edited).await);
        if both.upgrades_in_steps() {
            entry.add_unknown(["an upgrade over several minor versions replaces the machines at each step".into()]);
            return Ok(());
        }
    }
    let mut unknown = Vec::new();
    match both.content(Part::Infrastructure, |class| &class["infrastructure"]) {
        Ok(content) => entry.in_place = content.changes(),
        Err(error) => unknown.push(format!("{error:#}")),
    }
    entry.note_changes(entry.in_place.len());
    parts.extend(plan_control_plane(world, &both, &mut unknown).await?);
    parts.extend(groups::plan(world, &both).await?);
    parts.iter_mut().for_each(|part| part.cluster.clone_from(&entry.cluster));
    entry.add_unknown(unknown);
    Ok(())
}

async fn plan_control_plane(world: &mut World, both: &Both, unknown: &mut Vec<String>) -> Result<Option<Entry>> {
    let cluster = &both.before.cluster;
    let Some(name) = Name::referred_to(&cluster["spec"]["controlPlaneRef"], &Name::of(cluster).namespace) else {
        return Ok(None);
    };
    if !CONTROL_PLANES.contains(&name.kind.as_str()) {
        unknown.push(format!("its {} is another provider's", name.kind));
        return Ok(None);
    }
    let live = world.get(&name, None).await?.live.clone();
    let mut versions = Versions { edited: live.clone(), live, ..Versions::default() };
    let mut entry = Entry::new(&name, &versions);
    let expand = || {
        let template = both.content(Part::ControlPlane, |class| &class["controlPlane"]["machineInfrastructure"])?;
        anyhow::Ok((control_plane_spec(&both.before)?, control_plane_spec(&both.after)?, template))
    };
    match expand() {
        Err(error) => entry.add_unknown([format!("{error:#}")]),
        Ok((before, after, template)) => {
            let spec = &mut versions.edited["spec"];
            carry_over(spec, &before, &after);
            let changes = template.changes();
            if !changes.is_empty() {
                let renamed = json!({"machineTemplate": {"spec": {"infrastructureRef": {"name": "a-new-copy"}}}});
                json_patch::merge(spec, &renamed);
                entry.notes.push(format!("Its infrastructure template is copied for {}.", changes.join(", ")));
            }
            let outcome =
                control_plane::plan(world, &versions, Content::default(), Some(both.after.version()), &mut entry).await;
            entry.note_failure(outcome);
        }
    }
    Ok(Some(entry))
}

fn control_plane_spec(expansion: &Expansion) -> Result<Value> {
    let class = &expansion.class["spec"]["controlPlane"];
    let wanted = &expansion.cluster["spec"]["topology"]["controlPlane"];
    let template = expansion.template(template_reference(class), Part::ControlPlane)?;
    let mut spec = template["spec"]["template"]["spec"].clone();
    let after = wanted.pointer("/rollout/after");
    let fields = json!({"version": expansion.version(), "replicas": wanted["replicas"], "rollout": {"after": after}});
    carry_over(&mut spec, &Value::Null, &fields);
    for metadata in [&class["metadata"], &wanted["metadata"]] {
        carry_over(&mut spec, &Value::Null, &json!({"machineTemplate": {"metadata": metadata}}));
    }
    Ok(spec)
}

/// What may hold an upgrade back, or do it in place.
async fn hooks(world: &mut World, cluster: &Value) -> Vec<String> {
    let annotations = cluster["metadata"]["annotations"].as_object().into_iter().flat_map(|all| all.keys());
    let annotations = annotations.filter(|key| key.starts_with(UPGRADE_HOOK));
    let mut hooks: Vec<_> =
        annotations.map(|key| format!("the upgrade waits until the annotation {key} goes")).collect();
    let extensions = match world.list(&format!("runtime.{CORE_GROUP}"), "ExtensionConfig", None).await {
        Ok(extensions) => extensions,
        Err(error) => return [hooks, vec![format!("a lifecycle hook may hold the upgrade back: {error:#}")]].concat(),
    };
    for extension in extensions.iter() {
        let handled =
            items(&extension["status"]["handlers"]).iter().filter_map(|it| it["requestHook"]["hook"].as_str());
        let handled = handled.filter(|hook| hook.ends_with("Upgrade") || hook.contains("UpdateMachine"));
        let name = Name::of(extension).name;
        hooks.extend(handled.map(|hook| format!("the hook {hook} of {name} may hold the upgrade back or change it")));
    }
    hooks
}

impl Both {
    /// `source` finds the part of a class's spec that names the template.
    fn content(&self, part: Part<'_>, source: impl Fn(&Value) -> &Value) -> Result<Content> {
        let expand = |side: &Expansion| side.template(template_reference(source(&side.class["spec"])), part);
        Ok(Content::between(&expand(&self.before)?, expand(&self.after)?))
    }

    fn upgrades_in_steps(&self) -> bool {
        let class = &self.after.class["spec"];
        let has_plan = !class["kubernetesVersions"].is_null() || !class["upgrade"]["external"].is_null();
        let minor = |side: &Expansion| parse_version(side.version()).ok().as_ref().map(Version::release).map(|it| it.1);
        has_plan && minor(&self.before).zip(minor(&self.after)).is_some_and(|(from, to)| to.saturating_sub(from) > 1)
    }
}
