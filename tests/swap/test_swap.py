"""ml2core takes the place of Neutron's server, under Neutron's own agents."""

import hashlib
import hmac
import re
import sys

import pytest

from tests.processes import run

from .cloud import L2, L2POP, PROJECT, patiently
from .hosts import OUTSIDE, Vm, tap_of

pytestmark = [pytest.mark.swap, pytest.mark.timeout(2400)]
on_open_vswitch = pytest.mark.skipif(L2 != "openvswitch", reason="it is about Open vSwitch")
with_l2population = pytest.mark.skipif(not L2POP, reason="our agent needs l2population")

# It stands in for Nova's metadata service, and answers with the headers that it gets.
_NOVA = """
from http.server import BaseHTTPRequestHandler, HTTPServer
class Echo(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/plain")
        self.end_headers()
        self.wfile.write(bytes(self.headers))
HTTPServer(("127.0.0.1", 8775), Echo).serve_forever()
"""


def test_the_swap_loses_no_packet(stack):
    inside = stack.pinging(stack.near, stack.far.address)
    routed = stack.pinging(stack.outside, stack.floating_address)
    with inside, routed:
        stack.swap()
    print(f"Sent {inside.sent} pings between the hosts and {routed.sent} through the router")
    assert (inside.lost, routed.lost) == (0, 0)


def test_a_new_vm_gets_its_lease_and_its_name(stack):
    vm = stack.boot(stack.b, dns_name="new")
    patiently(lambda: vm.reaches(stack.near.address) and vm.reaches(OUTSIDE))
    query = f"network_id={stack.network['id']}&device_owner=network:dhcp"
    [server] = (each["fixed_ips"][0]["ip_address"] for each in stack.api.search("port", query))
    assert vm.address in vm.run(f"busybox nslookup -type=a new.example.org {server}")


def test_a_new_network_is_served_and_removed(stack):
    network, subnet = stack.new_network("10.1.0.0/24")
    interface, path = {"subnet_id": subnet["id"]}, f"routers/{stack.router['id']}"
    stack.api.call("PUT", f"{path}/add_router_interface", interface)
    vm = stack.boot(stack.b, network)
    patiently(lambda: vm.reaches(stack.near.address))
    stack.api.delete("port", vm.port)
    stack.api.call("PUT", f"{path}/remove_router_interface", interface)
    stack.api.delete("network", network)
    patiently(lambda: network["id"] not in stack.a.run("ip netns"))
    patiently(lambda: network["id"][:11] not in stack.b.run("ip link"))


def test_a_rule_closes_and_opens(stack):
    def is_open():
        return stack.near.reaches(stack.far.address)

    def close(rule):
        stack.api.call("DELETE", f"security-group-rules/{rule['id']}")
        patiently(lambda: not is_open() and not is_open())

    close(stack.icmp)
    rule = stack.new_rule(stack.group, protocol="icmp", remote_group_id=stack.group["id"])
    patiently(is_open)
    assert not stack.outside.reaches(stack.floating_address)
    close(rule)
    addresses = stack.create("address_group", "address-groups", addresses=[f"{OUTSIDE}/32"])
    stack.new_rule(stack.group, protocol="icmp", remote_address_group_id=addresses["id"])
    patiently(lambda: stack.outside.reaches(stack.floating_address))
    assert not is_open()
    more = {"addresses": ["10.0.0.0/8"]}
    stack.api.call("PUT", f"address-groups/{addresses['id']}/add_addresses", more)
    patiently(is_open)


def test_a_new_floating_ip_answers(stack):
    floating = stack.new_floating_ip(port_id=stack.near.port["id"])
    patiently(lambda: stack.outside.reaches(floating["floating_ip_address"]))
    stack.await_status("floatingip", floating)
    stack.api.delete("floatingip", floating)
    patiently(lambda: not stack.outside.reaches(floating["floating_ip_address"]))


