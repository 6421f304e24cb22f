//! etcd, kube-apiserver and kube-controller-manager.

use std::fs;
use std::path::Path;

use anyhow::Result;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use capstan_pki::{Authority, BootstrapToken, KeyAlgorithm, KeyPair, generate_ca};
use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::audit;
use super::sandbox::{Process, Sandbox};
use crate::cmd;
use crate::tools::{self, NEW_KUBERNETES};

pub const API_SERVER: &str = "127.0.0.1:16443";
pub const ADMIN_KUBECONFIG: &str = "admin.kubeconfig";
const ETCD: &str = "http://127.0.0.1:12379";

pub struct ControlPlane {
    ca: KeyPair,
    admin_token: String,
    api_server: Option<Process>,
    processes: Vec<Process>,
}

impl ControlPlane {
    pub fn start(sandbox: &Sandbox) -> Result<Self> {
        let ca = generate_ca("management", KeyAlgorithm::EcdsaP256, 2, Timestamp::now())?;
        let mut this =
            Self { ca, admin_token: BootstrapToken::generate().expose(), api_server: None, processes: Vec::new() };
        let folder = sandbox.folder();
        this.issue_certificate(folder)?;
        fs::write(folder.join("tokens.csv"), format!("{},admin,admin,system:masters\n", this.admin_token))?;
        fs::write(folder.join(ADMIN_KUBECONFIG), this.admin_kubeconfig())?;
        fs::write(folder.join("audit-policy.json"), audit::policy().to_string())?;

        let mut etcd = cmd!(tools::etcd(NEW_KUBERNETES)?, "--data-dir=etcd", "--unsafe-no-fsync", "--log-level=warn");
        etcd.args(["--listen-client-urls", ETCD, "--advertise-client-urls", ETCD]);
        this.processes.push(sandbox.spawn("etcd", &etcd)?);

        this.api_server = Some(Self::spawn_api_server(sandbox)?);
        Ok(this)
    }

    /// Kills the API server and starts it again.
    pub fn restart_api_server(&mut self, sandbox: &Sandbox) -> Result<()> {
        self.api_server = None;
        self.api_server = Some(Self::spawn_api_server(sandbox)?);
        Ok(())
    }

    fn spawn_api_server(sandbox: &Sandbox) -> Result<Process> {
        let mut api_server = cmd!(tools::kubernetes(NEW_KUBERNETES, "kube-apiserver")?, "--etcd-servers", ETCD);
        api_server.env("GOGC", "300").args([
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--secure-port=16443",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.0.0.0/24",
            "--tls-cert-file=tls.crt",
            "--tls-private-key-file=tls.key",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            "--allow-privileged",
            "--service-account-issuer=management",
            "--service-account-key-file=tls.key",
            "--service-account-signing-key-file=tls.key",
            // Some distributions turn this on, and it asks more of a provider's roles.
            "--enable-admission-plugins=OwnerReferencesPermissionEnforcement",
            "--enable-priority-and-fairness=false",
            "--audit-policy-file=audit-policy.json",
            // In megabytes. The log is read as one file.
            "--audit-log-maxsize=100000",
        ]);
        sandbox.spawn("kube-apiserver", api_server.args(["--audit-log-path", audit::FILE]))
    }

    pub fn start_controllers(&mut self, sandbox: &Sandbox) -> Result<()> {
        let mut manager = cmd!(tools::kubernetes(NEW_KUBERNETES, "kube-controller-manager")?);
        manager.args(["--kubeconfig", ADMIN_KUBECONFIG, "--leader-elect=false", "--secure-port=0"]);
        manager.args([
            "--controllers=garbagecollector,namespace,pvc-protection,clusterrole-aggregation",
            "--kube-api-qps=200",
        ]);
        self.processes.push(sandbox.spawn("kube-controller-manager", &manager)?);
        Ok(())
    }

    pub fn ca(&self) -> &str {
        &self.ca.cert
    }

    pub fn issue_certificate(&self, folder: &Path) -> Result<String> {
        let (now, lifetime) = (Timestamp::now(), SignedDuration::from_hours(24));
        let authority = Authority::load(&self.ca, now)?;
        let pair = authority.issue_server("loopback", &["127.0.0.1"], KeyAlgorithm::EcdsaP256, lifetime, now)?;
        fs::create_dir_all(folder)?;
        fs::write(folder.join("tls.key"), &pair.key)?;
        fs::write(folder.join("tls.crt"), &pair.cert)?;
        Ok(pair.cert)
    }

    pub fn admin_kubeconfig(&self) -> String {
        self.kubeconfig(&format!("https://{API_SERVER}"), &self.admin_token)
    }

    pub fn kubeconfig(&self, server: &str, token: &str) -> String {
        let cluster = json!({"server": server, "certificate-authority-data": STANDARD.encode(self.ca())});
        json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "management",
            "clusters": [{"name": "management", "cluster": cluster}],
            "users": [{"name": "management", "user": {"token": token}}],
            "contexts": [{"name": "management", "context": {"cluster": "management", "user": "management"}}],
        })
        .to_string()
    }
}
