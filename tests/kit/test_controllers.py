"""Drivers with hooks for security groups, routers, floating IPs and QoS policies."""

import contextlib
import time

import pytest

from ml2core.api import MechanismDriver, RequestContext
from tests.kit.conftest import SERVICES, broken_drivers
from tests.kit.fabric import SWITCH, Fabric, Switch, row

pytestmark = pytest.mark.usefixtures("empty_switch")

MATCHES = "backend_matches_database"
KEYS = {
    "security_group": ("name", "security_group_rules"),
    "router": ("name", "admin_state_up", "external_gateway_info", "routes"),
    "floatingip": ("floating_ip_address", "fixed_ip_address", "port_id"),
    "qos_policy": ("name", "rules"),
}


def translate(kind, resource):
    state = row(resource, KEYS[kind])
    for key in state.keys() & {"security_group_rules", "rules"}:
        state[key] = {rule["id"]: rule for rule in state[key]}
    return state


def expected(cloud):
    switch = Switch()
    for kind in KEYS:
        for resource in cloud.core.get_resources(RequestContext(), kind):
            switch.put(kind, resource["id"], translate(kind, resource))
    return switch.read()


class Controller(MechanismDriver):
    """Correct: a plain translation of each kind."""

    contract = Fabric.contract | {"expected_backend": lambda _, cloud: expected(cloud)}

    def put(self, context):
        SWITCH.put(context.kind, context.current["id"], translate(context.kind, context.current))

    def remove(self, context):
        SWITCH.remove(context.kind, context.current["id"])

    create_security_group_postcommit = update_security_group_postcommit = put
    create_router_postcommit = update_router_postcommit = put
    create_floatingip_postcommit = update_floatingip_postcommit = put
    create_qos_policy_postcommit = update_qos_policy_postcommit = put
    delete_security_group_postcommit = delete_router_postcommit = remove
    delete_floatingip_postcommit = delete_qos_policy_postcommit = remove


class NeedsAPortRange(Controller):
    breaks = "hooks_bear_every_resource", "create_security_group_rule_postcommit raised TypeError"
    scene = "scenes.further_kinds"

    def create_security_group_rule_postcommit(self, context):
        if context.current["protocol"]:
            range(context.current["port_range_min"], context.current["port_range_max"])


class LooksUpTheRulesGroup(Controller):
    breaks = "hooks_bear_every_resource", "delete_security_group_rule_postcommit raised"
    scene = "scenes.further_kinds"

    def delete_security_group_rule_postcommit(self, context):
        group_id = context.current["security_group_id"]
        self.core.get_resource(context.plugin_context, "security_group", group_id)


class AsksItsControllerInPrecommit(Controller):
    breaks = "no_io_in_transaction", "update_router_precommit sleeps"
    scene = "scenes.further_kinds"

    def update_router_precommit(self, context):
        time.sleep(1)


class MisspellsAKind(Controller):
    breaks = "starts", "Did you mean create_floatingip_precommit?"
    scene = ""

    def create_floating_ip_precommit(self, context):
        self.seen = context.current


class OverlooksALostRule(Controller):
    breaks = MATCHES, "the delete of a rule"
    scene = ""

    def update_security_group_postcommit(self, context):
        now, before = (each["security_group_rules"] for each in (context.current, context.original))
        if len(now) >= len(before):
            self.put(context)


class NeverFreesAFloatingIp(Controller):
    breaks = MATCHES, "['port_id']", "it should be None"
    scene = ""

    def update_floatingip_postcommit(self, context):
        if context.current["port_id"]:
            self.put(context)


class OverlooksSnat(Controller):
    breaks = MATCHES, "['enable_snat'] is True"
    scene = ""

    def update_router_postcommit(self, context):
        gateways = [each["external_gateway_info"] for each in (context.current, context.original)]
        if not all(gateways) or len({each["enable_snat"] for each in gateways}) == 1:
            self.put(context)


class TakesMarkZeroForNone(Controller):
    breaks = MATCHES, "['dscp_mark'] is 26; it should be 0"
    scene = ""

    def update_qos_policy_postcommit(self, context):
        if all(rule.get("dscp_mark", True) for rule in context.current["rules"]):
            self.put(context)


class SwallowsARoutersError(Controller):
    breaks = "postcommit_bears_outage", "backend['router']"
    scene = ""

    def update_router_postcommit(self, context):
        with contextlib.suppress(ConnectionError):
            self.put(context)


class RewritesTheNatTable(Controller):
    breaks = "postcommit_bears_concurrency", "two floating IPs"
    scene = "races.play"

    def create_floatingip_postcommit(self, context):
        table = dict(SWITCH.tables["floatingip"])
        SWITCH.connect()
        table[context.current["id"]] = translate("floatingip", context.current)
        SWITCH.tables["floatingip"] = table


class UpdatesOnlyRoutersThatItCreated(Controller):
    breaks = MATCHES, "two servers in turn"
    scene = "backend.two_servers"

    def initialize(self):
        self.known = set()

    def create_router_postcommit(self, context):
        self.known.add(context.current["id"])
        self.put(context)

    def update_router_postcommit(self, context):
        if context.current["id"] in self.known:
            self.put(context)


class SharesOneListOfRouters(Controller):
    breaks = "postcommit_bears_concurrency", "the deletes of two of the kind router"
    scene = "races.play"

    def delete_router_postcommit(self, context):
        kept = {k: v for k, v in SWITCH.tables["router"].items() if k != context.current["id"]}
        SWITCH.connect()
        SWITCH.tables["router"] = kept


class KeepsAFloatingIpThatIsInUse(Controller):
    breaks = MATCHES, "the delete of a second floating IP on a port"
    scene = ""

    def delete_floatingip_postcommit(self, context):
        if not context.current["port_id"]:
            self.remove(context)


class CannotDeleteAPolicyTwice(Controller):
    breaks = "postcommit_bears_repeat", "delete_qos_policy_postcommit raised KeyError"
    scene = ""

    def delete_qos_policy_postcommit(self, context):
        del SWITCH.tables["qos_policy"][context.current["id"]]


class KnowsGroupsByName(Controller):
    breaks = MATCHES, "backend['security_group']", "is missing"
    scene = ""

    def create_security_group_postcommit(self, context):
        names = {group["name"] for group in SWITCH.tables["security_group"].values()}
        if context.current["name"] not in names:
            self.put(context)


class NeedsTheFloatingIpsPort(Controller):
    breaks = "postcommit_bears_delay", "update_floatingip_postcommit raised NotFound"
    scene = "scenes.further_kinds"

    def update_floatingip_postcommit(self, context):
        if port_id := context.current["port_id"]:
            self.core.get_port(context.plugin_context, port_id)
        self.put(context)


@broken_drivers(globals())
def test_a_wrong_driver_fails_its_rule(driver_class, expect_failure, play_only):
    play_only(driver_class.scene, *SERVICES)
    expect_failure(driver_class)


def test_the_right_driver_passes(verdicts):
    found = verdicts(Controller)
    for rule in (MATCHES, "postcommit_bears_outage", "postcommit_bears_concurrency"):
        assert (found[rule].result, found[rule].detail) == ("passed", "")
