//! One cluster's way through every version since the demo's.

use std::os::unix::fs::symlink;

use anyhow::{Context, Result, ensure};
use capstan_lab::command::Run;
use capstan_lab::images::{self, Programs};
use capstan_lab::kubectl::{name, text};
use capstan_lab::scenario::recovery::{has_config_map, restore, take_snapshot, write_config_map};
use capstan_lab::scenario::steps::{CONTROL_PLANE, PATIENCE, create, settle, timed};
use capstan_lab::scenario::store::Store;
use capstan_lab::scenario::writer::Writer;
use capstan_lab::scenario::{self, Cluster, Shape};
use capstan_lab::tools::{self, NEW_KUBERNETES};
use capstan_lab::wait;
use serde_json::{Value, json};

struct Stage {
    programs: Programs,
    shape: Shape,
    /// Its kube-proxy and CoreDNS. The lab has no registry, so nodes of the versions beside it preload them.
    add_ons: Vec<String>,
}

#[test]
#[ignore = "needs the lab"]
fn a_cluster_keeps_its_writes_through_each_minor_version_and_a_restore() -> Result<()> {
    let stages = stages()?;
    let first = stages.first().unwrap();
    let last = stages.last().unwrap();
    scenario::run("versions", first.shape, |cluster| {
        let store = Store::start(&cluster.lab)?;
        store.configure(cluster)?;
        let workers = cluster.objects.iter_mut().rfind(|object| object["kind"] == "CapstanMachineTemplate").unwrap();
        workers["spec"]["template"]["spec"]["podman"]["preloadImages"] = json!(stages[1].add_ons);
        create(cluster, first.shape)?;

        let writer = Writer::start(&cluster.kubeconfig()?)?;
        for (index, stage) in stages.iter().enumerate().skip(1) {
            let version = stage.shape.version;
            timed(&format!("The control plane's upgrade to {version}"), || {
                upgrade_control_plane(cluster, stage, &stages[index - 1])
            })?;
            timed("The worker's", || upgrade_workers(cluster, stage, stages.get(index + 1)))?;
            require_components_of(cluster, stage)?;
            cluster.require_pod_network()?;
        }
        writer.finish()?;

        let kept = config_maps(cluster)?;
        let snapshot = take_snapshot(cluster)?;
        write_config_map(cluster, "late", "x")?;
        restore(cluster, "newest", &snapshot, &json!({}))?;
        settle(cluster, last.shape)?;
        ensure!(!has_config_map(cluster, "late")?, "the snapshot was not restored");
        ensure!(config_maps(cluster)? == kept, "the restored cluster has other ConfigMaps than its snapshot");
        cluster.require_pod_network()
    })
}

fn stages() -> Result<Vec<Stage>> {
    let versions = Vec::from_iter(tools::kubernetes_versions().into_iter().skip_while(|it| *it != NEW_KUBERNETES));
    let mut stages = Vec::new();
    for &version in &versions {
        let programs = Programs::of_the_lab(version)?;
        if versions.last() == Some(&version) {
            build_from_a_users_folder(version)?;
        } else {
            images::node_of(&programs)?;
        }
        let add_ons = images::add_ons(&programs)?;
        stages.push(Stage { programs, shape: Shape { version, ..Shape::new(1, 1) }, add_ons });
    }
    Ok(stages)
}

/// As `hack/node-image --binaries` does.
fn build_from_a_users_folder(version: &str) -> Result<()> {
    let folder = images::work_folder()?;
    let programs = "kube-apiserver kube-controller-manager kube-proxy kube-scheduler kubeadm kubectl kubelet";
    for program in programs.split(' ') {
        symlink(tools::kubernetes(version, program)?, folder.path().join(program))?;
    }
    assert_eq!(images::node_of(&Programs::in_folder(folder.path())?)?, format!("localhost/capstan-node:{version}"));
    Ok(())
}

