//! The CapstanMachineTemplate controller: says what a Node would have, so that the autoscaler can scale from zero.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use capstan_api::infrastructure::{CapstanMachineTemplate, CapstanMachineTemplateStatus, NodeInfo};
use capstan_api::meta::Meta;
use capstan_cloud::Capacity;
use capstan_runtime::{Cache, Key, Next, Queue, Reconcile};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;

use crate::fleet::{Fleet, owner_key};
use crate::problem::Problem;
use crate::retries::Retries;

struct Controller {
    fleet: Arc<Fleet>,
    templates: Cache<CapstanMachineTemplate>,
    retries: Retries,
}

pub async fn run(fleet: &Arc<Fleet>) -> Result<()> {
    let (queue, templates) = (Queue::default(), fleet.operator.cache::<CapstanMachineTemplate>());
    let (wake, all) = (queue.clone(), templates.clone());
    fleet.clusters.on_change(move |old, new| {
        let view = |cluster: &capstan_api::capi::Cluster| (cluster.spec.paused, cluster.infrastructure_provisioned());
        if let Some(cluster) = new.filter(|_| old.map(view) != new.map(view)) {
            let is_its = |template: &&Arc<_>| cluster_of(template) == Some(Key::of(cluster));
            all.all().iter().filter(is_its).for_each(|template| wake.add(Key::of(&**template)));
        }
    });
    let controller = Controller { fleet: fleet.clone(), templates: templates.clone(), retries: Retries::default() };
    fleet.operator.control(&templates, &queue, Arc::new(controller)).await
}

/// Core makes the Cluster an owner once a MachineDeployment or control plane uses the template.
fn cluster_of(template: &CapstanMachineTemplate) -> Option<Key> {
    owner_key(template, "Cluster").or_else(|| Some(Key::new(template.ns(), template.cluster_name()?)))
}

impl Reconcile for Controller {
    type Object = CapstanMachineTemplate;

    async fn reconcile(&self, template: Arc<CapstanMachineTemplate>) -> Result<Next> {
        // The spec never changes, so one answer lasts.
        let cluster = cluster_of(&template).filter(|_| template.status.is_none() && !template.is_deleting());
        let family = cluster.map(|key| self.fleet.family(&key.namespace, &key.name)).unwrap_or_default();
        let is_usable = family.cluster.as_ref().is_some_and(|it| it.infrastructure_provisioned() && !it.is_deleting());
        let Some(infrastructure) = family.infrastructure.as_deref().filter(|_| is_usable && !family.pauses(&*template))
        else {
            return Ok(Next::OnChange);
        };
        let reading = async {
            let backend = self.fleet.sessions.get(infrastructure).await?.backend;
            anyhow::Ok(backend.capacity(&template.spec.template.spec).await?)
        };
        match reading.await {
            Ok(capacity) => {
                self.templates.edit_status(&template, |template| template.status = Some(status(capacity))).await?;
                Ok(Next::OnChange)
            }
            Err(error) => {
                let problem = Problem::from_error(error)?;
                self.fleet.operator.events.warning(&*template, "CapacityUnknown", &problem.message);
                Ok(Next::After(self.retries.failed(&*template, problem.reason)))
            }
        }
    }

    fn forget(&self, key: &Key) {
        self.retries.forget(key);
    }
}

fn status(capacity: Capacity) -> CapstanMachineTemplateStatus {
    let cpu = match capacity.cpu_millis {
        millis if millis % 1000 == 0 => (millis / 1000).to_string(),
        millis => format!("{millis}m"),
    };
    let mebibytes = |bytes: u64| format!("{}Mi", bytes >> 20);
    let mut amounts = BTreeMap::from([("cpu", cpu), ("memory", mebibytes(capacity.memory_bytes))]);
    amounts.extend(capacity.disk_bytes.map(|bytes| ("ephemeral-storage", mebibytes(bytes))));
    CapstanMachineTemplateStatus {
        capacity: amounts.into_iter().map(|(name, amount)| (name.to_owned(), Quantity(amount))).collect(),
        node_info: Some(NodeInfo { architecture: capacity.architecture, operating_system: "linux".to_owned() }),
    }
}
