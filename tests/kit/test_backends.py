"""Mechanism drivers whose backend the kit can read."""

import queue
import threading

import pytest

from ml2core.api import MechanismDriver, PeriodicWorker
from tests.kit.conftest import broken_drivers

PLUGGED = []


@pytest.fixture(autouse=True)
def empty_backend():
    PLUGGED.clear()


def plugs_of(cloud):
    ports = [port for port in cloud.search("port") if port["binding:vif_type"] == "acme"]
    return sorted((port["id"], port["binding:host_id"]) for port in ports)


class Plugs(MechanismDriver):
    contract = {
        "read_backend": lambda _: sorted(PLUGGED),
        "expected_backend": lambda _, cloud: plugs_of(cloud),
    }
    connectivity = "l2"

    def bind_port(self, context):
        context.set_binding(context.segments_to_bind[0]["id"], "acme", {})

    def update_port_postcommit(self, context):
        self.delete_port_postcommit(context)
        if context.vif_type == "acme":
            PLUGGED.append((context.current["id"], context.host))

    def delete_port_postcommit(self, context):
        PLUGGED[:] = [plug for plug in PLUGGED if plug[0] != context.current["id"]]


class PlugsTwice(Plugs):
    breaks = "postcommit_bears_repeat", "update_port_postcommit changed the backend again"

    def update_port_postcommit(self, context):
        PLUGGED.append((context.current["id"], context.host))


class PlugsInPrecommit(Plugs):
    breaks = "precommit_bears_rollback", "delete_port_precommit changed the backend"

    def delete_port_precommit(self, context):
        self.delete_port_postcommit(context)


class CompletesFirst(Plugs):
    breaks = "blocks_completed", "called provisioning_complete, and only then changed the backend"

    def update_port_postcommit(self, context):
        self.core.provisioning_complete(context.plugin_context, context.current["id"], "port", "a")
        super().update_port_postcommit(context)


class ForgetsToUnplug(Plugs):
    breaks = "backend_cleaned_up", "update_port_postcommit left", "backend should not have ("
    contract = {"read_backend": Plugs.contract["read_backend"]}

    def update_port_postcommit(self, context):
        if context.vif_type == "acme":
            super().update_port_postcommit(context)


class PlugsWhileBinding(Plugs):
    breaks = "backend_cleaned_up", "bind_port left the backend wrong", "a binding that is dropped"

    def bind_port(self, context):
        super().bind_port(context)
        PLUGGED.append((context.current["id"], context.host))

    def update_port_postcommit(self, context):
        if "acme" in (context.vif_type, context.original_vif_type):
            Plugs.update_port_postcommit(Plugs(), context)

    def delete_port_postcommit(self, context):
        if context.vif_type == "acme":
            super().delete_port_postcommit(context)


class OmitsANetworksName(Plugs):
    """The kit first compares the backend after a port's hooks, which are not to blame."""

    breaks = "backend_matches_database", "create_network_postcommit or "
    contract = Plugs.contract | {
        "expected_backend": lambda _, cloud: sorted(
            plugs_of(cloud) + [(each["id"], each["name"]) for each in cloud.search("network")]
        )
    }

    def create_network_postcommit(self, context):
        self.delete_network_postcommit(context)
        PLUGGED.append((context.current["id"], ""))

    delete_network_postcommit = Plugs.delete_port_postcommit


class RemembersItsPorts(Plugs):
    breaks = "backend_matches_database", "left the backend wrong", "two servers in turn"

    def initialize(self):
        self.known = set()

    def update_port_postcommit(self, context):
        self.known.add(context.current["id"])
        super().update_port_postcommit(context)

    def delete_port_postcommit(self, context):
        if context.current["id"] in self.known:
            super().delete_port_postcommit(context)


class ForgetsInACrash(RemembersItsPorts):
    breaks = "backend_matches_database", "left the backend wrong", "seed 0"

    def get_workers(self):
        """With a worker it is not tried on two servers."""
        return [PeriodicWorker(lambda: None, 60)]

    contract = Plugs.contract | {"patience": 0.1}


class HasAFaultyReader(Plugs):
    breaks = "calls_end", "The examination raised ZeroDivisionError", __file__
    contract = {"read_backend": lambda _: 1 / 0}


class HasAWorker(Plugs):
    """Correct: a thread of its own plugs ports, and completes their blocks."""

    def initialize(self):
        self.work, self.thread = queue.Queue(), threading.Thread(target=self.run, daemon=True)
        self.start, self.wait = self.thread.start, self.thread.join

    def get_workers(self):
        return [self]

    def stop(self):
        self.work.put(None)

    def update_port_precommit(self, context):
        if context.vif_type == "acme" != context.original_vif_type:
            request, port_id = context.plugin_context, context.current["id"]
            self.core.add_provisioning_component(request, port_id, "port", "acme")

    def update_port_postcommit(self, context):
        self.work.put((Plugs.update_port_postcommit, context))

    def delete_port_postcommit(self, context):
        self.work.put((Plugs.delete_port_postcommit, context))

    def run(self):
        for hook, context in iter(self.work.get, None):
            hook(Plugs(), context)
            if context.vif_type == "acme" != context.original_vif_type:
                request, port_id = context.plugin_context, context.current["id"]
                self.core.provisioning_complete(request, port_id, "port", "acme")


@broken_drivers(globals())
def test_a_broken_driver_fails_its_rule(driver_class, expect_failure):
    expect_failure(driver_class)


def test_a_driver_that_works_in_the_background_passes(verdicts):
    found = verdicts(HasAWorker, patience=10)
    for rule in ("blocks_completed", "backend_cleaned_up", "backend_matches_database"):
        assert found[rule].result == "passed"
