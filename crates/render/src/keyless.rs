//! Whether a control-plane machine can do without the cluster's keys until `kubeadm join` fetches them.

use base64::prelude::*;
use capstan_api::bootstrap::{Encoding, File};

use super::{Input, Role, given};

/// What is missing until then, and the commands that would read it.
const NEEDS: [&str; 8] = [
    "ca.key",
    "front-proxy-ca.key",
    "sa.key",
    "sa.pub",
    "*.key",
    "kubeadm certs",
    "kubeadm init phase",
    "kubeadm join phase",
];
const FETCHING_PHASES: [&str; 2] = ["control-plane-prepare", "control-plane-prepare/download-certs"];

/// The input's certificate key, unless the machine needs the keys themselves.
pub fn usable_key<'a>(input: &Input<'a>, warnings: &mut Vec<String>) -> Option<&'a str> {
    let key = input.certificate_key.filter(|_| input.role == Role::ControlPlane)?;
    match obstacle(input) {
        None => Some(key),
        Some(obstacle) => {
            warnings.push(format!("the user data holds the cluster's private keys, since {obstacle}"));
            None
        }
    }
}

fn obstacle(input: &Input) -> Option<String> {
    let spec = input.spec;
    if spec.has_own_discovery() {
        return Some("joinConfiguration.discovery has a file or a token of its own".into());
    }
    if spec.join_configuration.skip_phases.iter().any(|phase| FETCHING_PHASES.contains(&phase.as_str())) {
        return Some("joinConfiguration.skipPhases leaves out their download".into());
    }
    let etcd_key = spec.cluster_configuration.etcd.external.as_ref().and_then(|etcd| etcd.key_file.rsplit('/').next());
    let needs: Vec<_> = NEEDS.into_iter().chain(etcd_key.filter(|name| !name.is_empty())).collect();
    let check = |field: String, text: &str| {
        let need = needs.iter().find(|need| names(text, need))?;
        Some(format!("{field} names {need}"))
    };
    let commands = [("bootCommands", &spec.boot_commands), ("preKubeadmCommands", &spec.pre_kubeadm_commands)];
    let in_commands = commands.into_iter().find_map(|(field, commands)| {
        commands.iter().enumerate().find_map(|(index, command)| check(format!("{field}[{index}]"), command))
    });
    // A file may be a script that a command runs.
    let in_files = || {
        spec.files.iter().enumerate().find_map(|(index, file)| {
            let text = format!("{} {}", file.path, text_of(input, file));
            check(format!("files[{index}]"), &text)
        })
    };
    let in_units = || {
        let additional = given(&spec.ignition.container_linux_config.additional_config)?;
        check("ignition.containerLinuxConfig.additionalConfig".into(), additional)
    };
    in_commands.or_else(in_files).or_else(in_units)
}

/// `id_rsa.pub` does not name `sa.pub`.
fn names(text: &str, name: &str) -> bool {
    let is_in_word = |before: char| before.is_alphanumeric() || "-_".contains(before);
    text.match_indices(name).any(|(start, _)| !text[..start].ends_with(is_in_word))
}

fn text_of(input: &Input, file: &File) -> String {
    let mut bytes = match &file.content_from {
        Some(source) => input.secret("", source).unwrap_or_default().to_vec(),
        None => file.content.clone().unwrap_or_default().into_bytes(),
    };
    if file.encoding == Some(Encoding::Base64) {
        bytes.retain(|byte| !byte.is_ascii_whitespace());
        bytes = BASE64_STANDARD.decode(&bytes).unwrap_or_default();
    }
    String::from_utf8_lossy(&bytes).into_owned()
}
