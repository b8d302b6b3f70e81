"""Wrong drivers of the kinds that vendors write. Each differs from `Fabric` in one mistake.

To be quick, a test plays only the first scenes and the `scene` that finds the mistake.
"""

import contextlib
import threading

import pytest

from ml2core.api import NotFound, PermanentFailure, RequestContext
from tests.kit.conftest import SERVICES, broken_drivers
from tests.kit.fabric import (
    NETWORK_KEYS,
    PORT_KEYS,
    SUBNET_KEYS,
    SWITCH,
    Fabric,
    drivers_of,
    row,
    uplink_of,
    vlans_of,
)

pytestmark = pytest.mark.usefixtures("empty_switch")

MATCHES = "backend_matches_database"
OUTAGE, RACE = "postcommit_bears_outage", "postcommit_bears_concurrency"
DOWN = "while the backend was down"
FOUND_BY = {
    "a rule": "security-group-rules?protocol=icmp",
    "an interface": "ports?device_owner=network:router_interface",
    "a gateway": "ports?device_owner=network:router_gateway",
    "a floating IP in use": "floatingips?fixed_ip_address=192.0.2.51",
}


def changed(context, *keys):
    return any(context.current[key] != context.original[key] for key in keys)


class SwallowsConnectionError(Fabric):
    breaks = "blocks_completed", "left the block", DOWN
    scene = "tour._twin_network"

    def update_port_postcommit(self, context):
        with contextlib.suppress(ConnectionError):
            super().update_port_postcommit(context)


class SwallowsOnlyInDeletes(Fabric):
    breaks = OUTAGE, "delete_subnet_postcommit", "should not be there", DOWN
    scene = "tour._bulks"

    def delete_subnet_postcommit(self, context):
        with contextlib.suppress(Exception):
            super().delete_subnet_postcommit(context)


class GivesUp(Fabric):
    breaks = OUTAGE, "update_network_postcommit parked its call"
    scene = "tour._attributes"

    def update_network_postcommit(self, context):
        try:
            super().update_network_postcommit(context)
        except ConnectionError as error:
            raise PermanentFailure(str(error)) from None


class CompletesWhateverHappens(Fabric):
    breaks = "blocks_completed", "although the backend was down"
    scene = "tour._twin_network"

    def update_port_postcommit(self, context):
        try:
            self.program(context)
        finally:
            if self.is_newly_bound(context):
                self.complete(context)


class NeverReconnects(Fabric):
    breaks = OUTAGE, "failed at each retry: it raised BrokenPipeError"
    scene = ""
    is_broken = False

    def put_subnet(self, subnet):
        if self.is_broken:
            raise BrokenPipeError
        self.is_broken = True
        super().put_subnet(subnet)
        self.is_broken = False


class NotesItDoneTooSoon(Fabric):
    breaks = OUTAGE, "backend['networks'] is missing", DOWN
    scene = ""

    def initialize(self):
        self.seen = set()

    def put_network(self, context):
        key = context.current["id"], context.current["revision_number"]
        if key not in self.seen:
            self.seen.add(key)
            super().put_network(context)


class SharesTheTrunkWithNoLock(Fabric):
    breaks = RACE, "backend['trunk']", "two networks, at the same time"
    scene = "races.play"

    def order_key(self, context):
        return context.current.get("network_id")


class ChecksAndThenDropsTheUplink(Fabric):
    breaks = RACE, "backend['uplinks']", "a host's last port"
    scene = "races.play"

    def order_key(self, context):
        return None if "network_id" in context.current else "the trunk"


class OverlooksAddressPairs(Fabric):
    breaks = MATCHES, "['allowed_address_pairs'] lacks"
    scene = "tour._attributes"

    def program(self, context):
        if not changed(context, "allowed_address_pairs"):
            super().program(context)


class ReadsOnlyTheFirstSegment(Fabric):
    breaks = MATCHES, "a network of several segments"
    scene = "tour.briefly"

    def put_network(self, context):
        SWITCH.put("networks", context.current["id"], row(context.current, NETWORK_KEYS))
        self.set_vlans(context.current["id"], vlans_of(context.network_segments[:1]))


class OverlooksOtherDriversPorts(Fabric):
    breaks = MATCHES, "a port that another driver binds"
    scene = "tour._other_ports"

    def learn_mac(self, port):
        if self.is_ours(port):
            super().learn_mac(port)


class WiresOtherDriversPorts(Fabric):
    breaks = MATCHES, "a port that another driver binds"
    scene = "tour._other_ports"

    def is_ours(self, port):
        return bool(drivers_of(port))


