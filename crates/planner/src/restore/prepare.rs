//! Make before break: all that comes between a snapshot's verification and the first deletion of an old machine.

use jiff::SignedDuration;

use super::{
    Phase, Record, Report, RestoreStep, SIGNAL_LIFETIME, Surroundings, Wait, awaiting, boot_deadline, create_first,
    destroy_all,
};
use crate::Machine;
use crate::view::{View, later};

/// What must be left of the links' life, for the old machines to go in.
const DELETION_ALLOWANCE: SignedDuration = SignedDuration::from_hours(6);

pub fn plan(view: &View, record: &Record, around: &Surroundings) -> RestoreStep {
    let made: Vec<_> = view.all().filter(|it| it.first_machine_of.as_ref() == Some(&record.request)).collect();
    if around.is_called_off {
        return destroy_all(&made).unwrap_or(RestoreStep::CallOff);
    }
    let held = match record.makes_before_breaking.then(|| check_held(view, record, around, &made)).transpose() {
        Ok(held) => held,
        Err(_) if record.phase == Phase::TakingLastSnapshot => return RestoreStep::Enter(Phase::PreparingFirstMachine),
        Err(step) => return step,
    };
    if record.phase == Phase::PreparingFirstMachine {
        return RestoreStep::Enter(Phase::TakingLastSnapshot);
    }
    if view.etcd().is_some() && around.lacks_last_snapshot {
        return RestoreStep::Wait(Wait::LastSnapshot);
    }
    RestoreStep::Commit { held: held.map(|machine| machine.name.clone()) }
}

/// The machine that has the snapshot and waits for the word, or else the step towards one.
fn check_held<'a>(
    view: &View,
    record: &Record,
    around: &Surroundings,
    made: &[&'a Machine],
) -> Result<&'a Machine, RestoreStep> {
    let links_last = |machine: &Machine| later(view.now, DELETION_ALLOWANCE) < later(machine.created, SIGNAL_LIFETIME);
    let machine = match made {
        [only] if only.deletion.is_none() && links_last(only) => only,
        _ => return Err(destroy_all(made).unwrap_or_else(|| create_first(view, true))),
    };
    match &around.report {
        Report::Unpacked => Ok(machine),
        Report::Unknown(problem) => Err(RestoreStep::Wait(Wait::Store(problem.clone()))),
        // The old control plane is not repaired meanwhile, so this must end.
        report if view.now > boot_deadline(record, machine) => {
            Err(RestoreStep::Refuse(awaiting(machine, report, true)))
        }
        report => Err(RestoreStep::Wait(awaiting(machine, report, true))),
    }
}
