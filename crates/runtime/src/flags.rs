use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use tracing::level_filters::LevelFilter;

/// The flags that all operators share.
#[derive(Clone, Debug, clap::Args)]
pub struct Flags {
    /// The management cluster's kubeconfig [default: $KUBECONFIG, ~/.kube/config, then the pod's service account]
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// Watch only this namespace [default: all]
    #[arg(long)]
    pub namespace: Option<String>,
    /// Work only on objects whose cluster.x-k8s.io/watch-filter label has this value
    #[arg(long, value_name = "VALUE")]
    pub watch_filter: Option<String>,
    /// Work only while holding a Lease, so that several replicas can run
    #[arg(long, num_args = 0..=1, require_equals = true, default_value_t = false, default_missing_value = "true")]
    #[arg(action = clap::ArgAction::Set, value_name = "BOOL")]
    pub leader_elect: bool,
    /// Where the Lease lives [default: the pod's namespace]
    #[arg(long, value_name = "NAMESPACE")]
    pub leader_election_namespace: Option<String>,
    /// Serves /healthz and /readyz
    #[arg(long, value_name = "IP:PORT", default_value = "0.0.0.0:9440")]
    pub health_addr: SocketAddr,
    /// Serves /metrics
    #[arg(long, value_name = "IP:PORT", default_value = "0.0.0.0:8080")]
    pub metrics_addr: SocketAddr,
    /// Serves the webhooks
    #[arg(long, value_name = "IP:PORT", default_value = "0.0.0.0:9443")]
    pub webhook_addr: SocketAddr,
    /// Holds tls.crt and tls.key, which are read again when they change. Without it no webhook is served
    #[arg(long, value_name = "DIR")]
    pub webhook_cert_dir: Option<PathBuf>,
    /// How log lines are written
    #[arg(long, value_enum, default_value = "text")]
    pub log_format: LogFormat,
    /// error, warn, info or debug
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    pub log_level: LevelFilter,
    /// How many objects of one kind are worked on at once
    #[arg(long, value_name = "N", default_value = "100")]
    pub concurrency: NonZeroUsize,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}
