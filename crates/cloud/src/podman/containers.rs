//! What machines and the load balancer have in common: images, containers and the files in them.

use std::collections::BTreeMap;
use std::io::Read;
use std::net::Ipv4Addr;
use std::time::Duration;

use bytes::Bytes;
use capstan_api::infrastructure::PullPolicy;
use http::Method;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::client::escape;
use super::names::{Labels, filter, label};
use super::{Podman, exec};
use crate::{ErrorKind, Result};

const PULL_DEADLINE: Duration = Duration::from_secs(150);

pub struct Container {
    pub id: String,
    pub name: String,
    pub labels: Labels,
    pub running: bool,
    /// Changes when the container restarts.
    pub pid: i64,
}

impl Container {
    pub fn machine(&self) -> Option<&str> {
        self.labels.get(label::MACHINE).map(String::as_str)
    }

    pub fn address(&self) -> Option<Ipv4Addr> {
        self.labels.get(label::ADDRESS)?.parse().ok()
    }
}

pub struct File<'a> {
    pub path: &'a str,
    pub mode: u32,
    pub content: &'a [u8],
}

impl Podman {
    pub(super) async fn require_image(&self, image: &str, policy: PullPolicy) -> Result<()> {
        if !self.must_pull(image, policy).await? {
            return Ok(());
        }
        let reference = escape(image);
        let path = format!("/images/pull?quiet=true&policy=missing&reference={reference}");
        // A pull that fails can still answer 200, with the error in its stream of reports.
        let failure = match self.client.call(Method::POST, &path, Bytes::new(), PULL_DEADLINE).await {
            Ok(body) => {
                let reports = serde_json::Deserializer::from_slice(&body).into_iter::<Value>();
                reports.map_while(|report| report.ok()).find_map(|report| Some(report.get("error")?.as_str()?.into()))
            }
            Err(error) if error.kind == ErrorKind::Refused => Some(error.message),
            Err(error) => return Err(error),
        };
        failure.map_or(Ok(()), |cause| Err(ErrorKind::ImageUnavailable.with(format!("cannot pull {image}: {cause}"))))
    }

    pub(super) async fn must_pull(&self, image: &str, policy: PullPolicy) -> Result<bool> {
        let is_missing = self.client.find_bytes(&format!("/images/{}/exists", escape(image))).await?.is_none();
        if is_missing && policy == PullPolicy::Never {
            let problem = format!("image {image} is not on the Podman host, and imagePullPolicy is Never");
            return Err(ErrorKind::ImageUnavailable.with(problem));
        }
        Ok(is_missing)
    }

    /// The cluster's containers, stopped ones too.
    pub(super) async fn containers(&self) -> Result<Vec<Container>> {
        let mut containers = self.list(&self.names.filter()).await?;
        containers.retain(|container| self.names.owns(&container.labels));
        Ok(containers)
    }

    /// The other containers on the cluster's network. One that no cluster made is labelled as a machine would be.
    pub(super) async fn neighbours(&self) -> Result<Vec<Container>> {
        let mut containers = self.list(&filter("network", self.names.network())).await?;
        containers.retain(|container| !self.names.owns(&container.labels));
        for container in containers.iter_mut().filter(|container| !container.labels.contains_key(label::CLUSTER_ID)) {
            let inspected = self.client.find::<Value>(&format!("/containers/{}/json", container.id)).await?;
            let attachment = &inspected.unwrap_or_default()["NetworkSettings"]["Networks"][self.names.network()];
            container.labels.insert(label::ADDRESS.into(), attachment["IPAddress"].as_str().unwrap_or_default().into());
            container.labels.insert(label::MACHINE.into(), container.name.clone());
        }
        Ok(containers)
    }

