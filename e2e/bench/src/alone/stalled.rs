//! A healthy cluster among others that accept connections and never answer.

mod workers;

use std::time::Instant;

use anyhow::{Context, Result};
use capstan_lab::command::Run;
use capstan_lab::kubectl::text;
use capstan_lab::processes::Sandbox;
use capstan_lab::tools::apt;
use capstan_lab::{cmd, progress};
use serde_json::{Value, json};

use crate::fleet;
use crate::report::verdict;
use crate::testbed::{Side, Testbed};

const STALLED: usize = fleet::SIZE * 40 / 100;
/// How many healthy clusters are scaled, one after another, both before and after the others stall.
const SAMPLES: usize = 3;

pub fn run() -> Result<Vec<String>> {
    Ok([control_planes()?, workers::run()?].concat())
}

fn control_planes() -> Result<Vec<String>> {
    apt::ensure(&[apt::IPTABLES])?;
    let testbed = Testbed::in_memory(Side::Ours)?;
    testbed.measure(|| testbed.create(&fleet::names(0..fleet::SIZE)))?;
    let usual = median_scaling_time(&testbed, STALLED)?;

    let (api, sandbox, stalled) = (testbed.management.api(), testbed.management.sandbox(), fleet::names(0..STALLED));
    let silent_port = listen_in_silence(sandbox)?;
    for name in &stalled {
        let port = api.get("Cluster", name)?["spec"]["controlPlaneEndpoint"]["port"].as_u64();
        let port = port.with_context(|| format!("{name} has no endpoint"))?.to_string();
        let rule = ["--append", "OUTPUT", "--protocol", "tcp", "--dport", &port, "--jump"];
        // New connections go to the listener, and those that are open fall silent.
        sandbox.within(|| {
            cmd!("iptables", "--table=nat")
                .args(rule)
                .args(["REDIRECT", "--to-ports", &silent_port.to_string()])
                .run()?;
            cmd!("iptables").args(rule).arg("DROP").run()
        })?;
    }
    // They have work to do too.
    testbed.edit(&stalled, &grown())?;
    let among_stalled = median_scaling_time(&testbed, STALLED + SAMPLES)?;

    let example = api.get(Side::Ours.control_plane_kind(), stalled.first().context("no cluster stalled")?)?;
    let ratio = among_stalled / usual;
    Ok(vec![
        format!(
            "3 to 5 machines: {usual:.1} s, and {among_stalled:.1} s while {STALLED} of {} are silent",
            fleet::SIZE
        ),
        format!("ratio {ratio:.2}; under 2: {}", verdict(ratio < 2.0)),
        format!("a silent one says: {}", text(&example["status"]["capstan"]["activity"])),
    ])
}

fn grown() -> Value {
    json!({"replicas": 5})
}

fn median_scaling_time(testbed: &Testbed, first: usize) -> Result<f64> {
    let mut times = Vec::new();
    for name in fleet::names(first..first + SAMPLES).chunks(1) {
        let began = Instant::now();
        testbed.edit(name, &grown())?;
        testbed.wait_for(name)?;
        progress!("Scaling took {:.1?}", began.elapsed());
        times.push(began.elapsed());
    }
    times.sort();
    Ok(times.get(SAMPLES / 2).context("nothing was scaled")?.as_secs_f64())
}

/// Reads each connection until its client gives up. It ends with the sandbox.
fn listen_in_silence(sandbox: &Sandbox) -> Result<u16> {
    let port = sandbox.port();
    let listener = sandbox.block_on(async move { Ok(tokio::net::TcpListener::bind(("127.0.0.1", port)).await?) })?;
    sandbox.tasks().spawn(async move {
        while let Ok((mut stream, _)) = listener.accept().await {
            tokio::spawn(async move { tokio::io::copy(&mut stream, &mut tokio::io::sink()).await });
        }
    });
    Ok(port)
}
