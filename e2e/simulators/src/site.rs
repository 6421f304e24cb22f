//! Where simulators listen.

use std::net::Ipv4Addr;
use std::sync::{Arc, mpsc};

use anyhow::{Context, Result};
use capstan_lab::lab::Lab;
use capstan_lab::processes::Sandbox;
use capstan_lab::proxy;
use tokio::runtime::{Builder, Handle, Runtime};

/// An address, and threads in the network namespace that has it. They end with the last clone.
#[derive(Clone)]
pub struct Site {
    address: Ipv4Addr,
    tasks: Handle,
    _runtime: Arc<Background>,
}

impl Site {
    /// Loopback in the caller's namespace, for tests that call a client library.
    pub fn loopback() -> Result<Self> {
        Self::here(Ipv4Addr::LOCALHOST)
    }

    /// Loopback for the operators of the process harness.
    pub fn in_sandbox(sandbox: &Sandbox) -> Result<Self> {
        sandbox.within(Self::loopback)
    }

    /// An address that the lab's processes, pods and nodes all reach.
    pub fn in_lab(lab: &Lab) -> Result<Self> {
        lab.network().within(|| Self::here(proxy::ADDRESS))
    }

    /// Worker threads inherit the namespace of the thread that builds the runtime.
    pub(crate) fn here(address: Ipv4Addr) -> Result<Self> {
        let runtime = Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
        Ok(Self { address, tasks: runtime.handle().clone(), _runtime: Arc::new(Background(Some(runtime))) })
    }

    pub fn address(&self) -> Ipv4Addr {
        self.address
    }

    /// Tasks spawned here run in the site's namespace.
    pub fn tasks(&self) -> &Handle {
        &self.tasks
    }

    /// Runs `work` to its end in the site's namespace. An async test may call this too, but not the site's own tasks.
    pub fn block_on<T: Send + 'static>(&self, work: impl Future<Output = Result<T>> + Send + 'static) -> Result<T> {
        let (sender, outcome) = mpsc::channel();
        self.tasks.spawn(async move { sender.send(work.await).ok() });
        outcome.recv().context("a simulator's task panicked")?
    }
}

struct Background(Option<Runtime>);

impl Drop for Background {
    fn drop(&mut self) {
        // A plain drop would panic in an async test.
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}
