//! `capstan status`: each cluster in a row, worst first, or one cluster in full.

mod detail;
mod fleet;
mod rows;

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde_json::json;

use self::detail::Detail;
use self::fleet::{Fleet, Scope};
use self::rows::Row;
use crate::management;
use crate::output::{self, Form};

#[derive(clap::Args)]
pub struct Arguments {
    /// A Cluster's name, to see its machines and what each waits for
    #[arg(conflicts_with_all = ["all_namespaces", "selector"])]
    cluster: Option<String>,
    /// Look in every namespace
    #[arg(long, short = 'A')]
    all_namespaces: bool,
    /// Only the Clusters with these labels
    #[arg(long, short = 'l', value_name = "SELECTOR")]
    selector: Option<String>,
    /// Go on, and print each cluster again when it changes
    #[arg(long, short)]
    watch: bool,
    /// How to print it. With --watch, JSON is one line for each change
    #[arg(long, short, default_value = "text")]
    output: Form,
    #[command(flatten)]
    management: management::Arguments,
}

pub async fn run(arguments: &Arguments) -> Result<()> {
    let client = arguments.management.connect().await?;
    let namespace = Some(arguments.management.namespace(&client)).filter(|_| !arguments.all_namespaces);
    let scope = Scope { namespace, cluster: arguments.cluster.as_deref(), selector: arguments.selector.as_deref() };
    let fleet = Fleet::read(&client, &scope).await?;
    let now = Timestamp::now();
    let absence = |name| format!("there is no Cluster {name} in the namespace {}", namespace.unwrap_or_default());
    let detail = |fleet: &Fleet, name| Detail::of(fleet, Timestamp::now()).with_context(|| absence(name));

    match scope.cluster {
        Some(name) if arguments.watch => {
            let mut last = None;
            fleet
                .watch(&client, &scope, |fleet| print_if_changed(detail(fleet, name)?, &mut last, arguments.output))
                .await
        }
        Some(name) => {
            let detail = detail(&fleet, name)?;
            arguments.output.print(&detail, || detail.text(now))
        }
        None if arguments.watch => {
            let mut shown = None;
            fleet.watch(&client, &scope, |fleet| print_changes(fleet, &mut shown, arguments.output)).await
        }
        None => {
            let rows = rows::of(&fleet, now);
            let text =
                || if rows.is_empty() { "There are no clusters.\n".into() } else { rows::lines(&rows, now).concat() };
            arguments.output.print(&json!({"clusters": rows}), text)
        }
    }
}

fn print_if_changed(detail: Detail, last: &mut Option<Detail>, form: Form) -> Result<()> {
    if last.as_ref() == Some(&detail) {
        return Ok(());
    }
    let text = match form {
        Form::Text => detail.text(Timestamp::now()),
        Form::Json => serde_json::to_string(&detail)?,
    };
    *last = Some(detail);
    output::print(text + "\n")
}

/// `shown` is by namespace and name, and `None` until the header has been printed.
fn print_changes(fleet: &Fleet, shown: &mut Option<BTreeMap<(String, String), Row>>, form: Form) -> Result<()> {
    let now = Timestamp::now();
    let mut rows = rows::of(fleet, now);
    let present: BTreeMap<_, _> = rows.iter().map(|row| (row.key(), row.clone())).collect();
    let gone = shown.iter().flatten().filter(|(key, _)| !present.contains_key(key));
    rows.extend(gone.map(|(_, row)| row.deleted()));

    let mut lines = rows::lines(&rows, now);
    let header = lines.remove(0);
    let mut text = if shown.is_none() && matches!(form, Form::Text) { header } else { String::new() };
    let before = shown.replace(present).unwrap_or_default();
    for (row, line) in rows.iter().zip(lines).filter(|(row, _)| before.get(&row.key()) != Some(row)) {
        text += &match form {
            Form::Text => line,
            Form::Json => serde_json::to_string(row)? + "\n",
        };
    }
    output::print(text)
}
