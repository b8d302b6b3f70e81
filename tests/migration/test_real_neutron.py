"""Fill a real Neutron, import it, and compare the two APIs. `tox -e import` runs this."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import sqlalchemy as sa

from tests.databases import MariaDB, MySQL, PostgreSQL
from tests.processes import ServerProcess

from . import neutrons

pytestmark = [pytest.mark.neutron_import, pytest.mark.timeout(3600)]

_ADMIN = {"Content-Type": "application/json", "X-Roles": "admin,service"}
_RED = "b" * 32
_COLLECTIONS = [
    *("networks", "subnets", "subnetpools", "ports", "trunks", "routers", "floatingips"),
    *("security-groups", "security-group-rules", "address-groups", "qos/policies"),
    *("fwaas/firewall_groups", "fwaas/firewall_policies", "fwaas/firewall_rules"),
    *("agents", "quotas", "rbac-policies"),
]
_BELOW = {
    "ports": ["bindings"],
    "networks": ["dhcp-agents"],
    "routers": ["l3-agents"],
    "floatingips": ["port_forwardings"],
    "qos/policies": [
        f"{n}_rules"
        for n in ("bandwidth_limit", "dscp_marking", "minimum_bandwidth", "minimum_packet_rate")
    ],
}
#: These lists have an order that matters.
_ORDERED = ("dns_nameservers", "firewall_rules", "segments")
#: Neutron's lists leave these null, whatever they are. We always fill them in.
_LEFT_NULL = (".security_group_rules.belongs_to_default_sg", ".firewall_policy_id")
#: These are not in Neutron's API, but slip into its lists.
_INTERNAL = re.compile(r".*\.standard_attr_id|\.routers\.[^.]*\.qos_policy_id")
_LEFT_BEHIND = {"address-scopes", "packet-rate-rules", "idle-firewall-on-vms"}


def call(server, method, path, body=None):
    reply = server.request(method, path, body, _ADMIN)
    assert reply.status < 400, f"{method} {path}: {reply.body}"
    return next(iter(reply.body.values())) if reply.body else None


def named(server, collection, name):
    [found] = call(server, "GET", f"{collection}?name={name}")
    return found


def populate(neutron, url):
    if not (peers := os.environ.get("ML2_PEERS")):
        pytest.fail("Set ML2_PEERS to the folder that has the script `populate`.", pytrace=False)
    done = subprocess.run(
        [sys.executable, Path(peers, "populate"), neutron.url], capture_output=True
    )
    print(done.stdout.decode())
    assert done.returncode == 0, done.stderr
    outside, lodger = named(neutron, "networks", "outside"), named(neutron, "ports", "lodger")
    floating = {"floating_network_id": outside["id"], "project_id": lodger["project_id"]}
    floating = call(neutron, "POST", "floatingips", {"floatingip": floating})
    [address] = (ip["ip_address"] for ip in lodger["fixed_ips"] if "." in ip["ip_address"])
    target = {"internal_port_id": lodger["id"], "internal_ip_address": address, "protocol": "tcp"}
    for ports in (
        {"internal_port": 22, "external_port": 2222, "description": "ssh"},
        {"internal_port_range": "80:89", "external_port_range": "8080:8089"},
    ):
        forwarding = {"port_forwarding": target | ports | {"project_id": lodger["project_id"]}}
        call(neutron, "POST", f"floatingips/{floating['id']}/port_forwardings", forwarding)
    for kind, name, changes in (
        ("network", "web", {"dns_domain": "web.example.org."}),
        ("network", "outside", {"is_default": True}),
        ("subnet", "web4", {"dns_publish_fixed_ip": True}),
        ("port", "vm1", {"dns_name": "vm1", "dns_domain": "vms.example.org."}),
    ):
        call(neutron, "PUT", f"{kind}s/{named(neutron, f'{kind}s', name)['id']}", {kind: changes})
    # The first such list creates the caller's default group, and does not show it.
    call(neutron, "GET", "fwaas/firewall_groups")
    # What only an agent's report would do.
    with sa.create_engine(url, poolclass=sa.NullPool).begin() as connection:
        connection.exec_driver_sql("UPDATE ports SET status = 'ACTIVE' WHERE name = 'vm1'")
        connection.exec_driver_sql("UPDATE floatingips SET status = 'ACTIVE'")


def everything(server, collections):
    """By path, and then by id."""
    found = {}
    for collection in collections:
        found[collection] = by_id(call(server, "GET", collection))
        for below in _BELOW.get(collection, ()):
            for each, item in found[collection].items():
                if below == "bindings" and not item["device_owner"].startswith("compute:"):
                    continue
                path = f"{collection}/{each}/{below}"
                found[path] = by_id(call(server, "GET", path))
    return found


def by_id(items):
    return {each.get("id") or each.get("host", each.get("project_id")): each for each in items}


def leave_behind(theirs):
    """Take out of Neutron's answers what the import was told to leave."""
    for policy in theirs["qos/policies"].values():
        policy["rules"] = [rule for rule in policy["rules"] if rule["type"] != "packet_rate_limit"]
    for pool in theirs["subnetpools"].values():
        pool["address_scope_id"] = None
    for network in theirs["networks"].values():
        network["ipv4_address_scope"] = None
    policies = theirs["rbac-policies"].items()
    theirs["rbac-policies"] = {i: p for i, p in policies if p["object_type"] != "address_scope"}
    for group in theirs["fwaas/firewall_groups"].values():
        owners = {each: theirs["ports"][each]["device_owner"] for each in group["ports"]}
        group["ports"] = [each for each in owners if not owners[each].startswith("compute:")]
        if owners and not group["ports"]:
            group["status"] = "INACTIVE"


