//! All three phases, under load and with the operator killed in each, and then a snapshot from before them.

use std::process::Command;

use anyhow::{Result, ensure};
use capstan_lab::command::Run;
use capstan_lab::kubectl::text;
use capstan_lab::release::CONTROL_PLANE as OPERATOR;
use capstan_lab::scenario::cli::{Identity, require_refusal};
use capstan_lab::scenario::recovery::{events, has_config_map, write_config_map};
use capstan_lab::scenario::steps::{CONTROL_PLANE, create, timed};
use capstan_lab::scenario::store::Store;
use capstan_lab::scenario::writer::Writer;
use capstan_lab::scenario::{self, Cluster, Shape, kill_operator};
use capstan_lab::wait;
use capstan_pki::ca_pins;
use serde_json::{Value, json};

use crate::{admin, admits, ask, certificates, decode, pod_writer, require_published, wait_for};

const OF_A_POOL: [&str; 3] = ["MachinePool", "CapstanMachinePool", "CapstanConfig"];

#[test]
#[ignore = "needs the lab"]
fn nothing_is_lost_the_old_keys_are_refused_and_an_earlier_snapshot_brings_them_back() -> Result<()> {
    scenario::run("whole", Shape::new(3, 1), |cluster| {
        let shape = Shape::new(3, 2);
        let store = Store::start(&cluster.lab)?;
        let identity = Identity::generate()?;
        store.configure(cluster)?;
        let snapshots = &mut cluster.object("CapstanControlPlane")?["spec"]["capstan"]["etcd"]["snapshots"];
        snapshots["recipients"] = json!([identity.recipient]);
        add_pool(cluster)?;
        create(cluster, shape)?;

        let old = certificates(cluster)?;
        let old_users = [admin(cluster)?, legacy_token(cluster, "old")?, bound_token(cluster)?];
        write_config_map(cluster, "early", "")?;
        let snapshot = cluster.capstan(&["snapshot", "whole"]).text()?.trim().to_owned();
        write_config_map(cluster, "late", "")?;
        pod_writer::start(cluster)?;

        go_through(cluster, "trust", "WaitingForUser", "Then set the phase Sign")?;
        go_through(cluster, "sign", "WaitingForUser", "renew legacy tokens")?;
        ensure!(old_users.iter().all(|user| admits(cluster, user).is_ok_and(|it| it)), "an old user is refused early");
        let renewed = legacy_token(cluster, "renewed")?;
        require_pin_refuses(cluster, &old[0])?;
        go_through(cluster, "drop", "Completed", "is complete")?;

        for user in &old_users {
            ensure!(!admits(cluster, user)?, "a user of the old keys is let in");
        }
        ensure!(admits(cluster, &renewed)?, "the renewed token is refused");
        require_old_keys_gone(cluster, &old, &snapshot)?;
        cluster.require_pod_network()?;
        restore(cluster, &identity, &snapshot)?;
        ensure!(certificates(cluster)? == old && admits(cluster, &old_users[1])?, "the old keys are not back");
        ensure!(has_config_map(cluster, "early")? && !has_config_map(cluster, "late")?, "it has other data");
        cluster.wait_for(shape, 300)?;
        require_published(cluster)
    })
}

fn add_pool(cluster: &mut Cluster) -> Result<()> {
    let with_pool = |generate: &mut Command| {
        generate.args(["--flavor", "machine-pool"]);
    };
    let other = Cluster::generate_with(&cluster.lab, &cluster.namespace, &cluster.name, Shape::new(3, 1), with_pool)?;
    cluster.objects.extend(other.objects.into_iter().filter(|object| OF_A_POOL.contains(&text(&object["kind"]))));
    Ok(())
}

/// The client takes the kubeconfig that was handed out before the phase, and keeps it to the end of it.
fn go_through(cluster: &Cluster, phase: &str, reason: &str, words: &str) -> Result<()> {
    let before = cluster.machine_uids()?;
    let writer = Writer::start(&cluster.kubeconfig()?)?;
    timed(&format!("The phase {phase}"), || {
        if phase == "drop" {
            set_pins(cluster, &Value::Null)?;
        }
        ask(cluster, phase)?;
        wait_for(cluster, "RollingControlPlane", "")?;
        kill_operator(&cluster.lab, OPERATOR)?;
        wait_for(cluster, reason, words)
    })?;
    writer.finish()?;
    pod_writer::require_writing(cluster)?;
    ensure!(cluster.machine_uids()?.is_disjoint(&before), "a Machine has outlived the phase {phase}");
    cluster.require_etcd_voters(3)?;
    require_published(cluster)
}

fn require_pin_refuses(cluster: &Cluster, old_ca: &str) -> Result<()> {
    set_pins(cluster, &json!(ca_pins(old_ca)?))?;
    require_refusal(cluster.capstan(&["rotate", "whole", "drop"]).run(), "nothing was changed")?;
    ask(cluster, "drop")?;
    wait_for(cluster, "Refused", "pin only the old CA: CapstanControlPlane whole-control-plane.")
}

fn set_pins(cluster: &Cluster, hashes: &Value) -> Result<()> {
    let discovery = json!({"bootstrapToken": {"caCertHashes": hashes}});
    cluster.edit(CONTROL_PLANE, &json!({"kubeadmConfigSpec": {"joinConfiguration": {"discovery": discovery}}}))
}

fn require_old_keys_gone(cluster: &Cluster, old: &[String], snapshot: &str) -> Result<()> {
    for (old, new) in old.iter().zip(certificates(cluster)?) {
        ensure!(!new.contains(old.trim()), "a Secret still trusts its old key");
    }
    ensure!(cluster.management.get("secret", "whole-capstan-rotation").is_err(), "the old keys are still stored");
    let folder = snapshot.rsplit_once('/').unwrap_or_default().0;
    ensure!(cluster.capstan(&["snapshot", "whole"]).text()?.starts_with(folder), "the folder has changed");
    Ok(())
}

fn restore(cluster: &Cluster, identity: &Identity, snapshot: &str) -> Result<()> {
    let restore = || {
        let mut restore = cluster.capstan(&["restore", "whole", snapshot, "--output=json", "--timeout=900"]);
        restore.arg("--identity").arg(&identity.file);
        restore
    };
    require_refusal(restore().run(), "so this brings the old keys back")?;
    let result = timed("Restoring", || restore().arg("--yes").json())?;
    ensure!(result["lost"]["oldKeysComeBack"] == true, "it gave {result}");
    ensure!(events(cluster, "EarlierKeysComeBack")?.len() == 1, "no event tells of the keys");
    wait_for(cluster, "Undone", "a restore brought the earlier keys back")
}

fn legacy_token(cluster: &Cluster, name: &str) -> Result<Value> {
    let workload = cluster.workload()?.in_namespace("default");
    let metadata = json!({"name": name, "annotations": {"kubernetes.io/service-account.name": "default"}});
    let type_ = "kubernetes.io/service-account-token";
    workload.apply(&[json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "type": type_})])?;
    wait::until("the token", 60, || {
        let token = decode(text(&workload.get("secret", name)?["data"]["token"]))?;
        ensure!(!token.is_empty(), "the Secret has none");
        Ok(json!({"token": token}))
    })
}

fn bound_token(cluster: &Cluster) -> Result<Value> {
    let workload = cluster.workload()?.in_namespace("default");
    Ok(json!({"token": workload.command(&["create", "token", "default", "--duration=24h"]).text()?.trim()}))
}
