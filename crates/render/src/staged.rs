//! A machine that boots ahead of its turn. It pulls its images, and then waits in kubeadm's discovery.

use anyhow::Result;
use capstan_api::bootstrap::{ConfigSpec, InitConfiguration, JoinConfiguration, PullPolicy};
use capstan_api::kubeadm::{self, ClusterFacts};

use super::Input;
use super::commands::BootCommand;
use super::files::{Content, Document, File};

/// Not in `/run/kubeadm`, where some providers' scripts take a ClusterConfiguration to mean a first machine.
const IMAGES: &str = "/etc/capstan-images.yaml";
const LOG: &str = "/var/log/capstan-images.log";
/// A year. A rollout can be held up for any time, and a machine that gave up would cost it another boot.
const PATIENCE_SECONDS: i32 = 365 * 24 * 3600;

pub fn adapt_join(input: &Input, join: &mut JoinConfiguration) {
    if input.is_staged {
        join.timeouts.discovery_seconds = Some(PATIENCE_SECONDS);
    }
}

/// All that decides which images kubeadm pulls, and how.
pub fn file(input: &Input) -> Result<Option<File>> {
    if !pulls(input) {
        return Ok(None);
    }
    let cluster = &input.spec.cluster_configuration;
    let mut spec = ConfigSpec::default();
    spec.cluster_configuration.image_repository.clone_from(&cluster.image_repository);
    // kubeadm would take a CA with no key for an external one, and ask for all that such a CA should have signed.
    spec.cluster_configuration.certificates_dir = Some("/nonexistent".into());
    spec.cluster_configuration.dns.clone_from(&cluster.dns);
    spec.cluster_configuration.etcd.clone_from(&cluster.etcd);

    let registration = &input.spec.join_configuration.node_registration;
    let mut init = InitConfiguration::default();
    init.node_registration.cri_socket.clone_from(&registration.cri_socket);
    init.node_registration.image_pull_policy = registration.image_pull_policy;
    init.node_registration.image_pull_serial = registration.image_pull_serial;
    init.node_registration.ignore_preflight_errors = vec!["all".into()];

    let version = input.kubernetes_version;
    let cluster = kubeadm::cluster_configuration(&spec, version, &ClusterFacts::default())?;
    let documents = vec![
        Document { field: "clusterConfiguration", value: cluster.document },
        Document { field: "joinConfiguration", value: kubeadm::init_configuration(&init, version)?.document },
    ];
    Ok(Some(File::for_root("", IMAGES, "0600", Content::Yaml(documents))))
}

/// Unlike `config images pull`, this phase obeys the pull policy. The join pulls whatever it fails to, and says why.
pub fn step(input: &Input) -> Option<BootCommand> {
    // The flag's place keeps the words that mark a first machine out of the user data.
    let command = format!("kubeadm --v=0 init phase preflight --config {IMAGES} >{LOG} 2>&1 || true");
    pulls(input).then(|| BootCommand::new("pulling the images", &command))
}

fn pulls(input: &Input) -> bool {
    input.is_staged && input.spec.join_configuration.node_registration.image_pull_policy != Some(PullPolicy::Never)
}
