//! One tenant's object, or one workload cluster's answer, against operators that serve others too.
//!
//! Each test has a real API server and all three operators, with their heaps capped and their Leases to keep. It ends
//! with [`fleet::Fleet::require_unharmed`].
#![cfg(test)]

mod answers;
mod deletion;
mod fairness;
mod fleet;
mod objects;
mod programs;
mod watches;

/// Long, because tests share their cores. A passing test waits for events, never for this.
const PATIENCE: u64 = 180;

/// 22 kB of YAML that stands for 840 MB.
fn aliases() -> String {
    format!("a: &a {}\nb: &b [{}]\nc: [{}]\n", "x".repeat(8000), ["*a"; 700].join(", "), ["*b"; 150].join(", "))
}
