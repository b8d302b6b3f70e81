"""Among many subnets only those near a new one are read, and no overlap is missed."""

import random
from ipaddress import ip_network

import pytest

from ml2core.plugin import overlaps


def some_prefix(chance, version):
    """From few digits, and many of them zeros, so that prefixes meet and their spellings vary."""
    if version == 4:
        address = ".".join(chance.choice(["10", "1", "100", "0"]) for _ in range(4))
        return ip_network((f"1{address[1:]}", chance.randint(6, 32)), strict=False)
    address = ":".join(chance.choice(["0", "0", "1", "10"]) for _ in range(7))
    return ip_network((f"2001:{address}", chance.randint(16, 128)), strict=False)


@pytest.mark.parametrize("version", [4, 6])
def test_every_overlap_is_near(version):
    chance = random.Random(1)
    prefixes = [some_prefix(chance, version) for _ in range(300)]
    for new in prefixes:
        near = overlaps._near(new)
        for text in (str(each) for each in prefixes if each.overlaps(new)):
            assert text in near["wider"] or near["low"] <= text <= near["high"], (new, text)


def test_overlaps_are_refused_among_many(cloud):
    network = cloud.network()
    on = {"network_id": network["id"], "ip_version": 4}
    cloud.call("POST", "subnets", {"subnets": [on | {"cidr": f"10.1.{n}.0/24"} for n in range(30)]})
    cloud.subnet(network, "2001:db8:0:1::/64")
    for cidr in ("10.1.7.0/24", "10.1.7.64/26", "10.1.16.0/20", "8.0.0.0/6", "2001:db8::/48"):
        body = on | {"cidr": cidr, "ip_version": ip_network(cidr).version}
        assert "overlaps with another" in cloud.request("POST", "subnets", {"subnet": body}).message
    for cidr in ("10.1.30.0/24", "10.10.0.0/16", "2001:db8::/64"):
        cloud.subnet(network, cidr)
    cloud.subnet(cloud.network(), "10.1.7.0/24")
