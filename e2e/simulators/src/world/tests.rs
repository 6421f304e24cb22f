use super::Protocol::Tcp;
use super::*;

fn ip(text: &str) -> Ipv4Addr {
    if text == "stranger" { STRANGER } else { text.parse().unwrap() }
}

/// The nth VM is 10.0.0.n, and a route leads 10.244.n.0/24 to it.
fn world(internets: &[Internet]) -> World {
    let mut world = World::default();
    for (number, internet) in (1..).zip(internets) {
        let address = Ipv4Addr::new(10, 0, 0, number);
        let private = Some(Private { address, network: "10.0.0.0/16".parse().unwrap() });
        world.vms.push(Vm { private, internet: *internet, ..Vm::default() });
        let destination = format!("10.244.{number}.0/24").parse().unwrap();
        world.routes.push(Route { destination, gateway: address, subnet: None });
    }
    world
}

fn only_port_80(guards: &str, direction: Direction, peers: &str) -> Filter {
    let rule = Rule { protocol: Some(Tcp), ports: 80..=80, peers: vec![peers.parse().unwrap()] };
    Filter { guards: vec![ip(guards)], direction, rules: vec![rule] }
}

fn admits(world: &World, from: &str, to: &str, port: u16) -> bool {
    world.admits(ip(from), ip(to), Tcp, port)
}

#[test]
fn strangers_reach_only_addresses_that_a_vm_has_to_itself() {
    let world = world(&[Internet::None, Internet::Nat(ip("198.19.0.2")), Internet::Mapped(ip("198.19.0.3"))]);
    let way_in = ["10.0.0.3", "10.244.3.9", "198.19.0.2", "198.19.0.3"].map(|to| admits(&world, "stranger", to, 80));
    assert_eq!(way_in, [false, false, false, true]);
    assert_eq!(["10.0.0.1", "10.0.0.2"].map(|from| admits(&world, from, "stranger", 80)), [false, true]);
}

#[test]
fn a_mapped_address_passes_the_private_ones_filter_and_an_interface_does_not() {
    let mut world = world(&[Internet::Mapped(ip("198.19.0.1")), Internet::Interface(ip("198.19.0.2"))]);
    world.filters = ["10.0.0.1", "10.0.0.2"].map(|at| only_port_80(at, Direction::Inbound, "0.0.0.0/0")).into();
    assert!(admits(&world, "stranger", "198.19.0.1", 80));
    assert_eq!(["198.19.0.1", "198.19.0.2"].map(|to| admits(&world, "stranger", to, 22)), [false, true]);
}

#[test]
fn a_public_load_balancer_sees_a_vm_at_its_nat_address() {
    let mut world = world(&[Internet::Nat(ip("198.19.0.1"))]);
    let listener = Listener { protocol: Tcp, port: 80, proxy_protocol: false, health_check: None, targets: Vec::new() };
    let (address, source, listeners) = (ip("198.19.0.9"), ip("10.0.0.9"), vec![listener]);
    world.load_balancers.push(LoadBalancer { name: "web".into(), address, internal: false, source, listeners });
    assert!(admits(&world, "10.0.0.9", "10.0.0.1", 80) && !admits(&world, "stranger", "198.19.0.9", 81));
    for (peers, expected) in [("10.0.0.0/16", false), ("198.19.0.1/32", true)] {
        world.filters = vec![only_port_80("198.19.0.9", Direction::Inbound, peers)];
        assert_eq!(admits(&world, "10.0.0.1", "198.19.0.9", 80), expected);
    }
}

#[test]
fn pods_need_a_route_a_rule_for_their_own_addresses_and_no_address_check() {
    let breaks = |change: fn(&mut World)| {
        let mut world = world(&[Internet::None; 2]);
        change(&mut world);
        !admits(&world, "10.244.1.9", "10.244.2.9", 80)
    };
    assert!(!breaks(|world| world.filters.push(only_port_80("10.0.0.2", Direction::Inbound, "10.244.0.0/16"))));
    assert!(breaks(|world| world.filters.push(only_port_80("10.0.0.2", Direction::Inbound, "10.0.0.0/16"))));
    assert!(breaks(|world| world.filters.push(only_port_80("10.0.0.1", Direction::Outbound, "10.0.0.0/16"))));
    assert!(breaks(|world| world.routes[1].subnet = "10.0.9.0/24".parse().ok()));
    assert!(breaks(|world| world.vms[0].checks_addresses = true));
    assert!(breaks(|world| world.vms[1].checks_addresses = true));
    assert!(breaks(|world| world.vms[0].internet = Internet::Interface(ip("198.19.0.1"))));
}
