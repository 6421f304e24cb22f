//! Four faults among thirty clusters.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use anyhow::{Result, ensure};
use capstan_lab::command::Run;
use capstan_lab::in_memory::{self, Flavor};
use capstan_lab::kubectl::{self, items, text};
use capstan_lab::processes::{Management, Provider};
use capstan_lab::scenario::upstream::{ALL_KINDS, hand_to_upstream};
use capstan_lab::{progress, wait};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::prometheus::Prometheus;
use crate::{PROVIDERS, gitops, object};

const SIZE: usize = 30;
const CONTROL_PLANE: &str = "CapstanControlPlane";
/// Worst first.
const FAULTS: [(&str, &str); 4] =
    [("lost", "EtcdUnhealthy"), ("stuck", "Stuck"), ("late", "SnapshotLate"), ("expiring", "AuthoritiesExpiring")];
const UPSTREAMS: &str = "upstreams";
const HEALTHY: &str = "healthy-0";
/// Its worker's replacement is slow to boot, which is no fault.
const BUSY: &str = "healthy-1";

#[test]
#[ignore = "needs the lab"]
fn the_status_and_the_alerts_name_exactly_the_clusters_with_a_fault() -> Result<()> {
    let management = Management::start("fleet-status", &[&PROVIDERS[..], &Provider::KUBEADM].concat())?;
    let prometheus = Prometheus::start(&management)?;
    let special = FAULTS.map(|(name, _)| name).into_iter().chain([UPSTREAMS]).map(str::to_owned);
    for name in special.chain((0..).map(|number| format!("healthy-{number}"))).take(SIZE) {
        create(&management, &name)?;
    }
    wait::until("the fleet", 600, || {
        let rows = rows(&management, "-A")?;
        let is_ready =
            |row: &&Value| ["controlPlane", "workers"].iter().all(|it| row[it]["ready"] == row[it]["desired"]);
        let ready = rows.iter().filter(is_ready).filter(|row| row["underWay"] == json!([])).count();
        ensure!(ready == SIZE, "{ready} are ready");
        Ok(())
    })?;
    let watch = management.sandbox().spawn("watch", &management.capstan("status -A --watch --output=json")?)?;
    plant_faults(&management)?;

    wait::until("the status to name the faults", 300, || {
        let rows = rows(&management, "-A")?;
        let named: Vec<_> =
            rows.iter().filter_map(|it| Some((text(&it["name"]), it["problems"][0].as_str()?))).collect();
        ensure!(named == FAULTS && rows[..4].iter().all(|row| row["problems"] != json!([])), "it names {named:?}");
        Ok(())
    })?;
    require_alerts(&prometheus)?;
    require_views(&management)?;
    require_four_requests(&management)?;
    require_health_checks(&management)?;
    require_deletion(&management, &prometheus)?;
    wait::until("the watch", 60, || {
        let log = watch.log()?;
        let has =
            |name: &str, words: &str| log.lines().any(|it| it.contains(&format!(r#""{name}""#)) && it.contains(words));
        ensure!(has("stuck", "Stuck") && has(HEALTHY, r#""deleted":true"#), "it has printed {log}");
        Ok(())
    })
}

fn run(management: &Management, words: &str) -> Result<String> {
    management.sandbox().within(|| management.capstan(words)?.text())
}

fn rows(management: &Management, flags: &str) -> Result<Vec<Value>> {
    let printed: Value = serde_json::from_str(&run(management, &format!("status --output=json {flags}"))?)?;
    Ok(items(&printed["clusters"]).to_vec())
}

fn create(management: &Management, name: &str) -> Result<()> {
    let mut objects = in_memory::manifest(Flavor::Plain, name)?;
    objects.retain(|object| object["kind"] != "MachineDeployment" || ["lost", BUSY].contains(&name));
    object(&mut objects, "Cluster")["metadata"]["labels"] = json!({"name": name});
    let spec = &mut object(&mut objects, CONTROL_PLANE)["spec"];
    spec["replicas"] = json!(if name == "lost" { 3 } else { 1 });
    match name {
        "expiring" => {
            spec["kubeadmConfigSpec"] = json!({"clusterConfiguration": {"caCertificateValidityPeriodDays": 300, "certificateValidityPeriodDays": 300}})
        }
        UPSTREAMS => hand_to_upstream(&mut objects, &ALL_KINDS)?,
        _ => {}
    }
    let api = management.namespace(name)?;
    objects.iter().try_for_each(|object| api.create(object).map(drop))
}

fn create_slow_template(management: &Management, cluster: &str) -> Result<()> {
    let mut slow = object(&mut in_memory::manifest(Flavor::Plain, cluster)?, "DevMachineTemplate").take();
    slow["metadata"]["name"] = json!("slow");
    slow["spec"]["template"]["spec"]["backend"]["inMemory"]["vm"]["provisioning"]["startupDuration"] = json!("10h");
    management.api().in_namespace(cluster).create(&slow).map(drop)
}

fn plant_faults(management: &Management) -> Result<()> {
    create_slow_template(management, BUSY)?;
    create_slow_template(management, "stuck")?;
    let template = json!({"spec": {"infrastructureRef": {"name": "slow"}}});
    management.api().in_namespace(BUSY).patch("MachineDeployment", BUSY, &json!({"spec": {"template": template}}))?;
    let api = management.api().in_namespace("stuck");
    let spec = json!({"machineTemplate": template, "capstan": {"progressDeadlineSeconds": 10}});
    api.patch(CONTROL_PLANE, "stuck", &json!({"spec": spec}))?;

    let api = management.api().in_namespace("late");
    let keys = json!({"url": "http://127.0.0.1:1", "access-key": "a", "secret-key": "b"});
    api.create(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "store"}, "stringData": keys}))?;
    let snapshots = json!({"store": {"bucket": "etcd", "secretName": "store"}, "schedule": "0 * * * *"});
    api.patch(CONTROL_PLANE, "late", &json!({"spec": {"capstan": {"etcd": {"snapshots": snapshots}}}}))?;

    // An in-memory member is its pod, which the provider would make again.
    let api = management.api().in_namespace("lost");
    let machine = members(management)?.pop().unwrap();
    api.patch("DevMachine", &machine, &json!({"metadata": {"annotations": {"cluster.x-k8s.io/paused": ""}}}))?;
    let workload = management.connect(&api.secret("lost-kubeconfig", "value")?)?.in_namespace("kube-system");
    workload.delete("Pod", &format!("etcd-{machine}"))
}

fn detail(management: &Management, name: &str) -> Result<Value> {
    Ok(serde_json::from_str(&run(management, &format!("status {name} -n {name} -o json"))?)?)
}

fn members(management: &Management) -> Result<Vec<String>> {
    let machines = detail(management, "lost")?["machines"].take();
    let healthy = items(&machines).iter().filter(|machine| machine["etcdMember"] == "Healthy");
    Ok(healthy.map(|machine| text(&machine["name"]).to_owned()).collect())
}

fn require_alerts(prometheus: &Prometheus) -> Result<()> {
    wait::until("the alerts to name the faults", 120, || {
        let mut alerts = BTreeMap::<_, BTreeSet<_>>::new();
        for series in prometheus.query(r#"ALERTS{cluster!=""}"#)? {
            let [cluster, alert] = ["cluster", "alertname"].map(|label| text(&series["metric"][label]).to_owned());
            alerts.entry(cluster).or_default().insert(alert);
        }
        // The member's pod is a component too.
        alerts.get_mut("lost").map(|alerts| alerts.remove("CapstanComponentsUnhealthy"));
        let wanted = FAULTS.map(|(cluster, problem)| (cluster.to_owned(), [format!("Capstan{problem}")].into()));
        ensure!(alerts == wanted.into(), "they are {alerts:?}");
        Ok(())
    })?;
    wait::until("the outdated worker to be counted", 60, || {
        let series = prometheus.query("capstan_cluster_outdated_workers != 0")?;
        let counts: Vec<_> = series.iter().map(|it| (text(&it["metric"]["cluster"]), text(&it["value"][1]))).collect();
        ensure!(counts == [(BUSY, "1")], "the counts are {counts:?}");
        Ok(())
    })?;
    let panels = prometheus.dashboard()?;
    // Upstream's provider runs one of the clusters, and ours has no series for that.
    let counts =
        ["Clusters", "With a problem", "Rolling out", "With no snapshot store"].map(|title| text(&panels[title]));
    ensure!(counts == ["29", "4", "2", "28"], "the dashboard shows {panels:#}");
    ensure!(
        prometheus.query("capstan_etcd_last_snapshot_timestamp_seconds == 0")?.len() == SIZE - 1,
        "one has no series"
    );
    Ok(())
}

fn require_views(management: &Management) -> Result<()> {
    progress!("{}", run(management, "status -A")?);
    progress!("{}", run(management, "status lost -n lost")?);
    let lost = detail(management, "lost")?;
    ensure!(lost["etcd"] == json!({"ready": 2, "desired": 3}) && items(&lost["machines"]).len() == 4, "{lost:#}");
    ensure!(lost["workers"] == json!({"ready": 1, "desired": 1}) && members(management)?.len() == 2, "{lost:#}");
    let stuck = run(management, "status stuck -n stuck")?;
    progress!("{stuck}");
    ensure!(stuck.contains("RollingOut: RollingOut") && stuck.contains("has not finished joining"), "{stuck}");
    let busy = run(management, &format!("status -n {BUSY}"))?;
    ensure!(busy.contains(" RollingOut ") && busy.contains("some workers have been out of date since"), "{busy}");
    let expiring = run(management, "status -A -l name=expiring")?;
    ensure!(expiring.lines().count() == 2 && expiring.contains(" 299d"), "{expiring}");
    let upstreams = rows(management, &format!("-n {UPSTREAMS}"))?;
    let [row] = &upstreams[..] else { anyhow::bail!("{upstreams:?}") };
    ensure!(row["controlPlaneKind"] == "KubeadmControlPlane" && row["etcd"]["ready"] == 1, "{row:#}");
    let table = management.kubectl(&["get", "capstancontrolplanes", "--namespace=stuck"], "")?;
    ensure!(table.contains("RUNNING") && table.matches("v1.33.4").count() == 2, "{table}");
    Ok(())
}

/// As a user who may do nothing but list.
fn require_four_requests(management: &Management) -> Result<()> {
    let kubectl = |words: &str| management.kubectl(&Vec::from_iter(words.split(' ')), "");
    let kinds = "clusters.cluster.x-k8s.io,machines.cluster.x-k8s.io,capstancontrolplanes,kubeadmcontrolplanes";
    kubectl("create serviceaccount viewer")?;
    kubectl(&format!("create clusterrole viewer --verb=list --resource={kinds}"))?;
    kubectl("create clusterrolebinding viewer --clusterrole=viewer --serviceaccount=default:viewer")?;
    let mut kubeconfig = kubectl::parse(&fs::read_to_string(management.kubeconfig())?)?.remove(0);
    kubeconfig["users"][0]["user"] = json!({"token": kubectl("create token viewer")?.trim()});
    let file = management.folder().join("viewer.kubeconfig");
    fs::write(&file, kubeconfig.to_string())?;

    ensure!(rows(management, &format!("-A --kubeconfig={}", file.display()))?.len() == SIZE, "a cluster is missing");
    wait::until("the audit log", 30, || {
        let log = fs::read_to_string(management.folder().join("audit.log"))?;
        let requests = log.matches(r#""username":"system:serviceaccount:default:viewer""#).count();
        ensure!(requests == 4, "it has {requests} requests");
        Ok(())
    })
}

fn require_health_checks(management: &Management) -> Result<()> {
    for (name, argo, flux) in
        [(HEALTHY, "Healthy", "Current"), ("stuck", "Progressing", "InProgress"), ("lost", "Degraded", "InProgress")]
    {
        let mut control_plane = management.api().in_namespace(name).get(CONTROL_PLANE, name)?;
        // Argo CD's check gives a fault five minutes to pass.
        for condition in control_plane["status"]["conditions"].as_array_mut().unwrap() {
            condition["lastTransitionTime"] = json!(Timestamp::now() - SignedDuration::from_mins(6));
        }
        let said = gitops::verdicts(management, &control_plane)?;
        ensure!(said == [argo, flux], "of {name}, they say {said:?}");
    }
    Ok(())
}

/// A cluster's restores and its series go with it.
fn require_deletion(management: &Management, prometheus: &Prometheus) -> Result<()> {
    let api = management.api().in_namespace(HEALTHY);
    let control_plane = json!({"name": HEALTHY, "uid": api.get(CONTROL_PLANE, HEALTHY)?["metadata"]["uid"]});
    api.create(&json!({
        "apiVersion": "controlplane.cluster.x-k8s.io/v1beta2", "kind": "CapstanRestore", "metadata": {"name": "restore"},
        "spec": {"controlPlane": control_plane, "snapshot": "none"},
    }))?;
    let refused =
        api.wait_for("CapstanRestore", "restore", 60, |it| it["status"]["conditions"][0]["reason"] == "Refused")?;
    let said = gitops::verdicts(management, &refused)?;
    ensure!(said == ["Degraded", "Failed"], "they say {said:?} of {refused}");

    api.delete("Cluster", HEALTHY)?;
    api.wait_until_gone("CapstanRestore", "restore", 180)?;
    wait::until("its series to go", 60, || {
        ensure!(prometheus.query(&format!(r#"{{cluster="{HEALTHY}"}}"#))?.is_empty(), "some are left");
        Ok(())
    })
}
