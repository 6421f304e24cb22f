//! The integration tier's management cluster: Kubernetes' control plane and the providers, as plain processes in a
//! network namespace with no uplink.
//!
//! Providers are installed from their real kustomize trees, and each runs as its own ServiceAccount, so a missing
//! RBAC rule fails here as it would in a pod. Logs stay in `<cache>/processes/<name>` until the next run.

mod api;
mod audit;
mod control_plane;
mod front;
mod http_proxy;
mod operator;
mod provider;
mod sandbox;
mod tenant;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::{Value, json};
use tokio_rustls::rustls::pki_types::CertificateDer;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::{ClientConfig, RootCertStore, crypto};

pub use self::api::{Api, Reply, condition};
pub use self::audit::{AuditLog, Request};
pub use self::control_plane::API_SERVER;
use self::control_plane::ControlPlane;
pub use self::front::{Conduct, Front};
pub use self::http_proxy::HttpProxy;
pub use self::operator::Operator;
pub use self::provider::Provider;
pub use self::sandbox::{Process, Sandbox};
pub use self::tenant::Tenant;
use crate::command::Run;
pub use crate::kubectl::parse as parse_yaml;
use crate::netns::Namespace;
use crate::tools::{self, Profile};
use crate::{cmd, wait};

pub struct Management {
    servers: Mutex<Vec<Operator>>,
    control_plane: ControlPlane,
    api: Api,
    profile: Profile,
    heap_limit: Option<u64>,
    sandbox: Arc<Sandbox>,
}

impl Management {
    /// A cluster of its own, with `providers` installed and running.
    pub fn start(name: &str, providers: &[Provider]) -> Result<Self> {
        let management = Self::install(Sandbox::new(name)?, providers)?;
        management.serve(providers, |_| Vec::new())?;
        Ok(management)
    }

    /// Like [`Self::start`], in a lab's namespace, so that the providers reach its Podman.
    pub fn start_in(namespace: &Namespace, providers: &[Provider]) -> Result<Self> {
        let management = Self::install(Sandbox::inside(namespace)?, providers)?;
        management.serve(providers, |_| Vec::new())?;
        Ok(management)
    }

    /// Core runs, and Capstan's three providers only answer their webhooks: a test [launches](Self::launch) the
    /// operators that it studies.
    pub fn webhooks_only(sandbox: Sandbox) -> Result<Self> {
        let management = Self::install(sandbox, &Provider::ALL)?;
        management.serve(&Provider::ALL, |provider| match provider {
            Provider::Core => Vec::new(),
            _ => vec![format!("--namespace={}", provider.namespace())],
        })?;
        Ok(management)
    }

