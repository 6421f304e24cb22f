//! The wire: who may call, how often, and which action does what.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use axum::response::IntoResponse;
use http::StatusCode;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::error::{ACCESS_DENIED, Error, INTERNAL, NOT_IN_POLICY, Outcome, THROTTLED, TOO_MANY, error, require};
use super::state::{ACCOUNT, GATEWAY, KINDS, State};
use super::{ACCESS_KEY, Outscale, RATE_LIMIT, SECRET_KEY, signature};
use crate::Api;
use crate::calls::{Kind, Refusal};
use crate::server::{self, Reply, Request};

/// Where the ELB-compatible API is. In the real cloud it has a host of its own.
pub const ELB_PATH: &str = "/lbu";
const FAILURES_BEFORE_LOCKOUT: u32 = 4;

/// The policy, the rate limit, and the lockout after bad signatures.
pub struct Gate {
    pub policy: Option<BTreeSet<String>>,
    allowance: f64,
    refilled: Instant,
    failures: u32,
    locked_until: Instant,
}

impl Gate {
    pub fn new() -> Self {
        let now = Instant::now();
        let policy = Some(crate::permissions::outscale());
        Self { policy, allowance: RATE_LIMIT.burst.into(), refilled: now, failures: 0, locked_until: now }
    }

    fn permit(&self, action: &str) -> Outcome<()> {
        let name =
            action.strip_prefix("ELB ").map_or(format!("api:{action}"), |it| format!("elasticloadbalancing:{it}"));
        require(self.policy.as_ref().is_none_or(|policy| policy.contains(&name)), NOT_IN_POLICY, "")
    }

    fn admit(&mut self, request: &Request, services: &[&str]) -> Outcome<()> {
        let now = Instant::now();
        require(signature::access_key(request) == Some(ACCESS_KEY) && now >= self.locked_until, ACCESS_DENIED, "")?;
        if signature::verify(request, SECRET_KEY, services).is_none() {
            self.failures += 1;
            if self.failures.is_multiple_of(FAILURES_BEFORE_LOCKOUT) {
                self.locked_until = now + Duration::from_secs(60) * (self.failures / FAILURES_BEFORE_LOCKOUT).min(10);
            }
            return Err(error(ACCESS_DENIED, ""));
        }
        let earned = (now - self.refilled).as_secs_f64() * f64::from(RATE_LIMIT.per_hour) / 3600.0;
        (self.failures, self.refilled, self.allowance) =
            (0, now, (self.allowance + earned).min(RATE_LIMIT.burst.into()));
        require(self.allowance >= 1.0, THROTTLED, "")?;
        self.allowance -= 1.0;
        Ok(())
    }
}

fn form(request: &Request) -> crate::Strings {
    server::form(&String::from_utf8_lossy(request.body())).into_iter().collect()
}

#[async_trait]
impl Api for Outscale {
    fn classify(&self, request: &Request) -> (String, Kind) {
        if request.uri().path() == ELB_PATH {
            return (format!("ELB {}", form(request).remove("Action").unwrap_or_default()), Kind::Change);
        }
        let name = request.uri().path().trim_start_matches("/api/v1/");
        let starts = |prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix));
        let kind = match name {
            "CreateVms" => Kind::CreateInstance,
            _ if starts(&["Read"]) => Kind::Read,
            _ if name.ends_with("Tags") => Kind::Change,
            _ if starts(&["Create", "Link", "Register"]) => Kind::Create,
            _ if starts(&["Delete", "Unlink", "Deregister"]) => Kind::Delete,
            _ => Kind::Change,
        };
        (name.to_owned(), kind)
    }

    fn refuse(&self, request: &Request, refusal: Refusal) -> Reply {
        let code = match refusal {
            Refusal::Unauthorized => ACCESS_DENIED,
            Refusal::Denied => NOT_IN_POLICY,
            Refusal::Throttled => THROTTLED,
            Refusal::Internal => INTERNAL,
            Refusal::Quota => TOO_MANY,
        };
        failure(request, &error(code, ""))
    }

    async fn handle(&self, request: Request) -> Reply {
        let is_elb = request.uri().path() == ELB_PATH;
        let services: &[&str] = if is_elb { &["elasticloadbalancing"] } else { &["api", "oapi"] };
        let (action, _) = self.classify(&request);
        let admitted = self.gate.lock().admit(&request, services);
        if let Err(refusal) = admitted.and_then(|()| self.gate.lock().permit(&action)) {
            return failure(&request, &refusal);
        }
        let mut state = self.state();
        if is_elb {
            return match state.call_elb(&form(&request)) {
                Ok(()) => "<Response><ResponseMetadata/></Response>".into_response(),
                Err(code) => elb_error(400, code),
            };
        }
        let outcome = match serde_json::from_slice::<Value>(request.body()) {
            Ok(body) if body.is_object() && request.method() == http::Method::POST => state.call(&action, &body),
            _ => Err(error(4045, "a call is a POST of a JSON object")),
        };
        state.log.push(log_entry(request.headers(), &action, outcome.as_ref().map_or_else(Error::status, |_| 200)));
        outcome.map_or_else(|error| failure(&request, &error), |body| reply(200, body))
    }
}

