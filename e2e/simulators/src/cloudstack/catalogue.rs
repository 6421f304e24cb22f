//! What the cloud's operator has set up before any user comes.

use serde_json::{Value, json};

use super::lists::EVERYONE;
use super::state::{State, Table};

pub const ZONE: &str = "zone-a";
pub const OFFERING: &str = "Large Instance";
pub const IMAGE: &str = "kubernetes-node";
pub const ISOLATED_OFFERING: &str = "DefaultIsolatedNetworkOfferingWithSourceNatService";
pub const SHARED_OFFERING: &str = "DefaultSharedNetworkOffering";
pub const CONSERVING_TIER_OFFERING: &str = "Tier with conserve mode";
const TIER_OFFERING: &str = "DefaultIsolatedNetworkOfferingForVpcNetworks";
const ROUTED: [&str; 7] = ["Dhcp", "Dns", "UserData", "SourceNat", "StaticNat", "PortForwarding", "Lb"];

fn services(names: &[&str], walls: &[&str], provider: &str) -> Value {
    names.iter().chain(walls).map(|name| json!({"name": name, "provider": [{"name": provider}]})).collect()
}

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
        self.stock_network_offerings();
        for name in ["default_allow", "default_deny"] {
            self.offer(Table::AclLists, json!({"name": name, "description": "Default Network ACL"}));
        }
    }

    fn stock_network_offerings(&mut self) {
        let isolated = services(&ROUTED, &["Firewall"], "VirtualRouter");
        let tier = services(&ROUTED, &["NetworkACL"], "VpcVirtualRouter");
        // From release 4.23.
        let walled_tier = services(&ROUTED, &["NetworkACL", "Firewall"], "VpcVirtualRouter");
        let shared = services(&ROUTED[..3], &[], "VirtualRouter");
        for (name, differences) in [
            (ISOLATED_OFFERING, json!({})),
            ("Isolated with open egress", json!({"egressdefaultpolicy": true})),
            ("Isolated without conserve mode", json!({"conservemode": false})),
            ("Isolated with an appliance", json!({"service": services(&ROUTED, &["Firewall"], "Netscaler")})),
            // As on any installation that was made before July 2025.
            (TIER_OFFERING, json!({"forvpc": true, "service": tier, "conservemode": false})),
            (CONSERVING_TIER_OFFERING, json!({"forvpc": true, "service": tier})),
            ("Tier with a firewall", json!({"forvpc": true, "service": walled_tier})),
            (SHARED_OFFERING, json!({"guestiptype": "Shared", "service": shared, "egressdefaultpolicy": true})),
        ] {
            let usual = json!({
                "name": name, "guestiptype": "Isolated", "forvpc": false, "egressdefaultpolicy": false,
                "conservemode": true, "service": isolated, "state": "Enabled",
            });
            let id = self.offer(Table::NetworkOfferings, usual);
            self.update(Table::NetworkOfferings, &id, differences);
        }
    }

    /// A zone, with the templates in it.
    pub fn add_zone(&mut self, name: &str) {
        let zone =
            self.offer(Table::Zones, json!({"name": name, "networktype": "Advanced", "allocationstate": "Enabled"}));
        for template in [IMAGE, "kubernetes-node-downloading", "kubernetes-node-shared"] {
            let template = json!({
                "name": template, "zoneid": zone, "zonename": name, "size": 8_u64 << 30,
                "isready": !template.ends_with("downloading"), "_shared": template.ends_with("shared"),
            });
            self.offer(Table::Templates, template);
        }
    }
}
