"""Time a project's member, who brings a Keystone token, on ml2core and Neutron side by side.

    OS_TOKEN=... python -m benchmarks.member ML2CORE_URL NEUTRON_URL

Give both servers the same [keystone_authtoken], with memcached, and a quota of at least 200 ports.
"""

import collections
import os
import statistics
import sys

from .compare import show
from .measuring import TimingClient

ROUNDS, LISTED = 30, 100


def main(urls):
    clients = [TimingClient(url, os.environ["OS_TOKEN"]) for url in urls]
    times = collections.defaultdict(lambda: {api: [] for api in clients})
    networks = {api: api.network() for api in clients}
    for api, network in networks.items():
        api.subnet(network, "10.0.0.0/16")
        api.call("POST", "ports", {"ports": [{"network_id": network["id"]}] * (LISTED - 1)})
    for number in range(ROUNDS):
        for api in clients[:: -1 if number % 2 else 1]:
            port = api.port(networks[api])
            times["create port"][api].append(api.seconds * 1000)
            api.show("port", port)
            times["show port"][api].append(api.seconds * 1000)
            assert len(api.search("port", f"network_id={port['network_id']}")) == LISTED
            times[f"list {LISTED} ports"][api].append(api.seconds * 1000)
            api.delete("port", port)
    for label, by_client in times.items():
        show(f"{label}, ms", list(map(statistics.median, by_client.values())))
    for api, network in networks.items():
        for port in api.search("port", f"network_id={network['id']}"):
            api.delete("port", port)
        api.delete("network", network)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]) if len(sys.argv) == 3 else __doc__)
