//! The pre-terminate hook on control-plane Machines.
//!
//! The control plane removes a machine's etcd member only after every other hook has gone, and the machine's API
//! server fails requests from then on. So this one stays until the load balancer has let the machine go.

mod plan;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use capstan_api::capi::{Cluster, Machine};
use capstan_api::infrastructure::CapstanCluster;
use capstan_api::meta::Meta;
use capstan_runtime::{Key, Next, Queue, Reconcile, Unreadable, is_not_found};
use jiff::Timestamp;
use serde_json::json;

use self::plan::{HOOK, HookStep, Observed, plan};
use crate::fleet::{Fleet, capstan_machine_key, is_shared, owner_key};

const ATTEMPT_DEADLINE: Duration = Duration::from_secs(30);
const RETRY: Duration = Duration::from_secs(2);

struct Controller(Arc<Fleet>);

pub async fn run(fleet: &Arc<Fleet>) -> Result<()> {
    let (queue, machines) = (Queue::default(), fleet.machines.clone());
    queue.follow(&fleet.capstan_machines, |machine| owner_key(machine, "Machine"));
    queue.follow(&fleet.clusters, move |cluster| {
        let members = machines.in_cluster(cluster.ns(), cluster.name()).into_iter();
        members.filter(|machine| machine.is_control_plane()).map(|machine| Key::of(&*machine))
    });
    fleet.operator.control(&fleet.machines, &queue, Arc::new(Controller(fleet.clone()))).await
}

impl Reconcile for Controller {
    type Object = Machine;

    async fn reconcile(&self, machine: Arc<Machine>) -> Result<Next> {
        let fleet = &self.0;
        let Some(key) =
            capstan_machine_key(&machine).filter(|_| machine.is_control_plane() || machine.annotation(HOOK).is_some())
        else {
            return Ok(Next::OnChange);
        };
        let family = fleet.family(machine.ns(), &machine.spec.cluster_name);
        let capstan_machine = fleet.capstan_machines.get(&key.namespace, &key.name);
        let seen = Observed {
            machine: &machine,
            capstan_machine: capstan_machine.as_deref(),
            family: &family,
            has_successor: fleet.has_lasting_control_plane(machine.ns(), &machine.spec.cluster_name),
        };
        let value = match plan(&seen, Timestamp::now()) {
            HookStep::Nothing => return Ok(Next::OnChange),
            HookStep::Add => Some(""),
            HookStep::Release => None,
            HookStep::Drain { cluster, infrastructure, last_try } => {
                match self.drain(cluster, infrastructure, &key.name).await {
                    Ok(()) => {
                        fleet.operator.events.normal(&*machine, "LeftLoadBalancer", "It gets no more API traffic")
                    }
                    Err(cause) if last_try => {
                        let note = format!("Deletion goes on although it is still in the load balancer: {cause:#}");
                        fleet.operator.events.warning(&*machine, "DrainTimedOut", note);
                    }
                    Err(cause) => {
                        tracing::debug!("{cause:#}");
                        return Ok(Next::After(RETRY));
                    }
                }
                None
            }
        };
        match fleet.machines.merge(&machine, json!({"metadata": {"annotations": {HOOK: value}}})).await {
            Err(error) if !is_not_found(&error) => Err(error),
            _ => Ok(Next::OnChange),
        }
    }

    fn needs(&self, machine: &Machine, unreadable: &Unreadable) -> bool {
        machine.is_control_plane() && is_shared(unreadable)
    }
}

impl Controller {
    async fn drain(&self, cluster: &Cluster, infrastructure: &CapstanCluster, capstan_machine: &str) -> Result<()> {
        let attempt = async { self.0.sessions.get(infrastructure).await?.sync_endpoint(&self.0, cluster).await };
        let lingering = tokio::time::timeout(ATTEMPT_DEADLINE, capstan_cloud::urgently(attempt)).await??;
        anyhow::ensure!(!lingering.contains(capstan_machine), "no other API server is ready");
        Ok(())
    }
}
