"""A small cloud in which every kind of write has something to act on, and those writes."""

from ml2core.api import constants

#: Those that the release has too.
PLUGINS = "router,qos,firewall"
INI = f"""
[DEFAULT]
service_plugins = {PLUGINS}
[ml2]
mechanism_drivers = openvswitch,l2population,ordered
extension_drivers = port_security,qos
"""
PATHS = {
    "security_group": "security-groups",
    "security_group_rule": "security-group-rules",
    "rbac_policy": "rbac-policies",
    "policy": "qos/policies",
    "firewall_rule": "fwaas/firewall_rules",
    "firewall_policy": "fwaas/firewall_policies",
    "firewall_group": "fwaas/firewall_groups",
}


def path(kind):
    return PATHS.get(kind, f"{kind}s")


def post(who, kind, **body):
    return who, "POST", path(kind), {kind: body}


def put(who, kind, resource, **body):
    return who, "PUT", f"{path(kind)}/{resource}", {kind: body}


def delete(who, kind, resource):
    return who, "DELETE", f"{path(kind)}/{resource}", None


def act(who, kind, resource, action, **body):
    return who, "PUT", f"{path(kind)}/{resource}/{action}", body


def build(tenants):
    """Returns the writes by name, each as who sends it, the method, the path and the body."""

    def make(who, kind, **body):
        return getattr(tenants, who).call(*post(who, kind, **body)[1:])["id"]

    def on(network, cidr):
        return {"network_id": network, "cidr": cidr, "ip_version": 6 if ":" in cidr else 4}

    def with_subnet(who, cidr, **body):
        network = make(who, "network", **body)
        return network, make(who, "subnet", **on(network, cidr))

    def grant(kind, resource, target="blue", action="access_as_shared"):
        return {
            "object_type": kind,
            "object_id": resource,
            "target_tenant": target,
            "action": action,
        }

    def gateway(network):
        return {"external_gateway_info": network and {"network_id": network}}

    cloud, external = tenants.cloud, {"router:external": True}
    for host in ("h1", "h2"):
        cloud.heartbeat(host)
        cloud.heartbeat(host, constants.AGENT_TYPE_L3, extensions=["firewall"])
        cloud.heartbeat(host, constants.AGENT_TYPE_DHCP)
    public, public_subnet = with_subnet("admin", "203.0.113.0/24", **external)
    idle_public, idle_public_subnet = with_subnet("admin", "198.51.100.0/24", **external)
    blues_public, _ = with_subnet("admin", "192.0.2.0/24")
    outward = make(
        "admin", "rbac_policy", **grant("network", blues_public, action="access_as_external")
    )
    shared, _ = with_subnet("admin", "10.9.0.0/24", shared=True)
    front, front_subnet = with_subnet("red", "10.0.0.0/24")
    back, back_subnet = with_subnet("red", "10.1.0.0/24")
    spare, spare_subnet = with_subnet("red", "10.2.0.0/24")
    blues, blues_subnet = with_subnet("blue", "10.3.0.0/24")
    bare = make("red", "network")
    router = make("red", "router", **gateway(public))
    quiet = make("red", "router", **gateway(public))
    idle, blues_router = make("red", "router"), make("blue", "router")

    def join(who, router, subnet):
        request = act(who, "router", router, "add_router_interface", subnet_id=subnet)
        return getattr(tenants, who).request(*request[1:]).body["port_id"]

    front_door, back_door = join("red", router, front_subnet), join("red", quiet, back_subnet)
    join("blue", blues_router, blues_subnet)
    group, idle_group = make("red", "security_group"), make("red", "security_group")
    rule_of = {"direction": "ingress", "protocol": "tcp", "security_group_id": group}
    rule = make("red", "security_group_rule", **rule_of, remote_group_id=idle_group)
    policy, default_policy = (
        make("admin", "policy"),
        make("admin", "policy", project_id="red", is_default=True),
    )
    limits = f"qos/policies/{policy}/bandwidth_limit_rules"
    pool = make("red", "subnetpool", prefixes=["10.8.0.0/16"], default_prefixlen=24)
    grants = {
        "network": make("red", "rbac_policy", **grant("network", spare)),
        "group": make("red", "rbac_policy", **grant("security_group", idle_group)),
        "policy": make("admin", "rbac_policy", **grant("qos_policy", policy)),
        "pool": make("red", "rbac_policy", **grant("subnetpool", pool)),
        "external network": outward,
    }
    vm = make("red", "port", network_id=front, security_groups=[group])
    other_vm, back_vm = (
        make("red", "port", network_id=n, security_groups=[]) for n in (front, back)
    )
    blues_vm = make("blue", "port", network_id=blues)
    floating = make("red", "floatingip", floating_network_id=public, port_id=vm)
    free_floating = make("red", "floatingip", floating_network_id=public)
    wall_rule, idle_wall_rule = make("red", "firewall_rule"), make("red", "firewall_rule")
    wall_policy = make("red", "firewall_policy", firewall_rules=[wall_rule])
    idle_wall_policy = make("red", "firewall_policy")
    wall = make("red", "firewall_group", ports=[front_door], ingress_firewall_policy_id=wall_policy)
    (l3_agent,) = tenants.admin.call("GET", f"routers/{router}/l3-agents")
    (dhcp_agent,) = tenants.admin.call("GET", f"networks/{front}/dhcp-agents")
    (blues_default,) = tenants.blue.call("GET", "security-groups?name=default")
    (reds_default,) = tenants.red.call("GET", "security-groups?name=default")
    routes = [{"destination": "172.16.0.0/24", "nexthop": "10.1.0.9"}]
    from_pool = {"ip_version": 4, "subnetpool_id": pool}
    slaac = {"ipv6_ra_mode": "slaac", "ipv6_address_mode": "slaac"}
    host = {"binding:host_id": "h1"}
    newer_routing = _of_newer_routing(
        tenants, public, free_floating, quiet, (other_vm, back_vm), (default_policy, policy)
    )
    return {
        **{f"withdraw the {k}": delete("admin", "rbac_policy", i) for k, i in grants.items()},
        "share a network": post("red", "rbac_policy", **grant("network", front)),
        "retarget a grant": put("red", "rbac_policy", grants["group"], target_tenant="green"),
        "unshare a network": put("admin", "network", shared, shared=False),
        "make a network internal": put(
            "admin", "network", idle_public, **{"router:external": False}
        ),
        "create a network": post("red", "network"),
        "create a new project's network": post("admin", "network", project_id="green"),
        "change an mtu": put("red", "network", front, mtu=1300),
        "change the public mtu": put("admin", "network", public, mtu=1300),
        "give a network a policy": put("blue", "network", blues, qos_policy_id=policy),
        "delete a network": delete("red", "network", spare),
        "delete a bare network": delete("red", "network", bare),
        "delete an external network": delete("admin", "network", idle_public),
        "create a subnet": post("red", "subnet", **on(bare, "10.4.0.0/24")),
        "create a slaac subnet": post("red", "subnet", **on(front, "2001:db8:1::/64"), **slaac),
        "create a public subnet": post("admin", "subnet", **on(public, "2001:db8:2::/64")),
        "create an overlapping subnet": post("admin", "subnet", **on(idle_public, "10.1.0.0/24")),
        "draw on the pool": post("red", "subnet", network_id=bare, **from_pool),
        "draw on the shared pool": post(
            "blue", "subnet", network_id=make("blue", "network"), **from_pool
        ),
        "change name servers": put("red", "subnet", front_subnet, dns_nameservers=["192.0.2.53"]),
        "move a gateway address": put("red", "subnet", spare_subnet, gateway_ip=None),
        "rename the public subnet": put("admin", "subnet", public_subnet, name="new"),
        "delete a subnet": delete("red", "subnet", spare_subnet),
        "delete an external subnet": delete("admin", "subnet", idle_public_subnet),
        "grow the pool": put("red", "subnetpool", pool, prefixes=["10.8.0.0/15"]),
        "delete the pool": delete("red", "subnetpool", pool),
        "create a port": post("red", "port", network_id=spare),
        "create a bound port": post("admin", "port", network_id=front, project_id="red", **host),
        "create ports": (
            "red",
            "POST",
            "ports",
            {"ports": [{"network_id": n} for n in (back, front, spare)]},
        ),
        "use the granted network": post("blue", "port", network_id=spare),
        "use the shared network": post("blue", "port", network_id=shared),
        "use the granted group": post(
            "blue", "port", network_id=blues, security_groups=[idle_group]
        ),
        "use the granted policy": post("blue", "port", network_id=blues, qos_policy_id=policy),
        "join the granted group": put("blue", "port", blues_vm, security_groups=[idle_group]),
        "take the granted policy": put("blue", "port", blues_vm, qos_policy_id=policy),
        "join two groups": put("red", "port", other_vm, security_groups=[group, idle_group]),
        "bind a port": put("admin", "port", vm, **host),
        "readdress a port": put("red", "port", other_vm, fixed_ips=[{"ip_address": "10.0.0.99"}]),
        "disable an interface": put("red", "port", front_door, admin_state_up=False),
        "tag a port": act("red", "port", vm, "tags", tags=["a"]),
        "delete a port": delete("red", "port", other_vm),
        "delete the back port": delete("red", "port", back_vm),
        "delete a floating IP's port": delete("red", "port", vm),
        "create a group": post("red", "security_group"),
        "create a rule": post(
            "red", "security_group_rule", **rule_of, remote_group_id=reds_default["id"]
        ),
        "name the granted group": post(
            "blue",
            "security_group_rule",
            direction="ingress",
            remote_group_id=idle_group,
            security_group_id=blues_default["id"],
        ),
        "delete a rule": delete("red", "security_group_rule", rule),
        "delete a group": delete("red", "security_group", idle_group),
        "delete a default group": delete("admin", "security_group", reds_default["id"]),
        "limit a policy": ("admin", "POST", limits, {"bandwidth_limit_rule": {"max_kbps": 9}}),
        "delete a policy": delete("admin", "policy", policy),
        "delete the default policy": delete("admin", "policy", default_policy),
        "create a router": post("red", "router", **gateway(idle_public)),
        "set a gateway": put("red", "router", idle, **gateway(idle_public)),
        "set the granted gateway": put("blue", "router", blues_router, **gateway(blues_public)),
        "move a gateway": put("red", "router", quiet, **gateway(idle_public)),
        "remove a gateway": put("red", "router", quiet, **gateway(None)),
        "add a route": put("red", "router", quiet, routes=routes),
        "add an interface": act(
            "red", "router", idle, "add_router_interface", subnet_id=spare_subnet
        ),
        "add a second interface": act(
            "red", "router", router, "add_router_interface", subnet_id=spare_subnet
        ),
        "add the granted subnet": act(
            "blue", "router", blues_router, "add_router_interface", subnet_id=spare_subnet
        ),
        "adopt a port": act("red", "router", idle, "add_router_interface", port_id=back_vm),
        "remove an interface": act(
            "red", "router", quiet, "remove_router_interface", port_id=back_door
        ),
        "delete a router": delete("red", "router", idle),
        "unschedule a router": (
            "admin",
            "DELETE",
            f"agents/{l3_agent['id']}/l3-routers/{router}",
            None,
        ),
        "unschedule a network": (
            "admin",
            "DELETE",
            f"agents/{dhcp_agent['id']}/dhcp-networks/{front}",
            None,
        ),
        "delete an agent": delete("admin", "agent", l3_agent["id"]),
        "create a floating IP": post(
            "red", "floatingip", floating_network_id=public, port_id=other_vm
        ),
        "create a back floating IP": post(
            "red", "floatingip", floating_network_id=public, port_id=back_vm
        ),
        "create a free floating IP": post("red", "floatingip", floating_network_id=idle_public),
        "create a granted floating IP": post(
            "blue", "floatingip", floating_network_id=blues_public
        ),
        "associate": put("red", "floatingip", free_floating, port_id=other_vm),
        "reassociate": put("red", "floatingip", floating, port_id=back_vm),
        "delete a floating IP": delete("red", "floatingip", floating),
        "create a firewall group": post("red", "firewall_group", ports=[back_door]),
        "guard two routers": put("red", "firewall_group", wall, ports=[front_door, back_door]),
        "use a firewall policy": put(
            "red", "firewall_group", wall, egress_firewall_policy_id=idle_wall_policy
        ),
        "insert a firewall rule": act(
            "red", "firewall_policy", wall_policy, "insert_rule", firewall_rule_id=idle_wall_rule
        ),
        "change a firewall rule": put("red", "firewall_rule", wall_rule, action="allow"),
        "delete a firewall rule": delete("red", "firewall_rule", idle_wall_rule),
        "delete a firewall policy": delete("red", "firewall_policy", idle_wall_policy),
        "lower a quota": ("admin", "PUT", "quotas/red", {"quota": {"port": 5}}),
        **_of_newer_groups(tenants, group, idle_group, blues_default["id"]),
        **newer_routing,
        **_of_trunks_and_bindings(tenants, back, (other_vm, back_vm)),
    }