    async fn list(&self, filter: &str) -> Result<Vec<Container>> {
        #[derive(Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct Listed {
            id: String,
            names: (String,),
            labels: Option<Labels>,
            state: String,
            pid: i64,
        }
        let path = format!("/containers/json?all=true&{filter}");
        let listed: Option<Vec<Listed>> = self.client.get(&path).await?;
        let containers = listed.into_iter().flatten().map(|Listed { id, names: (name,), labels, state, pid }| {
            Container { id, name, labels: labels.unwrap_or_default(), running: state == "running", pid }
        });
        Ok(containers.collect())
    }

    /// An error if the container is not this cluster's.
    pub(super) async fn container(&self, name: &str) -> Result<Option<Container>> {
        #[derive(Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct Inspected {
            id: String,
            config: Config,
            state: State,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct Config {
            labels: Option<Labels>,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct State {
            running: bool,
            pid: i64,
        }
        let Some(Inspected { id, config, state }) = self.client.find(&format!("/containers/{name}/json")).await? else {
            return Ok(None);
        };
        let Some(labels) = config.labels.filter(|labels| self.names.owns(labels)) else {
            return Err(ErrorKind::NameTaken.with(format!("container {name} is not this cluster's")));
        };
        Ok(Some(Container { id, name: name.to_owned(), labels, running: state.running, pid: state.pid }))
    }

    /// Creates a container from `spec`, with what all of ours share added.
    pub(super) async fn create_container(
        &self,
        name: &str,
        address: Ipv4Addr,
        labels: &[(&str, &str)],
        mut spec: Value,
    ) -> Result<Container> {
        let mut labels = self.names.labels(labels);
        labels.insert(label::ADDRESS.to_owned(), address.to_string());
        spec["name"] = json!(name);
        spec["hostname"] = json!(name);
        spec["labels"] = json!(labels);
        spec["netns"] = json!({"nsmode": "bridge"});
        spec["Networks"] = self.attachment(address);
        // This covers a reboot from within. `podman kill` and `podman stop` still leave it stopped.
        spec["restart_policy"] = json!("on-failure");
        spec["restart_tries"] = json!(3);
        let created = self.client.post::<IgnoredAny>("/containers/create", &spec).await;
        if created.as_ref().is_err_and(|error| error.kind == ErrorKind::Unreachable) {
            created.clone()?;
        }
        // A request from before a crash may have got there first.
        let vanished = || ErrorKind::Gone.with(format!("container {name} was removed as soon as it was created"));
        self.container(name).await?.ok_or_else(|| created.err().unwrap_or_else(vanished))
    }

    pub(super) async fn start(&self, container: &Container) -> Result<()> {
        self.client.change(Method::POST, &format!("/containers/{}/start", container.id), Bytes::new()).await.map(drop)
    }

    pub(super) async fn remove_container(&self, container: &Container) -> Result<()> {
        self.client.delete(&format!("/containers/{}?force=true&timeout=0&v=true&volumes=true", container.id)).await
    }

    /// Missing directories are created.
    pub(super) async fn upload(&self, container: &Container, files: &[File<'_>]) -> Result<()> {
        let archive =
            pack(files).map_err(|error| ErrorKind::InvalidSpec.with(format!("cannot pack files: {error}")))?;
        let path = format!("/containers/{}/archive?path=%2F&copyUIDGID=false", container.id);
        self.client.change(Method::PUT, &path, archive.into()).await.map(drop)
    }

    /// The files of a directory, by name. Empty if there is no such directory.
    pub(super) async fn download(&self, container: &Container, directory: &str) -> Result<BTreeMap<String, Vec<u8>>> {
        let path = format!("/containers/{}/archive?path={}", container.id, escape(directory));
        unpack(&self.client.find_bytes(&path).await?.unwrap_or_default())
            .map_err(|error| ErrorKind::Refused.with(format!("Podman's copy of {directory} cannot be read: {error}")))
    }

    pub(super) async fn has_file(&self, container: &str, path: &str) -> Result<bool> {
        Ok(self.client.find_bytes(&format!("/containers/{container}/archive?path={}", escape(path))).await?.is_some())
    }

    /// The end of what the container's first process printed.
    pub(super) async fn console_log(&self, container: &str) -> Result<String> {
        let path = format!("/containers/{container}/logs?stdout=true&stderr=true&tail=100");
        let frames = self.client.find_bytes(&path).await?.unwrap_or_default();
        let (mut frames, mut log) = (frames.as_ref(), Vec::new());
        while exec::read_frame(&mut frames, &mut log).await.is_ok() {}
        Ok(String::from_utf8_lossy(&log).into_owned())
    }
}

fn unpack(archive: &[u8]) -> std::io::Result<BTreeMap<String, Vec<u8>>> {
    let mut files = BTreeMap::new();
    for entry in tar::Archive::new(archive).entries()? {
        let mut entry = entry?;
        let name = entry.path()?.file_name().unwrap_or_default().to_string_lossy().into_owned();
        entry.read_to_end(files.entry(name).or_default())?;
    }
    Ok(files)
}

fn pack(files: &[File<'_>]) -> std::io::Result<Vec<u8>> {
    let mut archive = tar::Builder::new(Vec::new());
    for file in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(file.content.len() as u64);
        header.set_mode(file.mode);
        header.set_uid(0);
        header.set_gid(0);
        archive.append_data(&mut header, file.path.trim_start_matches('/'), file.content)?;
    }
    archive.into_inner()
}
