//! Looks into the workload cluster and its etcd.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use capstan_api::meta::Meta;
use capstan_pki::KeyPair;
use capstan_planner::{Inside, Pod, Workload};
use capstan_runtime::{Workloads, aside};
use jiff::Timestamp;

use crate::subject::Subject;
use crate::trust::Authorities;
use crate::workload::etcd::{Connections, Credential, Session};
use crate::workload::tunnel::Route;
use crate::workload::{Watched, kubeadm};

/// What one look has found, and the connections that it used.
#[derive(Default)]
pub struct Sight {
    pub workload: Workload,
    /// Why the cluster cannot be read, if it was tried and cannot.
    pub unreachable: Option<String>,
    /// `None` while it has no kubeconfig.
    pub watched: Option<Arc<Watched>>,
    /// `None` if etcd was not asked.
    pub etcd: Option<Session>,
}

#[derive(Default)]
pub struct Inspector {
    credential: Option<Credential>,
    /// Those of the last look, for the next to use again.
    connections: Connections,
    /// Since when the cluster has been out of sight. Its watches saw it until they failed, which starts a pass.
    lost_at: Option<Timestamp>,
}

impl Sight {
    pub fn inside(&self) -> Option<&Inside> {
        self.workload.inside()
    }

    pub fn client(&self) -> Result<&kube::Client> {
        Ok(&self.watched.as_ref().context("the cluster has no kubeconfig")?.client)
    }

    /// The connection, if the cluster has answered on it.
    pub fn reachable(&self) -> Option<&Watched> {
        self.inside().and(self.watched.as_deref())
    }
}

impl Inspector {
    /// A cluster that does not answer is a finding, and no error.
    pub async fn look(
        &mut self,
        subject: &Subject<'_>,
        workloads: &Workloads<Watched>,
        authorities: &Authorities,
    ) -> Result<Sight> {
        if subject.control_plane.is_deleting() || subject.replicas.is_empty() {
            workloads.close(&subject.cluster_key());
            return Ok(self.lost(&anyhow!("the control plane has no machine to ask"), Timestamp::now()));
        }
        let Some(watched) = workloads.get(&subject.cluster_key()).await? else {
            return Ok(self.lost(&anyhow!("it has no kubeconfig Secret"), Timestamp::now()));
        };
        let sight = match self.read(subject, &watched, authorities).await {
            Ok((inside, etcd)) => self.found(inside, etcd),
            Err(error) => self.lost(&error, Timestamp::now()),
        };
        Ok(Sight { watched: Some(watched), ..sight })
    }

    /// Lets the connections to etcd close once nothing else uses them.
    pub fn hang_up(&mut self) {
        self.connections.clear();
    }

    fn found(&mut self, inside: Inside, etcd: Option<Session>) -> Sight {
        self.lost_at = None;
        Sight { workload: Workload::Reachable(inside), etcd, ..Sight::default() }
    }

    fn lost(&mut self, error: &anyhow::Error, now: Timestamp) -> Sight {
        self.hang_up();
        let workload = Workload::Unreachable { last_seen: Some(*self.lost_at.get_or_insert(now)) };
        Sight { workload, unreachable: Some(error.root_cause().to_string()), ..Sight::default() }
    }

    async fn read(
        &mut self,
        subject: &Subject<'_>,
        watched: &Watched,
        authorities: &Authorities,
    ) -> Result<(Inside, Option<Session>)> {
        watched.first_list().await;
        watched.health()?;
        let has_kubeadm_config = subject.management().has_run() || kubeadm::has_config(&watched.client).await?;
        let expected = subject.replicas.iter().filter_map(|replica| replica.machine.node_name());
        let nodes = watched.nodes(expected.collect()).await?;
        let mut inside = Inside { has_kubeadm_config, nodes, etcd: None };
        let has_etcd = has_kubeadm_config && subject.control_plane.spec.has_stacked_etcd();
        let Some(ca) = authorities.etcd.as_ref().filter(|_| has_etcd) else { return Ok((inside, None)) };

        let route = Route::to(&subject.cluster, &watched.client);
        let credential = self.credential(ca).await?;
        let mut session = Session::new(route, credential, std::mem::take(&mut self.connections));
        let hosts = inside.nodes.iter().filter(|(_, node)| node.etcd != Pod::Missing);
        let hosts = hosts.map(|(name, _)| name.clone()).collect();
        inside.etcd = session.read(hosts).await;
        self.connections = session.connections();
        Ok((inside, Some(session)))
    }

    async fn credential(&mut self, ca: &KeyPair) -> Result<Credential> {
        let now = Timestamp::now();
        if let Some(credential) = self.credential.as_ref().filter(|credential| credential.is_current(ca, now)) {
            return Ok(credential.clone());
        }
        let ca = ca.clone();
        let issued =
            aside(move || Credential::issue(&ca, now)).await?.context("cannot issue a certificate for etcd")?;
        self.credential = Some(issued.clone());
        Ok(issued)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_workload_was_last_seen_when_its_watches_failed() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let since = |second| Workload::Unreachable { last_seen: Some(at(second)) };
        let mut inspector = Inspector::default();
        assert_eq!(inspector.lost(&anyhow!("down"), at(1)).workload, since(1));
        inspector.found(Inside::default(), None);
        assert_eq!(inspector.lost(&anyhow!("down"), at(500)).workload, since(500));
        assert_eq!(inspector.lost(&anyhow!("down"), at(600)).workload, since(500));
    }
}
