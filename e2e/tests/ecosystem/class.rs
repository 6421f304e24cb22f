//! The shipped ClusterClass under the real topology controller. Its Clusters get no credentials, so no node boots.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use capstan_lab::command::Run;
use capstan_lab::kubectl::{self, Kubectl, items, name, text};
use capstan_lab::lab::Lab;
use capstan_lab::scenario::Cluster;
use capstan_lab::tools::{self, NEW_KUBERNETES};
use capstan_lab::wait;
use serde_json::{Value, json};

const CLASS: &str = include_str!("../../../templates/clusterclass-podman-v2.yaml");
const DRY_RUN: &str = "topology.cluster.x-k8s.io/dry-run";

/// Runs `test` in a namespace that holds the class, and removes it.
fn with_class(namespace: &str, test: impl FnOnce(&Lab, &Kubectl) -> Result<()>) -> Result<()> {
    let lab = Lab::current()?;
    let kubectl = lab.kubectl()?.in_namespace(namespace);
    kubectl.command(&["create", "namespace", namespace]).run()?;
    let outcome = kubectl.apply(&kubectl::parse(CLASS)?).and_then(|()| test(&lab, &kubectl));
    let removal = Cluster::existing(&lab, namespace, namespace)?.delete();
    outcome.and(removal).and(kubectl.command(&["delete", "namespace", namespace, "--wait=false"]).run())
}

#[test]
#[ignore = "needs the lab"]
fn an_immutable_template_changes_only_in_the_topology_controllers_dry_run() -> Result<()> {
    let image = json!({"podman": {"image": "localhost/other"}});
    // Each kind, a template of it, a change, and whether it is immutable.
    let cases = [
        ("CapstanClusterTemplate", "podman-v2", json!({"identityRef": {"name": "other"}}), true),
        (
            "CapstanControlPlaneTemplate",
            "podman-v2-control-plane",
            json!({"kubeadmConfigSpec": {"verbosity": 3}}),
            true,
        ),
        ("CapstanMachinePoolTemplate", "podman-v2-pool", json!({"template": image}), true),
        ("CapstanMachineTemplate", "podman-v2-worker", image, true),
        ("CapstanConfigTemplate", "podman-v2-worker", json!({"verbosity": 3}), false),
    ];
    with_class("class-dry-run", |_, kubectl| {
        let definitions = kubectl.list("customresourcedefinitions")?;
        let kinds = definitions.iter().map(|definition| text(&definition["spec"]["names"]["kind"]));
        let ours: BTreeSet<_> =
            kinds.filter(|kind| kind.starts_with("Capstan") && kind.ends_with("Template")).collect();
        ensure!(ours == cases.iter().map(|case| case.0).collect(), "the cases do not cover {ours:?}");

        for (kind, template, change, is_immutable) in &cases {
            for (dry_run, mark) in [("server", json!("")), ("server", json!(null)), ("none", json!(""))] {
                let patch =
                    json!({"metadata": {"annotations": {DRY_RUN: mark}}, "spec": {"template": {"spec": change}}});
                let mut request = kubectl.command(&["patch", kind, template, "--type=merge"]);
                let outcome = request.args([format!("--dry-run={dry_run}"), format!("--patch={patch}")]).run();
                if !is_immutable || (dry_run == "server" && !mark.is_null()) {
                    outcome?;
                } else {
                    let refusal = outcome.err().with_context(|| format!("{kind} took {patch}, dry run {dry_run}"))?;
                    ensure!(refusal.to_string().contains("spec.template.spec"), "{refusal}");
                }
            }
        }
        Ok(())
    })
}

#[test]
#[ignore = "needs the lab"]
fn variables_reach_every_object_and_a_change_makes_new_templates() -> Result<()> {
    const NAME: &str = "class-variables";
    with_class(NAME, |lab, kubectl| {
        let mut generate = lab.clusterctl(&["generate", "cluster", NAME, "--target-namespace", NAME, "--from"]);
        generate.arg(tools::repository().join("templates/cluster-template-topology.yaml"));
        generate.args(["--kubernetes-version", NEW_KUBERNETES]);
        generate.envs([
            ("PODMAN_CREDENTIALS", "absent"),
            ("POD_CIDR", "10.9.0.0/16"),
            ("NODE_IMAGE", "localhost/first"),
        ]);
        let mut cluster = kubectl::parse(&generate.text()?)?.pop().context("the flavor is empty")?;
        cluster["spec"]["topology"]["workers"]["machinePools"] =
            json!([{"class": "default-worker", "name": "mp-0", "replicas": 1}]);
        kubectl.apply(std::slice::from_ref(&cluster))?;
        await_machines(kubectl, &json!({"image": "localhost/first"}))?;

        let made = |kind| kubectl.select(kind, "topology.cluster.x-k8s.io/owned")?.pop().context(kind);
        ensure!(made("capstancluster")?["spec"]["identityRef"]["name"] == "absent");
        for kind in ["capstancontrolplane", "capstanconfigtemplate", "capstanconfig"] {
            let spec = made(kind)?["spec"].to_string();
            ensure!(spec.contains("ip saddr 10.9.0.0/16 ip daddr != 10.9.0.0/16 masquerade"), "{kind}: {spec}");
        }

        // The controller finds this difference by a dry run against the immutable templates.
        let limits = json!({"cpu": "2", "memory": "4Gi"});
        cluster["spec"]["topology"]["variables"] = json!([
            {"name": "credentials", "value": "absent"},
            {"name": "nodeImage", "value": "localhost/second"},
            {"name": "limits", "value": limits},
        ]);
        kubectl.apply(&[cluster])?;
        await_machines(kubectl, &json!({"image": "localhost/second", "limits": limits}))
    })
}

/// Waits until the control plane, the MachineDeployment and the pool would all make machines with these settings.
fn await_machines(kubectl: &Kubectl, podman: &Value) -> Result<()> {
    wait::until("the variables to reach the machines' templates", 180, || {
        let owners = kubectl
            .command(&["get", "capstancontrolplanes,machinedeployments,capstanmachinepools", "-ojson"])
            .json()?;
        ensure!(items(&owners["items"]).len() == 3, "some are missing");
        for owner in items(&owners["items"]) {
            let spec = &owner["spec"];
            let template = spec.get("machineTemplate").unwrap_or(&spec["template"]);
            let found = match template["spec"]["infrastructureRef"]["name"].as_str() {
                Some(name) => {
                    kubectl.get("capstanmachinetemplate", name)?["spec"]["template"]["spec"]["podman"].clone()
                }
                None => template["podman"].clone(),
            };
            ensure!(found == *podman, "{} {} has {found}", owner["kind"], name(owner));
        }
        Ok(())
    })
}
