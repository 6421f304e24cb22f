//! A real cluster of pods from the shipped template, hosted by the lab's management cluster as the manual says.

use std::fs::File;
use std::panic::{AssertUnwindSafe, catch_unwind};

use anyhow::{Context, Result, anyhow, ensure};
use capstan_lab::command::{Run, tail};
use capstan_lab::kubectl::{self, Kubectl, name, text};
use capstan_lab::lab::{Lab, MANAGEMENT_NODE};
use capstan_lab::scenario::{self, Cluster, KEEP_VARIABLE, Shape};
use capstan_lab::{images, progress, tools, wait};
use capstan_simulators::pods;
use capstan_simulators::scenario::{overlay, purge};
use serde_json::{Value, json};

const NAME: &str = "nodes-pods";
const HOST_NAMESPACE: &str = "nodes-pods-machines";
const SECONDS: u64 = 600;
const SERVICE_UID: &str = "capstan.cluster.x-k8s.io/service-uid";

#[test]
#[ignore = "needs the lab"]
fn a_cluster_of_pods_scales_and_deletes_to_nothing() -> Result<()> {
    let lab = Lab::current()?;
    let management = lab.kubectl()?;
    let host = management.in_namespace(HOST_NAMESPACE);
    let clean_up = || purge(&management, NAME).and(purge(&management, HOST_NAMESPACE));
    clean_up()?;
    set_up_host(&lab)?;
    let mut cluster = Cluster::generate_with(&lab, NAME, NAME, Shape::new(1, 0), |clusterctl| {
        clusterctl.arg("--from").arg(tools::repository().join("templates/cluster-template-pods.yaml"));
        // The host is one small node.
        clusterctl.envs([("NODE_CPU", "300m"), ("NODE_MEMORY", "512Mi")]);
    })?;
    // Only from inside the host can a ClusterIP be reached, so the lab sends the host's Service range to its node.
    let node = text(&management.get("node", MANAGEMENT_NODE)?["status"]["addresses"][0]["address"]).to_owned();
    let range = text(&management.get("servicecidr", "kubernetes")?["spec"]["cidrs"][0]).to_owned();
    lab.network().command("ip").args(["route", "replace", &range, "via", &node]).run()?;

    let outcome = catch_unwind(AssertUnwindSafe(|| live_and_die(&mut cluster, &host)));
    let outcome = outcome.unwrap_or_else(|_| Err(anyhow!("the scenario panicked")));
    if let Err(error) = &outcome {
        progress!("Scenario {NAME} failed: {error:#}\n{}{}", scenario::dump(&cluster), consoles(&host));
        if std::env::var_os(KEEP_VARIABLE).is_some() {
            return outcome;
        }
    }
    lab.network().command("ip").args(["route", "delete", &range]).run()?;
    outcome.and(clean_up())
}

fn set_up_host(lab: &Lab) -> Result<()> {
    let (management, work) = (lab.kubectl()?, images::work_folder()?);
    let image = images::node(tools::NEW_KUBERNETES)?;
    let ctr = |arguments: &[&str]| {
        let mut ctr = lab.podman().exec(MANAGEMENT_NODE);
        ctr.args(["ctr", "--namespace=k8s.io", "images"]).args(arguments);
        ctr
    };
    if !ctr(&["list", "--quiet"]).text()?.contains(&image) {
        let archive = work.path().join("node.tar");
        images::save(&image, &archive)?;
        ensure!(ctr(&["import", "-"]).stdin(File::open(archive)?).status()?.success(), "the image was not imported");
    }
    management.apply(&pods::access(HOST_NAMESPACE)?)?;
    lab.command("sh").args(["-ec", &pods::documented("sh", HOST_NAMESPACE)?]).current_dir(&work).run()?;
    management.command(&["create", "namespace", NAME]).run()?;
    let create = ["create", "secret", "generic", "pods-credentials", "--from-file=kubeconfig=host.kubeconfig"];
    management.in_namespace(NAME).command(&create).current_dir(&work).run()
}

fn live_and_die(cluster: &mut Cluster, host: &Kubectl) -> Result<()> {
    cluster.apply()?;
    scale(cluster, host, 0)?;
    scale(cluster, host, 1)?;
    for machine in cluster.management.list("capstanmachines")? {
        ensure!(machine["metadata"]["annotations"]["capstan.cluster.x-k8s.io/bootstrapped"] == "true", "{machine}");
    }
    cluster.require_boot_log()?;
    cluster.with_pod_network(|_| serve_through_the_host(cluster, host))?;
    scale(cluster, host, 0)?;
    cluster.delete()?;
    let left = host.command(&["get", "pods,services,secrets,persistentvolumeclaims", "--output=name"]).text()?;
    ensure!(left.trim().is_empty(), "the cluster has gone, and left {left}");
    Ok(())
}

/// Waits until the cluster, and the host, have one control-plane machine and this many workers.
fn scale(cluster: &Cluster, host: &Kubectl, workers: usize) -> Result<()> {
    let shape = Shape::new(1, workers);
    cluster.edit("machinedeployment", &json!({"replicas": workers}))?;
    overlay::install(cluster, shape.machines(), SECONDS, |node| host.command(&["exec", "--stdin", name(node), "--"]))?;
    cluster.wait_for(shape, SECONDS)?;
    let ids = |objects: Vec<Value>, id: fn(&Value) -> String| Vec::from_iter(objects.iter().map(id));
    let pods = ids(host.list("pods")?, |pod| format!("pods:///{HOST_NAMESPACE}/{}", name(pod)));
    let nodes = ids(cluster.workload()?.list("nodes")?, |node| text(&node["spec"]["providerID"]).to_owned());
    ensure!(pods == nodes, "the host has {pods:?}, and the Nodes are {nodes:?}");
    Ok(())
}

/// The Service is left for the cluster's deletion to clean up after.
fn serve_through_the_host(cluster: &Cluster, host: &Kubectl) -> Result<()> {
    let workload = cluster.workload()?.in_namespace("default");
    let spec = json!({
        "type": "LoadBalancer",
        "externalTrafficPolicy": "Local",
        "selector": {"app": "server"},
        "ports": [{"port": 80, "targetPort": 8080}],
    });
    workload.apply(&[json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "outside"}, "spec": spec})])?;
    wait::until("a request through the host's Service to reach a pod", 180, || {
        let service = workload.get("service", "outside")?;
        let address = service["status"]["loadBalancer"]["ingress"][0]["ip"].as_str().context("it has no address")?;
        ensure!(
            host.select("services", SERVICE_UID)?.iter().any(|it| it["spec"]["clusterIP"] == address),
            "not the host's"
        );
        let mut curl = cluster.lab.podman().exec(MANAGEMENT_NODE);
        curl.args(["curl", "--silent", "--fail", "--max-time", "5", &format!("http://{address}/cgi-bin/caller")]).run()
    })
}

fn consoles(host: &Kubectl) -> String {
    let console = |pod: &Value| {
        let log = host.command(&["logs", name(pod)]).text().unwrap_or_default();
        format!("----- {} {:?}\n{}\n", name(pod), kubectl::conditions(pod), tail(&log, 25))
    };
    host.list("pods").unwrap_or_default().iter().map(console).collect()
}
