//! The machine's files, accounts and clock.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::is_unset;

/// A file to write before any of `preKubeadmCommands` runs.
#[serde_with::apply(_ => #[serde(default, skip_serializing_if = "is_unset")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct File {
    /// Its absolute path. No two files may share one.
    #[serde_with(skip_apply)]
    #[schemars(length(min = 1, max = 512))]
    pub path: String,
    /// Its owner, as `user` or `user:group`.
    #[schemars(length(min = 1, max = 256))]
    pub owner: Option<String>,
    /// Its mode in octal, such as `0640`.
    #[schemars(length(min = 1, max = 16))]
    pub permissions: Option<String>,
    /// How the content is encoded. The machine decodes it.
    pub encoding: Option<Encoding>,
    /// Whether to add to the end of an existing file.
    pub append: Option<bool>,
    /// The content. Set this or `contentFrom`.
    #[schemars(length(min = 1, max = 10240))]
    pub content: Option<String>,
    /// Takes the content from a Secret.
    pub content_from: Option<SecretSource>,
    /// `Template` fills in `.controlPlane.version` and `.machine.version` with Go's template syntax. The default,
    /// `Raw`, does not.
    pub content_format: Option<FileContentFormat>,
}

/// An encoding of a file's content.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Encoding {
    #[serde(rename = "base64")]
    Base64,
    #[serde(rename = "gzip")]
    Gzip,
    #[serde(rename = "gzip+base64")]
    GzipBase64,
}

/// Whether a file's content is a template.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum FileContentFormat {
    Raw,
    Template,
}

/// A value that is kept in a Secret.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SecretSource {
    /// The Secret, which must be in this object's namespace.
    pub secret: SecretKey,
}

/// One entry of a Secret.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct SecretKey {
    /// The Secret's name.
    #[schemars(length(min = 1, max = 253))]
    pub name: String,
    /// The entry's key.
    #[schemars(length(min = 1, max = 256))]
    pub key: String,
}

/// An account to create.
#[serde_with::apply(_ => #[serde(default, skip_serializing_if = "is_unset")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct User {
    /// The login name.
    #[serde_with(skip_apply)]
    #[schemars(length(min = 1, max = 256))]
    pub name: String,
    /// The full name, or another comment.
    #[schemars(length(min = 1, max = 256))]
    pub gecos: Option<String>,
    /// More groups, separated by commas.
    #[schemars(length(min = 1, max = 256))]
    pub groups: Option<String>,
    /// The home directory.
    #[schemars(length(min = 1, max = 256))]
    pub home_dir: Option<String>,
    /// Passed to cloud-init, which does not act on it. To keep a user out, give no key or password. Not for Ignition.
    pub inactive: Option<bool>,
    /// The login shell.
    #[schemars(length(min = 1, max = 256))]
    pub shell: Option<String>,
    /// The password's hash, as in `/etc/shadow`. Set this or `passwdFrom`.
    #[schemars(length(min = 1, max = 256))]
    pub passwd: Option<String>,
    /// Takes the password's hash from a Secret.
    pub passwd_from: Option<SecretSource>,
    /// The main group. The default is one named after the account.
    #[schemars(length(min = 1, max = 256))]
    pub primary_group: Option<String>,
    /// Whether logging in by password is refused.
    pub lock_password: Option<bool>,
    /// A sudoers rule, such as `ALL=(ALL) NOPASSWD:ALL`.
    #[schemars(length(min = 1, max = 256))]
    pub sudo: Option<String>,
    /// Public keys that may log in over SSH.
    #[schemars(length(max = 100), inner(length(min = 1, max = 2048)))]
    pub ssh_authorized_keys: Vec<String>,
}

/// Time synchronisation.
#[serde_with::apply(_ => #[serde(default, skip_serializing_if = "is_unset")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Ntp {
    /// The time servers.
    #[schemars(length(max = 100), inner(length(min = 1, max = 512)))]
    pub servers: Vec<String>,
    /// Whether to set up an NTP client.
    pub enabled: Option<bool>,
}
