//! The control-plane provider: `observe` reads, `plan` decides, and `operator` carries the decision out.

#[cfg(feature = "operator")]
mod backup;
mod copies;
pub mod observe;
#[cfg(feature = "operator")]
pub mod operator;
pub mod plan;
#[cfg(feature = "operator")]
mod replica;
#[cfg(feature = "operator")]
mod workload;
