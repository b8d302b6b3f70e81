"""The CPU time of the largest requests that the limits allow, and of refusing a larger one.

The server is in this process, on SQLite. With Keystone a body is parsed once more, for the policy.
"""

import tempfile
import time
from ipaddress import IPv4Address

from ml2core.testing import Cloud


def address(number):
    return str(IPv4Address("10.0.0.0") + number)


def requests(cloud):
    """Yields a title, a collection and its bulk."""
    pool = {"prefixes": [f"{address(8 * n)}/30" for n in range(1000)]}
    yield "200 pools of 1,000 prefixes", "subnetpools", [pool] * 200
    yield "49 pools of 1,000 prefixes", "subnetpools", [pool] * 49

    drawn = {"network_id": cloud.network()["id"], "ip_version": 4, "prefixlen": 30}
    drawn["subnetpool_id"] = cloud.create("subnetpool", pool)["id"]
    yield "1,000 subnets from such a pool", "subnets", [drawn] * 1000
    yield "1,000 ports on those", "ports", [{"network_id": drawn["network_id"]}] * 1000

    cloud.subnet(network := cloud.network(), "10.0.0.0/8")
    on, ips = (
        {"network_id": network["id"]},
        [{"ip_address": address(n)} for n in range(2, 48002, 2)],
    )
    ports = [on | {"fixed_ips": ips[n : n + 1000]} for n in range(0, len(ips), 1000)]
    yield "24 ports of 1,000 addresses", "ports", ports

    network = cloud.network()
    for n in range(20):
        cloud.subnet(network, f"fd00:{n}::/64", ipv6_address_mode="slaac")
    yield "1,000 ports on 20 SLAAC subnets", "ports", [{"network_id": network["id"]}] * 1000


def main():
    with tempfile.TemporaryDirectory() as folder, Cloud(folder) as cloud:
        for title, collection, bulk in requests(cloud):
            started = time.process_time()
            status = cloud.request("POST", collection, {collection: bulk}).status
            print(f"{title:35} {status} {time.process_time() - started:5.2f} s")


if __name__ == "__main__":
    main()
