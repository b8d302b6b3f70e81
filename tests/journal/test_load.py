"""Four workers and 32 clients."""

import re
from collections import Counter

import pytest

from tests.processes import eventually

from .support import metric, slow

pytestmark = [slow, pytest.mark.timeout(600)]

INI = "[ml2_type_vlan]\nnetwork_vlan_ranges = physnet1:100:199\n"


def test_nothing_is_handed_out_twice_orphaned_or_refused_for_a_lock(site):
    server = site.server(INI, workers=4).start()

    def at_once(requests):
        replies = list(site.clients.map(lambda request: server.request(*request), requests))
        faults = [r.body for r in replies if r.status >= 500 and r.error[1] != "NoNetworkAvailable"]
        assert faults == []
        return replies

    # One server for all of these, since its start takes longer than most of them.
    for check in (ports_on_one_subnet, vlans, deletes_among_creates, overlapping_subnets):
        check(server, at_once)
    eventually(lambda: metric(server, "ml2_journal_backlog") == 0)
    assert site.in_step(server)
    calls = Counter((hook, each["id"], each["revision_number"]) for hook, each in site.calls("b"))
    assert set(calls.values()) == {1}
    assert not re.search("Traceback|ERROR", server.log.read_text())


def post(kind, **attributes):
    return "POST", f"{kind}s", {kind: attributes}


def ports_on_one_subnet(server, at_once):
    server.subnet(network := server.network(), "10.0.0.0/21")
    replies = at_once([post("port", network_id=network["id"])] * 2000)
    assert {reply.status for reply in replies} == {201}
    ports = [reply.body["port"] for reply in replies]
    assert len({port["mac_address"] for port in ports}) == 2000
    assert len({port["fixed_ips"][0]["ip_address"] for port in ports}) == 2000


def vlans(server, at_once):
    request = post("network", **{"provider:network_type": "vlan"})
    for _ in ("fresh", "freed"):
        replies = at_once([request] * 110)
        outcomes = Counter(reply.error for reply in replies)
        assert outcomes == {(201, ""): 100, (503, "NoNetworkAvailable"): 10}
        networks = [reply.body["network"] for reply in replies if reply.status == 201]
        assert {each["provider:segmentation_id"] for each in networks} == set(range(100, 200))
        at_once([("DELETE", f"networks/{each['id']}") for each in networks])


def deletes_among_creates(server, at_once):
    subnets = [server.subnet(server.network()) for _ in range(60)]
    requests = []
    for number, subnet in enumerate(subnets):
        race = [post("port", network_id=subnet["network_id"], name="racer")] * 2
        doomed = f"subnets/{subnet['id']}" if number % 2 else f"networks/{subnet['network_id']}"
        race.insert(number % 3, ("DELETE", doomed))
        requests += race
    replies = at_once(requests)
    networks, left = ({each["id"] for each in server.search(k)} for k in ("network", "subnet"))
    ports = server.search("port", "name=racer")
    assert {p["id"] for p in ports} == {r.body["port"]["id"] for r in replies if r.status == 201}
    assert {port["network_id"] for port in ports} <= networks
    used = {ip["subnet_id"] for port in ports for ip in port["fixed_ips"]}
    deletes = [r for (method, *_), r in zip(requests, replies, strict=True) if method == "DELETE"]
    for subnet, reply in zip(subnets, deletes, strict=True):
        outcome = reply.status, subnet["id"] in left, subnet["id"] in used
        assert outcome in {(204, False, False), (409, True, True)}


def overlapping_subnets(server, at_once):
    replies = at_once(
        post("subnet", network_id=network["id"], cidr=cidr, ip_version=4)
        for network in server.call("POST", "networks", {"networks": [{}] * 30})
        for cidr in ("192.0.2.0/24", "192.0.2.0/25")
    )
    for one, other in zip(replies[::2], replies[1::2], strict=True):
        assert {one.status, other.status} == {201, 400}
