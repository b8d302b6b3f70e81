"""A controller that checks references as a strict backend does, and random use of the API."""

import functools
import itertools
import threading

from ml2core.api import MechanismDriver
from ml2core.testing import RequestFailed

PATHS = {
    "qos_policy": "qos/policies",
    "subnetpool": "subnetpools",
    "network": "networks",
    "subnet": "subnets",
    "security_group": "security-groups",
    "security_group_rule": "security-group-rules",
    "router": "routers",
    "port": "ports",
    "floatingip": "floatingips",
    "rbac_policy": "rbac-policies",
}


def references(kind, item):
    """Spelt out from the API, and not taken from what the resources declare."""
    named = [
        ("qos_policy", item.get("qos_policy_id")),
        ("subnetpool", item.get("subnetpool_id")),
        ("network", item.get("network_id") or item.get("floating_network_id")),
        ("security_group", item.get("security_group_id")),
        ("security_group", item.get("remote_group_id")),
        ("router", item.get("router_id")),
        ("port", item.get("port_id")),
        (item.get("object_type"), item.get("object_id")),
        *(("security_group", each) for each in item.get("security_groups", ())),
        *(("subnet", ip["subnet_id"]) for ip in item.get("fixed_ips", ())),
    ]
    if kind == "port" and item["device_owner"].startswith("network:router"):
        named.append(("router", item["device_id"]))
    if gateway := item.get("external_gateway_info"):
        named.append(("network", gateway["network_id"]))
        named += [("subnet", ip["subnet_id"]) for ip in gateway["external_fixed_ips"]]
    return {each for each in named if each[1]}


class Backend:
    def __init__(self, kinds=tuple(PATHS)):
        self.kinds, self.items, self.faults = kinds, {}, []
        self.lock = threading.Lock()
        #: Called with the hook and the resource before each call. It raises to play an outage.
        self.trouble = lambda hook, item: None
        #: What it held at the end of each resync.
        self.ends = []

    def driver(self):
        made = MechanismDriver()
        for operation, kind in itertools.product(("create", "update", "delete"), self.kinds):
            hook = functools.partial(self._call, operation, kind)
            setattr(made, f"{operation}_{kind}_postcommit", hook)
        made.finish_resync_postcommit = lambda context: self.ends.append(self.view())
        return made

    def view(self):
        return {key: references(key[0], item) for key, item in self.items.items()}

    def wanted(self, cloud):
        return {
            (kind, item["id"]): references(kind, item)
            for kind in self.kinds
            for item in cloud.call("GET", PATHS[kind])
        }

    def _call(self, operation, kind, context):
        item = context.current
        key = kind, item["id"]
        self.trouble(f"{operation}_{kind}", item)
        with self.lock:
            if operation == "delete":
                gone = self.items.pop(key, None)
                wrong = [user for user, named in self.view().items() if key in named]
            else:
                gone = None
                wrong = [key] if operation == "update" and key not in self.items else []
                self.items[key] = item
                named = references(kind, item)
                wrong += [n for n in named if n[0] in self.kinds and n not in self.items]
            if {"port", "floatingip"} <= set(self.kinds) and (gone or kind == "floatingip"):
                wrong += self._stranded()
            if wrong:
                self.faults.append((operation, *key, wrong))

    def _stranded(self):
        """The floating IPs whose routers lack a gateway, or an interface where the port is."""
        ports = [item for (kind, _), item in self.items.items() if kind == "port"]
        ways = {(port["device_id"], port["network_id"]) for port in ports}
        return [
            ("stranded", item["id"])
            for (kind, _), item in self.items.items()
            if kind == "floatingip" and item["port_id"]
            for network_id in (item["floating_network_id"], item["port_details"]["network_id"])
            if (item["router_id"], network_id) not in ways
        ]


class Client:
    """Makes random requests. The server refuses many, which is of no matter."""

    def __init__(self, random, clouds, first_subnet=0):
        self._random, self._clouds = random, clouds
        self._cidrs = (f"10.{n // 256}.{n % 256}.0/24" for n in itertools.count(first_subnet))
        self._made = []

    def step(self):
        steps = [self.build, self.change, self.change, self.remove, self.tear_down]
        self._random.choice(steps if self._made else [self.build])()

    def build(self):
        """All that a reachable VM needs."""
        policy = self._create("qos_policy")
        outside = self._create("network", **{"router:external": True})
        pool = self._create("subnetpool", name="pool", prefixes=[next(self._cidrs)])
        self._create("subnet", network_id=outside, ip_version=4, cidr=next(self._cidrs))
        inside = self._create("network", qos_policy_id=policy)
        subnet = self._create(
            "subnet", network_id=inside, ip_version=4, subnetpool_id=pool, prefixlen=24
        )
        group = self._create("security_group")
        self._create(
            "rbac_policy",
            object_type="security_group",
            object_id=group,
            action="access_as_shared",
            target_tenant="other",
        )
        self._create(
            "security_group_rule",
            security_group_id=self._any("security_group"),
            remote_group_id=group,
            direction="ingress",
        )
        router = self._create("router", external_gateway_info={"network_id": outside})
        port = self._create("port", network_id=inside, security_groups=[group])
        self._send("PUT", f"routers/{router}/add_router_interface", {"subnet_id": subnet})
        self._made.append(("interface", (router, subnet)))
        self._create("floatingip", floating_network_id=outside, port_id=port)

    def change(self):
        policy = self._random.choice([None, self._any("qos_policy")])
        kind, body = self._random.choice(
            [
                ("port", {"security_groups": [self._any("security_group")]}),
                ("port", {"security_groups": [], "qos_policy_id": policy}),
                ("network", {"qos_policy_id": policy}),
                ("floatingip", {"port_id": None}),
                ("floatingip", {"port_id": self._any("port")}),
                ("router", {"external_gateway_info": None}),
                ("security_group", {"name": str(self._random.random())}),
            ]
        )
        self._send("PUT", f"{PATHS[kind]}/{self._any(kind)}", {kind: body})

    def remove(self):
        self._delete(*self._random.choice(self._made))

    def tear_down(self):
        for made in self._made[: -self._random.randint(2, 16) : -1]:
            self._delete(*made)

    def remove_all(self):
        for made in self._made[::-1]:
            self._delete(*made)

    def _any(self, kind):
        return self._random.choice([each for k, each in self._made if k == kind] or [None])

    def _create(self, kind, **body):
        wrapper = "policy" if kind == "qos_policy" else kind
        if made := self._send("POST", PATHS[kind], {wrapper: body}):
            self._made.append((kind, made["id"]))
            return made["id"]
        return None

    def _delete(self, kind, name):
        if kind == "interface":
            path = f"routers/{name[0]}/remove_router_interface"
            request = "PUT", path, {"subnet_id": name[1]}
        else:
            request = "DELETE", f"{PATHS[kind]}/{name}"
        if self._random.choice(self._clouds).request(*request).status != 409:
            self._made.remove((kind, name))

    def _send(self, *request):
        try:
            return self._random.choice(self._clouds).call(*request)
        except RequestFailed:
            return None
