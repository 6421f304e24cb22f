//! Load balancers' TCP listeners, on the router. Both halves of a connection must pass the firewall.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use parking_lot::Mutex;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{AbortHandle, JoinSet};

use super::health::{self, Health};
use super::router::Router;
use crate::Site;
use crate::world::{Listener, Protocol, World};

const CHECK_INTERVAL: Duration = Duration::from_secs(2);

type Latest = Arc<Mutex<Arc<World>>>;

pub struct Balancers {
    router: Arc<Router>,
    site: Site,
    world: Latest,
    health: Health,
    addresses: BTreeSet<Ipv4Addr>,
    listeners: BTreeMap<SocketAddrV4, AbortHandle>,
}

impl Balancers {
    pub fn new(router: Arc<Router>, health: Health) -> Result<Self> {
        let site = router.namespace().within(Site::loopback)?;
        Ok(Self {
            router,
            site,
            world: Latest::default(),
            health,
            addresses: BTreeSet::new(),
            listeners: BTreeMap::new(),
        })
    }

    pub fn sync(&mut self, world: World) -> Result<()> {
        let addresses = world.load_balancers.iter().flat_map(|balancer| [balancer.address, balancer.source]).collect();
        let wanted: BTreeSet<_> = fronts(&world).map(|(front, ..)| front).collect();
        *self.world.lock() = Arc::new(world);
        self.router.readdress(&self.addresses, &addresses)?;
        self.addresses = addresses;

        self.listeners.extract_if(.., |front, _| !wanted.contains(front)).for_each(|(_, task)| task.abort());
        for address in wanted {
            if let Entry::Vacant(entry) = self.listeners.entry(address) {
                let socket = self.site.block_on(async move { Ok(TcpListener::bind(address).await?) })?;
                let front = Front { address, world: self.world.clone(), health: self.health.clone() };
                entry.insert(self.site.tasks().spawn(serve(socket, front)).abort_handle());
            }
        }
        Ok(())
    }
}

/// Each TCP listener, with where it listens and where it connects from.
fn fronts(world: &World) -> impl Iterator<Item = (SocketAddrV4, Ipv4Addr, &Listener)> {
    world.load_balancers.iter().flat_map(|balancer| {
        let listeners = balancer.listeners.iter().filter(|listener| listener.protocol == Protocol::Tcp);
        listeners.map(|listener| (SocketAddrV4::new(balancer.address, listener.port), balancer.source, listener))
    })
}

async fn serve(socket: TcpListener, front: Front) {
    let accept = async {
        let (mut connections, mut turn) = (JoinSet::new(), 0);
        while let Ok((client, _)) = socket.accept().await {
            while connections.try_join_next().is_some() {}
            turn += 1;
            connections.spawn(front.clone().forward(client, turn));
        }
    };
    tokio::select! {
        () = accept => {}
        () = front.check_targets() => {}
    }
}

/// One listener.
#[derive(Clone)]
struct Front {
    address: SocketAddrV4,
    world: Latest,
    health: Health,
}

impl Front {
    fn find<'a>(&self, world: &'a World) -> Option<(Ipv4Addr, &'a Listener)> {
        fronts(world).find(|(address, ..)| *address == self.address).map(|(_, source, listener)| (source, listener))
    }

    async fn check_targets(&self) {
        loop {
            let world = self.world.lock().clone();
            let mut healthy = BTreeSet::new();
            if let Some((source, listener)) = self.find(&world) {
                for target in &listener.targets {
                    if health::check(&world, source, listener, target).await.is_ok() {
                        healthy.insert(target.provider_id.clone());
                    }
                }
            }
            self.health.record(self.address, healthy);
            tokio::time::sleep(CHECK_INTERVAL).await;
        }
    }

    async fn forward(self, mut client: TcpStream, turn: usize) -> Result<()> {
        let (world, front) = (self.world.lock().clone(), self.address);
        let SocketAddr::V4(peer) = client.peer_addr()? else { bail!("the client is not on IPv4") };
        ensure!(world.admits(*peer.ip(), *front.ip(), Protocol::Tcp, front.port()), "the firewall refuses {peer}");
        let (source, listener) = self.find(&world).context("the listener has gone")?;
        let healthy: Vec<_> =
            listener.targets.iter().filter(|target| self.health.is_up(front, &target.provider_id)).collect();
        let target = turn.checked_rem(healthy.len()).and_then(|index| healthy.get(index)).context("none is healthy")?;
        let mut server = health::connect(&world, source, SocketAddrV4::new(target.address, target.port)).await?;
        if listener.proxy_protocol {
            let header = format!("PROXY TCP4 {} {} {} {}\r\n", peer.ip(), front.ip(), peer.port(), front.port());
            server.write_all(header.as_bytes()).await?;
        }
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        tokio::io::copy_bidirectional(&mut client, &mut server).await?;
        Ok(())
    }
}
