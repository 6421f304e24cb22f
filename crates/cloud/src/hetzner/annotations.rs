//! What a Service asks for through the annotations of Hetzner's own controller.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::str::FromStr;

use capstan_api::infrastructure::Protocol;
use ipnet::Ipv4Net;
use serde_json::{Value, json};

use super::Id;
use super::balancer::LoadBalancer;
use super::certificates::{CertificateWish, Order};
use crate::{BalancerRequest, Error, ErrorKind, Result, ServicePort, ServiceRef};

pub const PREFIX: &str = "load-balancer.hetzner.cloud/";

/// Every annotation is read before the first call, so that a malformed one changes nothing.
pub struct Wishes {
    pub name: Option<String>,
    pub kind: Option<String>,
    pub algorithm: Option<String>,
    pub location: Option<String>,
    pub network_zone: Option<String>,
    pub hostname: Option<String>,
    pub is_public: bool,
    pub use_private_ip: Option<bool>,
    pub private_ip: Option<Ipv4Addr>,
    pub subnet: Option<Ipv4Net>,
    pub shows_private_ip: bool,
    pub shows_ipv6: bool,
    pub proxy_protocol: bool,
    pub certificates: CertificateWish,
    pub warnings: Vec<String>,
    /// All that the Service's listeners share.
    listener: Value,
    health_check_port: Option<u16>,
}

/// Notes which annotations have been asked for, so that the rest can be reported.
struct Reader<'a> {
    service: &'a ServiceRef,
    honoured: Vec<&'static str>,
}

impl Reader<'_> {
    fn get<T: FromStr>(&mut self, name: &'static str) -> Result<Option<T>> {
        self.honoured.push(name);
        self.service.annotation(PREFIX, name)
    }

    fn flag(&mut self, name: &'static str) -> Result<Option<bool>> {
        self.honoured.push(name);
        self.service.flag(PREFIX, name)
    }

    fn is_set(&mut self, name: &'static str) -> Result<bool> {
        Ok(self.flag(name)?.unwrap_or(false))
    }

    /// The vendor's charts give an empty value for "not set".
    fn text(&mut self, name: &'static str) -> Result<Option<String>> {
        Ok(self.get::<String>(name)?.filter(|text| !text.is_empty()))
    }

    fn list(&mut self, name: &'static str) -> Result<Option<Vec<String>>> {
        Ok(self.text(name)?.map(|text| text.split(',').map(|item| item.trim().to_owned()).collect()))
    }

    fn choice(&mut self, name: &'static str, choices: &[&str]) -> Result<Option<String>> {
        match self.text(name)?.map(|text| text.to_ascii_lowercase()) {
            Some(text) if !choices.contains(&text.as_str()) => Err(malformed(name, &choices.join(" or "))),
            text => Ok(text),
        }
    }

    fn seconds(&mut self, name: &'static str, default: i64) -> Result<i64> {
        let Some(text) = self.text(name)? else { return Ok(default) };
        let seconds = text.parse().or_else(|_| text.parse::<jiff::SignedDuration>().map(|span| span.as_secs()));
        seconds.ok().filter(|seconds| *seconds > 0).ok_or_else(|| malformed(name, "a duration, such as 15s"))
    }

    fn listener(&mut self, proxy_protocol: bool, is_local: bool) -> Result<Value> {
        let protocol = self.choice("protocol", &["tcp", "http", "https"])?.unwrap_or_else(|| "tcp".to_owned());
        let mut listener = json!({"protocol": protocol, "proxyprotocol": proxy_protocol});
        if protocol != "tcp" {
            listener["http"] = json!({
                "sticky_sessions": self.is_set("http-sticky-sessions")?,
                "cookie_name": self.text("http-cookie-name")?.as_deref().unwrap_or("HCLBSTICKY"),
                "cookie_lifetime": self.seconds("http-cookie-lifetime", 300)?,
                "redirect_http": protocol == "https" && self.is_set("http-redirect-http")?,
            });
        }
        let checked_by = self.choice("health-check-protocol", &["tcp", "http", "https"])?;
        let checked_by = checked_by.as_deref().unwrap_or(if is_local { "http" } else { "tcp" });
        let interval = self.seconds("health-check-interval", if is_local { 5 } else { 15 })?;
        listener["health_check"] = json!({
            "protocol": if checked_by == "tcp" { "tcp" } else { "http" },
            "interval": interval,
            "timeout": self.seconds("health-check-timeout", (interval * 2 / 3).clamp(1, 10))?,
            "retries": self.get::<u8>("health-check-retries")?.unwrap_or(3),
        });
        if checked_by != "tcp" {
            listener["health_check"]["http"] = json!({
                "domain": self.text("health-check-http-domain")?,
                "path": self.text("health-check-http-path")?.as_deref().unwrap_or(if is_local { "/healthz" } else { "/" }),
                "status_codes": self.list("http-status-codes")?.unwrap_or_else(|| vec!["2??".into(), "3??".into()]),
                "tls": checked_by == "https",
            });
        }
        Ok(listener)
    }

    fn certificates(&mut self) -> Result<CertificateWish> {
        const EXISTING: &str = "http-certificates";
        const DOMAINS: &str = "http-managed-certificate-domains";
        if self.choice("certificate-type", &["uploaded", "managed"])?.as_deref() != Some("managed") {
            let missing = || malformed(EXISTING, "the names or IDs of existing certificates, as the protocol is https");
            return self.list(EXISTING)?.map(CertificateWish::Existing).ok_or_else(missing);
        }
        let domains = self.list(DOMAINS)?.filter(|domains| !domains.contains(&String::new()));
        let domains = domains.ok_or_else(|| malformed(DOMAINS, "a list of domains, as the certificate is managed"))?;
        Ok(CertificateWish::Managed(Order {
            name: self.text("http-managed-certificate-name")?,
            domains: domains.iter().map(|domain| domain.to_ascii_lowercase()).collect(),
            is_staging: self.is_set("http-managed-certificate-acme-staging")?,
        }))
    }
}

