//! What is particular to each cloud, against its simulator. No machine here boots.
#![cfg(test)]

mod cloudstack;
mod description;
mod hetzner;
mod outscale;
mod permissions;
