//! A network namespace, a folder, and the processes and tasks that run in them.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use rustix::process::{Pid, Signal, kill_process};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use tokio::runtime::{Builder, Handle, Runtime};

use crate::command::tail;
use crate::netns::{self, Namespace};
use crate::{cache, cmd, wait};

/// Callers stay in their own namespace. Whatever opens a socket runs on a thread of the sandbox.
pub struct Sandbox {
    runtime: Runtime,
    network: File,
    folder: PathBuf,
    next_port: AtomicU16,
    _lock: File,
}

impl Sandbox {
    /// A new namespace. It has no name, so it ends with its last process however the test ends.
    pub fn new(name: &str) -> Result<Self> {
        let namespace = Namespace::create(&format!("{name}-{}", std::process::id()))?;
        let sandbox = Self::open(&namespace, name);
        namespace.delete()?;
        sandbox
    }

    pub fn inside(namespace: &Namespace) -> Result<Self> {
        Self::open(namespace, namespace.name())
    }

    fn open(namespace: &Namespace, name: &str) -> Result<Self> {
        let (folder, lock) = claim_folder(name)?;
        // Worker threads inherit the namespace of the thread that builds the runtime.
        let runtime = namespace.within(|| {
            netns::require_isolated()?;
            Ok(Builder::new_multi_thread().worker_threads(2).enable_all().build()?)
        })?;
        // Below the ranges that the in-memory backend gives its clusters, and the kernel outgoing connections.
        let next_port = AtomicU16::new(13000);
        Ok(Self { runtime, network: File::open(namespace.path())?, folder, next_port, _lock: lock })
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// A loopback port that nothing else in this sandbox has been given.
    pub fn port(&self) -> u16 {
        self.next_port.fetch_add(1, Ordering::Relaxed)
    }

    /// Tasks spawned here run inside the namespace.
    pub fn tasks(&self) -> &Handle {
        self.runtime.handle()
    }

    /// Runs `work` to its end inside the namespace.
    pub fn block_on<T: Send + 'static>(&self, work: impl Future<Output = Result<T>> + Send + 'static) -> Result<T> {
        self.runtime.block_on(self.runtime.spawn(work))?
    }

    /// Runs blocking `work` inside the namespace.
    pub fn within<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        let enter = || move_into_link_name_space(self.network.as_fd(), Some(LinkNameSpaceType::Network));
        std::thread::scope(|scope| scope.spawn(|| enter().map_err(Into::into).and_then(|()| work())).join())
            .map_err(|_| anyhow!("a thread panicked in the sandbox"))?
    }

    /// Starts a program, with its output in `<name>.log` and none of the caller's environment.
    pub fn spawn(&self, name: &str, program: &Command) -> Result<Process> {
        let log = self.folder.join(format!("{name}.log"));
        let output = File::create(&log)?;
        // The kernel kills it when the worker thread that started it ends, so not even a killed test leaves it behind.
        let mut command = cmd!("setpriv", "--pdeathsig=KILL", program.get_program());
        command.args(program.get_args()).current_dir(&self.folder);
        command.env_clear().env("PATH", "/usr/bin:/bin");
        command.envs(program.get_envs().filter_map(|(name, value)| Some((name, value?))));
        command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output);
        let child =
            self.block_on(async move { Ok(command.spawn()?) }).with_context(|| format!("cannot start {name}"))?;
        Ok(Process { child, log })
    }

    /// The status and body of a plain HTTP page on loopback.
    pub fn http_get(&self, port: u16, path: &str) -> Result<(u16, String)> {
        let page = self.within(|| {
            let mut stream = TcpStream::connect(("127.0.0.1", port))?;
            stream.set_read_timeout(Some(Duration::from_secs(30)))?;
            stream.write_all(format!("GET {path} HTTP/1.0\r\nHost: localhost\r\n\r\n").as_bytes())?;
            let mut page = String::new();
            stream.read_to_string(&mut page)?;
            Ok(page)
        })?;
        let (head, body) = page.split_once("\r\n\r\n").context("the reply is not HTTP")?;
        Ok((head.split(' ').nth(1).context("the reply has no status")?.parse()?, body.to_owned()))
    }
}

/// Empties `<cache>/processes/<name>`, or a numbered neighbour while another run is using that.
fn claim_folder(name: &str) -> Result<(PathBuf, File)> {
    let parent = cache::root()?.join("processes");
    fs::create_dir_all(&parent)?;
    for name in std::iter::once(name.to_owned()).chain((2..100).map(|number| format!("{name}.{number}"))) {
        let lock = File::create(parent.join(format!("{name}.lock")))?;
        if lock.try_lock().is_ok() {
            let folder = parent.join(name);
            cache::remove(&folder)?;
            fs::create_dir(&folder)?;
            return Ok((folder, lock));
        }
    }
    bail!("too many runs are using {}", parent.join(name).display())
}

/// A running program, killed when dropped.
pub struct Process {
    child: Child,
    log: PathBuf,
}

impl Process {
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// All that it has printed.
    pub fn log(&self) -> Result<String> {
        Ok(String::from_utf8_lossy(&fs::read(&self.log)?).into_owned())
    }

    /// Fails with the end of the log if the program has ended.
    pub fn require_running(&mut self) -> Result<()> {
        match self.child.try_wait()? {
            None => Ok(()),
            Some(status) => bail!("{} ends ({status}) with:\n{}", self.log.display(), tail(&self.log()?, 20)),
        }
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill_process(Pid::from_child(&self.child), signal)?)
    }

    /// Asks it to stop, as a kubelet would, and waits for that.
    pub fn terminate(&mut self) -> Result<ExitStatus> {
        self.signal(Signal::TERM)?;
        self.wait_for_exit()
    }

    pub fn wait_for_exit(&mut self) -> Result<ExitStatus> {
        wait::until("the process to end", 60, || self.child.try_wait()?.context("it is still running"))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
