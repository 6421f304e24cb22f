//! What a Service asks for, in the words of the vendor's cloud-controller-manager.

use std::collections::BTreeSet;

use capstan_api::infrastructure::Protocol;

use super::model::{HealthCheck, Listener, Tags};
use crate::{BalancerRequest, Error, ErrorKind, Result, ServiceRef};

const PREFIX: &str = "service.beta.kubernetes.io/osc-load-balancer-";
const HONOURED: [&str; 26] = [
    "name",
    "internal",
    "subnet-id",
    "subregions",
    "ip-id",
    "ip-pool",
    "security-group",
    "extra-security-groups",
    "additional-resource-tags",
    "proxy-protocol",
    "backend-protocol",
    "ssl-cert",
    "ssl-ports",
    "healthcheck-protocol",
    "healthcheck-port",
    "healthcheck-path",
    "healthcheck-interval",
    "healthcheck-timeout",
    "healthcheck-healthy-threshold",
    "healthcheck-unhealthy-threshold",
    "connection-idle-timeout",
    "connection-draining-enabled",
    "connection-draining-timeout",
    "ingress-address",
    "ingress-ipmode",
    "target-role",
];
const PROTOCOLS: [&str; 4] = ["TCP", "SSL", "HTTP", "HTTPS"];
/// Tags that would say whose the load balancer is.
const RESERVED_TAGS: [&str; 2] = ["capstan.cluster.x-k8s.io/", "OscK8s"];

pub struct Wish {
    pub name: Option<String>,
    pub internal: bool,
    pub subnet: Option<String>,
    pub subregion: Option<String>,
    pub ip_id: Option<String>,
    pub ip_pool: Option<String>,
    pub groups: Vec<String>,
    pub tags: Tags,
    pub listeners: Vec<Listener>,
    pub health_check: HealthCheck,
    /// Node ports.
    pub proxied_ports: BTreeSet<u16>,
    /// As the ELB-compatible API names them.
    pub attributes: Vec<(&'static str, String)>,
    pub shows_name: bool,
    pub shows_address: bool,
    pub is_vip: bool,
    pub warnings: Vec<String>,
}

struct Annotations<'a>(&'a ServiceRef);

