//! Every file in `templates`, against the real API server, webhooks and topology controller. No machine boots.

use anyhow::{Context, Result, ensure};
use capstan_lab::command::Run;
use capstan_lab::kubectl::{self, name, text};
use capstan_lab::lab::Lab;
use capstan_lab::scenario::cli::Identity;
use capstan_lab::scenario::{Cluster, Shape};
use capstan_lab::{cache, progress, tools, wait};
use capstan_simulators::{Account, Site, cloudstack, hetzner, outscale, podman, pods, scenario};
use serde_json::{Value, json};

const NAMESPACE: &str = "flavors";

#[test]
#[ignore = "needs the lab"]
fn every_flavor_and_class_is_admitted() -> Result<()> {
    let lab = Lab::current()?;
    scenario::purge(&lab.kubectl()?, NAMESPACE)?;
    lab.kubectl()?.command(&["create", "namespace", NAMESPACE]).run()?;

    let files = cache::files(&tools::repository().join("templates"))?;
    let mut unused: Vec<_> = files.iter().filter_map(|file| file.file_name()?.to_str()).collect();
    let mut failures = Vec::new();
    // Podman's templates do not name their backend, so it takes those that are left.
    for cloud in [hetzner::CLOUD, outscale::CLOUD, cloudstack::CLOUD, pods::CLOUD, podman::CLOUD] {
        let prefix =
            if cloud.name == "podman" { "cluster-template".into() } else { format!("cluster-template-{}", cloud.name) };
        let flavors: Vec<_> = unused.extract_if(.., |file| file.starts_with(&prefix)).collect();
        ensure!(flavors.len() > 1, "{} has only {flavors:?}", cloud.name);
        let account = Account::open(cloud, &Site::in_lab(&lab)?)?;
        for file in flavors {
            progress!("{file}");
            let outcome =
                scenario::generate(&lab, NAMESPACE, &account, file, Shape::new(3, 2)).and_then(|mut cluster| {
                    match cluster.object("Cluster")?["spec"]["topology"]["classRef"]["name"].as_str() {
                        Some(class) => {
                            let class = format!("clusterclass-{class}.yaml");
                            unused.retain(|file| *file != class);
                            check_class(&mut cluster, &class)
                        }
                        None => {
                            admit(&cluster, &cluster.objects).and_then(|()| admit_copies(&cluster, &cluster.objects))
                        }
                    }
                });
            failures.extend(outcome.err().map(|error| format!("{file}: {error:#}")));
        }
    }
    scenario::purge(&lab.kubectl()?, NAMESPACE)?;
    ensure!(failures.is_empty(), "{}", failures.join("\n"));
    ensure!(unused.is_empty(), "no flavor uses {unused:?}");
    Ok(())
}

fn admit(cluster: &Cluster, objects: &[Value]) -> Result<()> {
    cluster.management.send(&["create", "--dry-run=server", "--validate=strict"], objects).map(drop)
}

/// Admits the machines and configs that Cluster API would make from the templates among `objects`.
fn admit_copies(cluster: &Cluster, objects: &[Value]) -> Result<()> {
    let copy = |template: &Value| {
        let kind = text(&template["kind"]).strip_suffix("Template")?;
        matches!(kind, "CapstanMachine" | "CapstanConfig").then(|| {
            let (version, spec) = (&template["apiVersion"], &template["spec"]["template"]["spec"]);
            json!({"apiVersion": version, "kind": kind, "metadata": {"name": name(template)}, "spec": spec})
        })
    };
    let copies: Vec<_> = objects.iter().filter_map(copy).collect();
    ensure!(!copies.is_empty(), "it has no machine template");
    admit(cluster, &copies)
}

/// The namespace has no credentials, so the cluster gets no further than its objects.
fn check_class(cluster: &mut Cluster, file: &str) -> Result<()> {
    let class =
        std::fs::read_to_string(tools::repository().join("templates").join(file)).context("reading its class")?;
    cluster.management.send(&["apply", "--validate=strict"], &kubectl::parse(&class)?)?;
    let store = json!({"bucket": "etcd", "secretName": "store"});
    let window = json!({"schedule": "0 2 * * SAT", "durationSeconds": 3600});
    let variables =
        cluster.object("Cluster")?["spec"]["topology"]["variables"].as_array_mut().context("no variables")?;
    let recipients = [Identity::generate()?.recipient];
    variables.push(json!({"name": "snapshots", "value": {"store": store, "recipients": recipients}}));
    variables.push(json!({"name": "maintenanceWindow", "value": window}));
    let snapshots = json!({"store": store, "recipients": recipients, "schedule": "0 */6 * * *"});
    let care = json!({"etcd": {"snapshots": snapshots}, "maintenanceWindow": window});

    wait::until("the class to be ready for a Cluster", 60, || cluster.apply())?;
    let outcome = wait::until("the topology", 120, || {
        kubectl::require(&cluster.management.get("cluster", &cluster.name)?, "TopologyReconciled")?;
        let own = format!("cluster.x-k8s.io/cluster-name={}", cluster.name);
        let control_plane = cluster.only("capstancontrolplane")?;
        ensure!(control_plane["spec"]["capstan"] == care, "the control plane has {}", control_plane["spec"]["capstan"]);
        ensure!(cluster.management.select("machinehealthchecks", &own)?.len() == 2, "a health check is missing");
        admit_copies(cluster, &cluster.management.select("capstanmachinetemplates,capstanconfigtemplates", &own)?)
    });
    outcome.and(cluster.delete())
}
