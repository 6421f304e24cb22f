//! Servers that fail in ways that invite a storm of requests, or none at all.

use std::time::{Duration, Instant};

use anyhow::Result;
use capstan_lab::processes::{Conduct, Front, Provider, Tenant};
use serde_json::json;

use crate::fleet::{Fleet, add_control_plane, wait_for_words};

#[test]
#[ignore = "needs the lab"]
fn a_failing_server_is_asked_seldom_and_quoted_briefly() -> Result<()> {
    let mut fleet = Fleet::start()?;
    let began = Instant::now();
    let connect = |name: &str, conduct| {
        let front = Front::start(&fleet.management, conduct)?;
        let tenant = Tenant::new(&fleet.management, name, Some(&front))?;
        add_control_plane(&tenant, json!({}))?;
        tenant.set_status("Cluster", name, json!({"initialization": {"controlPlaneInitialized": true}}))?;
        anyhow::Ok((front, tenant))
    };
    let (throttling, throttled) = connect("throttling", Conduct::Throttling)?;
    let (expiring, _) = connect("expiring", Conduct::Expiring)?;
    let (_refusing, refused) = connect("refusing", Conduct::LongRefusal)?;
    wait_for_words(&throttled.api, "CapstanControlPlane", "throttling", "429 Too Many Requests")?;
    wait_for_words(&refused.api, "CapstanControlPlane", "refusing", "502 Bad Gateway")?;
    std::thread::sleep(Duration::from_secs(25));

    let rests = usize::try_from(began.elapsed().as_secs() / 30)?;
    let (throttled, expired) = (throttling.count("/nodes?"), expiring.count("/nodes?&watch=true"));
    println!("{throttled} lists after a 429 and {expired} watches that got a 410, in {:.0?}", began.elapsed());
    assert!((1..=1 + rests).contains(&throttled), "{throttled} lists");
    assert!((2..=6 + rests).contains(&expired), "{expired} watches");
    let log = fleet.operator(Provider::ControlPlane).log()?;
    assert!(log.contains("too old") && log.lines().all(|line| line.len() < 4096));
    fleet.require_unharmed()
}

#[test]
#[ignore = "needs the lab"]
fn a_silently_dead_watch_of_the_management_cluster_is_replaced() -> Result<()> {
    let mut fleet = Fleet::start()?;
    let front = Front::start(&fleet.management, Conduct::Honest)?;
    let kubeconfig = fleet.management.folder().join("fronted.kubeconfig");
    std::fs::write(&kubeconfig, fleet.management.kubeconfig_for(Provider::Bootstrap, front.url())?)?;
    fleet.restart_with(Provider::Bootstrap, &[&format!("--kubeconfig={}", kubeconfig.display())])?;
    fleet.require_unharmed()?;

    front.turn(Conduct::DeadWatches);
    let began = Instant::now();
    // Its patience is less than the five minutes for which the client library would wait by itself.
    fleet.require_unharmed()?;
    println!("the worker waited {:.0?}", began.elapsed());
    Ok(())
}
