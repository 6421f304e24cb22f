//! Gets user data from upstream's real provider. The test stands in for core, which only serves its webhooks.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow};
use capstan_api::bootstrap::ConfigSpec;
use capstan_lab::processes::{Api, Management, Provider, Sandbox};
use capstan_pki::Purpose;
use capstan_render::{Role, needs_token};
use serde_json::{Value, json};

use super::cases::Case;
use crate::fixture::{self, SECRET, TOKEN};

/// The name of a case's Cluster and of everything in it.
pub fn name(index: usize) -> String {
    format!("case-{index}")
}

/// The user data for each case, or why upstream's API refused it.
pub fn render(cases: &[Case]) -> Result<Vec<Result<String>>> {
    let providers = [Provider::Core, Provider::KubeadmBootstrap];
    let management = Management::install(Sandbox::new("rendering")?, &providers)?;
    let flags = |provider| match provider {
        Provider::Core => vec!["--watch-filter=nothing".to_owned()],
        _ => vec!["--feature-gates=KubeadmBootstrapFormatIgnition=true".to_owned()],
    };
    management.serve(&providers, flags)?;
    let api = management.namespace("rendering")?;
    create_control_plane(&api)?;

    let specs = cases.iter().map(|case| serde_json::from_value(case.spec.clone())).collect::<Result<Vec<_>, _>>()?;
    let mut secrets = BTreeMap::<_, BTreeMap<_, _>>::new();
    for (_, secret) in specs.iter().flat_map(ConfigSpec::secret_references) {
        secrets.entry(&secret.name).or_default().insert(&secret.key, SECRET);
    }
    for (name, data) in secrets {
        api.create(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": data}))?;
    }

    let mut created = Vec::new();
    for (index, (case, spec)) in cases.iter().zip(&specs).enumerate() {
        let owner = create_machine(&api, &name(index), case, spec)?;
        let (version, mut written) = case.written.clone();
        // With a token of its own, a config needs no workload cluster.
        if needs_token(spec, case.role) {
            written["joinConfiguration"]["discovery"]["bootstrapToken"]["token"] = TOKEN.into();
        }
        let mut config = json!({
            "apiVersion": format!("bootstrap.cluster.x-k8s.io/{version}"),
            "kind": "KubeadmConfig",
            "metadata": {"name": name(index), "ownerReferences": [owner]},
        });
        if written != json!({}) {
            config["spec"] = written;
        }
        created.push(api.create(&config).map_err(|refusal| anyhow!("{refusal:#}")));
    }
    let mut results = Vec::new();
    for (index, config) in created.into_iter().enumerate() {
        if config.is_ok() {
            let has_data = |config: &Value| config["status"]["dataSecretName"].is_string();
            api.wait_for("KubeadmConfig", &name(index), 120, has_data)?;
        }
        results.push(config.and_then(|_| api.secret(&name(index), "value")));
    }
    Ok(results)
}

/// All that the provider reads of a control plane is its version, for templated files.
fn create_control_plane(api: &Api) -> Result<()> {
    let group = "controlplane.cluster.x-k8s.io";
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    api.create(&json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {
            "name": format!("kubeadmcontrolplanes.{group}"), "labels": {"cluster.x-k8s.io/v1beta2": "v1beta2"},
        },
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": "KubeadmControlPlane", "plural": "kubeadmcontrolplanes"},
            "versions": [{"name": "v1beta2", "served": true, "storage": true, "schema": schema}],
        },
    }))?;
    let control_plane = json!({
        "apiVersion": format!("{group}/v1beta2"),
        "kind": "KubeadmControlPlane",
        "metadata": {"name": "shared"},
        "spec": {"version": fixture::cluster("").control_plane_version},
    });
    capstan_lab::wait::until("the control plane's kind to be served", 60, || api.create(&control_plane)).map(drop)
}

/// Creates a Cluster with its certificates and one Machine, and returns a reference to that.
fn create_machine(api: &Api, name: &str, case: &Case, spec: &ConfigSpec) -> Result<Value> {
    let mut labels = json!({"cluster.x-k8s.io/cluster-name": name});
    let certificates = fixture::certificates(spec);
    let purposes = Purpose::GENERATED.into_iter().chain([Purpose::EtcdClient]);
    for purpose in purposes.filter(|purpose| case.role != Role::Worker || *purpose == Purpose::ClusterCa) {
        let Some(pair) = certificates.get(purpose) else { continue };
        api.create(&json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": purpose.secret_name(name), "labels": labels},
            "stringData": {"tls.crt": pair.cert, "tls.key": pair.key},
        }))?;
    }

    let facts = fixture::cluster(name);
    let (host, port) = facts.endpoint.as_deref().and_then(|endpoint| endpoint.split_once(':')).unwrap();
    let reference = |group: &str, kind: &str, name: &str| {
        json!({
            "apiGroup": format!("{group}.cluster.x-k8s.io"), "kind": kind, "name": name,
        })
    };
    api.create(&json!({
        "apiVersion": "cluster.x-k8s.io/v1beta2",
        "kind": "Cluster",
        "metadata": {"name": name},
        "spec": {
            "controlPlaneEndpoint": {"host": host, "port": port.parse::<u16>()?},
            "controlPlaneRef": reference("controlplane", "KubeadmControlPlane", "shared"),
            "clusterNetwork": {
                "serviceDomain": facts.service_domain,
                "services": {"cidrBlocks": facts.service_cidrs},
                "pods": {"cidrBlocks": facts.pod_cidrs},
            },
        },
    }))?;
    let initialized = json!({
        "type": "ControlPlaneInitialized",
        "status": if case.role == Role::Init { "False" } else { "True" },
        "reason": "Test",
        "message": "",
        "lastTransitionTime": "2026-01-01T00:00:00Z",
    });
    let status = json!({"initialization": {"infrastructureProvisioned": true}, "conditions": [initialized]});
    api.patch("Cluster", &format!("{name}/status"), &json!({"status": status}))?;

    if case.role != Role::Worker {
        labels["cluster.x-k8s.io/control-plane"] = "".into();
    }
    let machine = api.create(&json!({
        "apiVersion": "cluster.x-k8s.io/v1beta2",
        "kind": "Machine",
        "metadata": {"name": name, "labels": labels},
        "spec": {
            "clusterName": name,
            "version": case.version,
            "bootstrap": {"configRef": reference("bootstrap", "KubeadmConfig", name)},
            "infrastructureRef": reference("infrastructure", "NoMachine", name),
        },
    }))?;
    Ok(json!({"apiVersion": machine["apiVersion"], "kind": "Machine", "name": name, "uid": machine["metadata"]["uid"]}))
}
