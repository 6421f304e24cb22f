//! The work that both sides do on in-memory machines.

use anyhow::Result;
use capstan_lab::tools::{NEW_KUBERNETES, OLD_KUBERNETES};
use serde_json::json;

use crate::fleet::{self, REPLICAS};
use crate::testbed::{Side, Testbed};
use crate::usage::Usage;

/// Creates and then upgrades `size` clusters at once.
pub fn in_memory(side: Side, title: &str, size: usize) -> Result<Vec<(String, Usage)>> {
    let (testbed, names) = (Testbed::in_memory(side)?, fleet::names(0..size));
    let creation = testbed.measure(|| testbed.create(&names))?;
    testbed.require_machines(size * REPLICAS, OLD_KUBERNETES)?;
    let upgrade = testbed.measure(|| upgrade(&testbed, &names))?;
    testbed.require_machines(size * REPLICAS, NEW_KUBERNETES)?;
    Ok(vec![(format!("{title}-create"), creation), (format!("{title}-upgrade"), upgrade)])
}

fn upgrade(testbed: &Testbed, names: &[String]) -> Result<()> {
    testbed.edit(names, &json!({"version": NEW_KUBERNETES}))?;
    testbed.wait_for(names)
}
