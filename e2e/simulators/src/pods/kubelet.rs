//! Stands in for the host's scheduler, kubelet and load balancers. It writes their statuses, and runs nothing.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Context, Result};
use capstan_lab::kubectl::{name, text};
use ipnet::Ipv4Net;
use serde_json::{Value, json};

use super::host::{NODE, Namespace};
use crate::Host;

pub const POD_NETWORK: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(10, 200, 0, 0), 16);
const RETRY: Duration = Duration::from_millis(500);

pub struct Kubelet {
    bell: Sender<()>,
    has_ended: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Kubelet {
    pub fn start(namespace: Arc<Namespace>, host: Arc<Host>) -> Self {
        let ((bell, rings), has_ended) = (mpsc::channel(), Arc::new(AtomicBool::new(false)));
        let ends = has_ended.clone();
        let thread = thread::spawn(move || {
            let mut is_settled = true;
            while !ends.load(Ordering::Relaxed) {
                if rings.recv_timeout(RETRY).is_ok() || !is_settled {
                    rings.try_iter().for_each(drop);
                    // An object can go while it is being worked on.
                    is_settled = settle(&namespace, &host).unwrap_or(false);
                }
            }
        });
        Self { bell, has_ended, thread: Some(thread) }
    }

    /// Says that something has been written.
    pub fn bell(&self) -> Sender<()> {
        self.bell.clone()
    }
}

impl Drop for Kubelet {
    fn drop(&mut self) {
        self.has_ended.store(true, Ordering::Relaxed);
        self.bell.send(()).ok();
        self.thread.take().map(JoinHandle::join);
    }
}

/// False while a pod is held back.
fn settle(namespace: &Namespace, host: &Host) -> Result<bool> {
    let pods = namespace.list("pods")?;
    let taken: BTreeSet<Ipv4Addr> = pods.iter().filter_map(|pod| text(&pod["status"]["podIP"]).parse().ok()).collect();
    let (mut free, mut is_settled) = (POD_NETWORK.hosts().filter(|address| !taken.contains(address)), true);
    for pod in &pods {
        let path = format!("pods/{}", name(pod));
        if !pod["metadata"]["deletionTimestamp"].is_null() {
            namespace.remove(&path)?;
        } else if pod["status"]["phase"] == "Pending" {
            if pod["spec"]["nodeName"].is_null() {
                let binding = json!({"metadata": {"name": name(pod)}, "target": {"name": NODE}});
                namespace.call("POST", &format!("{path}/binding"), Some(&binding))?;
            }
            if host.calls().starts_are_held() {
                is_settled = false;
                continue;
            }
            let (address, mut status) =
                (free.next().context("no address is free")?, status("Running", json!({"running": {}})));
            (status["podIP"], status["podIPs"]) = (json!(address), json!([{"ip": address}]));
            namespace.patch(&format!("{path}/status"), &json!({"status": status}))?;
        }
    }
    for service in namespace.list("services")? {
        if service["spec"]["type"] == "LoadBalancer" && service["status"]["loadBalancer"]["ingress"].is_null() {
            let status = json!({"status": {"loadBalancer": {"ingress": [{"ip": host.public_address()?}]}}});
            namespace.patch(&format!("services/{}/status", name(&service)), &status)?;
        }
    }
    Ok(is_settled)
}

pub fn stop(namespace: &Namespace, pod: &str) -> Result<()> {
    let status = status("Failed", json!({"terminated": {"exitCode": 137}}));
    namespace.patch(&format!("pods/{pod}/status"), &json!({"status": status}))
}

fn status(phase: &str, state: Value) -> Value {
    let is_ready = phase == "Running";
    json!({
        "phase": phase,
        "conditions": [{"type": "Ready", "status": if is_ready { "True" } else { "False" }}],
        "containerStatuses": [{"name": "node", "ready": is_ready, "state": state}],
    })
}
