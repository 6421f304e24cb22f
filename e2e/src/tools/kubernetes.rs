//! The Kubernetes releases that the lab has, each with the etcd and CoreDNS that go with it.

use std::path::PathBuf;

use anyhow::{Context, Result};

use super::{CLUSTER_API, conda, go};

/// conda-forge has these two, so a lab starts without compiling Kubernetes.
pub const PACKAGED_KUBERNETES: [&str; 2] = [OLD_KUBERNETES, NEW_KUBERNETES];
pub const OLD_KUBERNETES: &str = "v1.33.4";
pub const NEW_KUBERNETES: &str = "v1.34.3";

struct Release {
    version: &'static str,
    etcd: &'static str,
    /// The packaged releases share a CoreDNS that compiles along with Cluster API.
    coredns: Option<&'static str>,
}

/// Oldest first. Whatever is compiled has a module in `e2e/upstream`, named after its version.
const RELEASES: [Release; 5] = [
    Release { version: OLD_KUBERNETES, etcd: "3.5.21", coredns: None },
    Release { version: NEW_KUBERNETES, etcd: "3.6.5", coredns: None },
    Release { version: "v1.35.12", etcd: "3.6.6", coredns: Some("1.13.1") },
    Release { version: "v1.36.8", etcd: "3.6.8", coredns: Some("1.14.2") },
    Release { version: "v1.37.3", etcd: "3.7.0", coredns: Some("1.14.6") },
];

impl Release {
    fn of(version: &str) -> Result<&'static Self> {
        let number = version.strip_prefix('v').unwrap_or(version);
        let found = RELEASES.iter().find(|release| number == release.number() || number == release.series());
        found.with_context(|| {
            format!("the lab has no Kubernetes {version}; it has {}", kubernetes_versions().join(", "))
        })
    }

    fn number(&self) -> &'static str {
        self.version.trim_start_matches('v')
    }

    /// Such as 1.34.
    fn series(&self) -> &'static str {
        self.number().rsplit_once('.').map_or("", |(series, _)| series)
    }

    /// Kubernetes' own build sets these from Git.
    fn link_flags(&self) -> String {
        let minor = self.series().trim_start_matches("1.");
        let mut flags = Vec::new();
        for package in ["k8s.io/component-base/version", "k8s.io/client-go/pkg/version"] {
            for (name, value) in [("gitVersion", self.version), ("gitMajor", "1"), ("gitMinor", minor)] {
                flags.push(format!("-X {package}.{name}={value}"));
            }
        }
        flags.join(" ")
    }
}

/// Oldest first.
pub fn kubernetes_versions() -> Vec<&'static str> {
    RELEASES.iter().map(|release| release.version).collect()
}

/// The lab's version that `v1.34.3`, `1.34.3` or `1.34` means.
pub fn kubernetes_version(version: &str) -> Result<&'static str> {
    Ok(Release::of(version)?.version)
}

/// One of kube-apiserver, kube-controller-manager, kube-scheduler, kube-proxy, kubelet, kubeadm and kubectl.
pub fn kubernetes(version: &str, program: &str) -> Result<PathBuf> {
    let release = Release::of(version)?;
    if PACKAGED_KUBERNETES.contains(&release.version) {
        let number = release.number();
        let packages = [format!("kubernetes-server={number}"), format!("kubernetes-client={number}")];
        return Ok(conda::environment(&format!("kubernetes-{number}"), &packages)?.join(program));
    }
    let module = format!("kubernetes-{}", release.series());
    go::build(&module, &format!("k8s.io/kubernetes/cmd/{program}"), program, &release.link_flags())
}

pub fn kubectl() -> Result<PathBuf> {
    kubernetes(NEW_KUBERNETES, "kubectl")
}

/// The etcd that kubeadm pairs with this Kubernetes version.
pub fn etcd(kubernetes: &str) -> Result<PathBuf> {
    etcd_program(kubernetes, "server", "etcd")
}

/// That etcd's tool for restoring a snapshot.
pub fn etcdutl(kubernetes: &str) -> Result<PathBuf> {
    etcd_program(kubernetes, "etcdutl", "etcdutl")
}

/// That etcd's client, which up to 3.5 can restore a snapshot too.
pub fn etcdctl(kubernetes: &str) -> Result<PathBuf> {
    etcd_program(kubernetes, "etcdctl", "etcdctl")
}

fn etcd_program(kubernetes: &str, package: &str, program: &str) -> Result<PathBuf> {
    let module = format!("etcd-{}", Release::of(kubernetes)?.etcd);
    go::build(&module, &format!("go.etcd.io/etcd/{package}/v3"), program, "")
}

/// CoreDNS for this Kubernetes version, with the plugins that a cluster's Corefile uses.
pub fn coredns(kubernetes: &str) -> Result<PathBuf> {
    match Release::of(kubernetes)?.coredns {
        Some(version) => go::build(&format!("coredns-{version}"), ".", "coredns", ""),
        None => go::build(CLUSTER_API, "./coredns", "coredns", ""),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tools::repository;

    #[test]
    fn versions_are_accepted_with_or_without_the_v_and_the_patch() {
        assert_eq!(kubernetes_version("1.33.4").unwrap(), "v1.33.4");
        assert_eq!(kubernetes_version("v1.34.3").unwrap(), "v1.34.3");
        assert_eq!(kubernetes_version("1.37").unwrap(), "v1.37.3");
        let error = kubernetes_version("1.34.1").unwrap_err().to_string();
        assert_eq!(error, "the lab has no Kubernetes 1.34.1; it has v1.33.4, v1.34.3, v1.35.12, v1.36.8, v1.37.3");
    }

    #[test]
    fn each_module_requires_the_version_in_the_table() {
        let requires = |module: String, requirement: String| {
            let text = std::fs::read_to_string(repository().join(format!("e2e/upstream/{module}/go.mod"))).unwrap();
            let is_it = |line: &str| line.trim_end_matches(" // indirect").ends_with(&requirement);
            assert!(text.lines().any(is_it), "{module} lacks {requirement}");
        };
        for release @ Release { version, etcd, coredns } in &RELEASES {
            requires(format!("etcd-{etcd}"), format!("go.etcd.io/etcd/server/v3 v{etcd}"));
            if let Some(coredns) = coredns {
                requires(format!("coredns-{coredns}"), format!("github.com/coredns/coredns v{coredns}"));
                requires(format!("kubernetes-{}", release.series()), format!("k8s.io/kubernetes {version}"));
            }
        }
    }
}