/// The Service as if it had each of the cluster's `defaults` that it does not overrule.
fn with_defaults(service: &ServiceRef, defaults: Option<&BTreeMap<String, String>>) -> ServiceRef {
    const PLACES: [&str; 2] = ["location", "network-zone"];
    let has = |name: &str| service.annotations.get(&format!("{PREFIX}{name}")).is_some_and(|value| !value.is_empty());
    let is_overruled = |name: &str| if PLACES.contains(&name) { PLACES.into_iter().any(has) } else { has(name) };
    let mut completed = service.clone();
    for (name, value) in defaults.into_iter().flatten().filter(|(name, _)| !is_overruled(name)) {
        completed.annotations.insert(format!("{PREFIX}{name}"), value.clone());
    }
    completed
}

fn malformed(name: &str, expected: &str) -> Error {
    ErrorKind::InvalidSpec.with(format!("the annotation {PREFIX}{name} must be {expected}"))
}

impl Wishes {
    /// The vendor's controller also has cluster-wide settings, which only the load balancer that it made still shows.
    /// So where neither an annotation nor a default speaks, an `inherited` one stays as private and as proxied as it is.
    pub fn of(
        request: &BalancerRequest<'_>,
        defaults: Option<&BTreeMap<String, String>>,
        inherited: Option<&LoadBalancer>,
    ) -> Result<Self> {
        let was_private = inherited.is_some_and(|balancer| !balancer.public_net.enabled);
        let was_proxied = inherited.is_some_and(LoadBalancer::sends_proxy_protocol);
        let service = with_defaults(request.service, defaults);
        // The service controller has applied the selector.
        let mut reader = Reader { service: &service, honoured: vec!["node-selector"] };
        let proxy_protocol = reader.flag("uses-proxyprotocol")?.unwrap_or(was_proxied);
        let own_port = reader.get("health-check-port")?;
        // The port for the Local policy always accepts connections, so only an HTTP check of it says anything.
        let is_tcp_check = reader.choice("health-check-protocol", &["tcp", "http", "https"])?.as_deref() == Some("tcp");
        let local_port = request.health_check_port.filter(|_| own_port.is_none() && !is_tcp_check);
        let listener = reader.listener(proxy_protocol, local_port.is_some())?;
        let certificates = if listener["protocol"] == "https" { reader.certificates()? } else { CertificateWish::None };
        let mut wishes = Self {
            name: reader.text("name")?,
            kind: reader.text("type")?,
            algorithm: reader.choice("algorithm-type", &["round_robin", "least_connections"])?,
            location: reader.text("location")?,
            network_zone: reader.text("network-zone")?,
            hostname: reader.text("hostname")?,
            is_public: !reader.flag("disable-public-network")?.unwrap_or(was_private),
            use_private_ip: reader.flag("use-private-ip")?,
            private_ip: reader.get("private-ipv4")?,
            subnet: reader.get("private-subnet-ip-range")?,
            shows_private_ip: !reader.is_set("disable-private-ingress")?,
            shows_ipv6: !reader.is_set("ipv6-disabled")?,
            warnings: request.service.unhonoured(PREFIX, &reader.honoured),
            health_check_port: own_port.or(local_port),
            proxy_protocol,
            certificates,
            listener,
        };
        let others = request.ports.iter().filter(|port| port.protocol != Protocol::Tcp);
        wishes
            .warnings
            .extend(others.map(|it| format!("UDP port {} is not served: Hetzner balances only TCP", it.port)));
        if request.client_affinity {
            wishes.warnings.push("sessionAffinity has no effect: Hetzner cannot keep a client on one node".to_owned());
        }
        Ok(wishes)
    }

    pub fn listener(&self, port: &ServicePort, certificates: &[Id]) -> Value {
        let mut listener = self.listener.clone();
        (listener["listen_port"], listener["destination_port"]) = (port.port.into(), port.node_port.into());
        listener["health_check"]["port"] = self.health_check_port.unwrap_or(port.node_port).into();
        if listener.get("http").is_some() {
            listener["http"]["certificates"] = json!(certificates);
        }
        listener
    }
}
