//! The operator and `capstan-ccm` as processes, with their shipped roles. One API server is both the management
//! cluster and the workload cluster.

use std::fs;
use std::process::Command;

use anyhow::{Result, ensure};
use base64::prelude::*;
use capstan_cloud::Instance;
use capstan_lab::command::Run;
use capstan_lab::kubectl::{self, text};
use capstan_lab::processes::{Api, Management, Process, Provider, condition};
use capstan_lab::{cmd, tools, wait};
use capstan_simulators::{Account, ClusterSample, Site, hetzner};
use serde_json::{Value, json};

use crate::PATIENCE;
use crate::account::{Infrastructure, POD_NETWORK};
use crate::objects::{events, has_taint, node, readiness, require_event, require_served, service, with};

const LEASE: &str = "cloud-controller-manager";

#[test]
#[ignore = "needs the lab"]
fn the_operator_hands_over_to_capstan_ccm_and_cleans_up() -> Result<()> {
    let management = Management::start("ccm-programs", &[Provider::Core, Provider::Infrastructure])?;
    let (api, site) = (management.api(), Site::in_sandbox(management.sandbox())?);
    let account = Account::open(hetzner::CLOUD, &site)?;
    let before = account.inventory()?;
    let cluster = Infrastructure::create(&account, &site, ClusterSample::Minimal, json!({}))?;
    let workers = cluster.launch(&["w0", "w1"])?;
    host(&management, &account, &cluster)?;
    let switch = |switches: Value| api.patch("CapstanCluster", "one", &json!({"spec": {"cloudControllers": switches}}));
    let served = |name: &str, by: &[Instance]| {
        wait::until(name, PATIENCE, || require_served(api, &account.world()?, name, by)).map(|it| it.address)
    };

    let first = join(api, &workers[0], "10.244.0.0/24", "capstan-infrastructure")?;
    api.create(&service("early"))?;
    let address = served("early", &workers[..1])?;
    switch(json!({"servingCertificates": true}))?;
    require_approvals(&management, &workers[0], &workers[1])?;
    api.create(&with(node("stranger", ""), json!({"metadata": {"labels": {crate::objects::EXCLUDED: ""}}})))?;
    let infrastructure = api.get("CapstanCluster", "one")?;
    wait::until("a warning", PATIENCE, || require_event(api, &infrastructure, &["Warning NodeRefused Node stranger"]))?;

    // The controllers that are left at their default stand down for the Lease.
    switch(json!({"servingCertificates": null, "route": null}))?;
    let program = install(&management, &account, &cluster)?;
    let (mut leader, leaders_name) = (start(&management, &program, "leader")?, holder(api, "")?);
    let standby = start(&management, &program, "standby")?;
    join(api, &workers[1], "10.244.1.0/24", "capstan-ccm")?;
    assert_eq!(served("early", &workers)?, address);
    require_approvals(&management, &workers[1], &workers[0])?;
    assert!(!standby.log()?.contains("became the leader"));

    assert!(leader.terminate()?.success());
    let late = api.create(&service("late"))?;
    holder(api, &leaders_name)?;
    served("late", &workers)?;
    assert_eq!(wait::until("an event", PATIENCE, || reporters(api, &late, "EnsuredLoadBalancer"))?, ["capstan-ccm"]);
    account.delete_instance(&workers[0].provider_id)?;
    api.patch("Node", &format!("{}/status", workers[0].hostname), &json!({"status": readiness(false)}))?;
    api.wait_until_gone("Node", &workers[0].hostname, PATIENCE)?;
    assert_eq!(wait::until("an event", PATIENCE, || reporters(api, &first, "DeletingNode"))?, ["capstan-ccm"]);
    for log in [leader.log()?, standby.log()?] {
        assert!(!log.contains("forbidden"), "{log}");
    }

    // The Cluster is deleted while its hosted controller is making a load balancer, and its API server stays up.
    drop(standby);
    switch(json!({"service": true}))?;
    let last = api.create(&service("last"))?;
    wait::until("an event", PATIENCE, || reporters(api, &last, "EnsuringLoadBalancer"))?;
    api.delete("Cluster", "one")?;
    api.wait_until_gone("Cluster", "one", PATIENCE)?;
    assert_eq!(account.inventory()?, before);
    Ok(())
}

