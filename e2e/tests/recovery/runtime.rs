//! A restore with `crictl` alone, on a first machine that has an old Node's name.
//!
//! CRI-O itself is not in the lab. Its stand-in is containerd's CRI service at CRI-O's socket, on a node without `ctr`.

use anyhow::{Result, ensure};
use capstan_lab::kubectl::name;
use capstan_lab::scenario::steps::{create, settle};
use capstan_lab::scenario::{self, Shape};
use capstan_lab::tools::{self, OLD_KUBERNETES};
use serde_json::json;

use crate::store::Store;
use crate::{has_config_map, restore, take_snapshot, write_config_map};

const AT_CRI_OS_SOCKET: &str = r#"systemctl stop containerd
printf '[grpc]\naddress = "/var/run/crio/crio.sock"\n' >>/etc/containerd/config.toml
rm -f /run/containerd/containerd.sock /usr/bin/ctr
systemctl start containerd"#;

#[test]
#[ignore = "needs the lab"]
fn crictl_restores_in_either_order_under_an_old_nodes_name() -> Result<()> {
    let shape = Shape { version: OLD_KUBERNETES, ..Shape::new(1, 0) };
    scenario::run("runtime", shape, |cluster| {
        let store = Store::start(&cluster.lab)?;
        store.configure(cluster)?;
        let crictl = json!({"hostPath": tools::crictl()?, "containerPath": "/usr/local/bin/crictl", "readOnly": true});
        cluster.object("CapstanMachineTemplate")?["spec"]["template"]["spec"]["podman"]["extraMounts"] =
            json!([crictl]);
        let config = &mut cluster.object("CapstanControlPlane")?["spec"]["kubeadmConfigSpec"];
        config["preKubeadmCommands"].as_array_mut().into_iter().for_each(|all| all.push(AT_CRI_OS_SOCKET.into()));
        let registration = &mut config["initConfiguration"]["nodeRegistration"];
        registration["name"] = "rack-1".into();
        // With a name that is no instance's, the Node is recognised by its address.
        let address = json!({"name": "node-ip", "value": "0.0.0.0"});
        registration["kubeletExtraArgs"].as_array_mut().into_iter().for_each(|all| all.push(address.clone()));
        create(cluster, shape)?;

        let snapshot = take_snapshot(cluster)?;
        for (request, more) in [("beside", json!({})), ("after", json!({"deleteMachinesFirst": true}))] {
            write_config_map(cluster, "late", "x")?;
            restore(cluster, request, &snapshot, &more)?;
            settle(cluster, shape)?;
            ensure!(!has_config_map(cluster, "late")?, "the snapshot was not restored");
            let node = cluster.workload()?.list("nodes")?.remove(0);
            ensure!(name(&node) == "rack-1", "the Node is {}", name(&node));
            ensure!(node["spec"]["providerID"] == cluster.only("machine")?["spec"]["providerID"], "it is the old Node");
        }
        Ok(())
    })
}
