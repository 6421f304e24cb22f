//! Capstan beside programs that others wrote.
#![cfg(test)]

mod class;
mod in_memory;
mod kubeadm;
mod moving;
mod pool;
mod release;
mod specs;
mod support;
mod upgrades;
