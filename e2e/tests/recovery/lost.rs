//! Everything is destroyed but the bucket, the identity and the manifests.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use base64::prelude::*;
use capstan_lab::command::Run;
use capstan_lab::kubectl::{self, items, name, text};
use capstan_lab::processes::Provider;
use capstan_lab::scenario::cli::{Identity, require_refusal};
use capstan_lab::scenario::steps::{CONTROL_PLANE, settle, timed};
use capstan_lab::scenario::{self, Cluster, Shape};
use capstan_lab::{cmd, tools, wait};
use serde_json::{Value, json};

use crate::store::{self, Store};
use crate::{events, has_config_map, write_config_map};

const PLANTED: &str = "planted-where-nobody-may-read-it";
const FILE_SECRET: &str = "file-credentials";
const FILE: &str = "/etc/planted";

/// What the user has kept.
struct Kept {
    manifests: Vec<Value>,
    identity: Identity,
    ca_hash: String,
}

#[test]
#[ignore = "needs the lab"]
fn a_cluster_of_a_class_comes_back_from_the_bucket_alone() -> Result<()> {
    let shape = Shape::new(1, 1);
    scenario::run("lost", shape, |cluster| {
        let store = Store::start(&cluster.lab)?;
        let identity = Identity::generate()?;
        create_of_class(cluster, &store, &identity, shape)?;
        write_config_map(cluster, "data", PLANTED)?;
        let snapshot = text(&cluster.capstan(&["snapshot", "lost", "--output=json"]).json()?["name"]).to_owned();
        require_sealed(cluster, &store, &identity, &snapshot)?;
        let ca_hash = text(&cluster.capstan(&["rotate", "lost", "-ojson"]).json()?["authorities"]["caHash"]).to_owned();
        let old_kubeconfig = kubectl::parse(&cluster.kubeconfig()?)?.remove(0);
        let mut manifests = cluster.objects.clone();
        manifests.push(cluster.lab.credentials()?);
        let kept = Kept { manifests, identity, ca_hash };

        let (_second, new) = cluster.second_management(&Provider::ALL)?;
        let recover = |more: &[&str]| recover(&new, &store, &kept, more);
        require_refusal(recover(&["--old-cluster-is-gone"]), "the cluster still answers at")?;
        cluster.delete()?;
        cluster.management.command(&["delete", "secret", FILE_SECRET]).run()?;
        require_refusal(recover(&[]), "nothing was created")?;
        require_refusals(&new, &store, &kept, &snapshot)?;

        let outcome = timed("Recovering", || recover(&["--old-cluster-is-gone"])).and_then(|result| {
            ensure!(result["snapshot"] == *snapshot, "it gave {result}");
            settle(&new, shape)?;
            require_recovered(&new, &store, &kept, &snapshot, old_kubeconfig)?;
            require_refusal(recover(&["--old-cluster-is-gone"]), "has a Cluster lost already")
        });
        if outcome.is_err() {
            capstan_lab::progress!("{}", scenario::dump(&new));
        }
        outcome.and(new.delete())
    })
}

/// Its control plane has a file from a Secret, which is not among the manifests.
fn create_of_class(cluster: &mut Cluster, store: &Store, identity: &Identity, shape: Shape) -> Result<()> {
    let of_class = |generate: &mut Command| {
        generate.args(["--flavor", "topology"]);
    };
    cluster.objects = Cluster::generate_with(&cluster.lab, &cluster.namespace, &cluster.name, shape, of_class)?.objects;
    let snapshots = json!({"store": store::settings(), "recipients": [identity.recipient], "schedule": "0 0 1 1 *"});
    let variables = &mut cluster.object("Cluster")?["spec"]["topology"]["variables"];
    kubectl::push(variables, json!({"name": "snapshots", "value": snapshots}));
    let config = &mut cluster.object("CapstanControlPlaneTemplate")?["spec"]["template"]["spec"]["kubeadmConfigSpec"];
    let source = json!({"secret": {"name": FILE_SECRET, "key": "content"}});
    kubectl::push(&mut config["files"], json!({"path": FILE, "contentFrom": source}));

    let metadata = json!({"name": FILE_SECRET});
    let secret =
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"content": PLANTED}});
    cluster.management.apply(&[secret])?;
    store.set_key(cluster, store::SECRET_KEY)?;
    wait::until("the class to be ready for a Cluster", 60, || cluster.apply())?;
    settle(cluster, shape)
}

fn recover(new: &Cluster, store: &Store, kept: &Kept, more: &[&str]) -> Result<Value> {
    let mut command = new.capstan(&["recover", "--filename=-", "--output=json", "--timeout=600"]);
    if !more.contains(&"--identity") {
        command.arg("--identity").arg(&kept.identity.file);
    }
    if !more.contains(&"--ca-hash") {
        command.args(["--ca-hash", &kept.ca_hash]);
    }
    let manifests = json!({"apiVersion": "v1", "kind": "List", "items": kept.manifests});
    Ok(serde_json::from_str(&store.give_access(command.args(more)).feed(manifests.to_string().as_bytes())?)?)
}

