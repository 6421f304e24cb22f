//! What a pass sees of the workload cluster and its etcd.

use anyhow::{Context, Result, anyhow};
use capstan_api::meta::Meta;
use capstan_runtime::aside;
use jiff::Timestamp;

use super::pass::Pass;
use crate::observe::Management;
use crate::plan::{self, Inside, Workload};
use crate::workload::etcd::{Credential, Session};
use crate::workload::kubeadm;
use crate::workload::tunnel::Route;

impl Pass<'_> {
    pub async fn observe_workload(&mut self) -> Result<Workload> {
        let Management { control_plane, replicas, .. } = &self.management;
        let inside = if control_plane.is_deleting() || replicas.is_empty() {
            self.reconciler.workloads.close(&self.cluster_key());
            Err(anyhow!("the control plane has no machine to ask"))
        } else {
            self.workload = self.reconciler.workloads.get(&self.cluster_key()).await?;
            self.look_inside().await
        };
        self.unreachable = inside.as_ref().err().map(|error| error.root_cause().to_string());
        Ok(match inside {
            Ok(inside) => {
                self.memory.reached_workload();
                Workload::Reachable(inside)
            }
            Err(_) => Workload::Unreachable { last_seen: Some(self.memory.lost_workload(Timestamp::now())) },
        })
    }

    async fn look_inside(&mut self) -> Result<Inside> {
        let workload = self.workload.clone().context("it has no kubeconfig Secret")?;
        workload.first_list().await;
        workload.health()?;
        let has_kubeadm_config = self.management.has_run() || kubeadm::has_config(&workload.client).await?;
        let expected = self.management.replicas.iter().filter_map(|replica| replica.machine.node_name());
        let nodes = workload.nodes(expected.collect()).await?;
        let mut inside = Inside { has_kubeadm_config, nodes, etcd: None };
        if has_kubeadm_config && self.management.control_plane.spec.has_stacked_etcd() {
            if self.etcd.is_none() {
                let route = Route::to(&self.management.cluster, &workload.client);
                let open = std::mem::take(&mut self.memory.etcd_connections);
                self.etcd = self.etcd_credential().await?.map(|credential| Session::new(route, credential, open));
            }
            let hosts = inside.nodes.iter().filter(|(_, node)| node.etcd != plan::Pod::Missing);
            let hosts = hosts.map(|(name, _)| name.clone()).collect();
            if let Some(session) = &mut self.etcd {
                inside.etcd = session.read(hosts).await;
            }
        }
        Ok(inside)
    }

    async fn etcd_credential(&mut self) -> Result<Option<Credential>> {
        let (Some(ca), now) = (&self.authorities.etcd, Timestamp::now()) else { return Ok(None) };
        if !self.memory.credential.as_ref().is_some_and(|credential| credential.is_current(ca, now)) {
            let ca = ca.clone();
            let issued = aside(move || Credential::issue(&ca, now)).await?;
            self.memory.credential = Some(issued.context("cannot issue a certificate for etcd")?);
        }
        Ok(self.memory.credential.clone())
    }
}
