//! A real cluster is created and deleted while each operator is killed after each of its writes.
//!
//! That covers writes to the management cluster and to Podman. Writes to the workload cluster are not intercepted.

mod saboteur;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Result, ensure};
use capstan_lab::command::Run;
use capstan_lab::podman::Podman;
use capstan_lab::processes::{Api, Management, Provider, Sandbox, condition, parse_yaml};
use capstan_lab::proxy::Proxy;
use capstan_lab::{progress, tools, wait};
use serde_json::Value;

use self::saboteur::Saboteur;
use crate::podman::Host;

const CLUSTER: &str = "crashes";
const CONTROL_PLANES: usize = 3;
const MACHINES: usize = CONTROL_PLANES + 1;

#[test]
#[ignore = "needs the lab"]
fn a_cluster_comes_and_goes_though_every_write_is_the_last() -> Result<()> {
    let host = Host::start(CLUSTER)?;
    // Other replicas answer the webhooks, so that a crash fails nobody else's write.
    let management = Management::webhooks_only(Sandbox::inside(&host.namespace)?)?;
    let saboteurs = Provider::CAPSTAN.iter().map(|provider| Saboteur::start(&management, *provider));
    let saboteurs = saboteurs.collect::<Result<Vec<_>>>()?;
    let infrastructure = saboteurs.iter().find(|saboteur| saboteur.provider == Provider::Infrastructure).unwrap();
    let proxy = Proxy::start(&host.namespace, &infrastructure.intercept(&management, &host.podman.socket())?)?;

    let api = management.api();
    api.create(&proxy.credentials("podman-credentials"))?;
    let mut objects = parse_yaml(&template(&management)?)?;
    // Core waits half a minute for a reference that it does not find at once.
    objects.sort_by_key(|object| (object["kind"] == "MachineDeployment", object["kind"] == "Cluster"));
    objects.iter().try_for_each(|object| api.create(object).map(drop))?;

    while_crashing(&management, &saboteurs, 900, || is_available(api))?;
    let workload = management.connect(&api.secret(&format!("{CLUSTER}-kubeconfig"), "value")?)?;
    assert_eq!(workload.list("Node")?.len(), MACHINES);
    assert_one_of_each(&management, &host.podman, infrastructure)?;
    assert_one_init_and_one_ca(api, &host.podman)?;

    api.delete("Cluster", CLUSTER)?;
    while_crashing(&management, &saboteurs, 600, || is_gone(api))?;
    for kind in ["container", "network", "volume"] {
        assert_eq!(host.podman.names(kind)?, [""; 0], "{kind}s are left");
    }
    assert_eq!(api.get("Secret", "podman-credentials")?["metadata"]["finalizers"], Value::Null);

    for saboteur in &saboteurs {
        let (name, writes) = (saboteur.provider.name(), saboteur.writes());
        let crashes = writes.iter().filter(|write| write.was_fatal).count();
        progress!("{name} was killed {crashes} times, in {} writes", writes.len());
        assert!(crashes >= MACHINES, "{name} wrote around the proxy");
        let refused: Vec<_> = management.requests(saboteur.provider)?.into_iter().filter(|r| r.status == 403).collect();
        assert_eq!(refused, [], "{name} lacks a right");
    }
    Ok(())
}

fn template(management: &Management) -> Result<String> {
    let variables = [
        ("CLUSTER_NAME", CLUSTER),
        ("KUBERNETES_VERSION", tools::NEW_KUBERNETES),
        ("CONTROL_PLANE_MACHINE_COUNT", &CONTROL_PLANES.to_string()),
        ("WORKER_MACHINE_COUNT", &(MACHINES - CONTROL_PLANES).to_string()),
    ];
    management.sandbox().within(|| capstan_lab::shipped::generate("cluster-template.yaml", variables))
}

