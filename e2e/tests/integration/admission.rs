//! What the API server accepts and refuses, through the real webhooks.

use anyhow::Result;
use capstan_lab::processes::{Api, Management, parse_yaml};
use serde_json::{Value, json};

/// A kind, its smallest good spec, and patches that spoil it, each with the path that the refusal must name.
struct Case {
    kind: &'static str,
    spec: &'static str,
    bad: &'static [(&'static str, &'static str)],
}

const CONFIG: Case = Case {
    kind: "bootstrap.cluster.x-k8s.io/v1beta2/CapstanConfig",
    spec: "preKubeadmCommands: [date]",
    bad: &[
        ("files: [{path: /a}, {path: /a}]", "files[1].path"),
        ("files: [{path: /a, content: x, contentFrom: {secret: {name: s, key: k}}}]", "files[0]"),
        ("files: [{path: /a, encoding: rot13}]", "files[0].encoding"),
        ("files: [{content: x}]", "files[0].path"),
        ("preKubeadmCommands: date", "preKubeadmCommands"),
        ("preKubeadmComands: [date]", "preKubeadmComands"),
    ],
};
const CONTROL_PLANE_TEMPLATE: Case = Case {
    kind: "controlplane.cluster.x-k8s.io/v1beta2/CapstanControlPlane",
    spec: "kubeadmConfigSpec: {preKubeadmCommands: [date]}",
    bad: &[
        (
            "rollout: {strategy: {type: RollingUpdate, rollingUpdate: {maxSurge: -1}}}",
            "rollout.strategy.rollingUpdate.maxSurge",
        ),
        ("kubeadmConfigSpec: {files: [{path: /a}, {path: /a}]}", "kubeadmConfigSpec.files[1].path"),
        ("machineNaming: {template: fixed}", "machineNaming.template"),
        (
            "capstan: {maintenanceWindow: {schedule: nightly, durationSeconds: 3600}}",
            "capstan.maintenanceWindow.schedule",
        ),
    ],
};
const CONTROL_PLANE: Case = Case {
    spec: "
        version: v1.33.4
        machineTemplate:
          spec:
            infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: CapstanMachineTemplate, name: a}",
    bad: &[
        ("replicas: 2", "replicas"),
        ("version: latest", "version"),
        ("machineTemplate: {spec: {infrastructureRef: {name: null}}}", "machineTemplate.spec.infrastructureRef.name"),
        ("kubeadmConfigSpec: {files: [{path: /a}, {path: /a}]}", "kubeadmConfigSpec.files[1].path"),
    ],
    ..CONTROL_PLANE_TEMPLATE
};
const CLUSTER: Case = Case {
    kind: "infrastructure.cluster.x-k8s.io/v1beta2/CapstanCluster",
    spec: "{identityRef: {name: podman}, podman: {}}",
    bad: &[
        ("hetzner: {}", "hetzner"),
        ("identityRef: null", "identityRef"),
        ("podman: {network: {cidr: 10.0.0.0/33}}", "podman.network.cidr"),
        ("clusterID: Not/An/ID", "clusterID"),
    ],
};
const MACHINE: Case = Case {
    kind: "infrastructure.cluster.x-k8s.io/v1beta2/CapstanMachine",
    spec: "podman: {}",
    bad: &[
        ("hetzner: {}", "hetzner"),
        ("podman: {image: 'two words'}", "podman.image"),
        ("podman: {limits: {memory: 1Mi}}", "podman.limits.memory"),
        ("podman: {extraMounts: [{hostPath: relative, containerPath: /a}]}", "podman.extraMounts[0].hostPath"),
    ],
};

fn yaml(text: &str) -> Value {
    parse_yaml(text).unwrap().remove(0)
}

impl Case {
    fn object(&self, patch: &str) -> Value {
        let mut spec = yaml(self.spec);
        json_patch::merge(&mut spec, &yaml(patch));
        let (api_version, kind) = self.kind.rsplit_once('/').unwrap();
        json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": "a"}, "spec": spec})
    }

    fn template(&self, patch: &str) -> Value {
        let mut object = self.object(patch);
        object["kind"] = json!(format!("{}Template", object["kind"].as_str().unwrap()));
        object["spec"] = json!({"template": {"spec": object["spec"]}});
        object
    }
}

#[track_caller]
fn assert_refused(outcome: Result<Value>, path: &str) {
    let refusal = format!("{:#}", outcome.expect_err(&format!("a bad {path} was accepted")));
    assert!(refusal.contains(path), "{path} is not named in: {refusal}");
}

fn create(api: &Api, object: &Value) -> Result<Value> {
    api.dry_run(object)?.ok()
}

#[test]
#[ignore = "needs the lab"]
fn every_kind_refuses_a_bad_spec_by_the_fields_path() -> Result<()> {
    let api = Management::shared()?.namespace("admission-create")?;
    for case in [CONFIG, CONTROL_PLANE, CLUSTER, MACHINE] {
        create(&api, &case.object("{}"))?;
        for (patch, path) in case.bad {
            assert_refused(create(&api, &case.object(patch)), &format!("spec.{path}"));
        }
    }
    for case in [CONFIG, CONTROL_PLANE_TEMPLATE, CLUSTER, MACHINE] {
        create(&api, &case.template("{}"))?;
        for (patch, path) in case.bad {
            assert_refused(create(&api, &case.template(patch)), &format!("spec.template.spec.{path}"));
        }
    }
    for case in [CLUSTER, MACHINE] {
        assert_refused(create(&api, &case.object("podman: null")), "spec: needs one of podman");
        assert_refused(create(&api, &case.template("podman: null")), "spec.template.spec: needs one of podman");
    }
    Ok(())
}

