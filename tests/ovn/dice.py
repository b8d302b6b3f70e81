"""Requests of every kind, chosen at random. Many are refused."""

import contextlib

from ml2core.testing import RequestFailed
from tests.journal.support import VLAN_100

from .conftest import group, rule


def random_request(cloud, random):
    def some(path, query=""):
        found = cloud.call("GET", f"{path}?{query}")
        return random.choice(
            sorted(found, key=lambda each: each["description"] or "") or [{"id": ""}]
        )

    def put(path, key, query="", **changes):
        return cloud.call("PUT", f"{path}/{some(path, query)['id']}", {key: changes})

    def maybe(path, query=""):
        return random.choice([None, some(path, query)["id"]])

    def pairs():
        return [{"ip_address": f"10.0.0.{random.randint(3, 8)}"}][: random.randint(0, 1)]

    def interface(verb):
        path = f"routers/{some('routers')['id']}/{verb}_router_interface"
        return cloud.call("PUT", path, {"subnet_id": some("subnets", "enable_dhcp=true")["id"]})

    def subports(verb):
        one = {
            "port_id": some("ports", vm)["id"],
            "segmentation_type": "vlan",
            "segmentation_id": n,
        }
        return cloud.call(
            "PUT", f"trunks/{some('trunks')['id']}/{verb}_subports", {"sub_ports": [one]}
        )

    def forward():
        port = some("ports", vm)
        body = {"protocol": "udp", "external_port_range": f"{n}0:{n}1", "internal_port": n}
        body |= {"internal_port_id": port["id"], "internal_ip_address": f"10.0.0.{n + 2}"}
        path = f"floatingips/{some('floatingips')['id']}/port_forwardings"
        return cloud.call("POST", path, {"port_forwarding": body})

    def limit():
        path = f"qos/policies/{some('qos/policies')['id']}/bandwidth_limit_rules"
        rule_id = cloud.call("GET", path)[0]["id"]
        return cloud.call("PUT", f"{path}/{rule_id}", {"bandwidth_limit_rule": {"max_kbps": n}})

    def delete(path, query=""):
        return lambda: cloud.call("DELETE", f"{path}/{some(path, query)['id']}")

    n, vm, inside = (
        random.randint(1, 5),
        "device_owner=&device_owner=trunk:subport",
        "router:external=false",
    )
    outside = {"network_id": some("networks", "router:external=true")["id"]}
    named = {"description": str(random.random())}
    option = {"opt_name": "wpad", "opt_value": random.choice([None, "x"])}
    requests = [
        lambda: cloud.network(random.choice([{}, VLAN_100]), **named),
        lambda: cloud.subnet(some("networks", inside), f"10.{n}.0.0/24", **named),
        *[lambda: cloud.port(some("networks", inside), allowed_address_pairs=pairs(), **named)] * 4,
        lambda: cloud.create("router", external_gateway_info=outside, **named),
        lambda: cloud.create("floatingip", floating_network_id=outside["network_id"], **named),
        lambda: cloud.create("trunk", port_id=some("ports", vm)["id"], **named),
        lambda: group(cloud, **named),
        lambda: rule(cloud, some("security-groups"), remote_group_id=maybe("security-groups")),
        lambda: put("networks", "network", mtu=1300 + n, qos_policy_id=maybe("qos/policies")),
        lambda: put("subnets", "subnet", enable_dhcp=n > 2, dns_nameservers=[f"10.9.9.{n}"]),
        lambda: put("ports", "port", vm, security_groups=[some("security-groups")["id"]]),
        lambda: put("ports", "port", vm, fixed_ips=[{"ip_address": f"10.0.0.{n + 2}"}]),
        lambda: put("ports", "port", vm, allowed_address_pairs=pairs(), dns_name="x" * (n - 1)),
        lambda: put("ports", "port", vm, extra_dhcp_opts=[option], admin_state_up=n > 1),
        lambda: put("ports", "port", vm, **{"binding:host_id": random.choice(["", "h1"])}),
        lambda: put("ports", "port", vm, qos_policy_id=maybe("qos/policies")),
        lambda: put("ports", "port", vm, port_security_enabled=n > 2, security_groups=[]),
        lambda: put("routers", "router", external_gateway_info=random.choice([{}, outside])),
        lambda: put("security-groups", "security_group", stateful=n > 2),
        *[lambda: put("floatingips", "floatingip", port_id=maybe("ports", vm))] * 3,
        lambda: put("floatingips", "floatingip", qos_policy_id=maybe("qos/policies")),
        *(lambda v=verb: interface(v) for verb in ("add", "add", "remove")),
        *(lambda v=verb: subports(v) for verb in ("add", "remove")),
        forward,
        limit,
        *(delete("ports", vm), delete("networks", inside), delete("subnets", "enable_dhcp=true")),
        *map(
            delete, ("routers", "floatingips", "trunks", "security-groups", "security-group-rules")
        ),
    ]
    with contextlib.suppress(RequestFailed):
        random.choice(requests)()
