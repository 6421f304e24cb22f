//! The load balancer, before stand-ins for API servers that listen inside real machines.

use std::collections::BTreeSet;
use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use capstan_cloud::Instance;
use capstan_lab::cmd;
use capstan_lab::command::Run;
use capstan_pki::KeyAlgorithm;
use serde_json::json;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{ServerConfig, ServerConnection, StreamOwned, crypto};

use super::{Host, NEW, SUCCEED, create, eventually, listen, published};

const MESSAGE: usize = 200;
const TLS_HANDSHAKE: u8 = 0x16;

#[test]
#[ignore = "needs the lab"]
fn traffic_moves_to_a_new_member_only_when_it_is_ready_and_no_request_is_dropped() -> Result<()> {
    Host::run("endpoint", async |host| {
        let backend = host.backend(json!({}))?;
        let endpoint = backend.ensure_cluster(&NEW).await?.endpoint.unwrap();
        let address = endpoint.to_string();
        let answers = |name| is_answered_by(&address, name);
        let (nobody, leaving) = (BTreeSet::new(), BTreeSet::from(["old".to_owned()]));

        let old = Server::start(host, &create(&*backend, "old", json!({}), SUCCEED).await?, b'o')?;
        old.ready.store(true, Ordering::SeqCst);
        backend.sync_endpoint(6443, &nobody).await?;
        eventually("the first member", async || Ok(answers(b'o'))).await?;
        assert_eq!(backend.sync_endpoint(6443, &leaving).await?, leaving, "the last member stays");

        let new = Server::start(host, &create(&*backend, "new", json!({}), SUCCEED).await?, b'n')?;
        assert_eq!(backend.sync_endpoint(6443, &leaving).await?, leaving, "nobody else is ready");
        assert!((0..6).all(|_| answers(b'o')));

        let mut kept = TcpStream::connect(&address)?;
        let mut idle = TcpStream::connect(&address)?;
        assert_eq!([ask(&mut kept)?, ask(&mut idle)?], *b"oo");
        new.ready.store(true, Ordering::SeqCst);
        eventually("the second member", async || Ok(answers(b'n'))).await?;

        let client = thread::spawn(move || ask_until_closed(&mut kept));
        assert_eq!(backend.sync_endpoint(6443, &leaving).await?, nobody);
        client.join().unwrap();
        assert!(ask(&mut idle).is_err(), "an idle connection is closed too");
        let served = old.requests.load(Ordering::SeqCst);
        assert!((0..6).all(|_| answers(b'n')));
        assert_eq!(old.requests.load(Ordering::SeqCst), served);

        let balancer = format!("capstan-{}-lb", host.cluster_id);
        host.cli(&["restart", "--time=0", &balancer])?;
        eventually("the restarted balancer", async || Ok(answers(b'n'))).await?;
        host.cli(&["rm", "--force", "--time=0", &balancer])?;
        let gone = backend.ensure_cluster(&published(&endpoint)).await.unwrap_err();
        assert_eq!((gone.kind, host.census()?), (capstan_cloud::ErrorKind::Gone, [2, 1, 4]));
        let mut blocks = include_str!("../../../../docs/podman.md").split("```sh");
        let recipe =
            blocks.find(|block| block.contains("podman create")).and_then(|it| it.split("```").next()).unwrap();
        let mut shell = cmd!("sh", "-ec", recipe);
        host.podman.select(&mut shell);
        shell.env("id", &host.cluster_id).env("address", &endpoint.host).run()?;
        backend.ensure_cluster(&published(&endpoint)).await?;
        backend.sync_endpoint(6443, &leaving).await?;
        eventually("the balancer that the user restored", async || Ok(answers(b'n'))).await
    })
}

