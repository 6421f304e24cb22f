//! How a config differs from the spec by upstream's rules, which forgive neither flags' order nor a spelt-out default.
//!
//! Were we more forgiving on its kinds, a machine that we had left alone would be replaced once upstream is back.

use capstan_api::bootstrap::{ConfigSpec, JoinControlPlane};
use capstan_api::control_plane::ControlPlaneSpec;
use serde_json::{Value, json};

use super::{Drift, ROOT, differences};
use crate::{Role, config_for};

pub fn config_drift(config: &ConfigSpec, spec: &ControlPlaneSpec) -> Vec<Drift> {
    let for_join = config_for(spec, Role::Join);
    let mut config = config.clone();
    if is_for_join(&config) {
        config.join_configuration.control_plane.get_or_insert_default();
        return compare(config, for_join);
    }
    if compare(as_join(config.clone(), &for_join), for_join).is_empty() {
        return Vec::new();
    }
    compare(config, config_for(spec, Role::Init))
}

fn is_for_join(config: &ConfigSpec) -> bool {
    let join = &config.join_configuration;
    join.control_plane.is_some() || !join.node_registration.kubelet_extra_args.is_empty()
}

/// The config that would have made the same machine by a join.
fn as_join(mut config: ConfigSpec, wanted: &ConfigSpec) -> ConfigSpec {
    let init = std::mem::take(&mut config.init_configuration);
    let join = &mut config.join_configuration;
    join.timeouts = init.timeouts;
    join.patches = init.patches;
    join.skip_phases = init.skip_phases;
    join.node_registration = init.node_registration;
    join.control_plane = Some(JoinControlPlane { local_api_endpoint: init.local_api_endpoint });
    join.ca_cert_path.clone_from(&wanted.join_configuration.ca_cert_path);
    config
}

fn compare(has: ConfigSpec, wants: ConfigSpec) -> Vec<Drift> {
    differences(ROOT, &comparable(has), &comparable(wants))
}

fn comparable(mut config: ConfigSpec) -> Value {
    config.apply_former_defaults();
    config.cluster_configuration.control_plane_endpoint = None;
    config.cluster_configuration.dns = Default::default();
    config.join_configuration.discovery = Default::default();
    config.init_configuration.timeouts.control_plane_component_health_check_seconds = None;
    config.join_configuration.timeouts.control_plane_component_health_check_seconds = None;
    config.capstan.kube_proxy_configuration = None;
    config.capstan.restore = None;
    let mut value = json!(config);
    drop_zero_divisors(&mut value);
    value
}

/// Go writes a quantity that is not set as zero.
fn drop_zero_divisors(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(drop_zero_divisors),
        Value::Object(fields) => {
            fields.retain(|key, value| key != "divisor" || value != "0");
            fields.values_mut().for_each(drop_zero_divisors);
        }
        _ => {}
    }
}
