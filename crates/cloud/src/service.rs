//! What a Service asks of a load balancer, in no cloud's terms.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::str::FromStr;

use capstan_api::infrastructure::Protocol;
use ipnet::IpNet;

use crate::{ErrorKind, Instance, Result};

/// All of this is written by the workload cluster's users.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ServiceRef {
    /// A UUID. It alone finds what was made for the Service: the rest is empty if the Service has gone.
    pub uid: String,
    pub namespace: String,
    pub name: String,
    pub annotations: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct BalancerRequest<'a> {
    pub service: &'a ServiceRef,
    pub ports: &'a [ServicePort],
    /// Who may connect. Empty means everyone.
    pub source_ranges: &'a [IpNet],
    /// With `externalTrafficPolicy: Local`: a target gets traffic only while `/healthz` on this port answers 200.
    pub health_check_port: Option<u16>,
    /// The Service's `loadBalancerIP`.
    pub address: Option<IpAddr>,
    /// `sessionAffinity: ClientIP`.
    pub client_affinity: bool,
    pub targets: &'a [Instance],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ServicePort {
    /// TCP or UDP.
    pub protocol: Protocol,
    pub port: u16,
    pub node_port: u16,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Balancer {
    pub ingress: Vec<Ingress>,
    /// Each thing that was asked for and not done, such as a UDP port or an annotation. They become events.
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Ingress {
    /// Nodes may short-cut traffic for this address straight to the pods.
    Address(IpAddr),
    /// Traffic must pass the load balancer, as with the proxy protocol.
    ProxiedAddress(IpAddr),
    Hostname(String),
}

impl ServiceRef {
    /// The annotation `<prefix><name>`, parsed. A malformed value is an error that names it.
    pub fn annotation<T: FromStr>(&self, prefix: &str, name: &str) -> Result<Option<T>> {
        let key = format!("{prefix}{name}");
        let malformed = |value| ErrorKind::InvalidSpec.with(format!("the annotation {key} cannot be {value:?}"));
        self.annotations.get(&key).map(|value| value.parse().map_err(|_| malformed(value))).transpose()
    }

    /// A switch, in any of the spellings that the vendors' controllers accept.
    pub fn flag(&self, prefix: &str, name: &str) -> Result<Option<bool>> {
        match self.annotation::<String>(prefix, name)?.map(|value| value.to_ascii_lowercase()).as_deref() {
            Some("true" | "t" | "1") => Ok(Some(true)),
            Some("false" | "f" | "0") => Ok(Some(false)),
            _ => self.annotation(prefix, name),
        }
    }

    /// A warning for each annotation under `prefix` that is not among the `honoured`.
    pub fn unhonoured(&self, prefix: &str, honoured: &[&str]) -> Vec<String> {
        let is_unknown = |key: &&String| key.strip_prefix(prefix).is_some_and(|name| !honoured.contains(&name));
        self.annotations.keys().filter(is_unknown).map(|key| format!("the annotation {key} has no effect")).collect()
    }
}