class KnowsItsPortsByVifType(Fabric):
    breaks = MATCHES, "the same VIF type"
    scene = "backend.look_alike"

    def is_ours(self, port):
        return port["binding:vif_type"] == "other"


class OverlooksSubnetUpdates(Fabric):
    breaks = MATCHES, "['host_routes'] lacks"
    scene = "tour._attributes"

    def update_subnet_postcommit(self, context):
        if changed(context, "cidr", "gateway_ip", "dns_nameservers", "enable_dhcp"):
            super().update_subnet_postcommit(context)


class CountsPortsInMemory(Fabric):
    breaks = MATCHES, "two servers in turn"
    scene = "backend.two_servers"

    def initialize(self):
        self.plugged = {}

    def plug(self, port):
        self.plugged[port["id"]] = uplink_of(port)
        super().plug(port)

    def users_of(self, port):
        self.plugged.pop(port["id"], None)
        return uplink_of(port) in self.plugged.values()


class WiresOnlyVms(Fabric):
    breaks = MATCHES, "a DHCP port"
    scene = "tour._other_ports"

    def plug(self, port):
        if not port["device_owner"].startswith("network:"):
            super().plug(port)


class FiltersTooMuch(Fabric):
    breaks = MATCHES, "['extra_dhcp_opts'] lacks"
    scene = "tour._attributes"

    def wants_postcommit(self, context):
        if context.original and "network_id" in context.current and "status" in context.current:
            return changed(context, "binding:vif_type", *set(PORT_KEYS) - {"extra_dhcp_opts"})
        return True


class CannotClearAValue(Fabric):
    breaks = MATCHES, "['gateway_ip'] is '192.0.2.254'; it should be None"
    scene = "tour._attributes"

    def put_subnet(self, subnet):
        old = SWITCH.get("subnets", subnet["id"]) or subnet
        super().put_subnet(subnet | {"gateway_ip": subnet["gateway_ip"] or old["gateway_ip"]})


class SendsOneAddress(Fabric):
    breaks = MATCHES, "['fixed_ips'] lacks"
    scene = "tour._other_ports"

    def plug(self, port):
        by_subnet = {each["subnet_id"]: each for each in port["fixed_ips"]}
        super().plug(port | {"fixed_ips": list(by_subnet.values())})


class TakesAMacForUnique(Fabric):
    breaks = MATCHES, "the MAC and address of one on another network"
    scene = "tour._twin_network"

    def forget_mac(self, port):
        for key, (mac, _) in list(SWITCH.tables["macs"].items()):
            if mac == port["mac_address"]:
                SWITCH.remove("macs", key)


class TakesAVlanIdForUnique(Fabric):
    breaks = MATCHES, "the VLAN id of another"
    scene = "backend.same_id_twice"

    def change_trunk(self, old, new):
        gone = {number for _, number in old - new}
        SWITCH.set_trunk({vlan for vlan in SWITCH.get_trunk() if vlan[1] not in gone} | new)


class CreatesEveryNetworkPrivate(Fabric):
    breaks = MATCHES, "['router:external'] is False"
    scene = "tour.briefly"

    def create_network_postcommit(self, context):
        super().create_network_postcommit(context)
        state = row(context.current, NETWORK_KEYS) | {"router:external": False}
        SWITCH.put("networks", context.current["id"], state)


class UnplugsFromTheLatestHost(Fabric):
    breaks = OUTAGE, "backend['uplinks']"
    scene = "outages.midway"

    def drop_uplink(self, port):
        with contextlib.suppress(NotFound):
            latest = self.core.get_port(RequestContext(), port["id"])
            port = latest if self.is_ours(latest) else port
        super().drop_uplink(port)


class TakesAnErrorForAbsence(Fabric):
    breaks = OUTAGE, "delete_network_postcommit"
    scene = "outages.midway"

    def delete_network_postcommit(self, context):
        try:
            exists = SWITCH.get("networks", context.current["id"])
        except OSError:
            exists = False
        if exists:
            super().delete_network_postcommit(context)


class LocksEachCallAlone(SharesTheTrunkWithNoLock):
    breaks = RACE, "backend['trunk']"
    scene = "races.play"
    lock = threading.Lock()

    def change_trunk(self, old, new):
        with self.lock:
            vlans = set(SWITCH.get_trunk())
        with self.lock:
            SWITCH.set_trunk(vlans - old | new)


