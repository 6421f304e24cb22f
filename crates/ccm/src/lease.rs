use std::time::Duration;

use anyhow::{Context, Result};
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use kube::{Api, Client};

use crate::Lane;

/// The Lease that every cloud-controller-manager takes.
pub const NAMESPACE: &str = "kube-system";
pub const NAME: &str = "cloud-controller-manager";

/// A manager that is only restarting must not come back to a second load balancer for each Service.
const SERVICES_GRACE: Duration = Duration::from_secs(120);

pub async fn is_taken(client: &Client, lane: Lane) -> Result<bool> {
    let leases = Api::<Lease>::namespaced(client.clone(), NAMESPACE);
    let lease = leases.get_opt(NAME).await.context("reading the cloud controllers' Lease")?;
    Ok(lease.and_then(|lease| lease.spec).is_some_and(|spec| covers(&spec, lane, Timestamp::now())))
}

fn covers(lease: &LeaseSpec, lane: Lane, now: Timestamp) -> bool {
    let Some((renewed, seconds)) = lease.renew_time.as_ref().zip(lease.lease_duration_seconds) else { return false };
    let overdue = now.duration_since(renewed.0).as_secs() - i64::from(seconds);
    match lane {
        Lane::Nodes => overdue < 0 && lease.holder_identity.as_ref().is_some_and(|holder| !holder.is_empty()),
        Lane::Services => overdue < SERVICES_GRACE.as_secs().cast_signed(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn check(holder: &str, lane: Lane, time: &str) -> bool {
        let lease =
            json!({"holderIdentity": holder, "renewTime": "2026-01-01T00:00:00.000000Z", "leaseDurationSeconds": 15});
        covers(&serde_json::from_value(lease).unwrap(), lane, format!("2026-01-01T00:{time}Z").parse().unwrap())
    }

    #[test]
    fn a_lease_counts_only_while_held_and_unexpired() {
        assert!(check("vendor", Lane::Nodes, "00:14"));
        assert!(!check("vendor", Lane::Nodes, "00:15"));
        assert!(!check("", Lane::Nodes, "00:01"));
    }

    #[test]
    fn services_wait_for_a_manager_that_may_be_restarting() {
        assert!(check("", Lane::Services, "00:01"));
        assert!(check("vendor", Lane::Services, "02:14"));
        assert!(!check("vendor", Lane::Services, "02:15"));
    }
}