def test_a_port_is_forwarded(stack):
    vm, floating = stack.near, stack.new_floating_ip()
    stack.new_rule(stack.group, protocol="tcp")
    inside = " ".join(vm.prefix[len(vm.host.prefix) :])
    vm.host.start("greeter", f"{inside} socat TCP-LISTEN:22,fork,reuseaddr 'SYSTEM:echo hello'")
    body = {"protocol": "tcp", "external_port": 2222, "internal_port": 22}
    body |= {"internal_port_id": vm.port["id"], "internal_ip_address": vm.address}
    path = f"floatingips/{floating['id']}/port_forwardings"
    forwarding = stack.api.call("POST", path, {"port_forwarding": body})
    greet = f"socat -u TCP:{floating['floating_ip_address']}:2222,connect-timeout=3 - | grep hello"
    patiently(lambda: stack.outside.succeeds(greet))
    stack.api.call("DELETE", f"{path}/{forwarding['id']}")
    patiently(lambda: not stack.outside.succeeds(greet))


def ask_for_metadata(stack, vm):
    """As the router's proxy would, through the agent's socket."""
    headers = f"X-Neutron-Router-ID: {stack.router['id']}", f"X-Forwarded-For: {vm.address}"
    socket = "--noproxy", "*", "--unix-socket", stack.a.folder / "metadata_proxy"
    retry = "--retry", "60", "--retry-delay", "2", "--retry-all-errors"
    return run("curl", "-fsS", *socket, *retry, *(f"-H{h}" for h in headers), "http://localhost/")


def test_the_metadata_agent_knows_a_vm(stack):
    (stack.a.folder / "nova.py").write_text(_NOVA)
    stack.a.start("nova", f"{sys.executable} {stack.a.folder}/nova.py")
    stack.api.update("port", stack.far.port, device_id="far")
    seen = ask_for_metadata(stack, stack.far)
    signature = hmac.new(b"secret", b"far", hashlib.sha256).hexdigest()
    assert all(each in seen for each in ("X-Instance-ID: far", PROJECT, signature))


@on_open_vswitch
def test_a_qos_policy_is_applied(stack):
    def marks():
        return re.findall(r"mod_nw_tos:(\d+)", stack.b.run("ovs-ofctl dump-flows br-int"))

    policy = stack.create("policy", "qos/policies", name="marked")
    path = f"qos/policies/{policy['id']}/dscp_marking_rules"
    rule = stack.api.call("POST", path, {"dscp_marking_rule": {"dscp_mark": 26}})
    stack.api.update("port", stack.far.port, qos_policy_id=policy["id"])
    patiently(lambda: set(marks()) == {str(26 << 2)})
    stack.api.call("PUT", f"{path}/{rule['id']}", {"dscp_marking_rule": {"dscp_mark": 8}})
    patiently(lambda: set(marks()) == {str(8 << 2)})
    stack.api.update("port", stack.far.port, qos_policy_id=None)
    patiently(lambda: not marks())


@on_open_vswitch
def test_a_trunk_carries_its_subports(stack):
    """A second bridge plays the VM's VLAN devices, which need a module of the kernel."""
    host, parent, first, second = stack.a, *(stack.new_port() for _ in range(3))
    subports = [
        {"port_id": port["id"], "segmentation_type": "vlan", "segmentation_id": tag}
        for tag, port in enumerate((first, second), 5)
    ]
    trunk = stack.create("trunk", port_id=parent["id"], sub_ports=subports[:1])
    on_host = {"binding:host_id": "a.example.org", "device_owner": "compute:test"}
    bridge = stack.api.update("port", parent, on_host)["binding:vif_details"]["bridge_name"]
    host.add_bridge("guest")
    host.run(f"ip link add {tap_of(parent)} up type veth peer name uplink; ip link set uplink up")
    host.run("ovs-vsctl add-port guest uplink")
    host.add_bridge(bridge)
    host.attach(parent, bridge)
    stack.await_status("port", first)
    stack.api.request("PUT", f"trunks/{trunk['id']}/add_subports", {"sub_ports": subports[1:]})
    stack.await_status("port", second)
    stack.await_status("trunk", trunk)
    vm = Vm(host, second)
    host.run(f"ovs-vsctl add-port guest {tap_of(second)} tag=6")
    assert vm.lease() == vm.address
    patiently(lambda: vm.reaches(stack.far.address))
    stack.api.request("PUT", f"trunks/{trunk['id']}/remove_subports", {"sub_ports": subports[1:]})
    patiently(lambda: not vm.reaches(stack.far.address))


