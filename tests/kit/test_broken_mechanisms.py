"""Each class breaks one rule: `breaks` has its name, and words that the message must hold."""

import contextlib
import os
import select
import selectors
import socket
import subprocess
import threading
import uuid
from time import sleep as nap

from ml2core.api import MechanismDriver, RequestContext, constants
from ml2core.testing.contract import rules
from tests.kit.conftest import broken_drivers


class NeedsArguments(MechanismDriver):
    breaks = "starts", "acme cannot start", "missing 1 required positional argument"

    def __init__(self, url):
        pass


class MisspellsHook(MechanismDriver):
    breaks = "starts", "Did you mean create_port_postcommit?"

    def create_port_post_commit(self, context):
        pass


class IsAsync(MechanismDriver):
    breaks = "starts", "create_port_postcommit is async"

    async def create_port_postcommit(self, context):
        pass


class UpdatesForEver(MechanismDriver):
    breaks = "calls_end", "update_port_postcommit is called again and again"

    def update_port_postcommit(self, context):
        name = {"name": str(context.current["revision_number"])}
        self.core.update_port(context.plugin_context, context.current["id"], name)


class Deadlocks(MechanismDriver):
    breaks = "calls_end", "update_port_precommit has not returned", __file__
    contract = {"timeout": 2}
    lock = threading.Lock()

    def update_port_precommit(self, context):
        with self.lock:
            pass

    def update_port_postcommit(self, context):
        with self.lock:
            self.core.update_port_status(context.plugin_context, context.current["id"], "ACTIVE")


class SleepsByAnotherName(MechanismDriver):
    breaks = "no_io_in_transaction", "create_network_precommit sleeps (time.sleep)", __file__

    def create_network_precommit(self, context):
        nap(600)


class HidesItsSocket(MechanismDriver):
    breaks = "no_io_in_transaction", "delete_subnet_precommit opens a socket"

    def delete_subnet_precommit(self, context):
        with contextlib.suppress(BaseException):
            socket.socket().close()


class UsesAnOpenSocket(MechanismDriver):
    breaks = "no_io_in_transaction", "update_port_precommit uses the network (socket.sendall)"

    def initialize(self):
        self.ends = socket.socketpair()

    def update_port_precommit(self, context):
        with self.ends[0] as near, self.ends[1]:
            near.sendall(b"x")


class RunsACommand(MechanismDriver):
    breaks = "no_io_in_transaction", "update_network_precommit starts a process"

    def update_network_precommit(self, context):
        subprocess.run(["true"])


class RunsAShell(MechanismDriver):
    breaks = "no_io_in_transaction", "order_key starts a process (posix.system)"

    def order_key(self, context):
        os.system("true")

    def create_network_postcommit(self, context):
        self.seen = True


class WaitsForAnEvent(MechanismDriver):
    breaks = "no_io_in_transaction", "create_port_precommit waits"

    def create_port_precommit(self, context):
        threading.Event().wait(600)


class Polls(MechanismDriver):
    breaks = "no_io_in_transaction", "create_network_precommit waits (select.poll.poll)", __file__

    def create_network_precommit(self, context):
        select.poll().poll(1)


class WaitsInASelector(MechanismDriver):
    breaks = "no_io_in_transaction", "create_network_precommit waits (select.epoll.poll)", __file__

    def create_network_precommit(self, context):
        with selectors.EpollSelector() as selector:
            selector.select(0.001)


class WaitsForItsHelper(MechanismDriver):
    breaks = "no_io_in_transaction", "create_network_precommit waits (subprocess.Popen.wait)"

    def initialize(self):
        with subprocess.Popen(["true"]) as self.helper:
            pass

    def create_network_precommit(self, context):
        self.helper.wait()


class Casts(MechanismDriver):
    breaks = "no_io_in_transaction", "create_network_precommit uses the message bus"

    def create_network_precommit(self, context):
        self.core.bus.cast(None, "acme", "hello", {})


class NeedsAnId(MechanismDriver):
    breaks = "hooks_bear_every_resource", "delete_network_postcommit raised TypeError", "a flat"

    def delete_network_postcommit(self, context):
        int(context.network_segments[0]["segmentation_id"])


