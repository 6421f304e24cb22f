//! `capstan takeover`: passes running clusters from upstream's kubeadm providers to ours, and back.

mod canary;
mod examine;
mod installation;
mod script;
mod verdict;
mod way_back;
mod workers;

use std::time::Duration;

use anyhow::{Result, ensure};

use self::canary::Canary;
use self::examine::Examiner;
use self::installation::Side;
use self::verdict::Report;
use crate::output::Form;
use crate::{management, output};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Say what would happen to each cluster if the other side were in charge, without changing anything
    Check {
        /// One Cluster [default: all in the namespace]
        cluster: Option<String>,
        /// Every Cluster in every namespace
        #[arg(long, short = 'A', conflicts_with_all = ["cluster", "namespace"])]
        all_namespaces: bool,
        /// How to print the report
        #[arg(long, short, default_value = "text")]
        output: Form,
        #[command(flatten)]
        management: management::Arguments,
    },
    /// Hand one cluster's KubeadmControlPlane to Capstan's control-plane provider, with upstream's still installed
    Start(OneCluster),
    /// Hand it back to upstream's provider
    Stop {
        #[command(flatten)]
        target: OneCluster,
        /// Do not wait for Capstan's provider to answer. Safe only while that does not run
        #[arg(long)]
        force: bool,
    },
    /// Check every cluster, and print the steps that replace upstream's two providers with capstan-kubeadm
    Replace(management::Arguments),
    /// Check every cluster, and print the steps that put upstream's two providers back
    Revert(management::Arguments),
}

#[derive(clap::Args)]
pub struct OneCluster {
    /// The Cluster's name
    cluster: String,
    /// How long to wait for the providers to answer
    #[arg(long, value_name = "SECONDS", default_value = "240")]
    timeout: u32,
    #[command(flatten)]
    management: management::Arguments,
}

pub async fn run(command: &Command) -> Result<()> {
    match command {
        Command::Check { cluster, all_namespaces, output, management } => {
            check(management, cluster.as_deref(), *all_namespaces, *output).await
        }
        Command::Start(target) => target.canary().await?.start().await,
        Command::Stop { target, force } => target.canary().await?.stop(*force).await,
        Command::Replace(management) => print_steps(management, Side::Capstan).await,
        Command::Revert(management) => print_steps(management, Side::Upstream).await,
    }
}

impl OneCluster {
    async fn canary(&self) -> Result<Canary> {
        let client = self.management.connect().await?;
        let namespace = self.management.namespace(&client);
        Canary::find(&client, namespace, &self.cluster, Duration::from_secs(self.timeout.into())).await
    }
}

async fn check(management: &management::Arguments, cluster: Option<&str>, everywhere: bool, form: Form) -> Result<()> {
    let client = management.connect().await?;
    let namespace = management.namespace(&client);
    let examiner = Examiner::new(&client).await?;
    let report = match cluster {
        Some(cluster) => examiner.one(namespace, cluster).await?,
        None => examiner.all(Some(namespace).filter(|_| !everywhere)).await?,
    };
    let printed = output::print(match form {
        Form::Text => report.text(),
        Form::Json => report.json()?,
    });
    // A reader that leaves early must not turn a failure into success.
    report.require_safe()?;
    printed
}

async fn print_steps(management: &management::Arguments, to: Side) -> Result<()> {
    ensure!(management.namespace.is_none(), "the providers serve every namespace, so --namespace has no place here");
    let client = management.connect().await?;
    let examiner = Examiner::new(&client).await?;
    ensure!(examiner.installation.side != to, "{to} serves the Kubeadm kinds already");
    let report = examiner.all(None).await?;
    require_safe(&report)?;
    output::print(script::write(&client, &report, management).await?)
}

/// For a command whose own output is something else.
fn require_safe(report: &Report) -> Result<()> {
    report.problems().for_each(output::error);
    report.require_safe()
}
