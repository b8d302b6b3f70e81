"""What reaches the controller, and how it is mended."""

import json
import os
import random

import pytest

from ml2core.api import ConfigError, ServiceUnavailable
from ml2core.testing.cloud import Insides
from tests.journal.controller import Client
from tests.processes import ServerProcess, eventually

from .comparison import held, wanted
from .conftest import SERVER, poll
from .stand_in import AUTHORIZATION, MARKER, PASSWORD


def catch_up(cloud):
    insides = Insides(cloud)

    def is_done():
        insides.skip_waits()
        cloud.drain()
        return not insides.is_owed("opendaylight")

    eventually(is_done)


def group_with(cloud, **rule):
    group = cloud.call("POST", "security-groups", {"security_group": {"name": "web"}})
    body = {"security_group_id": group["id"], "direction": "ingress", **rule}
    return group, cloud.request("POST", "security-group-rules", {"security_group_rule": body})


class TrunkingClient(Client):
    def build(self):
        super().build()
        network = self._any("network")
        host = {"binding:host_id": self._random.choice(["h1", "h2"])}
        parent, child = (self._create("port", network_id=network, **more) for more in (host, {}))
        if trunk := self._send("POST", "trunks", {"trunk": {"port_id": parent}}):
            subport = {"port_id": child, "segmentation_type": "vlan", "segmentation_id": 7}
            self._send("PUT", f"trunks/{trunk['id']}/add_subports", {"sub_ports": [subport]})
            if self._random.random() < 0.5:
                self._send("DELETE", f"trunks/{trunk['id']}")


@pytest.mark.parametrize("seed", range(int(os.environ.get("ODL_SEEDS", 1))))
def test_it_ends_equal_after_outages_lost_replies_and_wipes(start, odl, seed):
    dice, faults = random.Random(seed), random.Random(seed)
    clouds = [start(SERVER + odl.ini) for _ in range(2)]
    poll(clouds[0])
    client = TrunkingClient(dice, clouds)

    def trouble(method, path):
        if faults.random() < 0.004:
            odl.wipe()
        return faults.choice([None] * 12 + ["down", "lost reply", "lost reply", 500])

    for _ in range(3):
        client.build()
        odl.trouble = trouble
        for _ in range(10):
            client.step()
            cloud = dice.choice(clouds)
            Insides(cloud).skip_waits()
            if dice.random() < 0.3:
                # A controller that is starting answers 404.
                with odl.failing(dice.choice(["down", 404, 503])):
                    cloud.drain()
            elif dice.random() < 0.6:
                cloud.drain()
            if dice.random() < 0.05:
                odl.wipe()
        odl.trouble = lambda method, path: None
        poll(clouds[0])
        catch_up(clouds[1])
        assert held(odl) == wanted(clouds[0])
    assert {201, 204, 404, 409} <= {status for _, _, status in odl.log}


def test_running_servers_refill_a_wiped_store_unasked(start, odl):
    ini = SERVER + odl.ini + "restconf_poll_interval = 0.2\n"
    clouds = [start(ini, background=True) for _ in range(2)]
    TrunkingClient(random.Random(0), clouds).build()
    eventually(lambda: held(odl) == wanted(clouds[0]))
    odl.wipe()
    eventually(lambda: held(odl) == wanted(clouds[0]) and MARKER in odl.store["networks"])


def test_an_update_creates_what_is_missing_and_a_create_overwrites(cloud, odl):
    network = cloud.network(name="first")
    cloud.drain()
    del odl.store["networks"][network["id"]]
    cloud.update("network", network, name="second")
    cloud.drain()
    assert held(odl) == wanted(cloud)
    odl.store["networks"][network["id"]]["name"] = "drifted"
    cloud.core.request_resync(cloud.driver("opendaylight"))
    catch_up(cloud)
    assert held(odl) == wanted(cloud)


def test_a_second_loss_during_the_refill_is_noticed(cloud, odl):
    Client(random.Random(0), [cloud]).build()
    cloud.drain()
    odl.wipe()

    def wipe_before_the_rules(method, path):
        if path.endswith("security-group-rules"):
            odl.wipe()
            odl.trouble = lambda method, path: None

    odl.trouble = wipe_before_the_rules
    poll(cloud)
    poll(cloud)
    catch_up(cloud)
    assert 442 in {status for _, _, status in odl.log}
    assert held(odl) == wanted(cloud)


def test_a_marker_whose_reply_was_lost_still_brings_the_refill(cloud, odl):
    cloud.port()
    cloud.drain()
    odl.wipe()
    odl.trouble = lambda method, path: "lost reply" if method == "POST" else None
    with pytest.raises(ServiceUnavailable, match="did not answer POST"):
        poll(cloud)
    odl.trouble = lambda method, path: None
    poll(cloud)
    assert held(odl) == wanted(cloud)
    odl.log.clear()
    poll(cloud)
    assert {method for method, _, _ in odl.log} == {"GET"}


def test_a_rule_of_a_lost_and_deleted_group_holds_nothing_up(cloud, odl):
    group = cloud.call("POST", "security-groups", {"security_group": {}})
    cloud.drain()
    odl.wipe()
    rule = {"security_group_id": group["id"], "direction": "ingress"}
    cloud.call("POST", "security-group-rules", {"security_group_rule": rule})
    cloud.call("DELETE", f"security-groups/{group['id']}")
    poll(cloud)
    catch_up(cloud)
    assert held(odl) == wanted(cloud)


