//! A load balancer's services, which other clouds call listeners.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::table::Id;
use super::wire::{Refusal, parse, valid};

#[derive(Clone, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Service {
    protocol: String,
    pub listen_port: u16,
    pub destination_port: u16,
    pub proxyprotocol: bool,
    pub health_check: HealthCheck,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub http: Option<Http>,
}

#[derive(Clone, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct HealthCheck {
    protocol: String,
    pub port: u16,
    interval: u32,
    timeout: u32,
    retries: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub http: Option<HttpCheck>,
}

#[derive(Clone, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct HttpCheck {
    domain: Option<String>,
    pub path: String,
    response: String,
    status_codes: Vec<String>,
    pub tls: bool,
}

#[derive(Clone, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Http {
    pub certificates: Vec<Id>,
    cookie_lifetime: u32,
    cookie_name: String,
    redirect_http: bool,
    sticky_sessions: bool,
}

fn overlay(base: &mut Value, given: &Value) {
    match (base, given) {
        (Value::Object(base), Value::Object(given)) => {
            given.iter().for_each(|(key, value)| overlay(base.entry(key).or_insert(Value::Null), value));
        }
        (base, given) => base.clone_from(given),
    }
}

impl Service {
    /// What `body` leaves out keeps its `old` value, or else gets a default.
    pub fn read(body: &Value, old: Option<&Self>) -> Result<Self, Refusal> {
        let mut all = json!({
            "proxyprotocol": false,
            "health_check": {
                "protocol": "tcp", "port": body["destination_port"], "interval": 15, "timeout": 10, "retries": 3,
                "http": {"domain": null, "path": "/", "response": "", "status_codes": ["2??", "3??"], "tls": false},
            },
            "http": {
                "certificates": [], "cookie_lifetime": 300, "cookie_name": "HCLBSTICKY",
                "redirect_http": false, "sticky_sessions": false,
            },
        });
        if let Some(old) = old {
            overlay(&mut all, &json!(old));
        }
        overlay(&mut all, body);
        let mut service = parse::<Self>(&all)?;
        service.http.take_if(|_| service.protocol == "tcp");
        service.health_check.http.take_if(|_| service.health_check.protocol == "tcp");
        service.validate().map(|()| service)
    }

    fn validate(&self) -> Result<(), Refusal> {
        let check = &self.health_check;
        valid(["tcp", "http", "https"].contains(&self.protocol.as_str()), "unknown protocol")?;
        valid(["tcp", "http"].contains(&check.protocol.as_str()), "unknown health check protocol")?;
        valid(![self.listen_port, self.destination_port, check.port].contains(&0), "invalid port")?;
        valid((3..=60).contains(&check.interval), "interval must be from 3 to 60")?;
        valid((1..=check.interval).contains(&check.timeout), "timeout must be from 1 to the interval")?;
        valid(check.retries <= 5, "retries must be at most 5")?;
        valid(check.http.as_ref().is_none_or(|http| http.path.starts_with('/')), "invalid path")?;
        let has_certificate = self.http.as_ref().is_some_and(|http| !http.certificates.is_empty());
        valid(has_certificate == (self.protocol == "https"), "https, and only https, needs a certificate")
    }
}
