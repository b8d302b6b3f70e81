"""Build a random cloud through the API: three routers in a row, and some oddities beside them."""

from ipaddress import ip_network

from ml2core.lab.layout import LabError

from ..harness import _member

#: Every machine answers on these.
PORTS = (22, 80, 443, 8000, 8001, 8002)
NEAR, FAR = ("203.0.113.1", "2001:db8:113::1"), ("192.0.2.77", "2001:db8:ffff::77")
_COLLECTIONS = (
    *("floatingips", "trunks", "fwaas/firewall_groups", "fwaas/firewall_policies"),
    *("fwaas/firewall_rules", "routers", "ports", "networks", "security-groups", "address-groups"),
)
_ANYWHERE = ("0.0.0.0/0", "::/0")


def prefixes(number):
    return f"10.0.{number}.0/24", f"fd00:{number}::/64"


def addresses(number, last):
    return f"10.0.{number}.{last}", f"fd00:{number}::{last}"


class Builder:
    """Networks 1 to 6 are on the three routers, which the networks 20 and 21 join.

    Network 7 has a disabled router, 8 has none, 9 is local, and 10 is another project's.
    """

    def __init__(self, cloud, dice, *, has_firewall):
        self.api, self.dice, self._has_firewall = cloud.api, dice, has_firewall
        before = {each["id"] for path in _COLLECTIONS for each in self._list(path)}
        cloud.cleanup.callback(self._remove_all_but, before)
        [self.public] = self.api.find("networks", name="public")
        #: Whether the outside routes to the subnets. Then no two of them may overlap.
        self.is_routed = dice.random() < 0.5
        self.networks, self.subnets, self.interfaces = {}, {}, []
        #: The ports that get a VM, with the further addresses that the VM sets up.
        self.vms, self.extra_addresses = [], {}
        self.floating, self.forwarded = [], []
        self._routers()
        self._groups()
        self._ports()
        self._floating_ips()
        self._firewalls()

    def create(self, path, project="red", **attributes):
        owner = {"project_id": project} if project else {}
        return self.api.request("POST", path, {_member(path): owner | attributes})

    def update(self, path, resource, **changes):
        return self.api.request("PUT", f"{path}/{resource['id']}", {_member(path): changes})

    def _chance(self, share):
        return self.dice.random() < share

    def _network(self, number, project="red", *, like=None, routes=(), gateway=True, **more):
        network = self.networks[number] = self.create(
            "networks", project, name=f"n{number}", **more
        )
        for version, cidr in enumerate(prefixes(like or number)[: 1 if like else 2]):
            self.subnets[number, version] = self.create(
                "subnets",
                project,
                network_id=network["id"],
                cidr=cidr,
                ip_version=(4, 6)[version],
                enable_dhcp=number == 1 and not version,
                gateway_ip=addresses(like or number, 1)[version] if gateway else None,
                host_routes=[
                    {
                        "destination": prefixes(to)[version],
                        "nexthop": addresses(number, via)[version],
                    }
                    for to, via in routes
                ],
            )

    def _attach(self, router, number, last=1):
        ips = [{"ip_address": each} for each in addresses(number, last)]
        port = self.create("ports", network_id=self.networks[number]["id"], fixed_ips=ips)
        self._add_interface(router, port_id=port["id"])
        self.interfaces.append(port)

    def _add_interface(self, router, **named):
        self.api.request("PUT", f"routers/{router['id']}/add_router_interface", named)

    def _router(self, name, project="red", *, snat=None, **more):
        info = {"network_id": self.public["id"], "enable_snat": snat}
        gateway = {} if snat is None else {"external_gateway_info": info}
        return self.create("routers", project, name=name, **gateway, **more)

    def _routers(self):
        dice = self.dice
        outer = dice.choice([(0,), (0,), (0, 1), (0, 1, 2)])
        self.routers = [
            self._router(f"r{n}", snat=self._chance(0.6) if n in outer else None) for n in range(3)
        ]
        #: The router of each network, and the one by which each router reaches the outside.
        self.home = dict(zip(range(1, 7), [0, 0, 1, 2, *dice.choices(range(3), k=2)], strict=True))
        self.exits = [min(n, outer[-1]) for n in range(3)]
        for number in (20, 21):
            self._network(number)
            self._attach(self.routers[number - 20], number, 1)
            self._attach(self.routers[number - 19], number, 2)
        # Network 4 has a second router, and a host route by it. Network 6 may lack its gateway.
        self._network(4, routes=[(dice.choice([1, 2]), 9)])
        self._network(6, routes=[(dice.choice([1, 3]), 1)], gateway=self._chance(0.5))
        for number in (1, 2, 3, 5):
            self._network(number)
        for number, home in self.home.items():
            self._attach(self.routers[home], number)
        self._attach(self.routers[0], 4, 9)
        # A second subnet on the network that has DHCP.
        second = {"network_id": self.networks[1]["id"], "ip_version": 4, "cidr": prefixes(11)[0]}
        self._add_interface(self.routers[0], subnet_id=self.create("subnets", **second)["id"])
        for n, router in enumerate(self.routers):
            self.update("routers", router, routes=list(self._routes(n, n in outer)))
        self._oddities()

    def _routes(self, n, has_gateway):
        left, right = addresses(19 + n, 1), addresses(20 + n, 2)
        for version in (0, 1):
            for number, home in self.home.items():
                if home != n and (n, number) != (0, 4) and self._chance(0.85):
                    is_left = (home < n) != (n == 1 and self._chance(0.15))
                    nexthop = (left if is_left else right)[version]
                    yield {"destination": prefixes(number)[version], "nexthop": nexthop}
            if not has_gateway and self._chance(0.8):
                yield {"destination": _ANYWHERE[version], "nexthop": left[version]}

    def _oddities(self):
        self._network(7)
        self.stopped_router = self._router("off", snat=True)
        self._attach(self.stopped_router, 7)
        self._network(8)
        self._network(9, **{"provider:network_type": "local"})
        self._network(10, "blue", like=10 if self.is_routed else 2)
        self.other_router = self._router("other", "blue", snat=True)
        self._add_interface(self.other_router, subnet_id=self.subnets[10, 0]["id"])

    def _prefix(self, version):
        number, last = self.dice.randint(1, 6), self.dice.randint(11, 13)
        wide = ("10.0.0.0/22", "fd00::/30"), ("203.0.113.0/24", "2001:db8::/32"), FAR, _ANYWHERE
        return self.dice.choice([prefixes(number), addresses(number, last), *wide])[version]

    def _groups(self):
        offices = [str(ip_network(self._prefix(v))) for v in (0, 0, 1, 1)]
        self._offices = self.create("address-groups", addresses=sorted(set(offices)))
        self.groups = [
            self.create("security-groups", name=f"g{n}", stateful=n < 5) for n in range(7)
        ]
        for n, group in enumerate(self.groups):
            for rule in group["security_group_rules"]:
                if n and self._chance(0.3):
                    self.api.request("DELETE", f"security-group-rules/{rule['id']}")
            rules = [self._rule(group) for _ in range(9)]
            if not n:
                rules = [{"direction": "ingress", "ethertype": each} for each in ("IPv4", "IPv6")]
            for rule in rules:
                try:
                    self.create("security-group-rules", security_group_id=group["id"], **rule)
                except LabError as error:
                    assert "already exists" in str(error)

    def _rule(self, group):
        dice, version = self.dice, int(self._chance(0.35))
        rule = {"direction": dice.choice(["ingress"] * 3 + ["egress"])}
        rule["ethertype"] = ("IPv4", "IPv6")[version]
        rule["protocol"] = dice.choice(
            [None, "tcp", "tcp", "6", "udp", "udp", "icmp", "icmp", "gre"]
        )
        spans = [(22, 22), (80, 443), (443, 443), (8000, 8001), (8001, 9000), (None, None)]
        spans += [] if group["stateful"] else [(32768, 60999), (1024, 65535), (32768, 45000)]
        if rule["protocol"] == "icmp":
            request, reply = ((8, 0), (128, 129))[version]
            spans = [(None, None), (request, None), (request, 0), (request, 1), (reply, None)]
        if rule["protocol"] not in (None, "gre"):
            rule["port_range_min"], rule["port_range_max"] = dice.choice(spans)
        remotes = [{}, {"remote_ip_prefix": self._prefix(version)}]
        remotes += [{"remote_group_id": dice.choice(self.groups)["id"]}]
        remotes += [{"remote_address_group_id": self._offices["id"]}]
        return rule | dice.choice(remotes)

    def _security(self):
        dice, ids = self.dice, [each["id"] for each in self.groups]
        choices = [[ids[0]], dice.sample(ids[1:5], 2), dice.sample(ids[5:], dice.randint(1, 2)), []]
        choices = [{"security_groups": each} for each in choices]
        return dice.choices([*choices, {"port_security_enabled": False}], [4, 6, 3, 1, 2])[0]

    def _port(self, number, last, project="red", *, ips=None, **more):
        port = self.create(
            "ports",
            project,
            name=f"vm{number}-{last}",
            network_id=self.networks[number]["id"],
            fixed_ips=[{"ip_address": each} for each in ips or addresses(number, last)],
            **(more or self._security()),
        )
        self.vms.append(port)
        return port

    def _ports(self):
        dice, everything = self.dice, {"security_groups": [self.groups[0]["id"]]}
        for number in self.home:
            self._port(number, 11, **(everything if self._chance(0.5) else {}))
            self._port(number, 12)
        self._port(1, 14, ips=addresses(11, 14)[:1])
        #: These may have floating IPs.
        self.ordinary = list(self.vms)
        self._port(7, 11, **everything)
        self._port(8, 11)
        self.local = [self._port(9, last, **everything) for last in (11, 12, 13)]
        twin = addresses(10 if self.is_routed else 2, 11)[:1]
        self.stranger = self._port(10, 11, "blue", ips=twin, port_security_enabled=False)
        # Each of these is spoilt once its VM runs.
        self.spoilt = [self._port(dice.randint(2, 4), last, **everything) for last in (31, 32)]
        self.unused = self._port(2, 33, **everything)
        self.vms.remove(self.unused)
        self.parent, self.subport = self._port(2, 41), self._port(dice.choice([3, 5]), 42)
        subport = {"port_id": self.subport["id"], "segmentation_type": "vlan", "segmentation_id": 7}
        self.create("trunks", port_id=self.parent["id"], sub_ports=[subport])
        for n, port in enumerate(dice.sample(self.ordinary[:12], 4)):
            number = int(port["name"][2])
            self.extra_addresses[port["id"]] = extra = addresses(number, 200 + n)
            pairs = [extra, [f"10.0.{number}.201/32", f"fd00:{number}::200/120"], [], []][n]
            if port["port_security_enabled"]:
                listed = [{"ip_address": each} for each in pairs]
                port.update(self.update("ports", port, allowed_address_pairs=listed))

    def _floating_ip(self, project="red", **attributes):
        floating = self.create(
            "floatingips", project, floating_network_id=self.public["id"], **attributes
        )
        self.floating.append(floating)
        return floating

    def _floating_ips(self):
        dice, on_first = self.dice, self.ordinary[:4]
        behind_gateway = [
            port
            for port in self.ordinary[4:]
            if self.routers[self.home[int(port["name"][2])]]["external_gateway_info"]
        ]
        dice.shuffle(on_first)
        chosen = [*on_first[:2], *dice.sample(behind_gateway, min(len(behind_gateway), 2))]
        for port in (*chosen, self.stranger, self.vms[len(self.ordinary)]):
            self._floating_ip(port["project_id"], port_id=port["id"])
        self._floating_ip()
        shared = self._floating_ip()
        for port, protocol, outer, inner in (
            (on_first[2], "tcp", "22", "443"),
            (on_first[3], "udp", "80", "80"),
            (on_first[3], "tcp", "8000:8001", "8001:8002"),
            (on_first[2], "udp", "8000:8002", "22"),
        ):
            self.create(
                f"floatingips/{shared['id']}/port_forwardings",
                None,
                protocol=protocol,
                internal_port_id=port["id"],
                internal_ip_address=port["fixed_ips"][0]["ip_address"],
                **{"external_port_range" if ":" in outer else "external_port": outer},
                **{"internal_port_range" if ":" in inner else "internal_port": inner},
            )
            self.forwarded.append(port)

    def _firewalls(self):
        for port in self.dice.sample(self.interfaces[:-1], 3) if self._has_firewall else ():
            policies = {
                f"{direction}_firewall_policy_id": self._policy()["id"]
                for direction in ("ingress", "egress")
                if self._chance(0.9)
            }
            is_up = self._chance(0.85)
            self.create(
                "fwaas/firewall_groups", ports=[port["id"]], admin_state_up=is_up, **policies
            )

    def _policy(self):
        rules = [self._firewall_rule() for _ in range(5)]
        rules += [{"action": "allow", "ip_version": each} for each in (4, 6) if self._chance(0.7)]
        ids = [self.create("fwaas/firewall_rules", **each)["id"] for each in rules]
        return self.create("fwaas/firewall_policies", firewall_rules=ids)

    def _firewall_rule(self):
        dice, version = self.dice, int(self._chance(0.3))
        rule = {"action": dice.choice(["allow", "deny", "reject"]), "enabled": self._chance(0.85)}
        rule |= {
            "ip_version": (4, 6)[version],
            "protocol": dice.choice([None, "tcp", "udp", "icmp"]),
        }
        for end, spans in (
            ("source", ["1024:65535", "45000:50000"]),
            ("destination", ["22", "80:443"]),
        ):
            if self._chance(0.35):
                rule[f"{end}_ip_address"] = self._prefix(version)
            if rule["protocol"] in ("tcp", "udp") and self._chance(0.35):
                rule[f"{end}_port"] = dice.choice(spans)
        return rule

    def _list(self, path):
        return self.api.find(path) if self._has_firewall or "fwaas" not in path else []

    def _remove_all_but(self, kept):
        """That includes what the commands of `ml2 explain` have made."""
        for path in _COLLECTIONS:
            for each in self._list(path):
                if each["id"] not in kept and each.get("device_owner") != "network:dhcp":
                    self._empty(path, each)
                    self.api.request("DELETE", f"{path}/{each['id']}")

    def _empty(self, path, resource):
        own = f"{path}/{resource['id']}"
        for each in resource.get("port_forwardings", ()):
            self.api.request("DELETE", f"{own}/port_forwardings/{each['id']}")
        if path == "fwaas/firewall_groups":
            self.update(path, resource, ports=[])
        if path == "trunks":
            self.update("ports", self.parent, **{"binding:host_id": ""})
        if path == "routers":
            self.update(path, resource, routes=[])
            owner = "network:router_interface"
            for port in self.api.find("ports", device_id=resource["id"], device_owner=owner):
                self.api.request("PUT", f"{own}/remove_router_interface", {"port_id": port["id"]})
