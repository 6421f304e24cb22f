//! What code that must not know a kind's name needs of a control plane and of its machines' configs.

use kube::Resource;

use crate::bootstrap::{CapstanConfig, ConfigSpec};
use crate::control_plane::{CapstanControlPlane, ControlPlaneSpec, ControlPlaneStatus};

pub trait ControlPlaneKind: Resource<DynamicType = ()> {
    /// The kind of the configs that it makes.
    type Config: ConfigKind;

    fn spec(&self) -> &ControlPlaneSpec;

    fn status(&self) -> Option<&ControlPlaneStatus>;
}

pub trait ConfigKind: Resource<DynamicType = ()> {
    fn spec(&self) -> &ConfigSpec;
}

impl ControlPlaneKind for CapstanControlPlane {
    type Config = CapstanConfig;

    fn spec(&self) -> &ControlPlaneSpec {
        &self.spec
    }

    fn status(&self) -> Option<&ControlPlaneStatus> {
        self.status.as_ref()
    }
}

impl ConfigKind for CapstanConfig {
    fn spec(&self) -> &ConfigSpec {
        &self.spec
    }
}
