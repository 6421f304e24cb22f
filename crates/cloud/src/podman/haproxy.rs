//! The endpoint's configuration, and HAProxy's runtime API. Members change through the API, with no reload.

use std::collections::BTreeMap;
use std::net::SocketAddrV4;

use super::client::Client;
use super::exec::Process;
use crate::{ErrorKind, Result};

pub const PORT: u16 = 6443;
pub const CONFIG_PATH: &str = "/capstan-haproxy.cfg";
pub const ADMIN_ADDRESS: &str = "127.0.0.1:9999";
/// On each server's own line, since a server added at run time inherits no defaults.
const CHECK: &str = "check check-ssl verify none inter 2s fastinter 500ms downinter 500ms rise 2 fall 3";
const PROMPT: &[u8] = b"\n> ";

/// API servers by container name. Those names hold only letters, digits and `-`.
pub type Servers = BTreeMap<String, SocketAddrV4>;

/// What HAProxy reads when it starts.
pub fn config(servers: &Servers) -> String {
    // A 401 comes from an API server that allows no anonymous request; that it answers is then all we can know.
    // The keep-alive probes end connections to a machine that died without closing them.
    let settings = format!(
        "global
  maxconn 4000
  nbthread 2
  log stdout format raw local0 notice
  stats socket ipv4@{ADMIN_ADDRESS} level admin
  stats timeout 30s
listen api
  bind :{PORT}
  mode tcp
  log global
  balance roundrobin
  retries 3
  option redispatch 1
  option clitcpka
  option srvtcpka
  srvtcpka-idle 10s
  srvtcpka-intvl 2s
  srvtcpka-cnt 5
  timeout connect 2s
  timeout check 5s
  timeout client 4h
  timeout server 4h
  option httpchk GET /readyz
  http-check expect status 200,401
"
    );
    servers.iter().fold(settings, |config, (name, address)| config + &format!("  server {name} {address} {CHECK}\n"))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ServerState {
    pub address: SocketAddrV4,
    /// It passes its health check.
    pub up: bool,
    /// It is neither draining nor in maintenance.
    pub enabled: bool,
}

async fn dial(client: &Client, container: &str) -> Result<Process> {
    let address = format!("TCP:{ADMIN_ADDRESS},nodelay,retry=30,interval=0.1");
    Process::start(client, container, &["socat", "-", &address], true).await
}

/// Has a master process load its configuration again. Open connections stay with the old worker.
pub async fn reload(client: &Client, container: &str) -> Result<()> {
    let mut master = dial(client, container).await?;
    master.write("reload\n").await?;
    while !master.output.starts_with(b"Success=1") {
        if !master.read().await? {
            let output = String::from_utf8_lossy(&master.output);
            return Err(ErrorKind::Refused.with(format!("HAProxy did not load its configuration: {}", output.trim())));
        }
    }
    Ok(())
}

/// One conversation with the runtime API.
pub struct Admin(Process);

impl Admin {
    pub async fn connect(client: &Client, container: &str) -> Result<Self> {
        let mut admin = Self(dial(client, container).await?);
        admin.ask(&["prompt".to_owned()]).await?;
        Ok(admin)
    }

    pub async fn close(mut self) {
        // If this is lost, `stats timeout` ends the conversation.
        self.0.write("quit\n").await.ok();
    }

    /// Sends all commands at once, and returns the answer to each.
    pub async fn ask(&mut self, commands: &[String]) -> Result<Vec<String>> {
        self.0.write(&commands.iter().map(|command| format!("{command}\n")).collect::<String>()).await?;
        let mut answers = Vec::new();
        while answers.len() < commands.len() {
            if let Some(end) = self.0.output.windows(PROMPT.len()).position(|window| window == PROMPT) {
                let answer: Vec<_> = self.0.output.drain(..end + PROMPT.len()).take(end).collect();
                answers.push(String::from_utf8_lossy(&answer).into_owned());
            } else if !self.0.read().await? {
                let output = String::from_utf8_lossy(&self.0.output);
                return Err(ErrorKind::Refused.with(format!("cannot talk to HAProxy through socat: {}", output.trim())));
            }
        }
        Ok(answers)
    }

    pub async fn servers(&mut self) -> Result<BTreeMap<String, ServerState>> {
        let table = self.ask(&["show servers state api".to_owned()]).await?.concat();
        Ok(table.lines().filter_map(parse_server).collect())
    }

    /// HAProxy takes a new server for healthy, so it is marked down before it may get traffic.
    pub async fn add(&mut self, name: &str, address: SocketAddrV4) -> Result<()> {
        let commands = [
            format!("add server api/{name} {address} {CHECK}"),
            format!("enable health api/{name}"),
            format!("set server api/{name} state drain"),
            format!("set server api/{name} health down"),
            format!("set server api/{name} state ready"),
        ];
        self.order(&commands, "New server registered.").await
    }

    /// Stops new connections to a server, and leaves its present ones alone.
    pub async fn stop_sending_to(&mut self, name: &str) -> Result<()> {
        self.order(&[format!("set server api/{name} state drain")], "").await
    }

    pub async fn enable(&mut self, name: &str) -> Result<()> {
        self.order(&[format!("enable health api/{name}"), format!("set server api/{name} state ready")], "").await
    }

    /// Cuts a server's connections and removes it. False if they are still closing, and it only gets no traffic.
    pub async fn remove(&mut self, name: &str) -> Result<bool> {
        let cut = [format!("set server api/{name} state maint"), format!("shutdown sessions server api/{name}")];
        self.order(&cut, "").await?;
        Ok(self.ask(&[format!("del server api/{name}")]).await?.concat().contains("Server deleted"))
    }

    /// Runs commands that answer with nothing or with `success`.
    async fn order(&mut self, commands: &[String], success: &str) -> Result<()> {
        let answers = self.ask(commands).await?;
        let mut answers = commands.iter().zip(answers.iter().map(|answer| answer.trim()));
        match answers.find(|(_, answer)| !answer.is_empty() && *answer != success) {
            Some((command, answer)) => Err(ErrorKind::Refused.with(format!("HAProxy refused `{command}`: {answer}"))),
            None => Ok(()),
        }
    }
}

/// One row of `show servers state`.
fn parse_server(row: &str) -> Option<(String, ServerState)> {
    let columns: Vec<_> = row.split_whitespace().collect();
    let [_, "api", _, name, host, operational, administrative, ..] = columns[..] else { return None };
    let address = SocketAddrV4::new(host.parse().ok()?, columns.get(18)?.parse().ok()?);
    // A server added at run time keeps a flag that says it began in maintenance.
    let enabled = administrative.parse::<u8>().ok()? & !0x04 == 0;
    Some((name.to_owned(), ServerState { address, up: operational == "2", enabled }))
}
