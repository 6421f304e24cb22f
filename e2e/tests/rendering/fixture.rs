//! One cluster's inputs to the renderer.

use std::sync::LazyLock;

use anyhow::Result;
use capstan_api::bootstrap::ConfigSpec;
use capstan_lab::tools::NEW_KUBERNETES;
use capstan_pki::{ClusterCertificates, KeyAlgorithm};
use capstan_render::{self as render, Certificates, ClusterFacts, Input, Role, UserData};
use serde_json::Value;

pub const TOKEN: &str = "abcdef.0123456789abcdef";
/// The value of every key of every Secret.
pub const SECRET: &str = "c2VjcmV0";
pub const ROLES: [Role; 3] = [Role::Init, Role::ControlPlane, Role::Worker];

/// Between them, these set every field that upstream has.
pub const CLOUD_CONFIG: &str = include_str!("specs/cloud-config.yaml");
pub const EXTERNAL_ETCD: &str = include_str!("specs/external-etcd.yaml");
pub const IGNITION: &str = include_str!("specs/ignition.yaml");

/// A spec for `role`.
pub fn spec(text: &str, role: Role) -> Value {
    let mut document: serde_yaml::Value = serde_yaml::from_str(text).unwrap();
    document.apply_merge().unwrap();
    let mut spec = serde_json::to_value(document).unwrap();
    if let Some(join) = spec.get_mut("joinConfiguration").filter(|_| role == Role::Worker) {
        join.as_object_mut().unwrap().remove("controlPlane");
    }
    spec
}

pub fn certificates(spec: &ConfigSpec) -> ClusterCertificates {
    static GENERATED: LazyLock<ClusterCertificates> =
        LazyLock::new(|| ClusterCertificates::generate(KeyAlgorithm::EcdsaP256, 1, jiff::Timestamp::now()).unwrap());
    let mut certificates = GENERATED.clone();
    if spec.cluster_configuration.etcd.external.is_some() {
        certificates.etcd_client = Some(certificates.front_proxy_ca.clone());
        certificates.etcd_ca.key.clear();
    }
    certificates
}

pub fn cluster(name: &str) -> ClusterFacts {
    ClusterFacts {
        name: name.to_owned(),
        endpoint: Some("192.0.2.1:6443".into()),
        service_domain: Some("cluster.test".into()),
        service_cidrs: vec!["10.96.0.0/12".into(), "fd00:1::/112".into()],
        pod_cidrs: vec!["10.244.0.0/16".into(), "fd00:2::/56".into()],
        control_plane_version: Some(NEW_KUBERNETES.into()),
    }
}

pub fn render(spec: &Value, role: Role) -> Result<UserData> {
    render_for(spec, role, NEW_KUBERNETES, "test")
}

pub fn render_for(spec: &Value, role: Role, kubernetes_version: &str, cluster_name: &str) -> Result<UserData> {
    render_after(|_, _| (), spec, role, kubernetes_version, cluster_name)
}

pub fn render_after(
    prepare: fn(&mut ConfigSpec, &mut render::Secrets),
    spec: &Value,
    role: Role,
    kubernetes_version: &str,
    cluster_name: &str,
) -> Result<UserData> {
    let mut spec: ConfigSpec = serde_json::from_value(spec.clone())?;
    let secrets =
        spec.secret_references().map(|(_, secret)| ((secret.name.clone(), secret.key.clone()), SECRET.into()));
    let mut secrets = secrets.collect();
    prepare(&mut spec, &mut secrets);
    render::render(&Input {
        certificate_key: None,
        is_staged: false,
        spec: &spec,
        role,
        kubernetes_version,
        cluster: &cluster(cluster_name),
        certificates: Certificates::All(&certificates(&spec)),
        token: Some(TOKEN),
        secrets: &secrets,
    })
}