    /// One [`Self::webhooks_only`] cluster for all the tests of this process. Each keeps to a namespace of its own.
    pub fn shared() -> Result<&'static Self> {
        static SHARED: OnceLock<Result<Management>> = OnceLock::new();
        let shared = SHARED.get_or_init(|| Self::webhooks_only(Sandbox::new("shared")?));
        shared.as_ref().map_err(|error| anyhow!("the shared management cluster did not start: {error:#}"))
    }

    /// Installs `providers` and runs none.
    pub fn install(sandbox: Sandbox, providers: &[Provider]) -> Result<Self> {
        let sandbox = Arc::new(sandbox);
        let mut control_plane = ControlPlane::start(&sandbox)?;
        let api = Api::connect(&sandbox, &control_plane.admin_kubeconfig())?;
        wait_until_ready(&api)?;
        for provider in providers {
            provider.install(&api, control_plane.ca()).with_context(|| format!("cannot install {provider:?}"))?;
        }
        // Started last, the garbage collector knows every kind at once; it looks for new ones only twice a minute.
        control_plane.start_controllers(&sandbox)?;
        wait::until("the installed roles to be aggregated", 120, || roles_are_aggregated(&api))?;
        Ok(Self { servers: Mutex::default(), control_plane, api, profile: Profile::Dev, heap_limit: None, sandbox })
    }

    /// Runs Capstan's operators from optimised builds.
    pub fn optimised(self) -> Self {
        Self { profile: Profile::Release, ..self }
    }

    /// Ends any of Capstan's operators that takes more than this many bytes.
    pub fn with_heap_limit(self, bytes: u64) -> Self {
        Self { heap_limit: Some(bytes), ..self }
    }

    /// Runs each provider with its webhooks, until the cluster ends.
    pub fn serve(&self, providers: &[Provider], flags: impl Fn(Provider) -> Vec<String>) -> Result<()> {
        let start = |provider: &Provider| {
            Operator::spawn(self, *provider, Some(provider.webhook_port()), &flags(*provider), &[])
        };
        let mut started = providers.iter().map(start).collect::<Result<Vec<_>>>()?;
        started.iter_mut().try_for_each(Operator::wait_until_ready)?;
        self.servers.lock().unwrap_or_else(PoisonError::into_inner).extend(started);
        Ok(())
    }

    /// Kills a provider that is [served](Self::serve).
    pub fn kill(&self, provider: Provider) {
        self.servers.lock().unwrap_or_else(PoisonError::into_inner).retain(|server| server.provider != provider);
    }

    /// Ends some providers, leaves their CRDs to others, and installs those without running them.
    pub fn exchange(&self, old: &[Provider], new: &[Provider]) -> Result<()> {
        for provider in old {
            self.kill(*provider);
            provider.remove_admission(&self.api)?;
        }
        self.add(new)
    }

    /// Installs more providers, and does not run them.
    pub fn add(&self, providers: &[Provider]) -> Result<()> {
        providers.iter().try_for_each(|provider| provider.install(&self.api, self.control_plane.ca()))?;
        wait::until("the installed roles to be aggregated", 120, || roles_are_aggregated(&self.api))
    }

    /// The process of a provider that is [served](Self::serve).
    pub fn process_id(&self, provider: Provider) -> Result<u32> {
        self.ask_server(provider, |server| Ok(server.process.id()))
    }

    /// The metrics page of a provider that is [served](Self::serve).
    pub fn metrics(&self, provider: Provider) -> Result<String> {
        self.ask_server(provider, Operator::metrics)
    }

    pub fn metrics_port(&self, provider: Provider) -> Result<u16> {
        self.ask_server(provider, |server| Ok(server.metrics_port))
    }

    fn ask_server<T>(&self, provider: Provider, ask: impl FnOnce(&Operator) -> Result<T>) -> Result<T> {
        let servers = self.servers.lock().unwrap_or_else(PoisonError::into_inner);
        let server = servers.iter().find(|server| server.provider == provider);
        ask(server.with_context(|| format!("{provider:?} does not run"))?)
    }

    /// Kills the API server, and waits until its successor is ready.
    pub fn restart_api_server(&mut self) -> Result<()> {
        self.control_plane.restart_api_server(&self.sandbox)?;
        wait_until_ready(&self.api)
    }

    /// Runs one more of Capstan's operators, without webhooks, until the result is dropped.
    pub fn launch(&self, provider: Provider, flags: &[&str]) -> Result<Operator> {
        self.launch_with(provider, flags, &[])
    }

    /// Like [`Self::launch`], with these variables in its environment.
    pub fn launch_with(&self, provider: Provider, flags: &[&str], variables: &[(&str, &str)]) -> Result<Operator> {
        let mut operator = self.spawn_with(provider, flags, variables)?;
        operator.wait_until_ready()?;
        Ok(operator)
    }

    /// Like [`Self::launch`], for a provider whose webhooks nothing else serves.
    pub fn launch_with_webhooks(&self, provider: Provider, flags: &[String]) -> Result<Operator> {
        let mut operator = Operator::spawn(self, provider, Some(provider.webhook_port()), flags, &[])?;
        operator.wait_until_ready()?;
        Ok(operator)
    }

    /// Like [`Self::launch`], without waiting for it to be ready.
    pub fn spawn(&self, provider: Provider, flags: &[&str]) -> Result<Operator> {
        self.spawn_with(provider, flags, &[])
    }

    fn spawn_with(&self, provider: Provider, flags: &[&str], variables: &[(&str, &str)]) -> Result<Operator> {
        let flags: Vec<_> = flags.iter().map(ToString::to_string).collect();
        Operator::spawn(self, provider, None, &flags, variables)
    }

    /// The administrator's client, in the namespace `default`.
    pub fn api(&self) -> &Api {
        &self.api
    }

    /// Creates a namespace, and returns the administrator's client for it.
    pub fn namespace(&self, name: &str) -> Result<Api> {
        self.api.create(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}))?;
        Ok(self.api.in_namespace(name))
    }

    /// A client for a workload cluster, given its kubeconfig.
    pub fn connect(&self, kubeconfig: &str) -> Result<Api> {
        Api::connect(&self.sandbox, kubeconfig)
    }

    /// Runs kubectl as the administrator.
    pub fn kubectl(&self, arguments: &[&str], input: &str) -> Result<String> {
        let mut kubectl = cmd!(tools::kubectl()?, "--kubeconfig", self.kubeconfig(), "--cache-dir");
        kubectl.arg(self.folder().join("kubectl")).args(arguments);
        self.sandbox.within(|| kubectl.feed(input.as_bytes()))
    }

    /// The `capstan` command against this cluster, to be run within its sandbox.
    pub fn capstan(&self, words: &str) -> Result<Command> {
        let mut command = cmd!(tools::workspace_binary("capstan")?);
        command.args(words.split(' ')).env("KUBECONFIG", self.kubeconfig());
        Ok(command)
    }

    /// The administrator's kubeconfig, for programs started through [`Self::sandbox`].
    pub fn kubeconfig(&self) -> PathBuf {
        self.folder().join(control_plane::ADMIN_KUBECONFIG)
    }

    /// A kubeconfig that reaches `server` as the provider's ServiceAccount.
    pub fn kubeconfig_for(&self, provider: Provider, server: &str) -> Result<String> {
        let path = format!("/api/v1/namespaces/{}/serviceaccounts/{}/token", provider.namespace(), provider.account());
        let issued = self.api.request("POST", &path, Some(&json!({"spec": {"expirationSeconds": 86400}})))?.ok()?;
        Ok(self.control_plane.kubeconfig(server, issued["status"]["token"].as_str().context("no token was issued")?))
    }

    /// Writes a new `tls.crt` and `tls.key` for 127.0.0.1, which the API server trusts, and returns the certificate.
    pub fn issue_certificate(&self, folder: &Path) -> Result<String> {
        self.control_plane.issue_certificate(folder)
    }

    /// TLS settings that trust the API server and the webhooks.
    pub fn tls_client(&self) -> Result<Arc<ClientConfig>> {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(self.control_plane.ca().as_bytes())?)?;
        let builder = ClientConfig::builder_with_provider(Arc::new(crypto::aws_lc_rs::default_provider()));
        Ok(Arc::new(builder.with_safe_default_protocol_versions()?.with_root_certificates(roots).with_no_client_auth()))
    }

    /// Every request that the provider's ServiceAccount has made, from the API server's audit log.
    pub fn requests(&self, provider: Provider) -> Result<Vec<Request>> {
        self.audit_log()?.read(&[provider])
    }

    pub fn audit_log(&self) -> Result<AuditLog> {
        AuditLog::open(self.folder())
    }

    /// The Secret by which this API server stands in for that of a workload cluster.
    pub fn lent_kubeconfig(&self, cluster: &str) -> Value {
        json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": format!("{cluster}-kubeconfig"), "labels": {"cluster.x-k8s.io/cluster-name": cluster}},
            "stringData": {"value": self.control_plane.admin_kubeconfig()},
        })
    }

    pub fn sandbox(&self) -> &Arc<Sandbox> {
        &self.sandbox
    }

    /// Holds the logs.
    pub fn folder(&self) -> &Path {
        self.sandbox.folder()
    }
}

fn wait_until_ready(api: &Api) -> Result<()> {
    wait::until("the API server", 180, || api.request("GET", "/readyz", None)?.ok()).map(drop)
}

fn roles_are_aggregated(api: &Api) -> Result<()> {
    let is_pending = |role: &Value| role["aggregationRule"].is_object() && role["rules"][0].is_null();
    let pending: Vec<_> = api.list("ClusterRole")?.into_iter().filter(is_pending).collect();
    ensure!(pending.is_empty(), "{} have no rules yet", pending.len());
    Ok(())
}
