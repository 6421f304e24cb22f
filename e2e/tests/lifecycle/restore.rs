use anyhow::{Result, ensure};
use capstan_lab::command::Run;
use capstan_lab::kubectl::{self, name, text};
use capstan_lab::scenario::{self, Cluster, Shape};
use capstan_lab::wait;
use serde_json::{Value, json};

use crate::{create, machine_names, require_ownership, settle, wait_for_activity};

/// Owners come after what they own, so that removing them in this order gives the garbage collector nothing to do.
const KINDS: [&str; 8] = [
    "Secret",
    "CapstanConfig",
    "CapstanMachine",
    "Machine",
    "CapstanControlPlane",
    "CapstanMachineTemplate",
    "CapstanCluster",
    "Cluster",
];

#[test]
#[ignore = "needs the lab"]
fn objects_that_come_back_with_new_uids_no_status_no_owners_and_secrets_last_change_nothing() -> Result<()> {
    let shape = Shape::new(1, 0);
    scenario::run("restore", shape, |cluster| {
        cluster.objects.retain(|object| KINDS.contains(&text(&object["kind"])));
        create(cluster, shape)?;
        let (machines, containers) = (machine_names(cluster)?, cluster.containers()?);
        let backup = back_up(cluster)?;
        lose_objects(cluster, &backup)?;

        // `create` fails on an object that an operator has made anew meanwhile.
        let restore = |kinds: &[&str]| {
            let of_kind = |kind| backup.iter().filter(move |object| object["kind"] == kind).cloned();
            cluster.management.send(&["create"], &kinds.iter().copied().flat_map(of_kind).collect::<Vec<_>>())
        };
        restore(&["CapstanCluster", "CapstanMachineTemplate", "CapstanControlPlane", "Cluster"])?;
        wait_for_activity(cluster, "restore-ca does not exist")?;
        ensure!(machine_names(cluster)?.is_empty(), "a Machine was created before the others were restored");
        restore(&["CapstanConfig", "CapstanMachine", "Machine"])?;
        wait::until("the Machine to be adopted", 120, || {
            crate::require_controller(&cluster.only("machine")?, &cluster.only(crate::CONTROL_PLANE)?)
        })?;
        restore(&["Secret"])?;

        settle(cluster, shape)?;
        require_ownership(cluster)?;
        ensure!((machine_names(cluster)?, cluster.containers()?) == (machines, containers), "a machine was replaced");
        for secret in backup.iter().filter(|object| object["kind"] == "Secret") {
            let now = cluster.management.get("secret", name(secret))?;
            ensure!(now["data"] == secret["data"], "the Secret {} has changed", name(secret));
        }
        Ok(())
    })
}

/// Each object as a backup tool keeps it.
fn back_up(cluster: &Cluster) -> Result<Vec<Value>> {
    let mut backup = Vec::new();
    for kind in KINDS {
        let labels = if kind == "Secret" { "cluster.x-k8s.io/cluster-name" } else { "" };
        for object in cluster.management.select(kind, labels)? {
            let mut kept = object.clone();
            let metadata = &object["metadata"];
            json_patch::merge(&mut kept, &json!({"status": null, "metadata": null}));
            let metadata =
                json!({"name": name(&object), "labels": metadata["labels"], "annotations": metadata["annotations"]});
            json_patch::merge(&mut kept, &json!({"metadata": metadata}));
            backup.push(kept);
        }
    }
    Ok(backup)
}

/// Takes the objects out of the management cluster and leaves the machines running, as `clusterctl move` does.
fn lose_objects(cluster: &Cluster, objects: &[Value]) -> Result<()> {
    let management = &cluster.management;
    cluster.edit("cluster", &json!({"paused": true}))?;
    wait::until("every operator to pause", 120, || {
        let kinds = "clusters,machines,capstanclusters,capstanmachines,capstanconfigs,capstancontrolplanes";
        management.list(kinds)?.iter().try_for_each(|object| kubectl::require(object, "Paused"))
    })?;
    for object in objects {
        let (kind, name) = (text(&object["kind"]), name(object));
        management.command(&["delete", kind, name, "--wait=false"]).run()?;
        if !management.command(&["get", kind, name, "--ignore-not-found"]).text()?.is_empty() {
            management.patch(kind, name, &json!({"metadata": {"finalizers": null}}))?;
        }
    }
    Ok(())
}
