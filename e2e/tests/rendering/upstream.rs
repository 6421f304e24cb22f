//! Upstream's bootstrap provider and our renderer, given the same specs.

pub mod cases;
mod comparable;
mod provider;

use anyhow::{Context, Result, ensure};
use capstan_lab::{corpus, progress};
use capstan_render::read_as_upstream;
use serde_json::Value;

use crate::fixture::render_after;
use crate::ignition;
use crate::node::{self, Depth, Reading};
use cases::Case;

#[test]
#[ignore = "needs the lab"]
fn gives_what_upstream_gives_and_is_valid_wherever_that_is() -> Result<()> {
    let mut cases = cases::own();
    cases.extend(cases::from_corpus(&corpus::load()?.unwrap_or_default())?);

    let (mut pairs, mut faults) = (Vec::new(), Vec::new());
    for (index, (case, theirs)) in cases.iter().zip(provider::render(&cases)?).enumerate() {
        match (render_after(read_as_upstream, &case.spec, case.role, case.version, &provider::name(index)), theirs) {
            (_, Err(refusal)) if case.is_own => faults.push(format!("{}: upstream refuses it: {refusal:#}", case.name)),
            (_, Err(refusal)) => progress!("{}: left out, as upstream refuses it: {refusal:#}", case.name),
            (Err(error), Ok(_)) => faults.push(format!("{}: {error:#}", case.name)),
            (Ok(ours), Ok(theirs)) => pairs.push((case, [ours.value, theirs])),
        }
    }
    let (ignition, cloud): (Vec<_>, Vec<_>) = pairs.iter().partition(|(case, _)| case.spec["format"] == "ignition");
    let documents: Vec<_> = cloud.iter().flat_map(|(_, documents)| documents).collect();
    let readings = node::cloud_init(&documents, Depth::Schema)?;
    let results =
        cloud.iter().zip(readings.chunks(2)).map(|((case, _), pair)| (case, cloud_config(case, &pair[0], &pair[1])));
    let results =
        results.chain(ignition.iter().map(|(case, [ours, theirs])| (case, ignition_config(case, ours, theirs))));
    faults.extend(results.filter_map(|(case, result)| Some(format!("{}: {:#}", case.name, result.err()?))));

    progress!("compared {} cloud-configs and {} Ignition configs with upstream's", cloud.len(), ignition.len());
    assert!(faults.is_empty(), "{}", faults.join("\n\n"));
    Ok(())
}

fn cloud_config(case: &Case, ours: &Reading, theirs: &Reading) -> Result<()> {
    ensure!(ours.config.is_object(), "cloud-init cannot read ours: {:?}", ours.error);
    if let Some(error) = &ours.error {
        ensure!(theirs.error.is_some(), "only ours fails cloud-init's schema: {error}");
        progress!("{}: both fail cloud-init's schema: {error}", case.name);
    }
    let path = node::kubeadm_path(case.role);
    kubeadm(case, node::file(&ours.config, path)?, node::file(&theirs.config, path).unwrap_or_default())?;

    if !theirs.config.is_object() && !case.is_own {
        progress!("{}: not compared, as cloud-init cannot read upstream's: {:?}", case.name, theirs.error);
        return Ok(());
    }
    same(comparable::cloud_config(&ours.config)?, comparable::cloud_config(&theirs.config)?)
}

fn ignition_config(case: &Case, ours: &str, theirs: &str) -> Result<()> {
    node::ignition_validate(ours)?;
    let (ours, theirs) = (serde_json::from_str(ours)?, serde_json::from_str(theirs)?);
    kubeadm(case, &ignition::file(&ours, "/etc/kubeadm.yml")?, &ignition::file(&theirs, "/etc/kubeadm.yml")?)?;
    same(comparable::ignition(ours)?, comparable::ignition(theirs)?)
}

fn kubeadm(case: &Case, ours: &str, theirs: &str) -> Result<()> {
    if case.version == cases::V1BETA3_KUBERNETES {
        // Too old for the lab's kubeadm; `kubeadm_reads_v1beta3` covers it.
        return Ok(());
    }
    // kubeadm checks that a discovery file exists.
    let validate = |text: &str| node::kubeadm_validate(&text.replace("/etc/kubernetes/discovery.conf", "/dev/null"));
    let Err(error) = validate(ours) else { return Ok(()) };
    if case.is_own || validate(theirs).is_ok() {
        return Err(error).context("kubeadm refuses ours");
    }
    progress!("{}: kubeadm refuses both", case.name);
    Ok(())
}

fn same(ours: Value, theirs: Value) -> Result<()> {
    let difference = json_patch::diff(&theirs, &ours);
    let describe =
        |step: &json_patch::PatchOperation| format!("{step}, upstream has {:?}", theirs.pointer(step.path().as_str()));
    ensure!(difference.is_empty(), "{}", difference.iter().map(describe).collect::<Vec<_>>().join("\n  "));
    Ok(())
}
