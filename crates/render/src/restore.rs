//! Starting from a snapshot of etcd. Each value reaches the script as a file, so none is read as shell.

use anyhow::{Context, Result, bail, ensure};
use capstan_api::bootstrap::{InitConfiguration, SecretSource};

use super::commands::BootCommand;
use super::files::{Content, File};
use super::{Input, Role, given};

const FIELD: &str = "capstan.restore";
/// Ignition cannot write under `/run`.
const DIRECTORY: &str = "/etc/capstan-restore";
const DEFAULT_REVISION_BUMP: i64 = 1_000_000_000;
/// What these would write is in the snapshot, with the changes that were made since the cluster was founded.
const SKIPPED_PHASES: [&str; 2] = ["upload-config", "addon"];

pub fn files(input: &Input) -> Result<Vec<File>> {
    let Some(restore) = &input.spec.capstan.restore else { return Ok(Vec::new()) };
    ensure!(input.role == Role::Init, "{FIELD} is only for the control-plane machine that runs kubeadm init");
    if let Some(obstacle) = input.spec.restore_obstacle() {
        bail!("{FIELD} cannot be used: {obstacle}");
    }
    let socket = given(&input.spec.init_configuration.node_registration.cri_socket).unwrap_or_default();
    let bump = restore.revision_bump.unwrap_or(DEFAULT_REVISION_BUMP).to_string();
    let optional_link = |field, source: &Option<_>| source.as_ref().map(|it| link(input, field, it)).transpose();
    let flags = &input.spec.cluster_configuration.api_server.extra_args;
    let prefix = flags.iter().rfind(|flag| flag.name == "etcd-prefix").map_or("registry", |flag| &flag.value);
    let node_prefix = format!("/{}/minions/", prefix.trim_matches('/'));
    let entries = [
        ("restore.sh", Some(include_str!("scripts/restore.sh"))),
        ("in-image.sh", Some(include_str!("scripts/in-image.sh"))),
        ("url", Some(link(input, "urlFrom", &restore.url_from)?)),
        ("key", restore.key_from.as_ref().map(|source| key(input, source)).transpose()?),
        ("report-url", optional_link("reportUrlFrom", &restore.report_url_from)?),
        ("start-url", optional_link("startUrlFrom", &restore.start_url_from)?),
        ("sha256", Some(&*restore.sha256)),
        ("ca.crt", given(&restore.ca_certificate)),
        ("revision-bump", Some(&*bump)),
        ("tool-image", given(&restore.tool_image)),
        ("node-prefix", Some(&*node_prefix)),
        ("socket", Some(socket.trim_start_matches("unix://"))),
    ];
    let file = |(name, text): (&str, Option<&str>)| {
        Some(File::for_root(FIELD, &format!("{DIRECTORY}/{name}"), "0600", Content::Bytes(text?.into())))
    };
    Ok(entries.into_iter().filter_map(file).collect())
}

fn link<'a>(input: &'a Input, field: &str, source: &SecretSource) -> Result<&'a str> {
    let field = format!("{FIELD}.{field}");
    let url = str::from_utf8(input.secret(&field, source)?).ok().map(str::trim);
    let url = url.filter(|url| url.starts_with("https://") || url.starts_with("http://"));
    url.with_context(|| format!("{field} does not give an HTTP or HTTPS link"))
}

fn key<'a>(input: &'a Input, source: &SecretSource) -> Result<&'a str> {
    let field = format!("{FIELD}.keyFrom");
    let key = str::from_utf8(input.secret(&field, source)?).ok().map(str::trim);
    let key = key.filter(|key| key.len() == 64 && key.chars().all(|c| c.is_ascii_hexdigit()));
    key.with_context(|| format!("{field} does not give 64 hexadecimal digits"))
}

/// Even outside strict mode a failure ends the boot, or kubeadm would found an empty cluster.
pub fn step(input: &Input, configuration: &str) -> Option<BootCommand> {
    let command = format!("sh {DIRECTORY}/restore.sh {configuration} || exit 1");
    input.spec.capstan.restore.as_ref().map(|_| BootCommand::new("restoring etcd", &command))
}

pub fn adapt_init(input: &Input, init: &mut InitConfiguration) {
    if input.spec.capstan.restore.is_none() {
        return;
    }
    init.skip_phases.extend(SKIPPED_PHASES.map(String::from));
    let data = given(&input.spec.cluster_configuration.etcd.local.data_dir).unwrap_or("/var/lib/etcd");
    let ignored = &mut init.node_registration.ignore_preflight_errors;
    // kubeadm refuses any other entry beside `all`.
    if !ignored.iter().any(|check| check.eq_ignore_ascii_case("all")) {
        ignored.push(format!("DirAvailable-{}", data.replace('/', "-")));
    }
}
