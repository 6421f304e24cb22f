//! The cloud controllers on real nodes: first hosted, and then as `capstan-ccm` inside the same cluster.
#![cfg(test)]

use std::io::{Read, Write};
use std::net::{IpAddr, TcpStream};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use capstan_lab::command::Run;
use capstan_lab::kubectl::{self, Kubectl, items, name, text};
use capstan_lab::scenario::{self, CONTROL_PLANE_LABEL, Cluster, Shape};
use capstan_lab::tools::Profile;
use capstan_lab::{cache, images, progress, release, wait};
use capstan_simulators::hetzner;
use serde_json::{Value, json};

const BOOT_SECONDS: u64 = 900;
const SECONDS: u64 = 300;

/// How to get at a cluster's instances, by provider ID, behind its back.
struct Instances<'a> {
    backend: &'static str,
    credentials: Value,
    exec: &'a dyn Fn(&str) -> Result<Command>,
    delete: &'a dyn Fn(&str) -> Result<()>,
}

#[test]
#[ignore = "needs the lab"]
fn real_nodes_on_podman() -> Result<()> {
    scenario::run("ccm-podman", Shape::new(1, 1), |cluster| {
        let container = |id: &str| id.trim_start_matches("podman:///").to_owned();
        let lab = cluster.lab.clone();
        let podman = lab.podman();
        let instances = Instances {
            backend: "podman",
            credentials: cluster.lab.credentials()?,
            exec: &|id| Ok(podman.exec(&container(id))),
            delete: &|id| podman.command().args(["rm", "--force", "--time=0", &container(id)]).run(),
        };
        let filter = hosted_and_then_inside(cluster, &instances).and_then(|()| cluster.podman_filter())?;
        cluster.delete()?;
        let left = podman.command().args(["ps", "--all", "--format={{.Names}}", &filter]).text()?;
        ensure!(left.trim().is_empty(), "the cluster has gone, and left {left}");
        Ok(())
    })
}

#[test]
#[ignore = "needs the lab"]
fn real_nodes_on_hetzner() -> Result<()> {
    capstan_simulators::scenario::run(
        "ccm-hetzner",
        hetzner::CLOUD,
        "hetzner-routed",
        Shape::new(1, 1),
        |cluster, account| {
            let instances = Instances {
                backend: "hetzner",
                credentials: account.secret("unnamed"),
                exec: &|id| Ok(account.data_plane()?.exec(id)),
                delete: &|id| account.delete_instance(id),
            };
            hosted_and_then_inside(cluster, &instances)
        },
    )
}

/// It leaves two Services with their load balancers, for the cluster's deletion to remove.
fn hosted_and_then_inside(cluster: &mut Cluster, instances: &Instances) -> Result<()> {
    let shape = Shape::new(1, 1);
    // One would replace a lost worker before the test has seen who deletes its Node.
    cluster.remove_health_checks();
    cluster.apply()?;
    cluster.wait_for(shape, BOOT_SECONDS)?;
    let workload = cluster.workload()?.in_namespace("default");
    cluster.require_pod_network()?;
    let address = require_request(&workload, "hosted", "Cluster")?;
    let dead = lose_worker(cluster, instances, "capstan-infrastructure")?;

    progress!("Replacing the hosted controllers with capstan-ccm");
    cluster.edit("capstancluster", &json!({"cloudControllers": {"node": false, "route": false}}))?;
    install(cluster, instances)?;
    cluster.management.command(&["delete", "machine", &dead, "--wait=false"]).run()?;
    let outcome = cluster.wait_for(shape, BOOT_SECONDS).and_then(|()| {
        cluster.require_pod_network()?;
        ensure!(require_request(&workload, "hosted", "Cluster")? == address, "the first Service has a new address");
        require_request(&workload, "inside", "Local")?;
        lose_worker(cluster, instances, "capstan-ccm").map(drop)
    });
    let logs = ["logs", "--namespace=kube-system", "deployment/capstan-ccm", "--tail=40"];
    outcome.with_context(|| format!("capstan-ccm's log:\n{}", cluster_text(cluster, &logs)))
}

fn cluster_text(cluster: &Cluster, arguments: &[&str]) -> String {
    cluster.workload().and_then(|it| it.command(arguments).text()).unwrap_or_else(|error| format!("{error:#}"))
}

