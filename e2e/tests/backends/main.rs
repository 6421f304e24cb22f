//! Each backend on real nodes, and what is particular to each cloud. `backends_suite` holds what they share.
#![cfg(test)]

mod cloudstack;
mod description;
mod hetzner;
mod outscale;
mod pods;
