"""Where the database does not tell what becomes of a packet."""

from ipaddress import ip_address
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from ml2core.api import Dataplane, FirewallNotificationDriver, RequestContext, ServiceUnavailable
from tests.recorder import Recorder, bind_first_segment

from .test_command import address


def rewrite(scene, kind, resource, **changes):
    def work(write):
        write.amend(kind, write.lock_one(kind, resource["id"]) | changes)

    scene.cloud.core.store.write(RequestContext(), work)


def unknown(found, reason):
    return found.arrives is None and reason in found.reason and not found.stopped_by


def test_a_dead_agent_keeps_what_it_wired_and_misses_later_changes(scene):
    scene.agents["h2"].heartbeat()
    scene.agents["h2"].die()
    found = scene.ask("web", "db")
    assert found.arrives and "on h2 is dead" in found.notes[0] and "keeps working" in found.notes[0]
    scene.cloud.update("port", scene.db, security_groups=[])
    rewrite(scene, "port", scene.db, updated_at="2999-01-01T00:00:00Z")
    found = scene.ask("web", "db")
    assert unknown(found, "has changed since") and "As configured, it is stopped" in found.reason
    # An obstacle that a live agent enforces is certain all the same.
    scene.cloud.update("port", scene.web, admin_state_up=False)
    assert scene.ask("web", "db").stopped_by["kind"] == "port"


def test_a_dead_l3_agent_may_route_in_another_way(scene):
    scene.l3.heartbeat()
    scene.l3.die()
    assert scene.ask("web", "db").arrives
    rewrite(scene, "router", scene.router, updated_at="2999-01-01T00:00:00Z")
    assert unknown(scene.ask("web", "10.0.2.99"), "L3 agent on h1 is dead")


@pytest.mark.parametrize("dataplane", [None, Dataplane(), Dataplane(filters_ports=False)])
def test_a_third_partys_driver_is_believed_if_it_declares_its_dataplane(build, dataplane):
    acme = Recorder(bind_port=bind_first_segment)
    acme.dataplane = dataplane
    scene = build("[ml2]\nmechanism_drivers = openvswitch,acme", acme=acme)
    port = scene.vm("metal", scene.red, "rack", security_groups=[])
    scene.cloud.core.update_port_status(RequestContext(), port["id"], "ACTIVE")
    found = scene.ask("web", "metal")
    if dataplane:
        assert found.arrives is not dataplane.filters_ports
    else:
        assert unknown(found, "acme does not declare")
    assert scene.ask("web", "db").arrives


def test_calls_that_are_owed(build):
    acme = Recorder(bind_port=bind_first_segment)
    acme.dataplane = Dataplane()
    scene = build("[ml2]\nmechanism_drivers = openvswitch,acme", acme=acme)
    port = scene.vm("metal", scene.red, "rack")
    scene.cloud.core.update_port_status(RequestContext(), port["id"], "ACTIVE")
    acme.on["update_port_postcommit"] = ConnectionError("no answer")
    scene.cloud.update("port", scene.db, description="changed")
    found = scene.ask("web", "db")
    assert found.arrives and "acme has not yet received update_port_postcommit" in found.notes[0]
    scene.cloud.update("port", port, security_groups=[])
    assert unknown(scene.ask("web", "metal"), "acme has not yet received")


def test_a_third_partys_routers(build):
    acme = Recorder()
    acme.runs_routers = True
    scene = build("[ml2]\nmechanism_drivers = openvswitch,acme", acme=acme)
    assert unknown(scene.ask("web", "db"), "acme does not declare")


def test_a_driver_says_where_a_routers_gateway_is(build):
    acme, ranks = Recorder(), {}
    acme.runs_routers, acme.dataplane = True, Dataplane()
    acme.router_placement = SimpleNamespace(priorities=lambda: {scene.router["id"]: ranks})
    scene = build("[ml2]\nmechanism_drivers = openvswitch,acme", acme=acme)
    ends = ("web", "198.51.100.7")
    assert scene.ask("web", "db").arrives and "on no host" in scene.ask(*ends).stopped_by["text"]
    ranks[scene.cloud.search("agent", "host=h2")[0]["id"]] = 1
    assert scene.ask(*ends).arrives
    scene.agents["h2"].die()
    assert unknown(scene.ask(*ends), "all dead")
    acme.router_placement.priorities = Mock(side_effect=ServiceUnavailable("no answer"))
    assert unknown(scene.ask(*ends), "no answer")


def test_a_third_partys_firewall(build):
    scene = build("[fwaas]\nnotification_drivers = acme", acme=FirewallNotificationDriver())
    scene.guard()
    assert unknown(scene.ask("web", "db"), "another backend (acme)")


def test_a_firewall_counts_once_it_is_loaded(scene):
    group = scene.guard()
    assert unknown(scene.ask("web", "db"), "not loaded the latest rules")
    rewrite(scene, "firewall_group", group, _loaded={scene.interfaces[1]: True})
    assert scene.ask("web", "db").stopped_by["kind"] == "firewall"
    scene.l3.configurations["extensions"] = []
    scene.l3.heartbeat()
    assert "lacks that extension" in scene.ask("web", "198.51.100.7").stopped_by["text"]


def test_an_agent_that_enforces_no_groups(scene):
    scene.cloud.update("port", scene.db, security_groups=[])
    assert scene.ask("web", "db").arrives is False
    scene.agents["h2"].configurations["enable_security_group"] = False
    scene.agents["h2"].heartbeat()
    assert scene.ask("web", "db").arrives


