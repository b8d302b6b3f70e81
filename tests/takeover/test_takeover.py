"""Take a cloud over from Neutron's OVN driver, under traffic. `tox -e takeover` runs this.

The tests are the steps of one move, and run in their order.
"""

import contextlib
import json
from collections import Counter
from fnmatch import fnmatchcase
from types import SimpleNamespace

import pytest

from ml2core.lab import machines
from ml2core.lab.client import Client
from tests.lab.harness import Cloud
from tests.migration.test_real_neutron import assert_verified
from tests.ovn.central import Server
from tests.processes import ServerProcess, eventually
from tests.swap.neutron import RELEASE

from . import northbound
from .cloud import OUTSIDE, Builder, hosts
from .peer import OlderPeer, Peer

pytestmark = [pytest.mark.takeover, pytest.mark.timeout(1800)]

#: All that adoption may change in the northbound database. The migration guide gives the reasons.
EXPECTED = (
    *("ACL added", "Port_Group.acls"),
    *("DNS added", "DNS removed", "Logical_Switch.dns_records"),
    *("NAT added", "NAT removed", "Logical_Router.nat"),
    "DHCP_Options.options:domain_name",
    "Logical_Switch_Port.options:requested-chassis",
    "Logical_Switch_Port.external_ids:neutron:host_id",
    "Load_Balancer.external_ids:neutron:fip_network_id",
    *("Load_Balancer.options:ct_flush", "Logical_Switch_Port.options:hostname"),
    "*.external_ids:neutron:revision_number",
)


@pytest.fixture(scope="module")
def move(tmp_path_factory):
    """Neutron's cloud. Our server will listen where Neutron does."""
    folder = tmp_path_factory.mktemp("move").resolve()
    with contextlib.ExitStack() as stack:
        lab = stack.enter_context(hosts(folder))
        sockets = [machines.ovn_socket(lab, side) for side in ("nb", "sb")]
        sort = Peer if RELEASE == 29 else OlderPeer
        peer = stack.enter_context(sort(folder / "neutron", *sockets, lab.port))
        cloud = Cloud(lab, stack.enter_context(contextlib.ExitStack()))
        cloud.api = Client(lab, timeout=300)
        # So that no audit tidies up after a change that has left something behind.
        ini = f"{peer.settings_for_ours()}[ovn]\naudit_interval = 0\n"
        ours = ServerProcess(folder / "ml2core", ini, port=lab.port)
        stack.callback(ours.kill)
        nb = Server(sockets[0].parent, "nb", sockets[0].stem)
        yield SimpleNamespace(cloud=cloud, it=Builder(cloud).build(), peer=peer, ours=ours, nb=nb)


def ml2(server, *words):
    done = server.ml2(*words)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def statuses(api):
    kinds = ("ports", "routers", "floatingips", "trunks")
    return {each["id"]: each["status"] for kind in kinds for each in api.find(kind)}


def live_agents(api):
    return {each["id"] for each in api.find("agents") if each["alive"]}


def settled(move):
    """The rows, once the driver has had every call and the hosts have their flows."""
    eventually(lambda: not json.loads(ml2(move.ours, "journal", "list", "--json")), 120)
    move.nb.ctl("--wait=hv", "--timeout=120", "sync")
    return northbound.read(move.nb)


def test_a_server_on_an_empty_database_leaves_neutrons_rows_alone(move, tmp_path):
    move.nb.ctl("--wait=hv", "--timeout=120", "sync")
    before = northbound.read(move.nb)
    empty = f"[database]\nconnection = sqlite:///{tmp_path}/empty.db\n"
    with ServerProcess(tmp_path, move.peer.settings_for_ours() + empty) as early:
        eventually(lambda: "`ml2 db import`" in early.log.read_text(), 120)
    refused = early.ml2("drivers", "resync", "ovn", "--patience=5")
    assert refused.returncode == 1 and "`ml2 db import`" in refused.stdout + refused.stderr
    assert list(northbound.differences(before, northbound.read(move.nb))) == []


