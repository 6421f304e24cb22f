//! What the cloud's operator has set up before any user comes.

use serde_json::{Value, json};

use super::lists::EVERYONE;
use super::state::{State, Table};

pub const ZONE: &str = "zone-a";
pub const OFFERING: &str = "Large Instance";
pub const IMAGE: &str = "kubernetes-node";
pub const ISOLATED_OFFERING: &str = "DefaultIsolatedNetworkOfferingWithSourceNatService";
pub const SHARED_OFFERING: &str = "DefaultSharedNetworkOffering";

impl State {
    fn offer(&mut self, table: Table, record: Value) -> String {
        self.insert(table, json!(EVERYONE), record)
    }

    pub fn stock_catalogue(&mut self) {
        self.add_zone(ZONE);
        // The last has a name that holds another's, as name filters match parts.
        for (name, cores, memory) in
            [("Small Instance", 1, 512), (OFFERING, 2, 4096), ("Extra Large Instance", 8, 16384)]
        {
            let offering = json!({
                "name": name, "cpunumber": cores, "cpuspeed": 2000, "memory": memory, "iscustomized": false,
                "rootdisksize": 0,
            });
            self.offer(Table::ComputeOfferings, offering);
        }
        self.offer(Table::ComputeOfferings, json!({"name": "Custom", "iscustomized": true, "rootdisksize": 0}));
        self.offer(Table::DiskOfferings, json!({"name": "Small", "disksize": 5, "iscustomized": false}));
        self.offer(Table::DiskOfferings, json!({"name": "Custom", "disksize": 0, "iscustomized": true}));
        self.offer(Table::VpcOfferings, json!({"name": "Default VPC offering", "state": "Enabled"}));
        self.offer(Table::VpcOfferings, json!({"name": "Redundant VPC offering", "state": "Enabled"}));
        let routed = ["Dhcp", "Dns", "UserData", "SourceNat", "StaticNat", "PortForwarding", "Lb"];
        for (name, kind, wall, open) in [
            (ISOLATED_OFFERING, "Isolated", Some("Firewall"), false),
            ("Isolated with open egress", "Isolated", Some("Firewall"), true),
            ("DefaultIsolatedNetworkOfferingForVpcNetworks", "Isolated", Some("NetworkACL"), false),
            (SHARED_OFFERING, "Shared", None, true),
        ] {
            let services = routed.into_iter().take(if wall.is_some() { routed.len() } else { 3 }).chain(wall);
            let services: Vec<_> = services.map(|name| json!({"name": name})).collect();
            let for_vpc = wall == Some("NetworkACL");
            let offering = json!({
                "name": name, "guestiptype": kind, "forvpc": for_vpc, "egressdefaultpolicy": open,
                "service": services, "state": "Enabled",
            });
            self.offer(Table::NetworkOfferings, offering);
        }
        for name in ["default_allow", "default_deny"] {
            self.offer(Table::AclLists, json!({"name": name, "description": "Default Network ACL"}));
        }
    }

    /// A zone, with the templates in it.
    pub fn add_zone(&mut self, name: &str) {
        let zone =
            self.offer(Table::Zones, json!({"name": name, "networktype": "Advanced", "allocationstate": "Enabled"}));
        for (template, is_ready) in [(IMAGE, true), ("kubernetes-node-downloading", false)] {
            let template =
                json!({"name": template, "zoneid": zone, "zonename": name, "isready": is_ready, "size": 8_u64 << 30});
            self.offer(Table::Templates, template);
        }
    }
}
