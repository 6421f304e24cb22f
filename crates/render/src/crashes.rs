//! Puts the last words of a control-plane component that keeps exiting into the boot log.

use capstan_api::contract::{BOOTSTRAP_SENTINEL, CRASH_MARKER};

use super::commands::BootCommand;
use super::files::{Content, File};
use super::{Input, Role};

/// Not in `/etc/capstan`, which is read-only on a machine of the pods backend.
const SCRIPT: &str = "/etc/capstan-watch-components.sh";

pub fn file(input: &Input) -> Option<File> {
    let script = include_str!("scripts/watch-components.sh");
    let script = script.replace("@SENTINEL@", BOOTSTRAP_SENTINEL).replace("@MARKER@", CRASH_MARKER);
    (input.role != Role::Worker).then(|| File::for_root("", SCRIPT, "0600", Content::Bytes(script.into())))
}

/// `redirection` sends its output to the boot log. The subshell keeps a user's `wait` from waiting for it.
pub fn step(input: &Input, redirection: &str) -> Option<BootCommand> {
    let command = format!("(sh {SCRIPT} $${redirection} &)");
    (input.role != Role::Worker).then(|| BootCommand::new("watching the components", &command))
}
