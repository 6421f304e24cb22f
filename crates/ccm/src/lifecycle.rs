//! The lifecycle controller: deletes the Node of a deleted instance, and taints that of a stopped one.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use capstan_api::meta::Meta;
use capstan_cloud::{Instance, State};
use capstan_runtime::explain;
use k8s_openapi::api::core::v1::{Node, Taint};
use tokio::time::Instant;

use crate::Refusal;
use crate::matching::{has_taint, is_ready, provider_id, remove_taint, uid};
use crate::node_lane::Pass;

const SHUTDOWN: &str = "node.cloudprovider.kubernetes.io/shutdown";
/// Anyone who can create Nodes can ask for look-ups, so those that lead nowhere are rationed.
const FRUITLESS_LOOKUPS_PER_LIST: usize = 3;

#[derive(Debug, PartialEq)]
enum LifecycleStep<'a> {
    Leave,
    Taint,
    Untaint,
    /// A list can miss an instance, and has only the cluster's own. So the cloud is asked about this one.
    LookUp(&'a str),
    Refuse(Refusal),
}

fn plan<'a>(node: &'a Node, instance: &Result<&Instance, Refusal>) -> LifecycleStep<'a> {
    let is_tainted = has_taint(node, SHUTDOWN);
    match (instance, provider_id(node)) {
        _ if is_ready(node) && is_tainted => LifecycleStep::Untaint,
        (Ok(instance), _) if instance.state == State::Stopped && !is_ready(node) && !is_tainted => LifecycleStep::Taint,
        (Err(Refusal::NoInstance), Some(id)) => LifecycleStep::LookUp(id),
        (Err(refusal), Some(_)) if !is_ready(node) => LifecycleStep::Refuse(refusal.clone()),
        _ => LifecycleStep::Leave,
    }
}

/// By Node UID, the last look-up that deleted nothing.
#[derive(Default)]
pub struct LifecycleController(HashMap<String, Lookup>);

#[derive(Clone, Copy)]
struct Lookup {
    /// The time of the list that it followed.
    listed_at: Instant,
    was_ready: bool,
    is_foreign: bool,
}

impl LifecycleController {
    pub async fn sync(&mut self, pass: &mut Pass<'_>) {
        let (cache, mut unlisted) = (&pass.manager.watches.nodes, Vec::new());
        for (node, instance) in pass.pairs {
            let newest = pass.newest(node);
            match plan(&newest, instance) {
                LifecycleStep::Leave => {}
                LifecycleStep::Taint => pass.errors.extend(cache.edit(&newest, add_taint).await.err()),
                LifecycleStep::Untaint => {
                    pass.errors.extend(cache.edit(&newest, |node| remove_taint(node, SHUTDOWN)).await.err());
                }
                LifecycleStep::LookUp(id) => unlisted.push((id.to_owned(), newest.clone())),
                LifecycleStep::Refuse(refusal) => pass.refuse(node, refusal),
            }
        }
        self.0.retain(|known, _| unlisted.iter().any(|(_, node)| uid(&**node) == known));
        unlisted.sort_by_key(|(_, node)| self.0.get(uid(&**node)).map(|last| last.listed_at));
        for (id, node) in unlisted {
            if self.may_look_up(&node, pass.listed_at) {
                let outcome = self.look_up(pass, &node, &id).await;
                pass.errors.extend(outcome.err());
            }
            if self.0.get(uid(&*node)).is_some_and(|last| last.is_foreign) {
                pass.refuse(&node, Refusal::ForeignInstance);
            }
        }
    }

    /// A Ready Node is never deleted, so it is looked up just once, to warn of a claim to another's instance.
    fn may_look_up(&self, node: &Node, listed_at: Instant) -> bool {
        let is_due = |last: &Lookup| !is_ready(node) && (last.was_ready || last.listed_at != listed_at);
        let spent = self.0.values().filter(|last| last.listed_at == listed_at && last.was_ready == is_ready(node));
        self.0.get(uid(node)).is_none_or(is_due) && spent.count() < FRUITLESS_LOOKUPS_PER_LIST
    }

