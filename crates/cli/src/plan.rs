//! `capstan plan`: what `kubectl apply` of some files would do to running machines. It only ever reads.
//!
//! `world` gives each object as it is and as it would be. `topology` works out what core would make of a class, and
//! `plain` follows the references of everything else. Both hand their edits to `control_plane` and `workers`, which
//! say what becomes of the machines.

mod admission;
mod content;
mod control_plane;
mod edit;
mod files;
mod plain;
pub mod report;
mod spelling;
mod topology;
mod workers;
mod world;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};

use self::report::Action;
use self::world::{Name, World};
use crate::output::Form;
use crate::{management, output};

const HAS_CHANGES: u8 = 2;

#[derive(clap::Args)]
pub struct Arguments {
    /// A YAML or JSON file, a folder of them, or - for standard input. It may be repeated
    #[arg(long = "filename", short, value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// Read the folders within a folder too
    #[arg(long, short = 'R')]
    recursive: bool,
    /// Exit with 0 if nothing would change, with 2 if something would or might, and with 1 on any error
    #[arg(long)]
    detailed_exitcode: bool,
    /// How to print the plan
    #[arg(long, short, default_value = "text")]
    output: Form,
    #[command(flatten)]
    management: management::Arguments,
}

pub async fn run(arguments: &Arguments) -> Result<ExitCode> {
    let objects = files::read(&arguments.files, arguments.recursive)?;
    let client = arguments.management.connect().await?;
    let mut world = World::new(&client, arguments.management.namespace.as_deref(), objects)?;

    let changed = changed(&mut world).await?;
    let mut entries = topology::plan(&mut world, &changed).await?;
    let planned = entries.iter().map(|entry| entry.object.clone()).collect();
    entries.retain(|entry| entry.action != Action::None || !entry.warnings.is_empty());
    entries.extend(plain::plan(&mut world, &changed, &planned).await?);
    entries.sort_by_cached_key(|entry| (entry.object.namespace.clone(), entry.cluster.clone()));

    for entry in &entries {
        entry.warnings.iter().for_each(|warning| output::warn(format_args!("{}: {warning}", entry.object)));
        entry.error.iter().for_each(|error| output::error(format_args!("{}: {error}", world.place(&entry.object))));
    }
    let has_changes = entries.iter().any(|entry| entry.action != Action::None);
    let document = serde_json::json!({"changes": has_changes, "objects": entries});
    match arguments.output.print(&document, || report::text(&entries)) {
        // The exit code is an answer too.
        Err(error) if error.is::<output::Closed>() => {}
        printed => printed?,
    }

    let failures = entries.iter().filter(|entry| entry.error.is_some()).count();
    ensure!(failures == 0, "{failures} of {} objects have no plan", entries.len());
    Ok(if has_changes && arguments.detailed_exitcode { HAS_CHANGES.into() } else { ExitCode::SUCCESS })
}

/// A Secret may well be encrypted in the files, or closed to this user. The rest is planned all the same.
async fn changed(world: &mut World) -> Result<BTreeSet<Name>> {
    let mut changed = BTreeSet::new();
    for name in world.in_files() {
        match world.get(&name, None).await {
            Ok(versions) => changed.extend(versions.is_changed().then_some(name)),
            Err(error) if name.is_secret() => {
                output::warn(format_args!("{} is not compared: {error:#}", world.place(&name)));
                world.leave_out(&name);
            }
            Err(error) => return Err(error.context(world.place(&name))),
        }
    }
    Ok(changed)
}
