"""Stand-ins that call and listen as Neutron's agents do. tests/swap runs the real ones."""

from ml2core.db.tables import journal
from tests.processes import eventually

SETTINGS = """
[DEFAULT]
service_plugins = router,qos
dns_domain = example.org.
[ml2]
mechanism_drivers = openvswitch,linuxbridge
extension_drivers = port_security,qos,dns
"""
#: These have tables of their own, so they need the fixture `database_url`.
FURTHER_PLUGINS = "[DEFAULT]\nservice_plugins = router,qos,trunk,port_forwarding\n"
MISSING = "11111111-1111-1111-1111-111111111111"

_SAME = {"AddressGroup": "1.2", "QosPolicy": "1.10", "Trunk": "1.1", "SubPort": "1.0"}
_TYPES = ("Port", "Network", "Subnet", "SecurityGroup", "SecurityGroupRule")
RELEASES = {
    22: _SAME | dict(zip(_TYPES, ("1.7", "1.1", "1.1", "1.5", "1.2"), strict=True)),
    25: _SAME | dict(zip(_TYPES, ("1.10", "1.1", "1.2", "1.6", "1.3"), strict=True)),
    29: _SAME | dict(zip(_TYPES, ("1.11", "1.3", "1.2", "1.6", "1.3"), strict=True)),
}
AGENT_TYPES = {
    "openvswitch": "Open vSwitch agent",
    "linuxbridge": "Linux bridge agent",
    "sriov-nic": "NIC Switch agent",
    "macvtap": "Macvtap agent",
    "hyperv": "HyperV agent",
    "dhcp": "DHCP agent",
    "l3": "L3 agent",
    "metadata": "Metadata agent",
}
_DHCP_CASTS = [
    f"{kind}_{verb}_end"
    for kind in ("network", "subnet", "port")
    for verb in ("create", "update", "delete")
]


def plain(value):
    """A versioned object's fields, with its type and version under "@"."""
    if isinstance(value, list):
        return list(map(plain, value))
    if not isinstance(value, dict) or "versioned_object.data" not in value:
        return value
    label = f"{value['versioned_object.name']} {value['versioned_object.version']}"
    return {"@": label} | {key: plain(each) for key, each in value["versioned_object.data"].items()}


class Ear:
    """Keeps the casts of a topic, as (method, arguments)."""

    def __init__(self, cloud, topic, *methods, host=None, version="1.5"):
        self._cloud, self._topic, self._host, self._heard = cloud, topic, host, []
        handlers = [self._handler(name) for name in (*methods, "end")]
        cloud.core.bus.listen(topic, handlers, version=version, host=host).wait_ready(30)

    def take(self):
        """All that was sent since the last time."""
        self._cloud.drain()
        self._cloud.core.bus.cast(None, self._topic, "end", {}, host=self._host)
        eventually(lambda: ("end", {}) in self._heard)
        heard, self._heard = self._heard[:-1], []
        return heard

    def pushes(self):
        """As (event, object)."""
        casts = [arguments for _, arguments in self.take()]
        return [(c["event_type"], each) for c in casts for each in plain(c["resource_list"])]

    def _handler(self, name):
        def handle(context, **arguments):
            self._heard.append((name, arguments))

        handle.__name__ = name
        return handle


class Agent:
    def __init__(self, cloud, program, host="a", release=29, **configurations):
        self.cloud, self.host = cloud, host
        self.versions = RELEASES[release] | {"PortForwarding": "1.3"}
        self.state = {
            "agent_type": AGENT_TYPES[program],
            "binary": f"neutron-{program}-agent",
            "host": host,
            "topic": "N/A",
            "configurations": {"tunnel_types": ["vxlan"], **configurations},
        }

    def start(self, versions=True):
        is_l2 = self.state["agent_type"] not in ("DHCP agent", "L3 agent", "Metadata agent")
        first = {"resource_versions": self.versions} if versions and is_l2 else {}
        self.report(start_flag=True, **first)
        return self

    def report(self, topic="q-reports-plugin", **more):
        state = {"agent_state": self.state | more}
        return self.call("report_state", "1.2", topic, agent_state=state)

    def call(self, method, version="1.0", topic="q-plugin", /, **arguments):
        return self.cloud.core.bus.call(None, topic, method, arguments, version=version)

    def ask_l3(self, method, version="1.0", /, **arguments):
        return self.call(method, version, "q-l3-plugin", host=self.host, **arguments)

    def pull(self, name, resource_id):
        known = {"resource_type": name, "version": self.versions[name]}
        return plain(self.call("pull", "1.1", resource_id=resource_id, **known))

    def bulk_pull(self, name, **filters):
        known = {"resource_type": name, "version": self.versions[name]}
        return plain(self.call("bulk_pull", "1.1", filter_kwargs=filters, **known))

    def watch(self, name):
        return Ear(self.cloud, f"neutron-vo-{name}-{self.versions[name]}", "push", version="1.1")

    def watch_notifier(self, name, *methods):
        return Ear(self.cloud, f"q-agent-notifier-{name}", *methods, host=self.host)

    def watch_dhcp(self):
        methods = (*_DHCP_CASTS, "dhcp_changed")
        return Ear(self.cloud, "dhcp_agent", *methods, host=self.host, version="1.0")


def new_group(cloud, **body):
    return cloud.call("POST", "security-groups", {"security_group": {"name": "g", **body}})


def new_rule(cloud, group, **body):
    body = {"security_group_id": group["id"], "direction": "ingress", **body}
    return cloud.call("POST", "security-group-rules", {"security_group_rule": body})


def new_address_group(cloud, *addresses):
    return cloud.call("POST", "address-groups", {"address_group": {"addresses": addresses}})


def new_policy(cloud):
    """One with a rule of each type."""
    policy = cloud.call("POST", "qos/policies", {"policy": {"name": "p"}})
    for kind, body in (
        ("bandwidth_limit_rule", {"max_kbps": 1000}),
        ("dscp_marking_rule", {"dscp_mark": 26}),
        ("minimum_bandwidth_rule", {"min_kbps": 10}),
        ("minimum_packet_rate_rule", {"min_kpps": 10, "direction": "any"}),
    ):
        cloud.call("POST", f"qos/policies/{policy['id']}/{kind}s", {kind: body})
    return policy


def new_forwarding(cloud, floating, port, **body):
    address = port["fixed_ips"][0]["ip_address"]
    body |= {"protocol": "tcp", "internal_port_id": port["id"], "internal_ip_address": address}
    path = f"floatingips/{floating['id']}/port_forwardings"
    return cloud.call("POST", path, {"port_forwarding": body})


def tagged(port, tag):
    return {"port_id": port["id"], "segmentation_type": "vlan", "segmentation_id": tag}


def owed(cloud):
    """How many calls the journal has for Neutron's agents."""
    return len(
        cloud.core.store.select(journal.select().where(journal.c.driver == "neutron-agents"))
    )
