//! Every outside program that the lab runs. Each function installs or builds its program on first use, and is safe
//! to call from several tests at once and from inside a lab.

pub mod apt;
mod conda;
mod go;
mod node_root;
mod workspace;

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

pub use self::go::{go, optimise_go_programs};
pub use self::node_root::{in_node_root, node_root};
pub use self::workspace::{
    BINARIES_VARIABLE, Profile, artifacts_of, cargo, release_binary_as, workspace_binary, workspace_binary_in,
};

/// The Kubernetes versions that the lab has nodes for, oldest first.
pub const KUBERNETES_VERSIONS: [&str; 2] = [OLD_KUBERNETES, NEW_KUBERNETES];
pub const OLD_KUBERNETES: &str = "v1.33.4";
pub const NEW_KUBERNETES: &str = "v1.34.3";
/// Matches `upstream/cluster-api/go.mod`.
pub const CLUSTER_API_VERSION: &str = "v1.14.2";
/// The one Go module of every program that links Kubernetes' libraries, so that those compile once.
const CLUSTER_API: &str = "cluster-api";

/// The root of the checkout.
pub fn repository() -> &'static Path {
    let lab = Path::new(env!("CARGO_MANIFEST_DIR"));
    lab.parent().unwrap_or(lab)
}

/// Checks that the lab has this Kubernetes version, given with or without its `v`, and returns it with the `v`.
pub fn kubernetes_version(version: &str) -> Result<&'static str> {
    let number = version.strip_prefix('v').unwrap_or(version);
    match KUBERNETES_VERSIONS.into_iter().find(|known| known.strip_prefix('v') == Some(number)) {
        Some(known) => Ok(known),
        None => bail!("the lab has no Kubernetes {version}; it has {}", KUBERNETES_VERSIONS.join(" and ")),
    }
}

/// One of kube-apiserver, kube-controller-manager, kube-scheduler, kube-proxy, kubelet, kubeadm and kubectl.
pub fn kubernetes(version: &str, program: &str) -> Result<PathBuf> {
    let number = kubernetes_version(version)?.trim_start_matches('v');
    let packages = [format!("kubernetes-server={number}"), format!("kubernetes-client={number}")];
    Ok(conda::environment(&format!("kubernetes-{number}"), &packages)?.join(program))
}

pub fn kubectl() -> Result<PathBuf> {
    kubernetes(NEW_KUBERNETES, "kubectl")
}

pub fn kustomize() -> Result<PathBuf> {
    Ok(conda::environment("kustomize-5.8.1", &["kustomize=5.8.1".into()])?.join("kustomize"))
}

/// `ruff` or `mypy`.
pub fn python_linter(program: &str) -> Result<PathBuf> {
    Ok(conda::environment("ruff-0.16.9-mypy-2.3.0", &["ruff=0.16.9".into(), "mypy=2.3.0".into()])?.join(program))
}

pub fn cargo_deny() -> Result<PathBuf> {
    Ok(conda::environment("cargo-deny-0.19.0", &["cargo-deny=0.19.0".into()])?.join("cargo-deny"))
}

/// The runner of Kubernetes' conformance suite.
pub fn hydrophone() -> Result<PathBuf> {
    go::build("hydrophone", "sigs.k8s.io/hydrophone", "hydrophone", "")
}

/// The etcd that kubeadm pairs with this Kubernetes version.
pub fn etcd(kubernetes: &str) -> Result<PathBuf> {
    go::build(etcd_module(kubernetes)?, "go.etcd.io/etcd/server/v3", "etcd", "")
}

/// That etcd's tool for restoring a snapshot.
pub fn etcdutl(kubernetes: &str) -> Result<PathBuf> {
    go::build(etcd_module(kubernetes)?, "go.etcd.io/etcd/etcdutl/v3", "etcdutl", "")
}

/// That etcd's client, which up to 3.5 can restore a snapshot too.
pub fn etcdctl(kubernetes: &str) -> Result<PathBuf> {
    go::build(etcd_module(kubernetes)?, "go.etcd.io/etcd/etcdctl/v3", "etcdctl", "")
}

/// The client of any container runtime that a kubelet can use.
pub fn crictl() -> Result<PathBuf> {
    go::build("cri-tools", "sigs.k8s.io/cri-tools/cmd/crictl", "crictl", "")
}

/// The containerd of current node images. The nodes' own is Debian's 1.7.
pub fn containerd_2() -> Result<PathBuf> {
    go::build("containerd", "github.com/containerd/containerd/v2/cmd/containerd", "containerd", "")
}

fn etcd_module(kubernetes: &str) -> Result<&'static str> {
    Ok(if kubernetes_version(kubernetes)? == OLD_KUBERNETES { "etcd-3.5" } else { "etcd-3.6" })
}

