"""Drivers that program an appliance from groups, routers, floating IPs and QoS policies."""

import contextlib

import pytest

from tests.kit.appliance import BOX, Acls, Interfaces, Members, Nat, Routers, ShapedPorts, Shapers
from tests.kit.conftest import broken_drivers

MATCHES = "backend_matches_database"
OUTAGE, RACE = "postcommit_bears_outage", "postcommit_bears_concurrency"


@pytest.fixture(autouse=True)
def empty_appliance():
    BOX.tables.clear()
    BOX.is_up = True


class TakesRulesWithOtherRemotesForTheSame(Acls):
    breaks = MATCHES, "differs from another only in its remote_ip_prefix"

    def create_security_group_rule_postcommit(self, context):
        rule = self.entry(context.current)
        if all(BOX.get("acl", key)[:6] != rule[:6] for key in BOX.keys("acl")):
            super().create_security_group_rule_postcommit(context)


class TakesIcmpCodeZeroForAny(Acls):
    breaks = MATCHES, "backend['acl']"

    def create_security_group_rule_postcommit(self, context):
        rule = context.current | {"port_range_max": context.current["port_range_max"] or None}
        BOX.put("acl", rule["id"], self.entry(rule))


class OverlooksNewPairs(Members):
    breaks = MATCHES, "allowed_address_pairs"

    def update_port_postcommit(self, context):
        keys = ("fixed_ips", "security_groups")
        if any(context.current[key] != context.original[key] for key in keys):
            super().update_port_postcommit(context)


class KeepsOneRouteForEachDestination(Routers):
    breaks = MATCHES, "routes"

    def entry(self, router):
        entry = super().entry(router)
        return entry | {"routes": sorted(dict(entry["routes"]).items())}


class NeverMovesAGateway(Routers):
    breaks = MATCHES, "['uplink']"

    def update_router_postcommit(self, context):
        entry, old = self.entry(context.current), BOX.get("router", context.current["id"], {})
        uplink = entry["uplink"] and (old.get("uplink") or entry["uplink"])
        BOX.put("router", context.current["id"], entry | {"uplink": uplink})


class TakesANewRouterToHaveNoRoutes(Routers):
    breaks = MATCHES, "a resync"
    scene = "resync.play"

    def create_router_postcommit(self, context):
        BOX.put("router", context.current["id"], self.entry(context.current) | {"routes": []})


class SwallowsTheErrorOfItsSecondCall(Routers):
    breaks = OUTAGE, "in the middle of the hook"
    scene = "outages.midway"

    def update_router_postcommit(self, context):
        BOX.get("router", context.current["id"])
        with contextlib.suppress(ConnectionError):
            super().update_router_postcommit(context)


class KnowsInterfacesOnlyAsNewPorts(Interfaces):
    breaks = MATCHES, "backend['interface']"

    def update_port_postcommit(self, context):
        if BOX.get("interface", context.current["id"]):
            super().update_port_postcommit(context)


class RewritesARoutersInterfaces(Interfaces):
    breaks = RACE, "interfaces of a router"
    part = scene = "races.play"

    def create_port_postcommit(self, context):
        if context.current["device_owner"] == self.OWNER:
            known = {key: BOX.get("interface", key) for key in BOX.keys("interface")}
            for key in set(BOX.keys("interface")) - set(known):
                BOX.drop("interface", key)
        super().create_port_postcommit(context)


class OverlooksAMoveWithinAPort(Nat):
    breaks = MATCHES, "fixed_ip_address"

    def update_floatingip_postcommit(self, context):
        if context.current["port_id"] != context.original["port_id"]:
            super().update_floatingip_postcommit(context)


class RemovesNatByTheInsideAddress(Nat):
    breaks = MATCHES, "behind another router"

    def remove(self, ip):
        for key in BOX.keys("nat"):
            if key[2] == ip["fixed_ip_address"]:
                BOX.drop("nat", key)


class KeepsAProfileThatHasLostItsLastRule(Shapers):
    breaks = MATCHES, "a policy's last rule"

    def update_qos_policy_postcommit(self, context):
        if context.current["rules"]:
            super().update_qos_policy_postcommit(context)


class PrefersTheNetworksPolicy(ShapedPorts):
    breaks = MATCHES, "backend['shaped']"

    def update_network_postcommit(self, context):
        for port in self.ports_of(context):
            self.shape(port | {"qos_policy_id": None})


class ServesOneProject(Acls):
    breaks = MATCHES, "a group of another project"

    def create_security_group_rule_postcommit(self, context):
        project = vars(self).setdefault("project", context.current["project_id"])
        if context.current["project_id"] == project:
            super().create_security_group_rule_postcommit(context)


class FindsNoTenantForARouter(Routers):
    breaks = MATCHES, "router of another project"

    def create_router_postcommit(self, context):
        project = vars(self).setdefault("project", context.current["project_id"])
        if context.current["project_id"] == project:
            super().create_router_postcommit(context)

    update_router_postcommit = create_router_postcommit


class KnowsThreeProtocols(Acls):
    breaks = "hooks_bear_every_resource", "raised KeyError"

    def entry(self, rule):
        if rule["protocol"] and not rule["protocol"].isdigit():
            self.number = {"icmp": 1, "tcp": 6, "udp": 17}[rule["protocol"]]
        return super().entry(rule)


class HandsARuleOverFromPrecommit(Acls):
    breaks = MATCHES, "a bulk create of security_group_rules"
    rule = None

    def create_security_group_rule_precommit(self, context):
        # The rules that come with a new group have no protocol.
        self.rule = context.current if context.current["protocol"] else None

    def create_security_group_rule_postcommit(self, context):
        BOX.put("acl", context.current["id"], self.entry(self.rule or context.current))


class RoutesOnlyIpv4(Routers):
    breaks = MATCHES, "2001:db8:8::/48"

    def entry(self, router):
        routes = [route for route in router["routes"] if "." in route["nexthop"]]
        return super().entry(router | {"routes": routes})


class DropsADefaultRoute(Routers):
    breaks = MATCHES, "0.0.0.0/0"

    def entry(self, router):
        routes = [route for route in router["routes"] if not route["destination"].endswith("/0")]
        return super().entry(router | {"routes": routes})


class GivesAGatewayOneAddress(Routers):
    breaks = MATCHES, "['outside']"

    def entry(self, router):
        entry = super().entry(router)
        return entry | {"outside": entry["outside"][:1]}


class TakesItsOwnRoutersForLeftovers(Routers):
    breaks = MATCHES, "a resync"
    scene = "resync.play"

    def finish_resync_postcommit(self, context):
        networks = {network["id"] for network in self.core.get_networks(context.plugin_context)}
        for key in set(BOX.keys("router")) - networks:
            BOX.drop("router", key)


@broken_drivers(globals())
def test_a_wrong_driver_fails_its_rule(driver_class, expect_failure, play_only):
    play_only(driver_class.part, getattr(driver_class, "scene", ""))
    expect_failure(driver_class)
