//! HAProxy's configuration for a Service. Of its users' text, only the health check's path gets in, and that encoded.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr};
use std::num::NonZeroU16;

use capstan_api::infrastructure::Protocol;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use crate::names::SERVICE_ANNOTATIONS as PREFIX;
use crate::{BalancerRequest, ErrorKind, Result, ServicePort};

const HONOURED: [&str; 5] =
    ["internal", "proxy-protocol", "health-check-path", "health-check-port", "health-check-interval"];
/// Within single quotes, HAProxy gives meaning to nothing but a single quote and the end of the line.
const ENCODED: &AsciiSet = &CONTROLS.add(b' ').add(b'\'').add(b'"').add(b'\\').add(b'#');
const LONGEST_PATH: usize = 500;
const DEFAULT_INTERVAL_SECONDS: u16 = 2;

pub struct Listeners<'a> {
    request: &'a BalancerRequest<'a>,
    pub sends_proxy_header: bool,
    check_path: Option<String>,
    check_port: Option<u16>,
    check_seconds: u16,
    ignored: Vec<String>,
}

impl<'a> Listeners<'a> {
    pub fn new(request: &'a BalancerRequest<'a>) -> Result<Self> {
        let service = request.service;
        let number = |name| service.annotation::<NonZeroU16>(PREFIX, name).map(|number| number.map(u16::from));
        let (mut path, mut port) =
            (service.annotation::<String>(PREFIX, "health-check-path")?, number("health-check-port")?);
        if path.as_ref().is_some_and(|path| !path.starts_with('/') || path.len() > LONGEST_PATH) {
            let rule = format!("must begin with / and have at most {LONGEST_PATH} characters");
            return Err(ErrorKind::InvalidSpec.with(format!("the annotation {PREFIX}health-check-path {rule}")));
        }
        let mut ignored = service.unhonoured(PREFIX, &HONOURED);
        if service.flag(PREFIX, "internal")? == Some(false) {
            ignored.push("a load balancer on Podman has only an address on the cluster's network".into());
        }
        if request.health_check_port.is_some() {
            if path.is_some() || port.is_some() {
                ignored.push("externalTrafficPolicy Local decides the health check's port and path".into());
            }
            (path, port) = (Some("/healthz".into()), request.health_check_port);
        }
        Ok(Self {
            request,
            sends_proxy_header: service.flag(PREFIX, "proxy-protocol")? == Some(true),
            check_path: path,
            check_port: port,
            check_seconds: number("health-check-interval")?.unwrap_or(DEFAULT_INTERVAL_SECONDS),
            ignored,
        })
    }

    pub fn is_empty(&self) -> bool {
        self.ports(true).next().is_none()
    }

    pub fn warnings(&self) -> Vec<String> {
        let unserved = |port: &ServicePort| format!("UDP port {} is not served: HAProxy balances only TCP", port.port);
        self.ports(false).map(unserved).chain(self.ignored.iter().cloned()).collect()
    }

    /// Listening on `address` alone leaves the master's port on loopback free for a Service to use too.
    pub fn config(&self, address: Ipv4Addr) -> String {
        let mut config = "global
  maxconn 4000
  nbthread 2
  hard-stop-after 1h
  log stdout format raw local0 notice
defaults
  mode tcp
  log global
  retries 3
  option redispatch 1
  option tcpka
  timeout connect 2s
  timeout check 5s
  timeout client 4h
  timeout server 4h
"
        .to_owned();
        for port in self.ports(true) {
            config += &format!("listen port-{0}\n  bind {address}:{0}\n", port.port);
            config.extend(self.directives(port).iter().map(|line| format!("  {line}\n")));
        }
        config
    }

    fn directives(&self, port: &ServicePort) -> Vec<String> {
        let BalancerRequest { source_ranges, client_affinity, targets, .. } = self.request;
        // One to a line, since a line holds only so many words.
        let mut lines: Vec<_> =
            source_ranges.iter().map(|range| format!("acl admitted src {}", range.trunc())).collect();
        if !source_ranges.is_empty() {
            lines.push("tcp-request connection reject unless admitted".into());
        }
        let balance: &[_] =
            if *client_affinity { &["balance source", "hash-type consistent"] } else { &["balance roundrobin"] };
        lines.extend(balance.iter().map(ToString::to_string));
        if let Some(path) = &self.check_path {
            lines.push("option httpchk".into());
            lines.push(format!("http-check send meth GET uri '{}'", utf8_percent_encode(path, ENCODED)));
        }
        // A check that names its port sends no proxy header.
        let mut options = format!("check inter {}s rise 1 fall 2", self.check_seconds);
        options.extend(self.check_port.map(|port| format!(" port {port}")));
        options.extend(self.sends_proxy_header.then_some(" send-proxy"));
        let addresses: BTreeSet<_> =
            targets.iter().filter_map(|target| target.internal_ip).filter(IpAddr::is_ipv4).collect();
        lines
            .extend(addresses.iter().map(|address| format!("server {address} {address}:{} {options}", port.node_port)));
        lines
    }

    fn ports(&self, served: bool) -> impl Iterator<Item = &ServicePort> {
        self.request.ports.iter().filter(move |port| (port.protocol == Protocol::Tcp) == served)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ServiceRef;

    fn configured(annotations: &[(&str, &str)]) -> Result<(String, Vec<String>)> {
        let annotations = annotations.iter().map(|(name, value)| (format!("{PREFIX}{name}"), value.to_string()));
        let request = BalancerRequest {
            service: &ServiceRef { annotations: annotations.collect(), ..ServiceRef::default() },
            ports: &[Protocol::Tcp, Protocol::Udp].map(|protocol| ServicePort { protocol, port: 53, node_port: 30053 }),
            source_ranges: &[],
            health_check_port: None,
            address: None,
            client_affinity: false,
            targets: &[],
        };
        Listeners::new(&request).map(|listeners| (listeners.config(Ipv4Addr::LOCALHOST), listeners.warnings()))
    }

    #[test]
    fn a_path_stays_one_word() {
        let (config, _) = configured(&[("health-check-path", "/it's ok?a=${B}#\n  bind :81")]).unwrap();
        assert!(config.ends_with("GET uri '/it%27s%20ok?a=${B}%23%0A%20%20bind%20:81'\n"), "{config}");
    }

    #[test]
    fn a_malformed_annotation_is_named() {
        for (name, value) in [("health-check-path", "ok"), ("health-check-port", "0"), ("proxy-protocol", "maybe")] {
            assert!(configured(&[(name, value)]).unwrap_err().message.contains(name), "{name}");
        }
    }

    #[test]
    fn what_is_not_done_gives_a_warning() {
        let (config, warnings) = configured(&[("colour", "red")]).unwrap();
        assert_eq!(config.matches("bind").count(), 1);
        assert!(matches!(&warnings[..], [udp, colour] if udp.contains("UDP port 53") && colour.contains("colour")));
    }
}
