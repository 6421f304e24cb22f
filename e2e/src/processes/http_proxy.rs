//! Tinyproxy, which tells where it has carried requests to.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr, TcpStream};

use anyhow::Result;

use super::{Process, Sandbox};
use crate::{cmd, tools, wait};

const CREDENTIALS: [&str; 2] = ["lab", "proxy-password"];

pub struct HttpProxy {
    process: Process,
    url: String,
}

impl HttpProxy {
    /// It wants a password, which its URL holds.
    pub fn start(sandbox: &Sandbox, host: Ipv4Addr) -> Result<Self> {
        let [user, password] = CREDENTIALS;
        let port = sandbox.port();
        let name = format!("tinyproxy-{port}");
        let settings = sandbox.folder().join(format!("{name}.conf"));
        let lines =
            format!("Listen {host}\nPort {port}\nBasicAuth {user} {password}\nLogLevel Connect\nMaxClients 500\n");
        fs::write(&settings, lines)?;
        let process = sandbox.spawn(&name, &cmd!(tools::tinyproxy()?, "-d", "-c", settings))?;
        let address = SocketAddr::from((host, port));
        wait::until("the proxy to listen", 60, || sandbox.within(|| Ok(TcpStream::connect(address)?)))?;
        Ok(Self { process, url: format!("http://{user}:{password}@{address}") })
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    /// The `HOST:PORT` of each request so far.
    pub fn targets(&self) -> Result<Vec<String>> {
        let target = |line: &str| {
            let (_, request) = line.split_once("Request (file descriptor")?;
            let url = request.split_whitespace().nth(2)?;
            url.trim_start_matches("http://").split('/').next().map(str::to_owned)
        };
        Ok(self.process.log()?.lines().filter_map(target).collect())
    }
}
