//! Each cluster's summary as metrics. They are made from the caches at each scrape, so none outlives its cluster.

use std::fmt;
use std::sync::{Arc, Weak};

use capstan_api::meta::Meta;
use capstan_api::takeover::{self, Stage};
use capstan_api::version::Version;
use capstan_planner::observe;
use capstan_planner::summary::{Count, Summary};
use capstan_runtime::Key;
use jiff::Timestamp;
use parking_lot::Mutex;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::MetricType;

use crate::objects::ControlPlane;
use crate::reconciler::Reconciler;
use crate::stores::{Charge, Stores};

/// Its labels beside the cluster's, and its value.
type Series = (Vec<(&'static str, String)>, i64);

struct Gauge {
    name: &'static str,
    help: &'static str,
    series: fn(&Summary) -> Vec<Series>,
}

const GAUGES: [Gauge; 10] = [
    Gauge {
        name: "cluster_problem",
        help: "1 for each thing that is wrong",
        series: |it| it.problems.iter().map(|problem| (vec![("problem", format!("{problem:?}"))], 1)).collect(),
    },
    Gauge {
        name: "cluster_info",
        help: "The control plane's running and desired version",
        series: |it| {
            vec![(vec![("version", version(&it.version)), ("desired_version", version(&it.desired_version))], 1)]
        },
    },
    Gauge {
        name: "cluster_machines",
        help: "Ready and desired machines",
        series: |it| [counted(it.control_plane, Some("control-plane")), counted(it.workers, Some("worker"))].concat(),
    },
    Gauge {
        name: "cluster_outdated_workers",
        help: "Workers that a rollout has yet to replace",
        series: |it| vec![(Vec::new(), it.outdated_workers)],
    },
    Gauge {
        name: "cluster_etcd_members",
        help: "Ready and desired members of stacked etcd",
        series: |it| it.etcd.map(|members| counted(members, None)).unwrap_or_default(),
    },
    Gauge {
        name: "cluster_activity",
        help: "1 for each kind of work that is under way",
        series: |it| it.under_way.iter().map(|work| (vec![("activity", (*work).to_owned())], 1)).collect(),
    },
    Gauge {
        name: "cluster_snapshot_store",
        help: "1 if it has a store for snapshots, or else 0",
        series: |it| vec![(Vec::new(), it.has_snapshot_store.into())],
    },
    Gauge {
        name: "etcd_last_snapshot_timestamp_seconds",
        help: "When the cluster's newest snapshot was begun; 0 if it has none",
        series: |it| time(Some(it.last_snapshot.unwrap_or_default())),
    },
    Gauge {
        name: "cluster_certificates_expiry_timestamp_seconds",
        help: "When the first control-plane machine's certificates expire",
        series: |it| time(it.certificates_expire),
    },
    Gauge {
        name: "cluster_authorities_expiry_timestamp_seconds",
        help: "When the first CA expires",
        series: |it| time(it.authorities_expire),
    },
];

#[derive(Clone, Debug, Default)]
pub struct Gauges {
    sources: Arc<Mutex<Vec<Weak<Reconciler>>>>,
}

impl Gauges {
    /// For as long as it runs.
    pub fn cover(&self, reconciler: &Arc<Reconciler>) {
        let mut sources = self.sources.lock();
        sources.retain(|source| source.strong_count() > 0);
        sources.push(Arc::downgrade(reconciler));
    }
}

impl Collector for Gauges {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let sources: Vec<_> = self.sources.lock().iter().filter_map(Weak::upgrade).collect();
        let clusters: Vec<_> = sources.iter().flat_map(|source| summaries(source.stores())).collect();
        for gauge in &GAUGES {
            let mut family = encoder.encode_descriptor(gauge.name, gauge.help, None, MetricType::Gauge)?;
            for (cluster, summary) in &clusters {
                for (own, value) in (gauge.series)(summary) {
                    let mut labels = vec![("namespace", cluster.namespace.clone()), ("cluster", cluster.name.clone())];
                    labels.extend(own);
                    family.encode_family(&labels)?.encode_gauge(&value)?;
                }
            }
        }
        Ok(())
    }
}

fn summaries(stores: &Stores) -> Vec<(Key, Summary)> {
    let now = Timestamp::now();
    let mut control_planes = stores.control_planes.all();
    control_planes.retain(|it| stores.operator.handles(&**it));
    control_planes.retain(|it| stores.charge != Charge::Canaries || takeover::stage(it) == Stage::Active);
    let summarise = |control_plane: &ControlPlane| {
        let name = observe::cluster_name(control_plane)?;
        let cluster = stores.clusters.get(control_plane.ns(), name)?;
        let machines = stores.machines.in_cluster(cluster.ns(), name);
        let machines: Vec<_> = machines.iter().map(AsRef::as_ref).collect();
        Some((Key::of(&*cluster), Summary::new(&cluster, control_plane, &machines, now)))
    };
    control_planes.iter().map(AsRef::as_ref).filter_map(summarise).collect()
}

fn counted(count: Count, role: Option<&str>) -> Vec<Series> {
    let series = |state: &str, value| {
        let role = role.map(|role| ("role", role.to_owned()));
        (role.into_iter().chain([("state", state.to_owned())]).collect(), value)
    };
    vec![series("ready", count.ready), series("desired", count.desired)]
}

fn time(time: Option<Timestamp>) -> Vec<Series> {
    time.map(|time| (Vec::new(), time.as_second())).into_iter().collect()
}

/// The encoder escapes nothing, so other text would spoil the whole page.
fn version(text: &Option<String>) -> String {
    let parsed = text.as_ref().and_then(|text| text.parse::<Version>().ok());
    parsed.map(|version| version.to_string()).unwrap_or_default()
}
