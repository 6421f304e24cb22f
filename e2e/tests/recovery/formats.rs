//! Snapshots that the last release wrote, beside encrypted ones.

use anyhow::{Context, Result, ensure};
use capstan_lab::command::Run;
use capstan_lab::kubectl::{condition, items, text};
use capstan_lab::processes::Provider;
use capstan_lab::scenario::cli::{Identity, require_refusal};
use capstan_lab::scenario::steps::{CONTROL_PLANE, create, settle, wait_for_control_plane};
use capstan_lab::scenario::{self, Cluster, Shape};
use capstan_lab::wait;
use serde_json::json;

use crate::store::Store;
use crate::{edit_snapshots, has_config_map, take_snapshot, write_config_map};

const RELEASED: [Provider; 2] = [Provider::ReleasedBootstrap, Provider::ReleasedControlPlane];
const PRESENT: [Provider; 2] = [Provider::Bootstrap, Provider::ControlPlane];

#[test]
#[ignore = "needs the lab"]
fn the_last_releases_snapshots_are_listed_restored_and_pruned() -> Result<()> {
    let shape = Shape::new(1, 0);
    scenario::run("formats", shape, |unused| {
        let store = Store::start(&unused.lab)?;
        let providers = [[Provider::Core, Provider::Infrastructure], RELEASED].concat();
        let (management, mut cluster) = unused.second_management(&providers)?;
        cluster.management.command(&["create", "namespace", &cluster.namespace]).run()?;
        cluster.management.apply(&[cluster.lab.credentials()?])?;
        cluster.objects.clone_from(&unused.objects);
        store.configure(&mut cluster)?;

        let outcome = create(&cluster, shape).and_then(|()| {
            write_config_map(&cluster, "early", "")?;
            let released = take_snapshot(&cluster)?;
            write_config_map(&cluster, "late", "")?;
            management.exchange(&RELEASED, &PRESENT)?;
            management.serve(&PRESENT, |_| Vec::new())?;
            use_both_formats(&cluster, &store, &released, shape)
        });
        outcome.and(cluster.delete())
    })
}

fn use_both_formats(cluster: &Cluster, store: &Store, released: &str, shape: Shape) -> Result<()> {
    wait_for_control_plane(cluster, "to miss recipients", |control_plane| {
        ensure!(condition(control_plane, "SnapshotsEncrypted")["reason"] == "NoRecipients", "it does not");
        Ok(())
    })?;
    let identity = Identity::generate()?;
    wait::until("the recipients to be taken", 60, || {
        edit_snapshots(cluster, &json!({"recipients": [identity.recipient]}))
    })?;
    let sealed = cluster.capstan(&["snapshot", "formats"]).text()?.trim().to_owned();
    ensure!(listed(cluster)? == [(released.to_owned(), false), (sealed.clone(), true)], "{:?}", listed(cluster)?);
    require_operators_refusals(cluster, store, &identity, &sealed)?;

    let restore = || cluster.capstan(&["restore", "formats", &format!("lab/{released}.db"), "--timeout=600"]);
    require_refusal(restore().feed(b"yes\n"), "nothing was restored")?;
    restore().feed(b"formats\n")?;
    settle(cluster, shape)?;
    ensure!(has_config_map(cluster, "early")? && !has_config_map(cluster, "late")?, "it has other data");

    edit_snapshots(cluster, &json!({"keep": 1}))?;
    let newest = cluster.capstan(&["snapshot", "formats"]).text()?.trim().to_owned();
    let wanted = [".db.age", ".json", ".secrets.age"].map(|ending| format!("{newest}{ending}"));
    ensure!(store.objects(&cluster.namespace)? == wanted, "the store has {:?}", store.objects(&cluster.namespace)?);
    ensure!(text(&cluster.only(CONTROL_PLANE)?["status"]["capstan"]["lastSnapshot"]["name"]) == newest, "status lags");
    Ok(())
}

fn listed(cluster: &Cluster) -> Result<Vec<(String, bool)>> {
    let listed = cluster.capstan(&["snapshots", &cluster.name, "--output=json"]).json()?;
    Ok(items(&listed["snapshots"]).iter().map(|it| (text(&it["name"]).to_owned(), it["encrypted"] == true)).collect())
}

/// Past the command's own checks.
fn require_operators_refusals(cluster: &Cluster, store: &Store, identity: &Identity, sealed: &str) -> Result<()> {
    crate::require_refusal(cluster, "keyless", sealed, &json!({}), "spec.identitySecretName must name")?;
    let mut altered = store.read(&format!("{sealed}.db.age"))?;
    *altered.last_mut().context("the snapshot is empty")? ^= 1;
    store.write(&format!("{sealed}.db.age"), &altered)?;
    let stranger = Identity::generate()?;
    for (request, identity, words) in
        [("stranger", &stranger, "not encrypted to this identity"), ("altered", identity, "altered since")]
    {
        let secret = format!("{request}-credentials");
        let mut create = cluster.management.command(&["create", "secret", "generic", &secret]);
        create.arg(format!("--from-file=identity={}", identity.file.display())).run()?;
        crate::require_refusal(cluster, request, sealed, &json!({"identitySecretName": secret}), words)?;
    }
    Ok(())
}
