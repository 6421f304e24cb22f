//! The manual's ClusterResourceSet, with a manifest that stands in for a CNI's.

use anyhow::{Context, Result};
use capstan_lab::command::Run;
use capstan_lab::scenario::Cluster;
use capstan_lab::{kubectl, wait};

const MANUAL: &str = include_str!("../../../../docs/templates.md");
const MANIFEST: &str = "apiVersion: v1\nkind: Namespace\nmetadata: {name: from-the-recipe}\n";

pub fn follow(cluster: &Cluster) -> Result<()> {
    let recipe = MANUAL.split("```").find(|block| block.contains("kind: ClusterResourceSet"));
    let recipe = recipe.context("the manual has no recipe")?.trim_start_matches("yaml");
    let create = ["create", "configmap", "cni-default", "--from-file=cni.yaml=/dev/stdin"];
    cluster.management.command(&create).feed(MANIFEST.as_bytes())?;
    cluster.management.apply(&kubectl::parse(recipe)?)
}

pub fn require_applied(cluster: &Cluster) -> Result<()> {
    wait::until("the recipe's manifest", 120, || cluster.workload()?.get("namespace", "from-the-recipe").map(drop))
}