class NeedsAnAddress(MechanismDriver):
    breaks = "hooks_bear_every_resource", "create_port_precommit raised IndexError", "no IP"

    def create_port_precommit(self, context):
        self.address = context.current["fixed_ips"][0]


class RemembersInPrecommit(MechanismDriver):
    breaks = "precommit_bears_rollback", "delete_network_precommit raised KeyError"
    known = set()

    def create_network_precommit(self, context):
        self.known.add(context.current["id"])

    def delete_network_precommit(self, context):
        self.known.remove(context.current["id"])


class RefusesARepeat(MechanismDriver):
    breaks = "postcommit_bears_repeat", "update_subnet_postcommit raised AssertionError"
    last = None

    def update_subnet_postcommit(self, context):
        assert context.current != self.last
        self.last = context.current


class DeferredAndRefusesARepeat(RefusesARepeat):
    breaks = RefusesARepeat.breaks
    deferred = True


class NeedsTheCreate(MechanismDriver):
    breaks = "delete_bears_unseen", "delete_port_postcommit raised KeyError"
    states = {}

    def create_port_postcommit(self, context):
        self.states[context.current["id"]] = ["created"]

    def delete_port_postcommit(self, context):
        self.states[context.current["id"]].append("deleted")


class LooksUpWhatIsGone(MechanismDriver):
    breaks = "postcommit_bears_delay", "create_port_postcommit raised NotFound"

    def create_port_postcommit(self, context):
        self.core.get_port(context.plugin_context, context.current["id"])


class ChangesAnAddress(MechanismDriver):
    breaks = "context_unchanged", "create_port_postcommit changed context.current"

    def create_port_postcommit(self, context):
        for address in context.current["fixed_ips"]:
            del address["subnet_id"]


class ChangesAnOffer(MechanismDriver):
    breaks = "context_unchanged", "bind_port changed context.segments_to_bind"

    def bind_port(self, context):
        context.segments_to_bind[0]["seen"] = True


class ChangesTheNetwork(MechanismDriver):
    breaks = "context_unchanged", "delete_subnet_precommit changed context.network.network_segments"

    def delete_subnet_precommit(self, context):
        context.network.network_segments.clear()


class RaisesToDecline(MechanismDriver):
    breaks = "bind_declines_without_raising", "bind_port raised KeyError", "no profile"

    def bind_port(self, context):
        if context.current["binding:vnic_type"] == "baremetal":
            self.links = context.current["binding:profile"]["local_link_information"]


class HidesABadChoice(MechanismDriver):
    breaks = "bind_picks_offered_segment", "bind_port called set_binding with 'made up'"

    def bind_port(self, context):
        with contextlib.suppress(Exception):
            context.set_binding("made up", "acme", {})


class IgnoresTheLevel(MechanismDriver):
    breaks = "bind_picks_offered_segment", "not the id of a segment on offer", "upper level"

    def bind_port(self, context):
        context.set_binding(context.network.network_segments[0]["id"], "acme", {})


class BindsEverySegment(MechanismDriver):
    breaks = "bind_picks_offered_segment", "after it had already chosen", "several segments"

    def bind_port(self, context):
        for segment in context.segments_to_bind:
            context.set_binding(segment["id"], "acme", {})


class BindsAsFailed(MechanismDriver):
    breaks = "bind_gives_valid_vif", "bind_port called set_binding wrongly", "binding_failed"

    def bind_port(self, context):
        context.set_binding(context.segments_to_bind[0]["id"], "binding_failed", {})


class ContinuesForEver(MechanismDriver):
    breaks = "bind_chain_ends", "bind_port still continues at the last level"

    def bind_port(self, context):
        number = 110 + len(context.binding_levels or ())
        wanted = {"network_type": "vlan", "physical_network": "physnet1", "segmentation_id": number}
        below = context.allocate_dynamic_segment(wanted)
        context.continue_binding(context.segments_to_bind[0]["id"], [below])