/// Tinyproxy, an HTTP proxy.
pub fn tinyproxy() -> Result<PathBuf> {
    apt::ensure(&[apt::TINYPROXY])?;
    Ok("tinyproxy".into())
}

/// SeaweedFS, a store that speaks S3.
pub fn seaweedfs() -> Result<PathBuf> {
    Ok(conda::environment("seaweedfs-4.18", &["seaweedfs=4.18".into()])?.join("weed"))
}

/// CoreDNS with the plugins that a cluster's Corefile uses.
pub fn coredns() -> Result<PathBuf> {
    go::build(CLUSTER_API, "./coredns", "coredns", "")
}

/// The program that holds a pod's namespaces.
pub fn pause() -> Result<PathBuf> {
    go::build("pause", ".", "pause", "")
}

/// cert-manager's self-signed issuer, certificate controllers and CA injector in one program.
pub fn cert_manager() -> Result<PathBuf> {
    go::build(CLUSTER_API, "./cert-manager", "cert-manager", "")
}

/// The folder of cert-manager's module, which holds its CRDs.
pub fn cert_manager_source() -> Result<PathBuf> {
    go::source(CLUSTER_API, "github.com/cert-manager/cert-manager")
}

/// Cluster API's core controller manager.
pub fn cluster_api_core() -> Result<PathBuf> {
    cluster_api("core", "cluster-api-core")
}

/// Upstream's kubeadm bootstrap provider.
pub fn kubeadm_bootstrap() -> Result<PathBuf> {
    cluster_api("bootstrap/kubeadm", "kubeadm-bootstrap")
}

/// Upstream's kubeadm control-plane provider.
pub fn kubeadm_control_plane() -> Result<PathBuf> {
    cluster_api("controlplane/kubeadm", "kubeadm-control-plane")
}

/// Upstream's development infrastructure provider, for its in-memory backend.
pub fn in_memory_infrastructure() -> Result<PathBuf> {
    go::build(CLUSTER_API, "sigs.k8s.io/cluster-api/test/infrastructure/docker", "in-memory-infrastructure", "")
}

/// The program that runs one of Cluster API's e2e specs.
pub fn cluster_api_specs() -> Result<PathBuf> {
    go::build(CLUSTER_API, "./specs", "cluster-api-specs", "")
}

/// The folder of Cluster API's test module, which holds that provider's kustomize tree.
pub fn cluster_api_test_source() -> Result<PathBuf> {
    go::source(CLUSTER_API, "sigs.k8s.io/cluster-api/test")
}

pub fn clusterctl() -> Result<PathBuf> {
    cluster_api("cmd/clusterctl", "clusterctl")
}

/// The folder of Cluster API's module, which holds its kustomize trees, CRDs and `metadata.yaml`.
pub fn cluster_api_source() -> Result<PathBuf> {
    go::source(CLUSTER_API, "sigs.k8s.io/cluster-api")
}

fn cluster_api(package: &str, program: &str) -> Result<PathBuf> {
    let minor = CLUSTER_API_VERSION.split('.').nth(1).unwrap_or_default();
    let stamp = [("gitVersion", CLUSTER_API_VERSION), ("gitMajor", "1"), ("gitMinor", minor)]
        .map(|(name, value)| format!("-X sigs.k8s.io/cluster-api/version.{name}={value}"));
    go::build(CLUSTER_API, &format!("sigs.k8s.io/cluster-api/{package}"), program, &stamp.join(" "))
}

/// The validator for Ignition 2.3.
pub fn ignition_v2_validator() -> Result<PathBuf> {
    go::build("ignition-2", "github.com/flatcar/ignition/validate", "ignition-2-validate", "")
}

/// The validator for Ignition 3.
pub fn ignition_v3_validator() -> Result<PathBuf> {
    go::build("ignition-3", "github.com/coreos/ignition/v2/validate", "ignition-3-validate", "")
}

fn on_path(program: &str) -> Option<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let folders = std::env::split_paths(&path).chain(["/usr/sbin".into(), "/sbin".into()]);
    folders.map(|folder| folder.join(program)).find(|candidate| candidate.is_file())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_are_accepted_with_or_without_the_v() {
        assert_eq!(kubernetes_version("1.33.4").unwrap(), "v1.33.4");
        assert_eq!(kubernetes_version("v1.34.3").unwrap(), "v1.34.3");
        let error = kubernetes_version("1.34").unwrap_err().to_string();
        assert_eq!(error, "the lab has no Kubernetes 1.34; it has v1.33.4 and v1.34.3");
    }

    #[test]
    fn the_stamped_cluster_api_version_is_the_one_built() {
        let module = std::fs::read_to_string(repository().join("e2e/upstream/cluster-api/go.mod")).unwrap();
        assert!(module.contains(&format!("=> sigs.k8s.io/cluster-api {CLUSTER_API_VERSION}\n")));
    }
}