/// Requires that a request from outside the cluster reaches a pod, and returns the load balancer's address.
fn require_request(workload: &Kubectl, service: &str, policy: &str) -> Result<IpAddr> {
    let (labels, pod) = (json!({"app": service}), format!("{service}-{:08x}", rand::random::<u32>()));
    let script = "hostname > /tmp/index.html; exec httpd -f -p 0.0.0.0:8080 -h /tmp";
    let container = json!({"name": "server", "image": images::BUSYBOX, "command": ["sh", "-ec", script]});
    let ports = json!([{"port": 80, "targetPort": 8080}]);
    workload.apply(&[
        json!({
            "apiVersion": "v1", "kind": "Pod", "metadata": {"name": pod, "labels": labels},
            "spec": {"containers": [container], "terminationGracePeriodSeconds": 0},
        }),
        json!({
            "apiVersion": "v1", "kind": "Service", "metadata": {"name": service},
            "spec": {"type": "LoadBalancer", "externalTrafficPolicy": policy, "selector": labels, "ports": ports},
        }),
    ])?;
    let address = wait::until("the Service's address", SECONDS, || {
        let service = workload.get("service", service)?;
        text(&service["status"]["loadBalancer"]["ingress"][0]["ip"]).parse().context("it has none")
    });
    let address = address.with_context(|| workload.command(&["events"]).text().unwrap_or_default())?;
    wait::until(&format!("{pod} to answer at {address}"), SECONDS, || {
        let (mut stream, mut page) =
            (TcpStream::connect_timeout(&(address, 80).into(), Duration::from_secs(5))?, String::new());
        stream.set_read_timeout(Some(Duration::from_secs(10)))?;
        stream.write_all(b"GET / HTTP/1.0\r\n\r\n")?;
        stream.read_to_string(&mut page)?;
        ensure!(page.trim_end().ends_with(&pod), "the answer is {page:?}");
        Ok(())
    })?;
    progress!("{pod} answered through {address}");
    Ok(address)
}

/// Deletes the worker's instance, requires that `reporter` deletes its Node, and returns its Machine's name.
fn lose_worker(cluster: &Cluster, instances: &Instances, reporter: &str) -> Result<String> {
    let is_worker = |machine: &Value| machine["metadata"]["labels"][CONTROL_PLANE_LABEL].is_null();
    let machine = cluster.machines()?.into_iter().find(is_worker).context("there is no worker")?;
    let (workload, node) = (cluster.workload()?, text(&machine["status"]["nodeRef"]["name"]));
    let uid = workload.get("node", node)?["metadata"]["uid"].clone();
    (instances.delete)(text(&machine["spec"]["providerID"]))?;
    wait::until(&format!("the Node {node} to go"), SECONDS, || {
        ensure!(workload.list("nodes")?.iter().all(|other| name(other) != node), "it is still there");
        let is_told = |event: &Value| {
            event["reason"] == "DeletingNode"
                && event["involvedObject"]["uid"] == uid
                && event["reportingComponent"] == reporter
        };
        let events = workload.command(&["get", "events", "--all-namespaces", "--output=json"]).json()?;
        ensure!(items(&events["items"]).iter().any(is_told), "{reporter} has not told of deleting it");
        Ok(())
    })?;
    progress!("{reporter} deleted the Node {node}");
    Ok(name(&machine).to_owned())
}

/// Installs a release's manifest as the manual says.
fn install(cluster: &Cluster, instances: &Instances) -> Result<()> {
    let folder = tempfile::tempdir_in(cache::root()?)?;
    let (manifest, image) = release::write_ccm(folder.path(), Profile::Dev, &release::Stamp::default())?;
    let control_plane = cluster.control_plane_machines()?.remove(0);
    let mut import = (instances.exec)(text(&control_plane["spec"]["providerID"]))?;
    import.args(["ctr", "--namespace=k8s.io", "images", "import", "-"]).feed(&std::fs::read(image)?)?;

    let (spec, metadata) = (&cluster.only("capstancluster")?["spec"], json!({"name": "capstan-ccm"}));
    let config =
        serde_yaml::to_string(&json!({"clusterID": spec["clusterID"], instances.backend: spec[instances.backend]}))?;
    let mut objects = kubectl::parse(&std::fs::read_to_string(manifest)?)?;
    let pod_network = &cluster.only("cluster")?["spec"]["clusterNetwork"]["pods"]["cidrBlocks"][0];
    for arguments in
        objects.iter_mut().filter_map(|it| it.pointer_mut("/spec/template/spec/containers/0/args")?.as_array_mut())
    {
        arguments.push(json!(format!("--cluster-cidr={}", text(pod_network))));
    }
    let mut secret = instances.credentials.clone();
    secret["metadata"] = metadata.clone();
    objects.extend([
        secret,
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"config.yaml": config}}),
    ]);
    let system = cluster.workload()?.in_namespace("kube-system");
    system.apply(&objects)?;
    let lease =
        wait::until("capstan-ccm to take the Lease", SECONDS, || system.get("lease", "cloud-controller-manager"));
    lease.map(drop).with_context(|| {
        cluster_text(cluster, &["describe", "pods", "--namespace=kube-system", "--selector=app.kubernetes.io/name"])
    })
}
