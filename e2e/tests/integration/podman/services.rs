//! Services' load balancers, before stand-ins for node ports.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{IpAddr, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use capstan_api::infrastructure::Protocol;
use capstan_cloud::{BalancerRequest, ErrorKind, Ingress, Instance, ServicePort, ServiceRef};
use capstan_lab::images;
use serde_json::json;

use super::{Host, NEW, create, eventually, listen};

const PREFIX: &str = "load-balancer.capstan.cluster.x-k8s.io/";
const NODE_PORT: u16 = 30080;
const HEALTH_PORT: u16 = 30256;

#[test]
#[ignore = "needs the lab"]
fn a_service_gets_what_it_asks_for_and_leaves_nothing() -> Result<()> {
    Host::run("services", async |host| {
        let settings = json!({"network": {"cidr": "10.89.7.0/28"}, "loadBalancer": {"enabled": false}});
        let backend = host.backend(settings.clone())?;
        assert_eq!(backend.ensure_cluster(&NEW).await?.endpoint, None);
        let (mut targets, checks) = (Vec::new(), Arc::<Mutex<Vec<String>>>::default());
        for name in ["a", "b"] {
            let target = create(&*backend, name, json!({"image": images::idle_node()?}), "").await?;
            serve(host, &target, NODE_PORT, move |first_line| format!("{name} {first_line}"))?;
            let checks = checks.clone();
            serve(host, &target, HEALTH_PORT, move |first_line| {
                checks.lock().unwrap().push(first_line.to_owned());
                format!("HTTP/1.0 {} -\r\n\r\n", if name == "a" { 503 } else { 200 })
            })?;
            targets.push(target);
        }
        let plain = service(&[]);
        let request = BalancerRequest {
            service: &plain,
            // The second is also the port of HAProxy's own master.
            ports: &[80, 9999].map(|port| ServicePort { protocol: Protocol::Tcp, port, node_port: NODE_PORT }),
            source_ranges: &[],
            health_check_port: None,
            address: None,
            client_affinity: false,
            targets: &targets,
        };
        let [Ingress::Address(address)] = backend.ensure_service(&request).await?.ingress[..] else {
            panic!("no address")
        };
        let answers = async |at, expected: &[&str]| {
            let match_up = || {
                let kinds = (0..4).map(|_| ask(at, 80)).map(|seen| expected.iter().position(|it| seen.starts_with(it)));
                kinds.collect::<Option<BTreeSet<_>>>().is_some_and(|kinds| kinds.len() == expected.len())
            };
            eventually(&format!("answers like {expected:?}"), async || Ok(match_up())).await
        };
        answers(address, &["a hello", "b hello"]).await?;
        assert!(ask(address, 9999).ends_with("hello"));
        let writes = host.writes();
        host.backend(settings)?.ensure_service(&request).await?;
        assert_eq!(host.writes(), writes, "a second pass only reads, even after a restart");

        let mut kept = TcpStream::connect((address, 80))?;
        backend.ensure_service(&BalancerRequest { health_check_port: Some(HEALTH_PORT), ..request.clone() }).await?;
        answers(address, &["b hello"]).await?;
        assert!(converse(&mut kept)?.ends_with("hello"), "a reload keeps open connections");

        // This test's connections come from the network's gateway.
        for (range, answer) in [("192.0.2.0/24", "refused"), ("10.89.7.1/32", "a hello")] {
            let (source_ranges, targets) = (&[range.parse()?], &targets[..1]);
            backend.ensure_service(&BalancerRequest { source_ranges, targets, ..request.clone() }).await?;
            answers(address, &[answer]).await?;
        }

        let port = HEALTH_PORT.to_string();
        let odd = service(&[
            ("proxy-protocol", "true"),
            ("health-check-port", &port),
            ("health-check-path", "/it's ${A}%\n"),
        ]);
        let proxied = backend.ensure_service(&BalancerRequest { service: &odd, ..request.clone() }).await?;
        assert_eq!(proxied.ingress, [Ingress::ProxiedAddress(address)]);
        answers(address, &["b PROXY TCP4 10.89.7.1"]).await?;
        assert!(checks.lock().unwrap().contains(&"GET /it%27s%20${A}%%0A HTTP/1.0".to_owned()), "{checks:?}");

        let name = host.podman.names("container")?.into_iter().find(|name| name.contains("-lb-")).unwrap();
        host.cli(&["rm", "--force", "--time=0", &name])?;
        assert_eq!(backend.service_uids().await?, [plain.uid.clone()].into());
        backend.ensure_service(&request).await?;
        answers(address, &["a hello", "b hello"]).await?;

        let taken = BalancerRequest { address: targets[0].internal_ip, ..request.clone() };
        assert_eq!(backend.ensure_service(&taken).await.unwrap_err().kind, ErrorKind::NoFreeAddress);
        let is_free = |it: &IpAddr| *it != address && targets.iter().all(|target| target.internal_ip != Some(*it));
        let free = (3..9).map(|last| IpAddr::from([10, 89, 7, last])).find(is_free);
        backend.ensure_service(&BalancerRequest { address: free, ..request.clone() }).await?;
        answers(free.unwrap(), &["a hello", "b hello"]).await?;
        assert_eq!(host.census()?, [3, 1, 5]);

        backend.delete_service(&plain).await?;
        assert_eq!((backend.service_uids().await?, host.census()?), ([].into(), [2, 1, 4]));
        backend.ensure_service(&request).await?;
        backend.delete_cluster().await?;
        assert_eq!(host.census()?, [0, 0, 0]);
        Ok(())
    })
}

fn service(annotations: &[(&str, &str)]) -> ServiceRef {
    let annotations = annotations.iter().map(|(name, value)| (format!("{PREFIX}{name}"), value.to_string())).collect();
    ServiceRef { uid: "0b7c2f0e-7f0a-4c61-9d53-0d1c7d3f5a10".into(), annotations, ..ServiceRef::default() }
}

/// Answers each connection's first line.
fn serve(
    host: &Host,
    instance: &Instance,
    port: u16,
    answer: impl Fn(&str) -> String + Send + Sync + 'static,
) -> Result<()> {
    let (listener, answer) = (listen(host, instance, port)?, Arc::new(answer));
    thread::spawn(move || {
        for mut connection in listener.incoming().map_while(Result::ok) {
            let answer = answer.clone();
            thread::spawn(move || {
                let mut line = String::new();
                BufReader::new(&connection).read_line(&mut line)?;
                connection.write_all(answer(line.trim()).as_bytes())?;
                // Closing with something unread would reset the connection.
                connection.shutdown(std::net::Shutdown::Write)?;
                connection.read_to_end(&mut Vec::new())
            });
        }
    });
    Ok(())
}

fn ask(address: IpAddr, port: u16) -> String {
    let answer = TcpStream::connect((address, port)).and_then(|mut connection| converse(&mut connection));
    answer.ok().filter(|answer| !answer.is_empty()).unwrap_or_else(|| "refused".into())
}

fn converse(connection: &mut TcpStream) -> std::io::Result<String> {
    connection.set_read_timeout(Some(Duration::from_secs(30)))?;
    connection.write_all(b"hello\n")?;
    std::io::read_to_string(connection)
}
