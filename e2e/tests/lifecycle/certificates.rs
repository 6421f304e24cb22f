use std::fs;

use anyhow::{Result, ensure};
use capstan_lab::command::Run;
use capstan_lab::kubectl::{condition, name, text};
use capstan_lab::scenario::{self, Cluster, Shape};
use capstan_lab::{cmd, wait};
use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use crate::{create, machine_names, wait_for_control_plane};

const EXPIRY: &str = "machine.cluster.x-k8s.io/certificates-expiry";

#[test]
#[ignore = "needs the lab"]
fn a_ca_with_its_chain_and_a_rendered_configuration_serve_every_machine() -> Result<()> {
    let shape = Shape::new(3, 1);
    scenario::run("chain", shape, |cluster| {
        let chain = supply_intermediate_ca(cluster)?;
        let names = json!(["{{ ds.meta_data.local_hostname }}.example"]);
        cluster.object("CapstanControlPlane")?["spec"]["kubeadmConfigSpec"]["clusterConfiguration"] =
            json!({"apiServer": {"certSANs": names}});
        create(cluster, shape)?;

        let system = cluster.workload()?.in_namespace("kube-system");
        let published = system.get("configmap", "kube-root-ca.crt")?;
        ensure!(published["data"]["ca.crt"] == chain, "pods do not get the chain: {}", published["data"]);
        let stored = system.get("configmap", "kubeadm-config")?["data"].to_string();
        ensure!(stored.contains(".example") && !stored.contains("{{"), "kubeadm-config holds {stored}");
        cluster.require_pod_network()
    })
}

/// Gives the intermediate's certificate followed by its root's.
fn supply_intermediate_ca(cluster: &Cluster) -> Result<String> {
    let folder = tempfile::tempdir()?;
    for (name, signer) in [("root", [].as_slice()), ("intermediate", &["-CA", "root.crt", "-CAkey", "root.key"])] {
        let mut openssl = cmd!("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "30");
        openssl.args(["-subj", &format!("/CN={name}"), "-addext", "keyUsage=keyCertSign,digitalSignature"]);
        openssl.args(["-keyout", &format!("{name}.key"), "-out", &format!("{name}.crt")]);
        openssl.args(signer).current_dir(&folder).run()?;
    }
    let read = |file| fs::read_to_string(folder.path().join(file));
    let chain = read("intermediate.crt")? + &read("root.crt")?;
    let metadata =
        json!({"name": format!("{}-ca", cluster.name), "labels": {"cluster.x-k8s.io/cluster-name": cluster.name}});
    cluster.management.apply(&[json!({
        "apiVersion": "v1", "kind": "Secret", "metadata": metadata, "type": "cluster.x-k8s.io/secret",
        "stringData": {"tls.crt": chain, "tls.key": read("intermediate.key")?},
    })])?;
    Ok(chain)
}

#[test]
#[ignore = "needs the lab"]
fn a_machine_is_replaced_before_its_live_certificate_expires() -> Result<()> {
    let shape = Shape::new(1, 0);
    scenario::run("expiry", shape, |cluster| {
        // The template's own margin would have the recorded date believed.
        cluster.object("CapstanControlPlane")?["spec"]["rollout"]["before"].take();
        create(cluster, shape)?;
        let machine = cluster.only("machine")?;

        // As if the certificates had been renewed by hand since the date was recorded.
        let tomorrow = Timestamp::from_second(Timestamp::now().as_second())? + SignedDuration::from_hours(24);
        let record = |date: Timestamp| {
            cluster.management.patch(
                "capstanconfig",
                name(&machine),
                &json!({"metadata": {"annotations": {EXPIRY: date}}}),
            )
        };
        record(tomorrow)?;
        wait::until("the date to be read again", 120, || {
            let recorded: Timestamp =
                text(&cluster.only("capstanconfig")?["metadata"]["annotations"][EXPIRY]).parse()?;
            ensure!(recorded > tomorrow, "it is {recorded}");
            Ok(())
        })?;
        ensure!(machine_names(cluster)? == [name(&machine)], "a stale date started a rollout");

        serve_old_certificate(cluster, text(&machine["status"]["nodeRef"]["name"]))?;
        let mut recorded = tomorrow;
        wait::until("a second machine", 240, || {
            // A reading lasts a minute, and only a change would bring a pass as soon as that is over.
            recorded += SignedDuration::from_secs(1);
            record(recorded)?;
            ensure!(machine_names(cluster)?.len() == 2, "there is one");
            Ok(())
        })?;
        wait_for_control_plane(cluster, "to warn", |control_plane| {
            let expiring = condition(control_plane, "CertificatesExpiring");
            ensure!(expiring["status"] == "True" && text(&expiring["message"]).contains(name(&machine)), "{expiring}");
            Ok(())
        })
    })
}

/// Signs the API server's certificate again, as one that has two days left. The server reloads it by itself.
fn serve_old_certificate(cluster: &Cluster, node: &str) -> Result<()> {
    let began = (Timestamp::now() - SignedDuration::from_hours(363 * 24)).strftime("%Y%m%d%H%M%SZ");
    let script = format!(
        "cd /etc/kubernetes/pki; openssl x509 -in apiserver.crt -CA ca.crt -CAkey ca.key -not_before {began} -days 2 -out new.crt
         mv new.crt apiserver.crt"
    );
    cluster.lab.podman().exec(node).args(["sh", "-ec", &script]).run()
}
