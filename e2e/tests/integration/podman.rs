//! The Podman backend and its operator against a real Podman, through mutual TLS.

mod access;
mod endpoint;
mod machines;
mod operator;
mod provisions;
mod services;

use std::net::TcpListener;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use anyhow::Result;
use capstan_api::capi::ApiEndpoint;
use capstan_cloud::{Backend, ClusterRequest, Credentials, Instance, InstanceRequest, Policy};
use capstan_lab::command::Run;
use capstan_lab::netns::Namespace;
use capstan_lab::podman::{Podman, Service};
use capstan_lab::proxy::{Proxy, Request, Verdict};
use capstan_lab::{images, tools};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use serde_json::{Value, from_value, json};

const SUCCEED: &str = "mkdir -p /run/cluster-api && touch /run/cluster-api/bootstrap-success.complete";

const NEW: ClusterRequest<'static> = ClusterRequest { published: None, api_server_port: 6443, pod_ranges: &[] };

type Fault = Box<dyn FnMut(&Request) -> Verdict + Send>;

/// A Podman of one test's own.
pub struct Host {
    pub namespace: Namespace,
    pub podman: Podman,
    /// All Podmans on a machine share one table of address leases, by network name, so no two tests may share this.
    cluster_id: String,
    proxy: Proxy,
    writes: Arc<AtomicUsize>,
    fault: Arc<Mutex<Fault>>,
    _service: Service,
}

impl Host {
    pub fn start(name: &str) -> Result<Self> {
        images::node(tools::NEW_KUBERNETES)?;
        images::haproxy()?;
        images::idle_node()?;
        let namespace = Namespace::create(&format!("podman-{name}"))?;
        // A run that was killed leaves its containers behind.
        Podman::of(&namespace)?.destroy()?;
        let podman = Podman::create(&namespace)?;
        let service = podman.serve()?;
        let (writes, fault) =
            (Arc::<AtomicUsize>::default(), Arc::new(Mutex::<Fault>::new(Box::new(|_| Verdict::Forward))));
        let (counter, verdict) = (writes.clone(), fault.clone());
        let proxy = Proxy::with_hook(&namespace, &podman.socket(), move |request| {
            counter.fetch_add(request.is_write().into(), Ordering::SeqCst);
            verdict.lock().unwrap()(request)
        })?;
        let cluster_id = format!("{name}-{}", std::process::id());
        Ok(Self { namespace, podman, cluster_id, proxy, writes, fault, _service: service })
    }

    /// Runs a test inside the host's network namespace.
    fn run(name: &str, test: impl AsyncFnOnce(&Self) -> Result<()> + Send) -> Result<()> {
        let host = Self::start(name)?;
        host.namespace
            .within(|| tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(test(&host)))
    }

    /// A backend that remembers nothing, as after a restart of the operator.
    fn backend(&self, podman: Value) -> Result<Arc<dyn Backend>> {
        open(&self.cluster_id, podman, &credentials(&self.proxy), None)
    }

    fn set_fault(&self, fault: impl FnMut(&Request) -> Verdict + Send + 'static) {
        *self.fault.lock().unwrap() = Box::new(fault);
    }

    fn writes(&self) -> usize {
        self.writes.load(Ordering::SeqCst)
    }

    fn cli(&self, arguments: &[&str]) -> Result<String> {
        Ok(self.podman.command().args(arguments).text()?.trim().to_owned())
    }

    /// How many containers, networks and volumes there are.
    fn census(&self) -> Result<[usize; 3]> {
        let count = |kind| self.podman.names(kind).map(|names| names.len());
        Ok([count("container")?, count("network")?, count("volume")?])
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        if let Err(error) = self.podman.destroy().and_then(|()| self.namespace.delete()) {
            eprintln!("could not remove {}: {error:#}", self.namespace.name());
        }
    }
}

fn open(
    id: &str,
    podman: Value,
    credentials: &Credentials,
    podman_socket: Option<PathBuf>,
) -> Result<Arc<dyn Backend>> {
    let spec = from_value(json!({"identityRef": {"name": "a"}, "clusterID": id, "podman": podman}))?;
    Ok(capstan_cloud::open(&spec, credentials, &Policy { podman_socket, ..Policy::default() })?)
}

fn credentials(proxy: &Proxy) -> Credentials {
    let secret = proxy.credentials("a");
    let entries = secret["stringData"].as_object().unwrap().iter();
    entries.map(|(key, value)| (key.clone(), value.as_str().unwrap().into())).collect()
}

fn published(endpoint: &ApiEndpoint) -> ClusterRequest<'_> {
    ClusterRequest { published: Some(endpoint), ..NEW }
}

fn user_data(command: &str) -> String {
    format!("#cloud-config\n{}", json!({"runcmd": [command]}))
}

/// A control-plane machine that runs `command`.
async fn create(backend: &dyn Backend, machine: &str, podman: Value, command: &str) -> capstan_cloud::Result<Instance> {
    let user_data = user_data(command);
    let request = InstanceRequest {
        machine,
        spec: &from_value(json!({"podman": podman})).unwrap(),
        kubernetes_version: tools::NEW_KUBERNETES.parse().ok(),
        control_plane: true,
        api_server_port: 6443,
        cluster_addresses: vec!["10.96.0.0/12".into()],
        group: None,
        failure_domain: None,
        user_data: user_data.as_bytes(),
        ignition: false,
    };
    backend.check_instance(&request).await?;
    backend.create_instance(&request).await
}

/// A socket inside a machine's network namespace.
fn listen(host: &Host, instance: &Instance, port: u16) -> Result<TcpListener> {
    let pid = host.cli(&["inspect", "--format={{.State.Pid}}", &instance.hostname])?;
    let network = std::fs::File::open(format!("/proc/{pid}/ns/net"))?;
    let listen = move || {
        move_into_link_name_space(network.as_fd(), Some(LinkNameSpaceType::Network))?;
        TcpListener::bind(("0.0.0.0", port))
    };
    Ok(std::thread::spawn(listen).join().unwrap()?)
}

/// Repeats `check` until it says yes.
async fn eventually(what: &str, mut check: impl AsyncFnMut() -> Result<bool>) -> Result<()> {
    for _ in 0..crate::fixture::PATIENCE * 4 {
        if check().await? {
            return Ok(());
        }
        tokio::time::sleep(std::time::Duration::from_millis(250)).await;
    }
    anyhow::bail!("timed out waiting for {what}")
}
