//! A fleet's providers are replaced with ours, and put back.

use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, ensure};
use capstan_lab::in_memory::Flavor;
use capstan_lab::kubectl::condition;
use capstan_lab::processes::Provider;
use capstan_lab::scenario::steps::timed;
use capstan_lab::wait;
use serde_json::json;

use crate::site::Site;
use crate::tenant::{Machines, NEW, OLD, Tenant};

const SIZE: usize = 30;
/// How many are in mid-rollout at each exchange.
const ROLLING: usize = 4;
/// The whole fleet shares two cores.
const PATIENCE: u64 = 900;

#[test]
#[ignore = "needs the lab"]
fn nothing_rolls_that_would_not_have_and_each_rollout_ends() -> Result<()> {
    let site = Site::start("replacement", Provider::KUBEADM)?;
    let flavors = [Flavor::Plain, Flavor::Class].into_iter().cycle();
    let create = |(number, flavor)| site.create(&format!("c{number}"), flavor);
    let fleet = (0..SIZE).zip(flavors).map(create).collect::<Result<Vec<_>>>()?;
    let (first, others) = fleet.split_at(ROLLING);
    let (second, still) = others.split_at(ROLLING);
    timed("Creating the fleet", || settle(&fleet, OLD))?;
    assert!(site.check()?.iter().all(|cluster| cluster["changes"] == json!([])));
    let untouched = settle(others, OLD)?;

    exchange_in_mid_rollout(&site, &fleet, first, Provider::KUBEADM, Provider::FOR_KUBEADM)?;
    let upgraded = timed("Ending upstream's rollouts", || settle(first, NEW))?;
    assert_eq!(settle(others, OLD)?, untouched);

    exchange_in_mid_rollout(&site, &fleet, second, Provider::FOR_KUBEADM, Provider::KUBEADM)?;
    timed("Ending our rollouts", || settle(second, NEW))?;
    assert_eq!(settle(first, NEW)?, upgraded);
    assert_eq!(settle(still, OLD)?, untouched[ROLLING..]);

    // Each rollout has made three machines and no more, whoever began or ended it.
    let providers = [Provider::KubeadmControlPlane, Provider::ControlPlaneForKubeadm];
    let requests = site.management.audit_log()?.read(&providers)?;
    let created = requests.iter().filter(|request| request.resource == "machines" && request.status == 201);
    assert_eq!(created.count(), 3 * (SIZE + 2 * ROLLING));
    Ok(())
}

fn settle(tenants: &[Tenant], version: &str) -> Result<Vec<Machines>> {
    tenants.iter().map(|tenant| tenant.settle_within(version, PATIENCE)).collect()
}

fn exchange_in_mid_rollout(
    site: &Site,
    fleet: &[Tenant],
    rolling: &[Tenant],
    old: [Provider; 2],
    new: [Provider; 2],
) -> Result<()> {
    for tenant in rolling {
        tenant.upgrade()?;
        wait::until("a new Machine", PATIENCE, || {
            ensure!(tenant.api.list("Machine")?.iter().any(|machine| machine["spec"]["version"] == NEW));
            Ok(())
        })?;
        // So that each is caught at another point.
        sleep(Duration::from_secs(4));
    }
    rolling.iter().try_for_each(|tenant| tenant.set_paused(true))?;
    assert!(rolling.iter().any(|it| condition(&it.control_plane().unwrap(), "RollingOut")["status"] == "True"));
    assert_eq!(site.check()?.len(), SIZE);
    fleet.iter().try_for_each(|tenant| tenant.set_paused(true))?;
    let uids = || fleet.iter().map(|it| Ok(Vec::from_iter(it.machines()?.into_keys()))).collect::<Result<Vec<_>>>();
    let before = uids()?;
    site.exchange(old, new)?;
    assert_eq!(uids()?, before);
    fleet.iter().try_for_each(|tenant| tenant.set_paused(false))
}

#[test]
#[ignore = "needs the lab"]
fn we_do_nothing_while_upstreams_lease_is_renewed() -> Result<()> {
    let site = Site::start("replacement-lease", Provider::KUBEADM)?;
    let tenant = site.create("waiting", Flavor::Plain)?;
    tenant.settle(OLD)?;
    let renew = || {
        let now = format!("{:.6}", jiff::Timestamp::now());
        site.management.api().create_or_merge(&json!({
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": {"name": "kubeadm-control-plane-manager-leader-election-capi"},
            "spec": {"holderIdentity": "upstream", "leaseDurationSeconds": 15, "renewTime": now},
        }))
    };
    renew()?;
    site.exchange(Provider::KUBEADM, Provider::FOR_KUBEADM)?;
    tenant.label_machines(&json!({"by": "capstan"}))?;
    for _ in 0..10 {
        renew()?;
        sleep(Duration::from_secs(2));
    }
    assert!(!site.management.requests(Provider::ControlPlaneForKubeadm)?.iter().any(|request| request.is_write()));
    tenant.wait_for_label("by", &json!("capstan"))
}
