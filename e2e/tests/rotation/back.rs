//! A rotation to the user's own CA, which is moved to another management cluster and turned back there.

use anyhow::{Result, ensure};
use capstan_lab::command::Run;
use capstan_lab::kubectl::{condition, text};
use capstan_lab::processes::Provider;
use capstan_lab::progress;
use capstan_lab::scenario::steps::{CONTROL_PLANE, create};
use capstan_lab::scenario::{self, Cluster, Shape};
use capstan_pki::{KeyAlgorithm, generate_ca};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{admin, admits, ask, certificates, pod_writer, require_published, wait_for};

#[test]
#[ignore = "needs the lab"]
fn it_waits_for_its_window_survives_a_move_and_is_turned_back() -> Result<()> {
    let shape = Shape::new(1, 1);
    scenario::run("back", shape, |cluster| {
        create(cluster, shape)?;
        let old = certificates(cluster)?;
        let old_admin = admin(cluster)?;
        pod_writer::start(cluster)?;
        let own = generate_ca("own", KeyAlgorithm::EcdsaP256, 300, Timestamp::now())?;

        set_window(cluster, &json!({"schedule": "0 0 29 2 *", "durationSeconds": 60}))?;
        cluster.capstan(&["rotate", "back", "trust", "--ca-secret=own-credentials"]).run()?;
        wait_for(cluster, "WaitingForMaintenanceWindow", "")?;
        set_window(cluster, &Value::Null)?;
        wait_for(cluster, "Failing", "the Secret own-credentials: it does not exist")?;
        ensure!(certificates(cluster)? == old, "the keys have changed already");
        let data = json!({"tls.crt": own.cert, "tls.key": own.key});
        let metadata = json!({"name": "own-credentials"});
        cluster
            .management
            .apply(&[json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data})])?;
        wait_for(cluster, "WaitingForUser", "phase Trust")?;

        cluster.edit("machinedeployment", &json!({"paused": true}))?;
        ask(cluster, "sign")?;
        wait_for(cluster, "WorkersNeedReplacing", "MachineDeployment back-md-0, which is paused")?;
        ensure!(certificates(cluster)?[0].starts_with(&own.cert), "the user's CA does not sign");
        let expiring = condition(&cluster.only(CONTROL_PLANE)?, "AuthoritiesExpiring").clone();
        ensure!(expiring["status"] == "True" && text(&expiring["message"]).contains("back-ca"), "it says {expiring}");
        let new_admin = admin(cluster)?;

        let (_second, moved) = cluster.second_management(&Provider::ALL)?;
        cluster.move_to(&moved)?;
        let outcome = turn_back(&moved, shape).and_then(|()| {
            ensure!(certificates(&moved)? == old, "the Secrets are not as they were");
            ensure!(admits(&moved, &old_admin)? && !admits(&moved, &new_admin)?, "the wrong keys count");
            Ok(())
        });
        if outcome.is_err() {
            progress!("{}", scenario::dump(&moved));
        }
        outcome.and(moved.delete())
    })
}

fn set_window(cluster: &Cluster, window: &Value) -> Result<()> {
    cluster.edit(CONTROL_PLANE, &json!({"capstan": {"maintenanceWindow": window}}))
}

fn turn_back(moved: &Cluster, shape: Shape) -> Result<()> {
    // The move has made every Machine anew, and the worker must still count as an old one.
    wait_for(moved, "WorkersNeedReplacing", "MachineDeployment back-md-0, which is paused")?;
    ask(moved, "back")?;
    moved.edit("machinedeployment", &json!({"paused": false}))?;
    wait_for(moved, "TurnedBack", "")?;
    moved.wait_for(shape, 300)?;
    pod_writer::require_writing(moved)?;
    require_published(moved)
}
