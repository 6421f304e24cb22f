//! Runs the real binary, as a user would.
#![cfg(test)]

mod convert;
mod plan;
mod render;

use std::io::Write;
use std::process::{Child, Command, Stdio};

const TEMPLATE: &str = include_str!("template.yaml");

struct Outcome {
    code: Option<i32>,
    stdout: Vec<u8>,
    stderr: String,
}

impl Outcome {
    fn text(&self) -> &str {
        assert_eq!(self.code, Some(0), "{}", self.stderr);
        str::from_utf8(&self.stdout).unwrap()
    }
}

fn start(arguments: &str) -> Child {
    let mut command = Command::new(env!("CARGO_BIN_EXE_capstan"));
    command.args(arguments.split(' ')).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command.spawn().unwrap()
}

fn finish(mut child: Child, input: impl AsRef<[u8]>) -> Outcome {
    child.stdin.take().unwrap().write_all(input.as_ref()).unwrap();
    let output = child.wait_with_output().unwrap();
    Outcome { code: output.status.code(), stdout: output.stdout, stderr: String::from_utf8(output.stderr).unwrap() }
}

fn capstan(arguments: &str, input: impl AsRef<[u8]>) -> Outcome {
    finish(start(arguments), input)
}

#[test]
fn a_closed_pipe_is_no_failure() {
    for arguments in ["convert -", "render - --role worker"] {
        let mut child = start(arguments);
        drop((child.stdout.take(), child.stderr.take()));
        assert_eq!(finish(child, TEMPLATE).code, Some(0), "{arguments}");
    }
}

#[test]
fn a_missing_file_is_named() {
    let outcome = capstan("convert no-such.yaml", "");
    assert_eq!(outcome.code, Some(1));
    assert!(outcome.stderr.starts_with("error: cannot read no-such.yaml: "), "{}", outcome.stderr);
}

#[test]
fn bash_completes_a_flags_values() {
    let ask =
        r#"COMP_WORDS=(capstan render --role co); COMP_CWORD=3; _capstan capstan co --role; echo "${COMPREPLY[@]}""#;
    let script = format!("{}\n{ask}", capstan("completion bash", "").text());
    let answer = Command::new("bash").args(["-c", &script]).output().unwrap();
    assert_eq!(str::from_utf8(&answer.stdout).unwrap(), "control-plane\n");
}
