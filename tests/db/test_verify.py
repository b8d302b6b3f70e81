"""`ml2 db verify` passes what the server wrote, and names what was changed behind its back."""

import json

import pytest
import sqlalchemy as sa

from ml2core.verify import faults
from tests.processes import ServerProcess

SERVICES = """
[DEFAULT]
service_plugins = router,qos
[ml2]
extension_drivers = port_security,qos
"""


@pytest.fixture
def filled(start):
    cloud = start(SERVICES)
    policy = cloud.call("POST", "qos/policies", {"policy": {"name": "gold"}})
    path = f"qos/policies/{policy['id']}/dscp_marking_rules"
    cloud.call("POST", path, {"dscp_marking_rule": {"dscp_mark": 8}})
    vlan = {"provider:network_type": "vlan", "provider:physical_network": "physnet1"}
    network = cloud.network(vlan, shared=True, qos_policy_id=policy["id"])
    cloud.subnet(network)
    cloud.subnet(network, "2001:db8::/64", ipv6_ra_mode="slaac", ipv6_address_mode="slaac")
    cloud.delete("port", cloud.port(network))
    cloud.port(network, name="vm", tags=["prod"])
    return cloud


def found(cloud):
    return [f"{each.kind}: {each.problem}" for each in faults(cloud._server)]


def spoil(database, statement):
    with sa.create_engine(database.url, poolclass=sa.NullPool).begin() as connection:
        assert connection.execute(sa.text(statement)).rowcount


def test_it_passes_until_a_row_is_lost(filled, database):
    assert found(filled) == []
    spoil(database, "DELETE FROM security_group_ports")
    [fault] = found(filled)
    assert fault.startswith("port: the table security_group_ports lacks its row")


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
@pytest.mark.parametrize(
    ("statement", "words"),
    [
        ("UPDATE ports SET name = 'other'", "port: the column name has 'other'"),
        ("UPDATE ports SET document = '{'", "is malformed"),
        ("UPDATE tags SET tag = 'test'", "has a row that the document does not have"),
        ("UPDATE tags SET resource_id = 'gone'", "tags: it has rows of this resource"),
        ("DELETE FROM qos_policies", "network: its qos_policy_id names the policy"),
        ("DELETE FROM qos_dscp_marking_rules", "policy: its rules is"),
        ("DELETE FROM security_group_rules", "its security_group_rules is"),
        ("DELETE FROM rbac_policies", "network: its shared is True"),
        ("DELETE FROM subnets WHERE ip_version = 6", "network: its subnets is"),
        ("DELETE FROM pools WHERE name LIKE 'addresses/%'", "marks as free what is in use"),
        ("DELETE FROM pools WHERE name LIKE '%vlan%'", "marks as free what is in use: 100"),
        ("UPDATE pools SET taken = '[[100,105]]' WHERE name LIKE '%vlan%'", "101 to 105"),
        ("UPDATE pools SET taken = 'x'", "pool: it is malformed"),
    ],
)
def test_each_sort_of_damage_is_named(filled, database, statement, words):
    spoil(database, statement)
    assert words in "\n".join(found(filled))


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_the_command_lists_the_faults_and_fails(filled, database, tmp_path):
    spoil(database, "UPDATE ports SET name = 'other'")
    ini = f"{SERVICES}[database]\nconnection = {database.url}\n"
    result = ServerProcess(tmp_path / "command", ini).ml2("db", "verify", "--json")
    assert result.returncode == 1
    assert [each["id"] for each in json.loads(result.stdout)] == [filled.search("port")[0]["id"]]
