//! Where machines cannot wait for their turn to join.

use super::ControlPlaneSpec;
use crate::version::Version;

/// Their providers fail a machine whose bootstrap takes minutes, or count it as missing until that has ended.
const IMPATIENT_TEMPLATES: [&str; 4] =
    ["AzureMachineTemplate", "DevMachineTemplate", "DockerMachineTemplate", "HetznerBareMetalMachineTemplate"];

impl ControlPlaneSpec {
    /// Why no machine of this spec is staged, on a kind that stages them `by_default` or not.
    pub fn staging_obstacle(&self, by_default: bool) -> Option<&'static str> {
        if self.kubeadm_config_spec.has_own_discovery() {
            return Some("joinConfiguration.discovery has a file or a token of its own");
        }
        if self.version.parse::<Version>().is_ok_and(|version| version.release() < (1, 31)) {
            return Some("kubeadm can wait for its turn only from v1.31");
        }
        let template = &self.machine_template.spec.infrastructure_ref.kind;
        match self.capstan.staged_joins {
            Some(true) => None,
            Some(false) => Some("capstan.stagedJoins is false"),
            None if !by_default => Some("capstan.stagedJoins is not set"),
            None if IMPATIENT_TEMPLATES.contains(&template.as_str()) => Some(
                "the infrastructure provider may give up on a machine that waits, and capstan.stagedJoins is not set",
            ),
            None => None,
        }
    }
}
