"""A deferred driver holds nothing back, but hears of a delete before the reuse of what it freed."""

import pytest

from ml2core.api import MechanismDriver, ServiceUnavailable

from .support import DOWN, VLAN_100, catch_up, states

INI = "[DEFAULT]\nservice_plugins = router\n"


class Backend(MechanismDriver):
    deferred = True

    def __init__(self, *kinds):
        self.heard, self.failing = [], ()
        for kind in kinds:
            for operation in ("create", "update", "delete"):
                hook = f"{operation}_{kind}_postcommit"
                setattr(self, hook, lambda context, name=operation: self._hear(name, context))

    def _hear(self, operation, context):
        if operation in self.failing:
            raise DOWN
        self.heard.append((operation, context.current["description"]))


def with_subnet(cloud, **attributes):
    cloud.subnet(network := cloud.network(attributes))
    return network


def at(address):
    return {"fixed_ips": [{"ip_address": f"192.0.2.{address}"}]}


def addresses(cloud):
    on = {"network_id": with_subnet(cloud)["id"]}
    return "port", on | at(9), on | at(10)


def macs(cloud):
    on = {"network_id": cloud.network()["id"]}
    return "port", on | {"mac_address": "02:00:00:00:00:09"}, on


def vlans(cloud):
    return "network", VLAN_100, VLAN_100 | {"provider:segmentation_id": 101}


def prefixes(cloud):
    same = {"cidr": "10.0.0.0/24", "ip_version": 4}
    return "subnet", *(same | {"network_id": cloud.network()["id"]} for _ in range(2))


def floating(cloud):
    on = {"floating_network_id": with_subnet(cloud, **{"router:external": True})["id"]}
    return "floatingip", *(on | {"floating_ip_address": f"192.0.2.{n}"} for n in (9, 10))


@pytest.mark.parametrize("in_one_delivery", [True, False])
@pytest.mark.parametrize("scene", [addresses, macs, vlans, prefixes, floating])
def test_reuse_waits_for_the_delete(start, scene, in_one_delivery):
    kind = {addresses: "port", macs: "port", vlans: "network", prefixes: "subnet"}.get(scene)
    cloud = start(INI, a=(backend := Backend(kind or "floatingip")))
    kind, same, other = scene(cloud)
    old = cloud.create(kind, same, description="old")
    cloud.drain()
    backend.heard, backend.failing = [], ["delete"]
    cloud.delete(kind, old)
    if not in_one_delivery:
        cloud.drain()
    cloud.create(kind, same, description="heir")
    cloud.create(kind, other, description="unrelated")
    cloud.drain()
    assert backend.heard == [("create", "unrelated")]
    assert [state for _, _, state in states(cloud)] == ["retrying", "waiting"]
    backend.failing = ()
    catch_up(cloud)
    assert backend.heard[1:] == [("delete", "old"), ("create", "heir")]


def test_an_update_frees_too(start):
    cloud = start(a=(backend := Backend("port")))
    old = cloud.port(network := with_subnet(cloud), at(9), description="old")
    cloud.drain()
    backend.heard, backend.failing = [], ["update"]
    cloud.update("port", old, at(10))
    cloud.drain()
    cloud.port(network, at(9), description="heir")
    cloud.drain()
    assert backend.heard == []
    backend.failing = ()
    catch_up(cloud)
    assert backend.heard == [("update", "old"), ("create", "heir")]


class InBatches(Backend):
    error = None

    def postcommit_batch(self, calls):
        if self.error:
            raise self.error
        self.heard.append([(hook, context.current["description"]) for hook, context in calls])


@pytest.mark.parametrize(
    ("error", "heard"),
    [
        (None, [[("create_network_postcommit", "a"), ("create_network_postcommit", "b")]]),
        (ValueError("one of them is odd"), [("create", "a"), ("create", "b")]),
        (ServiceUnavailable("down"), []),
    ],
)
def test_a_batch(start, error, heard):
    cloud = start(a=(backend := InBatches("network")))
    backend.error = error
    for name in "ab":
        cloud.network(description=name)
    cloud.drain()
    assert backend.heard == heard
    assert len(states(cloud)) == (0 if heard else 2)