def _of_newer_groups(tenants, group, idle_group, blues_group):
    """The writes of address groups, stateless groups and default rules, which the release lacks."""
    made = tenants.red.request("POST", "address-groups", {"address_group": {}})
    if made.status == 404:
        return {}
    listed = made.body["address_group"]["id"]
    grant = {"object_type": "address_group", "object_id": listed, "action": "access_as_shared"}
    policy = tenants.red.call(*post("red", "rbac_policy", **grant, target_tenant="blue")[1:])
    rule, path = {"direction": "ingress", "remote_address_group_id": listed}, "address-groups"

    def default_rule(**body):
        return (
            "admin",
            "POST",
            "default-security-group-rules",
            {"default_security_group_rule": body},
        )

    return {
        "name an address group": post(
            "red", "security_group_rule", **rule, security_group_id=group
        ),
        "name the granted address group": post(
            "blue", "security_group_rule", **rule, security_group_id=blues_group
        ),
        "withdraw the address group": delete("red", "rbac_policy", policy["id"]),
        "add an address": ("red", "PUT", f"{path}/{listed}/add_addresses", {"addresses": ["::1"]}),
        "delete an address group": ("red", "DELETE", f"{path}/{listed}", None),
        "make a group stateless": put("red", "security_group", idle_group, stateful=False),
        "name an address group by default": default_rule(**rule),
        "name a group by default": default_rule(direction="ingress", remote_group_id=idle_group),
    }


