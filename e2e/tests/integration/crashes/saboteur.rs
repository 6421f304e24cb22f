//! A proxy that lets each new write through, kills the operator that sent it, and drops the reply.
//!
//! A write that was seen before gets its reply. Otherwise a step that needs two writes in one life, such as creating
//! and starting an exec session, could never finish.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock, Mutex};

use anyhow::Result;
use capstan_lab::processes::{API_SERVER, Management, Operator, Provider};
use regex::Regex;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream, UnixListener, UnixStream};
use tokio::sync::MutexGuard;
use tokio_rustls::TlsConnector;

const WRITES: [&str; 4] = ["POST /", "PUT /", "PATCH /", "DELETE /"];
const END_OF_HEAD: &str = "\r\n\r\n";

/// A write that its server carried out.
#[derive(Clone, Debug)]
pub struct Write {
    /// Method, path and query.
    pub request: String,
    pub was_fatal: bool,
}

pub struct Saboteur {
    pub provider: Provider,
    kubeconfig: PathBuf,
    /// Empty from a kill until [`Self::revive`].
    operator: Mutex<Option<Operator>>,
    lives: AtomicUsize,
    /// Held from a write's request to its reply, so that each crash follows exactly one write.
    turn: tokio::sync::Mutex<Seen>,
    writes: Mutex<Vec<Write>>,
}

impl Saboteur {
    fn new(provider: Provider, kubeconfig: PathBuf) -> Self {
        Self {
            provider,
            kubeconfig,
            operator: Default::default(),
            lives: Default::default(),
            turn: Default::default(),
            writes: Default::default(),
        }
    }

    /// Starts the proxy before the API server. [`Self::revive`] starts the operator.
    pub fn start(management: &Management, provider: Provider) -> Result<Arc<Self>> {
        let port = management.sandbox().port();
        let kubeconfig = management.folder().join(format!("{}-sabotaged.kubeconfig", provider.name()));
        std::fs::write(&kubeconfig, management.kubeconfig_for(provider, &format!("http://127.0.0.1:{port}"))?)?;
        let saboteur = Arc::new(Self::new(provider, kubeconfig));

        let tls = TlsConnector::from(management.tls_client()?);
        let listener =
            management.sandbox().block_on(async move { Ok(TcpListener::bind(("127.0.0.1", port)).await?) })?;
        let this = Arc::downgrade(&saboteur);
        management.sandbox().tasks().spawn(async move {
            while let (Ok((client, _)), Some(this)) = (listener.accept().await, this.upgrade()) {
                let (tls, life) = (tls.clone(), this.lives.load(Ordering::SeqCst));
                tokio::spawn(async move {
                    let server = TcpStream::connect(API_SERVER).await?;
                    client.set_nodelay(true).and(server.set_nodelay(true))?;
                    this.relay(life, client, tls.connect("127.0.0.1".try_into()?, server).await?).await
                });
            }
        });
        Ok(saboteur)
    }

    /// Stands before Podman's socket too, and returns the socket to use in its place.
    pub fn intercept(self: &Arc<Self>, management: &Management, podman: &Path) -> Result<PathBuf> {
        let (podman, socket) = (podman.to_owned(), podman.with_file_name("sabotaged.sock"));
        let (this, path) = (Arc::downgrade(self), socket.clone());
        let listener = management.sandbox().block_on(async move { Ok(UnixListener::bind(path)?) })?;
        management.sandbox().tasks().spawn(async move {
            while let (Ok((client, _)), Some(this)) = (listener.accept().await, this.upgrade()) {
                let (podman, life) = (podman.clone(), this.lives.load(Ordering::SeqCst));
                tokio::spawn(async move { this.relay(life, client, UnixStream::connect(podman).await?).await });
            }
        });
        Ok(socket)
    }

    /// Starts the operator if it has been killed, and fails if it has ended by itself.
    pub fn revive(&self, management: &Management) -> Result<()> {
        match &mut *self.operator.lock().unwrap() {
            Some(operator) => operator.process.require_running(),
            killed => {
                let kubeconfig = format!("--kubeconfig={}", self.kubeconfig.display());
                *killed = Some(management.spawn(self.provider, &[&kubeconfig])?);
                Ok(())
            }
        }
    }

    pub fn writes(&self) -> Vec<Write> {
        self.writes.lock().unwrap().clone()
    }

    pub fn kill(&self) {
        let mut operator = self.operator.lock().unwrap();
        *operator = None;
        self.lives.fetch_add(1, Ordering::SeqCst);
    }