def differences(where, ours, theirs, compared):
    """In each attribute that Neutron shows. We may lack one that is empty."""
    if isinstance(ours, dict) and isinstance(theirs, dict) and not where.endswith(("ions", "ile")):
        for key, value in theirs.items():
            if key in ours or (value and not _INTERNAL.fullmatch(f"{where}.{key}")):
                yield from differences(f"{where}.{key}", ours.get(key), value, compared)
    elif isinstance(ours, list) and isinstance(theirs, list) and len(ours) == len(theirs):
        if not where.endswith(_ORDERED):
            ours, theirs = (sorted(each, key=_place) for each in (ours, theirs))
        for pair in zip(ours, theirs, strict=True):
            yield from differences(where, *pair, compared)
    elif not (theirs is None and where.endswith(_LEFT_NULL)):
        compared.append(where)
        if ours != theirs:
            yield f"{where}: ours {ours!r}, Neutron {theirs!r}"


def _place(item):
    return str(item.get("id") or sorted(item.items())) if isinstance(item, dict) else str(item)


def take_down(server):
    """Delete the whole cloud, which needs all that the documents say of each other."""

    def delete_all(collection, wanted=lambda each: True):
        for each in filter(wanted, call(server, "GET", collection)):
            call(server, "DELETE", f"{collection}/{each['id']}")

    for floating in call(server, "GET", "floatingips"):
        delete_all(f"floatingips/{floating['id']}/port_forwardings")
    for group in call(server, "GET", "fwaas/firewall_groups"):
        call(
            server, "PUT", f"fwaas/firewall_groups/{group['id']}", {"firewall_group": {"ports": []}}
        )
    for trunk in call(server, "GET", "trunks"):
        call(server, "PUT", f"ports/{trunk['port_id']}", {"port": {"binding:host_id": ""}})
    for collection in ("floatingips", "trunks", *(c for c in _COLLECTIONS if "fwaas" in c)):
        delete_all(collection)
    for router in call(server, "GET", "routers"):
        call(server, "PUT", f"routers/{router['id']}", {"router": {"routes": []}})
    for port in call(server, "GET", "ports?device_owner=network:router_interface"):
        path = f"routers/{port['device_id']}/remove_router_interface"
        call(server, "PUT", path, {"port_id": port["id"]})
    for collection in ("routers", "ports", "networks", "subnetpools", "qos/policies"):
        delete_all(collection)
    for collection in ("security-groups", "address-groups"):
        delete_all(collection)


@pytest.mark.parametrize(
    ("release", "sort"),
    [(29, MariaDB), (22, PostgreSQL), (22, MySQL)],
    ids=lambda v: getattr(v, "name", v),
)
def test_both_servers_show_the_same_cloud(release, sort, tmp_path):
    collections = _COLLECTIONS + ["default-security-group-rules"] * (release > 22)
    with sort() as database:
        with neutrons.running(release, database.url, tmp_path) as neutron:
            populate(neutron, database.url)
            theirs = everything(neutron, collections)
        with sa.create_engine(database.url, isolation_level="AUTOCOMMIT").connect() as connection:
            connection.exec_driver_sql("CREATE DATABASE ours")
        own = f"[database]\nconnection = {database.url.removesuffix('ml2')}ours\n"
        server = ServerProcess(tmp_path / "ours", neutrons.SETTINGS + own)
        import_and_compare(server, database.url, theirs, collections)


def import_and_compare(server, url, theirs, collections):
    refused = server.ml2("db", "import", url, "--json")
    assert refused.returncode == 1, refused.stderr
    obstacles = {each["feature"] for each in json.loads(refused.stdout)["obstacles"]}
    assert {"address-scopes", "packet-rate-rules"} <= obstacles <= _LEFT_BEHIND
    done = server.ml2("db", "import", url, "--leave-behind", ",".join(obstacles))
    print(done.stdout)
    assert done.returncode == 0, done.stderr
    assert_verified(server)

    with server:
        ours = everything(server, collections)
        leave_behind(theirs)
        for path in theirs:
            assert ours[path].keys() == theirs[path].keys(), (path, ours[path], theirs[path])
        compared = []
        found = sorted(differences("", ours, theirs, compared))
        print(*found, f"{len(compared)} values compared", sep="\n")
        assert not found
        assert [each for each in collections if not ours[each]] == []
        assert len(ours[f"ports/{named(server, 'ports', 'migrating')['id']}/bindings"]) == 2

        web = named(server, "networks", "web")
        call(server, "POST", "ports", {"port": {"network_id": web["id"], "project_id": _RED}})
        call(server, "POST", "networks", {"network": {"project_id": _RED}})
        assert_verified(server)
        take_down(server)
        assert_verified(server)


def assert_verified(server):
    verified = server.ml2("db", "verify")
    assert verified.returncode == 0, verified.stdout + verified.stderr