fn upgrade_control_plane(cluster: &Cluster, stage: &Stage, previous: &Stage) -> Result<()> {
    let version = stage.shape.version;
    let template = machine_template(cluster, &format!("control-plane-{version}"), Some(previous))?;
    let change = json!({
        "version": version,
        "machineTemplate": {"spec": {"infrastructureRef": template}},
        "kubeadmConfigSpec": {"clusterConfiguration": {"dns": {"imageTag": tag(stage, "coredns")?}}},
    });
    cluster.edit(CONTROL_PLANE, &change)?;
    wait::until("the upgrade", PATIENCE, || {
        let status = cluster.only(CONTROL_PLANE)?["status"].take();
        let activity = &status["capstan"]["activity"];
        ensure!(status["version"] == version && activity.is_null(), "it is at {}: {activity}", status["version"]);
        Ok(())
    })
}

fn upgrade_workers(cluster: &Cluster, stage: &Stage, next: Option<&Stage>) -> Result<()> {
    let version = stage.shape.version;
    let template = machine_template(cluster, &format!("workers-{version}"), next)?;
    let spec = json!({"version": version, "infrastructureRef": template});
    cluster.edit("machinedeployment", &json!({"template": {"spec": spec}}))?;
    settle(cluster, stage.shape)
}

/// Makes a template whose machines hold the add-ons of another version too, and returns a reference to it.
fn machine_template(cluster: &Cluster, name: &str, other: Option<&Stage>) -> Result<Value> {
    let podman = other.map_or(json!({}), |other| json!({"preloadImages": other.add_ons}));
    cluster.management.apply(&[json!({
        "apiVersion": "infrastructure.cluster.x-k8s.io/v1beta2", "kind": "CapstanMachineTemplate",
        "metadata": {"name": name}, "spec": {"template": {"spec": {"podman": podman}}},
    })])?;
    Ok(json!({"name": name}))
}

/// Asks the running programs, since an image's tag says only what it was called.
fn require_components_of(cluster: &Cluster, stage: &Stage) -> Result<()> {
    let node = text(&cluster.control_plane_machines()?[0]["status"]["nodeRef"]["name"]).to_owned();
    let require_metric = |address: &str, wanted: &str| {
        let url = format!("http://{address}/metrics");
        let metrics = cluster.lab.podman().exec(&node).args(["curl", "--silent", "--fail", "-m5", &url]).text()?;
        ensure!(metrics.contains(wanted), "{url} lacks {wanted}");
        Ok(())
    };
    let etcd = format!("etcd_server_version{{server_version=\"{}\"", tag(stage, "etcd")?.trim_end_matches("-0"));
    let kube_proxy = format!("git_version=\"{}\"", stage.shape.version);
    let coredns = format!(",version=\"{}\"", tag(stage, "coredns")?.trim_start_matches('v'));
    wait::until("etcd, kube-proxy and CoreDNS to be those that kubeadm names", 180, || {
        require_metric("127.0.0.1:2381", &etcd)?;
        require_metric("127.0.0.1:10249", &kube_proxy)?;
        let pods = cluster.workload()?.in_namespace("kube-system").select("pods", "k8s-app=kube-dns")?;
        ensure!(!pods.is_empty(), "CoreDNS has no pod");
        pods.iter().try_for_each(|pod| require_metric(&format!("{}:9153", text(&pod["status"]["podIP"])), &coredns))
    })?;
    cluster.require_etcd_voters(1)
}

fn tag(stage: &Stage, component: &str) -> Result<String> {
    let image = stage.programs.image_name(component)?;
    Ok(image.rsplit_once(':').context("an image without a tag")?.1.to_owned())
}

fn config_maps(cluster: &Cluster) -> Result<Vec<String>> {
    let maps = cluster.workload()?.in_namespace("default").list("configmaps")?;
    Ok(maps.iter().map(|map| name(map).to_owned()).collect())
}
