//! Every outside program that the lab runs. Each function installs or builds its program on first use, and is safe
//! to call from several tests at once and from inside a lab.

pub mod apt;
mod conda;
mod go;
mod kubernetes;
mod node_root;
mod released;
mod statics;
mod workspace;

use std::path::{Path, PathBuf};

use anyhow::Result;

pub use self::go::{go, optimise_go_programs};
pub use self::kubernetes::{
    NEW_KUBERNETES, OLD_KUBERNETES, PACKAGED_KUBERNETES, coredns, etcd, etcdctl, etcdutl, kubectl, kubernetes,
    kubernetes_version, kubernetes_versions,
};
pub use self::node_root::{debian_packages, debian_root, in_node_root, node_root};
pub use self::released::last_release;
pub use self::statics::{Architecture, IN_IMAGES, static_binary};
pub use self::workspace::{BINARIES_VARIABLE, Profile, artifacts_of, cargo, workspace_binary, workspace_binary_in};

/// Matches `upstream/cluster-api/go.mod`.
pub const CLUSTER_API_VERSION: &str = "v1.14.2";
/// The one Go module of every program that links Kubernetes' libraries, so that those compile once.
const OLDER_CLUSTER_API: &str = "cluster-api-1.11";
const CLUSTER_API: &str = "cluster-api";

/// The root of the checkout.
pub fn repository() -> &'static Path {
    let lab = Path::new(env!("CARGO_MANIFEST_DIR"));
    lab.parent().unwrap_or(lab)
}

pub fn kustomize() -> Result<PathBuf> {
    Ok(conda::environment("kustomize-5.8.1", &["kustomize=5.8.1".into()])?.join("kustomize"))
}

pub fn helm() -> Result<PathBuf> {
    Ok(conda::environment("helm-4.2.0", &["kubernetes-helm=4.2.0".into()])?.join("helm"))
}

/// OpenTofu, which reads Terraform's language.
pub fn tofu() -> Result<PathBuf> {
    Ok(conda::environment("opentofu-1.11.5", &["opentofu=1.11.5".into()])?.join("tofu"))
}

/// `ruff` or `mypy`.
pub fn python_linter(program: &str) -> Result<PathBuf> {
    Ok(conda::environment("ruff-0.16.9-mypy-2.3.0", &["ruff=0.16.9".into(), "mypy=2.3.0".into()])?.join(program))
}

/// `prometheus` or `promtool`.
pub fn prometheus(program: &str) -> Result<PathBuf> {
    Ok(apt::unpacked("prometheus", &["promtool"])?.join(program))
}

pub fn argocd() -> Result<PathBuf> {
    Ok(conda::environment("argocd-cli-3.4.3", &["argocd-cli=3.4.3".into()])?.join("argocd"))
}

/// Flux's evaluator of health checks, as a program.
pub fn flux_health() -> Result<PathBuf> {
    go::build("flux", ".", "flux-health", "")
}

pub fn cargo_deny() -> Result<PathBuf> {
    Ok(conda::environment("cargo-deny-0.19.0", &["cargo-deny=0.19.0".into()])?.join("cargo-deny"))
}

/// The runner of Kubernetes' conformance suite.
pub fn hydrophone() -> Result<PathBuf> {
    go::build("hydrophone", "sigs.k8s.io/hydrophone", "hydrophone", "")
}

/// The client of any container runtime that a kubelet can use.
pub fn crictl() -> Result<PathBuf> {
    go::build("cri-tools", "sigs.k8s.io/cri-tools/cmd/crictl", "crictl", "")
}

/// The containerd of current node images. The nodes' own is Debian's 1.7.
pub fn containerd_2() -> Result<PathBuf> {
    go::build("containerd", "github.com/containerd/containerd/v2/cmd/containerd", "containerd", "")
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

/// One of upstream's kubeadm providers in v1.11, the last to keep a Machine's configuration in an annotation.
pub fn older_kubeadm_provider(package: &str) -> Result<PathBuf> {
    let program = format!("older-{}", package.replace('/', "-"));
    go::build(OLDER_CLUSTER_API, &format!("sigs.k8s.io/cluster-api/{package}"), &program, "")
}

pub fn older_cluster_api_source() -> Result<PathBuf> {
    go::source(OLDER_CLUSTER_API, "sigs.k8s.io/cluster-api")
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
    fn the_stamped_cluster_api_version_is_the_one_built() {
        let module = std::fs::read_to_string(repository().join("e2e/upstream/cluster-api/go.mod")).unwrap();
        assert!(module.contains(&format!("=> sigs.k8s.io/cluster-api {CLUSTER_API_VERSION}\n")));
    }
}
