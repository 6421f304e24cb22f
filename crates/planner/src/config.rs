//! The bootstrap config of a new machine.

use capstan_api::bootstrap::ConfigSpec;
use capstan_api::control_plane::ControlPlaneSpec;
use capstan_api::version::Version;

use super::Role;

const LOCAL_MODE: &str = "ControlPlaneKubeletLocalMode";

/// The control plane's config without the section for the other role.
pub fn config_for(spec: &ControlPlaneSpec, role: Role) -> ConfigSpec {
    let mut config = spec.kubeadm_config_spec.clone();
    match role {
        Role::Init => config.join_configuration = Default::default(),
        Role::Join => {
            config.init_configuration = Default::default();
            config.join_configuration.control_plane.get_or_insert_default();
        }
    }
    // Otherwise a new kubelet would talk, through the endpoint, to API servers older than itself. Later releases
    // always behave so, and refuse the gate.
    if spec.version.parse::<Version>().is_ok_and(|version| ((1, 31)..=(1, 35)).contains(&version.release())) {
        config.cluster_configuration.feature_gates.entry(LOCAL_MODE.to_owned()).or_insert(true);
    }
    config
}

pub fn has_local_kubelets(spec: &ControlPlaneSpec) -> bool {
    let gates = &spec.kubeadm_config_spec.cluster_configuration.feature_gates;
    spec.version.parse::<Version>().is_ok_and(|it| it.release() >= (1, 31)) && gates.get(LOCAL_MODE) != Some(&false)
}
