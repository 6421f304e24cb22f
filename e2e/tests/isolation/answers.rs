//! What a workload cluster's administrator can make it say.

use anyhow::Result;
use capstan_lab::kubectl::text;
use capstan_lab::processes::{Api, Conduct, Front, Provider, Tenant, condition};
use capstan_pki::{KeyAlgorithm, generate_ca};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::fleet::{Fleet, add_control_plane, wait_for_event, wait_for_words};
use crate::{PATIENCE, aliases};

const REFUSED: &str = "WorkloadClusterRefused";

/// Sets all three operators on clusters that behave so, and waits for these words in the status of each.
fn require_named(fleet: &mut Fleet, name: &str, front: &Front, words: &str) -> Result<[Tenant; 2]> {
    let (hosted, _account) = fleet.hosted(&format!("{name}-hosted"), Some(front))?;
    let controlled = Tenant::new(&fleet.management, name, Some(front))?;
    add_control_plane(&controlled, json!({}))?;
    controlled.set_status("Cluster", name, json!({"initialization": {"controlPlaneInitialized": true}}))?;
    hosted.add_workers(40)?;
    wait_for_words(&controlled.api, "CapstanControlPlane", name, words)?;
    wait_for_words(&hosted.api, "CapstanCluster", hosted.name(), words)?;
    fleet.require_unharmed()?;
    Ok([hosted, controlled])
}

#[test]
#[ignore = "needs the lab"]
fn an_endless_or_hollow_list_is_refused() -> Result<()> {
    let mut fleet = Fleet::start()?;
    for (name, conduct, limit) in [
        ("endless", Conduct::EndlessList, "an answer exceeds the limit of 16 MiB"),
        ("hollow", Conduct::HollowList, "an answer exceeds the limit of 200000 values"),
    ] {
        let front = Front::start(&fleet.management, conduct)?;
        let [hosted, _] = require_named(&mut fleet, name, &front, limit)?;
        wait_for_words(&hosted.api, "CapstanConfig", "many-0", limit)?;
        front.turn(Conduct::Silent);
    }
    fleet.require_unharmed()
}

#[test]
#[ignore = "needs the lab"]
fn endless_pages_watch_lines_and_refusals_are_cut_short() -> Result<()> {
    let mut fleet = Fleet::start()?;
    for (name, conduct, limit) in [
        ("pages", Conduct::EndlessPages, "objects exceed the limit of 64 MiB"),
        ("line", Conduct::EndlessWatchLine, "an answer exceeds the limit of 16 MiB"),
    ] {
        let front = Front::start(&fleet.management, conduct)?;
        require_named(&mut fleet, name, &front, limit)?;
        front.turn(Conduct::Silent);
    }
    let front = Front::start(&fleet.management, Conduct::EndlessRefusal)?;
    let tenant = Tenant::running(&fleet.management, "refusing", Some(&front))?;
    tenant.add_worker("worker", json!({}))?;
    assert!(tenant.wait_for("worker", "RequestFailed")?.ends_with("the server answered 502 Bad Gateway"));
    fleet.require_unharmed()
}

#[test]
#[ignore = "needs the lab"]
fn a_dripping_list_is_given_up_and_the_cluster_is_seen_again() -> Result<()> {
    const LIMIT: &str = "an answer exceeds the limit of 20 s";
    let mut fleet = Fleet::start()?;
    let front = Front::start(&fleet.management, Conduct::DrippingList)?;
    let [hosted, controlled] = require_named(&mut fleet, "dripping", &front, LIMIT)?;
    wait_for_words(&hosted.api, "CapstanConfig", "many-0", LIMIT)?;

    front.turn(Conduct::Honest);
    hosted.wait_for("many-0", "Ready")?;
    hosted.api.wait_for("CapstanCluster", hosted.name(), PATIENCE, |it| condition(it, REFUSED).is_null())?;
    controlled.api.wait_for("CapstanControlPlane", "dripping", PATIENCE, |it| !it.to_string().contains(LIMIT))?;
    fleet.require_unharmed()
}

#[test]
#[ignore = "needs the lab"]
fn large_services_are_not_kept_and_an_unreadable_one_keeps_its_balancer() -> Result<()> {
    let mut fleet = Fleet::start()?;
    let workload = fleet.management.namespace("workload")?;
    let service = |name: &str, annotation: &str, spec: Value| {
        let metadata = json!({"name": name, "annotations": {"padding": annotation}});
        workload.create(&json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec}))
    };
    for number in 0..1000 {
        service(&format!("large-{number}"), &"x".repeat(250_000), json!({"clusterIP": "None"}))?;
    }
    service("public", "", json!({"type": "LoadBalancer", "ports": [{"port": 80}]}))?;
    let (tenant, account) = fleet.hosted("culprit", None)?;
    workload.wait_for("Service", "public", PATIENCE, |it| it["status"]["loadBalancer"]["ingress"].is_array())?;
    fleet.require_unharmed()?;

    for number in 0..1000 {
        workload.delete("Service", &format!("large-{number}"))?;
    }
    let resources = account.inventory()?;
    let time = "9999-12-31T23:59:59Z";
    let odd = json!({"type": "Odd", "status": "True", "reason": "Odd", "message": "", "lastTransitionTime": time});
    workload.patch("Service", "public/status", &json!({"status": {"conditions": [odd]}}))?;
    fleet.restart_with(Provider::Infrastructure, &[])?;
    fleet.wait_for_log(Provider::Infrastructure, "Service workload/public cannot be read")?;
    wait_for_words(&tenant.api, "CapstanCluster", "culprit", "Service workload/public cannot be read")?;
    wait_for_event(&workload, "Unreadable")?;
    fleet.require_unharmed()?;
    assert_eq!(account.inventory()?, resources);
    Ok(())
}

