//! An operator whose environment names a proxy.

use std::net::Ipv4Addr;

use anyhow::Result;
use capstan_lab::processes::{API_SERVER, HttpProxy};
use capstan_simulators::{Cloud, ClusterSample};

use crate::scene::{CLUSTER, Scene, management};

pub fn every_call_goes_through_https_proxy_unless_no_proxy_says_otherwise(cloud: Cloud) -> Result<()> {
    let mut scene = Scene::new(cloud, "proxy", ClusterSample::Minimal)?;
    let proxy = HttpProxy::start(management()?.sandbox(), Ipv4Addr::LOCALHOST)?;
    let through = [("HTTPS_PROXY", proxy.url()), ("HTTP_PROXY", proxy.url())];
    scene.kill_operator();
    scene.start_operator_with(&through)?;
    scene.populate(&scene.api, CLUSTER, "control")?;
    scene.kill_operator();

    let credentials = format!("{:?}", scene.account.credentials());
    let carried = proxy.targets()?;
    let is_the_cloud = |target: &String| target != API_SERVER && credentials.contains(target);
    assert!(carried.iter().any(is_the_cloud), "the proxy carried requests only to {carried:?}");

    let hosts: Vec<_> = carried.iter().filter_map(|target| target.split(':').next()).collect();
    let hosts = hosts.join(",");
    // The first proxy may still log a connection of the operator that was killed.
    let unused = HttpProxy::start(management()?.sandbox(), Ipv4Addr::LOCALHOST)?;
    scene.start_operator_with(&[("HTTPS_PROXY", unused.url()), ("HTTP_PROXY", unused.url()), ("NO_PROXY", &hosts)])?;
    scene.finish()?;
    assert_eq!(unused.targets()?, Vec::<String>::new());
    Ok(())
}
