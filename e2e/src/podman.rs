//! A Podman of the lab's own. It shares no containers, networks, images or settings with the user's.

use std::fs::{self, File};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result};
use rustix::process::{Resource, getrlimit};
use serde_json::{Value, json};

use crate::command::Run;
use crate::netns::Namespace;
use crate::tools::apt;
use crate::{cache, cmd, wait};

#[derive(Clone, Debug)]
pub struct Podman {
    /// Settings, containers and volumes.
    state: PathBuf,
    /// Sockets and whatever else must not survive a reboot. Podman needs this path to be short.
    run: PathBuf,
    namespace: Option<Namespace>,
}

/// Podman's API service, which stops when this is dropped.
pub struct Service(Child);

impl Drop for Service {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

impl Podman {
    /// Refers to the Podman of a namespace, whether or not it exists.
    pub fn of(namespace: &Namespace) -> Result<Self> {
        Ok(Self {
            state: cache::root()?.join("podman").join(namespace.name()),
            run: Path::new("/run").join(namespace.name()),
            namespace: Some(namespace.clone()),
        })
    }

    /// Sets up the Podman of a namespace. It sees every image of [`crate::images`], even those built later.
    pub fn create(namespace: &Namespace) -> Result<Self> {
        let podman = Self::of(namespace)?;
        podman.configure_for_lab(&[])?;
        Ok(podman)
    }

    pub(crate) fn configure_for_lab(&self, dns_servers: &[&str]) -> Result<()> {
        fs::create_dir_all(&self.run)?;
        self.configure(&[Self::image_store()?.storage()], dns_servers)
    }

    /// The Podman that holds the shared images and runs no container.
    pub(crate) fn image_store() -> Result<Self> {
        let state = cache::root()?.join("images");
        let run = PathBuf::from(format!("/run/capstan_images_{}", cache::short_digest(&state.to_string_lossy())));
        let store = Self { state, run, namespace: None };
        let _lock = cache::lock(&store.state.join("setup.lock"), "the image store")?;
        if !store.storage().join("overlay-images/images.lock").exists() {
            store.configure(&[], &[])?;
            store.command().arg("images").run()?;
        }
        Ok(store)
    }