    async fn look_up(&mut self, pass: &Pass<'_>, node: &Arc<Node>, id: &str) -> Result<()> {
        let (backend, events, name) = (&pass.cloud.backend, &pass.manager.events, node.name());
        let Some(id) = backend.parse_provider_id(id) else { return Ok(()) };
        let is_gone = backend.is_gone(&id).await;
        let lookup = Lookup { listed_at: pass.listed_at, was_ready: is_ready(node), is_foreign: is_gone == Ok(false) };
        self.0.insert(uid(&**node).to_owned(), lookup);
        if !is_gone.with_context(|| format!("looking for the instance of Node {name}"))? || is_ready(node) {
            return Ok(());
        }
        events.normal(&**node, "DeletingNode", format!("Deleting Node {name}, since its instance no longer exists"));
        let deletion = pass.manager.watches.nodes.delete(node).await;
        deletion.inspect_err(|error| events.warning(&**node, "DeletingNodeFailed", explain(error)))?;
        self.0.remove(uid(&**node));
        Ok(())
    }
}

fn add_taint(node: &mut Node) {
    let taint = Taint { key: SHUTDOWN.to_owned(), effect: "NoSchedule".to_owned(), ..Taint::default() };
    node.spec.get_or_insert_default().taints.get_or_insert_default().push(taint);
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::node;

    fn with(ready: &str, id: &str, is_tainted: bool) -> Node {
        let status = json!({"conditions": [{"type": "Ready", "status": ready}]});
        let mut node = Node::clone(&node("a", json!({"spec": {"providerID": id}, "status": status})));
        if is_tainted {
            add_taint(&mut node);
        }
        node
    }

    #[test]
    fn the_taint_comes_with_a_stopped_instance_and_goes_when_the_node_is_ready() {
        for (ready, state, is_tainted, expected) in [
            ("Unknown", State::Stopped, false, LifecycleStep::Taint),
            ("Unknown", State::Stopped, true, LifecycleStep::Leave),
            ("True", State::Stopped, false, LifecycleStep::Leave),
            ("False", State::Starting, false, LifecycleStep::Leave),
            ("False", State::Running, true, LifecycleStep::Leave),
            ("True", State::Running, true, LifecycleStep::Untaint),
        ] {
            let instance = Instance { state, ..Instance::default() };
            assert_eq!(plan(&with(ready, "cloud:///a", is_tainted), &Ok(&instance)), expected);
        }
    }

    #[test]
    fn only_a_provider_id_of_this_cloud_is_looked_up() {
        assert_eq!(
            plan(&with("False", "cloud:///z", false), &Err(Refusal::NoInstance)),
            LifecycleStep::LookUp("cloud:///z")
        );
        assert_eq!(plan(&with("False", "", false), &Err(Refusal::NoInstance)), LifecycleStep::Leave);
        let unknown = Err(Refusal::UnknownProviderId);
        assert_eq!(
            plan(&with("False", "metal://a", false), &unknown),
            LifecycleStep::Refuse(Refusal::UnknownProviderId)
        );
        assert_eq!(plan(&with("True", "metal://a", false), &unknown), LifecycleStep::Leave);
    }

    #[test]
    fn look_ups_that_lead_nowhere_wait_for_the_next_list() {
        let (first, unready) = (Instant::now(), with("False", "cloud:///z", false));
        let second = first + std::time::Duration::from_secs(5);
        let spent = |uid: &str| (uid.to_owned(), Lookup { listed_at: first, was_ready: false, is_foreign: true });
        for memory in
            [LifecycleController([spent("uid-a")].into()), LifecycleController(["x", "y", "z"].map(spent).into())]
        {
            assert!(!memory.may_look_up(&unready, first));
            assert!(memory.may_look_up(&unready, second));
        }
        assert!(!LifecycleController([spent("uid-a")].into()).may_look_up(&with("True", "cloud:///z", false), second));
    }
}
