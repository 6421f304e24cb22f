//! The test programs in `e2e/tests`, and how each is run.

pub const UNIT: &str = "unit";
pub const LIFECYCLE: &str = "lifecycle";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Needs {
    Nothing,
    /// Root, and a network namespace with no uplink.
    Namespace,
    /// A management cluster with the providers in it.
    Lab,
}

/// How much of a target a plain `hack/test` runs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ByDefault {
    All,
    /// The tests with one of these in their names.
    Only(&'static [&'static str]),
    /// The tests without this in their names.
    Except(&'static str),
    None,
}

pub struct Target {
    pub name: &'static str,
    /// The word that selects it.
    pub part: &'static str,
    pub needs: Needs,
    /// How many of its tests run at once. By default, one for each core.
    pub threads: Option<u8>,
    pub by_default: ByDefault,
}

const fn processes(name: &'static str, part: &'static str, threads: Option<u8>, by_default: ByDefault) -> Target {
    Target { name, part, needs: Needs::Namespace, threads, by_default }
}

/// Scenarios with real nodes take turns, since each wants the whole machine.
const fn real_nodes(name: &'static str, part: &'static str, by_default: ByDefault) -> Target {
    Target { name, part, needs: Needs::Lab, threads: Some(1), by_default }
}

/// Tests of a simulator mostly wait.
const WAITING: Option<u8> = Some(6);
const SIMULATED: &[&str] = &["hetzner::", "outscale::", "cloudstack::"];
const UPGRADE_AND_RESTORE: &[&str] = &["upgrade::older_workers_are_replaced_and_only_a_restore_goes_back_a_version"];

pub const TARGETS: [Target; 21] = [
    processes("rendering", "rendering", None, ByDefault::All),
    processes("compatibility", "compatibility", None, ByDefault::All),
    processes("integration", "integration", None, ByDefault::All),
    processes("backend_contract", "backends", WAITING, ByDefault::Only(SIMULATED)),
    processes("cloud_specifics", "backends", WAITING, ByDefault::All),
    // Replaying an hour takes as long as the rest together.
    processes("ccm_simulated", "ccm", WAITING, ByDefault::Except("an_idle_hour")),
    // Each test has a management cluster of its own.
    processes("isolation", "isolation", Some(3), ByDefault::None),
    processes("fleet", "fleet", Some(1), ByDefault::Only(&["alerts::"])),
    processes("takeover_in_memory", "takeover", Some(1), ByDefault::None),
    // It starts the demo, which is a lab of its own.
    processes("tutorial", "tutorial", Some(1), ByDefault::None),
    real_nodes("end_to_end", "end-to-end", ByDefault::All),
    real_nodes("lifecycle", LIFECYCLE, ByDefault::None),
    real_nodes("recovery", "recovery", ByDefault::Only(UPGRADE_AND_RESTORE)),
    real_nodes("rotation", "rotation", ByDefault::None),
    real_nodes("ecosystem", "ecosystem", ByDefault::None),
    real_nodes("backends_on_nodes", "backends", ByDefault::None),
    real_nodes("ccm_on_nodes", "ccm", ByDefault::None),
    real_nodes("takeover_on_nodes", "takeover", ByDefault::None),
    real_nodes("versions", "versions", ByDefault::None),
    real_nodes("hosts", "hosts", ByDefault::None),
    processes("release", "release", Some(1), ByDefault::None),
];

/// Every word that selects tests.
pub fn parts() -> Vec<&'static str> {
    let mut parts = vec![UNIT];
    for target in &TARGETS {
        if !parts.contains(&target.part) {
            parts.push(target.part);
        }
    }
    parts
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn the_table_lists_every_target() {
        let folders = std::fs::read_dir(capstan_lab::tools::repository().join("e2e/tests")).unwrap();
        let found: BTreeSet<_> = folders.map(|folder| folder.unwrap().file_name().into_string().unwrap()).collect();
        assert_eq!(found, TARGETS.iter().map(|target| target.name.to_owned()).collect());
    }
}
