//! An externally managed cluster. Its status and resources are its manager's, who knows nothing of the load balancers
//! and routes that our cloud controllers make. So those are deleted here, and problems are told as events.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use capstan_api::infrastructure::{ABANDON_RESOURCES, CapstanCluster, parse_ranges};
use capstan_api::meta::Meta;
use capstan_cloud::ServiceRef;
use capstan_runtime::Next;
use serde_json::json;

use super::SERVICES_FINALIZER;
use crate::credentials;
use crate::fleet::{Family, Fleet};
use crate::problem::Problem;

/// Written before the credentials are let go, since without them nobody could check again.
const SERVICES_DELETED: &str = "capstan.cluster.x-k8s.io/services-deleted";
const LEFTOVERS: &str = "its Services' load balancers";
const RETRY: Duration = Duration::from_secs(10);

pub async fn hold(fleet: &Fleet, object: &Arc<CapstanCluster>) -> Result<Next> {
    // The credentials come first, so that a cluster which never had any deletes freely.
    if let Err(error) = credentials::hold(&fleet.operator.client, object).await {
        tracing::debug!("{}", Problem::from_error(error)?);
        return Ok(Next::After(RETRY));
    }
    fleet.capstan_clusters.add_finalizer(object, SERVICES_FINALIZER).await?;
    Ok(Next::OnChange)
}

pub async fn release(fleet: &Fleet, object: &Arc<CapstanCluster>, family: &Family) -> Result<Next> {
    if family.original.is_some() {
        fleet.capstan_clusters.remove_finalizer(object, SERVICES_FINALIZER).await?;
        return Ok(Next::OnChange);
    }
    if object.annotation(SERVICES_DELETED).is_none()
        && let Err(error) = delete(fleet, object, family).await
    {
        let problem = Problem::from_error(error)?;
        if object.annotation(ABANDON_RESOURCES).is_none() {
            let problem = problem.blocking_deletion(LEFTOVERS);
            if !problem.reason.is_ordinary_wait() {
                fleet.operator.events.warning(&**object, problem.reason.name(), problem.message);
            }
            return Ok(Next::After(RETRY));
        }
        fleet.operator.events.warning(&**object, "ResourcesAbandoned", format!("Leaving {LEFTOVERS}: {problem}"));
    }
    let record = json!({"metadata": {"annotations": {SERVICES_DELETED: "true"}}});
    let object = fleet.capstan_clusters.merge(object, record).await?;
    // Our own finalizer is there if the cluster has since been handed to us, and that deletion needs the credentials.
    if object.is_externally_managed() {
        credentials::release(&fleet.operator.client, &object).await?;
    }
    fleet.capstan_clusters.remove_finalizer(&object, SERVICES_FINALIZER).await?;
    Ok(Next::OnChange)
}

async fn delete(fleet: &Fleet, object: &CapstanCluster, family: &Family) -> Result<()> {
    let session = fleet.sessions.get(object).await?;
    let _turn = session.services_turn.lock().await;
    for uid in session.backend.service_uids().await? {
        session.backend.delete_service(&ServiceRef { uid, ..ServiceRef::default() }).await?;
    }
    if let Some(cluster) = family.cluster.as_ref().filter(|_| object.spec.is_routed()) {
        let pod_ranges = parse_ranges(&cluster.spec.cluster_network.pods.cidr_blocks);
        session.backend.set_routes(&Default::default(), &pod_ranges).await?;
    }
    Ok(())
}
