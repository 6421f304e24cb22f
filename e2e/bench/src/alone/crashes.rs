//! A fleet's creation, interrupted when half of its Machines exist.

use std::time::Instant;

use anyhow::{Result, ensure};
use capstan_lab::processes::{Operator, Provider, Request, Sandbox};
use capstan_lab::tools::OLD_KUBERNETES;
use capstan_lab::wait;

use crate::fleet::{self, REPLICAS};
use crate::testbed::{Side, Testbed};

const MACHINES: usize = fleet::SIZE * REPLICAS;

pub fn run() -> Result<Vec<String>> {
    let restarted = create_through(Testbed::in_memory(Side::Ours)?, |testbed| testbed.management.restart_api_server())?;

    // Webhooks are served apart, since no Service stands before the replicas.
    let testbed = Testbed::start_with(Sandbox::new("bench")?, Side::Ours, Provider::InMemory, |provider| {
        Vec::from_iter(Side::Ours.providers().contains(&provider).then(|| "--namespace=unused".to_owned()))
    })?;
    let leaders = replicas(&testbed)?;
    for leader in &leaders {
        wait::until("a leader", 60, || leader.metrics().and_then(|page| require_leader(&page)))?;
    }
    let _standing_by = replicas(&testbed)?;
    let killed = create_through(testbed, |_| {
        drop(leaders);
        Ok(())
    })?;
    Ok(vec![format!("the API server restarts: {restarted}"), format!("both leaders are killed: {killed}")])
}

fn replicas(testbed: &Testbed) -> Result<Vec<Operator>> {
    let launch = |provider: Provider| {
        let namespace = format!("--leader-election-namespace={}", provider.namespace());
        testbed.management.launch(provider, &["--leader-elect", &namespace])
    };
    Side::Ours.providers().into_iter().map(launch).collect()
}

fn require_leader(metrics: &str) -> Result<()> {
    ensure!(metrics.lines().any(|line| line == "capstan_leader 1"), "it does not lead");
    Ok(())
}

fn create_through(mut testbed: Testbed, crash: impl FnOnce(&mut Testbed) -> Result<()>) -> Result<String> {
    let (names, began) = (fleet::names(0..fleet::SIZE), Instant::now());
    testbed.submit(&names)?;
    let count = |testbed: &Testbed, verb: &str| -> Result<usize> {
        let is_counted = |it: &&Request| it.verb == verb && it.resource == "machines" && it.status < 300;
        Ok(testbed.management.requests(Provider::ControlPlane)?.iter().filter(is_counted).count())
    };
    let before = wait::until("half of the Machines", 900, || {
        let created = count(&testbed, "create")?;
        ensure!(created >= MACHINES / 2, "{created} exist");
        Ok(created)
    })?;
    ensure!(before < MACHINES, "the fleet was complete before it could be interrupted");
    crash(&mut testbed)?;
    testbed.wait_for(&names)?;
    let seconds = began.elapsed().as_secs();

    // A duplicate would be deleted again, or leave a part behind.
    testbed.require_machines(MACHINES, OLD_KUBERNETES)?;
    ensure!(count(&testbed, "delete")? == 0, "a Machine was deleted");
    for kind in ["CapstanConfig", "DevMachine"] {
        let found = testbed.management.api().list(kind)?.len();
        ensure!(found == MACHINES, "there are {found} objects of kind {kind}");
    }
    Ok(format!("after {before} Machines; finished in {seconds} s with {MACHINES}, none deleted and no part left over"))
}
