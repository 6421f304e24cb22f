//! Optimised builds of Capstan's programs, which need no library at run time.

use std::path::PathBuf;

use anyhow::{Result, bail};

use super::apt;
use super::workspace::{artifacts_of, cargo, executable};
use crate::command::Run;
use crate::{netns, progress, user};

pub const IN_IMAGES: [&str; 4] =
    ["capstan-bootstrap", "capstan-control-plane", "capstan-infrastructure", "capstan-ccm"];
/// Their dependencies have features that the operators do not need.
const LAB: [&str; 4] = ["capstan-lab", "capstan-bench", "capstan-fuzz", "capstan-simulators"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Architecture {
    Amd64,
    Arm64,
}

impl Architecture {
    pub const ALL: [Self; 2] = [Self::Amd64, Self::Arm64];

    pub fn of_this_machine() -> Result<Self> {
        match Self::ALL.into_iter().find(|it| it.processor() == std::env::consts::ARCH) {
            Some(architecture) => Ok(architecture),
            None => bail!("Capstan is not built for {}", std::env::consts::ARCH),
        }
    }

    /// As images spell it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Amd64 => "amd64",
            Self::Arm64 => "arm64",
        }
    }

    /// As compilers and QEMU spell it.
    pub fn processor(self) -> &'static str {
        match self {
            Self::Amd64 => "x86_64",
            Self::Arm64 => "aarch64",
        }
    }

    /// glibc rather than musl, so a release allocates memory and resolves names as the builds that the tests run do.
    fn target(self) -> String {
        format!("{}-unknown-linux-gnu", self.processor())
    }

    fn install_cross_compilers(self) -> Result<()> {
        apt::ensure(match self {
            Self::Amd64 => apt::CROSS_TO_AMD64,
            Self::Arm64 => apt::CROSS_TO_ARM64,
        })?;
        let target = self.target();
        let library = user::as_owner("rustc").args(["--print=target-libdir", "--target", &target]).text()?;
        if PathBuf::from(library.trim()).exists() {
            return Ok(());
        }
        progress!("Installing Rust's library for {target}");
        netns::on_host(|| user::as_owner("rustup").args(["target", "add", &target]).run())
    }
}

/// One of the workspace's programs, which reports `version` if that is given.
///
/// Those [`IN_IMAGES`] are built together, since linking one keeps only a single core busy.
pub fn static_binary(name: &str, architecture: Architecture, version: Option<&str>) -> Result<PathBuf> {
    let target = architecture.target();
    let mut cargo = cargo()?;
    cargo.args(["build", "--workspace", "--release", "--target", &target]);
    cargo.args(LAB.map(|lab| format!("--exclude={lab}")));
    let programs = if IN_IMAGES.contains(&name) { &IN_IMAGES[..] } else { &[name] };
    cargo.args(programs.iter().map(|name| format!("--bin={name}")));
    // No other source of flags can override this one.
    cargo.env("CARGO_ENCODED_RUSTFLAGS", "-Ctarget-feature=+crt-static");
    cargo.envs(version.map(|version| ("CAPSTAN_RELEASE_VERSION", version)));
    if architecture != Architecture::of_this_machine()? {
        architecture.install_cross_compilers()?;
        let variable = format!("CARGO_TARGET_{}_LINKER", target.replace('-', "_").to_uppercase());
        cargo.env(variable, format!("{}-linux-gnu-gcc", architecture.processor()));
    }
    progress!("Building {name} for {}", architecture.name());
    executable(&artifacts_of(&mut cargo)?, name)
}
