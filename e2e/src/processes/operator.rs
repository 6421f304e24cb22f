//! One provider's process.

use std::fs;
use std::sync::Arc;

use anyhow::{Result, ensure};

use super::{API_SERVER, Management, Process, Provider, Sandbox};
use crate::{cmd, wait};

/// A running operator, killed when dropped.
pub struct Operator {
    pub process: Process,
    pub provider: Provider,
    health_port: u16,
    pub(super) metrics_port: u16,
    sandbox: Arc<Sandbox>,
}

impl Operator {
    pub(super) fn spawn(
        management: &Management,
        provider: Provider,
        webhook_port: Option<u16>,
        flags: &[String],
        variables: &[(&str, &str)],
    ) -> Result<Self> {
        ensure!(provider.is_capstan() || webhook_port.is_some(), "{provider:?} cannot run without its webhooks");
        let sandbox = management.sandbox().clone();
        let (health_port, metrics_port) = (sandbox.port(), sandbox.port());
        let name = format!("{}-{health_port}", provider.name());

        let program = provider.program(management.profile)?;
        let mut command = match management.heap_limit.filter(|_| provider.is_capstan()) {
            Some(bytes) => cmd!("prlimit", format!("--data={bytes}"), program),
            None => cmd!(program),
        };
        command.arg(format!("--health-addr=127.0.0.1:{health_port}"));
        if !flags.iter().any(|flag| flag.starts_with("--kubeconfig")) {
            let kubeconfig = sandbox.folder().join(format!("{name}.kubeconfig"));
            fs::write(&kubeconfig, management.kubeconfig_for(provider, &format!("https://{API_SERVER}"))?)?;
            command.arg("--kubeconfig").arg(kubeconfig);
        }
        if let Some(port) = webhook_port {
            let certificates = sandbox.folder().join(format!("{name}-webhook"));
            management.issue_certificate(&certificates)?;
            command.arg("--webhook-cert-dir").arg(certificates);
            command.arg(match provider.is_capstan() {
                true => format!("--webhook-addr=127.0.0.1:{port}"),
                false => format!("--webhook-port={port}"),
            });
        }
        let metrics = format!("127.0.0.1:{metrics_port}");
        let upstream = ["--diagnostics-address", &metrics, "--insecure-diagnostics"];
        match provider {
            Provider::Core => {
                command.args(upstream).arg("--feature-gates=ClusterTopology=true,MachineTaintPropagation=true")
            }
            Provider::KubeadmBootstrap | Provider::OlderKubeadmBootstrap => command.args(upstream),
            Provider::KubeadmControlPlane | Provider::OlderKubeadmControlPlane => {
                command.args(upstream).arg("--feature-gates=ClusterTopology=true")
            }
            Provider::BootstrapForKubeadm | Provider::ControlPlaneForKubeadm => {
                command.args(["--kinds=kubeadm", "--metrics-addr", &metrics])
            }
            Provider::InMemory => {
                // It asks Docker about every template, and must not find the machine's own.
                command.env("DOCKER_HOST", "unix://no-docker.sock").env("POD_IP", "127.0.0.1");
                command.args(upstream).arg("--feature-gates=ClusterTopology=true")
            }
            _ => command.args(["--metrics-addr", &metrics]),
        };
        let process = sandbox.spawn(&name, command.args(flags).envs(variables.iter().copied()))?;
        Ok(Self { process, provider, health_port, metrics_port, sandbox })
    }

    pub fn wait_until_ready(&mut self) -> Result<()> {
        wait::until(&format!("{} to be ready", self.provider.name()), 180, || {
            // An operator that has ended will never be ready.
            if let Err(ended) = self.process.require_running() {
                return Ok(Err(ended));
            }
            let (status, page) = self.probe("/readyz")?;
            ensure!(status == 200, "{page}");
            Ok(Ok(()))
        })?
    }

    /// The status and body of `/healthz` or `/readyz`.
    pub fn probe(&self, path: &str) -> Result<(u16, String)> {
        self.sandbox.http_get(self.health_port, path)
    }

    pub fn metrics(&self) -> Result<String> {
        let (status, page) = self.sandbox.http_get(self.metrics_port, "/metrics")?;
        ensure!(status == 200, "/metrics answers {status}: {page}");
        Ok(page)
    }

    /// All that it has printed.
    pub fn log(&self) -> Result<String> {
        self.process.log()
    }
}