def test_no_packet_is_lost_and_the_rows_are_kept(move):
    it, ours, outside = move.it, move.ours, move.cloud.machine("outside")
    floating, forwarder = (each["floating_ip_address"] for each in (it.floating, it.forwarder))
    for machine in (it.one, it.two, it.three, outside):
        machine.serve_echo(7000)
    paths = {
        "switched": (it.one, it.two.address),
        "routed": (it.one, it.three.address),
        "SNAT from a": (it.four, OUTSIDE),
        "SNAT from b": (it.three, OUTSIDE),
        "floating IP": (outside, floating),
    }
    connections = {name: source.connection(to, 7000) for name, (source, to) in paths.items()}
    connections["port forwarding"] = outside.connection(forwarder, 2222)
    for works in connections.values():
        eventually(works, 60)
    pings = {name: source.keep_pinging(to, 0.2) for name, (source, to) in paths.items()}
    before, were = northbound.read(move.nb), statuses(move.cloud.api)
    agents = live_agents(move.cloud.api)

    def start():
        ours.start()
        eventually(lambda: "Brought OVN in step" in ours.log.read_text(), 120)

    for step in (
        lambda: ml2(ours, "db", "import", move.peer.database, "--dry-run"),
        move.peer.stop_api,
        lambda: ml2(ours, "db", "import", move.peer.database),
        lambda: assert_verified(ours),
        start,
        lambda: ml2(ours, "drivers", "resync", "ovn"),
        lambda: settled(move),
    ):
        step()
        assert [name for name, works in connections.items() if not works()] == []

    assert {name: lost() for name, lost in pings.items()} == {name: [] for name in paths}
    assert statuses(move.cloud.api) == were
    assert live_agents(move.cloud.api) == agents and len(agents) == 2
    found = list(northbound.differences(before, northbound.read(move.nb)))
    print(f"Of {sum(map(len, before.values()))} rows:", Counter(each.what for each in found))
    assert [d for d in found if not any(fnmatchcase(d.what, each) for each in EXPECTED)] == []
    assert all("@neutron_pg_drop" in d.row["match"] for d in found if d.what == "ACL added")
    [old], [new] = (
        [d.row["records"] for d in found if d.what == f"DNS {fate}"]
        for fate in ("removed", "added")
    )
    assert old.items() <= new.items()
    nat = {(d.what, d.row["type"], d.row["logical_ip"]) for d in found if d.what.startswith("NAT ")}
    inside = (it.web4["cidr"], it.db4["cidr"], "10.201.0.0/16")
    assert nat == {
        ("NAT removed", "snat", "0.0.0.0/0"),
        *(("NAT added", "snat", c) for c in inside),
    }
    moved = {d.row["external_ids"]["neutron:device_owner"] for d in found if "chassis" in d.what}
    assert moved <= {"network:router_gateway", "trunk:subport"}


def test_adopted_resources_can_be_changed(move):
    it, cloud, api = move.it, move.cloud, move.cloud.api
    floating, outside = it.floating["floating_ip_address"], cloud.machine("outside")
    cloud.update("floatingips", it.floating["id"], port_id=it.two.port["id"])
    cloud.update("routers", it.edge["id"], routes=[])
    cloud.update("routers", it.bare["id"], external_gateway_info={})
    cloud.update("subnets", it.web4["id"], host_routes=[])
    cloud.update("networks", it.db["id"], qos_policy_id=None)
    it.one.update(allowed_address_pairs=[], dns_name="", qos_policy_id=None)
    it.two.update(extra_dhcp_opts=[{"opt_name": "bootfile-name", "opt_value": None}])
    leaving = {"sub_ports": [{"port_id": it.child["id"]}]}
    api.request("PUT", f"trunks/{it.trunk['id']}/remove_subports", leaving)
    forwardings = f"floatingips/{it.forwarder['id']}/port_forwardings"
    cloud.delete(forwardings, api.find(forwardings, protocol="udp")[0]["id"])
    it.four = cloud.plug(it.four.port, "b")

    rows = settled(move)
    eventually(lambda: it.one.pings(it.four.address))
    eventually(lambda: outside.pings(floating))
    assert move.nb.row("NAT", external_ip=floating)["logical_ip"] == it.two.address
    [old_gateway] = it.bare["external_gateway_info"]["external_fixed_ips"]
    gone = ("10.201.0.0", "10.200.0.0", "10.9.0.0", "pxelinux", "one.cloud", "virtual-ip", "-udp")
    text = json.dumps(rows)
    assert [each for each in (*gone, f"{old_gateway['ip_address']}/") if each in text] == []
    assert move.nb.row("Logical_Switch_Port", name=it.child["id"])["parent_name"] == []
    ml2(move.ours, "drivers", "resync", "ovn")
    assert list(northbound.differences(rows, settled(move))) == []

    [icmp] = api.find("security-group-rules", security_group_id=it.front["id"], protocol="icmp")
    cloud.delete("security-group-rules", icmp["id"])
    eventually(lambda: not it.one.pings(it.four.address))


def test_deleting_them_leaves_nothing_behind(move):
    api = move.cloud.api

    def delete_all(*collections, **filters):
        for collection in collections:
            for each in api.find(collection, **filters):
                api.request("DELETE", f"{collection}/{each['id']}")

    delete_all(f"floatingips/{move.it.forwarder['id']}/port_forwardings", "floatingips", "trunks")
    for port in api.find("ports", device_owner="network:router_interface"):
        path = f"routers/{port['device_id']}/remove_router_interface"
        api.request("PUT", path, {"port_id": port["id"]})
    delete_all("routers")
    for owner in ("compute:lab", ""):
        delete_all("ports", device_owner=owner)
    delete_all("networks", "qos/policies", "security-groups", "address-groups")

    left = {table: list(rows.values()) for table, rows in settled(move).items() if rows}
    assert left.keys() == {"Port_Group", "ACL"}
    assert [row["name"] for row in left["Port_Group"]] == ["neutron_pg_drop"]
    assert_verified(move.ours)
