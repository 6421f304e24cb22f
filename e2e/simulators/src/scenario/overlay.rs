//! A stand-in for the user's CNI: VXLAN between the Nodes' internal addresses, as Flannel sets it up.

use std::net::Ipv4Addr;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use capstan_lab::command::Run;
use capstan_lab::kubectl::{items, name, text};
use capstan_lab::scenario::Cluster;
use capstan_lab::wait;
use ipnet::Ipv4Net;
use serde_json::{Value, json};

pub const PORT: u16 = 8472;
/// Leaves room for VXLAN's header twice over, for nodes that are themselves on an overlay.
const MTU: u16 = 1350;

/// Waits until the cluster has `count` Nodes with addresses and provider IDs, and joins them all. Call it again when
/// Nodes come. `exec` makes a command that runs on a Node and passes standard input on.
pub fn install(cluster: &Cluster, count: usize, seconds: u64, exec: impl Fn(&Value) -> Command) -> Result<()> {
    let nodes = wait::until(&format!("{count} Nodes to have addresses"), seconds, || {
        let nodes = cluster.workload()?.list("nodes")?;
        ensure!(nodes.len() == count, "there are {}", nodes.len());
        // The cloud controller writes a Node's addresses first, and `exec` may find the machine by its ID.
        ensure!(nodes.iter().all(|node| node["spec"]["providerID"].is_string()), "one has no provider ID");
        nodes.into_iter().map(|node| Ok((Peer::of(&node)?, node))).collect::<Result<Vec<_>>>()
    })?;
    let object = cluster.management.get("cluster", &cluster.name)?;
    let pods: Ipv4Net = text(&object["spec"]["clusterNetwork"]["pods"]["cidrBlocks"][0]).parse()?;
    for (own, node) in &nodes {
        let others = nodes.iter().map(|(peer, _)| peer).filter(|peer| peer.address != own.address);
        let script = own.setup(pods) + &others.map(Peer::tunnel).collect::<String>();
        exec(node).args(["sh", "-e"]).feed(script.as_bytes())?;
    }
    Ok(())
}

pub(super) struct Peer {
    pub address: Ipv4Addr,
    pub pods: Ipv4Net,
}

impl Peer {
    pub fn of(node: &Value) -> Result<Self> {
        let internal = items(&node["status"]["addresses"]).iter().filter(|address| address["type"] == "InternalIP");
        let address = internal.filter_map(|address| text(&address["address"]).parse().ok()).next();
        Ok(Self {
            address: address.with_context(|| format!("{} has no internal address", name(node)))?,
            pods: text(&node["spec"]["podCIDR"]).parse().with_context(|| format!("{} has no pod range", name(node)))?,
        })
    }

    fn hardware_address(&self) -> String {
        self.address.octets().iter().fold("02:00".into(), |mac, octet| format!("{mac}:{octet:02x}"))
    }

    fn setup(&self, all_pods: Ipv4Net) -> String {
        let ipam = json!({"type": "host-local", "subnet": self.pods.to_string(), "routes": [{"dst": "0.0.0.0/0"}]});
        let plugins = [json!({"type": "ptp", "mtu": MTU, "ipam": ipam})];
        let network = json!({"cniVersion": "0.4.0", "name": "overlay", "plugins": plugins});
        let (mac, address, end) = (self.hardware_address(), self.address, self.pods.network());
        format!(
            "if [ ! -e /sys/class/net/overlay ]; then
                ip link add overlay address {mac} mtu {MTU} up type vxlan id 1 local {address} dstport {PORT} nolearning
                ip address add {end}/32 dev overlay
                iptables -t nat -A POSTROUTING -s {all_pods} ! -d {all_pods} -j MASQUERADE
                echo '{network}' >/etc/cni/net.d/overlay.conflist
            fi\n"
        )
    }

    fn tunnel(&self) -> String {
        let (mac, address, pods, end) = (self.hardware_address(), self.address, self.pods, self.pods.network());
        format!(
            "ip neighbour replace {end} lladdr {mac} dev overlay
            bridge fdb replace {mac} dev overlay dst {address}
            ip route replace {pods} via {end} dev overlay onlink\n"
        )
    }
}