impl Annotations<'_> {
    fn text(&self, name: &str) -> Option<String> {
        self.0
            .annotations
            .get(&format!("{PREFIX}{name}"))
            .map(|value| value.trim().to_owned())
            .filter(|value| !value.is_empty())
    }

    fn list(&self, name: &str) -> Vec<String> {
        let text = self.text(name).unwrap_or_default();
        text.split(',').map(str::trim).filter(|item| !item.is_empty()).map(str::to_owned).collect()
    }

    /// One of `choices`, in any case.
    fn choice(&self, name: &str, choices: &[&'static str]) -> Result<Option<&'static str>> {
        let choose = |value: String| choices.iter().copied().find(|choice| choice.eq_ignore_ascii_case(&value));
        self.text(name)
            .map(|value| choose(value).ok_or_else(|| refusal(name, &format!("one of {}", choices.join(", ")))))
            .transpose()
    }

    fn number(&self, name: &str, least: u16, most: u16) -> Result<Option<u16>> {
        match self.0.annotation(PREFIX, name)? {
            Some(number) if !(least..=most).contains(&number) => Err(refusal(name, &format!("from {least} to {most}"))),
            number => Ok(number),
        }
    }

    /// Whether a list of ports, or `*`, has one of `ports`. `None` without the annotation.
    fn lists_port(&self, name: &str, ports: &[u16]) -> Result<Option<bool>> {
        let has = |item: &String| match item.as_str() {
            "*" => Ok(true),
            item => {
                item.parse().map(|port| ports.contains(&port)).map_err(|_| refusal(name, "* or a list of port numbers"))
            }
        };
        let answers = self.list(name).iter().map(has).collect::<Result<Vec<_>>>()?;
        Ok((!answers.is_empty()).then(|| answers.contains(&true)))
    }
}

fn refusal(name: &str, rule: &str) -> Error {
    ErrorKind::InvalidSpec.with(format!("the annotation {PREFIX}{name} must be {rule}"))
}

impl Wish {
    pub fn of(request: &BalancerRequest<'_>) -> Result<Self> {
        let (service, given) = (request.service, Annotations(request.service));
        let mut warnings = service.unhonoured(PREFIX, &HONOURED);
        if request.client_affinity {
            warnings.push("an OUTSCALE load balancer cannot keep a client on one node".into());
        }
        if given.text("target-role").is_some_and(|role| role != "worker") {
            warnings
                .push(format!("the annotation {PREFIX}target-role has no effect: each target's own group is opened"));
        }
        let mut only = |name| {
            let items = given.list(name);
            if items.len() > 1 {
                warnings.push(format!("a Service gets one load balancer, so only the first of {PREFIX}{name} is used"));
            }
            items.into_iter().next()
        };
        let [name, subnet, subregion, ip_id] = ["name", "subnet-id", "subregions", "ip-id"].map(&mut only);
        let name = name.map(|name| format!("{name:.32}").trim_end_matches('-').to_owned());
        let is_name = |name: &str| {
            name.starts_with(|first: char| first != '-')
                && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
        };
        if !name.as_deref().is_none_or(is_name) {
            return Err(refusal("name", "letters and digits, with '-' between them"));
        }

        let (mut listeners, mut proxied_ports) = (Vec::new(), BTreeSet::new());
        for port in request.ports {
            if port.protocol != Protocol::Tcp {
                warnings.push(format!(
                    "an OUTSCALE load balancer carries only TCP, so the UDP port {} is left out",
                    port.port
                ));
                continue;
            }
            listeners.push(listener(&given, port.port, port.node_port)?);
            if given.lists_port("proxy-protocol", &[port.port, port.node_port])? == Some(true) {
                proxied_ports.insert(port.node_port);
            }
        }
        let node_port = listeners.first().map_or(0, |listener| listener.backend_port);
        let shown = given.choice("ingress-address", &["hostname", "ip", "both"])?.unwrap_or("hostname");
        Ok(Self {
            name,
            internal: service.flag(PREFIX, "internal")?.unwrap_or(false),
            subnet,
            subregion,
            ip_id,
            ip_pool: given.text("ip-pool"),
            groups: [given.list("security-group"), given.list("extra-security-groups")].concat(),
            tags: tags(&given)?,
            health_check: health_check(&given, request.health_check_port, node_port)?,
            listeners,
            proxied_ports,
            attributes: attributes(&given)?,
            shows_name: shown != "ip",
            shows_address: shown != "hostname",
            is_vip: given.choice("ingress-ipmode", &["Proxy", "VIP"])? == Some("VIP"),
            warnings,
        })
    }
}

fn listener(given: &Annotations<'_>, port: u16, node_port: u16) -> Result<Listener> {
    let backend = given.choice("backend-protocol", &PROTOCOLS)?.unwrap_or("TCP");
    let is_secure = given.lists_port("ssl-ports", &[port])? != Some(false);
    let certificate = given.text("ssl-cert").filter(|_| is_secure);
    let (front, back) = match (&certificate, backend) {
        (Some(_), "HTTP" | "HTTPS") => ("HTTPS", backend),
        (Some(_), _) => ("SSL", backend),
        (None, "HTTP") => ("HTTP", "HTTP"),
        (None, _) => ("TCP", "TCP"),
    };
    Ok(Listener {
        load_balancer_protocol: front.into(),
        backend_protocol: back.into(),
        server_certificate_id: certificate.unwrap_or_default(),
        ..Listener::tcp(port, node_port)
    })
}

fn health_check(given: &Annotations<'_>, local_port: Option<u16>, node_port: u16) -> Result<HealthCheck> {
    let port = given.number("healthcheck-port", 1, u16::MAX)?.or(local_port).unwrap_or(node_port);
    let asks_kube_proxy = Some(port) == local_port;
    let protocol =
        given.choice("healthcheck-protocol", &PROTOCOLS)?.unwrap_or(if asks_kube_proxy { "HTTP" } else { "TCP" });
    let path = given.text("healthcheck-path").unwrap_or_else(|| if asks_kube_proxy { "/healthz" } else { "/" }.into());
    if !path.starts_with('/') || path.contains(|letter: char| !letter.is_ascii_graphic()) {
        return Err(refusal("healthcheck-path", "a path that starts with '/'"));
    }
    Ok(HealthCheck {
        protocol: protocol.into(),
        port,
        path: if protocol.starts_with("HTTP") { path } else { String::new() },
        check_interval: given.number("healthcheck-interval", 5, 600)?.unwrap_or(10),
        timeout: given.number("healthcheck-timeout", 2, 60)?.unwrap_or(5),
        healthy_threshold: given.number("healthcheck-healthy-threshold", 2, 10)?.unwrap_or(2),
        unhealthy_threshold: given.number("healthcheck-unhealthy-threshold", 2, 10)?.unwrap_or(3),
    })
}

fn attributes(given: &Annotations<'_>) -> Result<Vec<(&'static str, String)>> {
    let idle = given.number("connection-idle-timeout", 1, 3600)?.map(|seconds| seconds.to_string());
    let drains = given.0.flag(PREFIX, "connection-draining-enabled")?.map(|drains| drains.to_string());
    let draining = given.number("connection-draining-timeout", 1, 3600)?.map(|seconds| seconds.to_string());
    let all = [
        ("ConnectionSettings.IdleTimeout", idle),
        ("ConnectionDraining.Enabled", drains),
        ("ConnectionDraining.Timeout", draining),
    ];
    Ok(all.into_iter().filter_map(|(key, value)| Some((key, value?))).collect())
}

fn tags(given: &Annotations<'_>) -> Result<Tags> {
    given.list("additional-resource-tags").iter().try_fold(Tags::default(), |tags, pair| {
        let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
        match key.is_empty() || RESERVED_TAGS.iter().any(|prefix| key.starts_with(prefix)) {
            true => {
                Err(refusal("additional-resource-tags", "KEY=VALUE pairs, with no key of Capstan's or OscK8s's own"))
            }
            false => Ok(tags.with(key, value)),
        }
    })
}
