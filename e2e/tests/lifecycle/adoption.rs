use anyhow::{Result, ensure};
use capstan_lab::kubectl::name;
use capstan_lab::scenario::{self, Shape};
use capstan_lab::wait;
use serde_json::json;

use crate::{CONTROL_PLANE, machine_names, require_ownership, settle, timed, wait_for_activity};

#[test]
#[ignore = "needs the lab"]
fn a_bare_machine_is_adopted_as_it_is_and_later_replaced_like_any_other() -> Result<()> {
    let shape = Shape::new(1, 0);
    scenario::run("adoption", shape, |cluster| {
        let mut control_plane = cluster.object("CapstanControlPlane")?.clone();
        let reference = cluster.object("Cluster")?["spec"]["controlPlaneRef"].clone();
        cluster.replace_control_plane_with_machine(shape)?;
        cluster.apply()?;
        // Core never calls a Cluster without a control-plane object available.
        wait::until("the bare Machine", crate::PATIENCE, || cluster.require_shape(shape))?;
        let bare = machine_names(cluster)?;

        control_plane["spec"]["version"] = json!("v1.32.0");
        cluster.management.apply(&[control_plane])?;
        cluster.edit("cluster", &json!({"controlPlaneRef": reference}))?;
        wait_for_activity(cluster, "cannot be adopted")?;
        let ca = cluster.management.get("secret", "adoption-ca")?;
        let owners = ca["metadata"]["ownerReferences"].to_string();
        ensure!(!owners.contains("CapstanControlPlane"), "a control plane that adopted nothing owns {}", name(&ca));

        // One minor version at a time, held still in between so that the first is not rolled out.
        let control_plane = name(&cluster.only(CONTROL_PLANE)?).to_owned();
        for (paused, version) in [(json!(""), "v1.33.0"), (json!(null), shape.version)] {
            let annotations = json!({"cluster.x-k8s.io/paused": paused});
            let patch = json!({"metadata": {"annotations": annotations}, "spec": {"version": version}});
            cluster.management.patch(CONTROL_PLANE, &control_plane, &patch)?;
        }
        settle(cluster, shape)?;
        require_ownership(cluster)?;
        ensure!(machine_names(cluster)? == bare, "adoption replaced the Machine");

        timed("Replacing the only machine", || {
            cluster.edit(
                CONTROL_PLANE,
                &json!({"rollout": {"after": jiff::Timestamp::now().round(jiff::Unit::Second)?}}),
            )?;
            wait_for_activity(cluster, "Machine")?;
            settle(cluster, shape)
        })?;
        ensure!(machine_names(cluster)? != bare, "rollout.after replaced nothing");
        cluster.require_etcd_voters(1)?;
        let kept = cluster.management.get("secret", name(&ca))?;
        ensure!(kept["metadata"]["uid"] == ca["metadata"]["uid"], "the CA went with the adopted Machine's config");
        Ok(())
    })
}