class CachesTheTrunk(Fabric):
    breaks = MATCHES, "the create of a network", "two servers"
    scene = "backend.two_servers"

    def initialize(self):
        self.trunk = set(SWITCH.get_trunk())

    def change_trunk(self, old, new):
        self.trunk = self.trunk - old | new
        SWITCH.set_trunk(self.trunk)


class QueuesWhatFails(Fabric):
    breaks = OUTAGE, "backend['subnets'] is missing"
    scene = ""

    def initialize(self):
        self.queue = []

    def put_subnet(self, subnet):
        self.queue.append(subnet)
        with contextlib.suppress(ConnectionError):
            while self.queue:
                super().put_subnet(self.queue[0])
                self.queue.pop(0)


class StopsIfItsFirstStepIsDone(Fabric):
    breaks = OUTAGE, "in the middle of the hook"
    scene = "outages.midway"

    def create_network_postcommit(self, context):
        if not SWITCH.get("networks", context.current["id"]):
            super().create_network_postcommit(context)


class KeepsTheRequestOnItself(Fabric):
    breaks = RACE, "two subnets"
    scene = "races.play"

    def order_key(self, context):
        return None if "cidr" in context.current else "the switch"

    def put_subnet(self, subnet):
        self.subnet = subnet
        SWITCH.connect()
        super().put_subnet(self.subnet)


class HandsOverFromPrecommit(Fabric):
    breaks = MATCHES, "a bulk create of subnets"
    scene = "tour._bulks"

    def create_subnet_precommit(self, context):
        self.pending = context.current

    def create_subnet_postcommit(self, context):
        self.put_subnet(getattr(self, "pending", context.current))


class SortsTheNameServers(Fabric):
    breaks = MATCHES, "the right items in another order"
    scene = "tour._attributes"

    def update_subnet_postcommit(self, context):
        servers = (set(each["dns_nameservers"]) for each in (context.current, context.original))
        if next(servers) != next(servers) or not changed(context, "dns_nameservers"):
            super().update_subnet_postcommit(context)


class HandlesOneChangeAtATime(Fabric):
    breaks = MATCHES, "admin_state_up and mtu"
    scene = "tour._attributes"

    def update_network_postcommit(self, context):
        if changed(context, "admin_state_up"):
            state = row(context.original, NETWORK_KEYS) | row(context.current, ["admin_state_up"])
            SWITCH.put("networks", context.current["id"], state)
        else:
            super().update_network_postcommit(context)


class DropsAnUplinkThatIsShared(Fabric):
    breaks = MATCHES, "backend['uplinks']"
    scene = "tour._other_ports"

    def users_of(self, port):
        return [each for each in super().users_of(port) if each["admin_state_up"]]


class CountsOnlyItsProjectsPorts(Fabric):
    breaks = MATCHES, "backend['uplinks']"
    scene = "tour._other_ports"

    def users_of(self, port):
        return [each for each in super().users_of(port) if each["project_id"] == port["project_id"]]


class CountsOtherDriversPorts(Fabric):
    breaks = MATCHES, "backend['uplinks'] should not be there"
    scene = "tour._other_ports"

    def users_of(self, port):
        alike = {key: [port[key]] for key in ("binding:host_id", "network_id")}
        return self.core.get_ports(RequestContext(), alike)


class KeepsTheOldVlan(Fabric):
    breaks = MATCHES, "provider:segmentation_id"
    scene = "tour.briefly"

    def change_trunk(self, old, new):
        super().change_trunk(set() if new else old, new)


class KnowsNoIpv6(Fabric):
    breaks = MATCHES, "2001:db8:1::/64"
    scene = ""

    def put_subnet(self, subnet):
        if subnet["ip_version"] == 4:
            super().put_subnet(subnet)


class LeavesDisabledPortsWired(Fabric):
    breaks = MATCHES, "should not be there"
    scene = "tour._other_ports"

    def unplug(self, port):
        if port["admin_state_up"]:
            super().unplug(port)


class RetriesAndGivesUp(Fabric):
    breaks = OUTAGE, "delete_port_postcommit"
    scene = "tour._twin_network"

    def delete_port_postcommit(self, context):
        for _ in range(3):
            with contextlib.suppress(ConnectionError):
                return super().delete_port_postcommit(context)
        return None


class SwallowsOnlyItsLastStep(Fabric):
    breaks = OUTAGE, "in the middle of the hook"
    scene = "outages.midway"

    def add_uplink(self, port):
        with contextlib.suppress(ConnectionError):
            super().add_uplink(port)


