"""Versioned types of the tests' own, and ways to wait for messages."""

import json

from oslo_versionedobjects import exception, fields

from ml2core.rpc.callbacks import JsonField, Resource
from ml2core.rpc.l2pop import FLOODING_ENTRY
from tests.processes import eventually

RULES = [{"type": "limit"}, {"type": "dscp"}, {"type": "minimum"}]


class Policy(Resource):
    """1.1 added DSCP rules, 1.2 minimum rules, and 1.10 the colour."""

    VERSION = "1.10"
    fields = {"name": fields.StringField(), "rules": JsonField(), "colour": fields.StringField()}

    def obj_make_compatible(self, primitive, target_version):
        minor = int(target_version.split(".")[1])
        if minor == 5:
            raise exception.IncompatibleObjectVersion(
                objname="Policy", objver=target_version, supported=self.VERSION
            )
        primitive.pop("colour", None)
        del primitive["rules"][minor + 1 :]


def old_policy_class(version):
    """The class as an agent of an earlier release has it."""
    old_fields = {name: Policy.fields[name] for name in ("name", "rules")}
    return type("Policy", (Resource,), {"VERSION": version, "fields": old_fields})


def policy(id="p", revision=1, name="gold"):
    return Policy(id=id, revision_number=revision, name=name, rules=list(RULES), colour="red")


class Calls(list):
    """A callback that keeps its arguments."""

    __hash__ = object.__hash__
    __eq__ = object.__eq__
    __ne__ = object.__ne__

    def __call__(self, *arguments):
        self.append(arguments)

    def wait_for(self, count):
        eventually(lambda: len(self) >= count)
        return list(self)

    def pushes(self, count):
        """As (type, ids, event)."""
        calls = self.wait_for(count)
        return [(kind, [one.id for one in found], event) for _, kind, found, event in calls]


def agent_state(host, **more):
    """An L2 agent's heartbeat. Host hN has the tunnel endpoint 198.51.100.N."""
    configurations = {"tunnel_types": ["vxlan"], "tunneling_ip": endpoint(host)}
    state = {"agent_type": "Open vSwitch agent", "host": host, "binary": "agent", "topic": "N/A"}
    return state | {"configurations": configurations} | more


def endpoint(host):
    return f"198.51.100.{host[1:]}"


def table_from_api(api):
    """The forwarding table, worked out from the ports and the agents that the API shows."""
    addresses = {a["host"]: a["configurations"].get("tunneling_ip") for a in api.search("agent")}
    tunnelled = {n["id"] for n in api.search("network", "provider:network_type=vxlan")}
    table = {}
    for port in api.search("port", "status=ACTIVE"):
        if port["network_id"] in tunnelled and (at := addresses.get(port["binding:host_id"])):
            entries = table.setdefault(port["network_id"], {}).setdefault(at, {FLOODING_ENTRY})
            entries.update((port["mac_address"], ip["ip_address"]) for ip in port["fixed_ips"])
    return table


class Line:
    """One agent's way to a bus. It notes what passes, and loses the updates that `drops` picks."""

    def __init__(self, bus):
        self._bus, self.drops = bus, lambda: False
        self.calls, self.received, self.topics = [], [], []
        #: Of the last call's arguments and answer.
        self.last_bytes = 0

    def __getattr__(self, name):
        return getattr(self._bus, name)

    def call(self, context, topic, method, arguments, **options):
        answer = self._bus.call(context, topic, method, arguments, **options)
        self.calls.append(method)
        self.last_bytes = len(json.dumps([arguments, answer]))
        return answer

    def listen(self, topic, *arguments, **options):
        self.topics.append(topic)
        return self._bus.listen(topic, *arguments, **options)

    def subscribe(self, topic, receive, on_return):
        def pass_on(arguments):
            if not self.drops():
                self.received.append(arguments)
                receive(arguments)

        return self._bus.subscribe(topic, pass_on, on_return)
