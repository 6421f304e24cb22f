//! The tutorial's commands, as they are written.
#![cfg(test)]

use anyhow::{Result, ensure};
use capstan_lab::command::Run;
use capstan_lab::lab::Lab;
use capstan_lab::{cmd, tools};

const PAGE: &str = include_str!("../../../docs/tutorial.md");

#[test]
#[ignore = "needs the lab"]
fn each_command_succeeds_and_nothing_is_left() -> Result<()> {
    let demo = Lab::named("demo")?;
    ensure!(!demo.is_up(), "a demo is up, and this test needs its name; `hack/demo down` removes it");
    let script: String = PAGE.split("```").filter_map(|block| block.strip_prefix("sh\n")).collect();
    let mut shell = cmd!("sh", "-eux", "-c", script);
    // The demo's own default would compile again what the tests have just built.
    let outcome = shell.current_dir(tools::repository()).env("CARGO_INCREMENTAL", "1").show();
    let is_left = demo.is_up();
    demo.down()?;
    outcome?;
    ensure!(!is_left, "it leaves the demo up");
    Ok(())
}
