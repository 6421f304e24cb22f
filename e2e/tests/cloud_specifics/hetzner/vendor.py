"""Builds a small cluster with Hetzner's client, meets the API's errors, and takes it all down."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from hcloud import APIException, Client
from hcloud.firewalls import FirewallResource, FirewallResourceLabelSelector, FirewallRule
from hcloud.images import Image
from hcloud.load_balancer_types import LoadBalancerType
from hcloud.load_balancers import LoadBalancerHealthCheck, LoadBalancerService, LoadBalancerTarget
from hcloud.locations import Location
from hcloud.networks import NetworkRoute, NetworkSubnet
from hcloud.server_types import ServerType
from hcloud.ssh_keys import SSHKey


@contextmanager
def refused(code: str) -> Iterator[None]:
    try:
        yield
    except APIException as error:
        assert error.code == code, error
    else:
        raise AssertionError(f"expected {code}")


with refused("unauthorized"):
    Client(token="wrong", api_endpoint=os.environ["url"]).servers.get_all()
client = Client(token=os.environ["token"], api_endpoint=os.environ["url"], poll_interval=0.05)
labels = {"example.com/cluster": "a"}
found = client.locations.get_by_name("hel1")
# Given an ID, the client sends a number where the description has only text. So the catalogue is used by name.
location = Location(name=found.name)

subnet = NetworkSubnet(ip_range="10.0.0.0/24", type="cloud", network_zone=found.network_zone)
network = client.networks.create("a", "10.0.0.0/8", subnets=[subnet], labels=labels)
everyone = FirewallResource("label_selector", label_selector=FirewallResourceLabelSelector("example.com/cluster=a"))
rule = FirewallRule("in", "tcp", source_ips=["192.0.2.0/24"], port="22")
firewall = client.firewalls.create("a", rules=[rule], resources=[everyone]).firewall
group = client.placement_groups.create("a", "spread").placement_group
made = client.volumes.create(10, "a", location=location)
made.action.wait_until_finished()
volume = made.volume

settings = {
    "server_type": ServerType(name=client.server_types.get_by_name("cx23").name),
    "image": Image(name=client.images.get_by_name_and_architecture("debian-13", "x86").name),
    "location": location,
    "labels": labels,
}
keys = [SSHKey(name=key.name) for key in client.ssh_keys.get_all()]
made = client.servers.create(
    "a", networks=[network], volumes=[volume], placement_group=group, ssh_keys=keys, **settings
)
for action in [made.action, *made.next_actions]:
    action.wait_until_finished()
server = client.servers.get_by_name("a")
assert (server.status, server.private_net[0].ip, server.location.name) == ("running", "10.0.0.2", "hel1")
assert [applied.firewall.id for applied in server.public_net.firewalls] == [firewall.id]
with refused("uniqueness_error"):
    client.servers.create("a", **settings)
with refused("invalid_input"):
    client.servers.create("b", user_data="#" * 32769, **settings)

network.add_route(NetworkRoute("10.244.0.0/24", "10.0.0.2")).wait_until_finished()
with refused("invalid_input"):
    network.add_route(NetworkRoute("10.244.0.0/16", "10.0.0.2"))

balancer_type = LoadBalancerType(name=client.load_balancer_types.get_by_name("lb11").name)
made = client.load_balancers.create("a", balancer_type, location=location, network=network)
made.action.wait_until_finished()
balancer = made.load_balancer
check = LoadBalancerHealthCheck(protocol="tcp", port=6443, interval=5, timeout=3, retries=2)
service = LoadBalancerService("tcp", listen_port=443, destination_port=6443, proxyprotocol=False, health_check=check)
balancer.add_service(service).wait_until_finished()
with refused("source_port_already_used"):
    balancer.add_service(service)
balancer.add_target(LoadBalancerTarget("server", server=server, use_private_ip=True)).wait_until_finished()
balancer.reload()
assert [(health.listen_port, health.status) for health in balancer.targets[0].health_status] == [(443, "healthy")]

spares = [client.networks.create(f"spare-{number}", "10.0.0.0/24") for number in range(55)]
assert len(client.networks.get_list().networks) == 25
assert len(client.networks.get_all(label_selector="!example.com/cluster")) == len(spares)

with refused("resource_in_use"):
    firewall.delete()
with refused("locked"):
    volume.delete()
server.delete().wait_until_finished()
with refused("not_found"):
    server.reload()
for action in firewall.remove_from_resources([everyone]):
    action.wait_until_finished()
for resource in [balancer, volume, group, firewall, network, *spares]:
    resource.delete()
print("done")
