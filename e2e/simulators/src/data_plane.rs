//! Makes an account's [`World`] real: its VMs boot as nodes in the lab's Podman, its load balancers forward, and its
//! routes carry packets.
//!
//! Each account has a router in a network namespace of its own, so private ranges may overlap. Every interface of a
//! VM is a link to that router and to nothing else, so no packet gets anywhere that the router has no route to.

mod balancers;
mod guests;
mod health;
mod router;

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::Result;
use capstan_lab::lab::Lab;
use capstan_lab::progress;

use self::balancers::Balancers;
pub(crate) use self::guests::Guests;
pub(crate) use self::health::Health;
use self::router::Router;
use crate::world::World;

const POLL: Duration = Duration::from_millis(500);

type Look = Arc<dyn Fn() -> Result<World> + Send + Sync>;

/// The real side of an account. All of it goes when this is dropped.
pub struct DataPlane {
    router: Arc<Router>,
    pub(crate) guests: Guests,
    pub(crate) health: Health,
    withholds_routes: Arc<AtomicBool>,
    followers: Vec<(mpsc::Sender<()>, JoinHandle<()>)>,
}

impl DataPlane {
    /// One with no VMs, until it is told what to [follow](Self::follow).
    pub fn new(lab: &Lab) -> Result<Self> {
        let router = Arc::new(Router::claim(lab)?);
        let guests = Guests::new(lab, router.name())?;
        // A test that was killed may have left some.
        guests.remove_all()?;
        Ok(Self { router, guests, health: Health::default(), withholds_routes: Arc::default(), followers: Vec::new() })
    }

    /// The public addresses that the lab routes to this account.
    pub fn public_range(&self) -> ipnet::Ipv4Net {
        self.router.public_range()
    }

    pub fn follow(&mut self, look: impl Fn() -> Result<World> + Send + Sync + 'static) -> Result<()> {
        let look: Look = Arc::new(look);
        // Load balancers have a thread of their own, since Podman can take many seconds over a container.
        let mut balancers = Balancers::new(self.router.clone(), self.health.clone())?;
        self.spawn(look.clone(), move |world| balancers.sync(world));

        let (router, guests, withheld) = (self.router.clone(), self.guests.clone(), self.withholds_routes.clone());
        let mut booted = BTreeMap::new();
        self.spawn(look, move |mut world| {
            if withheld.load(Ordering::Relaxed) {
                world.routes.clear();
            }
            guests.sync(&mut booted, &router, &world).and(router.route(&world))
        });
        Ok(())
    }

    fn spawn(&mut self, look: Look, mut sync: impl FnMut(World) -> Result<()> + Send + 'static) {
        let (running, stopped) = mpsc::channel();
        let thread = std::thread::spawn(move || {
            let mut last = String::new();
            while stopped.recv_timeout(POLL) == Err(mpsc::RecvTimeoutError::Timeout) {
                let problem = look().and_then(&mut sync).err().map(|error| format!("{error:#}"));
                if let Some(problem) = problem.filter(|problem| *problem != last) {
                    progress!("The data plane will try again: {problem}");
                    last = problem;
                }
            }
        });
        self.followers.push((running, thread));
    }

    /// While set, the router forgets the simulator's routes. The API still lists them.
    pub fn withhold_routes(&self, withhold: bool) {
        self.withholds_routes.store(withhold, Ordering::Relaxed);
    }

    /// A command to run on a VM.
    pub fn exec(&self, provider_id: &str) -> Command {
        self.guests.exec(provider_id)
    }

    /// The containers that exist, one for each VM that has run.
    pub fn containers(&self) -> Result<Vec<String>> {
        self.guests.containers()
    }

    /// The address that the lab's processes and the management cluster's pods connect from.
    pub fn lab_address(&self) -> Ipv4Addr {
        self.router.lab_address()
    }
}

impl Drop for DataPlane {
    fn drop(&mut self) {
        for (running, thread) in self.followers.drain(..) {
            drop(running);
            let _ = thread.join();
        }
        if let Err(error) = self.guests.remove_all() {
            progress!("The simulator's nodes may be left: {error:#}");
        }
    }
}
