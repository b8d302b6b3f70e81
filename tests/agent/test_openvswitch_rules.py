"""How many flows security groups take. The datapath contract sends packets through them."""

from ipaddress import ip_address, ip_network

import pytest

from ml2core.api.datapath import Rule
from ml2drivers.datapath.openvswitch.rules import rule_flows


def members(count, first="10.0.0.0"):
    return frozenset(ip_network(ip_address(first) + n) for n in range(count))


def services(count, remotes, first=1, **fields):
    ports = range(first, first + count)
    return frozenset(Rule("ingress", 4, 6, (n, n), remotes=remotes, **fields) for n in ports)


# A stateless rule looks at the packet, and for fragments' sake at a new connection too.
@pytest.mark.parametrize(("stateful", "each"), [(True, 1), (False, 2)])
def test_flows_grow_with_addresses_plus_rules(stateful, each):
    def count(addresses, rules):
        return len(list(rule_flows({1: services(rules, members(addresses), stateful=stateful)})))

    few = count(10, 10)
    assert few < 25 * each
    assert count(1010, 10) == few + 1000 * each
    assert count(10, 110) == few + 100 * each
    assert count(1010, 110) == few + 1100 * each


def test_ports_with_different_rules_share_a_groups_addresses():
    group = members(1000)
    flows = list(rule_flows({n: services(1, group, first=n) for n in range(1, 51)}))
    assert len(flows) == 1000 + 50 * 3 + 1


def test_a_new_member_adds_one_flow_and_changes_no_other():
    other = services(5, members(20, "10.1.0.0"), first=100)
    before, after = (set(rule_flows({1: services(5, members(n)) | other})) for n in (20, 21))
    assert before < after and len(after - before) == 1


def test_an_address_in_very_many_sets_still_fits_in_a_message():
    shared, sets = members(1, "10.9.0.0"), sorted(members(4200))
    rules = [services(1, shared | {own}, first=n) for n, own in enumerate(sets, 1)]
    flows = list(rule_flows({1: frozenset().union(*rules)}))
    assert max(each.count("conjunction") for each in flows) * 16 < 65000
    assert sum(f"={sets[-1]} " in each for each in flows) >= 1