/// The stock tools open it, and nothing in the bucket is in the clear.
fn require_sealed(cluster: &Cluster, store: &Store, identity: &Identity, snapshot: &str) -> Result<()> {
    kubectl::require(&cluster.only(CONTROL_PLANE)?, "SnapshotsEncrypted")?;
    let folder = tempfile::tempdir()?;
    let database = identity.decrypt(&store.read(&format!("{snapshot}.db.age"))?, &folder.path().join("db"))?;
    ensure!(holds(&database, PLANTED), "the snapshot lacks what was planted");
    let etcdutl = tools::etcdutl(tools::NEW_KUBERNETES)?;
    cmd!(etcdutl, "snapshot", "restore", "db", "--data-dir=restored").current_dir(&folder).run()?;
    let keyring = identity.decrypt(&store.read(&format!("{snapshot}.secrets.age"))?, &folder.path().join("secrets"))?;
    let keyring: Value = serde_json::from_slice(&keyring)?;
    let names: Vec<_> = items(&keyring["secrets"]).iter().map(name).collect();
    ensure!(names == [FILE_SECRET, "lost-ca", "lost-etcd", "lost-proxy", "lost-sa"], "it carries {names:?}");
    require_nothing_in_the_clear(store)
}

fn require_nothing_in_the_clear(store: &Store) -> Result<()> {
    let encoded = ["-----BEGIN", PLANTED].map(|text| BASE64_STANDARD.encode(&text[..9]));
    for object in store.objects("")? {
        let content = store.read(&object)?;
        let mut telling = [PLANTED, "PRIVATE KEY", "/registry/"].into_iter().chain(encoded.iter().map(String::as_str));
        ensure!(!telling.any(|text| holds(&content, text)), "{object} holds a secret in the clear");
    }
    Ok(())
}

fn holds(content: &[u8], text: &str) -> bool {
    content.windows(text.len()).any(|bytes| bytes == text.as_bytes())
}

fn require_refusals(new: &Cluster, store: &Store, kept: &Kept, snapshot: &str) -> Result<()> {
    let before = store.objects("")?;
    let recover = |more: &[&str]| recover(new, store, kept, &[more, &["--old-cluster-is-gone"]].concat());
    let stranger = Identity::generate()?;
    let strangers_file = stranger.file.to_str().context("no path")?;
    require_refusal(recover(&["--identity", strangers_file]), "it is not encrypted to this identity")?;
    require_refusal(recover(&["--ca-hash", &"0".repeat(64)]), "was taken under the CA")?;

    let key = format!("{snapshot}.db.age");
    let sealed = store.read(&key)?;
    let mut altered = sealed.clone();
    altered[sealed.len() / 2] ^= 1;
    store.write(&key, &altered)?;
    require_refusal(recover(&[]), "altered since it was encrypted")?;
    // Anyone who can write to the bucket can encrypt to the user.
    let forged = tempfile::NamedTempFile::new()?;
    cmd!("age", "--recipient", kept.identity.recipient, "--output", forged.path()).feed(b"another database")?;
    store.write(&key, &std::fs::read(forged)?)?;
    require_refusal(recover(&[]), "when it was taken")?;
    store.write(&key, &sealed)?;

    ensure!(store.objects("")? == before, "a refusal changed the bucket");
    let made = new.management.command(&["get", "namespace", &new.namespace, "--ignore-not-found"]).text()?;
    ensure!(made.is_empty(), "a refusal made the namespace");

    let mut list = new.lab.command(new.lab.file("bin/capstan"));
    list.args(["snapshots", "--bucket=etcd", "--prefix=lab", "--output=json"]).env("KUBECONFIG", "/nonexistent");
    let listed = store.give_access(&mut list).json()?;
    let newest = items(&listed["snapshots"]).last().context("the bucket lists no snapshot")?;
    ensure!(newest["name"] == snapshot && newest["caHash"] == *kept.ca_hash, "the bucket lists {listed}");
    Ok(())
}

fn require_recovered(
    new: &Cluster,
    store: &Store,
    kept: &Kept,
    snapshot: &str,
    mut old_kubeconfig: Value,
) -> Result<()> {
    ensure!(has_config_map(new, "data")?, "the data is gone");
    new.require_pod_network()?;
    let founded: Vec<_> =
        events(new, "MachineCreated")?.into_iter().filter(|it| !it.contains("from snapshot")).collect();
    ensure!(founded.is_empty(), "a machine was made without the snapshot: {founded:?}");

    let machine = new.control_plane_machines()?.remove(0);
    let node = text(&machine["status"]["nodeRef"]["name"]);
    ensure!(new.lab.podman().exec(node).args(["cat", FILE]).text()? == PLANTED, "the file's Secret did not come back");

    // The same CAs: a client certificate from before still works, at the new address.
    let present = kubectl::parse(&new.kubeconfig()?)?.remove(0);
    old_kubeconfig["clusters"][0]["cluster"]["server"] = present["clusters"][0]["cluster"]["server"].clone();
    new.client_with(&old_kubeconfig.to_string())?.list("nodes")?;

    let identity = kept.identity.secret_key()?;
    for secret in new.management.list("secrets")? {
        let values =
            secret["data"].as_object().into_iter().flatten().map(|(_, value)| BASE64_STANDARD.decode(text(value)));
        ensure!(!values.flatten().any(|value| holds(&value, &identity)), "Secret {} has the identity", name(&secret));
        ensure!(!name(&secret).contains("-restore-"), "Secret {} is left", name(&secret));
    }
    let left: Vec<_> = store.objects("")?.into_iter().filter(|object| object.contains("/restores/")).collect();
    ensure!(left.is_empty(), "the store still has {left:?}");

    let next = new.capstan(&["snapshot", "lost"]).text()?;
    let folder = snapshot.rsplit_once('/').context("no folder")?.0;
    ensure!(next.starts_with(folder), "the next snapshot, {next}, is in another folder");
    require_nothing_in_the_clear(store)
}