/// Restarts the operators as a kubelet would, without its back-off, until `check` passes.
fn while_crashing(
    management: &Management,
    saboteurs: &[Arc<Saboteur>],
    seconds: u64,
    check: impl Fn() -> Result<()>,
) -> Result<()> {
    let done = AtomicBool::new(false);
    let outcome = std::thread::scope(|scope| {
        let kubelet = scope.spawn(|| {
            while !done.load(Ordering::Relaxed) {
                saboteurs.iter().try_for_each(|saboteur| saboteur.revive(management))?;
                std::thread::sleep(Duration::from_millis(20));
            }
            anyhow::Ok(())
        });
        let waited = wait::until("the cluster", seconds, || if kubelet.is_finished() { Ok(()) } else { check() });
        done.store(true, Ordering::Relaxed);
        kubelet.join().unwrap().and(waited)
    });
    saboteurs.iter().for_each(|saboteur| saboteur.kill());
    outcome
}

fn is_available(api: &Api) -> Result<()> {
    let cluster = api.get("Cluster", CLUSTER)?;
    let (status, available) = (&cluster["status"], condition(&cluster, "Available"));
    let ready = [&status["controlPlane"], &status["workers"]].map(|group| group["readyReplicas"].as_u64().unwrap_or(0));
    ensure!(available["status"] == "True" && ready.iter().sum::<u64>() == MACHINES as u64, "its status is {status:#}");
    Ok(())
}

fn is_gone(api: &Api) -> Result<()> {
    for kind in ["Cluster", "CapstanCluster", "CapstanControlPlane", "Machine", "CapstanMachine", "CapstanConfig"] {
        ensure!(api.list(kind)?.is_empty(), "these are left: {:#?}", api.list(kind)?);
    }
    let mut left = api.list("Secret")?;
    left.extend(api.list("ConfigMap")?);
    let names: Vec<_> = left.iter().map(|object| &object["metadata"]["name"]).collect();
    ensure!(names == ["podman-credentials"], "these Secrets and ConfigMaps are left: {names:?}");
    Ok(())
}

/// Counts what was ever made as well as what is there, since an extra one might have been cleared away.
fn assert_one_of_each(management: &Management, podman: &Podman, infrastructure: &Saboteur) -> Result<()> {
    let mut created = management.requests(Provider::ControlPlane)?;
    created.extend(management.requests(Provider::Bootstrap)?);
    created.retain(|request| request.status == 201);
    let names = |resource: &str| -> Vec<_> {
        created.iter().filter(|request| request.resource == resource).map(|request| &request.name).collect()
    };
    for kind in ["Machine", "CapstanMachine", "CapstanConfig"] {
        assert_eq!(management.api().list(kind)?.len(), MACHINES, "{kind}");
        let made = names(&format!("{}s", kind.to_lowercase()));
        assert_eq!(made.len(), CONTROL_PLANES, "{kind}: {made:?}");
    }
    // Four key pairs, the kubeconfig, and each machine's bootstrap data.
    let secrets = names("secrets");
    assert_eq!((secrets.len(), BTreeSet::from_iter(&secrets).len()), (5 + MACHINES, 5 + MACHINES), "{secrets:?}");

    // The load balancer is a container too.
    for (kind, count) in [("container", MACHINES + 1), ("network", 1)] {
        assert_eq!(podman.names(kind)?.len(), count, "{kind}s");
        let mut made = infrastructure.writes();
        made.retain(|write| write.request.contains(&format!("/{kind}s/create")));
        assert_eq!(made.len(), count, "{made:?}");
    }
    Ok(())
}

fn assert_one_init_and_one_ca(api: &Api, podman: &Podman) -> Result<()> {
    let ca = api.secret(&format!("{CLUSTER}-ca"), "tls.crt")?;
    let mut inits = 0;
    for machine in api.list("Machine")? {
        let container = machine["status"]["nodeRef"]["name"].as_str().unwrap();
        let read = |path: &str| podman.exec(container).args(["cat", path]).text();
        assert_eq!(read("/etc/kubernetes/pki/ca.crt")?.trim(), ca.trim(), "{container}");
        inits += read("/var/log/cloud-init-output.log")?.matches("[init] Using Kubernetes version").count();
    }
    assert_eq!(inits, 1);
    Ok(())
}
