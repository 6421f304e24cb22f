"""Builds and removes a small deployment through the client `cs`, and prints what it saw."""

import base64
import json
import os
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from typing import Any

from cs import CloudStack, CloudStackApiException


def connect(**options: Any) -> Any:
    Path("ca.crt").write_text(os.environ["ca.crt"])
    settings = {"key": os.environ["access-key"], "secret": os.environ["secret-key"], "method": "post"} | options
    return CloudStack(os.environ["url"], verify="ca.crt", fetch_result=True, poll_interval=0.1, **settings)


def error_code(call: Callable[[], object]) -> int:
    try:
        call()
    except CloudStackApiException as error:
        return int(error.error["errorcode"])
    return 0


def named(found: list[dict[str, str]], name: str) -> str:
    return next(entry["id"] for entry in found if entry["name"] == name)


api = connect()
zone = connect(method="get").listZones()["zone"][0]["id"]
project = api.createProject(name="Zürich & co *+=", displaytext="A name that tests the signature")["project"]["id"]
network_offering = named(api.listNetworkOfferings(fetch_list=True), os.environ["network-offering"])
network = api.createNetwork(name="net", zoneid=zone, networkofferingid=network_offering, projectid=project)["network"]
templates = api.listTemplates(templatefilter="executable", fetch_list=True)
deployment = {
    "zoneid": zone,
    "projectid": project,
    "networkids": [network["id"]],
    "serviceofferingid": named(api.listServiceOfferings(fetch_list=True), os.environ["CLOUDSTACK_OFFERING"]),
    "templateid": named(templates, os.environ["CLOUDSTACK_IMAGE"]),
    "userdata": base64.b64encode(b"#cloud-config\n").decode(),
    "details": {"rootDiskController": "scsi"},
}
vms = [api.deployVirtualMachine(name=f"vm-{index}", **deployment)["virtualmachine"] for index in range(3)]
api.createTags(resourcetype="UserVm", resourceids=vms[0]["id"], tags=[{"key": "role", "value": "web server"}])
address = api.associateIpAddress(networkid=network["id"], projectid=project)["ipaddress"]
listener = {"name": "web", "algorithm": "roundrobin", "publicipid": address["id"], "publicport": 80, "privateport": 80}
rule = api.createLoadBalancerRule(**listener)["loadbalancer"]
api.assignToLoadBalancerRule(id=rule["id"], virtualmachineids=[vm["id"] for vm in vms[:2]])

seen = {
    "states": [vm["state"] for vm in vms],
    "paged": len(api.listVirtualMachines(projectid=project, pagesize=2, fetch_list=True)),
    "outside the project": api.listVirtualMachines(),
    "tagged": api.listVirtualMachines(projectid=project, tags={"key": "role", "value": "web server"})["count"],
    "members": api.listLoadBalancerRuleInstances(id=rule["id"])["count"],
    "opened": api.listFirewallRules(projectid=project)["firewallrule"][0]["startport"],
    "errors": {
        "wrong secret": error_code(connect(secret="wrong").listZones),
        "expired": error_code(connect(expiration=timedelta(0)).listZones),
        "large page": error_code(lambda: api.listZones(page=1, pagesize=501)),
        "same name": error_code(lambda: api.deployVirtualMachine(name="vm-0", **deployment)),
        "same port": error_code(lambda: api.createLoadBalancerRule(**listener)),
        "network in use": error_code(lambda: api.deleteNetwork(id=network["id"])),
    },
}
for vm in vms:
    api.destroyVirtualMachine(id=vm["id"])
api.deleteNetwork(id=network["id"])
print(json.dumps(seen))
