//! The account's limits, named as in the vendor's Terraform provider.

use serde_json::{Value, json};

use super::error::{Outcome, TOO_MANY, require};
use super::state::{ACCOUNT, BALANCER, GATEWAY, IP, Kind, NAT, NET, State, VM, VOLUME};

/// Each counts the resources of one kind.
const QUOTAS: [(&str, &Kind); 7] = [
    ("vm_limit", VM),
    ("volume_limit", VOLUME),
    ("ip_limit", IP),
    ("vpc_limit", NET),
    ("igw_limit", GATEWAY),
    ("nat_gateway_limit", NAT),
    ("lb_limit", BALANCER),
];

impl State {
    /// A maximum of 0 stands for none.
    pub(super) fn read_quotas(&self) -> Value {
        let quota = |(name, kind): (&str, &'static Kind)| {
            let most = self.limits.get(name).copied().unwrap_or(0);
            json!({"AccountId": ACCOUNT, "Name": name, "MaxValue": most, "UsedValue": self.all(kind).count()})
        };
        json!({"QuotaTypes": [{"QuotaType": "global", "Quotas": QUOTAS.map(quota)}]})
    }

    pub(super) fn require_quota(&self, action: &str) -> Outcome<()> {
        let made = action.strip_prefix("Create").unwrap_or_default().trim_end_matches('s');
        for (name, kind) in QUOTAS.into_iter().filter(|(_, kind)| kind.plural.strip_suffix('s') == Some(made)) {
            require(self.limits.get(name).is_none_or(|most| self.all(kind).count() < *most), TOO_MANY, name)?;
        }
        Ok(())
    }
}
