//! A topology's MachineDeployments and MachinePools.

use anyhow::{Context, Result};
use capstan_api::contract::{CORE_GROUP, label};
use serde_json::{Value, json};

use super::Both;
use super::expansion::Expansion;
use crate::plan::content::Content;
use crate::plan::edit::carry_over;
use crate::plan::report::{Action, Entry};
use crate::plan::workers::{self, DEPLOYMENT, POOL, Sources};
use crate::plan::world::{Name, Versions, World};
use crate::topology::{Part, items, template_reference, worker_source};

const DEFER: &str = "topology.cluster.x-k8s.io/defer-upgrade";
/// As [`DEFER`], for each later group of the list too.
const HOLD: &str = "topology.cluster.x-k8s.io/hold-upgrade-sequence";

struct Grouping {
    kind: &'static str,
    /// In a topology's workers, and in a class's.
    list: &'static str,
    /// Holds the name of a group's entry in the topology.
    label: &'static str,
    part: fn(&Value) -> Part<'_>,
}

const GROUPINGS: [Grouping; 2] = [
    Grouping {
        kind: DEPLOYMENT,
        list: "machineDeployments",
        label: "topology.cluster.x-k8s.io/deployment-name",
        part: |wanted| Part::Deployment(wanted),
    },
    Grouping {
        kind: POOL,
        list: "machinePools",
        label: "topology.cluster.x-k8s.io/pool-name",
        part: |wanted| Part::Pool(wanted),
    },
];

/// What core makes of one entry of the topology.
#[derive(Default)]
struct Wanted {
    spec: Value,
    bootstrap: Value,
    infrastructure: Value,
}

pub async fn plan(world: &mut World, both: &Both) -> Result<Vec<Entry>> {
    let cluster = Name::of(&both.after.cluster);
    let mut entries = Vec::new();
    for grouping in &GROUPINGS {
        let all = world.list(CORE_GROUP, grouping.kind, Some(&cluster.namespace)).await?;
        let mut live: Vec<_> = all.iter().collect();
        live.retain(|group| group["metadata"]["labels"][label::CLUSTER_NAME] == *cluster.name);
        live.retain(|group| !grouping.entry_name(group).is_null());
        let mut is_held = false;
        for wanted in grouping.entries(&both.after) {
            let has = |key| wanted["metadata"]["annotations"].get(key).is_some();
            is_held |= has(HOLD);
            let group = live.extract_if(.., |group| *grouping.entry_name(group) == wanted["name"]).next();
            entries.push(grouping.plan_one(world, both, wanted, group, is_held || has(DEFER)).await);
        }
        for group in live {
            let mut entry = Entry { action: Action::Delete, object: Name::of(group), ..Entry::default() };
            workers::plan_deletion(world, group, &mut entry).await?;
            entries.push(entry);
        }
    }
    Ok(entries)
}

impl Grouping {
    fn entries<'a>(&self, side: &'a Expansion) -> &'a [Value] {
        items(&side.cluster["spec"]["topology"]["workers"][self.list])
    }

    fn entry_name<'a>(&self, group: &'a Value) -> &'a Value {
        &group["metadata"]["labels"][self.label]
    }

    async fn plan_one(
        &self,
        world: &mut World,
        both: &Both,
        wanted: &Value,
        live: Option<&Value>,
        is_held: bool,
    ) -> Entry {
        let cluster = Name::of(&both.after.cluster);
        let new_name = format!("{}-{}", cluster.name, wanted["name"].as_str().unwrap_or_default());
        let name = live.map_or_else(|| Name::new(CORE_GROUP, self.kind, &cluster.namespace, &new_name), Name::of);
        let live = live.cloned().unwrap_or_default();
        let mut versions = Versions { edited: live.clone(), live, ..Versions::default() };
        let mut entry = Entry::new(&name, &versions);

        let earlier = self.entries(&both.before).iter().find(|earlier| earlier["name"] == wanted["name"]);
        let before = earlier.map_or_else(|| Ok(Wanted::default()), |earlier| self.expand(&both.before, earlier));
        let (before, after) = match before.and_then(|before| Ok((before, self.expand(&both.after, wanted)?))) {
            Ok(expanded) => expanded,
            Err(error) => {
                entry.add_unknown([format!("{error:#}")]);
                return entry;
            }
        };
        let running = versions.live["spec"]["template"]["spec"]["version"].as_str();
        if is_held && running.is_some_and(|running| running != both.after.version()) {
            entry.action = Action::Update;
            entry
                .notes
                .push("An annotation in the topology holds its upgrade back, and every other change with it.".into());
            return entry;
        }
        carry_over(&mut versions.edited["spec"], &before.spec, &after.spec);
        // It may have been held back until now.
        versions.edited["spec"]["template"]["spec"]["version"] = both.after.version().into();
        let sources = Sources {
            bootstrap: Content::between(&before.bootstrap, after.bootstrap),
            infrastructure: Content::between(&before.infrastructure, after.infrastructure),
            are_renamed: true,
        };
        let outcome = workers::plan(world, &versions, sources, &mut entry).await;
        entry.note_failure(outcome);
        entry
    }

    fn expand(&self, side: &Expansion, wanted: &Value) -> Result<Wanted> {
        let classes = items(&side.class["spec"]["workers"][self.list]);
        let class = classes.iter().find(|class| class["class"] == wanted["class"]);
        let class = class.with_context(|| format!("the ClusterClass has no class {}", wanted["class"]))?;
        let template = |role| side.template(template_reference(worker_source(class, role)), (self.part)(wanted));
        let either = |field: &str| wanted.get(field).unwrap_or(&class[field]);
        let mut spec = json!({
            "replicas": wanted["replicas"],
            "rollout": either("rollout"),
            "failureDomains": either("failureDomains"),
            "template": {"spec": {"failureDomain": either("failureDomain"), "deletion": either("deletion")}},
        });
        for metadata in [&class["metadata"], &wanted["metadata"]] {
            carry_over(&mut spec["template"]["metadata"], &Value::Null, metadata);
        }
        Ok(Wanted { spec, bootstrap: template("bootstrap")?, infrastructure: template("infrastructure")? })
    }
}
