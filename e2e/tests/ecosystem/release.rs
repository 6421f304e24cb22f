//! A release as a stranger gets it.

use std::fs;

use anyhow::{Result, ensure};
use capstan_lab::command::Run;
use capstan_lab::lab::Lab;
use capstan_lab::release::{self, PROVIDERS, Stamp};
use capstan_lab::scenario::{self, Shape};
use capstan_lab::tools::{self, Profile};
use capstan_lab::{cache, cmd};

use crate::support::PATIENCE;

/// A name that never resolves, so only the loaded images can run.
const REGISTRY: &str = "registry.invalid/team";
const VERSION: &str = concat!("v", env!("CARGO_PKG_VERSION_MAJOR"), ".", env!("CARGO_PKG_VERSION_MINOR"), ".998");

#[test]
#[ignore = "needs the lab"]
fn the_flat_assets_install_and_make_a_cluster() -> Result<()> {
    let (lab, shape, stamp) = (Lab::current()?, Shape::new(1, 1), Stamp::new(REGISTRY, VERSION)?);
    let built = tempfile::tempdir_in(cache::root()?)?;
    release::write(built.path(), Profile::Dev, &stamp)?;
    release::write_ccm(built.path(), Profile::Dev, &stamp)?;
    for entry in fs::read_dir(release::assets(built.path(), VERSION))? {
        let (path, checkout) = (entry?.path(), tools::repository().to_string_lossy());
        let text = fs::read_to_string(&path)?;
        ensure!(!text.contains(&*checkout) && !text.contains(release::VERSION), "{} is not stamped", path.display());
    }

    lab.with_release(built.path(), VERSION, || {
        lab.reinstall(VERSION)?;
        for provider in PROVIDERS {
            let pods = lab.kubectl()?.in_namespace(&provider.namespace()).list("pods")?;
            let runs_it = |pod: &serde_json::Value| pod["spec"]["containers"][0]["image"] == stamp.image(provider);
            ensure!(pods.iter().any(runs_it), "{} does not run {}", provider.name(), stamp.image(provider));
        }
        scenario::run("released", shape, |cluster| {
            cluster.apply()?;
            cluster.wait_for(shape, PATIENCE)?;
            cluster.require_pod_network()
        })
    })
}

/// Cluster API's Tiltfile builds each folder with kustomize, and runs `/manager` in the container of that name.
#[test]
#[ignore = "needs the lab"]
fn tilt_finds_each_provider() -> Result<()> {
    let (lab, root) = (Lab::current()?, tools::repository());
    let entries: Vec<serde_json::Value> = serde_json::from_slice(&fs::read(root.join("tilt-provider.json"))?)?;
    assert_eq!(entries.len(), PROVIDERS.len());
    for (entry, provider) in entries.iter().zip(PROVIDERS) {
        assert_eq!(entry["config"]["version"], release::VERSION);
        let folder = root.join(capstan_lab::kubectl::text(&entry["config"]["kustomize_folder"]));
        assert!(cmd!(tools::kustomize()?, "build", folder).text()?.contains(&Stamp::default().image(provider)));
        let deployment = format!("deployment/{}", provider.name());
        let run = ["exec", &deployment, "--container=manager", "--", "/manager", "--version"];
        let said = lab.kubectl()?.in_namespace(&provider.namespace()).command(&run).text()?;
        assert_eq!(said.trim(), format!("{} {}", provider.name(), &release::VERSION[1..]));
    }
    Ok(())
}
