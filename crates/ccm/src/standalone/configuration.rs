//! `--config` and `--credentials-dir`.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use capstan_api::admission::{Admit, Change, Findings};
use capstan_api::infrastructure::{BackendKind, CapstanCluster, CapstanClusterSpec};
use capstan_cloud::{Credentials, Policy, Reach};
use serde_json::{Map, Value, json};
use tokio::sync::Mutex;

use crate::Cloud;

pub struct Configuration {
    spec: CapstanClusterSpec,
    credentials_dir: PathBuf,
    open: Mutex<Option<(Credentials, Cloud)>>,
}

impl Configuration {
    pub fn read(file: &Path, credentials_dir: &Path) -> Result<Self> {
        let spec = fs::read_to_string(file).map_err(Into::into).and_then(|text| parse(&text));
        let spec = spec.with_context(|| format!("reading --config {}", file.display()))?;
        Ok(Self { spec, credentials_dir: credentials_dir.to_owned(), open: Mutex::default() })
    }

    pub fn has_routes(&self) -> bool {
        self.spec.backend().is_some_and(BackendKind::has_routes)
    }

    pub fn set_routed(&mut self, is_routed: bool) {
        self.spec.cloud_controllers.get_or_insert_default().route = Some(is_routed);
    }

    /// Finds credentials that are missing or malformed. It calls nothing.
    pub fn check(&self) -> Result<()> {
        // A backend's client may start tasks as it is built.
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let _entered = runtime.enter();
        self.connect(&self.credentials()?).map(drop)
    }

    /// The same one for as long as the credentials stay the same.
    pub async fn cloud(&self) -> Result<Cloud> {
        let (credentials, mut open) = (self.credentials()?, self.open.lock().await);
        if let Some((_, cloud)) = open.as_ref().filter(|(known, _)| *known == credentials) {
            return Ok(cloud.clone());
        }
        let cloud = self.connect(&credentials)?;
        Ok(open.insert((credentials, cloud)).1.clone())
    }

    fn connect(&self, credentials: &Credentials) -> Result<Cloud> {
        let policy = Policy { reach: Reach::Account, ..Policy::default() };
        let backend = capstan_cloud::open(&self.spec, credentials, &policy);
        backend.map(Cloud::new).with_context(|| self.reading_credentials())
    }

    fn credentials(&self) -> Result<Credentials> {
        read_files(&self.credentials_dir).with_context(|| self.reading_credentials())
    }

    fn reading_credentials(&self) -> String {
        format!("reading --credentials-dir {}", self.credentials_dir.display())
    }
}

fn read_files(directory: &Path) -> Result<Credentials> {
    let mut files = Credentials::new();
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        // A mounted Secret also has folders, which the kubelet swaps.
        if entry.path().is_file() {
            files.insert(entry.file_name().to_string_lossy().into_owned(), fs::read(entry.path())?);
        }
    }
    Ok(files)
}

fn parse(text: &str) -> Result<CapstanClusterSpec> {
    let mut fields: Map<String, Value> = serde_yaml::from_str(text)?;
    let is_read = |key: &str| {
        ["clusterID", "failureDomains"].contains(&key) || BackendKind::ALL.iter().any(|kind| kind.field() == key)
    };
    let mut unknown = Vec::from_iter(fields.keys().filter(|key| !is_read(key)).cloned());
    fields.retain(|key, _| is_read(key));
    fields.insert("identityRef".into(), json!({"name": "unused"}));
    let mut note = |path: serde_ignored::Path<'_>| unknown.push(path.to_string().replace(".?", ""));
    let fields = serde_ignored::Deserializer::new(Value::Object(fields), &mut note);
    let spec: CapstanClusterSpec = serde_path_to_error::deserialize(fields)?;
    ensure!(unknown.is_empty(), "there is no such field as {}", unknown.join(", "));
    ensure!(spec.cluster_id.is_some(), "clusterID is missing");

    let (cluster, mut findings) = (CapstanCluster::new("unused", spec), Findings::default());
    cluster.validate(Change::create(), &mut findings);
    let problem = |finding: &capstan_api::admission::Finding| match finding.path.strip_prefix("spec.") {
        Some(path) => format!("{path}: {}", finding.message),
        None => format!("it {}", finding.message),
    };
    ensure!(findings.errors.is_empty(), "{}", Vec::from_iter(findings.errors.iter().map(problem)).join("; "));
    Ok(cluster.spec)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cluster_id_and_a_backend_are_enough() {
        assert_eq!(parse("clusterID: prod\npodman: {}").unwrap().backend(), Some(BackendKind::Podman));
    }

    #[test]
    fn a_mistake_is_named() {
        for (text, expected) in [
            ("podman: {}", "clusterID is missing"),
            ("clusterID: prod", "it needs one of podman, "),
            ("clusterID: Prod\npodman: {}", "clusterID: must be up to 40 "),
            ("clusterID: prod\npodman: {network: {subnets: a}}", "there is no such field as podman.network.subnets"),
            ("clusterID: prod\npodman: {}\ncloudControllers: {}", "there is no such field as cloudControllers"),
            ("clusterID: prod\npodman: {network: {isolated: 3}}", "podman.network.isolated: invalid type"),
        ] {
            let problem = parse(text).unwrap_err().to_string();
            assert!(problem.starts_with(expected), "{problem}");
        }
    }

    #[test]
    fn credentials_are_read_as_a_kubelet_mounts_them() {
        let folder = tempfile::tempdir().unwrap();
        fs::create_dir(folder.path().join("..data")).unwrap();
        fs::write(folder.path().join("..data/token"), "secret").unwrap();
        std::os::unix::fs::symlink("..data/token", folder.path().join("token")).unwrap();
        assert_eq!(read_files(folder.path()).unwrap(), [("token".into(), b"secret".into())].into());
    }
}