def _of_newer_routing(tenants, public, free_floating, router, vms, policies):
    """Port forwardings, routers' QoS and auto-allocated topologies, which the release lacks."""
    admin, red = tenants.admin, tenants.red
    if admin.request("GET", "extensions/floating-ip-port-forwarding").status == 404:
        return {}
    front_vm, back_vm = (red.call("GET", f"ports/{each}") for each in vms)
    reds_policy, granted_policy = policies
    # Not red's, whose quota of ports the scene has filled.
    served = admin.port({"id": front_vm["network_id"]}, project_id="amber")
    forwarding, idle = (red.create("floatingip", floating_network_id=public)["id"] for _ in "ab")

    def forward(floating, port, number):
        body = {"protocol": "tcp", "external_port": number, "internal_port": number}
        body["internal_port_id"] = port["id"]
        body["internal_ip_address"] = port["fixed_ips"][0]["ip_address"]
        return "red", "POST", f"floatingips/{floating}/port_forwardings", {"port_forwarding": body}

    _, *first = forward(forwarding, served, 22)
    made = f"{first[1]}/{admin.call(*first)['id']}"
    admin.update("network", {"id": public}, is_default=True)
    pool = {"prefixes": ["10.20.0.0/16"], "default_prefixlen": 24}
    admin.create("subnetpool", **pool, is_default=True, shared=True)
    admin.call("GET", topology := "auto-allocated-topology/amber")
    return {
        "forward a port": forward(free_floating, front_vm, 80),
        "forward a back port": forward(idle, back_vm, 80),
        "forward a second port": forward(forwarding, front_vm, 80),
        "renumber a forwarding": ("red", "PUT", made, {"port_forwarding": {"external_port": 80}}),
        "move a forwarding": (
            "red",
            "PUT",
            made,
            {"port_forwarding": {"internal_port_id": front_vm["id"]}},
        ),
        "delete a forwarding": ("red", "DELETE", made, None),
        "delete a forwarded port": delete("admin", "port", served["id"]),
        "delete the free floating IP": delete("red", "floatingip", free_floating),
        "limit a floating IP": put("red", "floatingip", free_floating, qos_policy_id=reds_policy),
        "limit a granted floating IP": post(
            "blue", "floatingip", floating_network_id=public, qos_policy_id=granted_policy
        ),
        "limit a gateway": put(
            "red",
            "router",
            router,
            external_gateway_info={"network_id": public, "qos_policy_id": reds_policy},
        ),
        "limit the public network": put("admin", "network", public, qos_policy_id=granted_policy),
        "allocate a topology": ("blue", "GET", "auto-allocated-topology/blue", None),
        "allocate a new project's topology": ("admin", "GET", "auto-allocated-topology/teal", None),
        "delete a topology": ("admin", "DELETE", topology, None),
        "unset the default network": put("admin", "network", public, is_default=False),
    }