/// Each closing of a connection in use may cost a request. HTTP/1.1 clients keep spare ones, and take the newest.
#[test]
#[ignore = "needs the lab"]
fn a_clients_spare_connections_are_closed_before_it_can_turn_to_them() -> Result<()> {
    Host::run("spares", async |host| {
        let backend = host.backend(json!({}))?;
        let address = backend.ensure_cluster(&NEW).await?.endpoint.unwrap().to_string();
        let add_member = async |machine, name| {
            let server = Server::start(host, &create(&*backend, machine, json!({}), SUCCEED).await?, name)?;
            server.ready.store(true, Ordering::SeqCst);
            backend.sync_endpoint(6443, &BTreeSet::new()).await?;
            eventually("the member", async || Ok(is_answered_by(&address, name))).await
        };
        add_member("old", b'o').await?;
        let mut pool = (0..5).map(|_| TcpStream::connect(&address)).collect::<Result<Vec<_>, _>>()?;
        add_member("new", b'n').await?;

        let mut in_use = pool.pop().unwrap();
        let client = thread::spawn(move || {
            ask_until_closed(&mut in_use);
            pool.iter_mut().map(ask).filter(Result::is_ok).count()
        });
        backend.sync_endpoint(6443, &BTreeSet::from(["old".to_owned()])).await?;
        assert_eq!(client.join().unwrap(), 0, "spare connections were left to be used");
        Ok(())
    })
}

/// The pause is long enough that even a starved balancer closes the connection well within it.
fn ask_until_closed(connection: &mut TcpStream) {
    for _ in 0..200 {
        assert_eq!(ask(connection).expect("a request was dropped"), b'o');
        connection.set_read_timeout(Some(Duration::from_secs(1))).unwrap();
        if !connection.read(&mut [0]).is_err_and(|error| error.kind() == ErrorKind::WouldBlock) {
            return;
        }
    }
    panic!("the connection was never closed");
}

fn is_answered_by(address: &str, name: u8) -> bool {
    TcpStream::connect(address).and_then(|mut to| ask(&mut to)).is_ok_and(|from| from == name)
}

/// Returns the name of the server that answered.
fn ask(connection: &mut TcpStream) -> std::io::Result<u8> {
    let mut answer = [0; MESSAGE];
    connection.set_read_timeout(Some(Duration::from_secs(30)))?;
    connection.write_all(&[b'?'; MESSAGE])?;
    connection.read_exact(&mut answer)?;
    Ok(answer[0])
}

/// Answers the health check over TLS, and anything else slowly with its name.
#[derive(Default)]
struct Server {
    ready: AtomicBool,
    requests: AtomicUsize,
}

impl Server {
    fn start(host: &Host, instance: &Instance, name: u8) -> Result<Arc<Self>> {
        let listener = listen(host, instance, 6443)?;
        let pair = capstan_pki::generate_ca("server", KeyAlgorithm::EcdsaP256, 1, jiff::Timestamp::now())?;
        let chain = vec![CertificateDer::from_pem_slice(pair.cert.as_bytes())?];
        let tls = ServerConfig::builder_with_provider(Arc::new(crypto::aws_lc_rs::default_provider()))
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, PrivateKeyDer::from_pem_slice(pair.key.as_bytes())?)?;
        let (server, tls) = (Arc::new(Self::default()), Arc::new(tls));
        let serving = server.clone();
        thread::spawn(move || {
            for connection in listener.incoming().map_while(Result::ok) {
                let (server, tls) = (serving.clone(), tls.clone());
                thread::spawn(move || server.serve(connection, tls, name));
            }
        });
        Ok(server)
    }

    fn serve(&self, mut connection: TcpStream, tls: Arc<ServerConfig>, name: u8) -> Result<()> {
        let mut request = [0; MESSAGE];
        connection.peek(&mut request)?;
        if request[0] == TLS_HANDSHAKE {
            let mut check = StreamOwned::new(ServerConnection::new(tls)?, connection);
            let length = check.read(&mut request)?;
            let is_ready = request[..length].starts_with(b"GET /readyz ") && self.ready.load(Ordering::SeqCst);
            let status = if is_ready { "200 OK" } else { "500 Not ready" };
            return Ok(check.write_all(format!("HTTP/1.0 {status}\r\nContent-Length: 0\r\n\r\n").as_bytes())?);
        }
        loop {
            connection.read_exact(&mut request)?;
            self.requests.fetch_add(1, Ordering::SeqCst);
            thread::sleep(Duration::from_millis(400));
            connection.write_all(&[name; MESSAGE])?;
        }
    }
}
