//! Which command does what, and the small ones.

use serde_json::json;

use super::RATE_LIMIT;
use super::jobs::{QUICK, success};
use super::lists::{EVERYONE, LISTS};
use super::request::{Failure, Outcome, Parameters, invalid, require};
use super::state::{Record, State, Table};

const AFFINITY_TYPES: [&str; 4] =
    ["host affinity", "host anti-affinity", "non-strict host affinity", "non-strict host anti-affinity"];
const TAGGABLE: [(&str, Table); 5] = [
    ("Network", Table::Networks),
    ("Vpc", Table::Vpcs),
    ("PublicIpAddress", Table::Addresses),
    ("UserVm", Table::Vms),
    ("Volume", Table::Volumes),
];

impl State {
    pub fn execute(&mut self, p: &Parameters) -> Outcome {
        self.check_values(p)?;
        if let Some((_, table, key)) = LISTS.into_iter().find(|(command, ..)| *command == p.command()) {
            return self.list(table, key, p);
        }
        match p.command() {
            "listCapabilities" => Ok(json!({"capability": {
                "cloudstackversion": "4.18.0.0",
                "allowuserexpungerecovervm": self.settings.allows_expunge || self.settings.claims_expunge,
                "allowuserviewdestroyedvm": false,
                "apilimitmax": RATE_LIMIT.burst,
                "apilimitinterval": RATE_LIMIT.burst * 3600 / RATE_LIMIT.per_hour,
            }})),
            "listApis" => Ok(self.list_apis()),
            "listAccounts" => Ok(json!({"count": 1, "account": [self.with_allowances(json!({"name": "capstan"}))]})),
            "listLoadBalancerRuleInstances" => self.list_members(p),
            "queryAsyncJobResult" => self.query_job(p),
            "createTags" => self.change_tags(p, true),
            "deleteTags" => self.change_tags(p, false),
            "createProject" => self.create_project(p),
            "registerSSHKeyPair" => self.register_key(p),
            "createAffinityGroup" => self.create_affinity_group(p),
            "deleteAffinityGroup" => self.delete_record(Table::AffinityGroups, p),
            "createNetwork" => self.create_network(p),
            "deleteNetwork" => self.delete_network(p),
            "createVPC" => self.create_vpc(p),
            "deleteVPC" => self.delete_vpc(p),
            "associateIpAddress" => self.associate_address(p),
            "disassociateIpAddress" => self.disassociate_address(p),
            "createFirewallRule" => self.create_ingress_rule(p),
            "deleteFirewallRule" => self.delete_record(Table::IngressRules, p),
            "createEgressFirewallRule" => self.create_egress_rule(p),
            "deleteEgressFirewallRule" => self.delete_record(Table::EgressRules, p),
            "createNetworkACLList" => self.create_acl_list(p),
            "deleteNetworkACLList" => self.delete_acl_list(p),
            "replaceNetworkACLList" => self.replace_acl_list(p),
            "createNetworkACL" => self.create_acl_item(p),
            "deleteNetworkACL" => self.delete_record(Table::AclItems, p),
            "createLoadBalancerRule" => self.create_balancer_rule(p),
            "updateLoadBalancerRule" => self.update_balancer_rule(p),
            "deleteLoadBalancerRule" => self.delete_record(Table::BalancerRules, p),
            "assignToLoadBalancerRule" => self.change_members(p, true),
            "removeFromLoadBalancerRule" => self.change_members(p, false),
            "createPortForwardingRule" => self.create_forward(p),
            "deletePortForwardingRule" => self.delete_record(Table::Forwards, p),
            "deployVirtualMachine" => self.deploy(p),
            "startVirtualMachine" => self.power(p, true),
            "stopVirtualMachine" => self.power(p, false),
            "destroyVirtualMachine" => self.destroy(p),
            "expungeVirtualMachine" => self.expunge_destroyed(p),
            "createVolume" => self.create_volume(p),
            "deleteVolume" => self.delete_volume(p),
            _ => Err(Failure::new(432, "The given command does not exist or it is not available for the user")),
        }
    }

