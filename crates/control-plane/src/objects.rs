//! The only code that knows a control plane or a config by its kind.

use anyhow::Result;
use capstan_api::bootstrap::{CapstanConfig, ConfigSpec};
use capstan_api::capi::{Cluster, Machine, ObjectRef};
use capstan_api::control_plane::{CapstanControlPlane, CapstanControlPlaneTemplate, CapstanRestore};
use capstan_api::meta::Meta;
use capstan_planner::observe;
use capstan_runtime::{Key, Operator, Webhooks};
use kube::api::{ObjectMeta, Patch, PatchParams};
use kube::{Api, Resource};

pub type ControlPlane = CapstanControlPlane;
pub type Config = CapstanConfig;
pub type Replica = observe::Replica<Config>;

pub fn webhooks() -> Webhooks {
    Webhooks::default()
        .admit::<CapstanControlPlane>()
        .scale::<CapstanControlPlane>()
        .admit::<CapstanControlPlaneTemplate>()
        .admit::<CapstanRestore>()
        .convert(capstan_api::v1beta1::convert)
}

/// The control planes' kind, for messages.
pub fn kind() -> String {
    ControlPlane::kind(&()).into()
}

/// The Cluster's control plane, if it is of our kind.
pub fn control_plane_of(cluster: &Cluster) -> Option<Key> {
    Some(Key::new(cluster.ns(), cluster.spec.control_plane_ref.as_ref()?.name_if::<ControlPlane>()?))
}

/// The Machine's config, if it is of our kind.
pub fn config_name(machine: &Machine) -> Option<&str> {
    observe::config_name::<Config>(machine)
}

pub fn config_reference(name: &str) -> ObjectRef {
    ObjectRef { api_group: Config::group(&()).into(), kind: Config::kind(&()).into(), name: name.into() }
}

pub fn new_config(metadata: ObjectMeta, spec: ConfigSpec) -> Config {
    Config { metadata, spec, status: None }
}

/// Fails as creating the config would, and creates nothing.
pub async fn rehearse_config(operator: &Operator, config: &Config) -> Result<()> {
    let api = Api::<Config>::namespaced(operator.client.clone(), config.ns());
    let dry_run = PatchParams::apply(operator.name).dry_run().validation_strict();
    api.patch(config.name(), &dry_run, &Patch::Apply(config)).await?;
    Ok(())
}
