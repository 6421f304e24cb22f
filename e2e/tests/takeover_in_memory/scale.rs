//! Cluster API's own `ScaleSpec`, with `capstan-kubeadm` serving its kinds.

use anyhow::Result;
use capstan_lab::in_memory;
use capstan_lab::processes::Provider;
use capstan_lab::scenario::upstream::{ALL_KINDS, hand_to_upstream};
use capstan_lab::specs::{self, Flavor};
use serde_json::json;

use crate::site::Site;

#[test]
#[ignore = "needs the lab"]
fn ten_clusters_are_created_upgraded_and_deleted() -> Result<()> {
    let site = Site::start("scale", Provider::FOR_KUBEADM)?;
    let mut flavor = Flavor { objects: in_memory::manifest(in_memory::Flavor::Class, "${CLUSTER_NAME}")? };
    hand_to_upstream(&mut flavor.objects, &ALL_KINDS)?;
    let topology = &mut flavor.spec("Cluster")?["topology"];
    topology["version"] = json!("${KUBERNETES_VERSION}");
    topology["controlPlane"]["replicas"] = json!("${CONTROL_PLANE_MACHINE_COUNT}");
    specs::run_in(&site.management, "scale", &flavor)
}
