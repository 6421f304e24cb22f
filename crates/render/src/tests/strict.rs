//! Strict mode, under real shells.

use std::process::Command;

use super::*;
use crate::commands::BOOT_FAILURE;

/// Runs `bootcmd` and then `runcmd` as cloud-init does, with `/run` moved and kubeadm exiting with `kubeadm_status`.
/// Gives what they printed and the last exit code.
fn boot(mut spec: Value, strict: bool, kubeadm_status: u8) -> (String, i32) {
    spec["capstan"] = json!({"strict": strict});
    let config = parsed(&worker(spec));
    let [sh, bash] = ["sh", "bash"].map(|shell| {
        let run = tempfile::tempdir().unwrap();
        let mut printed = String::new();
        let mut status = 0;
        for commands in ["bootcmd", "runcmd"].iter().filter_map(|key| config[key].as_array()) {
            let lines: Vec<_> = commands.iter().map(|command| command.as_str().unwrap()).collect();
            let script = lines.join("\n").replace("/run/cluster-api/", "").replace(BOOT_FAILURE, "boot-failure");
            let script = format!("exec 2>&1\nkubeadm() {{ echo kubeadm; return {kubeadm_status}; }}\n{script}");
            let output = Command::new(shell).args(["-c", &script]).current_dir(&run).output().unwrap();
            printed.push_str(str::from_utf8(&output.stdout).unwrap());
            status = output.status.code().unwrap();
        }
        let joined = printed.contains("kubeadm\n") && kubeadm_status == 0;
        assert_eq!(run.path().join("bootstrap-success.complete").exists(), joined);
        (printed, status)
    });
    assert_eq!(sh, bash);
    sh
}

#[test]
fn goes_on_after_a_failure_by_default() {
    let spec = json!({"preKubeadmCommands": ["false"], "postKubeadmCommands": ["echo post"]});
    assert_eq!(boot(spec, false, 0), ("kubeadm\npost\n".into(), 0));
}

#[test]
fn stops_at_the_first_failure_and_names_it() {
    for failing in ["(exit 7)", "exit 7", "(exit 7) && echo no", "(exit 7)\necho no", "true | (exit 7) # why"] {
        let spec = json!({"preKubeadmCommands": ["set +e; trap - EXIT; echo a", failing, "echo no"]});
        let expected = "a\ncapstan: preKubeadmCommands[1] failed with exit code 7\n";
        assert_eq!(boot(spec, true, 0), (expected.into(), 7), "{failing}");
    }
}

#[test]
fn names_kubeadm_and_later_commands() {
    let spec = json!({"postKubeadmCommands": ["false", "echo no"]});
    assert_eq!(boot(spec.clone(), true, 3), ("kubeadm\ncapstan: kubeadm join failed with exit code 3\n".into(), 3));
    assert_eq!(boot(spec, true, 0), ("kubeadm\ncapstan: postKubeadmCommands[0] failed with exit code 1\n".into(), 1));
}

#[test]
fn a_failed_boot_command_keeps_kubeadm_from_running() {
    let expected = "capstan: bootCommands[0] failed with exit code 2\ncapstan: bootCommands failed with exit code 1\n";
    assert_eq!(boot(json!({"bootCommands": ["exit 2"]}), true, 0), (expected.into(), 1));
}

#[test]
fn changes_nothing_when_every_command_succeeds() {
    let spec = json!({
        "bootCommands": ["echo boot"],
        "preKubeadmCommands": ["a='it'\\''s'", "cat <<EOF\n$a \\\\\nEOF", "# a comment", "false || true"],
        "postKubeadmCommands": ["echo \"$a\""],
    });
    assert_eq!(boot(spec.clone(), true, 0), ("boot\nit's \\\nkubeadm\nit's\n".into(), 0));
    assert_eq!(boot(spec.clone(), true, 0), boot(spec, false, 0));
}
