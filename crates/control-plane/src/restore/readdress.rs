//! A restore behind another endpoint than the snapshot had.

use anyhow::{Context, Result};
use capstan_api::meta::Meta;
use capstan_planner::restore::Record;
use kube::Client;

use super::record;
use crate::subject::Subject;
use crate::trust::{self, kubeconfig};
use crate::workload::endpoint::{self, Address};
use crate::workload::kubeadm;

/// The endpoint in `kubeadm-config`, if it is not the one that machines are given now.
pub async fn old_endpoint(subject: &Subject<'_>, workload: &Client) -> Result<Option<String>> {
    let present = present_endpoint(subject)?;
    Ok(kubeadm::endpoint(workload).await?.filter(|stored| Address::parse(stored) != present))
}

pub async fn readdress(subject: &mut Subject<'_>, workload: &Client, current: &Record, from: &str) -> Result<()> {
    let old = Address::parse(from);
    let new = present_endpoint(subject)?;
    // A kubelet keeps the address that it joined at. Whoever has that in the certificates means it to go on working.
    let names = &subject.control_plane.spec.kubeadm_config_spec.cluster_configuration.api_server.cert_sans;
    let workers_are_cut_off = !names.contains(&old.host);
    record::write(subject, Some(&Record { workers_are_cut_off, ..current.clone() })).await?;

    let refused = endpoint::replace(workload, &old, &new).await?;
    subject.tell("EndpointReplaced", format!("Replaced the address {old} with {new} inside the cluster"));
    if !refused.is_empty() {
        subject.warn("EndpointNotReplaced", format!("These refused the new address {new}: {}", refused.join(", ")));
    }
    Ok(())
}

/// Deletes a kubeconfig of ours that was saved along with the CAs, for the next pass to make anew.
pub async fn drop_outdated_kubeconfig(subject: &Subject<'_>, record: &Record) -> Result<()> {
    let Some((old, present)) = record.endpoint.as_deref().zip(subject.cluster.endpoint()) else { return Ok(()) };
    let secrets = &subject.stores.secrets;
    let Some(secret) = secrets.get(subject.cluster.ns(), &kubeconfig::secret_name(subject)) else { return Ok(()) };
    let server = Address::parse(kubeconfig::server(&secret).unwrap_or_default().trim_start_matches("https://"));
    let is_outdated = server == Address::parse(old) && server != Address::parse(&present.to_string());
    if is_outdated && trust::may_own(subject, &secret) {
        secrets.delete(&secret).await?;
        subject.stores.waker.wake(&subject.cluster_key());
    }
    Ok(())
}

fn present_endpoint(subject: &Subject) -> Result<Address> {
    let own = &subject.control_plane.spec.kubeadm_config_spec.cluster_configuration.control_plane_endpoint;
    let clusters = subject.cluster.endpoint().map(ToString::to_string);
    let endpoint = own.clone().filter(|text| !text.is_empty()).or(clusters);
    Ok(Address::parse(&endpoint.context("the cluster has no endpoint")?))
}
