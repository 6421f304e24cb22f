"""Builds a small cluster with OUTSCALE's client, meets the API's errors, and takes it all down."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from osc_sdk_python import Gateway
from requests import HTTPError


@contextmanager
def refused(code: str) -> Iterator[None]:
    try:
        yield
    except HTTPError as error:
        assert error.response is not None and error.response.json()["Errors"][0]["Code"] == code, error
    else:
        raise AssertionError(f"expected {code}")


def wait(is_done: Callable[[], bool]) -> None:
    for _ in range(300):
        if is_done():
            return
        time.sleep(0.2)
    raise TimeoutError


def all_are(plural: str, state: str) -> bool:
    return all(resource["State"] == state for resource in api.raw(f"Read{plural}")[plural])


api = Gateway(max_retries=0, limiter_max_requests=100)
impostor = Gateway(secret_key="wrong", max_retries=0)
with refused("1"):
    impostor.ReadNets()

net = api.CreateNet(IpRange="10.0.0.0/16")["Net"]["NetId"]
api.CreateTags(ResourceIds=[net], Tags=[{"Key": "cluster", "Value": "a"}])
assert [len(api.ReadNets(Filters={"Tags": [f"cluster={name}"]})["Nets"]) for name in "ab"] == [1, 0]
subnet = api.CreateSubnet(NetId=net, IpRange="10.0.0.0/24")["Subnet"]["SubnetId"]
with refused("9058"):
    api.CreateSubnet(NetId=net, IpRange="10.0.0.128/25")
gateway = api.CreateInternetService()["InternetService"]["InternetServiceId"]
api.LinkInternetService(InternetServiceId=gateway, NetId=net)
table = api.CreateRouteTable(NetId=net)["RouteTable"]["RouteTableId"]
link = api.LinkRouteTable(RouteTableId=table, SubnetId=subnet)["LinkRouteTableId"]
api.CreateRoute(RouteTableId=table, DestinationIpRange="0.0.0.0/0", GatewayId=gateway)
with refused("9052"):
    api.CreateRoute(RouteTableId=table, DestinationIpRange="0.0.0.0/0", GatewayId=gateway)
ip = api.CreatePublicIp()["PublicIp"]["PublicIpId"]
nat = api.CreateNatService(SubnetId=subnet, PublicIpId=ip, ClientToken="nat")["NatService"]["NatServiceId"]
assert api.CreateNatService(SubnetId=subnet, PublicIpId=ip, ClientToken="nat")["NatService"]["NatServiceId"] == nat

group = api.CreateSecurityGroup(NetId=net, SecurityGroupName="a", Description="a")["SecurityGroup"]["SecurityGroupId"]
with refused("9008"):
    api.CreateSecurityGroup(NetId=net, SecurityGroupName="a", Description="a")
rule = {"IpProtocol": "tcp", "FromPortRange": 22, "ToPortRange": 22, "IpRange": "192.0.2.0/24"}
rules = api.CreateSecurityGroupRule(SecurityGroupId=group, Flow="Inbound", **rule)["SecurityGroup"]["InboundRules"]
assert rules[0]["IpRanges"] == ["192.0.2.0/24"]

image = api.ReadImages(Filters={"AccountAliases": ["Outscale"]})["Images"][0]["ImageId"]
with refused("5023"):
    api.CreateVms(ImageId="ami-12345678", SubnetId=subnet)
request = {"ImageId": image, "SubnetId": subnet, "SecurityGroupIds": [group], "ClientToken": "vms"}
vms = [vm["VmId"] for vm in api.CreateVms(MaxVmsCount=3, **request)["Vms"]]
assert [vm["VmId"] for vm in api.CreateVms(MaxVmsCount=3, **request)["Vms"]] == vms
with refused("4091"):
    api.CreateVms(MaxVmsCount=4, **request)
first = api.ReadVms(ResultsPerPage=2)
last = api.ReadVms(ResultsPerPage=2, NextPageToken=first["NextPageToken"])
assert [vm["VmId"] for vm in first["Vms"] + last["Vms"]] == vms and "NextPageToken" not in last
assert first["Vms"][0]["PrivateIp"] == "10.0.0.4"
wait(lambda: all_are("Vms", "running") and all_are("NatServices", "available"))

listeners = [{"LoadBalancerPort": 80, "LoadBalancerProtocol": "TCP", "BackendPort": 30080}]
api.CreateLoadBalancer(LoadBalancerName="a", Subnets=[subnet], Listeners=listeners)
with refused("9013"):
    api.CreateLoadBalancer(LoadBalancerName="a", Subnets=[subnet], Listeners=listeners)
api.RegisterVmsInLoadBalancer(LoadBalancerName="a", BackendVmIds=vms[:1])
assert api.ReadVmsHealth(LoadBalancerName="a")["BackendVmHealth"] == [{"VmId": vms[0], "State": "UP"}]
assert len(api.ReadApiLogs(Filters={"QueryCallNames": ["CreateNet"]})["Logs"]) == 1
api.StopVms(VmIds=vms)
wait(lambda: all_are("Vms", "stopped"))

with refused("9095"):
    api.DeleteSubnet(SubnetId=subnet)
with refused("9085"):
    api.DeleteSecurityGroup(SecurityGroupId=group)
api.DeleteVms(VmIds=vms)
api.DeleteLoadBalancer(LoadBalancerName="a")
api.DeleteNatService(NatServiceId=nat)
wait(lambda: all_are("Vms", "terminated") and all_are("NatServices", "deleted") and all_are("LoadBalancers", "deleted"))
api.DeleteVms(VmIds=vms)
api.DeletePublicIp(PublicIpId=ip)
api.DeleteSecurityGroup(SecurityGroupId=group)
api.UnlinkRouteTable(LinkRouteTableId=link)
api.DeleteRouteTable(RouteTableId=table)
api.UnlinkInternetService(InternetServiceId=gateway, NetId=net)
api.DeleteInternetService(InternetServiceId=gateway)
api.DeleteSubnet(SubnetId=subnet)
api.DeleteNet(NetId=net)
with refused("5065"):
    api.DeleteNet(NetId=net)

# Four bad signatures in a row lock the key out, even for whoever has its secret.
for client in [impostor] * 4 + [api]:
    with refused("1"):
        client.ReadNets()
print("done")