def _of_trunks_and_bindings(tenants, network, free_ports):
    """The release has neither."""
    if tenants.red.request("GET", "trunks").status == 404:
        return {}

    def tagged(port, tag):
        return [{"port_id": port, "segmentation_type": "vlan", "segmentation_id": tag}]

    def bind(host):
        return "service", "POST", bindings, {"binding": {"host": host}}

    # They are the admin's, so that the other writes find red's quota and groups as they expect.
    owned = {"network_id": network}
    parent, idle_parent, child = (tenants.admin.create("port", owned)["id"] for _ in range(3))
    trunk = tenants.admin.create("trunk", port_id=parent, sub_ports=tagged(child, 1))["id"]
    idle = tenants.admin.create("trunk", port_id=idle_parent)["id"]
    placed = {"binding:host_id": "h1", "device_owner": "compute:a"}
    tenants.admin.update("port", {"id": parent}, placed)
    bindings, (free, other) = f"ports/{parent}/bindings", free_ports
    tenants.cloud.heartbeat("h3")
    tenants.service.call(*bind("h2")[1:])
    return {
        "create a trunk": post("admin", "trunk", port_id=free, sub_ports=tagged(other, 1)),
        "add a subport": act("admin", "trunk", trunk, "add_subports", sub_ports=tagged(free, 2)),
        "add its twin": act("admin", "trunk", trunk, "add_subports", sub_ports=tagged(other, 2)),
        "add it elsewhere": act("admin", "trunk", idle, "add_subports", sub_ports=tagged(free, 2)),
        "remove a subport": act(
            "admin", "trunk", trunk, "remove_subports", sub_ports=tagged(child, 1)
        ),
        "place a parent": put("admin", "port", idle_parent, **placed),
        "delete a trunk": delete("admin", "trunk", idle),
        "create a binding": bind("h3"),
        "activate a binding": ("service", "PUT", f"{bindings}/h2/activate", None),
        "delete a binding": ("service", "DELETE", f"{bindings}/h2", None),
    }