class ForgetsAMacOnlyWithItsOwnPort(Fabric):
    breaks = "backend_cleaned_up", "backend['macs'] should not be there"
    scene = ""

    def delete_port_postcommit(self, context):
        if self.is_ours(context.current):
            super().delete_port_postcommit(context)


class SkipsPortsWithNoAddress(Fabric):
    breaks = MATCHES, "a port with no address"
    scene = "tour._other_ports"

    def learn_mac(self, port):
        if port["fixed_ips"]:
            super().learn_mac(port)


class TakesACidrForUnique(Fabric):
    breaks = MATCHES, "the CIDR of another"
    scene = "tour._twin_network"

    def put_subnet(self, subnet):
        if row(subnet, SUBNET_KEYS) not in SWITCH.tables["subnets"].values():
            super().put_subnet(subnet)


class SkipsWhatItSentLast(Fabric):
    breaks = MATCHES, "two servers in turn"
    scene = "backend.two_servers"

    def initialize(self):
        self.sent = {}

    def update_network_postcommit(self, context):
        network = context.current
        if self.sent.get(network["id"]) != row(network, NETWORK_KEYS):
            super().update_network_postcommit(context)
            self.sent[network["id"]] = row(network, NETWORK_KEYS)


class LocksOnlyWhenItAdds(SharesTheTrunkWithNoLock):
    breaks = RACE, "the deletes of two networks"
    scene = "races.play"
    lock = threading.Lock()

    def change_trunk(self, old, new):
        with self.lock if new else contextlib.nullcontext():
            super().change_trunk(old, new)


class DropsItsRecordFirst(Fabric):
    breaks = OUTAGE, "the middle of the hook"
    scene = "outages.midway"

    def set_vlans(self, network_id, vlans):
        old = SWITCH.get("vlans", network_id) or set()
        if vlans:
            SWITCH.put("vlans", network_id, vlans)
        else:
            SWITCH.remove("vlans", network_id)
        self.change_trunk(old, vlans)


class CutsLongNames(Fabric):
    breaks = MATCHES, "an update of the name of a network"
    scene = "tour._attributes"

    def put_network(self, context):
        super().put_network(context)
        cut = context.current | {"name": context.current["name"][:64]}
        SWITCH.put("networks", cut["id"], row(cut, NETWORK_KEYS))


class KnowsNoExtendedVlans(Fabric):
    breaks = MATCHES, "the highest id, 4094"
    scene = "backend.highest_ids"

    def set_vlans(self, network_id, vlans):
        super().set_vlans(network_id, {vlan for vlan in vlans if vlan[1] <= 1005})


@broken_drivers(globals())
def test_a_wrong_driver_fails_its_rule(driver_class, expect_failure, play_only):
    play_only(driver_class.scene)
    expect_failure(driver_class)


def test_the_right_driver_passes(verdicts):
    found = verdicts(Fabric)
    for rule in (MATCHES, OUTAGE, RACE):
        assert (found[rule].result, found[rule].detail) == ("passed", "")


def test_the_services_are_played_if_the_contract_class_reads_one(verdicts, play_only):
    seen = set()

    def expected_backend(_, cloud):
        if not cloud.search("floatingip"):
            return
        seen.update(name for name, path in FOUND_BY.items() if cloud.call("GET", path))
        seen.update(
            rule["type"] for policy in cloud.call("GET", "qos/policies") for rule in policy["rules"]
        )

    play_only("backend.leftovers", *SERVICES)
    verdicts(Fabric, expected_backend=expected_backend)
    assert seen == {*FOUND_BY, "bandwidth_limit"}


class HoldsALock(SharesTheTrunkWithNoLock):
    lock = threading.Lock()

    def change_trunk(self, old, new):
        with self.lock:
            super().change_trunk(old, new)


def test_a_lock_around_the_whole_change_passes(verdicts, play_only):
    play_only("races.play")
    assert verdicts(HoldsALock)[RACE].result == "passed"


def test_a_contract_class_that_knows_only_networks_of_one_segment_passes(verdicts, play_only):
    def expected_backend(_, cloud):
        networks = cloud.search("network")
        return {each["id"] for each in networks if each.get("provider:network_type") == "vlan"}

    play_only("tour.briefly")
    methods = {"read_backend": lambda _: set(SWITCH.tables["vlans"])}
    verdict = verdicts(Fabric, **methods, expected_backend=expected_backend)[MATCHES]
    assert verdict.result == "passed"
    assert 'expected_backend does not read a network\'s "segments"' in verdict.detail
