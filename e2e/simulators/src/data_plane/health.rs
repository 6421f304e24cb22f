//! Load balancers' checks of their targets.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use parking_lot::Mutex;
use tokio::net::{TcpSocket, TcpStream};
use tokio::process::Command;

use crate::world::{HealthCheck, Listener, Protocol, Target, World};

const DEADLINE_SECONDS: u64 = 10;

/// By listener, the provider IDs of the targets that passed their last check.
#[derive(Clone, Default)]
pub struct Health(Arc<Mutex<BTreeMap<SocketAddrV4, BTreeSet<String>>>>);

impl Health {
    pub fn is_up(&self, listener: SocketAddrV4, provider_id: &str) -> bool {
        self.0.lock().get(&listener).is_some_and(|healthy| healthy.contains(provider_id))
    }

    pub(super) fn record(&self, listener: SocketAddrV4, healthy: BTreeSet<String>) {
        self.0.lock().insert(listener, healthy);
    }
}

/// Must run on the router's threads, as must [`connect`].
pub async fn check(world: &World, source: Ipv4Addr, listener: &Listener, target: &Target) -> Result<()> {
    let port = listener.health_check.as_ref().map_or(target.port, |check| check.port);
    let address = SocketAddrV4::new(target.address, port);
    connect(world, source, address).await?;
    if let Some(HealthCheck { path: Some(path), tls, .. }) = &listener.health_check {
        let url = format!("{}://{address}/{}", if *tls { "https" } else { "http" }, path.trim_start_matches('/'));
        let mut curl = Command::new("curl");
        curl.args(["--disable", "--silent", "--fail", "--insecure", "--globoff", "--noproxy", "*"]);
        curl.args(["--interface", &source.to_string(), "--max-time", &DEADLINE_SECONDS.to_string(), &url]);
        ensure!(curl.kill_on_drop(true).output().await?.status.success(), "{url} reports a failure");
    }
    Ok(())
}

pub async fn connect(world: &World, source: Ipv4Addr, target: SocketAddrV4) -> Result<TcpStream> {
    ensure!(world.admits(source, *target.ip(), Protocol::Tcp, target.port()), "the firewall refuses the balancer");
    let socket = TcpSocket::new_v4()?;
    socket.bind((source, 0).into())?;
    Ok(tokio::time::timeout(Duration::from_secs(DEADLINE_SECONDS), socket.connect(target.into())).await??)
}