def test_without_source_nat_the_outside_needs_a_route(scene):
    assert scene.ask("web", "198.51.100.7").arrives
    assert unknown(scene.ask("web", "203.0.113.50"), "free address")
    info = {"network_id": scene.public["id"], "enable_snat": False}
    scene.cloud.update("router", scene.router, external_gateway_info=info)
    assert unknown(scene.ask("web", "198.51.100.7"), "a route to 10.0.1.0/24 via 203.0.113.10")
    assert scene.ask("web", "198.51.100.7", outside_routes=True).arrives
    found = scene.ask("web", "198.51.100.7", outside_routes=False)
    assert found.arrives is False and "--enable-snat" in found.commands[0]


def test_a_provider_network_has_machines_without_ports(scene):
    provider = {"provider:network_type": "flat", "provider:physical_network": "physnet1"}
    network = scene.cloud.network(provider)
    pool = [{"start": "192.0.2.10", "end": "192.0.2.99"}]
    scene.cloud.subnet(network, "192.0.2.0/24", allocation_pools=pool)
    scene.vm("direct", network, port_security_enabled=False)
    assert scene.ask("direct", "192.0.2.200").arrives and scene.ask("192.0.2.200", "direct").arrives
    for ends in (("direct", "198.51.100.7"), ("198.51.100.7", "direct")):
        assert unknown(scene.ask(*ends), "router outside the cloud")
        assert scene.ask(*ends, outside_routes=True).arrives
        assert scene.ask(*ends, outside_routes=False).arrives is False


def test_what_vms_decide(scene):
    cloud, hops = scene.cloud, [address(scene.db), address(scene.vm("other", scene.blue))]
    routes = [{"destination": "192.0.2.0/24", "nexthop": each} for each in hops]
    cloud.update("router", scene.router, routes=routes[:1])
    assert unknown(scene.ask("web", "192.0.2.5"), "up to that VM")
    cloud.update("router", scene.router, routes=routes)
    assert unknown(scene.ask("web", "192.0.2.5"), "shares such packets")
    pair = {"ip_address": "10.0.2.200"}
    for port in cloud.search("port", "name=db&name=other"):
        cloud.update("port", port, allowed_address_pairs=[pair])
    assert unknown(scene.ask("web", "10.0.2.200"), "any of 2 ports")
    pair = {"ip_address": "10.0.1.200", "mac_address": "00:00:5e:00:01:01"}
    cloud.update("port", scene.web, allowed_address_pairs=[pair])
    assert unknown(scene.ask("web", "db", source_address=ip_address("10.0.1.200")), "MAC address")
    cloud.update(
        "port", scene.web, extra_dhcp_opts=[{"opt_name": "router", "opt_value": "10.0.1.9"}]
    )
    assert unknown(scene.ask("web", "db"), "DHCP option router")


def test_a_stateless_rule_for_some_source_ports(scene):
    group = scene.cloud.create("security_group", stateful=False)
    ports = {"protocol": "udp", "port_range_min": 40000, "port_range_max": 41000}
    scene.cloud.create(
        "security_group_rule", ports, security_group_id=group["id"], direction="ingress"
    )
    scene.cloud.update("port", scene.web, security_groups=[group["id"]])
    ends = ("web", "198.51.100.7", "udp", 53)
    assert unknown(scene.ask(*ends), "--source-port")
    assert scene.ask(*ends, source_port=40500).arrives
    assert scene.ask(*ends, source_port=50000).stopped_by["leg"] == "reply"


def test_a_vm_may_have_any_address_of_an_allowed_prefix(scene):
    scene.cloud.update("port", scene.db, allowed_address_pairs=[{"ip_address": "10.0.2.208/28"}])
    assert unknown(scene.ask("web", "10.0.2.210"), "the address pairs of port 'db'")
    assert scene.ask("web", "10.0.2.99").arrives is False


def test_a_backend_that_forwards_ports_at_the_sender_misses_those_behind_another_router(build):
    acme = Recorder()
    acme.runs_routers, acme.dataplane = True, Dataplane(forwards_ports_at_sender=True)
    scene = build("[ml2]\nmechanism_drivers = openvswitch,acme", acme=acme)
    cloud, far = scene.cloud, scene.network("far", "10.0.3.0/24")
    floating = cloud.create("floatingip", floating_network_id=scene.public["id"])
    forwarding = {"protocol": "tcp", "external_port": 80, "internal_port": 8080}
    forwarding |= {"internal_port_id": scene.db["id"], "internal_ip_address": address(scene.db)}
    path = f"floatingips/{floating['id']}/port_forwardings"
    cloud.call("POST", path, {"port_forwarding": forwarding})
    scene.router = cloud.create("router")
    scene.attach(far)
    path = f"routers/{scene.router['id']}/add_router_interface"
    cloud.request("PUT", path, {"port_id": cloud.port(scene.red)["id"]})
    routes = [{"destination": "0.0.0.0/0", "nexthop": "10.0.1.1"}]
    cloud.update("router", scene.router, routes=routes)
    scene.vm("client", far)
    found = scene.ask("client", floating["floating_ip_address"], "tcp", 80)
    assert found.stopped_by["kind"] == "nat" and f"{address(scene.db)} port 8080" in found.advice[0]


def test_a_dhcp_server_may_have_no_route(scene):
    scene.vm("dhcp", scene.red, device_owner="network:dhcp")
    assert scene.ask("web", "dhcp").arrives
    assert unknown(scene.ask("db", "dhcp"), "dnsmasq_dns_servers")