#[test]
#[ignore = "needs the lab"]
fn an_externally_managed_cluster_takes_its_services_load_balancers_with_it() -> Result<()> {
    let management = Management::start("ccm-external", &[Provider::Core, Provider::Infrastructure])?;
    let (api, site) = (management.api(), Site::in_sandbox(management.sandbox())?);
    let account = Account::open(hetzner::CLOUD, &site)?;
    let cluster = Infrastructure::create(&account, &site, ClusterSample::Minimal, json!({}))?;
    let workers = cluster.launch(&["w0"])?;
    let managers_own = account.inventory()?;
    create_objects(&management, &account, &cluster, &json!({"cluster.x-k8s.io/managed-by": "test"}))?;
    join(api, &workers[0], "10.244.0.0/24", "capstan-infrastructure")?;
    api.create(&service("web"))?;
    wait::until("the load balancer", PATIENCE, || require_served(api, &account.world()?, "web", &workers))?;
    assert!(api.get("CapstanCluster", "one")?["status"].is_null());

    api.delete("Secret", "credentials")?;
    api.delete("Cluster", "one")?;
    api.wait_until_gone("Cluster", "one", PATIENCE)?;
    assert_eq!(account.inventory()?, managers_own);
    api.wait_until_gone("Secret", "credentials", PATIENCE)
}

/// Has the operator take over the cluster's resources, as after a move.
fn host(management: &Management, account: &Account, cluster: &Infrastructure) -> Result<()> {
    create_objects(management, account, cluster, &json!({}))?;
    let is_ready = |object: &Value| condition(object, "Ready")["status"] == "True";
    management.api().wait_for("CapstanCluster", "one", PATIENCE, is_ready).map(drop)
}

fn create_objects(
    management: &Management,
    account: &Account,
    cluster: &Infrastructure,
    annotations: &Value,
) -> Result<()> {
    let (api, group) = (management.api(), "infrastructure.cluster.x-k8s.io");
    let spec = with(cluster.spec.clone(), json!({"identityRef": {"name": "credentials"}}));
    let network = json!({"pods": {"cidrBlocks": [POD_NETWORK]}});
    let reference = json!({"apiGroup": group, "kind": "CapstanCluster", "name": "one"});
    for object in [
        account.secret("credentials"),
        management.lent_kubeconfig("one"),
        json!({
            "apiVersion": format!("{group}/v1beta2"), "kind": "CapstanCluster",
            "metadata": {"name": "one", "annotations": annotations}, "spec": spec,
        }),
        json!({
            "apiVersion": "cluster.x-k8s.io/v1beta2", "kind": "Cluster", "metadata": {"name": "one"},
            "spec": {"clusterNetwork": network, "infrastructureRef": reference},
        }),
    ] {
        api.create(&object)?;
    }
    Ok(())
}

/// Registers a Node, and requires that `reporter` alone initializes it.
fn join(api: &Api, instance: &Instance, range: &str, reporter: &str) -> Result<Value> {
    api.create(&with(node(&instance.hostname, ""), json!({"spec": {"podCIDRs": [range]}})))?;
    let is_routed = |node: &Value| condition(node, "NetworkUnavailable")["status"] == "False";
    let is_served = |node: &Value| is_routed(node) && !has_taint(node, crate::objects::UNINITIALIZED);
    let node = api.wait_for("Node", &instance.hostname, PATIENCE, is_served)?;
    assert_eq!(node["spec"]["providerID"], instance.provider_id);
    assert_eq!(wait::until("an event", PATIENCE, || reporters(api, &node, "Synced"))?, [reporter]);
    Ok(node)
}

fn reporters(api: &Api, object: &Value, reason: &str) -> Result<Vec<String>> {
    let events = events(api, object)?.into_iter().filter(|event| event["reason"] == reason);
    let reporters = Vec::from_iter(events.map(|event| text(&event["reportingComponent"]).to_owned()));
    ensure!(!reporters.is_empty(), "none has the reason {reason}");
    Ok(reporters)
}

