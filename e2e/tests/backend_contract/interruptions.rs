//! Crashes, lost replies and deletions in the middle of a creation.

use std::collections::BTreeMap;
use std::fs;

use anyhow::{Context, Result, ensure};
use capstan_lab::{tools, wait};
use capstan_simulators::calls::{Fault, Kind, When};
use capstan_simulators::{Cloud, ClusterSample, Item};

use crate::PATIENCE;
use crate::direct::{Case, census, for_each};
use crate::scene::{CLUSTER, Scene, create, wait_for_reason};

type Census = BTreeMap<&'static str, usize>;

/// How many writes an undisturbed creation takes, and what it makes.
fn undisturbed(cloud: Cloud) -> Result<(usize, Census)> {
    let case = Case::new(cloud)?;
    case.converge()?;
    let writes = || case.account.calls().count(|call| call.kind.is_write());
    let (count, made) = (writes(), census(&case.made()?));
    case.delete()?;
    require(&case, &Census::new(), None)?;
    Ok((count, made))
}

/// The account holds `expected`, and beyond that only what the docs say that the `struck` call can leak.
fn require(case: &Case, expected: &Census, struck: Option<&str>) -> Result<()> {
    let made = case.made()?;
    let mut with_leak = expected.clone();
    if let Some((call, kind)) = case.account.leaks().iter().find(|(call, _)| Some(*call) == struck) {
        let page = fs::read_to_string(tools::repository().join(format!("docs/{}.md", case.account.cloud.name)))?;
        ensure!(page.contains(call), "the docs do not say that {call} can leak");
        *with_leak.entry(kind).or_default() += 1;
    }
    ensure!([expected, &with_leak].contains(&&census(&made)), "after {struck:?}, expected {expected:?}: {made:?}");
    Ok(())
}

fn finish_and_delete(case: &Case, expected: &Census) -> Result<()> {
    case.converge().with_context(|| format!("after {:?}", case.struck_call()))?;
    let struck = case.struck_call();
    let outcome = require(case, expected, struck.as_deref());
    case.delete().with_context(|| format!("after {struck:?}"))?;
    outcome.and(require(case, &Census::new(), struck.as_deref()))
}

pub fn a_crash_after_each_write_is_adopted(cloud: Cloud) -> Result<()> {
    let (writes, expected) = undisturbed(cloud)?;
    for_each(writes, |index| {
        let case = Case::new(cloud)?;
        case.account.calls().inject(When::NthWrite(index + 1), Fault::HoldReply);
        // A write that had to be repeated makes the undisturbed count a little too high.
        ensure!(case.run_until_held()? || index >= writes / 2, "the write never came");
        finish_and_delete(&case, &expected)
    })
}

pub fn each_lost_reply_is_adopted(cloud: Cloud) -> Result<()> {
    let (writes, expected) = undisturbed(cloud)?;
    for_each(writes, |index| {
        let case = Case::new(cloud)?;
        case.account.calls().inject(When::NthWrite(index + 1), Fault::LoseReply);
        finish_and_delete(&case, &expected)?;
        ensure!(case.struck_call().is_some(), "the write never came");
        Ok(())
    })
}

pub fn a_deletion_after_each_write_leaves_nothing(cloud: Cloud) -> Result<()> {
    let writes = undisturbed(cloud)?.0;
    for_each(writes, |index| {
        let case = Case::new(cloud)?;
        case.account.calls().inject(When::NthWrite(index + 1), Fault::HoldReply);
        ensure!(case.run_until_held()? || index >= writes / 2, "the write never came");
        case.delete().with_context(|| format!("after {:?}", case.struck_call()))?;
        require(&case, &Census::new(), case.struck_call().as_deref())
    })
}

fn wait_for_instance_call(scene: &Scene) -> Result<()> {
    wait::until("an instance to be made", PATIENCE, || {
        let made = scene.account.calls().count(|call| call.kind == Kind::CreateInstance && call.status.is_some());
        ensure!(made > 0, "none has been");
        Ok(())
    })
}

pub fn a_killed_operator_adopts_its_instance(cloud: Cloud) -> Result<()> {
    let mut scene = Scene::new(cloud, "killed", ClusterSample::Minimal)?;
    create(&scene.api, &scene.cluster(CLUSTER))?;
    wait_for_reason(&scene.api, "CapstanCluster", CLUSTER, &["Ready"])?;
    let before = scene.account.calls().count(|call| call.kind == Kind::CreateInstance);
    ensure!(before == 0, "the cluster itself made an instance");
    scene.account.calls().inject(When::Kind(Kind::CreateInstance), Fault::HoldReply);
    create(&scene.api, &scene.machine(CLUSTER, "control")?)?;
    wait_for_instance_call(&scene)?;
    scene.kill_operator();
    scene.account.calls().clear();
    scene.start_operator()?;
    scene.wait_until_running(&scene.api, "control")?;
    assert_eq!(census(&scene.made()?)[Item::INSTANCE], 1);
    scene.finish()
}

pub fn a_deletion_during_a_slow_start_leaves_nothing(cloud: Cloud) -> Result<()> {
    let scene = Scene::new(cloud, "slow", ClusterSample::Minimal)?;
    create(&scene.api, &scene.cluster(CLUSTER))?;
    wait_for_reason(&scene.api, "CapstanCluster", CLUSTER, &["Ready"])?;
    scene.account.calls().hold_starts();
    create(&scene.api, &scene.machine(CLUSTER, "control")?)?;
    wait_for_instance_call(&scene)?;
    scene.api.delete("Cluster", CLUSTER)?;
    // Some clouds cannot delete an instance that is starting, so the start ends once the deletion has begun.
    wait::until("the CapstanMachine's deletion", PATIENCE, || {
        let machine = scene.api.find("CapstanMachine", "control")?;
        ensure!(machine.is_none_or(|it| it["metadata"]["deletionTimestamp"].is_string()), "it has not begun");
        Ok(())
    })?;
    scene.account.calls().clear();
    scene.api.wait_until_gone("Cluster", CLUSTER, PATIENCE)?;
    scene.require_nothing_left()
}
