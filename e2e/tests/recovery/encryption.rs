//! A cluster whose encryption keys come from a Secret, which is then edited.

use anyhow::{Context, Result, ensure};
use base64::prelude::*;
use capstan_lab::command::Run;
use capstan_lab::kubectl::{self, condition, name, text};
use capstan_lab::scenario::steps::{CONTROL_PLANE, create, settle};
use capstan_lab::scenario::{self, Cluster, Shape};
use capstan_lab::wait;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::store::Store;
use crate::{require_refusal, restore, take_snapshot};

const RECIPES: &str = include_str!("../../../docs/recipes.md");
const PATH: &str = "/etc/kubernetes/encryption/config.yaml";
/// Each resource, and what encrypts it.
const PROVIDERS: [(&str, &str); 3] = [("secrets", "aescbc"), ("serviceaccounts", "aesgcm"), ("services", "secretbox")];

#[test]
#[ignore = "needs the lab"]
fn an_edited_key_reaches_no_single_machine_and_a_lost_one_refuses_a_restore() -> Result<()> {
    let shape = Shape::new(1, 0);
    scenario::run("encryption", shape, |cluster| {
        let store = Store::start(&cluster.lab)?;
        store.configure(cluster)?;
        set_keys(cluster, &[("k1", 1)])?;
        follow_recipe(cluster)?;
        create(cluster, shape)?;
        let secret =
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "kept"}, "stringData": {"a": "b"}});
        cluster.workload()?.in_namespace("default").apply(&[secret])?;
        let under_k1 = take_snapshot(cluster)?;

        set_keys(cluster, &[("k2", 2)])?;
        let all = "aescbc key k1 and aesgcm key k1 and secretbox key k1";
        require_refusal(cluster, "dropped", &under_k1, &json!({}), all)?;
        set_keys(cluster, &[("k1", 9)])?;
        require_refusal(cluster, "replaced", &under_k1, &json!({}), "aescbc key k1 and aesgcm key k1, which")?;

        set_keys(cluster, &[("k2", 2), ("k1", 1)])?;
        let command = wait_for_drift(cluster)?;
        replace_machine(cluster, shape)?;
        ensure!(!keys_on_machine(cluster)?.contains("k2"), "a repair gave a machine keys that its peers lack");
        let first = cluster.only("machine")?;
        cluster
            .lab
            .command("sh")
            .args(["-c", &format!("{command} --kubeconfig \"$0\"")])
            .arg(cluster.management.kubeconfig())
            .run()?;
        wait_for_another(cluster, shape, &first)?;
        ensure!(keys_on_machine(cluster)?.contains("k2"), "the rollout did not bring the new keys");
        kubectl::require(&cluster.only(CONTROL_PLANE)?, "SecretsUpToDate")?;

        // What was under the old key lingers in old revisions and free pages, and must not count.
        let workload = cluster.workload()?;
        let all = workload
            .command(&["get", "secrets,serviceaccounts,services", "--all-namespaces", "--output=json"])
            .text()?;
        workload.command(&["replace", "--filename=-"]).feed(all.as_bytes())?;
        let under_k2 = take_snapshot(cluster)?;
        set_keys(cluster, &[("k2", 2)])?;
        restore(cluster, "rotated", &under_k2, &json!({}))?;
        settle(cluster, shape)?;
        cluster.workload()?.in_namespace("default").get("secret", "kept")?;
        let copies =
            cluster.management.list("secrets")?.iter().filter(|it| name(it).contains("-capstan-copy-")).count();
        ensure!(copies == 1, "there are {copies} copies");
        Ok(())
    })
}

fn follow_recipe(cluster: &mut Cluster) -> Result<()> {
    let recipe = RECIPES.split("```").find_map(|block| block.strip_prefix("yaml")).context("there is no recipe")?;
    let mut recipe = kubectl::parse(recipe)?.remove(0)["spec"]["kubeadmConfigSpec"].take();
    // Only a Secret with such a name may outlast a scenario's cluster.
    recipe["files"][0]["contentFrom"]["secret"]["name"] = json!("keys-credentials");
    let config = &mut cluster.object("CapstanControlPlane")?["spec"]["kubeadmConfigSpec"];
    kubectl::push(&mut config["files"], recipe["files"][0].take());
    config["clusterConfiguration"] = recipe["clusterConfiguration"].take();
    Ok(())
}

/// Each key is a name, and the byte that it repeats.
fn set_keys(cluster: &Cluster, keys: &[(&str, u8)]) -> Result<()> {
    let keys: Vec<_> =
        keys.iter().map(|(name, byte)| json!({"name": name, "secret": BASE64_STANDARD.encode([*byte; 32])})).collect();
    let resources = PROVIDERS
        .map(|(resource, provider)| json!({"resources": [resource], "providers": [{provider: {"keys": keys}}]}));
    let config =
        json!({"apiVersion": "apiserver.config.k8s.io/v1", "kind": "EncryptionConfiguration", "resources": resources});
    let metadata = json!({"name": "keys-credentials"});
    let data = json!({"config.yaml": serde_json::to_string_pretty(&config)?});
    cluster.management.apply(&[json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data})])
}

/// Gives the command that status names.
fn wait_for_drift(cluster: &Cluster) -> Result<String> {
    let machine = cluster.only("machine")?;
    wait::until("status to name the Secret and the machine", 120, || {
        // A settled control plane would look only every five minutes.
        let control_plane = cluster.only(CONTROL_PLANE)?;
        let nudge = json!({"metadata": {"annotations": {"nudged": Timestamp::now()}}});
        cluster.management.patch(CONTROL_PLANE, name(&control_plane), &nudge)?;
        let message = text(&condition(&control_plane, "SecretsUpToDate")["message"]);
        ensure!(message.contains("keys-credentials") && message.contains(name(&machine)), "it says {message:?}");
        Ok(message.split("To roll them: ").skip(1).collect())
    })
}

fn replace_machine(cluster: &Cluster, shape: Shape) -> Result<()> {
    let old = cluster.only("machine")?;
    cluster.management.command(&["delete", "machine", name(&old), "--wait=false"]).run()?;
    wait_for_another(cluster, shape, &old)
}

fn wait_for_another(cluster: &Cluster, shape: Shape, old: &Value) -> Result<()> {
    wait::until("the machine to be replaced", 600, || {
        ensure!(name(&cluster.only("machine")?) != name(old), "{} is still there", name(old));
        Ok(())
    })?;
    settle(cluster, shape)
}

fn keys_on_machine(cluster: &Cluster) -> Result<String> {
    cluster.lab.podman().exec(text(&cluster.only("machine")?["status"]["nodeRef"]["name"])).args(["cat", PATH]).text()
}
