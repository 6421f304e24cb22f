//! The init lock: a ConfigMap that names the one Machine which may run `kubeadm init`.
//!
//! It changes hands only when its holder is gone, and is removed once the control plane is up. A pass with an older
//! view of the Cluster could then take it again, so a holder reads the Cluster afresh before it acts on the lock.

use std::sync::Arc;

use anyhow::{Context, Result};
use capstan_api::contract::label;
use capstan_api::meta::Meta;
use capstan_runtime::{is_conflict, owners};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use kube::api::{DeleteParams, Patch, PatchParams, PostParams};
use serde_json::{Value, json};

use super::Pass;
use crate::plan::{Lock, OwnerKind};

// The name and content are those of the kubeadm provider's lock, so the two exclude each other.
const ENTRY: &str = "lock-information";
const HOLDER: &str = "machineName";

impl Pass<'_> {
    pub(super) async fn read_lock(&mut self) -> Result<()> {
        self.lock = self.locks().get_opt(&self.lock_name()).await.context("reading the init lock")?;
        let (controller, namespace) = (self.controller, self.seen.config.ns());
        let Some(holder) = self.lock.as_ref().and_then(holder) else {
            self.seen.lock = Some(Lock::Free);
            return Ok(());
        };
        // A Machine that is being deleted may still be running kubeadm.
        if controller.machines.get(namespace, &holder).is_some()
            || controller.machines.get_live(namespace, &holder).await?.is_some()
        {
            if holder == self.seen.owner.name {
                self.refresh_cluster().await?;
            }
            self.seen.lock = Some(Lock::HeldBy(holder));
            return Ok(());
        }
        // The holder may have founded the cluster before it went, with our cache yet to show it.
        self.refresh_cluster().await?;
        self.seen.lock = Some(Lock::Free);
        Ok(())
    }

    pub(super) async fn take_lock(&mut self) -> Result<()> {
        let machine = self.seen.owner.name.clone();
        let mut lock = ConfigMap::default();
        lock.metadata.name = Some(self.lock_name());
        lock.metadata.labels = Some([(label::CLUSTER_NAME.to_owned(), self.seen.cluster.name().to_owned())].into());
        lock.metadata.owner_references = Some(vec![owners::plain(&*self.seen.cluster)]);
        lock.data = Some([(ENTRY.to_owned(), json!({HOLDER: machine}).to_string())].into());
        let written = match &self.lock {
            None => self.locks().create(&PostParams::default(), &lock).await,
            Some(abandoned) => {
                let version = &abandoned.metadata.resource_version;
                let patch = json!({"metadata": {"resourceVersion": version}, "data": lock.data});
                self.locks().patch(&self.lock_name(), &PatchParams::default(), &Patch::Merge(patch)).await
            }
        };
        match written.context("taking the init lock") {
            Ok(_) => {
                self.controller.unlocked.lock().remove(&self.cluster_key());
                if let Some(gone) = self.lock.as_ref().and_then(holder) {
                    let note = format!("the Machine {gone} is gone, so {machine} founds the cluster");
                    self.controller.operator.events.normal(&*self.seen.config, "InitLockTakenOver", note);
                }
                self.refresh_cluster().await?;
                self.seen.lock = Some(Lock::HeldBy(machine));
            }
            Err(error) if is_conflict(&error) => self.seen.lock = None,
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// Removes a lock that has done its job. Workers leave that to the control plane's few configs.
    pub(super) async fn remove_spent_lock(&self) -> Result<()> {
        if self.seen.owner.kind != OwnerKind::ControlPlaneMachine
            || !self.seen.cluster.control_plane_initialized()
            || self.controller.unlocked.lock().contains(&self.cluster_key())
        {
            return Ok(());
        }
        let lock = self.locks().get_opt(&self.lock_name()).await.context("reading the init lock")?;
        if lock.as_ref().and_then(holder).is_some() {
            match self.locks().delete(&self.lock_name(), &DeleteParams::default()).await {
                Err(kube::Error::Api(status)) if status.code == 404 => {}
                outcome => drop(outcome.context("removing the init lock")?),
            }
        }
        self.controller.unlocked.lock().insert(self.cluster_key());
        Ok(())
    }

    async fn refresh_cluster(&mut self) -> Result<()> {
        let cluster = self.controller.clusters.get_live(self.seen.config.ns(), self.seen.cluster.name()).await?;
        self.seen.cluster = Arc::new(cluster.context("the Cluster is gone")?);
        Ok(())
    }

    fn locks(&self) -> Api<ConfigMap> {
        Api::namespaced(self.controller.operator.client.clone(), self.seen.config.ns())
    }

    fn lock_name(&self) -> String {
        format!("{}-lock", self.seen.cluster.name())
    }
}

fn holder(lock: &ConfigMap) -> Option<String> {
    let information: Value = serde_json::from_str(lock.data.as_ref()?.get(ENTRY)?).ok()?;
    information[HOLDER].as_str().filter(|name| capstan_api::meta::is_dns_subdomain(name)).map(str::to_owned)
}
