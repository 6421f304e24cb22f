//! A control-plane machine that joins while the cluster has more than one CA.
//!
//! kubeadm gives `admin.conf` only the CA that signs, and then uses it at the endpoint, where the other machines may
//! still serve certificates of another. It keeps an `admin.conf` that exists, so this makes one first and widens it.

use anyhow::{Context, Result};

use super::commands::BootCommand;
use super::files::{Content, File, certificates_directory};
use super::{Input, Role};

const SCRIPT: &str = "/etc/capstan-trust/trust-bundle.sh";
/// The folder's name is the user's text, so it reaches the script as a file.
const BUNDLE_PATH: &str = "/etc/capstan-trust/bundle-path";

pub fn files(input: &Input) -> Result<Vec<File>> {
    if !is_needed(input)? {
        return Ok(Vec::new());
    }
    let bundle = format!("{}/ca.crt", certificates_directory(input));
    let entries = [(SCRIPT, include_str!("scripts/trust-bundle.sh")), (BUNDLE_PATH, &bundle)];
    Ok(entries.map(|(path, text)| File::for_root("", path, "0600", Content::Bytes(text.into()))).into())
}

pub fn step(input: &Input, configuration: &str) -> Result<Option<BootCommand>> {
    let command = format!("sh {SCRIPT} {configuration}");
    Ok(is_needed(input)?.then(|| BootCommand::new("trusting each CA", &command)))
}

fn is_needed(input: &Input) -> Result<bool> {
    if input.role != Role::ControlPlane {
        return Ok(false);
    }
    Ok(capstan_pki::ca_pins(input.cluster_ca()).context("the cluster CA")?.len() > 1)
}
