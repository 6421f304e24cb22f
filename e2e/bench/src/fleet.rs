//! Creating, changing and awaiting control planes.

use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use capstan_lab::kubectl::{self, name};
use capstan_lab::processes::{Provider, Sandbox};
use capstan_lab::tools::OLD_KUBERNETES;
use capstan_lab::wait;
use serde_json::{Value, json};

use crate::testbed::{Side, Testbed};

pub const SIZE: usize = 30;
pub const REPLICAS: usize = 3;
/// One control plane is read at a time, so looking costs both sides the same, whatever the fleet's size.
const LOOK: Duration = Duration::from_millis(250);
const PATIENCE: Duration = Duration::from_secs(3600);

pub fn names(numbers: Range<usize>) -> Vec<String> {
    numbers.map(|number| format!("c{number}")).collect()
}

impl Testbed {
    pub fn in_memory(side: Side) -> Result<Self> {
        Self::start(Sandbox::new("bench")?, side, Provider::InMemory)
    }

    /// Creates in-memory clusters, and does not wait for them.
    pub fn submit(&self, names: &[String]) -> Result<()> {
        for name in names {
            let manifest = include_str!("in_memory.yaml").replace("NAME", name).replace("VERSION", OLD_KUBERNETES);
            self.side
                .objects(&manifest)?
                .iter()
                .try_for_each(|object| self.management.api().create(object).map(drop))?;
        }
        Ok(())
    }

    pub fn create(&self, names: &[String]) -> Result<()> {
        self.submit(names)?;
        self.wait_for(names)
    }

    /// Merges `spec` into each control plane's.
    pub fn edit(&self, names: &[String], spec: &Value) -> Result<()> {
        let (api, kind) = (self.management.api(), self.side.control_plane_kind());
        names.iter().try_for_each(|name| api.patch(kind, name, &json!({"spec": spec})).map(drop))
    }

    /// Waits until each control plane has the machines that its spec asks for, all ready, and no others.
    pub fn wait_for(&self, names: &[String]) -> Result<()> {
        let began = Instant::now();
        for name in names {
            loop {
                let control_plane = self.management.api().get(self.side.control_plane_kind(), name)?;
                if is_settled(&control_plane) {
                    break;
                }
                ensure!(began.elapsed() < PATIENCE, "{name} does not settle: {:#}", control_plane["status"]);
                std::thread::sleep(LOOK);
            }
        }
        Ok(())
    }

    /// Checks the control planes' word against the Machines.
    pub fn require_machines(&self, count: usize, version: &str) -> Result<()> {
        wait::until("the Machines to bear out their control planes", 30, || {
            let machines = self.management.api().list("Machine")?;
            ensure!(machines.len() == count, "there are {} Machines, not {count}", machines.len());
            machines.iter().try_for_each(|machine| {
                ensure!(machine["spec"]["version"] == version, "{} is not at {version}", name(machine));
                kubectl::require(machine, "Ready")
            })
        })
    }
}

fn is_settled(control_plane: &Value) -> bool {
    let (spec, status) = (&control_plane["spec"], &control_plane["status"]);
    status["observedGeneration"] == control_plane["metadata"]["generation"]
        && status["version"] == spec["version"]
        && ["replicas", "readyReplicas", "upToDateReplicas"].iter().all(|count| status[count] == spec["replicas"])
}
