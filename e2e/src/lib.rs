//! The lab that Capstan's tests and demo run in.

#[cfg(test)]
mod architecture;
pub mod cache;
pub mod check;
pub mod command;
pub mod corpus;
pub mod host;
pub mod images;
pub mod in_memory;
pub mod kubectl;
pub mod lab;
pub mod netns;
pub mod podman;
pub mod processes;
pub mod proxy;
pub mod release;
pub mod scenario;
pub mod shipped;
pub mod specs;
pub mod tools;
pub mod user;
pub mod wait;
