//! The parts of CloudStack's replies that we read. Releases differ in which numbers they quote.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::str::FromStr;

use capstan_api::infrastructure::CloudStackRef;
use ipnet::Ipv4Net;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use crate::{ErrorKind, Result};

/// A value, quoted or not. Anything else counts as absent.
pub fn lenient<'de, D: Deserializer<'de>, T: FromStr>(from: D) -> std::result::Result<Option<T>, D::Error> {
    Ok(match Value::deserialize(from)? {
        Value::String(text) => text.parse().ok(),
        other => other.to_string().parse().ok(),
    })
}

fn flag<'de, D: Deserializer<'de>>(from: D) -> std::result::Result<bool, D::Error> {
    Ok(lenient(from)?.unwrap_or(false))
}

/// Ranges with commas or spaces between them. None at all stands for everywhere.
fn ranges<'de, D: Deserializer<'de>>(from: D) -> std::result::Result<Vec<Ipv4Net>, D::Error> {
    let text = Option::<String>::deserialize(from)?.unwrap_or_default();
    Ok(text.split([',', ' ']).filter_map(|range| range.parse().ok()).collect())
}

/// The only one of `found` that `wanted` names. CloudStack's own name filters also match parts of names.
pub fn the_one<T>(
    found: Vec<T>,
    named: impl Fn(&T) -> &Named,
    wanted: &CloudStackRef,
    what: &str,
    kind: ErrorKind,
) -> Result<T> {
    let mut matching: BTreeMap<_, _> =
        found.into_iter().filter(|it| named(it).is(wanted)).map(|it| (named(&it).id.clone(), it)).collect();
    let name = wanted.to_string();
    match (matching.pop_first(), matching.len()) {
        (Some((_, one)), 0) => Ok(one),
        (Some(_), more) => Err(kind.with(format!("the {what} {name:?} is ambiguous: {} have that name", more + 1))),
        (None, _) => Err(kind.with(format!("the {what} {name:?} does not exist"))),
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
pub struct Named {
    pub id: String,
    #[serde(default)]
    pub name: String,
    #[serde(default, alias = "description")]
    pub displaytext: String,
}

impl Named {
    pub fn is(&self, wanted: &CloudStackRef) -> bool {
        wanted.id.as_ref().is_some_and(|id| id.eq_ignore_ascii_case(&self.id))
            || wanted.name.as_ref() == Some(&self.name)
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
pub struct Tags(Vec<Tag>);

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Tag {
    key: String,
    value: String,
}

impl Tags {
    pub fn with(&self, more: &[(&str, &str)]) -> Self {
        let more = more.iter().map(|(key, value)| Tag { key: (*key).to_owned(), value: (*value).to_owned() });
        Self(self.0.iter().cloned().chain(more).collect())
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.iter().find(|(name, _)| *name == key).map(|(_, value)| value)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|tag| (tag.key.as_str(), tag.value.as_str()))
    }
}

#[derive(Clone, Deserialize)]
pub struct Zone {
    pub id: String,
    pub name: String,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Capabilities {
    #[serde(deserialize_with = "flag")]
    pub allowuserexpungerecovervm: bool,
}

/// An entry of the catalogue: an offering of any kind, a template, a key pair or an affinity group.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Entry {
    #[serde(flatten)]
    pub named: Named,
    #[serde(deserialize_with = "flag")]
    pub iscustomized: bool,
    #[serde(deserialize_with = "lenient")]
    pub cpunumber: Option<u64>,
    /// In MiB.
    #[serde(deserialize_with = "lenient")]
    pub memory: Option<u64>,
    /// In GiB, as is `disksize`.
    #[serde(deserialize_with = "lenient")]
    pub rootdisksize: Option<u64>,
    #[serde(deserialize_with = "lenient")]
    pub disksize: Option<u64>,
    /// A template's, in bytes.
    #[serde(deserialize_with = "lenient")]
    pub size: Option<u64>,
    #[serde(deserialize_with = "lenient")]
    pub isready: Option<bool>,
    /// Since release 4.20.
    pub arch: Option<String>,
    /// A network offering's, as is `service`.
    #[serde(deserialize_with = "lenient")]
    pub conservemode: Option<bool>,
    pub service: Services,
}

/// A guest network, or a VPC.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Network {
    #[serde(flatten)]
    pub named: Named,
    pub zoneid: String,
    pub state: String,
    #[serde(deserialize_with = "lenient")]
    pub cidr: Option<Ipv4Net>,
    pub vpcid: Option<String>,
    pub aclid: Option<String>,
    /// When true, egress rules block what they match.
    #[serde(deserialize_with = "flag")]
    pub egressdefaultpolicy: bool,
    #[serde(deserialize_with = "lenient")]
    networkofferingconservemode: Option<bool>,
    service: Services,
    pub tags: Tags,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Service {
    name: String,
    provider: Vec<Provider>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Provider {
    name: String,
}

#[derive(Clone, Default, Deserialize)]
pub struct Services(Vec<Service>);

impl Services {
    pub fn has(&self, name: &str) -> bool {
        self.0.iter().any(|service| service.name == name)
    }
}

impl Network {
    pub fn id(&self) -> &str {
        &self.named.id
    }

    pub fn offers(&self, service: &str) -> bool {
        self.service.has(service)
    }

    /// Without conserve mode, an address serves only one of source NAT, load balancing and port forwarding.
    pub fn shares_addresses(&self) -> bool {
        self.networkofferingconservemode != Some(false)
    }

    /// A virtual router does not, and is what a network has unless it says otherwise.
    pub fn balances_udp(&self) -> bool {
        let mut providers = self.service.0.iter().filter(|service| service.name == "Lb").flat_map(|it| &it.provider);
        providers.any(|provider| !provider.name.ends_with("VirtualRouter"))
    }

    pub fn has_firewall(&self) -> bool {
        self.vpcid.is_none() && self.offers("Firewall")
    }
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct AclList {
    #[serde(flatten)]
    pub named: Named,
    /// CloudStack's two fixed lists have none.
    pub vpcid: Option<String>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Address {
    pub id: String,
    #[serde(deserialize_with = "lenient")]
    pub ipaddress: Option<Ipv4Addr>,
    pub state: String,
    pub zoneid: String,
    pub associatednetworkid: Option<String>,
    pub vpcid: Option<String>,
    #[serde(deserialize_with = "flag")]
    pub issourcenat: bool,
    #[serde(deserialize_with = "flag")]
    pub isstaticnat: bool,
    pub tags: Tags,
}

impl Address {
    pub fn text(&self) -> String {
        self.ipaddress.map(|address| address.to_string()).unwrap_or_default()
    }

    /// A VPC's address belongs to no tier until it has a rule.
    pub fn serves(&self, network: &Network) -> bool {
        match &self.associatednetworkid {
            Some(id) => id == network.id(),
            None => self.vpcid.is_some() && self.vpcid == network.vpcid,
        }
    }
}

/// A firewall rule of either direction, or an item of an access list.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Rule {
    pub id: String,
    pub protocol: String,
    #[serde(deserialize_with = "lenient")]
    pub startport: Option<u16>,
    #[serde(deserialize_with = "lenient")]
    pub endport: Option<u16>,
    #[serde(deserialize_with = "lenient")]
    pub icmptype: Option<i16>,
    #[serde(deserialize_with = "ranges")]
    pub cidrlist: Vec<Ipv4Net>,
    #[serde(deserialize_with = "ranges")]
    pub destcidrlist: Vec<Ipv4Net>,
    pub traffictype: String,
    pub action: String,
}

/// A load balancer rule or a port forwarding rule: one public port.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct PortRule {
    pub id: String,
    pub name: String,
    pub description: String,
    pub algorithm: String,
    pub protocol: String,
    #[serde(alias = "ipaddressid")]
    pub publicipid: String,
    #[serde(deserialize_with = "lenient")]
    pub publicport: Option<u16>,
    #[serde(deserialize_with = "lenient")]
    pub publicendport: Option<u16>,
    #[serde(deserialize_with = "lenient")]
    pub privateport: Option<u16>,
    #[serde(deserialize_with = "ranges")]
    pub cidrlist: Vec<Ipv4Net>,
    pub virtualmachineid: String,
}

impl PortRule {
    pub fn holds(&self, port: u16) -> bool {
        self.publicport.is_some_and(|first| (first..=self.publicendport.unwrap_or(first)).contains(&port))
    }
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Vm {
    pub id: String,
    pub name: String,
    pub displayname: String,
    pub state: String,
    pub zonename: String,
    pub serviceofferingname: String,
    /// Its static NAT address.
    #[serde(deserialize_with = "lenient")]
    pub publicip: Option<Ipv4Addr>,
    /// The job that is working on it.
    pub jobid: Option<String>,
    pub nic: Vec<Nic>,
    pub tags: Tags,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Nic {
    pub networkid: String,
    #[serde(deserialize_with = "lenient")]
    pub ipaddress: Option<Ipv4Addr>,
    #[serde(deserialize_with = "flag")]
    pub isdefault: bool,
}

impl Vm {
    pub fn default_nic(&self) -> Option<&Nic> {
        self.nic.iter().find(|nic| nic.isdefault).or(self.nic.first())
    }

    /// A destroyed VM is listed, to some accounts, until it is expunged.
    pub fn is_destroyed(&self) -> bool {
        matches!(self.state.as_str(), "Destroyed" | "Expunging")
    }
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Volume {
    pub id: String,
    pub name: String,
    pub state: String,
    pub virtualmachineid: Option<String>,
    pub tags: Tags,
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn numbers_may_be_quoted_and_ranges_spaced() {
        let rule = json!({"publicport": "80", "privateport": 8080, "cidrlist": "10.0.0.0/8 192.0.2.0/24"});
        let rule: PortRule = serde_json::from_value(rule).unwrap();
        assert_eq!((rule.publicport, rule.privateport, rule.cidrlist.len()), (Some(80), Some(8080), 2));
    }

    #[test]
    fn a_name_must_match_whole_and_once() {
        let find = |name: &str| {
            let all = [("1", "big"), ("1", "big"), ("2", "bigger"), ("3", "twin"), ("4", "twin")];
            let all = all.map(|(id, name)| Named { id: id.into(), name: name.into(), ..Named::default() });
            let wanted = CloudStackRef { id: None, name: Some(name.into()) };
            the_one(all.into(), |it| it, &wanted, "offering", ErrorKind::InvalidSpec)
                .map(|it| it.id)
                .map_err(|it| it.message)
        };
        assert_eq!(find("big").unwrap(), "1");
        assert_eq!(find("bi").unwrap_err(), r#"the offering "bi" does not exist"#);
        assert_eq!(find("twin").unwrap_err(), r#"the offering "twin" is ambiguous: 2 have that name"#);
    }
}
