"""The northbound database ends up as the resources say, whatever befalls it or the calls."""

import os
import shlex
import uuid
from concurrent.futures import ThreadPoolExecutor
from random import Random

import pytest

from ml2core.api import ServiceUnavailable
from ml2core.testing.contract.difference import describe
from ml2drivers.mechanism.ovn.driver import OvnMechanismDriver
from ml2drivers.mechanism.ovn.ovsdb import Refused, Session
from tests.conftest import PHYSICAL_NETWORKS
from tests.journal.support import VLAN_100, catch_up, owed
from tests.processes import ServerProcess, eventually

from .central import listed
from .conftest import SERVER, address, populate, resync, router
from .dice import random_request

pytestmark = pytest.mark.ovn

SEEDS = range(int(os.environ.get("OVN_SEEDS", 1)))


@pytest.fixture
def heard(monkeypatch):
    """The context of every call that the driver wants."""
    contexts = []

    def wants_postcommit(self, context):
        contexts.append(context)
        return True

    monkeypatch.setattr(OvnMechanismDriver, "wants_postcommit", wants_postcommit)
    return contexts


def wipe(ovn):
    ovn.nb.stop()
    ovn.nb.create()


def test_repeated_and_late_calls_write_nothing(heard, cloud, ovn):
    ovn.add_chassis("g1", gateway=True)
    it = populate(cloud)
    cloud.drain()
    cloud.update("network", it.network, mtu=1300)
    cloud.delete("port", it.port)
    cloud.drain()
    before, calls = ovn.snapshot(), list(heard)
    for context in reversed(calls):
        getattr(cloud.driver("ovn"), f"update_{context.kind}_postcommit")(context)
    resync(cloud)
    assert len(calls) > 20 and ovn.snapshot() == before


def test_what_is_done_by_hand_is_mended_unasked(ovn, start):
    ovn.add_chassis("g1", gateway=True)
    it = populate(quiet := start())
    quiet.drain()
    right, port, switch = ovn.contents(), it.port["id"], f"neutron-{it.network['id']}"
    acl = ovn.nb.row("ACL", external_ids={"neutron:security_group_rule_id": it.rule["id"]})["_uuid"]
    dhcp = ovn.nb.row("Logical_Switch_Port", name=port)["dhcpv4_options"]
    start("audit_interval = 0.1", background=True)
    for command in (
        f"lsp-del {port}",
        f"lsp-set-port-security {port}",
        f"set Logical_Switch_Port {port} name=other external_ids={{}}",
        f'remove Logical_Switch_Port {port} external_ids "neutron:cidrs"',
        f"set ACL {acl} match=1 external_ids={{}}",
        f"set DHCP_Options {dhcp} options:wpad=x options:mtu=1",
        "pg-set-ports neutron_pg_drop " + port,
        "pg-del neutron_pg_drop",
        f"lr-nat-del neutron-{it.router['id']}",
        f"lr-del neutron-{it.router['id']}",
        f"ls-del {switch}",
        f"--add-duplicate ls-add {switch}",
        f"ls-add neutron-{uuid.uuid4()}",
    ):
        ovn.nb.ctl(*command.split())
        eventually(lambda: ovn.contents() == right)
    wipe(ovn)
    eventually(lambda: ovn.contents() == right)


def test_the_next_call_refills_a_wiped_database(cloud, ovn):
    it = populate(cloud)
    cloud.drain()
    wipe(ovn)
    cloud.update("port", it.other, name="new")
    cloud.drain()
    assert ovn.nb.rows("Load_Balancer") and ovn.nb.rows("Address_Set")


