//! What upstream's providers would lose, refuse or be unable to carry on.

use anyhow::Result;
use capstan_api::conditions;
use capstan_api::control_plane::CapstanRestore;
use capstan_api::family::ControlPlane;
use capstan_api::joins::Turn;
use capstan_api::lineage::rotation_secret;
use capstan_api::meta::Meta;
use capstan_planner::observe::{self, RESTORE_RECORD, SNAPSHOT_OWED};
use capstan_planner::{Drift, Observed};
use k8s_openapi::api::core::v1::Secret;
use kube::api::ListParams;
use kube::{Api, Client};

use crate::manifest::Object;

const CONFIGS: [&str; 3] = ["/spec", "/spec/kubeadmConfigSpec", "/spec/template/spec"];

/// The path of each setting under a `capstan` field.
pub fn own_settings(object: &Object) -> impl Iterator<Item = String> {
    CONFIGS.iter().flat_map(|root| {
        let settings = object.value.pointer(&format!("{root}/capstan")).and_then(|it| it.as_object());
        let names = settings.into_iter().flat_map(|settings| settings.keys());
        names.map(|name| format!("{}.capstan.{name}", root[1..].replace('/', ".")))
    })
}

/// clusterctl's variables for the gates that upstream needs in order to accept this object.
pub fn gates(object: &Object) -> Vec<&'static str> {
    let is_ignition = |root: &&str| object.text(&format!("{root}/format")) == Some("ignition");
    let ignition = CONFIGS.iter().any(is_ignition).then_some("EXP_KUBEADM_BOOTSTRAP_FORMAT_IGNITION");
    let taints = object.value.pointer("/spec/machineTemplate/spec/taints").map(|_| "EXP_MACHINE_TAINT_PROPAGATION");
    ignition.into_iter().chain(taints).collect()
}

pub async fn under_way(client: &Client, control_plane: &ControlPlane, seen: &Observed) -> Result<Vec<String>> {
    let requests = Api::<CapstanRestore>::namespaced(client.clone(), control_plane.ns());
    let is_open = |request: &CapstanRestore| {
        Some(&request.spec.control_plane.uid) == control_plane.metadata.uid.as_ref() && !request.has_ended()
    };
    let is_restoring = control_plane.annotation(RESTORE_RECORD).is_some()
        || requests.list(&ListParams::default()).await?.iter().any(is_open);
    let secrets = Api::<Secret>::namespaced(client.clone(), control_plane.ns());
    let rotation = rotation_secret(observe::cluster_name(control_plane).unwrap_or_default());
    let is_rotating = secrets.get_metadata_opt(&rotation).await?.is_some();
    let rolling_out = conditions::find(control_plane.conditions(), "RollingOut");
    let findings = [
        (is_restoring, "a restore is under way, which upstream cannot finish"),
        (is_rotating, "a rotation is under way, which upstream cannot finish; finish it or turn it back"),
        (
            rolling_out.is_some_and(|it| it.reason == "WaitingForMaintenanceWindow"),
            "a rollout waits for its maintenance window, and upstream would start it at once",
        ),
        (awaits_snapshot(control_plane, seen), "an upgrade waits for its snapshot, and upstream would go on without"),
        (has_premature_record(seen), "a repair is about to delete a Machine, and upstream would wait for ever"),
        (
            seen.machines.iter().any(needs_our_care),
            "a machine is staged, keyless or draining in a way that only we finish",
        ),
        (control_plane.spec.max_surge() > 1, "maxSurge is above 1, and upstream would refuse every later edit"),
    ];
    Ok(findings.into_iter().filter(|(applies, _)| *applies).map(|(_, problem)| problem.to_owned()).collect())
}

fn needs_our_care(machine: &capstan_planner::Machine) -> bool {
    let is_joining = machine.turn != Turn::Unmarked && machine.node.is_none();
    is_joining || machine.is_staged || machine.has_drain_hook
}

/// We record a repair before its Machine is deleted, and upstream takes the record to mean that it has been.
pub fn has_premature_record(seen: &Observed) -> bool {
    let recorded = seen.remediation.as_ref().map(|record| &record.machine);
    seen.machines.iter().any(|machine| Some(&machine.name) == recorded && machine.deletion.is_none())
}

fn awaits_snapshot(control_plane: &ControlPlane, seen: &Observed) -> bool {
    let is_old =
        |machine: &capstan_planner::Machine| machine.drift.iter().any(|it| matches!(it, Drift::Version { .. }));
    let is_about_to_upgrade = !seen.machines.is_empty() && seen.machines.iter().all(is_old);
    control_plane.annotation(SNAPSHOT_OWED).is_some()
        || (control_plane.spec.capstan.etcd.snapshots.is_some() && is_about_to_upgrade)
}
