use anyhow::{Context, Result};
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use kube::{Api, Client};

/// Whether a cloud-controller-manager inside the cluster is at work.
pub async fn has_other_manager(client: &Client) -> Result<bool> {
    let leases = Api::<Lease>::namespaced(client.clone(), "kube-system");
    let lease = leases.get_opt("cloud-controller-manager").await.context("reading the cloud controllers' Lease")?;
    Ok(lease.and_then(|lease| lease.spec).is_some_and(|spec| is_held(&spec, Timestamp::now())))
}

pub(crate) fn is_held(lease: &LeaseSpec, now: Timestamp) -> bool {
    let has_holder = lease.holder_identity.as_ref().is_some_and(|holder| !holder.is_empty());
    let term = lease.renew_time.as_ref().zip(lease.lease_duration_seconds);
    has_holder && term.is_some_and(|(renewed, seconds)| now.duration_since(renewed.0).as_secs() < seconds.into())
}