def test_what_is_not_ours_is_left_alone(cloud, ovn):
    ovn.add_chassis("g1", gateway=True)
    it = populate(cloud)
    cloud.drain()
    switch, own_router = f"neutron-{it.network['id']}", f"neutron-{it.router['id']}"
    subnet = ovn.nb.row("Logical_Switch_Port", name=it.other["id"])["dhcpv4_options"]
    for command in (
        "ls-add theirs -- lr-add theirs -- pg-add theirs -- lb-add theirs 10.5.0.1:80 10.5.0.2:80",
        f"lsp-add {switch} theirs -- pg-set-ports theirs theirs {it.port['id']}",
        f"ls-lb-add {switch} theirs -- qos-add {switch} from-lport 5 ip4 dscp=8",
        "acl-add neutron_pg_drop to-lport 2000 tcp drop",
        "acl-add neutron_pg_drop to-lport 900 'outport == @neutron_pg_drop && ip' reject",
        f"--route-table=theirs lr-route-add {own_router} 10.9.0.0/16 10.0.0.9",
        f"lrp-add {own_router} lrp-theirs 02:00:00:00:00:01 10.6.0.1/24",
        f"lr-route-add {own_router} 10.7.0.0/24 10.6.0.2",
        f"lr-nat-add {own_router} snat 10.6.0.1 10.7.0.0/24",
        "dhcp-options-create 10.6.0.0/24",
        "create Address_Set name=theirs -- create DNS records:a=b",
        f"set Logical_Switch_Port {it.port['id']} options:theirs=1 external_ids:theirs=1",
        f"set Logical_Switch {switch} other_config:mcast_snoop=true",
        f"""set DHCP_Options {subnet} 'options:server_mac="02:00:00:00:00:02"'""",
        f"ha-chassis-group-add-chassis {own_router} chassis-g1 77",
    ):
        ovn.nb.ctl(*shlex.split(command))
    before = ovn.snapshot()
    resync(cloud)
    for kind, resource in (("router", it.router), ("subnet", it.subnet), ("port", it.port)):
        context = type("Context", (), {"kind": kind, "current": resource, "original": None})
        getattr(cloud.driver("ovn"), f"update_{kind}_postcommit")(context)
    assert ovn.snapshot() == before


def test_a_server_on_the_wrong_database_empties_nothing(ovn, start, caplog):
    for _ in range(3):
        ovn.nb.ctl("ls-add", f"neutron-{uuid.uuid4()}")
    cloud = start("audit_interval = 0.1", background=True)
    cloud.network()
    eventually(lambda: "Check [database] connection" in caplog.text and owed(cloud))
    assert len(ovn.nb.rows("Logical_Switch")) == 3
    cloud.core.request_resync(cloud.driver("ovn"))
    eventually(lambda: len(ovn.nb.rows("Logical_Switch")) == 1)


def test_on_each_database(ovn, start, database):
    database.wipe()
    cloud = start(f"[database]\nconnection = {database.url}\n")
    it = populate(cloud)
    moving = cloud.port(it.network)
    cloud.port(it.network, allowed_address_pairs=[{"ip_address": address(moving)}])
    cloud.drain()
    assert ovn.nb.row("Logical_Switch_Port", type="virtual")["name"] == moving["id"]
    before = ovn.contents()
    assert after_a_fresh_resync(cloud, ovn) == before


def test_not_even_a_resync_empties_a_cloud_that_was_not_imported(ovn, start, caplog):
    name, revision = f"neutron-{uuid.uuid4()}", 'external_ids:"neutron:revision_number"=1'
    ovn.nb.ctl("ls-add", name, "--", "set", "Logical_Switch", name, revision)
    before = ovn.snapshot()
    cloud = start("audit_interval = 0.1", background=True)
    eventually(lambda: "`ml2 db import`" in caplog.text)
    cloud.network()
    with pytest.raises(ServiceUnavailable, match="ml2 db import"):
        cloud.driver("ovn").finish_resync_postcommit(None)
    assert ovn.snapshot() == before


def test_an_empty_database_removes_not_even_a_small_cloud(cloud, ovn, start, tmp_path, caplog):
    cloud.port()
    cloud.drain()
    before = ovn.snapshot()
    empty = f"[database]\nconnection = sqlite:///{tmp_path}/empty.db"
    start(f"audit_interval = 0.1\n{empty}", background=True)
    eventually(lambda: "Check [database] connection" in caplog.text)
    assert ovn.snapshot() == before


def test_with_ovn_down_the_api_works_and_nothing_is_lost(cloud, ovn):
    ovn.nb.stop()
    ovn.sb.stop()
    it = populate(cloud)
    cloud.delete("port", it.port)
    cloud.drain()
    assert any("OVN_Northbound cannot be reached" in (c.last_error or "") for c in owed(cloud))
    ovn.nb.start()
    catch_up(cloud)
    before = ovn.snapshot()
    resync(cloud)
    assert owed(cloud) == [] and ovn.snapshot() == before
    assert ovn.nb.rows("Logical_Switch_Port", name=it.other["id"])