#[test]
#[ignore = "needs the lab"]
fn a_control_plane_gets_defaults_and_only_safe_edits() -> Result<()> {
    let api = Management::shared()?.namespace("admission-control-plane")?;
    let stored = api.create(&CONTROL_PLANE.object("version: 1.33.4"))?;
    assert_eq!((&stored["spec"]["version"], &stored["spec"]["replicas"]), (&json!("v1.33.4"), &json!(1)));

    let edit = |name: &str, spec: &str| api.patch(CONTROL_PLANE.kind, name, &json!({"spec": yaml(spec)}));
    for name in ["a", "a/scale"] {
        assert_refused(edit(name, "replicas: 2"), "spec.replicas");
        assert_refused(edit(name, "replicas: 0"), "spec.replicas");
    }
    assert_eq!(edit("a/scale", "replicas: 3")?["spec"]["replicas"], 3);
    assert_refused(edit("a", "version: v1.35.0"), "spec.version");
    edit("a", "version: v1.34.3")?;
    Ok(())
}

#[test]
#[ignore = "needs the lab"]
fn a_coredns_newer_than_any_known_is_accepted_with_a_warning() -> Result<()> {
    let api = Management::shared()?.namespace("admission-coredns")?;
    let reply =
        api.dry_run(&CONTROL_PLANE.object("kubeadmConfigSpec: {clusterConfiguration: {dns: {imageTag: v1.99.0}}}"))?;
    assert!(reply.warnings.iter().any(|warning| warning.contains("dns.imageTag")), "{:?}", reply.warnings);
    reply.ok().map(drop)
}

#[test]
#[ignore = "needs the lab"]
fn identities_survive_an_edit_that_omits_them_and_refuse_one_that_changes_them() -> Result<()> {
    let api = Management::shared()?.namespace("admission-identity")?;
    for (case, field, value) in [(CLUSTER, "clusterID", "one"), (MACHINE, "providerID", "podman:///one")] {
        api.create(&case.object(&format!("{field}: {value}")))?;
        let edit = |value: Value| api.patch(case.kind, "a", &json!({"spec": {field: value}}));
        assert_eq!(edit(Value::Null)?["spec"][field], value);
        assert_refused(edit(json!("two")), &format!("spec.{field}"));
        let template = case.template(&format!("{field}: {value}"));
        assert_refused(create(&api, &template), &format!("spec.template.spec.{field}"));
    }
    Ok(())
}

#[test]
#[ignore = "needs the lab"]
fn a_template_changes_only_in_the_topology_controllers_dry_run() -> Result<()> {
    let api = Management::shared()?.namespace("admission-templates")?;
    for (case, change) in [
        (CONTROL_PLANE_TEMPLATE, "kubeadmConfigSpec: {preKubeadmCommands: [id]}"),
        (CLUSTER, "identityRef: {name: other}"),
        (MACHINE, "podman: {image: localhost/other}"),
    ] {
        api.create(&case.template("{}"))?;
        let path = format!("{}/a", api.collection(&format!("{}Template", case.kind))?);
        let mut changed = case.template(change);
        let patch = |query: &str, object: &Value| api.request("PATCH", &format!("{path}{query}"), Some(object))?.ok();
        assert_refused(patch("?dryRun=All", &changed), "spec.template.spec");
        changed["metadata"]["annotations"] = json!({"topology.cluster.x-k8s.io/dry-run": ""});
        assert_refused(patch("", &changed), "spec.template.spec");
        patch("?dryRun=All", &changed)?;
    }
    Ok(())
}

#[test]
#[ignore = "needs the lab"]
fn the_same_rules_hold_in_v1beta1() -> Result<()> {
    let api = Management::shared()?.namespace("admission-v1beta1")?;
    let old = Case { kind: "bootstrap.cluster.x-k8s.io/v1beta1/CapstanConfig", ..CONFIG };
    create(&api, &old.object("{}"))?;
    assert_refused(create(&api, &old.object("files: [{path: /a}, {path: /a}]")), "spec.files[1].path");

    let old = Case {
        kind: "controlplane.cluster.x-k8s.io/v1beta1/CapstanControlPlane",
        spec: "
            version: 1.33.4
            kubeadmConfigSpec: {}
            machineTemplate:
              infrastructureRef: {apiVersion: infrastructure.cluster.x-k8s.io/v1beta2, kind: CapstanMachineTemplate, name: a}",
        bad: &[],
    };
    assert_eq!(api.create(&old.object("{}"))?["spec"]["version"], "v1.33.4");
    for name in ["a", "a/scale"] {
        assert_refused(api.patch(old.kind, name, &json!({"spec": {"replicas": 2}})), "spec.replicas");
    }
    Ok(())
}
