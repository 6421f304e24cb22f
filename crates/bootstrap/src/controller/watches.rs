//! The caches, and which of their changes call for a pass.

use std::collections::HashSet;
use std::sync::Arc;

use capstan_api::capi::{Cluster, Machine, MachinePool, MachineStatus};
use capstan_api::contract::label;
use capstan_api::family::{Config, Family};
use capstan_api::joins::{ADMITTED, KEYLESS, STAGED};
use capstan_api::lineage::MADE_IN_ROTATION;
use capstan_api::meta::Meta;
use capstan_pki::Purpose;
use capstan_runtime::{Cache, CacheOptions, Key, Object, Operator, Queue};
use jiff::SignedDuration;
use k8s_openapi::api::core::v1::Secret;
use parking_lot::Mutex;

use super::{Awaited, Controller, Tokens};
use crate::data;
use crate::plan::{Owner, OwnerKind};

const KUBECONFIG_SUFFIX: &str = "-kubeconfig";
const SMALL_ENTRIES: [&str; 7] = [
    data::FORMAT,
    data::TOKEN,
    data::CERTIFICATE_KEY,
    data::NEXT_TOKEN,
    data::GENERATION,
    data::CA_HASHES,
    data::SOURCES,
];

impl Controller {
    /// Returns once the caches are filled.
    pub(super) async fn start(
        operator: &Operator,
        family: Family,
        queue: &Queue,
        token_lifetime: SignedDuration,
    ) -> Self {
        let configs = operator.cache_with(family, CacheOptions::default());
        let clusters = operator.cache_with((), CacheOptions::default().trimmed(trim_cluster));
        let machines = operator.cache_with((), CacheOptions::default().trimmed(trim_machine));
        let pools = operator.cache::<MachinePool>();
        let secrets = operator.cache_with((), CacheOptions::labelled(label::CLUSTER_NAME).trimmed(trim_secret));

        let waker = Waker { queue: queue.clone(), configs: configs.clone() };
        waker.follow_clusters(&clusters);
        waker.follow_owners(&machines, move |machine| Owner::machine(machine, family));
        waker.follow_owners(&pools, move |pool| Owner::pool(pool, family));
        waker.follow_secrets(&secrets);
        let unlocked = Arc::new(Mutex::new(HashSet::new()));
        let forgetful = unlocked.clone();
        clusters.on_change(move |old: Option<&Cluster>, new| {
            if let Some(old) = old.filter(|_| !new.is_some_and(Cluster::control_plane_initialized)) {
                forgetful.lock().remove(&Key::of(old));
            }
        });
        // MachinePools are optional. Until they are listed their configs have no owner, and so are left alone.
        tokio::join!(configs.ready(), clusters.ready(), machines.ready(), secrets.ready());
        Self {
            operator: operator.clone(),
            token_lifetime,
            awaited: Awaited::new(operator.client.clone(), queue.clone()),
            tokens: Tokens::new(operator, &secrets, queue),
            unlocked,
            configs,
            clusters,
            machines,
            pools,
            secrets,
        }
    }
}

#[derive(Clone)]
struct Waker {
    queue: Queue,
    configs: Cache<Config>,
}

impl Waker {
    fn wake_cluster(&self, namespace: &str, cluster: &str) {
        self.configs.in_cluster(namespace, cluster).iter().for_each(|config| self.queue.add(Key::of(&**config)));
    }

    fn follow_clusters(&self, clusters: &Cache<Cluster>) {
        let waker = self.clone();
        let relevant = |cluster: &Cluster| {
            let progress = (cluster.infrastructure_provisioned(), cluster.control_plane_initialized());
            (cluster.spec.clone(), progress, cluster.is_deleting())
        };
        clusters.on_change(move |old, new| {
            if let Some(cluster) = new.or(old).filter(|_| old.map(relevant) != new.map(relevant)) {
                waker.wake_cluster(cluster.ns(), cluster.name());
            }
        });
    }