def doubles(ovn):
    """The addresses and VLANs that two rows have."""
    found, taken = ovn.contents(), []
    for row in found["Logical_Switch_Port"]:
        if row["type"] == "localnet":
            taken.append((row["options"]["network_name"], str(row["tag_request"])))
        for entry in listed(row["addresses"]):
            taken += [
                (row["external_ids"].get("neutron:network_name"), a) for a in entry.split()[1:]
            ]
    taken += [("", r["external_ip"]) for r in found["NAT"] if r["type"] == "dnat_and_snat"]
    return {each for each in taken if taken.count(each) > 1}


@pytest.mark.parametrize("kind", ["port", "network", "floatingip"])
def test_a_call_that_is_behind_the_resources_doubles_nothing(heard, cloud, ovn, kind):
    """It finds its resource with an address that the old owner's call has yet to take away."""
    it = populate(cloud)
    if kind == "port":
        old, wanted = it.port, {"network_id": it.network["id"], "fixed_ips": it.port["fixed_ips"]}
    elif kind == "network":
        old, wanted = cloud.network(VLAN_100), VLAN_100
    else:
        cloud.subnet(network := cloud.network(), "10.1.0.0/24")
        router(cloud, it.outside, *cloud.search("subnet", "cidr=10.1.0.0/24"))
        old, keys = it.floating, ("floating_network_id", "floating_ip_address")
        wanted = {key: old[key] for key in keys} | {"port_id": cloud.port(network)["id"]}
    cloud.drain()
    cloud.delete(kind, old)
    heir = cloud.create(kind, wanted)
    context = next(each for each in heard if each.current["id"] == heir["id"])
    getattr(cloud.driver("ovn"), f"create_{kind}_postcommit")(context)
    assert heir["id"] in str(ovn.contents()) and doubles(ovn) == set()


def test_a_row_that_ovn_refuses_holds_back_only_its_own_call(cloud, ovn):
    it = populate(cloud)
    spare = cloud.call("POST", "address-groups", {"address_group": {}})
    cloud.drain()
    held = ovn.nb.row("Address_Set", name=f"ag_{spare['id']}_ip4".replace("-", "_"))["_uuid"]
    ovn.nb.ctl("lr-add", "theirs", "--", "lr-nat-add", "theirs", "snat", "10.6.0.1", "10.7.0.0/24")
    theirs = ovn.nb.row("NAT", external_ip="10.6.0.1")["_uuid"]
    ovn.nb.ctl("set", "NAT", theirs, f"allowed_ext_ips={held}")
    ovn.nb.ctl("ls-del", f"neutron-{it.network['id']}", "--", "pg-del", "neutron_pg_drop")
    cloud.call("DELETE", f"address-groups/{spare['id']}")
    cloud.delete("router", router(cloud, it.outside))
    # This one needs the comparison of all rows.
    limit = f"qos/policies/{it.policy['id']}/bandwidth_limit_rules/{it.limit['id']}"
    cloud.call("PUT", limit, {"bandwidth_limit_rule": {"max_kbps": 7}})
    cloud.drain()
    [call] = owed(cloud)
    assert call.resource_id == spare["id"]
    assert "refuses to remove the Address_Set ag_" in call.last_error
    assert "referential integrity" in call.last_error
    assert ovn.nb.row("QoS")["bandwidth"] == {"rate": 7}
    before = ovn.contents()
    with pytest.raises(Refused, match="Address_Set"):
        cloud.driver("ovn").finish_resync_postcommit(None)
    ovn.nb.ctl("clear", "NAT", theirs, "allowed_ext_ips")
    catch_up(cloud)
    resync(cloud)
    assert not owed(cloud)
    assert {t for t, rows in ovn.contents().items() if rows != before[t]} == {"NAT", "Address_Set"}


