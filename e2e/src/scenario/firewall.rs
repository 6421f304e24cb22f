//! Cuts a path in the lab's network for a while.

use crate::command::Run;
use crate::lab::Lab;
use anyhow::Result;

/// Runs `work` while `chain` rejects the TCP packets that iptables' `matches` select.
pub fn rejecting<T>(lab: &Lab, chain: &str, matches: &[&str], work: impl FnOnce() -> Result<T>) -> Result<T> {
    let rule = |action: &str| {
        let mut iptables = lab.command("iptables");
        iptables.args([action, chain, "--protocol", "tcp"]).args(matches).args(["--jump", "REJECT"]).run()
    };
    rule("--insert")?;
    let outcome = work();
    let removed = rule("--delete");
    outcome.and_then(|value| removed.map(|()| value))
}
