//! The shell commands of a boot, and strict mode.

use super::jinja::Text;
use super::{Input, Role};

/// Cluster API's sign that a machine has been bootstrapped.
pub const WRITE_SENTINEL: &str = "echo success > /run/cluster-api/bootstrap-success.complete";
/// cloud-init runs `bootcmd` and `runcmd` as separate scripts, so one tells the other of a failure with this file.
pub const BOOT_FAILURE: &str = "/run/capstan-boot-command-failed";

pub struct BootCommand {
    name: String,
    command: Text,
}

impl BootCommand {
    pub fn new(name: &str, command: &str) -> Self {
        Self { name: name.to_owned(), command: Text::literal(command) }
    }

    pub fn list(field: &str, commands: impl IntoIterator<Item = Text>) -> Vec<Self> {
        let step = |(index, command)| Self { name: format!("{field}[{index}]"), command };
        commands.into_iter().enumerate().map(step).collect()
    }

    /// `then` is appended to the command.
    pub fn kubeadm(input: &Input, configuration: &str, then: &str) -> Self {
        let name = if input.role == Role::Init { "kubeadm init" } else { "kubeadm join" };
        let verbosity = input.spec.verbosity.map(|level| format!(" --v {level}")).unwrap_or_default();
        Self::new(name, &format!("{name} --config {configuration}{verbosity}{then}"))
    }
}

/// The lines of one shell script. In strict mode a failure also runs `on_failure`.
pub fn script(input: &Input, steps: Vec<BootCommand>, on_failure: Option<&str>) -> Vec<Text> {
    if input.spec.capstan.strict != Some(true) || steps.is_empty() {
        return steps.into_iter().map(|step| step.command).collect();
    }
    // Each step arms the shell again, since the one before may have run `set +e` or set a trap of its own.
    let on_failure = on_failure.map(|command| format!("  {command}\n")).unwrap_or_default();
    let functions = format!(
        "capstan_report() {{\n  \
           capstan_status=$?\n  \
           [ \"$capstan_status\" -ne 0 ] || return 0\n  \
           echo \"capstan: $capstan_current failed with exit code $capstan_status\" >&2\n\
           {on_failure}  \
           exit \"$capstan_status\"\n\
         }}\n\
         capstan_step() {{ capstan_current=$1; trap capstan_report EXIT; set -e; }}"
    );
    // `set -e` overlooks a failure on the left of `&&`, but not that of the `eval` around it.
    let guard = |step: BootCommand| {
        let mut line = Text::literal("capstan_step ");
        line.append(Text::literal(&step.name).shell_quoted());
        line.append(Text::literal("; eval "));
        line.append(step.command.shell_quoted());
        line
    };
    [Text::literal(&functions)].into_iter().chain(steps.into_iter().map(guard)).collect()
}
