//! What each operator does as a process: probes, metrics, logs, events, leadership, certificates, shutdown.

use std::fs;
use std::net::TcpStream;

use anyhow::{Context, Result, ensure};
use capstan_lab::processes::{Management, Operator, Provider};
use capstan_lab::wait;
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio_rustls::rustls::ClientConnection;
use tokio_rustls::rustls::pki_types::CertificateDer;
use tokio_rustls::rustls::pki_types::pem::PemObject;

use crate::fixture::{self, PATIENCE};
use crate::for_each_operator;

/// The sum of the samples whose line starts with `prefix`.
fn metric(operator: &Operator, prefix: &str) -> Result<f64> {
    let page = operator.metrics()?;
    let samples = page.lines().filter(|line| line.starts_with(prefix)).filter_map(|line| line.rsplit(' ').next());
    samples.map(|value| Ok(value.parse::<f64>()?)).sum()
}

fn wait_for_metric(operator: &Operator, prefix: &str) -> Result<()> {
    wait::until(prefix, PATIENCE, || (metric(operator, prefix)? > 0.0).then_some(()).context("it is zero"))
}

fn wait_for_log(operator: &Operator, text: &str) -> Result<()> {
    wait::until(text, PATIENCE, || {
        let log = operator.log()?;
        ensure!(log.contains(text), "the log is:\n{log}");
        Ok(())
    })
}

for_each_operator!(reports_its_work_and_stops_cleanly);
fn reports_its_work_and_stops_cleanly(provider: Provider) -> Result<()> {
    let (api, scope) = fixture::namespace("reports", provider)?;
    let mut operator = Management::shared()?.launch(provider, &[&scope, "--log-format=json", "--log-level=debug"])?;
    assert_eq!((operator.probe("/healthz")?.0, operator.probe("/readyz")?.0), (200, 200));
    fixture::create(&api, provider, "a", &json!({}))?;
    fixture::wait_for_work(&api, provider, "a")?;

    for kind in fixture::kinds(provider) {
        wait_for_metric(&operator, &format!(r#"capstan_reconciles_total{{kind="{kind}""#))?;
    }
    wait_for_metric(&operator, r#"capstan_api_requests_total{target="management",method="PATCH""#)?;
    let kind = fixture::kinds(provider)[0];
    wait::until("an Event", PATIENCE, || {
        let is_ours =
            |event: &Value| event["reportingComponent"] == provider.name() && event["involvedObject"]["kind"] == kind;
        api.list("Event")?.into_iter().find(is_ours).context("there is none")
    })?;

    assert_eq!(operator.process.terminate()?.code(), Some(0));
    let log = operator.log()?;
    let lines = log.lines().map(|line| serde_json::from_str(line).context(line.to_owned()));
    let lines: Vec<Value> = lines.collect::<Result<_>>()?;
    for line in &lines {
        assert!(["timestamp", "level", "message"].iter().all(|field| line[field].is_string()), "{line}");
    }
    assert!(lines.iter().any(|line| line["span"]["kind"] == kind && line["span"]["object"] == "a"), "{log}");
    assert!(lines.iter().any(|line| line["message"] == "stopped"), "{log}");
    // PEM, plain and as base64.
    assert!(!log.contains("-----BEGIN") && !log.contains("LS0tLS1CRUdJT"), "{log}");
    // Other tests provoke refusals in their own namespaces.
    let mut refused = Management::shared()?.requests(provider)?;
    refused.retain(|request| request.status == 403 && [api.namespace(), ""].contains(&request.namespace.as_str()));
    assert_eq!(refused, []);
    Ok(())
}

for_each_operator!(only_the_leader_works_and_hands_over);
fn only_the_leader_works_and_hands_over(provider: Provider) -> Result<()> {
    let (management, (api, scope)) = (Management::shared()?, fixture::namespace("leader", provider)?);
    let flags = [&scope, "--leader-elect", &format!("--leader-election-namespace={}", provider.namespace())];
    let (leases, lease) =
        (api.in_namespace(&provider.namespace()), format!("{}.in-{}", provider.name(), api.namespace()));
    let holder = || anyhow::Ok(leases.get("Lease", &lease)?["spec"]["holderIdentity"].clone());

    let mut first = management.launch(provider, &flags)?;
    wait_for_metric(&first, "capstan_leader")?;
    let mut second = management.launch(provider, &flags)?;
    wait_for_log(&second, "waiting to become the leader")?;
    fixture::create(&api, provider, "a", &json!({}))?;
    fixture::wait_for_work(&api, provider, "a")?;
    assert_eq!((metric(&second, "capstan_leader")?, metric(&second, "capstan_reconciles_total")?), (0.0, 0.0));

    // A leader that stops gives the Lease up.
    let first_holder = holder()?;
    assert_eq!(first.process.terminate()?.code(), Some(0));
    assert_ne!(holder()?, first_holder);
    fixture::create(&api, provider, "b", &json!({}))?;
    fixture::wait_for_work(&api, provider, "b")?;
    assert_eq!(metric(&second, "capstan_leader")?, 1.0);

    // A leader that freezes is replaced, and ends when it wakes. The Lease is shortened to spare the wait.
    let third = management.launch(provider, &flags)?;
    second.process.signal(Signal::STOP)?;
    wait::until("the third replica to lead", PATIENCE, || {
        if metric(&third, "capstan_leader")? == 0.0 {
            let mut held = leases.get("Lease", &lease)?;
            ensure!(held["spec"]["leaseTransitions"] == 1, "it has taken the Lease");
            held["spec"]["leaseDurationSeconds"] = json!(1);
            leases.patch("Lease", &lease, &held)?;
            anyhow::bail!("it is waiting");
        }
        Ok(())
    })?;
    second.process.signal(Signal::CONT)?;
    assert_eq!(second.process.wait_for_exit()?.code(), Some(1));
    wait_for_log(&second, "stopping, since")
}

fn served_certificate(management: &Management, port: u16) -> Result<CertificateDer<'static>> {
    let mut tls = ClientConnection::new(management.tls_client()?, "127.0.0.1".try_into()?)?;
    management.sandbox().within(|| Ok(tls.complete_io(&mut TcpStream::connect(("127.0.0.1", port))?)?))?;
    Ok(tls.peer_certificates().context("no certificate was sent")?[0].clone())
}

for_each_operator!(serves_a_renewed_certificate_and_ignores_a_broken_one);
fn serves_a_renewed_certificate_and_ignores_a_broken_one(provider: Provider) -> Result<()> {
    let (management, (api, scope)) = (Management::shared()?, fixture::namespace("renewal", provider)?);
    let (folder, port) = (management.folder().join(api.namespace()), management.sandbox().port());
    let issue = || anyhow::Ok(CertificateDer::from_pem_slice(management.issue_certificate(&folder)?.as_bytes())?);
    let first = issue()?;
    let webhook = [format!("--webhook-cert-dir={}", folder.display()), format!("--webhook-addr=127.0.0.1:{port}")];
    let operator = management.launch(provider, &[&scope, &webhook[0], &webhook[1]])?;
    assert_eq!(served_certificate(management, port)?, first);

    fs::write(folder.join("tls.crt"), "half written")?;
    wait_for_log(&operator, "keeping the old webhook certificate")?;
    assert_eq!(served_certificate(management, port)?, first);

    let second = issue()?;
    wait_for_log(&operator, "serving a new webhook certificate")?;
    assert_eq!(served_certificate(management, port)?, second);
    Ok(())
}
