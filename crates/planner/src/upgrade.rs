//! The snapshot of etcd that comes before a new version's first machine.

use super::view::View;
use super::{Blocker, Machine, Step, UpgradeSnapshot, remediation};

/// Lets `step`, which adds or removes a machine, through unless it has to wait for the snapshot.
pub fn guard(view: &View, step: Step) -> Result<Step, Blocker> {
    if !needs_snapshot(view) {
        return Ok(step);
    }
    let is_repair = matches!(step, Step::CreateMachine { .. }) && has_lost_a_machine(view);
    if !is_repair || view.seen.upgrade_snapshot != UpgradeSnapshot::Failed {
        return Err(Blocker::Snapshot);
    }
    Ok(if view.seen.snapshot_owed { step } else { Step::OweSnapshot })
}

pub fn tidy(view: &View) -> Option<Step> {
    (view.seen.snapshot_owed && !needs_snapshot(view)).then_some(Step::ClearOwedSnapshot)
}

fn needs_snapshot(view: &View) -> bool {
    let is_new = |machine: &Machine| machine.version.parse().ok().as_ref() == Some(&view.desired.version);
    let has_begun = view.all().any(is_new) && !view.seen.snapshot_owed;
    view.seen.upgrade_snapshot != UpgradeSnapshot::NotNeeded && !has_begun && !view.all().all(is_new)
}

/// Tells repair from scaling up. Stacked etcd always has an odd number of replicas.
fn has_lost_a_machine(view: &View) -> bool {
    let count = view.staying().count();
    count < view.desired.replicas && (count.is_multiple_of(2) || remediation::awaiting_replacement(view).is_some())
}
