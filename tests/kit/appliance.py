"""An appliance that does groups, routing, NAT and shaping, and a correct driver for each."""

import contextlib
from collections import defaultdict

from ml2core.api import MechanismDriver


class Appliance:
    def __init__(self):
        self.tables, self.is_up = defaultdict(dict), True

    def _table(self, name):
        if not self.is_up:
            raise ConnectionError("the appliance is down")
        return self.tables[name]

    def get(self, table, key, default=None):
        return self._table(table).get(key, default)

    def keys(self, table):
        return list(self._table(table))

    def put(self, table, key, value):
        self._table(table)[key] = value

    def drop(self, table, key):
        self._table(table).pop(key, None)

    def read(self):
        return {name: dict(rows) for name, rows in self.tables.items() if rows}

    @contextlib.contextmanager
    def outage(self):
        self.is_up = False
        yield
        self.is_up = True


BOX = Appliance()


class Programs(MechanismDriver):
    """A subclass has `expected(cloud)`, which gives the tables that it should have written."""

    #: The part of the tour that concerns it.
    part = "routing.play"

    def __init_subclass__(cls):
        cls.contract = {
            "read_backend": lambda _: BOX.read(),
            "expected_backend": lambda _, cloud: {
                k: v for k, v in cls.expected(cloud).items() if v
            },
            "outage": lambda _: BOX.outage(),
        }


def addresses(port):
    return sorted(each["ip_address"] for each in port["fixed_ips"])


class Acls(Programs):
    part = "tour._groups"
    FIELDS = (
        *("security_group_id", "direction", "ethertype", "protocol"),
        *("port_range_min", "port_range_max", "remote_ip_prefix", "remote_group_id"),
    )

    def entry(self, rule):
        return tuple(rule[name] for name in self.FIELDS)

    def create_security_group_rule_postcommit(self, context):
        BOX.put("acl", context.current["id"], self.entry(context.current))

    def delete_security_group_rule_postcommit(self, context):
        BOX.drop("acl", context.current["id"])

    def delete_security_group_postcommit(self, context):
        for rule in context.current["security_group_rules"]:
            BOX.drop("acl", rule["id"])

    @staticmethod
    def expected(cloud):
        rules = cloud.call("GET", "security-group-rules")
        return {"acl": {rule["id"]: Acls().entry(rule) for rule in rules}}


class Members(Programs):
    """Each group's addresses, for the rules that name it as their remote group."""

    part = "tour._groups"

    def rows(self, port):
        pairs = [pair["ip_address"] for pair in port["allowed_address_pairs"]]
        return {(group, port["id"]): addresses(port) + pairs for group in port["security_groups"]}

    def create_port_postcommit(self, context):
        for key, value in self.rows(context.current).items():
            BOX.put("member", key, value)

    def update_port_postcommit(self, context):
        for key in self.rows(context.original).keys() - self.rows(context.current).keys():
            BOX.drop("member", key)
        self.create_port_postcommit(context)

    def delete_port_postcommit(self, context):
        for key in self.rows(context.current):
            BOX.drop("member", key)

    @staticmethod
    def expected(cloud):
        ports = cloud.search("port")
        return {"member": {k: v for port in ports for k, v in Members().rows(port).items()}}


class Routers(Programs):
    runs_routers = True

    def entry(self, router):
        gateway = router["external_gateway_info"] or {}
        return {
            "up": router["admin_state_up"],
            "uplink": gateway.get("network_id"),
            "snat": gateway.get("enable_snat"),
            "outside": sorted(ip["ip_address"] for ip in gateway.get("external_fixed_ips", ())),
            "routes": sorted((r["destination"], r["nexthop"]) for r in router["routes"]),
        }

    def create_router_postcommit(self, context):
        BOX.put("router", context.current["id"], self.entry(context.current))

    def update_router_postcommit(self, context):
        BOX.put("router", context.current["id"], self.entry(context.current))

    def delete_router_postcommit(self, context):
        BOX.drop("router", context.current["id"])

    @staticmethod
    def expected(cloud):
        return {"router": {each["id"]: Routers().entry(each) for each in cloud.search("router")}}


class Interfaces(Programs):
    runs_routers = True
    OWNER = "network:router_interface"

    def create_port_postcommit(self, context):
        port = context.current
        if port["device_owner"] == self.OWNER:
            BOX.put("interface", port["id"], (port["device_id"], addresses(port)))
        else:
            BOX.drop("interface", port["id"])

    def update_port_postcommit(self, context):
        self.create_port_postcommit(context)

    def delete_port_postcommit(self, context):
        BOX.drop("interface", context.current["id"])

    @staticmethod
    def expected(cloud):
        ports = cloud.search("port", f"device_owner={Interfaces.OWNER}")
        return {"interface": {port["id"]: (port["device_id"], addresses(port)) for port in ports}}


class Nat(Programs):
    runs_routers = True

    def key(self, ip):
        return ip["router_id"], ip["floating_ip_address"], ip["fixed_ip_address"]

    def add(self, ip):
        if ip["port_id"]:
            BOX.put("nat", self.key(ip), ip["port_id"])

    def remove(self, ip):
        BOX.drop("nat", self.key(ip))

    def create_floatingip_postcommit(self, context):
        self.add(context.current)

    def update_floatingip_postcommit(self, context):
        self.remove(context.original)
        self.add(context.current)

    def delete_floatingip_postcommit(self, context):
        self.remove(context.current)

    @staticmethod
    def expected(cloud):
        ips = cloud.search("floatingip")
        return {"nat": {Nat().key(ip): ip["port_id"] for ip in ips if ip["port_id"]}}


class Shapers(Programs):
    """A profile for each policy."""

    part = "tour._policies"

    def profile(self, policy):
        keys = ("type", "direction", "max_kbps", "max_burst_kbps", "min_kbps", "dscp_mark")
        return {tuple(rule.get(key) for key in keys) for rule in policy["rules"]}

    def create_qos_policy_postcommit(self, context):
        BOX.put("profile", context.current["id"], self.profile(context.current))

    def update_qos_policy_postcommit(self, context):
        self.create_qos_policy_postcommit(context)

    def delete_qos_policy_postcommit(self, context):
        BOX.drop("profile", context.current["id"])

    @staticmethod
    def expected(cloud):
        policies = cloud.call("GET", "qos/policies")
        return {"profile": {policy["id"]: Shapers().profile(policy) for policy in policies}}


class ShapedPorts(Programs):
    """A port has its own policy, or else its network's."""

    part = "tour._policies"

    def order_key(self, context):
        return context.current.get("network_id") or context.current["id"]

    def shape(self, port):
        if policy := port["qos_policy_id"] or port["qos_network_policy_id"]:
            BOX.put("shaped", port["id"], policy)
        else:
            BOX.drop("shaped", port["id"])

    def ports_of(self, context):
        return self.core.get_ports(context.plugin_context, {"network_id": [context.current["id"]]})

    def create_port_postcommit(self, context):
        for port in self.core.get_ports(context.plugin_context, {"id": [context.current["id"]]}):
            self.shape(port)

    def update_port_postcommit(self, context):
        self.create_port_postcommit(context)

    def delete_port_postcommit(self, context):
        BOX.drop("shaped", context.current["id"])

    def update_network_postcommit(self, context):
        for port in self.ports_of(context):
            self.shape(port)

    @staticmethod
    def expected(cloud):
        ports = cloud.search("port")
        policies = {p["id"]: p["qos_policy_id"] or p["qos_network_policy_id"] for p in ports}
        return {"shaped": {port: policy for port, policy in policies.items() if policy}}