fn reply(status: u16, mut body: Value) -> Reply {
    body["ResponseContext"] = json!({"RequestId": format!("{:032x}", rand::random::<u128>())});
    server::json(status, &body)
}

fn failure(request: &Request, error: &Error) -> Reply {
    if request.uri().path() == ELB_PATH {
        elb_error(error.status(), "Refused")
    } else {
        reply(error.status(), error.body())
    }
}

fn elb_error(status: u16, code: &str) -> Reply {
    let body = format!("<ErrorResponse><Error><Type>Sender</Type><Code>{code}</Code></Error></ErrorResponse>");
    (StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_REQUEST), body).into_response()
}

/// The description does not promise that the log keeps any header but the user agent, so it keeps no other.
pub fn log_entry(headers: &http::HeaderMap, action: &str, status: u16) -> Value {
    json!({
        "AccountId": ACCOUNT, "QueryAccessKey": ACCESS_KEY, "QueryApiName": "oapi", "QueryCallName": action,
        "QueryDate": Timestamp::now().strftime("%Y-%m-%dT%H:%M:%S%.3fZ").to_string(), "ResponseStatusCode": status,
        "QueryUserAgent": headers.get("user-agent").and_then(|agent| agent.to_str().ok()).unwrap_or_default(),
    })
}

impl State {
    pub(super) fn call(&mut self, action: &str, request: &Value) -> Outcome {
        if let Some(kind) = KINDS.iter().find(|kind| action.strip_prefix("Read") == Some(kind.plural)) {
            return self.read(kind, request);
        }
        self.require_quota(action)?;
        let adds = ["Create", "Link", "Register"].iter().any(|verb| action.starts_with(verb));
        match action {
            "ReadAccounts" => Ok(json!({"Accounts": [{"AccountId": ACCOUNT}]})),
            "ReadQuotas" => Ok(self.read_quotas()),
            "ReadApiLogs" => self.read_log(request),
            "CreateTags" | "DeleteTags" => self.change_tags(request, "ResourceIds", adds),
            "CreateNet" => self.create_net(request),
            "DeleteNet" => self.delete_net(request),
            "CreateSubnet" => self.create_subnet(request),
            "DeleteSubnet" => self.delete_subnet(request),
            "CreateInternetService" => Ok(json!({"InternetService": self.add(GATEWAY, json!({}))})),
            "LinkInternetService" => self.link_gateway(request),
            "UnlinkInternetService" => self.unlink_gateway(request),
            "DeleteInternetService" => self.delete_gateway(request),
            "CreatePublicIp" => self.create_ip(),
            "LinkPublicIp" => self.link_ip(request),
            "UnlinkPublicIp" => self.unlink_ip(request),
            "DeletePublicIp" => self.delete_ip(request),
            "CreateNatService" => self.create_nat(request),
            "DeleteNatService" => self.delete_nat(request),
            "CreateRouteTable" => self.create_table(request),
            "DeleteRouteTable" => self.delete_table(request),
            "LinkRouteTable" => self.link_table(request),
            "UnlinkRouteTable" => self.unlink_table(request),
            "CreateRoute" | "UpdateRoute" => self.put_route(request, !adds),
            "DeleteRoute" => self.delete_route(request),
            "CreateSecurityGroup" => self.create_group(request),
            "DeleteSecurityGroup" => self.delete_group(request),
            "CreateSecurityGroupRule" | "DeleteSecurityGroupRule" => self.change_rules(request, adds),
            "CreateLoadBalancer" => self.create_balancer(request),
            "UpdateLoadBalancer" => self.update_balancer(request),
            "DeleteLoadBalancer" => self.delete_balancer(request),
            "CreateLoadBalancerListeners" | "DeleteLoadBalancerListeners" => self.change_listeners(request, adds),
            "CreateLoadBalancerTags" | "DeleteLoadBalancerTags" => self.change_tags(request, "LoadBalancerNames", adds),
            "LinkLoadBalancerBackendMachines" | "UnlinkLoadBalancerBackendMachines" => {
                self.change_members(request, adds)
            }
            "RegisterVmsInLoadBalancer" | "DeregisterVmsInLoadBalancer" => self.change_members(request, adds),
            "ReadVmsHealth" => self.read_health(request),
            "CreateVms" => self.create_vms(request),
            "UpdateVm" => self.update_vm(request),
            "StartVms" => self.move_vms(request, &["stopped"], "pending"),
            "StopVms" => self.move_vms(request, &["running"], "stopping"),
            "DeleteVms" => self.move_vms(request, &["pending", "running", "stopping", "stopped"], "shutting-down"),
            "ReadConsoleOutput" => self.read_console(request),
            _ => Err(error(4042, action)),
        }
    }
}
