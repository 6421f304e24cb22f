//! A preview, in words.

use capstan_planner::{Cause, Change, Outdated, Preview};

pub fn text(title: &str, preview: &Preview, notes: &[&str]) -> String {
    let deleted = preview.changes.iter().filter(|change| matches!(change, Change::Delete { .. })).count();
    let mut lines = vec![match (preview.changes.len() - deleted, deleted) {
        (0, 0) if preview.blocked.is_some() => {
            format!("{title}: no machine can be created or deleted as things stand.")
        }
        (0, 0) => format!("{title}: no machine would be created or deleted."),
        (created, _) => format!("{title}: {created} to create, {deleted} to delete, in this order:"),
    }];
    lines.extend((1..).zip(&preview.changes).map(|(number, change)| format!("{number:>3}. {}", describe(change))));
    lines.extend(preview.blocked.iter().map(|blocker| format!("The control plane would wait: {blocker}.")));
    lines.extend(
        preview
            .left
            .iter()
            .map(|(machine, reasons)| format!("Still to replace: {machine} {}", Outdated::describe(reasons))),
    );
    lines.extend(preview.scheduled.map(|time| format!("spec.rollout.after takes effect at {time}.")));
    lines.extend(preview.held_back.iter().map(|blocker| format!("The rollout would not start yet: {blocker}.")));
    lines.extend(notes.iter().map(ToString::to_string));
    lines.join("\n") + "\n"
}

pub fn describe(change: &Change) -> String {
    match change {
        Change::Create { failure_domain: Some(domain), .. } => format!("create a machine in {domain}"),
        Change::Create { failure_domain: None, .. } => "create a machine".to_owned(),
        Change::Delete { machine, cause: Cause::Rollout, reasons } => {
            format!("delete {machine}: {}", Outdated::describe(reasons))
        }
        Change::Delete { machine, cause, .. } => format!("delete {machine} {cause}"),
    }
}
