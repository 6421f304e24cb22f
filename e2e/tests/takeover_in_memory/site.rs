//! A management cluster in which upstream's providers are in charge at first.

use std::process::{Command, Output};

use anyhow::{Result, ensure};
use capstan_lab::command::Run;
use capstan_lab::in_memory::{self, Flavor};
use capstan_lab::kubectl::{self, name};
use capstan_lab::processes::{Management, Process, Provider};
use capstan_lab::scenario::upstream::{ALL_KINDS, hand_to_upstream};
use capstan_lab::{cmd, tools, wait};
use serde_json::{Value, json};

use crate::tenant::Tenant;

pub struct Site {
    pub management: Management,
}

impl Site {
    /// With our ordinary control-plane provider beside upstream's.
    pub fn for_canaries(name: &str) -> Result<Self> {
        let site = Self::start(name, Provider::KUBEADM)?;
        site.management.add(&[Provider::ControlPlane])?;
        site.run(Provider::ControlPlane)?;
        Ok(site)
    }

    pub fn start(name: &str, kubeadm: [Provider; 2]) -> Result<Self> {
        let management = Management::start(name, &[[Provider::Core, Provider::InMemory], kubeadm].concat())?;
        let site = Self { management };
        site.declare(Provider::Core)?;
        kubeadm.into_iter().try_for_each(|provider| site.declare(provider))?;
        Ok(site)
    }

    pub fn run(&self, provider: Provider) -> Result<()> {
        self.management.serve(&[provider], |_| Vec::new())
    }

    /// What clusterctl does in the printed steps, for providers that are processes.
    pub fn exchange(&self, old: [Provider; 2], new: [Provider; 2]) -> Result<()> {
        for provider in old {
            let api = self.management.api().in_namespace(&provider.namespace());
            api.delete("Deployment", name(&deployment(provider)?))?;
        }
        self.management.exchange(&old, &new)?;
        new.into_iter().try_for_each(|provider| self.declare(provider))?;
        self.management.serve(&new, |_| Vec::new())?;
        self.wait_for_kinds()
    }

    /// The API server refuses requests for a moment after a CRD has changed.
    pub fn wait_for_kinds(&self) -> Result<()> {
        let list = |kind: &&str| self.management.api().list(&format!("Kubeadm{kind}")).map(drop);
        wait::until("the kinds to be served", 60, || ALL_KINDS.iter().try_for_each(list))
    }

    /// Creates a cluster of upstream's kinds in a namespace of its own name, and does not wait for it.
    pub fn create(&self, name: &str, flavor: Flavor) -> Result<Tenant> {
        let mut objects = in_memory::manifest(flavor, name)?;
        hand_to_upstream(&mut objects, &ALL_KINDS)?;
        let api = self.management.namespace(name)?;
        objects.iter().try_for_each(|object| api.create(object).map(drop))?;
        Ok(Tenant { api, flavor })
    }

    /// Applies objects server-side, as a Git operator would.
    pub fn apply(&self, namespace: &str, manifest: &str) -> Result<()> {
        self.management
            .kubectl(&["apply", "--server-side", "--namespace", namespace, "--filename=-"], manifest)
            .map(drop)
    }

    /// Runs `capstan takeover` with these words, which must succeed.
    pub fn takeover(&self, words: &str) -> Result<String> {
        self.management.sandbox().within(|| self.command(words)?.text())
    }

    /// Gives what a run that must fail has printed.
    pub fn refusal(&self, words: &str) -> Result<String> {
        let Output { status, stdout, stderr } =
            self.management.sandbox().within(|| Ok(self.command(words)?.output()?))?;
        let printed = String::from_utf8([stdout, stderr].concat())?;
        ensure!(status.code() == Some(1), "{words} ended with {status}: {printed}");
        Ok(printed)
    }

    /// It is killed when the result is dropped.
    pub fn spawn_takeover(&self, words: &str) -> Result<Process> {
        self.management.sandbox().spawn("capstan", &self.command(words)?)
    }

    /// The report on every cluster, all of which must be safe.
    pub fn check(&self) -> Result<Vec<Value>> {
        let report: Value = serde_json::from_str(&self.takeover("check -A --output=json")?)?;
        ensure!(report["safe"] == true, "{report:#}");
        Ok(kubectl::items(&report["clusters"]).to_vec())
    }

    fn command(&self, words: &str) -> Result<Command> {
        let mut command = cmd!(tools::workspace_binary("capstan")?, "takeover");
        command.args(words.split(' ')).arg("--kubeconfig").arg(self.management.kubeconfig());
        Ok(command)
    }

    /// The command reads a provider's version and gates from its Deployment, of which no pod comes here.
    fn declare(&self, provider: Provider) -> Result<()> {
        let mut deployment = deployment(provider)?;
        let version = if Provider::OLDER_KUBEADM.contains(&provider) { "v1.11.5" } else { tools::CLUSTER_API_VERSION };
        deployment["spec"]["template"]["spec"]["containers"][0]["image"] =
            json!(format!("localhost/manager:{version}"));
        self.management.api().create(&deployment).map(drop)
    }
}

pub fn deployment(provider: Provider) -> Result<Value> {
    Ok(provider.components()?.into_iter().find(|object| object["kind"] == "Deployment").unwrap_or_default())
}
