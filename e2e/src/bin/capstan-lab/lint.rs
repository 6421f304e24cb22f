//! The formatters and linters.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use capstan_lab::command::Run;
use capstan_lab::tools::{self, apt};
use capstan_lab::{cache, cmd, kubectl, progress, shipped, user};

pub fn run() -> Result<()> {
    progress!("rustfmt");
    tools::cargo()?.args(["fmt", "--all", "--check"]).show()?;

    progress!("shellcheck");
    apt::ensure(&[apt::SHELLCHECK])?;
    let mut shellcheck = cmd!("shellcheck");
    for folder in [".ci", "hack", "crates", "e2e"] {
        shellcheck.args(cache::files(&tools::repository().join(folder))?.iter().filter(|file| is_shell_script(file)));
    }
    shellcheck.show()?;

    progress!("Ruff and mypy");
    let mut scripts = cache::files(&tools::repository().join("e2e"))?;
    scripts.retain(|file| file.extension().is_some_and(|extension| extension == "py"));
    for (linter, arguments) in [
        ("ruff", ["check", "--no-cache", "--line-length=120"].as_slice()),
        ("ruff", &["format", "--check", "--no-cache", "--line-length=120"]),
        ("mypy", &["--strict", "--ignore-missing-imports", "--explicit-package-bases", "--cache-dir=/dev/null"]),
    ] {
        cmd!(tools::python_linter(linter)?).current_dir(tools::repository()).args(arguments).args(&scripts).run()?;
    }

    progress!("Luacheck");
    lint_health_checks()?;

    progress!("cargo deny");
    let mut deny = user::as_owner(tools::cargo_deny()?);
    deny.current_dir(tools::repository()).args(["--locked", "check", "--deny=warnings"]);
    // Advisories are left out: they come from the network, and change without any change here.
    deny.args(["licenses", "bans", "sources"]).show()?;

    progress!("Clippy");
    tools::cargo()?.args(["clippy", "--workspace", "--all-targets", "--", "--deny=warnings"]).show()?;

    progress!("gofmt and go vet");
    let gofmt = Path::new(tools::go()?.args(["env", "GOROOT"]).text()?.trim()).join("bin/gofmt");
    let sources = cache::files(&tools::repository().join("e2e/upstream"))?;
    // A link leads to a file that is checked where it lies.
    for file in sources.iter().filter(|file| file.ends_with("main.go") && !file.is_symlink()) {
        let module = file.parent().unwrap_or(file);
        let unformatted = cmd!(gofmt, "-l", module).text()?;
        ensure!(unformatted.is_empty(), "gofmt would change {unformatted}");
        tools::go()?.current_dir(module).args(["vet", "-tags=e2e", "./..."]).run()?;
    }
    Ok(())
}

fn lint_health_checks() -> Result<()> {
    apt::ensure(&[apt::LUACHECK])?;
    let settings = shipped::document("gitops/argocd-cm.yaml")?;
    for (key, script) in settings["data"].as_object().context("Argo CD's settings have no scripts")? {
        let mut luacheck = cmd!("luacheck", "-", "--std=lua51", "--read-globals=obj", "--filename", key);
        luacheck.feed(kubectl::text(script).as_bytes())?;
    }
    Ok(())
}

fn is_shell_script(file: &Path) -> bool {
    let text = std::fs::read_to_string(file).unwrap_or_default();
    text.lines().next().is_some_and(|line| line.starts_with("#!") && line.ends_with("sh"))
}
