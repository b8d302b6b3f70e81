"""What a host receives from the broker when ports come up elsewhere."""

import json

import pytest

from ml2core.api.datapath import tap_name
from ml2core.lab.layout import CONTROLLER_ADDRESS
from tests.processes import eventually

pytestmark = [pytest.mark.packets, pytest.mark.agents_only("OVN's hosts use no broker")]

PORTS = 100


def received(cloud, host):
    [link] = json.loads(cloud.machine(host).run("ip", "-s", "-j", "link", "show", "management"))
    return link["stats64"]["rx"]["bytes"]


def test_a_host_with_no_part_in_a_network_hears_nothing_of_its_ports(cloud):
    network, group = cloud.network(), cloud.create("security-groups", name="busy")["id"]
    rule = {"security_group_id": group, "direction": "ingress", "remote_group_id": group}
    cloud.create("security-group-rules", **rule)
    cloud.vm(network, "lb2", security_groups=[group])
    # One has a port elsewhere. The other runs the DHCP, L3 and metadata agents too.
    apart = ("ovs2", "ovs1")
    cloud.vm(cloud.network(), "ovs2")
    from_broker = ("-A", f"src host {CONTROLLER_ADDRESS} and src port 5672")
    captures = {h: cloud.machine(h).capture("management", *from_broker) for h in (*apart, "lb2")}
    before = {host: received(cloud, host) for host in captures}

    port = {"network_id": network["id"], "security_groups": [group], "binding:host_id": "lb1"}
    ports = cloud.api.request("POST", "ports", {"ports": [port] * PORTS})
    taps = [tap_name(each["id"]) for each in ports]
    for each in ports:
        cloud.cleanup.callback(cloud.delete, "ports", each["id"])
    each_tap = 'for tap; do ip tuntap {} "$tap" mode tap; done'
    cloud.cleanup.callback(cloud.machine("lb1").run, "sh", "-c", each_tap.format("del"), "", *taps)
    cloud.machine("lb1").run("sh", "-c", each_tap.format("add"), "", *taps)
    active = {"network_id": network["id"], "status": "ACTIVE"}
    eventually(lambda: len(cloud.api.find("ports", **active)) == PORTS + 1, 90)
    eventually(lambda: received(cloud, "lb2") - before["lb2"] > 150 * PORTS)

    # All that the interface has received counts, the answers to heartbeats too.
    each_port = {host: (received(cloud, host) - before[host]) // PORTS for host in captures}
    seen = {host: stop() for host, stop in captures.items()}
    messages = {host: text.count(network["id"]) + text.count(group) for host, text in seen.items()}
    print(f"Bytes for each port: {each_port}. Mentions of the network or group: {messages}")
    assert messages["lb2"] >= 2
    assert [messages[host] for host in apart] == [0, 0]
    assert max(each_port[host] for host in apart) < 300
