"""A correct driver of the kind that vendors write, its switch, and its contract's methods."""

import contextlib
from collections import defaultdict

from ml2core.api import MechanismDriver, RequestContext

PORT_KEYS = (
    *("name", "binding:host_id", "mac_address", "admin_state_up", "fixed_ips", "device_id"),
    *("device_owner", "allowed_address_pairs", "extra_dhcp_opts", "port_security_enabled"),
    *("security_groups", "qos_policy_id", "binding:profile", "tags"),
)
NETWORK_KEYS = ("name", "mtu", "admin_state_up", "shared", "router:external", "qos_policy_id")
SUBNET_KEYS = ("cidr", "gateway_ip", "enable_dhcp", "dns_nameservers", "host_routes")


class Switch:
    """Tables of rows, and a trunk whose list of VLANs can only be read or written whole."""

    def __init__(self):
        self.reset()

    def reset(self):
        self.tables, self.trunk, self.is_down = defaultdict(dict), [], False

    def put(self, table, key, row):
        self.connect()
        self.tables[table][key] = row

    def get(self, table, key):
        self.connect()
        return self.tables[table].get(key)

    def remove(self, table, key):
        self.connect()
        self.tables[table].pop(key, None)

    def get_trunk(self):
        self.connect()
        return list(self.trunk)

    def set_trunk(self, vlans):
        self.connect()
        self.trunk = sorted(vlans)

    def connect(self):
        if self.is_down:
            raise ConnectionError("the switch is down")

    @contextlib.contextmanager
    def outage(self):
        self.is_down = True
        yield
        self.is_down = False

    def read(self):
        return {name: rows for name, rows in self.tables.items() if rows} | {"trunk": self.trunk}


SWITCH = Switch()


def row(resource, keys):
    return {key: resource[key] for key in keys}


def vlans_of(segments):
    vlans = [each for each in segments if each["network_type"] == "vlan"]
    return {(each["physical_network"], each["segmentation_id"]) for each in vlans}


def drivers_of(port):
    return list(port["binding:vif_details"].get("bound_drivers", {}).values())


def expected(cloud):
    switch = Switch()
    for network in cloud.search("network"):
        switch.put("networks", network["id"], row(network, NETWORK_KEYS))
        if vlans := vlans_of(cloud.core.get_network_segments(RequestContext(), network["id"])):
            switch.put("vlans", network["id"], vlans)
            switch.set_trunk({*switch.trunk, *vlans})
    for subnet in cloud.search("subnet"):
        switch.put("subnets", subnet["id"], row(subnet, SUBNET_KEYS))
    for port in cloud.search("port"):
        if drivers_of(port):
            switch.put("macs", port["id"], (port["mac_address"], port["binding:host_id"]))
        if "acme" in drivers_of(port):
            switch.put("ports", port["id"], row(port, PORT_KEYS))
            switch.put("uplinks", (port["binding:host_id"], port["network_id"]), True)
    return switch.read()


class Fabric(MechanismDriver):
    """It carries each VLAN, wires its own ports, and knows where every bound port's MAC is."""

    contract = {
        "read_backend": lambda _: SWITCH.read(),
        "expected_backend": lambda _, cloud: expected(cloud),
        "outage": lambda _: SWITCH.outage(),
    }
    connectivity = "l2"

    def order_key(self, context):
        return "the switch"

    def bind_port(self, context):
        if context.current["binding:vnic_type"] == "normal":
            for segment in context.segments_to_bind:
                if segment["network_type"] == "vlan":
                    return context.set_binding(segment["id"], "other", {})
        return context.decline("it binds normal ports on VLANs")

    def create_network_postcommit(self, context):
        self.put_network(context)

    def update_network_postcommit(self, context):
        self.put_network(context)

    def delete_network_postcommit(self, context):
        self.set_vlans(context.current["id"], set())
        SWITCH.remove("networks", context.current["id"])

    def create_subnet_postcommit(self, context):
        self.put_subnet(context.current)

    def update_subnet_postcommit(self, context):
        self.put_subnet(context.current)

    def delete_subnet_postcommit(self, context):
        SWITCH.remove("subnets", context.current["id"])

    def update_port_precommit(self, context):
        if self.is_newly_bound(context):
            request, port_id = context.plugin_context, context.current["id"]
            self.core.add_provisioning_component(request, port_id, "port", "acme")

    def update_port_postcommit(self, context):
        self.program(context)
        if self.is_newly_bound(context):
            self.complete(context)

    def delete_port_postcommit(self, context):
        self.forget_mac(context.current)
        if self.is_ours(context.current):
            self.unplug(context.current)

    def program(self, context):
        port = context.current
        if drivers_of(port):
            self.learn_mac(port)
        else:
            self.forget_mac(port)
        if self.is_ours(port):
            self.plug(port)
        elif self.is_ours(context.original):
            self.unplug(context.original)

    def complete(self, context):
        request, port_id = context.plugin_context, context.current["id"]
        self.core.provisioning_complete(request, port_id, "port", "acme")

    def is_ours(self, port):
        return "acme" in drivers_of(port)

    def is_newly_bound(self, context):
        return self.is_ours(context.current) and not self.is_ours(context.original)

    def put_network(self, context):
        SWITCH.put("networks", context.current["id"], row(context.current, NETWORK_KEYS))
        self.set_vlans(context.current["id"], vlans_of(context.network_segments))

    def set_vlans(self, network_id, vlans):
        old = SWITCH.get("vlans", network_id) or set()
        self.change_trunk(old, vlans)
        if vlans:
            SWITCH.put("vlans", network_id, vlans)
        else:
            SWITCH.remove("vlans", network_id)

    def change_trunk(self, old, new):
        SWITCH.set_trunk(set(SWITCH.get_trunk()) - old | new)

    def put_subnet(self, subnet):
        SWITCH.put("subnets", subnet["id"], row(subnet, SUBNET_KEYS))

    def learn_mac(self, port):
        SWITCH.put("macs", port["id"], (port["mac_address"], port["binding:host_id"]))

    def forget_mac(self, port):
        SWITCH.remove("macs", port["id"])

    def plug(self, port):
        SWITCH.put("ports", port["id"], row(port, PORT_KEYS))
        self.add_uplink(port)

    def unplug(self, port):
        SWITCH.remove("ports", port["id"])
        self.drop_uplink(port)

    def add_uplink(self, port):
        SWITCH.put("uplinks", uplink_of(port), True)

    def drop_uplink(self, port):
        if not self.users_of(port):
            SWITCH.remove("uplinks", uplink_of(port))

    def users_of(self, port):
        alike = {key: [port[key]] for key in ("binding:host_id", "network_id")}
        return [each for each in self.core.get_ports(RequestContext(), alike) if self.is_ours(each)]


def uplink_of(port):
    return port["binding:host_id"], port["network_id"]
