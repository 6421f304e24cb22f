//! `capstan rollout restart`: replaces a control plane's or a MachineDeployment's machines.

use anyhow::{Context, Result, ensure};
use capstan_api::capi::MachineDeployment;
use capstan_api::family::{ControlPlane, Family};
use capstan_api::meta::whole_seconds;
use jiff::Timestamp;
use kube::Api;
use kube::api::{ApiResource, DynamicObject, Patch, PatchParams};
use serde_json::json;

use crate::management::answer;
use crate::{management, output};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Replace each machine, by the object's own strategy and within its maintenance window
    Restart(Arguments),
}

#[derive(clap::Args)]
pub struct Arguments {
    /// capstancontrolplane/NAME, kubeadmcontrolplane/NAME or machinedeployment/NAME; or ccp, kcp and md for short
    #[arg(value_name = "KIND/NAME", required = true, value_parser = object)]
    objects: Vec<(ApiResource, String)>,
    #[command(flatten)]
    management: management::Arguments,
}

/// What a user would type to restart this object.
pub fn command(kind: &str, namespace: &str, name: &str) -> String {
    format!("capstan rollout restart {}/{name} --namespace {namespace}", kind.to_lowercase())
}

pub async fn run(Command::Restart(arguments): &Command) -> Result<()> {
    let client = arguments.management.connect().await?;
    for (resource, name) in &arguments.objects {
        let api = Api::namespaced_with(client.clone(), arguments.management.namespace(&client), resource);
        let title = format!("{} {name}", resource.kind);
        let outcome = answer(restart(&api, name)).await;
        outcome.with_context(|| format!("cannot restart {title}"))?;
        output::print(format!("{title} restarted\n"))?;
    }
    Ok(())
}

async fn restart(api: &Api<DynamicObject>, name: &str) -> Result<()> {
    let now = whole_seconds(Timestamp::now());
    let object = api.get(name).await?;
    let planned = object.data["spec"]["rollout"]["after"].as_str().and_then(|time| time.parse::<Timestamp>().ok());
    let planned = planned.unwrap_or(now);
    ensure!(planned <= now, "its spec.rollout.after plans a rollout for {planned}; remove that first");
    api.patch(name, &PatchParams::default(), &Patch::Merge(json!({"spec": {"rollout": {"after": now}}}))).await?;
    Ok(())
}

fn object(text: &str) -> Result<(ApiResource, String), &'static str> {
    let (kind, name) = text.split_once('/').filter(|(_, name)| !name.is_empty()).ok_or("expected KIND/NAME")?;
    // `kubectl get -o name` adds the group.
    let kind = kind.split('.').next().unwrap_or_default().to_lowercase();
    let resource = match kind.trim_end_matches('s') {
        "capstancontrolplane" | "ccp" => ApiResource::erase::<ControlPlane>(&Family::Capstan),
        "kubeadmcontrolplane" | "kcp" => ApiResource::erase::<ControlPlane>(&Family::Kubeadm),
        "machinedeployment" | "md" => ApiResource::erase::<MachineDeployment>(&()),
        _ => return Err("the kind must be capstancontrolplane, kubeadmcontrolplane or machinedeployment"),
    };
    Ok((resource, name.to_owned()))
}
