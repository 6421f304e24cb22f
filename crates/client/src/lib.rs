//! How Capstan's programs call out: whom they trust, which proxy they take, and how soon they try again.

mod backoff;
mod deadline;
pub mod http;
pub mod kubernetes;
pub mod proxy;
mod references;
mod refusals;
pub mod tls;

pub use backoff::Backoff;
pub use deadline::within;
pub use references::References;
pub use refusals::{Confidential, shortened};

/// The release that this build belongs to. `hack/release --version` overrides Cargo's.
pub const VERSION: &str = match option_env!("CAPSTAN_RELEASE_VERSION") {
    Some(version) => version,
    None => env!("CARGO_PKG_VERSION"),
};
