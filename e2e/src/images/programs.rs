//! The programs that go into a node image: the lab's, or a folder of the user's.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::command::Run;
use crate::tools::{self, OLD_KUBERNETES, PACKAGED_KUBERNETES};
use crate::{cache, cmd};

pub const ON_THE_NODE: [&str; 3] = ["kubeadm", "kubectl", "kubelet"];
pub const CONTROL_PLANE: [&str; 3] = ["kube-apiserver", "kube-controller-manager", "kube-scheduler"];
/// The node's kubelet gets flags that older ones lack.
const OLDEST_MINOR: u64 = 31;

pub struct Programs {
    pub version: String,
    /// The lab's release of the same minor version, which supplies what the user's folder lacks.
    series: String,
    own: Option<PathBuf>,
}

impl Programs {
    pub fn of_the_lab(version: &str) -> Result<Self> {
        let version = tools::kubernetes_version(version)?;
        Ok(Self { version: version.into(), series: version.into(), own: None })
    }

    /// `folder` is laid out as `server/bin` in Kubernetes' release archive.
    pub fn in_folder(folder: &Path) -> Result<Self> {
        let mut missing = kubernetes_programs();
        missing.retain(|program| !folder.join(program).is_file());
        ensure!(missing.is_empty(), "{} has no {}", folder.display(), missing.join(", no "));
        let folder = folder.canonicalize()?;
        let version = cmd!(folder.join("kubeadm"), "version", "--output=short").text()?.trim().to_owned();
        let number = semver::Version::parse(version.trim_start_matches('v'));
        let number = number.with_context(|| format!("kubeadm gives its version as {version:?}"))?;
        ensure!(
            number.minor >= OLDEST_MINOR,
            "kubeadm is {version}, and the node image needs 1.{OLDEST_MINOR} or later"
        );
        Ok(Self { version, series: format!("{}.{}", number.major, number.minor), own: Some(folder) })
    }

    pub fn kubernetes(&self, program: &str) -> Result<PathBuf> {
        self.find(program, |series| tools::kubernetes(series, program))
    }

    pub fn coredns(&self) -> Result<PathBuf> {
        self.find("coredns", tools::coredns)
    }

    /// The programs of the etcd image that this kubeadm names.
    ///
    /// Kubernetes' `cluster/images/etcd/Makefile` built the images up to 3.5.21-0 and 3.6.4-0, and installs no
    /// `etcdutl`. From 3.6.5-0 they are etcd's own, which have it.
    pub fn etcd(&self) -> Result<Vec<(&'static str, PathBuf)>> {
        let mut programs = vec![("etcd", self.find("etcd", tools::etcd)?)];
        programs.push(("etcdctl", self.find("etcdctl", tools::etcdctl)?));
        if self.version != OLD_KUBERNETES {
            programs.push(("etcdutl", self.find("etcdutl", tools::etcdutl)?));
        }
        Ok(programs)
    }

    /// The name under which this kubeadm looks for a component's image.
    pub fn image_name(&self, component: &str) -> Result<String> {
        let version = &self.version;
        let mut kubeadm = cmd!("unshare", "--net", self.kubernetes("kubeadm")?);
        let list = kubeadm.args(["config", "images", "list", "--kubernetes-version", version]).text()?;
        let name = list.lines().find(|name| name.contains(&format!("/{component}:")));
        name.map(String::from).with_context(|| format!("kubeadm {version} expects no image for {component}"))
    }

    /// An upgrade changes CoreDNS and kube-proxy apart from the nodes. So where that takes no compiling, a node holds
    /// those of the version beside its own.
    pub fn neighbour(&self) -> Result<Option<Self>> {
        if self.own.is_some() || !PACKAGED_KUBERNETES.contains(&self.version.as_str()) {
            return Ok(None);
        }
        PACKAGED_KUBERNETES.into_iter().find(|other| *other != self.version).map(Self::of_the_lab).transpose()
    }

    /// Text that changes whenever one of the programs does. The path of one of the lab's holds its version or digest.
    pub fn identity(&self) -> Result<String> {
        let mut files = vec![self.coredns()?];
        files.extend(self.etcd()?.into_iter().map(|(_, file)| file));
        for program in kubernetes_programs() {
            files.push(self.kubernetes(program)?);
        }
        let mut identity = format!("{files:?}");
        for file in files.iter().filter(|file| self.own.as_ref().is_some_and(|own| file.starts_with(own))) {
            identity += &cache::sha256(&fs::read(file)?);
        }
        Ok(identity)
    }

    fn find(&self, program: &str, from_the_lab: impl FnOnce(&str) -> Result<PathBuf>) -> Result<PathBuf> {
        let Some(folder) = &self.own else { return from_the_lab(&self.series) };
        if folder.join(program).is_file() {
            return Ok(folder.join(program));
        }
        from_the_lab(&self.series).with_context(|| format!("{} has no {program}", folder.display()))
    }
}

fn kubernetes_programs() -> Vec<&'static str> {
    [ON_THE_NODE.as_slice(), &CONTROL_PLANE, &["kube-proxy"]].concat()
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_folder_that_cannot_make_a_node_is_refused_with_the_cause() {
        let folder = tempfile::tempdir().unwrap();
        let refusal = || Programs::in_folder(folder.path()).err().unwrap().to_string();
        for program in ON_THE_NODE.iter().chain(&CONTROL_PLANE[1..]) {
            symlink("/bin/echo", folder.path().join(program)).unwrap();
        }
        assert!(refusal().ends_with("has no kube-apiserver, no kube-proxy"), "{}", refusal());

        for program in ["kube-apiserver", "kube-proxy"] {
            symlink("/bin/echo", folder.path().join(program)).unwrap();
        }
        assert_eq!(refusal(), r#"kubeadm gives its version as "version --output=short""#);
    }
}
