//! The infrastructure operator with many clusters that nothing happens to.
//!
//! Each has a simulated Hetzner project. No machine boots, and the management cluster's API server stands in for each
//! cluster's, so that the hosted cloud controllers run.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use capstan_api::infrastructure::BOOTSTRAPPED;
use capstan_lab::processes::{Management, Provider, Request, Sandbox};
use capstan_lab::tools::NEW_KUBERNETES;
use capstan_lab::{kubectl, progress, wait};
use capstan_simulators::calls::Call;
use capstan_simulators::{Account, ClusterSample, MachineSample, Site, hetzner};
use serde_json::{Value, json};

use crate::fleet::{self, REPLICAS};
use crate::usage;

const CLUSTERS: usize = 100;
const GROUP: &str = "infrastructure.cluster.x-k8s.io";
const SETTLE: Duration = Duration::from_secs(60);
/// The rest between two full checks of a cluster in a project of its own, so that each kind of call has its weight.
const WINDOW: Duration = Duration::from_mins(18);

pub fn run() -> Result<Vec<String>> {
    let providers = [Provider::Core, Provider::Infrastructure];
    let management = Management::install(Sandbox::new("bench")?, &providers)?.optimised();
    management.serve(&providers, |_| Vec::new())?;
    let (api, site, mut accounts) = (management.api(), Site::in_sandbox(management.sandbox())?, Vec::new());
    let data = json!({"value": "#cloud-config\n"});
    api.create(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "data"}, "stringData": data}))?;
    for name in fleet::names(0..CLUSTERS) {
        let account = Account::open(hetzner::CLOUD, &site)?;
        api.create(&with_default_budget(account.secret(&name))?)?;
        api.create(&management.lent_kubeconfig(&name))?;
        objects(&account, &name)?.iter().try_for_each(|object| api.create(object).map(drop))?;
        accounts.push(account);
    }
    wait::until("every machine to be ready", 3600, || {
        api.list("CapstanMachine")?.iter().try_for_each(|machine| kubectl::require(machine, "Ready"))
    })?;
    std::thread::sleep(SETTLE);

    progress!("Idling for {} minutes", WINDOW.as_secs() / 60);
    let (process, mut log) = (management.process_id(Provider::Infrastructure)?, management.audit_log()?);
    let count = |counts: fn(&Call) -> bool| accounts.iter().map(|it| it.calls().count(counts)).sum::<usize>();
    let (calls, cloud_writes) = (count(|_| true), count(|call| call.kind.is_write()));
    let cpu = usage::cpu_seconds(process)?;
    log.read(&[])?;
    std::thread::sleep(WINDOW);
    let cpu = usage::cpu_seconds(process)? - cpu;
    let (calls, cloud_writes) = (count(|_| true) - calls, count(|call| call.kind.is_write()) - cloud_writes);
    let writes = log.read(&[Provider::Infrastructure])?.into_iter().filter(Request::is_write).count();
    ensure!(calls > 0, "the operator never looked at the cloud");
    let hours = WINDOW.as_secs_f64() / 3600.0;
    Ok(vec![
        format!("{CLUSTERS} clusters of {REPLICAS} machines: at most {:.1} MiB", usage::peak_mebibytes(process)?),
        format!("an idle hour: {:.0} cloud calls and {:.1} s of CPU", calls as f64 / hours, cpu / hours),
        format!("writes while idle: {cloud_writes} to the cloud and {writes} to the management cluster"),
    ])
}

/// Tests may make their calls in far larger bursts than a user.
fn with_default_budget(mut secret: Value) -> Result<Value> {
    secret["stringData"].as_object_mut().context("the Secret has no data")?.remove("request-burst");
    Ok(secret)
}

fn objects(account: &Account, cluster: &str) -> Result<Vec<Value>> {
    let object = |group: &str, kind: &str, metadata: Value, spec: Value| {
        json!({
            "apiVersion": format!("{group}/v1beta2"), "kind": kind, "metadata": metadata, "spec": spec,
        })
    };
    let reference = |kind: &str, name: &str| json!({"apiGroup": GROUP, "kind": kind, "name": name});
    let backend = account.cloud.name;
    let settings = json!({"identityRef": {"name": cluster}, backend: account.cluster_spec(ClusterSample::Minimal)?});
    let spec = json!({"infrastructureRef": reference("CapstanCluster", cluster)});
    let mut objects = vec![
        object(GROUP, "CapstanCluster", json!({"name": cluster}), settings),
        object("cluster.x-k8s.io", "Cluster", json!({"name": cluster}), spec),
    ];
    for name in (0..REPLICAS).map(|number| format!("{cluster}-{number}")) {
        let settings = json!({backend: account.machine_spec(MachineSample::Minimal)?});
        let labels = json!({"cluster.x-k8s.io/control-plane": ""});
        let metadata = json!({"name": name, "labels": labels, "annotations": {BOOTSTRAPPED: "true"}});
        objects.push(object(GROUP, "CapstanMachine", metadata, settings));
        let spec = json!({
            "clusterName": cluster,
            "version": NEW_KUBERNETES,
            "bootstrap": {"dataSecretName": "data"},
            "infrastructureRef": reference("CapstanMachine", &name),
        });
        objects.push(object("cluster.x-k8s.io", "Machine", json!({"name": name, "labels": labels}), spec));
    }
    Ok(objects)
}
