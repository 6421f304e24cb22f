//! The operator: which controllers run, and when.

use std::sync::Arc;

use anyhow::Result;
use capstan_runtime::{Cache, CacheOptions, Operator};

use crate::canary::{self, Nudger};
use crate::etcd::{Archives, SnapshotFleet};
use crate::gauges::Gauges;
use crate::objects::{ControlPlane, Family};
use crate::pass::Services;
use crate::reconciler::Reconciler;
use crate::restore::Requests;
use crate::stores::{Charge, Stores};

const UPSTREAMS_LEASE: &str = "kubeadm-control-plane-manager-leader-election-capi";

/// Snapshots in `ambient_namespaces` may use this process's own cloud identity.
pub async fn run(operator: Operator, family: Family, ambient_namespaces: Vec<String>) -> Result<()> {
    let work = serve(&operator, family, ambient_namespaces);
    if family.conventions().is_shared {
        operator.yielding_to(UPSTREAMS_LEASE, "upstream's kubeadm control-plane provider", work).await
    } else {
        work.await
    }
}

async fn serve(operator: &Operator, family: Family, ambient_namespaces: Vec<String>) -> Result<()> {
    let is_shared = family.conventions().is_shared;
    let stores = Stores::start(operator, Charge::All(family), watch(operator, family)).await;
    let requests = Arc::new(Requests::start(operator, family, &stores.control_planes, &stores.waker.queue));
    let services = Arc::new(Services {
        requests: requests.clone(),
        archives: Archives::new(ambient_namespaces)?,
        snapshots: SnapshotFleet::new(&operator.metrics),
    });
    if is_shared {
        stores.await_conversion().await;
    }
    let reconciler = Arc::new(Reconciler::new(stores, services.clone()));
    let gauges = Gauges::default();
    gauges.cover(&reconciler);
    operator.metrics.collect(gauges.clone());
    let stores = reconciler.stores();
    let canaries = async {
        if is_shared {
            return Ok(());
        }
        let crd = ControlPlane::crd_name(Charge::Canaries.family());
        operator.while_defined(&crd, |operator| serve_canaries(operator, services.clone(), &gauges)).await
    };
    // A pass that did not know of a request could prune its snapshot.
    requests.cache.ready().await;
    tokio::try_join!(
        operator.control(&stores.control_planes, &stores.waker.queue, reconciler.clone()),
        operator.control(&requests.cache, &requests.queue, requests.clone()),
        canaries,
    )
    .map(drop)
}

/// Until there is a first canary, upstream's control planes are all that this watches.
async fn serve_canaries(operator: Operator, services: Arc<Services>, gauges: &Gauges) -> Result<()> {
    let control_planes = watch(&operator, Charge::Canaries.family());
    if operator.shutdown.run_until_cancelled(canary::await_first(&control_planes)).await.is_none() {
        return Ok(());
    }
    let stores = Stores::start(&operator, Charge::Canaries, control_planes).await;
    let nudger = Arc::new(Nudger::start(&stores));
    let reconciler = Arc::new(Reconciler::new(stores, services));
    gauges.cover(&reconciler);
    let stores = reconciler.stores();
    tokio::try_join!(
        operator.control(&stores.control_planes, &stores.waker.queue, reconciler.clone()),
        operator.control(&stores.clusters, &nudger.queue, nudger.clone()),
    )
    .map(drop)
}

fn watch(operator: &Operator, family: Family) -> Cache<ControlPlane> {
    operator.cache_with(family, CacheOptions::default())
}
