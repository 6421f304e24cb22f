//! Machines that boot side by side, and fetch the cluster's keys only in their turn.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use base64::prelude::*;
use capstan_lab::command::Run;
use capstan_lab::kubectl::{name, push, text};
use capstan_lab::release::{BOOTSTRAP, CONTROL_PLANE as CONTROL_PLANE_PROVIDER};
use capstan_lab::scenario::writer::Writer;
use capstan_lab::scenario::{self, Cluster, Shape, kill_operator};
use capstan_lab::wait;
use regex::Regex;
use serde_json::{Value, json};

use crate::{CONTROL_PLANE, PATIENCE, condition, create, settle, timed, wait_for_activity};

const HOLD: &str = "until [ -e /run/go ]; do sleep 1; done";
const STAGED: &str = "capstan.cluster.x-k8s.io/staged";
const ADMITTED: &str = "capstan.cluster.x-k8s.io/admitted";
const STARTUP_SECONDS: u64 = 30;

#[test]
#[ignore = "needs the lab"]
fn each_joins_in_its_turn_and_then_its_user_data_opens_nothing() -> Result<()> {
    let shape = Shape::new(3, 0);
    scenario::run("joins", shape, |cluster| {
        cluster.remove_health_checks();
        push(
            &mut cluster.object("CapstanControlPlane")?["spec"]["kubeadmConfigSpec"]["preKubeadmCommands"],
            json!(HOLD),
        );
        cluster.apply()?;
        let founder = wait::until("all three to boot before any has run kubeadm", 180, || {
            let machines = with_instances(cluster, 3)?;
            machines.into_iter().find(|machine| !has(machine, STAGED)).context("all are staged")
        })?;
        let made = cluster.machine_uids()?;
        let_go(cluster, &founder)?;
        let second = find(cluster, "a machine to be admitted", |machine| has(machine, ADMITTED))?;
        let third = find(cluster, "one to go on waiting", |machine| has(machine, STAGED) && !has(machine, ADMITTED))?;
        let_go(cluster, &third)?;
        let second_token = token_in(&user_data(cluster, &second)?)?;
        let third_token = token_in(&user_data(cluster, &third)?)?;

        require_answer(cluster, &founder, &second_token, "200")?;
        require_answer(cluster, &founder, &third_token, "401")?;
        let workers_token = exec(cluster, &founder)?.args(["kubeadm", "token", "create"]).text()?;
        require_answer(cluster, &founder, workers_token.trim(), "403")?;
        require_waiting(cluster, &third)?;
        outlast_a_health_check(cluster)?;

        kill_operator(&cluster.lab, BOOTSTRAP)?;
        kill_operator(&cluster.lab, CONTROL_PLANE_PROVIDER)?;
        let_go(cluster, &second)?;
        settle(cluster, shape)?;
        cluster.require_health_checks()?;
        cluster.require_etcd_voters(3)?;

        ensure!(user_data(cluster, &founder)?.contains("PRIVATE KEY"), "the docs say that the first one has the keys");
        for machine in [&second, &third] {
            ensure!(!user_data(cluster, machine)?.contains("PRIVATE KEY"), "{} was given a key", name(machine));
        }
        require_answer(cluster, &founder, &second_token, "401")?;
        require_answer(cluster, &founder, &third_token, "401")?;
        wait::until("the keys and the right to read them to go", 60, || {
            let objects = cluster.workload()?.in_namespace("kube-system").list("secrets,roles,rolebindings")?;
            let left: Vec<_> = objects.iter().map(name).filter(|name| name.contains("kubeadm-certs")).collect();
            ensure!(left.is_empty(), "{left:?} are left");
            Ok(())
        })?;

        let off = json!({"capstan": {"keylessJoins": false, "stagedJoins": false, "drainNodes": false}});
        cluster.edit(CONTROL_PLANE, &off)?;
        settle(cluster, shape)?;
        ensure!(cluster.machine_uids()? == made, "a Machine was replaced");
        Ok(())
    })
}

#[test]
#[ignore = "needs the lab"]
fn a_surge_of_three_boots_three_and_a_second_edit_replaces_the_staged_ones() -> Result<()> {
    let shape = Shape::new(3, 0);
    scenario::run("surge", shape, |cluster| {
        create(cluster, shape)?;
        let commands = cluster.only(CONTROL_PLANE)?["spec"]["kubeadmConfigSpec"]["preKubeadmCommands"].take();
        let roll_with = |command: &str| {
            let mut commands = commands.clone();
            push(&mut commands, json!(command));
            let rollout = json!({"strategy": {"rollingUpdate": {"maxSurge": 3}}});
            cluster.edit(
                CONTROL_PLANE,
                &json!({"rollout": rollout, "kubeadmConfigSpec": {"preKubeadmCommands": commands}}),
            )
        };
        let writer = Writer::start(&cluster.kubeconfig()?)?;
        roll_with(HOLD)?;
        wait::until("three new machines to boot", 180, || with_instances(cluster, 6))?;
        let earlier = cluster.machine_uids()?;

        roll_with("true")?;
        let mut most_members = 0;
        timed("Replacing three machines", || {
            wait::until("every earlier Machine to go", PATIENCE, || {
                most_members = cluster.etcd_members()?.len().max(most_members);
                ensure!(cluster.machine_uids()?.is_disjoint(&earlier), "some are left");
                Ok(())
            })?;
            settle(cluster, shape)
        })?;
        writer.finish()?;
        ensure!(most_members == 4, "etcd had {most_members} members at most");
        ensure!(cluster.only(CONTROL_PLANE)?["status"]["lastRemediation"].is_null(), "one counted as remediated");
        cluster.require_etcd_voters(3)
    })
}

