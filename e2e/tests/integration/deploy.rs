//! The kustomize trees in `deploy/`.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use capstan_lab::processes::{Api, Management, Provider, Sandbox};
use serde_json::{Value, json};

fn only(components: &[Value], kind: &str) -> Value {
    let found: Vec<_> = components.iter().filter(|object| object["kind"] == kind).collect();
    assert_eq!(found.len(), 1, "there should be one {kind}");
    found[0].clone()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

#[test]
#[ignore = "needs the lab"]
fn pods_pass_the_restricted_standard() -> Result<()> {
    let management = Management::shared()?;
    for provider in Provider::CAPSTAN {
        let api = management.api().in_namespace(&provider.namespace());
        let deployment = only(&provider.components()?, "Deployment");
        let reply = api.dry_run(&deployment)?;
        assert_eq!((reply.status, &reply.warnings), (201, &vec![]), "{}", reply.body);

        let spec = &deployment["spec"]["template"]["spec"];
        let mut pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "manager"}, "spec": spec});
        api.dry_run(&pod)?.ok()?;

        pod["spec"]["securityContext"]["runAsNonRoot"] = json!(false);
        let refusal = api.dry_run(&pod)?.ok().unwrap_err().to_string();
        assert!(refusal.contains(r#"violates PodSecurity "restricted"#), "the namespace enforces nothing: {refusal}");
    }
    Ok(())
}

#[test]
#[ignore = "needs the lab"]
fn no_two_providers_install_the_same_object() -> Result<()> {
    let mut seen = BTreeSet::new();
    for provider in Provider::ALL.into_iter().chain([Provider::KubeadmBootstrap]) {
        for object in provider.components()? {
            // Without the namespace, since `clusterctl init --target-namespace` puts all providers in one.
            let identity = format!("{} {}", object["kind"], object["metadata"]["name"]);
            assert!(seen.insert(identity.clone()), "{provider:?} repeats {identity}");
        }
    }
    Ok(())
}

#[test]
#[ignore = "needs the lab"]
fn each_tree_is_a_components_file_for_clusterctl() -> Result<()> {
    for provider in Provider::CAPSTAN {
        let components = provider.components()?;
        let (name, namespace) = (provider.name(), provider.namespace());
        assert_eq!(only(&components, "Namespace")["metadata"]["name"], namespace);
        let label = format!("{}-capstan", name.trim_start_matches("capstan-"));
        for metadata in components.iter().map(|object| &object["metadata"]) {
            assert_eq!(metadata["labels"]["cluster.x-k8s.io/provider"], label, "{metadata}");
            assert!(metadata["namespace"].is_null() || metadata["namespace"] == namespace, "{metadata}");
        }
        let deployment = only(&components, "Deployment");
        let container = &deployment["spec"]["template"]["spec"]["containers"][0];
        assert_eq!(deployment["metadata"]["name"], name);
        assert_eq!(container["name"], "manager");
        assert_eq!(container["image"], format!("localhost/{name}:v{}", env!("CARGO_PKG_VERSION")));
    }
    Ok(())
}

#[test]
#[ignore = "needs the lab"]
fn webhooks_are_wired_to_the_certificate_that_the_pod_mounts() -> Result<()> {
    for provider in Provider::CAPSTAN.into_iter().chain(Provider::FOR_KUBEADM) {
        let (components, namespace) = (provider.components()?, provider.namespace());
        let [service, issuer, certificate, deployment] =
            ["Service", "Issuer", "Certificate", "Deployment"].map(|kind| only(&components, kind));
        let (service_name, pod) = (text(&service["metadata"]["name"]), &deployment["spec"]["template"]);
        assert_eq!(service["spec"]["selector"], pod["metadata"]["labels"]);
        assert_eq!(certificate["spec"]["issuerRef"]["name"], issuer["metadata"]["name"]);
        assert_eq!(certificate["spec"]["dnsNames"], json!([format!("{service_name}.{namespace}.svc")]));
        assert_eq!(certificate["spec"]["secretName"], pod["spec"]["volumes"][0]["secret"]["secretName"]);

        let mut checked = 0;
        for object in &components {
            let admission = object["webhooks"].as_array().into_iter().flatten();
            for webhook in admission.chain(object.pointer("/spec/conversion/webhook")) {
                let target = &webhook["clientConfig"]["service"];
                assert_eq!((text(&target["name"]), text(&target["namespace"])), (service_name, namespace.as_str()));
                let source = &object["metadata"]["annotations"]["cert-manager.io/inject-ca-from"];
                assert_eq!(*source, format!("{namespace}/{}", text(&certificate["metadata"]["name"])));
                checked += 1;
            }
        }
        assert!(checked > 0, "{provider:?} has no webhook");
    }
    Ok(())
}