#[test]
#[ignore = "needs the lab"]
fn aliases_in_kubeadm_config_stop_only_their_own_cluster() -> Result<()> {
    let mut fleet = Fleet::start()?;
    let tenant = Tenant::new(&fleet.management, "culprit", None)?;
    let pair = generate_ca("etcd", KeyAlgorithm::EcdsaP256, 1, Timestamp::now())?;
    for name in ["culprit-etcd", "culprit-apiserver-etcd-client"] {
        tenant.put_secret(name, json!({"tls.crt": pair.cert, "tls.key": pair.key}))?;
    }
    let etcd = json!({"endpoints": ["https://127.0.0.1:1"], "caFile": "/ca", "certFile": "/cert", "keyFile": "/key"});
    let spec = json!({"replicas": 2, "kubeadmConfigSpec": {"clusterConfiguration": {"etcd": {"external": etcd}}}});
    let machine = add_control_plane(&tenant, spec)?;

    let system = fleet.management.api().in_namespace("kube-system");
    let data = json!({"ClusterConfiguration": aliases()});
    system.create(
        &json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "kubeadm-config"}, "data": data}),
    )?;
    add_control_plane_node(&system, "first")?;
    tenant.set_status("Machine", text(&machine["metadata"]["name"]), json!({"nodeRef": {"name": "first"}}))?;
    wait_for_words(
        &tenant.api,
        "CapstanControlPlane",
        "culprit",
        "kubeadm-config holds no valid ClusterConfiguration",
    )?;
    wait_for_words(&tenant.api, "CapstanControlPlane", "culprit", "exceeds the budget of 4 MiB")?;
    fleet.require_unharmed()
}

fn add_control_plane_node(system: &Api, node: &str) -> Result<()> {
    let role = "node-role.kubernetes.io/control-plane";
    let ready = json!([{"type": "Ready", "status": "True"}]);
    system.create(&json!({
        "apiVersion": "v1", "kind": "Node", "metadata": {"name": node, "labels": {role: ""}},
        "spec": {"taints": [{"key": role, "effect": "NoSchedule"}]}, "status": {"conditions": ready},
    }))?;
    for component in ["kube-apiserver", "kube-controller-manager", "kube-scheduler"] {
        let name = format!("{component}-{node}");
        let mirror = json!({"kubernetes.io/config.mirror": "any"});
        system.create(&json!({
            "apiVersion": "v1", "kind": "Pod",
            "metadata": {"name": name, "labels": {"tier": "control-plane"}, "annotations": mirror},
            "spec": {"nodeName": node, "containers": [{"name": component, "image": "unused"}]},
        }))?;
        system.patch(
            "Pod",
            &format!("{name}/status"),
            &json!({"status": {"phase": "Running", "conditions": ready}}),
        )?;
    }
    Ok(())
}

#[test]
#[ignore = "needs the lab"]
fn a_kubeconfig_as_people_save_it_works_and_a_broken_one_is_not_quoted() -> Result<()> {
    let mut fleet = Fleet::start()?;
    let saved = text(&fleet.management.lent_kubeconfig("any")["stringData"]["value"]).to_owned();
    let saved: Value = serde_yaml::from_str(&saved)?;
    let tenant_with = |name: &str, kubeconfig: String| {
        let tenant = Tenant::running(&fleet.management, name, None)?;
        tenant.api.patch("Secret", &format!("{name}-kubeconfig"), &json!({"stringData": {"value": kubeconfig}}))?;
        tenant.add_worker("worker", json!({}))?;
        anyhow::Ok(tenant)
    };

    let mut kubeconfig = saved.clone();
    kubeconfig["users"][0]["user"]["token"] = format!("{}\n", text(&saved["users"][0]["user"]["token"])).into();
    let from_windows = format!("\u{feff}{}", serde_yaml::to_string(&kubeconfig)?.replace('\n', "\r\n"));
    tenant_with("newline", from_windows)?.wait_for("worker", "Ready")?;

    let mut kubeconfig = saved.clone();
    kubeconfig["clusters"][0]["cluster"]["proxy-url"] = "http://user:MARKED@127.0.0.1:1".into();
    let proxied = tenant_with("proxied", kubeconfig.to_string())?;
    let bomb = tenant_with("bomb", format!("{}{}", serde_yaml::to_string(&saved)?, aliases()))?;
    assert!(bomb.wait_for("worker", "RequestFailed")?.contains("exceeds the budget"));
    let told = proxied.wait_for("worker", "RequestFailed")?;
    assert!(told.contains("through the proxy: Connection refused"), "{told}");
    let event = wait_for_event(&proxied.api, "ReconcileFailed")?;
    assert!(!format!("{told} {event} {}", fleet.operator(Provider::Bootstrap).log()?).contains("MARKED"));
    fleet.require_unharmed()
}
