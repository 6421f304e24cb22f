//! The data plane alone, over a world made by hand.

use std::io::Write;
use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex};

use anyhow::{Result, ensure};
use capstan_lab::command::Run;
use capstan_lab::lab::{Lab, MANAGEMENT_NODE};
use capstan_lab::wait;
use capstan_simulators::DataPlane;
use capstan_simulators::world::{
    Direction, Filter, HealthCheck, Internet, Listener, LoadBalancer, Private, Protocol, Route, Target, Vm, World,
};
use serde_json::json;

/// Serves the VM's zone, and has an address that stands for a pod.
const USER_DATA: &str = "## template: jinja
#cloud-config
runcmd:
  - ip address add {{ ds.meta_data.pod }}/32 dev lo
  - mkdir /srv/www && echo {{ ds.meta_data.placement.availability_zone }} $(hostname) >/srv/www/index.html
  - systemd-run busybox httpd -f -p 8080 -h /srv/www
";

fn vm(number: u8, internet: Internet) -> Result<Vm> {
    let mut zipped = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    zipped.write_all(USER_DATA.as_bytes())?;
    Ok(Vm {
        provider_id: format!("test://{number}"),
        hostname: format!("vm-{number}"),
        running: true,
        private: Some(Private { address: Ipv4Addr::new(10, 0, number, 4), network: "10.0.0.0/8".parse()? }),
        internet,
        checks_addresses: false,
        user_data: zipped.finish()?,
        meta_data: json!({
            "instance-id": number, "pod": format!("10.244.{number}.1"), "placement": {"availability-zone": "a"},
        }),
    })
}

#[test]
#[ignore = "needs the lab"]
fn vms_boot_and_are_reached_only_as_the_world_says() -> Result<()> {
    let lab = Lab::current()?;
    let mut plane = DataPlane::new(&lab)?;
    let public: Vec<_> = plane.public_range().hosts().collect();
    let vms = vec![vm(1, Internet::Nat(public[1]))?, vm(2, Internet::Interface(public[2]))?];
    let target =
        |vm: &Vm| Some(Target { provider_id: vm.provider_id.clone(), address: vm.private_address()?, port: 8080 });
    let listener = Listener {
        protocol: Protocol::Tcp,
        port: 80,
        proxy_protocol: false,
        health_check: Some(HealthCheck { port: 8080, path: Some("/".into()), tls: false }),
        targets: vms.iter().filter_map(target).collect(),
    };
    let (address, source) = (public[0], Ipv4Addr::new(10, 0, 0, 2));
    let balancer = LoadBalancer { name: "web".into(), address, internal: false, source, listeners: vec![listener] };
    let world = Arc::new(Mutex::new(World { vms, load_balancers: vec![balancer], ..World::default() }));
    let edit = |change: &dyn Fn(&mut World)| world.lock().map(|mut world| change(&mut world)).is_ok();
    let shared = world.clone();
    plane.follow(move || shared.lock().map(|world| world.clone()).map_err(|_| anyhow::anyhow!("the test panicked")))?;

    let get = |mut on: std::process::Command, arguments: &[&str]| {
        on.args(["curl", "--silent", "--show-error", "--fail", "--max-time", "5"]).args(arguments).text()
    };
    let (management, first, front) =
        (|| lab.podman().exec(MANAGEMENT_NODE), || plane.exec("test://1"), address.to_string());
    let answers = |what: &str, wanted: &str, call: &dyn Fn() -> Result<String>| {
        wait::until(what, 300, || {
            let answer = call().map_or_else(|error| format!("failed: {error}"), |answer| answer.trim().into());
            ensure!(answer.starts_with(wanted), "the answer is {answer}");
            Ok(())
        })
    };
    answers("the management cluster to reach one target", "a vm-1", &|| get(management(), &[&front]))?;
    answers("a VM to reach the other", "a vm-2", &|| get(first(), &[&front]))?;
    answers("a public interface", "a vm-2", &|| get(management(), &[&format!("{}:8080", public[2])]))?;

    let pod_to_pod = || get(first(), &["--interface", "10.244.1.1", "10.244.2.1:8080"]);
    ensure!(pod_to_pod().is_err(), "pods talk without a route");
    let route = |number: u8| {
        let destination = format!("10.244.{number}.0/24").parse().ok()?;
        Some(Route { destination, gateway: Ipv4Addr::new(10, 0, number, 4), subnet: None })
    };
    edit(&|world| world.routes = [1, 2].into_iter().filter_map(route).collect());
    answers("routes", "a vm-2", &pod_to_pod)?;
    edit(&|world| world.vms[1].checks_addresses = true);
    answers("the address check to stop pods", "failed", &pod_to_pod)?;
    edit(&|world| world.vms[1].checks_addresses = false);

    edit(&|world| world.vms[1].running = false);
    answers("a VM to stop", "failed", &|| plane.exec("test://2").arg("true").text())?;
    edit(&|world| world.vms[1].running = true);
    answers("it to start with its disk", "a vm-2", &|| {
        plane.exec("test://2").args(["cat", "/srv/www/index.html"]).text()
    })?;

    edit(&|world| drop(world.vms.pop()));
    answers("a deleted VM to go", "1", &|| Ok(plane.containers()?.len().to_string()))?;
    answers("the last target", "a vm-1", &|| get(management(), &[&front]))?;
    edit(&|world| {
        world.filters.push(Filter { guards: vec![address], direction: Direction::Inbound, rules: Vec::new() })
    });
    answers("the firewall to close the load balancer", "failed", &|| get(management(), &[&front]))
}
