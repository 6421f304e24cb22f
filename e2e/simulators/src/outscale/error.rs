//! The API's errors. A code's range gives its type and its HTTP status.

use serde_json::{Value, json};

pub type Outcome<T = Value> = Result<T, Error>;

#[derive(Debug)]
pub struct Error {
    pub code: u32,
    pub details: String,
}

pub const ACCESS_DENIED: u32 = 1;
/// The vendor's own tests expect this where a policy forbids a call.
pub const NOT_IN_POLICY: u32 = 4;
pub const THROTTLED: u32 = 6;
pub const INTERNAL: u32 = 2000;
pub const BAD_VALUE: u32 = 4047;
pub const WRONG_STATE: u32 = 6003;
pub const MISSING: u32 = 7000;
pub const IN_USE: u32 = 9002;
// The vendor's Terraform provider retries these three, in `resource_security_group.go`, `resource_subnet.go` and
// `resource_internet_service_link.go`. The last one's HTTP status is not known.
pub const GROUP_IN_USE: u32 = 9085;
pub const SUBNET_IN_USE: u32 = 9095;
pub const GATEWAY_IN_USE: u32 = 1005;
/// The Terraform provider retries this too, in `resource_nat_service.go`.
pub const NO_ROUTE_TO_INTERNET: u32 = 9045;
pub const TOO_MANY: u32 = 10_010;

pub fn error(code: u32, details: impl Into<String>) -> Error {
    Error { code, details: details.into() }
}

pub fn require(holds: bool, code: u32, details: &str) -> Outcome<()> {
    if holds { Ok(()) } else { Err(error(code, details)) }
}

impl Error {
    fn class(&self) -> (u16, &'static str) {
        match self.code {
            ACCESS_DENIED | NOT_IN_POLICY => (401, "AccessDenied"),
            THROTTLED => (429, "RequestLimitExceeded"),
            4000..5000 => (400, "InvalidParameterValue"),
            5000..6000 => (400, "InvalidResource"),
            6000..7000 => (409, "InvalidState"),
            7000..8000 => (400, "MissingParameter"),
            9000..10_000 => (409, "ResourceConflict"),
            10_000.. => (400, "TooManyResources (QuotaExceded)"),
            _ => (500, "InternalError"),
        }
    }

    pub fn status(&self) -> u16 {
        self.class().0
    }

    pub fn body(&self) -> Value {
        json!({"Errors": [{"Code": self.code.to_string(), "Type": self.class().1, "Details": self.details}]})
    }
}

impl std::fmt::Display for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}: {}", self.code, self.class().1, self.details)
    }
}

impl std::error::Error for Error {}