    /// What the server checks before any command runs.
    fn check_values(&self, p: &Parameters) -> Outcome<()> {
        for (name, value) in p.iter() {
            let is_reference = name.ends_with("id") || name.ends_with("ids");
            if is_reference && name != "jobid" && (name, value) != ("projectid", "-1") {
                p.list(name)
                    .into_iter()
                    .find(|id| !self.was_ever_known(id))
                    .map_or(Ok(()), |id| Err(p.bad_value(name, id)))?;
            }
            let is_short = ["name", "displayname", "reason"].contains(&name) || name.starts_with("tags[");
            require(
                !is_short || value.len() <= 255,
                431,
                format!("Value greater than max allowed length 255 for param: {name}"),
            )?;
        }
        Ok(())
    }

    /// Adding is all or nothing, and a key can be there only once. Deleting no tag in particular deletes them all.
    fn change_tags(&mut self, p: &Parameters, adds: bool) -> Outcome {
        let kind = p.required("resourcetype")?;
        let found = TAGGABLE.into_iter().find(|(name, _)| name.eq_ignore_ascii_case(kind));
        let (kind, table) = found.ok_or_else(|| invalid(format!("Invalid resource type {kind}")))?;
        let (id, given) = (p.required("resourceids")?.to_owned(), p.tags());
        self.enqueue(p, QUICK, move |state| {
            let record = state.existing(table, &id)?;
            require(record["_project"] != EVERYONE, 531, "The account does not have permission to tag the resource")?;
            let mut tags = record.items("tags").to_vec();
            if adds {
                for (key, value) in given {
                    require(
                        value.as_ref().is_some_and(|value| !value.is_empty()),
                        431,
                        format!("Value for the key {key} is either null or empty"),
                    )?;
                    require(
                        tags.iter().all(|tag| tag["key"] != *key),
                        530,
                        format!("tag {key} already on {kind} with id {id}"),
                    )?;
                    tags.push(json!({"key": key, "value": value, "resourcetype": kind, "resourceid": id}));
                }
            } else {
                tags.retain(|tag| {
                    let names = |(key, value): &(String, Option<String>)| {
                        tag["key"] == *key && value.as_ref().is_none_or(|value| tag["value"] == *value)
                    };
                    !given.is_empty() && !given.iter().any(names)
                });
                require(
                    tags.len() < record.items("tags").len(),
                    431,
                    "Unable to find any tags which conform to specified delete parameters",
                )?;
            }
            state.update(table, &id, json!({"tags": tags}));
            success()
        })
    }

    fn create_project(&mut self, p: &Parameters) -> Outcome {
        let project =
            json!({"name": p.required("name")?, "displaytext": p.required("displaytext")?, "state": "Active"});
        let id = self.insert(Table::Projects, json!(EVERYONE), project);
        self.enqueue_creation(p, QUICK, (Table::Projects, "project", id), |_, _| Ok(()))
    }

    fn require_unique(&self, table: Table, p: &Parameters) -> Outcome<()> {
        let is_unique =
            self.having(table, "name", p.required("name")?).all(|it| it["_project"] != json!(p.get("projectid")));
        require(is_unique, 431, "One with that name already exists")
    }

    fn register_key(&mut self, p: &Parameters) -> Outcome {
        p.required("publickey")?;
        self.require_unique(Table::KeyPairs, p)?;
        let id = self.insert(Table::KeyPairs, json!(p.get("projectid")), json!({"name": p.get("name")}));
        self.wrapped(Table::KeyPairs, &id, "keypair")
    }

    fn create_affinity_group(&mut self, p: &Parameters) -> Outcome {
        require(
            AFFINITY_TYPES.contains(&p.required("type")?),
            431,
            "Unable to create affinity group, invalid affinity group type",
        )?;
        self.require_unique(Table::AffinityGroups, p)?;
        let group = json!({"name": p.get("name"), "type": p.get("type"), "description": p.get("description")});
        let id = self.insert(Table::AffinityGroups, json!(p.get("projectid")), group);
        self.enqueue_creation(p, QUICK, (Table::AffinityGroups, "affinitygroup", id), |_, _| Ok(()))
    }
}