    /// The `podman` command. It runs in the right namespace from any thread.
    pub fn command(&self) -> Command {
        let mut command = match &self.namespace {
            Some(namespace) => namespace.command("podman"),
            // With mounts and a /run of its own, even an interrupted build leaves nothing outside the cache.
            None => {
                cmd!("unshare", "--net", "--mount", "sh", "-ec", r#"mount -t tmpfs run /run; exec podman "$@""#, "sh")
            }
        };
        self.select(&mut command);
        command
    }

    /// Makes any `podman` that `command` runs use this one.
    pub fn select(&self, command: &mut Command) {
        command.env("CONTAINERS_CONF", self.state.join("containers.conf"));
        command.env("CONTAINERS_STORAGE_CONF", self.state.join("storage.conf"));
        command.env("CONTAINERS_REGISTRIES_CONF", self.state.join("registries.conf"));
        for redirection in
            ["CONTAINER_HOST", "CONTAINER_CONNECTION", "CONTAINERS_CONF_OVERRIDE", "STORAGE_DRIVER", "STORAGE_OPTS"]
        {
            command.env_remove(redirection);
        }
    }

    /// A command to run inside a container.
    pub fn exec(&self, container: &str) -> Command {
        let mut command = self.command();
        command.args(["exec", "--interactive", container]);
        command
    }

    /// The names of every `container`, `network` or `volume`, without Podman's built-in network.
    pub fn names(&self, kind: &str) -> Result<Vec<String>> {
        let options: &[_] =
            if kind == "container" { &["--all", "--format={{.Names}}"] } else { &["--format={{.Name}}"] };
        let listing = self.command().args([kind, "ls"]).args(options).text()?;
        let mut names: Vec<_> = listing.lines().filter(|name| *name != "podman").map(String::from).collect();
        names.sort();
        Ok(names)
    }

    pub fn socket(&self) -> PathBuf {
        self.run.join("podman.sock")
    }

    /// Starts the API service on [`Self::socket`].
    pub fn serve(&self) -> Result<Service> {
        let log = self.state.join("service.log");
        let mut command = self.command();
        command.args(["system", "service", "--time=0", &format!("unix://{}", self.socket().display())]);
        let service = Service(command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(File::create(&log)?).spawn()?);
        wait::until("Podman's API", 60, || {
            UnixStream::connect(self.socket()).with_context(|| fs::read_to_string(&log).unwrap_or_default())
        })?;
        Ok(service)
    }

    /// Removes every container, network, volume and file, and ends Podman's processes. Call it before the namespace
    /// is deleted.
    pub fn destroy(&self) -> Result<()> {
        if let Some(namespace) = self.namespace.as_ref().filter(|namespace| namespace.exists()) {
            if self.state.join("containers.conf").exists() {
                // A container may be half made when the service stops.
                namespace.kill(|command_line| command_line.contains(&*self.socket().to_string_lossy()))?;
                wait::until("the containers to go", 60, || {
                    self.command().args(["rm", "--all", "--force", "--volumes", "--time=0"]).run()
                })?;
            }
            // The monitors of finished exec sessions linger, and would later make the folders again.
            namespace.kill(|command_line| self.is_own_process(command_line))?;
        }
        for folder in [&self.state, &self.run] {
            unmount_below(folder)?;
            cache::remove(folder)?;
        }
        Ok(())
    }

    /// Whether a command line is that of this Podman's service or of one of its containers' monitors.
    pub(crate) fn is_own_process(&self, command_line: &str) -> bool {
        command_line.contains(&format!("{}/", self.run.display()))
    }

    fn storage(&self) -> PathBuf {
        self.state.join("storage")
    }

    fn configure(&self, image_stores: &[PathBuf], dns_servers: &[&str]) -> Result<()> {
        apt::ensure(apt::PODMAN)?;
        fs::create_dir_all(self.state.join("networks"))?;
        // Podman's own limits can exceed ours, and raising a limit takes CAP_SYS_RESOURCE.
        let limit = |name, resource, wanted: u64| {
            let limit = getrlimit(resource).maximum.map_or(wanted, |most| most.min(wanted));
            format!("{name}={limit}:{limit}")
        };
        let limits = [limit("nofile", Resource::Nofile, 1 << 20), limit("nproc", Resource::Nproc, 30_000)];
        let containers = json!({
            "containers": {
                "default_ulimits": limits, "log_driver": "k8s-file", "http_proxy": false,
                "dns_servers": dns_servers,
            },
            "network": {"network_backend": "netavark", "network_config_dir": self.state.join("networks")},
            "engine": {
                // crun refuses hosts that mix cgroup v1 and v2.
                "runtime": "runc",
                "cgroup_manager": if Path::new("/run/systemd/system").exists() { "systemd" } else { "cgroupfs" },
                "events_logger": "file",
                "lock_type": "file",
                "tmp_dir": self.run.join("tmp"),
                "image_copy_tmp_dir": self.state,
            },
        });
        let storage = json!({
            "storage": {"driver": "overlay", "graphroot": self.storage(), "runroot": self.run.join("r")},
            "storage.options": {"additionalimagestores": image_stores},
        });
        fs::write(self.state.join("containers.conf"), toml(&containers))?;
        fs::write(self.state.join("storage.conf"), toml(&storage))?;
        Ok(fs::write(self.state.join("registries.conf"), "unqualified-search-registries = []\n")?)
    }
}

/// The options of `podman create` for a container of the node image.
pub fn node_options() -> Result<Vec<&'static str>> {
    let file_system = cmd!("findmnt", "--noheadings", "--output=FSTYPE", "--target", cache::root()?).text()?;
    // There, the kubelet finds its disk by the device's name.
    let is_pooled = file_system.lines().any(|line| ["btrfs", "zfs"].contains(&line));
    Ok(NODE_OPTIONS.into_iter().chain(is_pooled.then_some("--volume=/dev/mapper:/dev/mapper:ro")).collect())
}

const NODE_OPTIONS: [&str; 10] = [
    "--tty",
    "--pull=never",
    "--privileged",
    "--cgroupns=private",
    "--pids-limit=-1",
    // On cgroup v1, Podman's systemd mode would hand the node the host's own systemd hierarchy.
    "--systemd=false",
    "--tmpfs=/run",
    "--tmpfs=/tmp",
    // An overlay cannot be written on top of another.
    "--volume=/var/lib/containerd",
    "--volume=/var/lib/kubelet",
];

/// The arguments that systemd needs in order to boot on this host's cgroups.
pub fn init_command() -> &'static [&'static str] {
    if Path::new("/sys/fs/cgroup/cgroup.controllers").exists() {
        &["/sbin/init"]
    } else {
        &["/sbin/init", "SYSTEMD_CGROUP_ENABLE_LEGACY_FORCE=1", "systemd.unified_cgroup_hierarchy=0"]
    }
}

/// Tables of strings, booleans and lists, all of which TOML writes as JSON does.
fn toml(tables: &Value) -> String {
    let mut text = String::new();
    for (table, settings) in tables.as_object().into_iter().flatten() {
        text += &format!("[{table}]\n");
        for (name, value) in settings.as_object().into_iter().flatten() {
            text += &format!("{name} = {value}\n");
        }
    }
    text
}

fn unmount_below(folder: &Path) -> Result<()> {
    let mounts = cmd!("findmnt", "--json", "--list", "--output=TARGET").json()?;
    let targets = mounts["filesystems"].as_array().into_iter().flatten().filter_map(|mount| mount["target"].as_str());
    for target in targets.rev().filter(|target| Path::new(target).starts_with(folder)) {
        cmd!("umount", "--lazy", target).run()?;
    }
    Ok(())
}
