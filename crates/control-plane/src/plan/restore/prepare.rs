//! Make before break: all that comes between a snapshot's verification and the first deletion of an old machine.

use jiff::SignedDuration;

use super::{Phase, Record, Report, SIGNAL_LIFETIME, Step, Surroundings, Wait, awaiting, boot_deadline, destroy_all};
use crate::plan::view::{View, later};
use crate::plan::{Blocker, Machine, placement};

/// What must be left of the links' life, for the old machines to go in.
const DELETION_ALLOWANCE: SignedDuration = SignedDuration::from_hours(6);

pub fn plan(view: &View, record: &Record, around: &Surroundings) -> Step {
    let made: Vec<_> = view.all().filter(|it| it.first_machine_of.as_ref() == Some(&record.request)).collect();
    if around.is_called_off {
        return destroy_all(&made).unwrap_or(Step::CallOff);
    }
    let held = match record.makes_before_breaking.then(|| check_held(view, record, around, &made)).transpose() {
        Ok(held) => held,
        Err(_) if record.phase == Phase::TakingLastSnapshot => return Step::Enter(Phase::PreparingFirstMachine),
        Err(step) => return step,
    };
    if record.phase == Phase::PreparingFirstMachine {
        return Step::Enter(Phase::TakingLastSnapshot);
    }
    if view.etcd().is_some() && around.lacks_last_snapshot {
        return Step::Wait(Wait::LastSnapshot);
    }
    Step::Commit { held: held.map(|machine| machine.name.clone()) }
}

/// The machine that has the snapshot and waits for the word, or else the step towards one.
fn check_held<'a>(
    view: &View,
    record: &Record,
    around: &Surroundings,
    made: &[&'a Machine],
) -> Result<&'a Machine, Step> {
    let links_last = |machine: &Machine| later(view.now, DELETION_ALLOWANCE) < later(machine.created, SIGNAL_LIFETIME);
    let machine = match made {
        [only] if only.deletion.is_none() && links_last(only) => only,
        _ => return Err(destroy_all(made).unwrap_or_else(|| create(view))),
    };
    match &around.report {
        Report::Unpacked => Ok(machine),
        Report::Unknown(problem) => Err(Step::Wait(Wait::Store(problem.clone()))),
        // The old control plane is not repaired meanwhile, so this must end.
        report if view.now > boot_deadline(record, machine) => Err(Step::Refuse(awaiting(machine, report, true))),
        report => Err(Step::Wait(awaiting(machine, report, true))),
    }
}

fn create(view: &View) -> Step {
    match &view.seen.certificates_problem {
        Some(problem) => Blocker::Certificates(problem.clone()).into(),
        None => Step::CreateFirst { failure_domain: placement::domain_for_new(view), held: true },
    }
}