fn has(machine: &Value, annotation: &str) -> bool {
    machine["metadata"]["annotations"][annotation].is_string()
}

fn find(cluster: &Cluster, what: &str, is_it: impl Fn(&Value) -> bool) -> Result<Value> {
    wait::until(what, 300, || cluster.machines()?.into_iter().find(&is_it).context("there is none"))
}

fn with_instances(cluster: &Cluster, count: usize) -> Result<Vec<Value>> {
    let mut machines = cluster.machines()?;
    machines.retain(|machine| machine["spec"]["providerID"].is_string());
    ensure!(machines.len() == count, "{} have an instance", machines.len());
    Ok(machines)
}

fn exec(cluster: &Cluster, machine: &Value) -> Result<std::process::Command> {
    let container = cluster.containers()?.into_iter().find(|container| container.contains(name(machine)));
    Ok(cluster.lab.podman().exec(&container.with_context(|| format!("{} has no container", name(machine)))?))
}

fn let_go(cluster: &Cluster, machine: &Value) -> Result<()> {
    wait::until("a machine to take a file", 60, || exec(cluster, machine)?.args(["touch", "/run/go"]).run())
}

fn user_data(cluster: &Cluster, machine: &Value) -> Result<String> {
    let secret = cluster.management.get("secret", text(&machine["spec"]["bootstrap"]["dataSecretName"]))?;
    Ok(String::from_utf8(BASE64_STANDARD.decode(text(&secret["data"]["value"]))?)?)
}

fn token_in(user_data: &str) -> Result<String> {
    let found = Regex::new(r#"token: "?([a-z0-9]{6}\.[a-z0-9]{16})"#)?.captures(user_data);
    Ok(found.context("the user data has no token")?[1].to_owned())
}

/// Waits until the API server on `machine` gives this code to the bearer of `token`, who asks for the keys.
fn require_answer(cluster: &Cluster, machine: &Value, token: &str, code: &str) -> Result<()> {
    wait::until(&format!("the answer {code}"), 60, || {
        let mut curl = exec(cluster, machine)?;
        curl.args(["curl", "--silent", "--insecure", "--output", "/dev/null", "--write-out", "%{http_code}"]);
        curl.args([
            "--oauth2-bearer",
            token,
            "https://127.0.0.1:6443/api/v1/namespaces/kube-system/secrets/kubeadm-certs",
        ]);
        let answer = curl.text()?;
        ensure!(answer == code, "it is {answer}");
        Ok(())
    })
}

fn require_waiting(cluster: &Cluster, machine: &Value) -> Result<()> {
    wait_for_activity(cluster, &format!("Machine {} is waiting its turn", name(machine)))?;
    wait::until("the staged machine to have its images, and wait in kubeadm", 120, || {
        let machine = cluster.management.get("machine", name(machine))?;
        let member = condition(&machine, "EtcdMemberHealthy");
        ensure!(member["reason"] == "WaitingForTurn", "EtcdMemberHealthy is {member}");
        let log = exec(cluster, &machine)?.args(["cat", "/var/log/capstan-images.log"]).text()?;
        ensure!(log.contains("Pulling images") && !log.contains("ImagePull"), "the pull said: {log}");
        exec(cluster, &machine)?.args(["grep", "--quiet", "Running pre-flight", "/var/log/cloud-init-output.log"]).run()
    })
}

/// Without its shield, a machine that has no Node by now would be marked as soon as it was checked.
fn outlast_a_health_check(cluster: &Cluster) -> Result<()> {
    let selector = json!({"matchLabels": {"cluster.x-k8s.io/cluster-name": cluster.name}});
    cluster.management.apply(&[json!({
        "apiVersion": "cluster.x-k8s.io/v1beta2", "kind": "MachineHealthCheck", "metadata": {"name": "hasty"},
        "spec": {"clusterName": cluster.name, "selector": selector, "checks": {"nodeStartupTimeoutSeconds": STARTUP_SECONDS}},
    })])?;
    wait::until("core to see the cluster, and start its clock", 120, || {
        capstan_lab::kubectl::require(&cluster.management.get("cluster", &cluster.name)?, "ControlPlaneInitialized")
    })?;
    std::thread::sleep(Duration::from_secs(STARTUP_SECONDS + 5));
    ensure!(cluster.etcd_members()?.len() == 1, "the staged machine did not wait");
    Ok(())
}
