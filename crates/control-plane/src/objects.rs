//! The only code that knows a control plane or a config by its kind.

use anyhow::Result;
use capstan_api::capi::{Cluster, ObjectRef};
use capstan_api::contract::{BOOTSTRAP_GROUP, label};
use capstan_api::control_plane::{CapstanControlPlane, CapstanControlPlaneTemplate, CapstanRestore};
pub use capstan_api::family::{Config, ControlPlane, Family};
use capstan_api::meta::Meta;
pub use capstan_planner::observe::{Replica, config_name};
use capstan_runtime::{Key, Operator, Webhooks};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client, Resource};

pub const UPSTREAMS: Family = Family::Kubeadm;

pub fn webhooks(family: Family) -> Webhooks {
    let control_planes = family.resource::<CapstanControlPlane>();
    Webhooks::default()
        .admit_as::<CapstanControlPlane>(&control_planes, |_| {})
        .scale::<CapstanControlPlane>(control_planes)
        .admit_as::<CapstanControlPlaneTemplate>(&family.resource::<CapstanControlPlaneTemplate>(), |_| {})
        .admit::<CapstanRestore>()
        .convert(capstan_api::v1beta1::convert)
}

/// The Cluster's control plane, if it is of this family.
pub fn control_plane_of(cluster: &Cluster, family: Family) -> Option<Key> {
    let name = cluster.spec.control_plane_ref.as_ref()?.name_if_of::<ControlPlane>(&family)?;
    Some(Key::new(cluster.ns(), name))
}

pub fn config_reference(name: &str, family: Family) -> ObjectRef {
    ObjectRef { api_group: BOOTSTRAP_GROUP.into(), kind: Config::kind(&family).into(), name: name.into() }
}

/// Whether a provider of ours is installed for this family's control planes.
pub async fn is_served(client: &Client, family: Family) -> Result<bool> {
    let crds = Api::<CustomResourceDefinition>::all(client.clone());
    let crd = crds.get_metadata_opt(&ControlPlane::crd_name(family)).await?;
    let ours = format!("control-plane-{}", family.conventions().provider);
    Ok(crd.is_some_and(|crd| crd.label(label::PROVIDER) == Some(&ours)))
}

/// Fails as creating the config would, and creates nothing.
pub async fn rehearse_config(operator: &Operator, config: &Config) -> Result<()> {
    let api = Api::<Config>::namespaced_with(operator.client.clone(), config.ns(), &config.family);
    let dry_run = PatchParams::apply(operator.name).dry_run().validation_strict();
    api.patch(config.name(), &dry_run, &Patch::Apply(config)).await?;
    Ok(())
}