def test_each_agent_survives_a_restart(stack):
    def starts():
        return {(each["id"], each["started_at"]) for each in stack.api.search("agent")}

    # Under Neutron's server too, its Open vSwitch agent can end a connection for good when it
    # restarts, if only a rule with a remote group or address group allows that connection.
    stack.new_rule(stack.group, protocol="icmp", remote_ip_prefix=f"{OUTSIDE}/32")
    before = starts()
    with stack.pinging(stack.outside, stack.floating_address) as ping:
        for host, name in stack.agents:
            host.restart(name)
        patiently(lambda: not before & starts())
        vm = stack.boot(stack.b)
        floating = stack.new_floating_ip(port_id=vm.port["id"])
        patiently(lambda: stack.outside.reaches(floating["floating_ip_address"]))
    print(f"While the agents restarted, {ping.lost} of {ping.sent} pings were lost")
    patiently(lambda: stack.near.reaches(stack.far.address))
    assert "X-Instance-ID: far" in ask_for_metadata(stack, stack.far)


def test_no_message_was_misunderstood(stack):
    errors = "NoSuchMethod|UnsupportedVersion|RemoteError|Exception during message handling"
    for host, name in stack.agents:
        assert not re.findall(f".*(?:{errors}).*", host.log(name))
    assert "Traceback" not in stack.api.log.read_text()


def test_a_server_with_an_empty_database_tears_nothing_down(stack):
    right, namespaces = stack.api, set(re.findall(r"q\S+", stack.a.run("ip netns")))
    right.kill()
    stack.api = wrong = stack.new_server("empty").start()
    try:
        patiently(lambda: len(wrong.search("agent")) == len(stack.agents))
        stack.a.restart("l3")
        stack.a.restart("dhcp")
        for call in ("get_router_ids", "get_active_networks_info"):
            patiently(lambda call=call: f"Refused {call}" in wrong.log.read_text())
        stack.await_heartbeats()
        assert set(re.findall(r"q\S+", stack.a.run("ip netns"))) == namespaces
        assert stack.outside.reaches(stack.floating_address)
        assert stack.far.lease() == stack.far.address
    finally:
        wrong.kill()
        stack.api = right.start()


@on_open_vswitch
@with_l2population
def test_a_host_changes_to_our_agent(stack):
    with stack.pinging(stack.near, stack.far.address) as ping:
        stack.b.stop("openvswitch")
        stack.hand_over(stack.b)
        ours = stack.boot(stack.b)
    print(f"The change of agent cut the host's VMs off for {ping.seconds_cut_off:.1f} s")
    patiently(lambda: stack.outside.reaches(stack.floating_address))
    check_side_by_side(stack, ours)


@on_open_vswitch
@with_l2population
def test_our_released_agent_works_beside_neutrons(stack, release):
    stack.b.stop("ml2-agent")
    stack.start_our_agent(stack.b, release / "bin/ml2")
    check_side_by_side(stack, stack.boot(stack.b))


def check_side_by_side(stack, ours):
    """Each kind's firewall learns of a group's members on the other's host."""
    peers = stack.create("security_group", "security-groups", name="peers")
    stack.new_rule(peers, remote_group_id=peers["id"])
    neutrons = stack.boot(stack.a, security_groups=[peers["id"]])
    assert not ours.reaches(neutrons.address)
    stack.api.update("port", ours.port, security_groups=[peers["id"]])
    patiently(lambda: ours.reaches(neutrons.address) and neutrons.reaches(ours.address))
    patiently(lambda: not stack.near.reaches(ours.address))
