"""Who may forward a floating IP's ports, and give it a QoS policy."""

from tests.services.routing import Site

INI = "[DEFAULT]\nservice_plugins = qos,router,port_forwarding\n[ml2]\nextension_drivers = qos\n"


def test_a_member_uses_only_its_own_floating_ips_ports_and_policies(start_tenants, database):
    database.wipe()
    tenants = start_tenants(INI)
    admin, red, blue = tenants.admin, tenants.red, tenants.blue
    site = Site(admin)
    admin.update("network", site.private, shared=True)
    site.router()
    outside = {"floating_network_id": site.public["id"]}
    floating = red.create("floatingip", **outside)
    path = f"floatingips/{floating['id']}/port_forwardings"

    def forward(user, port):
        body = {"protocol": "tcp", "external_port": 1, "internal_port": 1}
        body["internal_port_id"] = port["id"]
        body["internal_ip_address"] = port["fixed_ips"][0]["ip_address"]
        return user.request("POST", path, {"port_forwarding": body})

    reds, blues, reader = (
        red.port(site.private),
        blue.port(site.private),
        tenants.user("red", "reader"),
    )
    tries = (red, blues), (blue, blues), (reader, reds), (red, reds)
    assert [forward(*each).status for each in tries] == [404, 404, 403, 201]
    (made,) = reader.call("GET", path)
    assert "floatingip_id" not in made
    assert [user.request("DELETE", f"{path}/{made['id']}").status for user in (blue, reader)] == [
        404,
        403,
    ]
    moved = {"port_forwarding": {"internal_port_id": blues["id"]}}
    assert red.request("PUT", f"{path}/{made['id']}", moved).status == 404

    def uses(policy_id):
        info = {"network_id": site.public["id"], "qos_policy_id": policy_id}
        return [
            red.request("POST", f"{kind}s", {kind: body}).status
            for kind, body in (
                ("floatingip", outside | {"qos_policy_id": policy_id}),
                ("router", {"external_gateway_info": info}),
            )
        ]

    policy = (
        f"qos/policies/{(policy_id := admin.call('POST', 'qos/policies', {'policy': {}})['id'])}"
    )
    assert uses(policy_id) == [404, 404]
    admin.call("PUT", policy, {"policy": {"shared": True}})
    assert uses(policy_id) == [201, 201]
    assert admin.request("PUT", policy, {"policy": {"shared": False}}).status == 409
