//! Simulated clouds, and stand-ins before the real Podman and Kubernetes, all with one interface for tests.
//!
//! A test opens an [`Account`] of a [`Cloud`] at a [`Site`]. Each account has a port, a state and a log of its own.
//! A cloud's module implements [`Api`] for its wire format and [`Simulator`] for what tests ask behind the API.

mod account;
pub mod calls;
pub mod cloudstack;
mod data_plane;
pub mod description;
pub mod hetzner;
pub mod outscale;
pub mod permissions;
pub mod podman;
pub mod pods;
pub mod scenario;
pub mod server;
mod simulator;
mod site;
pub mod vendor;
pub mod world;

pub use self::account::{Account, Host};
pub use self::data_plane::DataPlane;
pub use self::server::Api;
pub use self::simulator::{
    Cloud, ClusterSample, Item, Loss, MachineSample, RateLimit, Simulator, Strings, UNKNOWN, strings,
};
pub use self::site::Site;