def test_deletes_do_not_wait_for_a_call_that_waits_for_them(cloud, ovn, start):
    """After a restart, a call that compares all rows finds mostly networks that are gone."""
    policy = cloud.call("POST", "qos/policies", {"policy": {}})
    ports = [cloud.port(cloud.network()) for _ in range(3)]
    cloud.drain()
    ovn.nb.stop()
    for port in ports:
        cloud.delete("port", port)
    cloud.call("PUT", f"qos/policies/{policy['id']}", {"policy": {"shared": True}})
    cloud.drain()
    for port in ports:
        cloud.delete("network", {"id": port["network_id"]})
    cloud.drain()
    ovn.nb.start()
    restarted = start()
    for _ in range(2):
        catch_up(restarted)
    assert not owed(cloud) and not ovn.nb.rows("Logical_Switch")


def test_a_database_that_is_restored_from_a_backup_is_mended_unasked(ovn, start):
    cloud = start("audit_interval = 0.1", background=True)
    _, *gone = (cloud.network() for _ in range(5))
    eventually(lambda: len(ovn.nb.rows("Logical_Switch")) == 5 and not owed(cloud))
    ovn.nb.stop()
    backup = ovn.nb.file.read_bytes()
    ovn.nb.start()
    for network in gone:
        cloud.delete("network", network)
    eventually(lambda: not owed(cloud))
    ovn.nb.stop()
    ovn.nb.file.write_bytes(backup)
    ovn.nb.start()
    eventually(lambda: len(ovn.nb.rows("Logical_Switch")) == 1)


def test_a_ports_calls_scan_for_its_name_only_if_neutron_wrote_its_row(cloud, ovn, monkeypatch):
    network, scanned, read = cloud.network(), [], Session.read

    def spy(self, selects):
        wheres = (w for s in selects if s["table"] == "Logical_Switch_Port" for w in s["where"])
        scanned.extend(value for column, _, value in wheres if column == "name")
        return read(self, selects)

    cloud.drain()
    monkeypatch.setattr(Session, "read", spy)
    port = cloud.port(network)
    cloud.drain()
    cloud.update("port", port, name="ours")
    cloud.drain()
    assert scanned == []
    ovn.nb.ctl("lsp-del", port["id"])
    ovn.nb.ctl("lsp-add", f"neutron-{network['id']}", port["id"])
    cloud.update("port", port, name="adopted")
    cloud.drain()
    assert scanned == [port["id"]] and "adopted" in str(ovn.nb.rows("Logical_Switch_Port"))


def after_a_fresh_resync(cloud, ovn):
    wipe(ovn)
    resync(cloud)
    return ovn.contents()


@pytest.mark.parametrize("seed", SEEDS)
def test_random_requests_leave_what_a_fresh_resync_does(ovn, start, seed):
    """No audit runs, so the calls alone must get every row right."""
    random = Random(seed)
    cloud = start(f"enable_distributed_floating_ip = {seed % 2 == 0}")
    cloud.heartbeat("h1", "OVN Controller agent")
    ovn.add_chassis("g1", gateway=True)
    populate(cloud)
    for _ in range(40):
        if is_down := random.random() < 0.15:
            ovn.nb.stop()
        for _ in range(random.choice([1, 1, 3, 12])):
            random_request(cloud, random)
        if is_down:
            cloud.drain()
            ovn.nb.start()
        catch_up(cloud)
        before = ovn.contents()
        resync(cloud)
        assert ovn.contents() == before, describe(before, ovn.contents())
        assert not doubles(ovn)
    assert owed(cloud) == [] and after_a_fresh_resync(cloud, ovn) == before


@pytest.mark.more_ovn
def test_several_servers_with_several_workers(ovn, start, tmp_path):
    ovn.add_chassis("g1", gateway=True)
    populate(cloud := start())
    ini = f"{PHYSICAL_NETWORKS}{SERVER}{ovn.ini}audit_interval = 0\n[DEFAULT]\napi_workers = 2\n"

    def work(server, seed):
        random = Random(seed)
        for _ in range(60):
            random_request(server, random)

    with ServerProcess(tmp_path, ini) as one, ServerProcess(tmp_path, ini) as two:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(work, [one, two] * 2, range(4)))
        eventually(lambda: not owed(cloud))
        before = ovn.contents()
        wipe(ovn)
        done = one.ml2("drivers", "resync", "ovn")
        assert done.returncode == 0, done.stderr
        assert ovn.contents() == before
        assert "Traceback" not in one.log.read_text() + two.log.read_text()
