"""Costs that must not creep: a nearly full pool, a crowded parent, a long life, one more driver.

python -m benchmarks.costs [pools] [crowds] [memory] [hooks]
"""

import collections
import contextlib
import functools
import itertools
import statistics
import sys
import time

from ml2core.api import MechanismDriver, chunks, constants
from ml2core.testing import Cloud
from tests.processes import ServerProcess
from tests.recorder import HOOKS, Recorder
from tests.statements import counting

from .growth import tour
from .measuring import TimingClient, milliseconds, scratch, worker_megabytes


def pools():
    """An empty pool and one with a single number left take turns."""
    vlans = "[ml2]\ntenant_network_types = vlan\n[ml2_type_vlan]\nnetwork_vlan_ranges = physnet1"
    for name, kind, free in (("address of a /16", "port", 2**16 - 3), ("VLAN", "network", 4094)):
        with contextlib.ExitStack() as stack:
            sides = []
            for taken in (0, free - 1):
                folder, ini = stack.enter_context(scratch())
                cloud, body = stack.enter_context(Cloud(folder, ini + vlans)), {}
                if kind == "port":
                    cloud.subnet(network := cloud.network(), "10.0.0.0/16")
                    body = {"network_id": network["id"]}
                for done in range(0, taken, 1000):
                    cloud.call("POST", f"{kind}s", {f"{kind}s": [body] * min(1000, taken - done)})
                sides.append((cloud, body, []))
            for _, (cloud, body, times) in itertools.product(range(100), sides):
                times.append(take_and_give_back(cloud, kind, body))
            cloud.create(kind, body)
            assert cloud.request("POST", f"{kind}s", {kind: body}).status in (409, 503)
        first, last = (statistics.median(times) for _, _, times in sides)
        print(f"the first {name}: {first:.2f} ms; the last: {last:.2f} ms ({last / first:.2f}x)")


def take_and_give_back(cloud, kind, body):
    made = {}
    taking = milliseconds(lambda: made.update(cloud.create(kind, body)))
    cloud.delete(kind, made)
    return taking


def bulk(cloud, collection, bodies):
    key = collection.replace("-", "_")
    return [
        each
        for some in chunks(bodies, 1000)
        for each in cloud.call("POST", collection, {key: some})
    ]


def life(cloud, kind, body, path=None, **update):
    """Yields each call's name straight after it."""
    path = path or f"{kind}s"
    made = cloud.call("POST", path, {kind: body})
    yield f"create a {kind}"
    if update:
        cloud.call("PUT", f"{path}/{made['id']}", {kind: update})
        yield f"update a {kind}"
    cloud.call("DELETE", f"{path}/{made['id']}")
    yield f"delete a {kind}"


def subnets(cloud, count, full=False):
    cloud.heartbeat("h1", constants.AGENT_TYPE_DHCP)
    on = {"network_id": cloud.network()["id"]}
    subnet = on | {"ip_version": 4}
    cidrs = (f"10.{n // 250}.{n % 250}.0/30" for n in range(count))
    bulk(cloud, "subnets", [subnet | {"cidr": cidr} for cidr in cidrs])
    if full:
        bulk(cloud, "ports", [on] * (count - 1))
        return lambda: life(cloud, "port", on)
    return lambda: itertools.chain(
        life(cloud, "subnet", subnet | {"cidr": "10.99.0.0/24"}, name="renamed"),
        life(cloud, "port", on, fixed_ips=[{"ip_address": "10.0.50.2"}]),
    )


def address_gaps(cloud, count):
    cloud.subnet(network := cloud.network(), "10.0.0.0/16")
    on = {"network_id": network["id"]}
    addresses = (f"10.0.{n // 100}.{n % 100 * 2 + 2}" for n in range(count))
    bulk(cloud, "ports", [on | {"fixed_ips": [{"ip_address": each}]} for each in addresses])
    return lambda: life(cloud, "port", on, fixed_ips=[{"ip_address": "10.0.9.3"}])


def vni_gaps(cloud, count):
    vxlan = {"provider:network_type": "vxlan"}
    numbered = [vxlan | {"provider:segmentation_id": 2 * n + 2} for n in range(count)]
    bulk(cloud, "networks", numbered)
    return lambda: life(cloud, "network", vxlan)


