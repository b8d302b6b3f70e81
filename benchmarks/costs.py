"""Costs that must not creep: a nearly full pool, a long life, one more driver.

python -m benchmarks.costs [pools] [memory] [hooks]
"""

import contextlib
import functools
import itertools
import statistics
import sys

from ml2core.api import MechanismDriver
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
    parts = {"pools": pools, "memory": memory, "hooks": hooks}
    if not parts.keys() >= set(names):
        sys.exit(__doc__)
    for name in names or parts:
        parts[name]()


if __name__ == "__main__":
    main(sys.argv[1:])
