//! The objects that a status is made from: one request for each of four kinds, however many clusters there are.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use capstan_api::capi::{Cluster, Machine};
use capstan_api::contract::{CONTROL_PLANE_GROUP, label};
use capstan_api::family::{ControlPlane, Family};
use capstan_api::meta::Meta;
use futures::stream::select_all;
use futures::{FutureExt, StreamExt};
use kube::api::{ApiResource, DynamicObject, ListParams};
use kube::runtime::reflector::store::Writer;
use kube::runtime::{WatchStreamExt, reflector, watcher};
use kube::{Api, Client};
use serde::de::DeserializeOwned;
use tokio::time::{Instant, timeout};

use crate::management::answer;
use crate::output;

/// Changes are gathered for this long.
const PAUSE: Duration = Duration::from_secs(1);
/// Time alone makes a rollout stuck, or a snapshot late.
const LONGEST_REST: Duration = Duration::from_secs(30);

pub struct Scope<'a> {
    pub namespace: Option<&'a str>,
    pub cluster: Option<&'a str>,
    pub selector: Option<&'a str>,
}

struct Query {
    resource: ApiResource,
    fields: Option<String>,
    labels: Option<String>,
    /// Its CRD need not be installed.
    is_optional: bool,
}

/// By kind. They are parsed one by one, so that one which does not parse costs only its own cluster's row.
pub struct Fleet(HashMap<String, Vec<Arc<DynamicObject>>>);

/// One cluster's objects.
pub struct Member {
    pub cluster: Cluster,
    /// `None` too if it is of neither family.
    pub control_plane: Option<ControlPlane>,
    pub machines: Vec<Machine>,
    pub unreadable: Vec<String>,
}

impl Scope<'_> {
    fn queries(&self) -> [Query; 4] {
        let all = |resource| Query { resource, fields: None, labels: None, is_optional: false };
        let control_planes = |family| Query { is_optional: true, ..all(ApiResource::erase::<ControlPlane>(&family)) };
        let clusters = Query {
            fields: self.cluster.map(|name| format!("metadata.name={name}")),
            labels: self.selector.map(str::to_owned),
            ..all(ApiResource::erase::<Cluster>(&()))
        };
        let of_cluster = self.cluster.map(|name| format!("{}={name}", label::CLUSTER_NAME));
        let labels = of_cluster.or_else(|| Some(label::CONTROL_PLANE.to_owned()));
        let machines = Query { labels, ..all(ApiResource::erase::<Machine>(&())) };
        [clusters, control_planes(Family::Capstan), control_planes(Family::Kubeadm), machines]
    }

    fn api(&self, client: &Client, query: &Query) -> Api<DynamicObject> {
        match self.namespace {
            Some(namespace) => Api::namespaced_with(client.clone(), namespace, &query.resource),
            None => Api::all_with(client.clone(), &query.resource),
        }
    }
}

impl Fleet {
    pub async fn read(client: &Client, scope: &Scope<'_>) -> Result<Self> {
        let list = async |query: Query| {
            let Query { fields, labels, .. } = &query;
            let which =
                ListParams { field_selector: fields.clone(), label_selector: labels.clone(), ..Default::default() };
            let list = async {
                match scope.api(client, &query).list(&which).await {
                    Err(kube::Error::Api(status)) if status.code == 404 && query.is_optional => Ok(None),
                    listed => anyhow::Ok(Some(listed?.items.into_iter().map(Arc::new).collect())),
                }
            };
            let items = answer(list).await;
            let items = items.with_context(|| format!("cannot list the {}", query.resource.plural))?;
            anyhow::Ok(items.map(|items| (query.resource.kind.clone(), items)))
        };
        let lists = futures::future::try_join_all(scope.queries().map(list)).await?;
        Ok(Self(lists.into_iter().flatten().collect()))
    }

    /// Shows this, and then each later state, until `show` fails.
    pub async fn watch(
        self,
        client: &Client,
        scope: &Scope<'_>,
        mut show: impl FnMut(&Self) -> Result<()>,
    ) -> Result<()> {
        show(&self)?;
        let mut stores = Vec::new();
        let mut streams = Vec::new();
        for query in scope.queries().into_iter().filter(|query| self.0.contains_key(&query.resource.kind)) {
            let api = scope.api(client, &query);
            let Query { resource, fields, labels, .. } = query;
            let which = watcher::Config {
                field_selector: fields,
                label_selector: labels,
                page_size: None,
                ..Default::default()
            };
            let writer = Writer::new(resource.clone());
            stores.push((resource.kind, writer.as_reader()));
            streams.push(reflector(writer, watcher(api, which).default_backoff()).boxed());
        }
        let mut events = select_all(streams);
        let mut due = Instant::now();
        loop {
            let gather = async {
                while let Some(event) = events.next().await {
                    match event {
                        Ok(_) => due = Instant::now(),
                        Err(error) => output::warn(error),
                    }
                }
            };
            anyhow::ensure!(timeout(PAUSE, gather).await.is_err(), "the watch has ended");
            let is_listed = stores.iter().all(|(_, store)| store.wait_until_ready().now_or_never().is_some());
            if is_listed && due <= Instant::now() {
                show(&Self(stores.iter().map(|(kind, store)| (kind.clone(), store.state())).collect()))?;
                due = Instant::now() + LONGEST_REST;
            }
        }
    }

    pub fn members(&self) -> Vec<Member> {
        let of_kind = |kind: &str| self.0.get(kind).into_iter().flatten().map(AsRef::as_ref);
        let mut machines = HashMap::<_, Vec<_>>::new();
        for machine in of_kind("Machine") {
            let key = (machine.ns(), machine.cluster_name().unwrap_or_default());
            machines.entry(key).or_default().push(machine);
        }
        let kinds = self.0.keys().filter(|kind| Family::of_kind(kind).is_some());
        let control_planes: HashMap<_, _> =
            kinds.flat_map(|kind| of_kind(kind).map(move |it| ((kind.as_str(), it.ns(), it.name()), it))).collect();

        let member = |object: &DynamicObject| {
            let mut unreadable = Vec::new();
            let bare = || Cluster { metadata: object.metadata.clone(), ..Cluster::default() };
            let cluster: Cluster = parse(object, &mut unreadable).unwrap_or_else(bare);
            let reference = cluster.spec.control_plane_ref.as_ref().filter(|it| it.api_group == CONTROL_PLANE_GROUP);
            let found =
                reference.and_then(|it| control_planes.get(&(it.kind.as_str(), cluster.ns(), it.name.as_str())));
            let control_plane = found.and_then(|found| parse(found, &mut unreadable));
            let own = machines.get(&(cluster.ns(), cluster.name())).into_iter().flatten();
            let machines = own.filter_map(|machine| parse(machine, &mut unreadable)).collect();
            Member { cluster, control_plane, machines, unreadable }
        };
        of_kind("Cluster").map(member).collect()
    }
}

fn parse<K: DeserializeOwned>(object: &DynamicObject, unreadable: &mut Vec<String>) -> Option<K> {
    let kind = object.types.as_ref().map_or("", |types| &types.kind);
    let parsed = serde_json::to_value(object).and_then(serde_json::from_value);
    parsed.map_err(|error| unreadable.push(format!("{kind} {} cannot be read: {error}", object.name()))).ok()
}
