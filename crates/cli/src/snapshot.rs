//! `capstan snapshot`: has one taken, and waits for it.

use anyhow::Result;
use capstan_api::conditions;
use capstan_api::control_plane::SNAPSHOTS_HEALTHY;
use capstan_api::meta::whole_seconds;
use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use crate::management;
use crate::output::Form;
use crate::target::{self, Look, Target, own_status};

#[derive(clap::Args)]
pub struct Arguments {
    /// The Cluster's name
    cluster: String,
    /// How long to wait
    #[arg(long, value_name = "SECONDS", default_value = "900")]
    timeout: u32,
    /// How to print the result
    #[arg(long, short, default_value = "text")]
    output: Form,
    #[command(flatten)]
    management: management::Arguments,
}

pub async fn run(arguments: &Arguments) -> Result<()> {
    let target = Target::find(&arguments.management, &arguments.cluster).await?;
    target.store()?;
    // The field keeps whole seconds, and this machine's clock may be behind the operator's.
    let newest = own_status(&target.control_plane).last_snapshot.map(|snapshot| snapshot.time.0);
    let after = whole_seconds(Timestamp::now()).max(newest.unwrap_or_default()) + SignedDuration::from_secs(1);
    target.ask(json!({"etcd": {"snapshots": {"after": after}}})).await?;

    let taken = target::follow(arguments.timeout, async || {
        let control_plane = target.reread().await?;
        if let Some(taken) = own_status(&control_plane).last_snapshot.filter(|snapshot| snapshot.time.0 >= after) {
            return Ok(Look::Done(taken));
        }
        let trouble = conditions::find(control_plane.conditions(), SNAPSHOTS_HEALTHY).filter(|it| it.is_false());
        Ok(Look::Waiting(trouble.map_or("taking a snapshot", |trouble| &trouble.message).to_owned()))
    })
    .await?;
    arguments.output.print(&taken, || format!("{}\n", taken.name))
}