def test_a_delete_is_not_lost_on_a_controller_that_is_starting(cloud, odl):
    network = cloud.network()
    cloud.drain()
    cloud.delete("network", network)
    with odl.failing(404):
        cloud.drain()
    catch_up(cloud)
    assert list(odl.store["networks"]) == [MARKER]


def test_a_resync_removes_what_only_the_controller_has(cloud, odl):
    cloud.port()
    for table in odl.store.values():
        table["stray"] = {"id": "stray"}
    cloud.core.request_resync(cloud.driver("opendaylight"))
    catch_up(cloud)
    assert held(odl) == wanted(cloud)
    assert MARKER in odl.store["networks"]


@pytest.mark.parametrize(
    ("ethertype", "protocols"),
    [
        ("IPv4", {"tcp": "tcp", "17": "udp", "icmp": "icmp", "vrrp": 112, "99": 99, None: None}),
        ("IPv6", dict.fromkeys(["icmp", "1", "58", "ipv6-icmp", "icmpv6"], "icmpv6")),
    ],
)
def test_protocols_get_the_controllers_spelling(cloud, odl, ethertype, protocols):
    for given, sent in protocols.items():
        _, reply = group_with(cloud, ethertype=ethertype, protocol=given)
        cloud.drain()
        rule_id = reply.body["security_group_rule"]["id"]
        assert odl.store["security-group-rules"][rule_id]["protocol"] == sent


def test_a_policys_rules_are_listed_by_type(cloud, odl):
    policy = cloud.call("POST", "qos/policies", {"policy": {"name": "gold"}})
    for kind, rule in [
        ("bandwidth_limit_rule", {"max_kbps": 100}),
        ("bandwidth_limit_rule", {"max_kbps": 200, "direction": "ingress"}),
        ("dscp_marking_rule", {"dscp_mark": 26}),
    ]:
        cloud.call("POST", f"qos/policies/{policy['id']}/{kind}s", {kind: rule})
    cloud.drain()
    sent = odl.store["qos/policies"][policy["id"]]
    assert [rule["max_kbps"] for rule in sent["bandwidth_limit_rules"]] == [100]
    assert [rule["dscp_mark"] for rule in sent["dscp_marking_rules"]] == [26]


def test_a_floating_ip_is_active_while_it_has_a_port(cloud):
    Client(random.Random(0), [cloud]).build()
    cloud.drain()
    [address] = cloud.search("floatingip")
    assert address["status"] == "ACTIVE"
    cloud.update("floatingip", address, port_id=None)
    cloud.drain()
    assert cloud.show("floatingip", address)["status"] == "DOWN"


def test_what_the_controller_would_not_enforce_is_refused(cloud):
    addresses = cloud.call("POST", "address-groups", {"address_group": {}})
    group, reply = group_with(cloud, remote_address_group_id=addresses["id"])
    assert reply.status == 400 and "no address groups" in reply.message
    for method, path in (("POST", "security-groups"), ("PUT", f"security-groups/{group['id']}")):
        reply = cloud.request(method, path, {"security_group": {"stateful": False}})
        assert reply.status == 400 and "no stateless" in reply.message


def test_an_older_rule_with_an_address_group_opens_nothing(start, odl):
    before = start(SERVER.replace("opendaylight_v2", "logger"))
    addresses = before.call("POST", "address-groups", {"address_group": {}})
    group, reply = group_with(before, remote_address_group_id=addresses["id"])
    poll(start(SERVER + odl.ini))
    assert group["id"] in odl.store["security-groups"]
    assert reply.body["security_group_rule"]["id"] not in json.dumps(odl.store)


def test_failures_are_explained_without_the_password(tmp_path, odl):
    ini = "debug = true\n" + SERVER + odl.ini
    with ServerProcess(tmp_path, ini) as server:
        eventually(lambda: server.search("agent") and MARKER in odl.store["networks"])
        statuses = {"networks": 500, "routers": 401, "policies": 400}
        odl.trouble = lambda method, path: statuses.get(path.rpartition("/")[2])
        server.network()
        server.create("router")
        server.call("POST", "qos/policies", {"policy": {}})
        eventually(lambda: all(f"with {n}" in server.log.read_text() for n in statuses.values()))
        journal = server.ml2("journal", "list", "--json").stdout
    assert "Check [ml2_odl] username and password" in journal
    assert journal.count('"parked"') == 1
    for secret in (PASSWORD, AUTHORIZATION.split()[1]):
        assert secret not in journal + server.log.read_text()


@pytest.mark.parametrize(
    ("ini", "complaint"),
    [
        ("", "url must be OpenDaylight's address"),
        ("url = 127.0.0.1:8181/neutron", "url must be OpenDaylight's address"),
        (f"url = http://admin:{PASSWORD}@127.0.0.1:1/neutron", "Set username and password"),
        ("url = http://127.0.0.1:1/neutron\nodl_features_json = [", "must have the form"),
    ],
)
def test_bad_options_stop_the_start(start, ini, complaint):
    with pytest.raises(ConfigError, match=complaint) as refusal:
        start(f"{SERVER}[ml2_odl]\n{ini}\n")
    assert PASSWORD not in str(refusal.value)