    /// Copies bytes and parses little, since watches stream and exec sessions take their connection over.
    async fn relay(
        &self,
        life: usize,
        mut client: impl AsyncRead + AsyncWrite + Unpin,
        mut server: impl AsyncRead + AsyncWrite + Unpin,
    ) -> Result<()> {
        let (mut request, mut reply) = (vec![0; 64 << 10], vec![0; 64 << 10]);
        let mut pending: Option<(MutexGuard<Seen>, Vec<u8>)> = None;
        loop {
            tokio::select! {
                length = client.read(&mut request) => {
                    let Ok(length @ 1..) = length else { break };
                    let chunk = &request[..length];
                    // HTTP/1.1 sends a request only once the last is answered, so each starts a chunk.
                    let is_write = WRITES.iter().any(|verb| chunk.starts_with(verb.as_bytes()));
                    if is_write && pending.is_none() {
                        pending = Some((self.turn.lock().await, Vec::new()));
                        if self.lives.load(Ordering::SeqCst) != life {
                            return Ok(());
                        }
                    }
                    if let Some((_, sent)) = &mut pending {
                        sent.extend_from_slice(chunk);
                    }
                    server.write_all(chunk).await?;
                    server.flush().await?;
                }
                length = server.read(&mut reply) => {
                    let chunk @ [_, ..] = &reply[..length?] else { return Ok(()) };
                    if let Some((mut seen, sent)) = pending.take() && self.conclude(&mut seen, &sent, chunk) {
                        return Ok(());
                    }
                    client.write_all(chunk).await?;
                }
            }
        }
        // A write that was on its way when its sender was killed is still carried out, so it must be counted.
        if let Some((mut seen, sent)) = pending.filter(|(_, sent)| is_whole(sent)) {
            let length = server.read(&mut reply).await?;
            self.conclude(&mut seen, &sent, &reply[..length]);
        }
        Ok(())
    }

    /// Records a write that has succeeded, and says whether the operator was killed for it.
    fn conclude(&self, seen: &mut Seen, sent: &[u8], reply: &[u8]) -> bool {
        if !matches!(reply.get("HTTP/1.1 ".len()), Some(b'1' | b'2')) {
            return false;
        }
        let sent = String::from_utf8_lossy(sent);
        let request = sent.split(" HTTP/1.1").next().unwrap_or_default().to_owned();
        let was_fatal = seen.is_new(&request, sent.split_once(END_OF_HEAD).unwrap_or_default().1);
        self.writes.lock().unwrap().push(Write { request, was_fatal });
        if was_fatal {
            self.kill();
        }
        was_fatal
    }
}

/// A server does not answer half a request.
fn is_whole(request: &[u8]) -> bool {
    let text = String::from_utf8_lossy(request);
    let Some((head, _)) = text.split_once(END_OF_HEAD) else { return false };
    let declared = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    request.len() >= head.len() + END_OF_HEAD.len() + declared.unwrap_or(0)
}

#[derive(Default)]
struct Seen {
    writes: HashSet<String>,
    last_exec: String,
}

impl Seen {
    fn is_new(&mut self, request: &str, body: &str) -> bool {
        // Times, resource versions, and the IDs of Events and exec sessions differ when a write is repeated.
        static INCIDENTAL: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r#"[0-9-]{10}T[0-9:.]+Z|"resourceVersion":"[0-9]+"|[0-9a-f]{15,}"#).unwrap());
        let mut write = INCIDENTAL.replace_all(&format!("{request} {body}"), "").into_owned();
        // Starting a session looks the same whatever it runs.
        if request.ends_with("/exec") {
            self.last_exec.clone_from(&write);
        } else if request.contains("/exec/") {
            write += &self.last_exec;
        }
        self.writes.insert(write)
    }
}

/// The writes that are counted when the sender of `request` has gone before the server answers.
async fn counted_of_a_dead_sender(request: &[u8]) -> Result<Vec<Write>> {
    let saboteur = Saboteur::new(Provider::Infrastructure, PathBuf::new());
    let (far, mut server) = tokio::io::duplex(1024);
    let mut relay = pin!(saboteur.relay(0, tokio::io::join(request, tokio::io::sink()), far));
    if futures::poll!(&mut relay).is_pending() {
        server.write_all(b"HTTP/1.1 201 Created\r\n\r\n").await?;
        relay.await?;
    }
    Ok(saboteur.writes())
}

#[tokio::test]
async fn a_write_that_outlives_its_sender_is_counted_if_it_is_whole() -> Result<()> {
    let request = b"POST /containers/create HTTP/1.1\r\ncontent-length: 2\r\n\r\n{}";
    assert_eq!(counted_of_a_dead_sender(request).await?.len(), 1);
    assert_eq!(counted_of_a_dead_sender(&request[..request.len() - 1]).await?.len(), 0);
    Ok(())
}
