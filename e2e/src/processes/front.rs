//! Stands before the real API server, and can answer in its place as a broken or hostile one would.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio_rustls::TlsConnector;

use super::{API_SERVER, Management};

const CHUNK: usize = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Conduct {
    /// The real API server answers.
    Honest,
    /// The same, but the watches that are open now never give another byte.
    DeadWatches,
    Silent,
    EndlessList,
    /// Far more values than bytes.
    HollowList,
    /// A byte every five seconds.
    DrippingList,
    /// Pages of new Nodes, each of which promises another.
    EndlessPages,
    EndlessWatchLine,
    EndlessRefusal,
    /// 502, with a page of 600 kB.
    LongRefusal,
    /// 429, with `Retry-After: 30`.
    Throttling,
    /// Each watch gives one event, and then 410.
    Expiring,
}

pub struct Front {
    url: String,
    conduct: watch::Sender<Conduct>,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Front {
    /// It ends with the sandbox.
    pub fn start(management: &Management, conduct: Conduct) -> Result<Self> {
        let sandbox = management.sandbox();
        let port = sandbox.port();
        let listener = sandbox.block_on(async move { Ok(TcpListener::bind(("127.0.0.1", port)).await?) })?;
        let (conduct, followed) = watch::channel(conduct);
        let requests = Arc::<Mutex<Vec<String>>>::default();
        let server = Server { tls: management.tls_client()?.into(), conduct: followed, requests: requests.clone() };
        sandbox.tasks().spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(server.clone().converse(client));
            }
        });
        Ok(Self { url: format!("http://127.0.0.1:{port}"), conduct, requests })
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    /// An answer that is being made up goes on as it was. The real server's connections are closed.
    pub fn turn(&self, conduct: Conduct) {
        self.conduct.send_replace(conduct);
    }

    /// How many requests with this in their first line have been answered in the real server's place.
    pub fn count(&self, words: &str) -> usize {
        self.requests.lock().unwrap_or_else(PoisonError::into_inner).iter().filter(|line| line.contains(words)).count()
    }
}

#[derive(Clone)]
struct Server {
    tls: TlsConnector,
    conduct: watch::Receiver<Conduct>,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Server {
    async fn converse(mut self, mut client: TcpStream) -> Result<()> {
        client.set_nodelay(true)?;
        let conduct = *self.conduct.borrow_and_update();
        if matches!(conduct, Conduct::Honest | Conduct::DeadWatches) {
            return self.relay(client).await;
        }
        let mut request = vec![0; CHUNK];
        let length = client.read(&mut request).await?;
        let request = String::from_utf8_lossy(&request[..length]);
        let line = request.lines().next().context("there is no request")?;
        self.requests.lock().unwrap_or_else(PoisonError::into_inner).push(line.to_owned());
        make_up_answer(&mut client, conduct, line.contains("watch=true")).await
    }

    async fn relay(mut self, mut client: TcpStream) -> Result<()> {
        let server = TcpStream::connect(API_SERVER).await?;
        server.set_nodelay(true)?;
        let mut server = self.tls.connect("127.0.0.1".try_into()?, server).await?;
        let (mut request, mut reply) = (vec![0; CHUNK], vec![0; CHUNK]);
        let mut is_watching = false;
        loop {
            tokio::select! {
                length = client.read(&mut request) => {
                    let chunk @ [_, ..] = &request[..length?] else { return Ok(()) };
                    is_watching = String::from_utf8_lossy(chunk).contains("watch=true");
                    server.write_all(chunk).await?;
                    server.flush().await?;
                }
                length = server.read(&mut reply) => {
                    let chunk @ [_, ..] = &reply[..length?] else { return Ok(()) };
                    client.write_all(chunk).await?;
                }
                changed = self.conduct.changed() => {
                    changed?;
                    let conduct = *self.conduct.borrow();
                    match conduct {
                        Conduct::DeadWatches if is_watching => return ignore(&mut client).await,
                        Conduct::DeadWatches | Conduct::Honest => {}
                        _ => return Ok(()),
                    }
                }
            }
        }
    }
}

async fn make_up_answer(client: &mut TcpStream, conduct: Conduct, is_watch: bool) -> Result<()> {
    const ITEMS: &str = r#"{"metadata": {"resourceVersion": "1"}, "items": ["#;
    let at_once = Duration::ZERO;
    match conduct {
        Conduct::EndlessList => flood(client, "200 OK", &format!("{ITEMS}\""), &"x".repeat(CHUNK), at_once).await,
        Conduct::HollowList => reply(client, "200 OK", &format!("{ITEMS}{}{{}}]}}", "{},".repeat(3 << 20))).await,
        Conduct::DrippingList => flood(client, "200 OK", ITEMS, " ", Duration::from_secs(5)).await,
        Conduct::EndlessPages => reply(client, "200 OK", &next_page()).await,
        Conduct::EndlessWatchLine | Conduct::Expiring if !is_watch => {
            reply(client, "200 OK", &format!("{ITEMS}]}}")).await
        }
        Conduct::EndlessWatchLine => flood(client, "200 OK", r#"{"type": ""#, &"x".repeat(CHUNK), at_once).await,
        Conduct::Expiring => {
            let object = json!({"metadata": {"namespace": "kube-system", "name": "brief", "resourceVersion": "2"}});
            let event = json!({"type": "DELETED", "object": object});
            let expiry = json!({"type": "ERROR", "object": {"code": 410, "reason": "Expired", "message": "too old"}});
            reply(client, "200 OK", &format!("{event}\n{expiry}\n")).await
        }
        Conduct::EndlessRefusal => flood(client, "502 Bad Gateway", "", &"x".repeat(CHUNK), at_once).await,
        Conduct::LongRefusal => reply(client, "502 Bad Gateway", &"<p>down</p>".repeat(55_000)).await,
        Conduct::Throttling => reply(client, "429 Too Many Requests\r\nRetry-After: 30", "").await,
        Conduct::Silent | Conduct::Honest | Conduct::DeadWatches => ignore(client).await,
    }
}

/// Written as text, since serialising it here would be slower than the reader, whose time limit would then strike first.
fn next_page() -> String {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    let padding = "x".repeat(50_000);
    let node = || {
        let number = NEXT.fetch_add(1, Ordering::Relaxed);
        format!(r#"{{"metadata": {{"name": "node-{number}", "labels": {{"padding": "{padding}"}}}}}}"#)
    };
    let nodes = Vec::from_iter(std::iter::repeat_with(node).take(20)).join(",");
    format!(r#"{{"metadata": {{"continue": "more"}}, "items": [{nodes}]}}"#)
}

async fn reply(client: &mut TcpStream, status: &str, body: &str) -> Result<()> {
    let head = format!("HTTP/1.1 {status}\r\nConnection: close\r\nContent-Type: application/json\r\n\r\n");
    Ok(client.write_all((head + body).as_bytes()).await?)
}

/// Ends when the client goes.
async fn flood(client: &mut TcpStream, status: &str, start: &str, piece: &str, pause: Duration) -> Result<()> {
    reply(client, status, start).await?;
    loop {
        client.write_all(piece.as_bytes()).await?;
        tokio::time::sleep(pause).await;
    }
}

/// Ends when the client goes.
async fn ignore(client: &mut TcpStream) -> Result<()> {
    Ok(tokio::io::copy(client, &mut tokio::io::sink()).await.map(drop)?)
}
