//! Each cloud's backend, on replies that are valid but for one part. It may fail, and must not panic.
#![cfg(test)]

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use capstan_api::infrastructure::{CapstanMachineSpec, Protocol};
use capstan_cloud::{
    Backend, BalancerRequest, ClusterRequest, InstanceRequest, Policy, Route, ServicePort, ServiceRef,
};
use capstan_simulators::calls::{Fault, When};
use capstan_simulators::{Account, Cloud, ClusterSample, MachineSample, Site, cloudstack, hetzner, outscale};
use serde_json::{from_value, json};
use tokio::task::JoinSet;
use tokio::time::timeout;

/// Most of a case is waiting for the simulator.
const CASES_AT_ONCE: u64 = 8;
const GARBLED_TRIES: u64 = 4;
/// A garbled reply can make a backend wait for what never comes.
const GARBLED_PATIENCE: Duration = Duration::from_millis(300);
const PATIENCE: Duration = Duration::from_secs(4);

#[test]
fn fuzz_replies_of_hetzner() -> Result<()> {
    fuzz(hetzner::CLOUD)
}

#[test]
fn fuzz_replies_of_outscale() -> Result<()> {
    fuzz(outscale::CLOUD)
}

#[test]
fn fuzz_replies_of_cloudstack() -> Result<()> {
    fuzz(cloudstack::CLOUD)
}

fn fuzz(cloud: Cloud) -> Result<()> {
    let site = Site::loopback()?;
    let (mut garbled, mut with_instance) = (0, 0);
    for seed in capstan_fuzz::seeds() {
        let open = |number| Case::open(cloud, &site, seed.wrapping_add(number * 1_000_003));
        let cases = (0..CASES_AT_ONCE).map(open).collect::<Result<Vec<_>>>()?;
        let running = cases.clone();
        let round = async move { Ok(JoinSet::from_iter(running.into_iter().map(Case::run)).join_all().await) };
        let outcomes = site.block_on(round).with_context(|| format!("with CAPSTAN_FUZZ_SEED={seed}"))?;
        with_instance += outcomes.into_iter().filter(|had_instance| *had_instance).count();
        garbled += cases.iter().map(|case| case.account.calls().count(|call| call.fault.is_some())).sum::<usize>() / 3;
    }
    println!("about {garbled} garbled replies held; {with_instance} cases got as far as an instance");
    assert!(garbled > 0);
    Ok(())
}

struct Case {
    account: Account,
    backend: Arc<dyn Backend>,
    machine: CapstanMachineSpec,
    seed: u64,
}

impl Case {
    fn open(cloud: Cloud, site: &Site, seed: u64) -> Result<Arc<Self>> {
        let account = Account::open(cloud, site)?;
        let settings = account.cluster_spec(ClusterSample::Full)?;
        let cluster =
            from_value(json!({"identityRef": {"name": "unused"}, "clusterID": "fuzz", cloud.name: settings}))?;
        let machine = from_value(json!({cloud.name: account.machine_spec(MachineSample::Full)?}))?;
        let credentials = account.credentials().into_iter().map(|(key, value)| (key, value.into())).collect();
        let backend = capstan_cloud::open(&cluster, &credentials, &Policy::default())?;
        Ok(Arc::new(Self { account, backend, machine, seed }))
    }

    /// A few times on garbled replies, and then on whole ones, so that the next step has something to work on.
    async fn try_out<T, F: Future<Output = capstan_cloud::Result<T>>>(&self, step: impl Fn() -> F) -> Option<T> {
        self.account.calls().inject(When::Always, Fault::Garble { seed: self.seed });
        for _ in 0..GARBLED_TRIES {
            let _ = timeout(GARBLED_PATIENCE, step()).await;
        }
        self.account.calls().clear();
        timeout(PATIENCE, step()).await.ok()?.ok()
    }

    /// A cluster's whole life. Gives whether it had an instance.
    async fn run(self: Arc<Self>) -> bool {
        let backend = &*self.backend;
        let pod_ranges = ["10.244.0.0/16".parse().unwrap()];
        let cluster = ClusterRequest { published: None, api_server_port: 6443, pod_ranges: &pod_ranges };
        self.try_out(|| backend.check_cluster(&cluster)).await;
        self.try_out(|| backend.ensure_cluster(&cluster)).await;
        self.try_out(|| backend.capacity(&self.machine)).await;
        let request = InstanceRequest {
            machine: "one",
            spec: &self.machine,
            kubernetes_version: capstan_lab::tools::NEW_KUBERNETES.parse().ok(),
            control_plane: true,
            api_server_port: 6443,
            cluster_addresses: Vec::new(),
            group: Some("one"),
            failure_domain: None,
            user_data: b"#cloud-config\n",
            ignition: false,
        };
        self.try_out(|| backend.check_instance(&request)).await;
        let instance = self.try_out(|| backend.create_instance(&request)).await;
        self.try_out(|| backend.instance("one")).await;
        let instances = self.try_out(|| backend.instances()).await.unwrap_or_default();
        if let Some(instance) = &instance {
            self.try_out(|| backend.repair_instance(&request, instance)).await;
            self.try_out(|| backend.is_gone(&instance.provider_id)).await;
            self.try_out(|| backend.boot_log(instance)).await;
        }
        let leaving = BTreeSet::new();
        self.try_out(|| backend.sync_endpoint(6443, &leaving)).await;
        let addresses = instances.iter().filter_map(|it| it.internal_ip);
        let routes = addresses.take(1).map(|gateway| Route { destination: pod_ranges[0], gateway }).collect();
        self.try_out(|| backend.set_routes(&routes, &pod_ranges)).await;

        let service =
            ServiceRef { uid: "0b5c-41d2".into(), namespace: "a".into(), name: "b".into(), ..Default::default() };
        let balancer = BalancerRequest {
            service: &service,
            ports: &[ServicePort { protocol: Protocol::default(), port: 80, node_port: 30080 }],
            source_ranges: &[],
            health_check_port: None,
            address: None,
            client_affinity: false,
            targets: &instances,
        };
        self.try_out(|| backend.ensure_service(&balancer)).await;
        self.try_out(|| backend.service_uids()).await;
        self.try_out(|| backend.delete_service(&service)).await;
        self.try_out(|| backend.delete_instance("one")).await;
        self.try_out(|| backend.delete_cluster()).await;
        instance.is_some()
    }
}