def rules(cloud, count):
    group = cloud.call("POST", "security-groups", {"security_group": {}})
    rule = {"security_group_id": group["id"], "direction": "ingress", "protocol": "tcp"}
    ranges = ({"port_range_min": n + 1, "port_range_max": n + 1} for n in range(count))
    bulk(cloud, "security-group-rules", [rule | each for each in ranges])
    port = {"network_id": cloud.network()["id"], "security_groups": [group["id"]]}
    return lambda: itertools.chain(
        life(cloud, "security_group_rule", rule, "security-group-rules"), life(cloud, "port", port)
    )


def group_addresses(cloud, count):
    addresses = [f"10.{n // 250}.{n % 250}.0/24" for n in range(count)]
    group = cloud.call("POST", "address-groups", {"address_group": {"addresses": addresses}})

    def calls():
        for action in ("add_addresses", "remove_addresses"):
            cloud.call("PUT", f"address-groups/{group['id']}/{action}", {"addresses": ["::/64"]})
            yield action

    return calls


def agents(cloud, count):
    cloud.heartbeat("h", constants.AGENT_TYPE_L3)
    for n in range(count):
        cloud.heartbeat(f"h{n}", constants.AGENT_TYPE_DHCP)

    def calls():
        network = cloud.network()
        yield "create a network"
        cloud.subnet(network)
        yield "schedule it, by a subnet"
        assert cloud.search("agent", "agent_type=l3 agent")
        yield "agents by type"

    return calls


CROWDS = {
    "subnets of the network": (subnets, 100),
    "full subnets of the network": (functools.partial(subnets, full=True), 100),
    "gaps in the addresses": (address_gaps, 1000),
    "gaps in the VNIs": (vni_gaps, 1000),
    "rules of the group": (rules, 100),
    "addresses of the address group": (group_addresses, 100),
    "DHCP agents": (agents, 100),
}


def crowds(only=CROWDS):
    """A server with some of a thing and one with ten times as many take turns, in CPU time."""
    for name in only:
        prepare, count = CROWDS[name]
        with contextlib.ExitStack() as stack:
            sides = []
            for size in (count, 10 * count):
                folder, ini = stack.enter_context(scratch())
                cloud = stack.enter_context(
                    Cloud(folder, ini + "[DEFAULT]\nagent_down_time = 3600")
                )
                sides.append((prepare(cloud, size), collections.defaultdict(list)))
            for _, (calls, times) in itertools.product(range(40), sides):
                started = time.thread_time()
                for label in calls():
                    times[label].append((time.thread_time() - started) * 1000)
                    started = time.thread_time()
        print(f"{name}, {count} and {10 * count}:")
        for label in sides[0][1]:
            few, many = (statistics.median(times[label]) for _, times in sides)
            print(f"  {label:30} {few:6.2f} ms {many:6.2f} ms {many / few:5.2f}x")


def memory():
    """Every kind of call, and five shows for each."""
    with scratch() as (folder, ini), ServerProcess(folder, ini) as server:
        api, requests = TimingClient(server.url), 0
        port = api.port(device_id="vm", name="vm", host="h2")
        for mark in (10_000, 50_000, 100_000, 150_000, 200_000):
            while requests < mark:
                for _ in tour(api, port):
                    requests += 1 + sum(bool(api.show("port", port)) for _ in range(5))
            print(f"the worker after {mark} requests: {worker_megabytes(server):.1f} MB")


def hooks():
    empty = type("Empty", (MechanismDriver,), dict.fromkeys(HOOKS, lambda self, context: None))
    with contextlib.ExitStack() as stack:
        sides = {}
        for name, drivers in (
            ("one driver", {"a": Recorder()}),
            ("and an empty one", {"a": Recorder(), "b": empty()}),
        ):
            folder, ini = stack.enter_context(scratch())
            ini += f"[ml2]\nmechanism_drivers = {','.join(drivers)}"
            cloud = stack.enter_context(Cloud(folder, ini, drivers=drivers))
            cloud.subnet(network := cloud.network(), "10.0.0.0/16")
            sides[name] = cloud, functools.partial(cloud.port, network), []
        for _, (_, create, times) in itertools.product(range(1000), sides.values()):
            times.append(milliseconds(create))
        for name, (cloud, create, times) in sides.items():
            with counting(cloud) as statements:
                create()
            median = statistics.median(times)
            print(f"create a port, {name}: {median:.2f} ms, {len(statements)} statements")


def main(names=()):
    parts = {"pools": pools, "crowds": crowds, "memory": memory, "hooks": hooks}
    if not parts.keys() >= set(names):
        sys.exit(__doc__)
    for name in names or parts:
        parts[name]()


if __name__ == "__main__":
    main(sys.argv[1:])
