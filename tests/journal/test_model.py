"""Random requests, failures and crashes, against model switches."""

import contextlib
import functools

import pytest
from hypothesis import HealthCheck, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

from ml2core.testing.cloud import RequestFailed
from tests import all_tables
from tests.recorder import HOOKS, Recorder

from .model import KINDS, ModelSwitch, database_view
from .support import DOWN, Crash, catch_up, owed, slow

# Few VLANs and addresses, so that each is soon wanted again.
INI = """
[ml2]
tenant_network_types = vlan
[ml2_type_vlan]
network_vlan_ranges = physnet1:100:102
[journal]
deferred_drivers = late
retry_seconds = 600
lease_seconds = 600
"""
VLANS, ADDRESSES = 3, 5
DRIVERS = ("a", "keyed", "late")
REFUSALS = {"MechanismDriverError", "NoNetworkAvailable"}

picks, counts = st.integers(0, 5), st.integers(1, 3)
#: For each of a driver's next calls: what it raises, and whether the switch was changed first.
fates = st.lists(st.tuples(st.sampled_from([None, DOWN, DOWN, Crash()]), st.booleans()), max_size=4)
faults = st.dictionaries(st.sampled_from(DRIVERS), fates, max_size=2)


class Keyed(Recorder):
    def order_key(self, context):
        return context.current["id"][0] if context.current["id"][0] < "8" else None


class Machine(RuleBasedStateMachine):
    def __init__(self, cloud, drivers):
        super().__init__()
        self.cloud, self.fates, self.serial = cloud, {}, 0
        self.switches = {name: ModelSwitch(exclusive=name != "late") for name in drivers}
        for name, driver in drivers.items():
            hooks = [hook for hook in HOOKS if hook.endswith("postcommit")]
            driver.on = {hook: functools.partial(self.hear, name, hook) for hook in hooks}
        with cloud.core.transaction() as session:
            for table in reversed(all_tables.metadata.sorted_tables):
                session.execute(table.delete())

    def hear(self, name, hook, context):
        error, applied = self.fates[name].pop(0) if self.fates.get(name) else (None, True)
        if applied or not error:
            self.switches[name].apply(hook, context.current)
        if error:
            raise error.with_traceback(None)

    def name(self):
        self.serial += 1
        return f"{self.serial:04}"

    def choose(self, kind, pick):
        found = self.cloud.search(kind, "sort_key=name&sort_dir=asc")
        return [found[pick % len(found)]] if found else []

    @contextlib.contextmanager
    def suffering(self, faults):
        self.fates = {name: list(fates) for name, fates in faults.items()}
        try:
            yield
        except Crash:
            pass
        except RequestFailed as failure:
            status, kind = failure.reply.error
            assert status in (400, 409) or kind in REFUSALS, failure
        self.fates = {}

    def create(self, kind, count, **attributes):
        bodies = [{"name": self.name(), **attributes} for _ in range(count)]
        return self.cloud.call("POST", f"{kind}s", {f"{kind}s": bodies})

    @initialize()
    def begin_with_a_port(self):
        self.create_networks(1, {})
        self.create_subnet(0, 0, {})
        self.create_ports(0, 1, {})

    @rule(count=counts, faults=faults)
    def create_networks(self, count, faults):
        with self.suffering(faults):
            self.create("network", count)

    @rule(pick=picks, block=picks, faults=faults)
    def create_subnet(self, pick, block, faults):
        for network in self.choose("network", pick):
            with self.suffering(faults):
                self.cloud.subnet(network, f"10.0.{block}.0/29", name=self.name())

    @rule(pick=picks, count=counts, faults=faults)
    def create_ports(self, pick, count, faults):
        for network in self.choose("network", pick):
            with self.suffering(faults):
                self.create("port", count, network_id=network["id"])

    @rule(kind=st.sampled_from(KINDS), pick=picks, count=counts, faults=faults)
    def rename(self, kind, pick, count, faults):
        for resource in self.choose(kind, pick):
            with self.suffering(faults):
                for _ in range(count):
                    self.cloud.update(kind, resource, name=self.name())

    @rule(pick=picks, host=st.integers(2, 6), faults=faults)
    def change_address(self, pick, host, faults):
        for port in self.choose("port", pick):
            ips = [{"ip_address": ip["ip_address"][:-1] + str(host)} for ip in port["fixed_ips"]]
            with self.suffering(faults):
                self.cloud.update("port", port, fixed_ips=ips)

    @rule(kind=st.sampled_from([*KINDS, "port"]), pick=picks, faults=faults)
    def delete(self, kind, pick, faults):
        for resource in self.choose(kind, pick):
            with self.suffering(faults):
                self.cloud.delete(kind, resource)

    @rule(faults=faults)
    def sweep(self, faults):
        with self.suffering(faults):
            catch_up(self.cloud)

    def teardown(self):
        self.check_drained()
        for subnet in self.cloud.search("subnet"):
            held = len(self.cloud.search("port", f"fixed_ips=subnet_id={subnet['id']}"))
            on_subnet = {
                "network_id": subnet["network_id"],
                "fixed_ips": [{"subnet_id": subnet["id"]}],
            }
            self.check_room("port", ADDRESSES - held, on_subnet)
        self.check_room("network", VLANS - len(self.cloud.search("network")), {})

    def check_drained(self):
        self.sweep({})
        assert owed(self.cloud) == []
        wanted = database_view(self.cloud)
        for switch in self.switches.values():
            assert switch.view() == wanted

    def check_room(self, kind, free, attributes):
        """Exactly so many more fit: nothing has leaked, and nothing is handed out twice."""
        if free:
            self.create(kind, free, **attributes)
        assert self.cloud.request("POST", f"{kind}s", {kind: attributes}).status in (409, 503)


@pytest.mark.parametrize(
    ("number", "examples"), [(1, 5), pytest.param(2, 20, marks=slow)], ids=["short", "long"]
)
def test_once_drained_every_switch_equals_the_database(start, number, examples):
    drivers = {"a": Recorder(), "keyed": Keyed(), "late": Recorder()}
    cloud = start(INI, **drivers)
    run_state_machine_as_test(
        seed(number)(lambda: Machine(cloud, drivers)),
        settings=settings(
            max_examples=examples,
            stateful_step_count=25,
            deadline=None,
            database=None,
            suppress_health_check=list(HealthCheck),
        ),
    )
