//! The process that stays behind while a lab is up. It holds Podman's service, the TLS proxy and the forwarded ports.

use std::fs::{self, File};
use std::io::copy;
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Stdio};

use anyhow::{Context, Result, bail};
use clap::ValueEnum;
use serde_json::Value;

use super::{CREDENTIALS, Lab};
use crate::kubectl::text;
use crate::proxy::Proxy;
use crate::tools::apt;
use crate::{cmd, netns, user, wait};

pub const CREDENTIALS_FILE: &str = "credentials.json";
/// Where slirp4netns answers DNS queries.
const UPLINK_DNS: &str = "10.0.2.3";

/// An API server that is forwarded to the machine's loopback.
#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Endpoint {
    Management,
    Workload,
}

impl Endpoint {
    fn file(self, lab: &Lab, extension: &str) -> PathBuf {
        lab.file(&format!("{self:?}.{extension}").to_lowercase())
    }
}

pub fn start(lab: &Lab, online: bool) -> Result<()> {
    crate::podman::Podman::create(&lab.network)?;
    if online {
        apt::ensure(&[apt::SLIRP])?;
        lab.podman.configure_for_lab(&[UPLINK_DNS])?;
    }
    let log = lab.file("daemon.log");
    let mut daemon = lab.command(user::this_program());
    daemon.args(["lab", "--name", &lab.name, "serve"]).args(online.then_some("--online"));
    daemon.stdin(Stdio::null()).stdout(Stdio::null()).stderr(File::create(&log)?).process_group(0);
    let mut daemon = daemon.spawn()?;
    let has_started = wait::until("the lab's services", 120, || match daemon.try_wait()? {
        Some(_) => Ok(false),
        None => lab.credentials().map(|_| true),
    })?;
    if !has_started {
        bail!("the lab's services stopped: {}", fs::read_to_string(log)?);
    }
    Ok(())
}

impl Lab {
    /// The daemon's body, which runs until the lab goes down.
    pub fn serve(&self, online: bool) -> Result<()> {
        let _uplink = online.then(|| uplink(self)).transpose()?;
        let _service = self.podman.serve()?;
        let proxy = Proxy::start(&self.network, &self.podman.socket())?;
        for endpoint in [Endpoint::Management, Endpoint::Workload] {
            let outside = netns::on_host(|| Ok(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?))?;
            let address = outside.local_addr()?;
            fs::write(endpoint.file(self, "loopback"), address.to_string())?;
            // With the same port inside, one kubeconfig works on both sides.
            for listener in [outside, TcpListener::bind(address)?] {
                let target = endpoint.file(self, "target");
                std::thread::spawn(move || forward(&listener, &target));
            }
        }
        fs::write(self.file(CREDENTIALS_FILE), proxy.credentials(CREDENTIALS).to_string())?;
        loop {
            std::thread::park();
        }
    }

    /// Forwards `endpoint` to the server of `kubeconfig`, and returns that kubeconfig pointed at loopback.
    pub fn expose(&self, endpoint: Endpoint, kubeconfig: &str) -> Result<String> {
        let mut config: Value = serde_yaml::from_str(kubeconfig)?;
        let cluster = config.pointer_mut("/clusters/0/cluster").context("the kubeconfig names no cluster")?;
        fs::write(endpoint.file(self, "target"), text(&cluster["server"]).trim_start_matches("https://"))?;
        cluster["server"] = format!("https://{}", fs::read_to_string(endpoint.file(self, "loopback"))?).into();
        // Every API server's certificate has this name, and none has the loopback address.
        cluster["tls-server-name"] = "kubernetes".into();
        Ok(serde_yaml::to_string(&config)?)
    }
}

/// Routes the lab out through user space, which leaves the machine's firewall and routes untouched.
fn uplink(lab: &Lab) -> Result<Child> {
    let mut slirp = cmd!("slirp4netns", "--configure", "--disable-host-loopback", "--netns-type=path");
    // It ends when its standard input closes, which is when the daemon does.
    slirp.arg("--exit-fd=0").arg(lab.network.path()).arg("uplink").stdin(Stdio::piped());
    netns::on_host(|| slirp.spawn().context("cannot start slirp4netns"))
}

fn forward(listener: &TcpListener, target: &std::path::Path) {
    for client in listener.incoming().flatten() {
        let target = fs::read_to_string(target).unwrap_or_default();
        std::thread::spawn(move || {
            let server = TcpStream::connect(target)?;
            let pump = |mut from: &TcpStream, mut to: &TcpStream| {
                let _ = to.set_nodelay(true);
                let _ = copy(&mut from, &mut to);
                let _ = to.shutdown(Shutdown::Write);
            };
            std::thread::scope(|scope| {
                scope.spawn(|| pump(&client, &server));
                pump(&server, &client);
            });
            std::io::Result::Ok(())
        });
    }
}
