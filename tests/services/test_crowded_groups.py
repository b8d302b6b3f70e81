"""A group with many rules is stored in another way, which nobody outside can tell."""

import pytest

from ml2core.api import MechanismDriver, Recipient, ResourceExtension, ServicePlugin
from ml2core.services.security_groups import crowds
from ml2core.verify import faults
from ml2drivers.mechanism.ovn.resources import Reader
from tests.statements import stepping, weighing

from .test_security_groups import GROUPS, RULES, new_group, new_rule, post_rule, show

MANY = crowds.MOST_LISTED + 10


def fill(cloud, group, ports):
    rule = {"security_group_id": group["id"], "direction": "ingress", "protocol": "tcp"}
    bulk = [rule | {"port_range_min": port, "port_range_max": port} for port in ports]
    return cloud.call("POST", RULES, {"security_group_rules": bulk})


def crowded(cloud, count=MANY):
    fill(cloud, group := new_group(cloud), range(count + 1, 1, -1))
    return show(cloud, group)


class Follower(MechanismDriver):
    def __init__(self):
        self.heard = []

    def update_security_group_postcommit(self, context):
        self.heard.append((context.original, context.current))

    delete_security_group_postcommit = update_security_group_postcommit


class Extension(ResourceExtension):
    name = "security_group"

    def changed(self, write, changes):
        self.last = changes[-1].current


class Listener(Recipient):
    name = "listener"

    def follows(self, kind):
        return kind == "security_group"

    def wants(self, change):
        return self.follows(change.kind)

    def deliver(self, changes):
        self.last = changes[-1].current


class Service(ServicePlugin):
    def __init__(self, part):
        self.part = part

    def get_api_resources(self):
        return [self.part] if isinstance(self.part, ResourceExtension) else []

    def get_recipients(self):
        return [self.part] if isinstance(self.part, Recipient) else []


def test_rules_keep_their_order_and_each_change_is_a_revision(cloud):
    group, other = new_group(cloud), new_group(cloud)
    rules = [*group["security_group_rules"], new_rule(cloud, group, remote_group_id=other["id"])]
    rules += fill(cloud, group, range(30, 0, -1))
    rules += fill(cloud, group, range(100, 100 + MANY))
    rules.append(new_rule(cloud, group, protocol="udp"))
    cloud.call("DELETE", f"{RULES}/{rules.pop(5)['id']}")
    cloud.call("DELETE", f"{GROUPS}/{other['id']}")
    del rules[2]
    renamed = cloud.call("PUT", f"{GROUPS}/{group['id']}", {"security_group": {"name": "n"}})
    assert (renamed["security_group_rules"], renamed["revision_number"]) == (rules, 8)
    assert renamed == show(cloud, group)
    assert renamed in cloud.call("GET", GROUPS)
    assert Reader(cloud.core).read_everything().groups[group["id"]] == renamed
    assert list(faults(cloud._server)) == []
    cloud.call("DELETE", f"{GROUPS}/{group['id']}")
    assert cloud.call("GET", f"{RULES}?security_group_id={group['id']}") == []


def test_duplicates_are_found(cloud):
    group = crowded(cloud)
    prefix = {"remote_ip_prefix": "10.0.0.0/8"}
    new_rule(cloud, group, protocol="udp", remote_ip_prefix="0.0.0.0/0")
    new_rule(cloud, group, protocol="udp", **prefix)
    for twin in (
        {"protocol": 6, "port_range_min": 7, "port_range_max": 7, "remote_ip_prefix": "0.0.0.0/0"},
        {"protocol": 17, "port_range_min": 1, "port_range_max": 65535},
        {"protocol": 17} | prefix,
        {"direction": "egress"},
    ):
        assert post_rule(cloud, group, **twin).error == (409, "SecurityGroupRuleExists")


@pytest.mark.parametrize("is_added_later", [False, True])
def test_a_driver_gets_the_whole_group(start, is_added_later):
    driver = Follower()
    group = crowded(cloud := start() if is_added_later else start(follower=driver))
    if is_added_later:
        cloud = start(follower=driver)
    [stored] = cloud.core.store.get("security_group", [group["id"]]).values()
    assert (stored["security_group_rules"] is None) == is_added_later
    driver.heard.clear()
    states = [group]
    new_rule(cloud, group, protocol="udp")
    states.append(show(cloud, group))
    cloud.call("DELETE", f"{RULES}/{group['security_group_rules'][0]['id']}")
    states.append(show(cloud, group))
    cloud.call("DELETE", f"{GROUPS}/{group['id']}")
    assert [len(each["security_group_rules"]) - MANY for each in states] == [2, 3, 2]
    assert driver.heard == list(zip([*states[:2], None], [*states[1:], states[2]], strict=True))


@pytest.mark.parametrize("part", [Extension, Listener])
def test_a_service_that_follows_groups_gets_the_whole_group(start, part):
    group = crowded(start())
    cloud = start("[DEFAULT]\nservice_plugins = own", own=(service := Service(part())))
    new_rule(cloud, group, protocol="udp")
    cloud.drain()
    assert service.part.last == show(cloud, group)


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_an_agent_gets_the_whole_group(start, listen):
    cloud = start(background=True)
    group = crowded(cloud)
    registry, heard = listen(cloud, "SecurityGroup")
    new_rule(cloud, group, protocol="udp")
    event, pushed = heard.get(timeout=30)
    while pushed.revision_number < 3:
        event, pushed = heard.get(timeout=30)
    assert (event, len(pushed.rules), pushed.rules[-1]["protocol"]) == ("updated", MANY + 3, 17)
    assert registry.pull("SecurityGroup", group["id"]).rules == pushed.rules


def test_the_size_is_limited_and_a_delete_makes_room(cloud, monkeypatch):
    group = crowded(cloud)
    [stored] = cloud.core.store.get("security_group", [group["id"]]).values()
    monkeypatch.setattr(crowds, "MAX_BYTES", stored["_rules_bytes"])
    assert post_rule(cloud, group, protocol="udp").error == (400, "LimitExceeded")
    assert show(cloud, group) == group
    for rule in group["security_group_rules"][:2]:
        cloud.call("DELETE", f"{RULES}/{rule['id']}")
    assert post_rule(cloud, group, protocol="udp").status == 201


def test_a_large_group_that_still_lists_its_rules_loses_none(cloud, monkeypatch):
    with monkeypatch.context() as as_released:
        as_released.setattr(crowds, "MOST_LISTED", 1000)
        group = crowded(cloud)
    first, *rest = group["security_group_rules"]
    assert show(cloud, group) == group
    cloud.call("DELETE", f"{RULES}/{first['id']}")
    assert show(cloud, group)["security_group_rules"] == rest


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_a_rules_change_does_not_read_or_write_the_others(cloud):
    def cost(group):
        with weighing(cloud) as weights, stepping(cloud) as steps:
            cloud.call("DELETE", f"{RULES}/{new_rule(cloud, group, protocol='udp')['id']}")
            cloud.delete("port", cloud.port(network, security_groups=[group["id"]]))
        return weights.total(), steps.total()

    network, small, large = cloud.network(), crowded(cloud), crowded(cloud, 10 * MANY)
    cost(small)
    for few, many in zip(cost(small), cost(large), strict=True):
        assert many < 1.1 * few