/// A kubelet asks for its own address, and for another instance's.
fn require_approvals(management: &Management, own: &Instance, other: &Instance) -> Result<()> {
    let ask = |suffix: &str, instance: &Instance| {
        let user = format!("system:node:{}", own.hostname);
        let mut openssl = cmd!("openssl", "req", "-new", "-newkey", "ed25519", "-nodes", "-keyout");
        openssl.arg(management.folder().join("kubelet.key")).args(["-subj", &format!("/O=system:nodes/CN={user}")]);
        let names = format!("subjectAltName=DNS:{},IP:{}", own.hostname, instance.internal_ip.unwrap());
        let request = json!({
            "apiVersion": "certificates.k8s.io/v1", "kind": "CertificateSigningRequest",
            "metadata": {"name": format!("{}-{suffix}", own.hostname)},
            "spec": {
                "request": BASE64_STANDARD.encode(openssl.args(["-addext", &names]).text()?),
                "signerName": "kubernetes.io/kubelet-serving",
                "usages": ["digital signature", "server auth"],
            },
        });
        // The second group stands in for the node authorizer, which this API server lacks.
        let create = ["create", "-f-", "-ojson", "--as", &user, "--as-group=system:nodes", "--as-group=system:masters"];
        anyhow::Ok(serde_json::from_str::<Value>(&management.kubectl(&create, &request.to_string())?)?)
    };
    let (api, good, bad) = (management.api(), ask("good", own)?, ask("bad", other)?);
    let approval = |request: &Value| {
        let path = format!("/apis/certificates.k8s.io/v1/certificatesigningrequests/{}", kubectl::name(request));
        kubectl::require(&api.request("GET", &path, None)?.ok()?, "Approved")
    };
    wait::until("the approval", PATIENCE, || approval(&good))?;
    let refusal = ["Warning ServingCertificateRefused", "is not the instance's address"];
    wait::until("the refusal", PATIENCE, || require_event(api, &bad, &refusal))?;
    ensure!(approval(&bad).is_err(), "another instance's address was approved");
    Ok(())
}

/// Creates the shipped roles, and returns a command that runs as the shipped account.
fn install(management: &Management, account: &Account, cluster: &Infrastructure) -> Result<Command> {
    let manifest = cmd!(tools::kustomize()?, "build", tools::repository().join("deploy/ccm")).text()?;
    let (api, folder) = (management.api().in_namespace("kube-system"), management.folder());
    api.create_yaml(&manifest)?;
    let role = "capstan-ccm-serving-certificates";
    let binding =
        ["create", "clusterrolebinding", role, "--clusterrole", role, "--serviceaccount=kube-system:capstan-ccm"];
    management.kubectl(&binding, "")?;

    let issued =
        api.request("POST", "/api/v1/namespaces/kube-system/serviceaccounts/capstan-ccm/token", Some(&json!({})))?;
    let mut kubeconfig: Value = serde_json::from_slice(&fs::read(management.kubeconfig())?)?;
    kubeconfig["users"][0]["user"]["token"] = issued.ok()?["status"]["token"].take();
    fs::write(folder.join("ccm.kubeconfig"), kubeconfig.to_string())?;
    fs::write(
        folder.join("ccm.yaml"),
        json!({"clusterID": cluster.id, "hetzner": cluster.spec["hetzner"]}).to_string(),
    )?;
    fs::create_dir(folder.join("credentials"))?;
    account.credentials().iter().try_for_each(|(key, value)| fs::write(folder.join("credentials").join(key), value))?;

    let mut command = cmd!(tools::workspace_binary("capstan-ccm")?, "--kubeconfig=ccm.kubeconfig", "--config=ccm.yaml");
    command.args([
        "--credentials-dir=credentials",
        "--controllers=*,serving-certificates",
        "--cluster-cidr",
        POD_NETWORK,
    ]);
    Ok(command)
}

fn start(management: &Management, program: &Command, name: &str) -> Result<Process> {
    let sandbox = management.sandbox();
    let mut command = Command::new(program.get_program());
    command.args(program.get_args());
    command.args(["health", "metrics"].map(|page| format!("--{page}-addr=127.0.0.1:{}", sandbox.port())));
    let mut process = sandbox.spawn(name, &command)?;
    wait::until("capstan-ccm to start", PATIENCE, || {
        process.require_running()?;
        ensure!(process.log()?.contains("waiting to become the leader"), "it has not");
        Ok(())
    })?;
    Ok(process)
}

/// Waits for the Lease to have a holder other than `former`.
fn holder(api: &Api, former: &str) -> Result<String> {
    let name = |lease: &Value| text(&lease["spec"]["holderIdentity"]).to_owned();
    let is_taken = |lease: &Value| !["", former].contains(&name(lease).as_str());
    Ok(name(&api.in_namespace("kube-system").wait_for("Lease", LEASE, PATIENCE, is_taken)?))
}
