//! Carries out a step, and keeps the members in line with what needs no replacement.

use std::sync::Arc;

use anyhow::Result;
use capstan_api::capi::{Machine, MachinePool, MachineSpec};
use capstan_api::contract::label;
use capstan_api::infrastructure::{CapstanMachine, CapstanMachinePool};
use capstan_api::meta::Meta;
use capstan_runtime::{owners, random_suffix};
use kube::ResourceExt;

use super::Controller;
use super::launch::{LAUNCH, Launch};
use super::observe::{Identity, Member};
use super::plan::PoolStep;

/// With the suffix, a name is then short enough for a host name.
const LONGEST_PREFIX: usize = 57;

impl Controller {
    pub async fn execute(
        &self,
        pool: &Arc<CapstanMachinePool>,
        identity: &Identity,
        members: &[Member],
        step: PoolStep,
    ) -> Result<()> {
        let (fleet, events) = (&self.fleet, &self.fleet.operator.events);
        match step {
            PoolStep::Add(launches) => {
                for launch in launches {
                    let member = fleet.capstan_machines.create(&new_member(pool, identity, &launch)?).await?;
                    events.normal(&**pool, "MachineCreated", format!("Created {}", member.name_any()));
                }
            }
            PoolStep::Remove(names, cause) => {
                for member in members.iter().filter(|member| names.contains(&member.name)) {
                    match (&member.machine, &member.object) {
                        (Some(machine), _) => fleet.machines.delete(machine).await?,
                        (None, Some(object)) => fleet.capstan_machines.delete(object).await?,
                        (None, None) => {}
                    }
                    events.normal(&**pool, "MachineDeleted", format!("Deleting {}: {cause}", member.name));
                }
            }
            PoolStep::Wait(_) | PoolStep::Settled | PoolStep::Finish => {}
        }
        Ok(())
    }

    pub async fn maintain(&self, pool: &CapstanMachinePool, owner: &MachinePool, members: &[Member]) -> Result<()> {
        for member in members {
            if let Some(object) = member.object.as_ref().filter(|_| !member.is_leaving() && !pool.is_deleting()) {
                let own = |object: &mut CapstanMachine| owners::set(&mut object.metadata, owners::plain(pool));
                self.fleet.capstan_machines.edit(object, own).await?;
            }
            // A Machine that is being deleted too, so that a new time-out can end a drain that hangs.
            if let Some(machine) = &member.machine {
                self.fleet.machines.edit(machine, |machine| hand_down(&owner.spec.template.spec, machine)).await?;
            }
        }
        Ok(())
    }
}

/// Core gives a pool's Machines none of these.
fn hand_down(template: &MachineSpec, machine: &mut Machine) {
    let spec = &mut machine.spec;
    spec.min_ready_seconds = template.min_ready_seconds;
    spec.readiness_gates.clone_from(&template.readiness_gates);
    let mut deletion = template.deletion.clone().unwrap_or_default();
    // Core's webhook would put its default back.
    let defaulted = spec.deletion.as_ref().and_then(|deletion| deletion.node_deletion_timeout_seconds);
    deletion.node_deletion_timeout_seconds = deletion.node_deletion_timeout_seconds.or(defaulted);
    spec.deletion = Some(deletion).filter(|deletion| *deletion != Default::default());
}

fn new_member(pool: &CapstanMachinePool, identity: &Identity, launch: &Launch) -> Result<CapstanMachine> {
    let prefix: String = pool.name_any().chars().take(LONGEST_PREFIX).collect();
    let name = format!("{}-{}", prefix.trim_end_matches(['.', '-']), random_suffix());
    let mut member = CapstanMachine::new(&name, launch.template.clone());
    member.metadata.namespace = pool.namespace();
    let labels = [
        (label::CLUSTER_NAME, Some(identity.cluster.as_str())),
        (label::POOL_NAME, Some(identity.pool.as_str())),
        (label::WATCH_FILTER, pool.label(label::WATCH_FILTER)),
    ];
    member.labels_mut().extend(labels.into_iter().filter_map(|(key, value)| Some((key.into(), value?.into()))));
    member.annotations_mut().insert(LAUNCH.to_owned(), serde_json::to_string(launch)?);
    // Not the controller: core gives that place to the Machine.
    owners::set(&mut member.metadata, owners::plain(pool));
    Ok(member)
}