class DeclinesItsOwn(MechanismDriver):
    breaks = "binds_described_ports", "bind_port did not bind {'name': 'mine'}: not today"
    contract = {"ports": [{"name": "mine"}]}

    def bind_port(self, context):
        context.decline("not today")


class TrustsADeadAgent(MechanismDriver):
    breaks = "bind_needs_fit_agent", "bind_port bound although the agent is dead"

    def bind_port(self, context):
        if context.host_agents("Acme agent"):
            context.set_binding(context.segments_to_bind[0]["id"], "acme", {})


class TakesAnyMapping(MechanismDriver):
    breaks = "bind_needs_fit_agent", "bind_port bound although the agent does not map physnet1"

    def bind_port(self, context):
        for agent in context.host_agents(constants.AGENT_TYPE_OVS):
            if agent["alive"] and agent["configurations"]["bridge_mappings"]:
                context.set_binding(context.segments_to_bind[0]["id"], "acme", {})


class KeepsItsVlan(MechanismDriver):
    breaks = "dynamic_segments_released", "delete_port_postcommit", "kept a dynamic segment"

    def bind_port(self, context):
        if not context.binding_levels:
            vlan = context.allocate_dynamic_segment({"network_type": "vlan"})
            context.continue_binding(context.segments_to_bind[0]["id"], [vlan])


class ReleasesASharedVlan(KeepsItsVlan):
    breaks = "dynamic_segments_released", "on which a port is still bound"

    def delete_port_postcommit(self, context):
        if context.binding_levels:
            context.release_dynamic_segment(context.bottom_bound_segment["id"])


class NeverCompletes(MechanismDriver):
    breaks = "blocks_completed", "update_port_postcommit left the block 'acme'"

    def create_port_precommit(self, context):
        self.core.add_provisioning_component(
            RequestContext(), context.current["id"], "port", "acme"
        )


class CompletesWhatItNeverSet(MechanismDriver):
    breaks = "blocks_completed", "update_port_postcommit completed the block 'acme', which no"

    def update_port_postcommit(self, context):
        self.core.provisioning_complete(RequestContext(), context.current["id"], "port", "acme")


class BlocksTooLate(CompletesWhatItNeverSet):
    breaks = CompletesWhatItNeverSet.breaks

    def update_port_postcommit(self, context):
        self.core.add_provisioning_component(
            RequestContext(), context.current["id"], "port", "acme"
        )
        super().update_port_postcommit(context)


class CompletesInPrecommit(MechanismDriver):
    breaks = "blocks_completed", "update_port_precommit called provisioning_complete in a trans"

    def update_port_precommit(self, context):
        with contextlib.suppress(Exception):
            self.core.provisioning_complete(RequestContext(), context.current["id"], "port", "a")


class HasOddConnectivity(MechanismDriver):
    breaks = "answers_are_valid", "connectivity is 'L2'"
    connectivity = "L2"


class AnswersInWords(MechanismDriver):
    breaks = "answers_are_valid", "check_vlan_transparency returned 'no'"

    def check_vlan_transparency(self, context):
        return "no"


class ClaimsEveryProvider(MechanismDriver):
    breaks = "placement_is_consistent", "responsible_for_ports_allocation claimed another driver's"
    resource_provider_uuid5_namespace, agent_type = uuid.UUID(int=1), "Acme agent"

    def bind_port(self, context):
        context.set_binding(context.segments_to_bind[0]["id"], "acme", {})

    def responsible_for_ports_allocation(self, context):
        return True


@broken_drivers(globals())
def test_a_broken_driver_fails_its_rule(driver_class, expect_failure):
    expect_failure(driver_class)


def test_every_rule_has_a_broken_driver():
    from tests.kit import test_backends, test_broken_extensions, test_broken_types, test_vendors

    modules = map(vars, (test_backends, test_broken_extensions, test_broken_types, test_vendors))
    drivers = [c for names in (globals(), *modules) for c in broken_drivers(names).args[1]]
    every = (*rules.MECHANISM_RULES, *rules.TYPE_RULES, *rules.EXTENSION_RULES)
    assert {driver.breaks[0] for driver in drivers} == {rule.name for rule in every}
