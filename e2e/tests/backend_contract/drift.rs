//! Resources that go behind the provider's back.

use anyhow::{Context, Result, ensure};
use capstan_cloud::ErrorKind;
use capstan_lab::wait;
use capstan_simulators::{Cloud, ClusterSample, Item, Loss};

use crate::PATIENCE;
use crate::direct::{Case, MACHINES, census, for_each};
use crate::scene::{CLUSTER, Scene, poke, wait_for_reason};

/// A running case, with what can be removed from it in an order that is the same for every case.
fn removable(cloud: Cloud) -> Result<(Case, Vec<Item>)> {
    let case = Case::new(cloud)?;
    case.converge()?;
    wait::until("the instances to run", PATIENCE, || {
        ensure!(case.account.world()?.vms.iter().all(|vm| vm.running), "one does not");
        case.pass()
    })?;
    let mut items = case.made()?;
    items.retain(|item| item.loss != Loss::Impossible);
    items.sort_by_key(|item| (item.kind, item.name.clone()));
    Ok((case, items))
}

pub fn whatever_is_removed_is_repaired_or_reported(cloud: Cloud) -> Result<()> {
    let (case, items) = removable(cloud)?;
    let creates = || case.account.calls().count(|call| call.kind.is_create());
    let settled = creates();
    case.pass()?;
    ensure!(creates() == settled, "a pass over a sound cluster created something");
    case.delete()?;
    for_each(items.len(), |index| {
        let (case, items) = removable(cloud)?;
        let (item, whole) = (&items[index], case.made()?);
        case.account.remove(item)?;
        let outcome = if item.loss == Loss::Repaired { repaired(&case, item, &whole) } else { reported(&case, item) };
        let deletion = case.delete().and_then(|()| {
            ensure!(case.made()?.is_empty(), "these are left: {:?}", case.made()?);
            Ok(())
        });
        outcome.and(deletion).with_context(|| format!("without {item:?}"))
    })
}

fn repaired(case: &Case, item: &Item, whole: &[Item]) -> Result<()> {
    case.converge()?;
    let now = case.made()?;
    let like = |all: &[Item]| all.iter().filter(|other| (other.kind, &other.name) == (item.kind, &item.name)).count();
    ensure!(census(&now) == census(whole) && like(&now) == like(whole), "it was {whole:?}, and is {now:?}");
    Ok(())
}

fn reported(case: &Case, item: &Item) -> Result<()> {
    let count = || anyhow::Ok(census(&case.made()?).get(item.kind).copied());
    let left = count()?;
    let outcome = case.pass().map_err(|error| error.downcast::<capstan_cloud::Error>().map(|error| error.kind).ok());
    let mut is_reported = outcome == Err(Some(ErrorKind::Gone));
    for machine in MACHINES {
        is_reported |= case.with_backend(async move |backend| backend.instance(machine).await)?.is_none();
    }
    ensure!(is_reported, "nothing is reported as gone: {outcome:?}");
    ensure!(count()? == left, "it was made again");
    Ok(())
}

pub fn a_dead_instance_or_endpoint_is_reported_and_never_made_again(cloud: Cloud) -> Result<()> {
    let scene = Scene::running(cloud, "dead", ClusterSample::Minimal)?;
    let (api, id) = (&scene.api, scene.wait_until_running(&scene.api, "control")?);
    scene.pretend_bootstrapped("control")?;
    // Nothing prompts the operator here: it has to notice by itself.
    scene.account.stop_instance(&id)?;
    assert!(wait_for_reason(api, "CapstanMachine", "control", &["InstanceStopped"])?.contains(&id));
    scene.account.delete_instance(&id)?;
    assert!(wait_for_reason(api, "CapstanMachine", "control", &["InstanceGone"])?.contains(&id));

    let lost = scene.made()?.into_iter().find(|item| item.loss == Loss::Reported && item.kind != Item::INSTANCE);
    let lost = lost.context("the cluster has no endpoint to lose")?;
    scene.account.remove(&lost)?;
    let left = census(&scene.made()?);
    poke(api, "CapstanCluster", CLUSTER)?;
    wait_for_reason(api, "CapstanCluster", CLUSTER, &["ResourceGone"])?;
    let now = census(&scene.made()?);
    assert_eq!((now.get(Item::INSTANCE), now.get(lost.kind)), (None, left.get(lost.kind)));
    scene.finish()
}
