//! A restore behind another endpoint than the snapshot had.

use anyhow::{Context, Result};
use capstan_api::meta::Meta;
use capstan_pki::kubeconfig;
use kube::Client;

use crate::operator::pass::Pass;
use crate::plan::restore::Record;
use crate::workload::endpoint::{self, Address};
use crate::workload::kubeadm;

impl Pass<'_> {
    /// The endpoint in `kubeadm-config`, if it is not the one that machines are given now.
    pub(super) async fn old_endpoint(&self, client: &Client) -> Result<Option<String>> {
        let present = self.present_endpoint()?;
        Ok(kubeadm::endpoint(client).await?.filter(|stored| Address::parse(stored) != present))
    }

    pub(super) async fn readdress(&mut self, record: &Record, from: &str) -> Result<()> {
        let old = Address::parse(from);
        let new = self.present_endpoint()?;
        // A kubelet keeps the address that it joined at. Whoever has that in the certificates means it to go on working.
        let names = &self.management.control_plane.spec.kubeadm_config_spec.cluster_configuration.api_server.cert_sans;
        let workers_are_cut_off = !names.contains(&old.host);
        self.write_record(Some(&Record { workers_are_cut_off, ..record.clone() })).await?;

        let refused = endpoint::replace(self.workload_client()?, &old, &new).await?;
        self.tell("EndpointReplaced", format!("Replaced the address {old} with {new} inside the cluster"));
        if !refused.is_empty() {
            self.warn("EndpointNotReplaced", format!("These refused the new address {new}: {}", refused.join(", ")));
        }
        Ok(())
    }

    /// Deletes a kubeconfig of ours that was saved along with the CAs, for the next pass to make anew.
    pub(super) async fn drop_outdated_kubeconfig(&self, record: &Record) -> Result<()> {
        let cluster = &self.management.cluster;
        let Some((old, present)) = record.endpoint.as_deref().zip(cluster.endpoint()) else { return Ok(()) };
        let secrets = &self.reconciler.stores.secrets;
        let Some(secret) = secrets.get(cluster.ns(), &format!("{}-kubeconfig", cluster.name())) else { return Ok(()) };
        let stored = secret.data.as_ref().and_then(|data| data.get("value"));
        let server = stored.and_then(|value| kubeconfig::server(&value.0).ok()).unwrap_or_default();
        let server = Address::parse(server.trim_start_matches("https://"));
        if server == Address::parse(old) && server != Address::parse(&present.to_string()) && self.may_own(&secret) {
            secrets.delete(&secret).await?;
            self.reconciler.stores.waker.wake(&self.cluster_key());
        }
        Ok(())
    }

    fn present_endpoint(&self) -> Result<Address> {
        let own = &self.management.control_plane.spec.kubeadm_config_spec.cluster_configuration.control_plane_endpoint;
        let clusters = self.management.cluster.endpoint().map(ToString::to_string);
        let endpoint = own.clone().filter(|text| !text.is_empty()).or(clusters);
        Ok(Address::parse(&endpoint.context("the cluster has no endpoint")?))
    }
}
