//! Turns a spec into a machine's user data. It does no I/O, and equal inputs give equal output.
//!
//! Errors and warnings name a field and never quote its content, which may come from a Secret.

mod cloud_config;
mod commands;
mod crashes;
mod files;
mod go_template;
mod ignition;
mod jinja;
mod keyless;
mod kubeadm;
mod restore;
mod staged;
#[cfg(test)]
mod tests;
mod trust;
mod upstream;
mod users;

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use capstan_api::bootstrap::{ConfigSpec, FileContentFormat, Format, SecretSource};
pub use capstan_api::kubeadm::ClusterFacts;
use capstan_budget::Budget;
use capstan_pki::ClusterCertificates;

pub use self::upstream::read_as_upstream;

/// A Secret holds 1 MiB. The rest is for the format's name and a token or two.
pub const LARGEST: usize = (1 << 20) - 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// The first control-plane machine, which runs `kubeadm init`.
    Init,
    ControlPlane,
    Worker,
}

#[derive(Clone, Copy)]
pub enum Certificates<'a> {
    All(&'a ClusterCertificates),
    /// The cluster CA's certificate in PEM, which is enough for a worker.
    ClusterCa(&'a str),
}

/// The values that `spec.secret_references()` names, by Secret and key.
pub type Secrets = BTreeMap<(String, String), Vec<u8>>;

#[derive(Clone, Copy)]
pub struct Input<'a> {
    pub spec: &'a ConfigSpec,
    pub role: Role,
    pub kubernetes_version: &'a str,
    pub cluster: &'a ClusterFacts,
    pub certificates: Certificates<'a>,
    /// The join token, if [`needs_token`].
    pub token: Option<&'a str>,
    /// Asks that a joining control-plane machine fetch the cluster's keys, and open them with this.
    pub certificate_key: Option<&'a str>,
    /// The machine's token becomes valid only once it is its turn to join.
    pub is_staged: bool,
    pub secrets: &'a Secrets,
}

/// Not `Debug`, since `value` holds keys.
#[derive(Clone)]
pub struct UserData {
    pub format: Format,
    pub value: String,
    /// It has the certificate key in place of the cluster's keys.
    pub is_keyless: bool,
    pub warnings: Vec<String>,
}

pub fn render(input: &Input) -> Result<UserData> {
    let budget = Budget::default();
    for (field, wanted) in input.spec.secret_references() {
        let bytes = input.secrets.get(&(wanted.name.clone(), wanted.key.clone())).map_or(0, Vec::len);
        budget.spend_bytes(bytes).context(field)?;
    }
    budget.spend_bytes(serde_json::to_vec(input.spec)?.len()).context("the spec")?;
    users::spend_on_yaml(&input.spec.users, &budget)?;
    let mut warnings = Vec::new();
    let input = &Input { certificate_key: keyless::usable_key(input, &mut warnings), ..*input };
    let format = input.spec.format.unwrap_or_default();
    let value = match format {
        Format::CloudConfig => cloud_config::render(input, &budget, &mut warnings)?,
        Format::Ignition => ignition::render(input, &budget, &mut warnings)?,
    };
    let size = value.len();
    ensure!(size <= LARGEST, "the user data has {size} bytes, and a Secret has room for {LARGEST}");
    Ok(UserData { format, value, is_keyless: input.certificate_key.is_some(), warnings })
}

/// Whether the machine joins with a token that the caller has to make.
pub fn needs_token(spec: &ConfigSpec, role: Role) -> bool {
    let discovery = &spec.join_configuration.discovery;
    role != Role::Init && discovery.file.is_none() && given(&discovery.bootstrap_token.token).is_none()
}

/// Whether [`ClusterFacts::control_plane_version`] is read.
pub fn needs_control_plane_version(spec: &ConfigSpec) -> bool {
    spec.files.iter().any(|file| file.content_format == Some(FileContentFormat::Template))
}

impl Input<'_> {
    fn secret(&self, field: &str, source: &SecretSource) -> Result<&[u8]> {
        let name = &source.secret.name;
        let key = &source.secret.key;
        let value = self.secrets.get(&(name.clone(), key.clone()));
        value.map(Vec::as_slice).with_context(|| format!("{field}: there is no key {key:?} in a Secret {name:?}"))
    }

    fn cluster_ca(&self) -> &str {
        match self.certificates {
            Certificates::All(all) => &all.cluster_ca.cert,
            Certificates::ClusterCa(certificate) => certificate,
        }
    }
}

/// An empty string means the same as an absent one.
fn given(field: &Option<String>) -> Option<&str> {
    field.as_deref().filter(|text| !text.is_empty())
}

/// Drops the nulls and empty lists that stand for unset fields.
fn without_unset(mut value: serde_json::Value) -> serde_json::Value {
    fn prune(value: &mut serde_json::Value) {
        value.as_array_mut().into_iter().flatten().for_each(prune);
        if let Some(fields) = value.as_object_mut() {
            fields.values_mut().for_each(prune);
            fields.retain(|_, field| !field.is_null() && !field.as_array().is_some_and(Vec::is_empty));
        }
    }
    prune(&mut value);
    value
}