#[test]
#[ignore = "needs the lab"]
fn crds_install_with_a_client_side_apply() -> Result<()> {
    let management = Management::install(Sandbox::new("apply")?, &[])?;
    for provider in Provider::CAPSTAN {
        let mut crds = provider.components()?;
        crds.retain(|object| object["kind"] == "CustomResourceDefinition");
        let documents: String = crds.iter().map(|crd| format!("---\n{crd}\n")).collect();
        // By default kubectl gives the OpenAPI document 32 s, and a busy server can take longer to build it.
        let apply = ["apply", "--warnings-as-errors", "--request-timeout=5m", "--filename=-"];
        let said = management.kubectl(&apply, &documents)?;
        assert_eq!(said.matches(" created\n").count(), crds.len(), "{said}");
    }
    Ok(())
}

/// `request` is a verb and a resource with its group, as in `get machines.cluster.x-k8s.io`.
fn may(api: &Api, provider: Provider, request: &str) -> Result<bool> {
    user_may(api, &provider.user(), request)
}

fn user_may(api: &Api, user: &str, request: &str) -> Result<bool> {
    let (verb, resource) = request.split_once(' ').context("no verb")?;
    let (resource, group) = resource.split_once('.').unwrap_or((resource, ""));
    let review = api.create(&json!({
        "apiVersion": "authorization.k8s.io/v1",
        "kind": "SubjectAccessReview",
        "spec": {
            "user": user,
            "resourceAttributes": {"namespace": "default", "verb": verb, "group": group, "resource": resource},
        },
    }))?;
    Ok(review["status"]["allowed"] == true)
}

#[test]
#[ignore = "needs the lab"]
fn roles_reach_other_providers_kinds_and_little_else() -> Result<()> {
    use Provider::{Bootstrap, ControlPlane, Infrastructure, KubeadmBootstrap};
    let api = Management::shared()?.api();
    for (provider, request, allowed) in [
        (ControlPlane, "create awsmachines.infrastructure.cluster.x-k8s.io", true),
        (Bootstrap, "get kubeadmcontrolplanes.controlplane.cluster.x-k8s.io", true),
        (KubeadmBootstrap, "watch capstancontrolplanes.controlplane.cluster.x-k8s.io", true),
        (KubeadmBootstrap, "patch capstancontrolplanes.controlplane.cluster.x-k8s.io", false),
        (Bootstrap, "patch machines.cluster.x-k8s.io", false),
        (Bootstrap, "patch clusters.cluster.x-k8s.io", false),
        (Infrastructure, "patch clusters.cluster.x-k8s.io", false),
        (Infrastructure, "create secrets", false),
        (Infrastructure, "create machines.cluster.x-k8s.io", false),
    ] {
        assert_eq!(may(api, provider, request)?, allowed, "{provider:?}: {request}");
    }
    for provider in Provider::CAPSTAN {
        for request in ["create pods", "delete clusters.cluster.x-k8s.io", "update leases.coordination.k8s.io"] {
            assert!(!may(api, provider, request)?, "{provider:?} may {request}");
        }
    }
    Ok(())
}

#[test]
#[ignore = "needs the lab"]
fn a_labelled_role_extends_the_control_plane_to_another_group() -> Result<()> {
    let api = Management::shared()?.api();
    for (group, label) in [
        ("a.example.com", "capstan.cluster.x-k8s.io/aggregate-to-control-plane"),
        ("b.example.com", "kubeadm.controlplane.cluster.x-k8s.io/aggregate-to-manager"),
    ] {
        let request = format!("create servers.{group}");
        assert!(!may(api, Provider::ControlPlane, &request)?);
        api.create(&json!({
            "apiVersion": "rbac.authorization.k8s.io/v1",
            "kind": "ClusterRole",
            "metadata": {"name": group, "labels": {label: "true"}},
            "rules": [{"apiGroups": [group], "resources": ["servers"], "verbs": ["create"]}],
        }))?;
        capstan_lab::wait::until(label, 60, || {
            may(api, Provider::ControlPlane, &request)?.then_some(()).context("the rule is not aggregated")
        })?;
    }
    Ok(())
}

#[test]
#[ignore = "needs the lab"]
fn metal3_may_read_the_control_plane_and_no_more() -> Result<()> {
    const METAL3: &str = "system:serviceaccount:capm3-system:capm3-manager";
    let api = Management::shared()?.api();
    for (verb, allowed) in [("get", true), ("watch", true), ("patch", false)] {
        let request = format!("{verb} capstancontrolplanes.controlplane.cluster.x-k8s.io");
        assert_eq!(user_may(api, METAL3, &request)?, allowed, "{verb}");
    }
    Ok(())
}