    fn follow_owners<K: Object>(&self, owners: &Cache<K>, view: impl Fn(&K) -> Owner + Copy + Send + Sync + 'static) {
        let waker = self.clone();
        owners.on_change(move |old, new| {
            let (before, after) = (old.map(view), new.map(view));
            let Some(namespace) = new.or(old).map(K::ns).filter(|_| before != after) else { return };
            for config in before.iter().chain(&after).filter_map(|owner| owner.config.as_deref()) {
                waker.queue.add(Key::new(namespace, config));
            }
            // Others may have been waiting for it to found the cluster.
            if let (Some(gone), None) = (before, after)
                && (gone.kind == OwnerKind::ControlPlaneMachine || gone.shows_cluster_started(false))
            {
                waker.wake_cluster(namespace, &gone.cluster);
            }
        });
    }

    fn follow_secrets(&self, secrets: &Cache<Secret>) {
        let waker = self.clone();
        secrets.on_change(move |old, new| {
            let Some(secret) = new.or(old) else { return };
            waker.queue.add(Key::of(secret));
            let has_new_content = old.zip(new).is_some_and(|(old, new)| old.data != new.data);
            let of_ca = secret.name().strip_suffix(&Purpose::ClusterCa.secret_name("")).filter(|_| has_new_content);
            if let Some(cluster) = secret.name().strip_suffix(KUBECONFIG_SUFFIX).or(of_ca) {
                waker.wake_cluster(secret.ns(), cluster);
            }
        });
    }
}

fn trim_cluster(cluster: &mut Cluster) {
    cluster.metadata.annotations = None;
    if let Some(status) = &mut cluster.status {
        status.conditions.retain(|condition| condition.type_ == "ControlPlaneInitialized");
        status.conditions.shrink_to_fit();
    }
}

fn trim_machine(machine: &mut Machine) {
    if let Some(annotations) = &mut machine.metadata.annotations {
        annotations.retain(|key, _| [STAGED, ADMITTED, KEYLESS, MADE_IN_ROTATION].contains(&key.as_str()));
    }
    machine.metadata.annotations.take_if(|annotations| annotations.is_empty());
    machine.spec.readiness_gates = None;
    machine.status =
        machine.status.take().map(|status| MachineStatus { node_ref: status.node_ref, ..Default::default() });
}

/// Keeps kubeconfigs, certificates and tokens. Bootstrap data is large and never read back.
fn trim_secret(secret: &mut Secret) {
    let is_named_for = |purpose: Purpose| secret.name().ends_with(&purpose.secret_name(""));
    let is_certificate = Purpose::GENERATED.into_iter().chain([Purpose::EtcdClient]).any(is_named_for);
    let is_kubeconfig = secret.name().ends_with(KUBECONFIG_SUFFIX);
    // kubectl keeps a copy of what it applied there.
    secret.metadata.annotations = None;
    if let Some(entries) = &mut secret.data {
        entries.retain(|key, _| match key.as_str() {
            "tls.crt" | "tls.key" => is_certificate,
            data::VALUE => is_kubeconfig,
            other => SMALL_ENTRIES.contains(&other),
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cache_keeps_all_that_the_plan_reads_of_a_data_secret() {
        let (mut secret, config) = (Secret::default(), Config::new("pool", Default::default()));
        for (key, value) in [
            (data::VALUE, "#cloud-config"),
            (data::TOKEN, "abcdef.0123456789abcdef"),
            (data::NEXT_TOKEN, "ghijkl.0123456789abcdef"),
            (data::GENERATION, "2"),
            (data::CA_HASHES, "a,b"),
            (data::CERTIFICATE_KEY, &"ab".repeat(32)),
        ] {
            data::set_entry(&mut secret, key, Some(value.into()));
        }
        let whole = data::Data::new(&secret, &config, "prod");
        // No `..`, so that a new field has to be added here.
        let data::Data { origin: _, token, certificate_key, next_token, generation, ca_hashes } = &whole;
        assert!(ca_hashes.is_some());
        assert!(token.is_some() && certificate_key.is_some() && next_token.is_some() && generation.is_some());

        trim_secret(&mut secret);
        assert_eq!((data::Data::new(&secret, &config, "prod"), data::entry(&secret, data::VALUE)), (whole, None));
    }
}
