"""A real Nova, which waits for our events, boots, changes and moves its servers."""

import base64
import json
import socket

import pytest

from .users import until

pytestmark = [pytest.mark.nova, pytest.mark.timeout(1800)]

LIVE = {"host": None, "block_migration": "auto"}


def address(port):
    return port["fixed_ips"][0]["ip_address"]


def test_boot_on_a_network_and_delete(vm, member, network):
    (port,) = vm.ports()
    assert (port["status"], port["dns_name"]) == ("ACTIVE", "vm")
    assert vm.addresses() == {address(port)}
    vm.delete()
    assert member.search("port", f"network_id={network['id']}") == []


def test_a_port_outlives_its_server(boot, admin, member, network):
    port = member.port(network)
    vm = boot([{"port": port["id"]}])
    assert vm.connected_port()["id"] == port["id"]
    vm.delete()
    left = admin.show("port", port)
    assert (left["device_id"], left["binding:host_id"], left["status"]) == ("", "", "DOWN")


def test_a_fixed_address_and_security_groups(boot, member, network):
    web, ssh = (member.create("security_group", name=name)["id"] for name in ("web", "ssh"))
    vm = boot(
        [{"uuid": network["id"], "fixed_ip": "192.0.2.77"}], security_groups=[{"name": "web"}]
    )
    assert vm.ports()[0]["security_groups"] == [web]
    member.nova("POST", f"{vm.path}/action", {"addSecurityGroup": {"name": "ssh"}})
    assert {each["name"] for each in vm.show()["security_groups"]} == {"web", "ssh"}
    member.nova("POST", f"{vm.path}/action", {"removeSecurityGroup": {"name": "web"}})
    assert vm.ports()[0]["security_groups"] == [ssh]
    for text, found in (("192.0.2.77", [vm.id]), ("192.0.2.78", [])):
        assert [each["id"] for each in member.nova("GET", f"servers?ip={text}")["servers"]] == found


def test_a_group_that_another_project_shares(boot, admin, member, network):
    group = admin.create("security_group", name="shared")
    sharing = {"object_type": "security_group", "object_id": group["id"]}
    sharing |= {"action": "access_as_shared", "target_tenant": member.project_id}
    admin.call("POST", "rbac-policies", {"rbac_policy": sharing})
    vm = boot([{"uuid": network["id"]}], security_groups=[{"name": group["id"]}])
    assert vm.ports()[0]["security_groups"] == [group["id"]]


def test_attach_and_detach(vm, member, network):
    before = vm.addresses()
    wanted = {"interfaceAttachment": {"net_id": network["id"]}}
    attached = member.nova("POST", f"{vm.path}/os-interface", wanted)["interfaceAttachment"]
    until(lambda: [port["status"] for port in vm.ports()], ["ACTIVE", "ACTIVE"])
    until(vm.addresses, before | {address(attached)})
    member.nova("DELETE", f"{vm.path}/os-interface/{attached['port_id']}")
    until(lambda: len(vm.ports()), 1)
    until(vm.addresses, before)


def test_nova_follows_a_port_s_addresses_and_its_delete(vm, admin, member, network, external):
    (port,) = vm.ports()
    member.update("port", port, fixed_ips=[{"ip_address": "192.0.2.99"}])
    until(vm.addresses, {"192.0.2.99"})

    router = member.create("router", external_gateway_info={"network_id": external["id"]})
    interface = {"subnet_id": network["subnets"][0]}
    member.call("PUT", f"routers/{router['id']}/add_router_interface", interface)
    floating = member.create("floatingip", floating_network_id=external["id"], port_id=port["id"])
    until(vm.addresses, {"192.0.2.99", floating["floating_ip_address"]})
    member.delete("floatingip", floating)
    until(vm.addresses, {"192.0.2.99"})

    assert member.request("DELETE", f"ports/{port['id']}").status == 403
    admin.delete("port", port)
    until(vm.addresses, set())


def test_networks_auto_takes_the_project_s_one_network(boot, admin):
    owner = admin.new_member()
    owner.subnet(network := owner.network())
    assert boot("auto", owner=owner).connected_port()["network_id"] == network["id"]


def test_networks_auto_makes_a_network_once_the_cloud_is_ready(boot, admin, external):
    owner = admin.new_member()
    assert owner.ask_for_server("auto").status_code == 400
    pool = {"prefixes": ["198.51.100.0/24"], "default_prefixlen": 26}
    admin.create("subnetpool", pool, name="default", shared=True, is_default=True)
    port = boot("auto", owner=owner).connected_port()
    assert address(port).startswith("198.51.100.")
    (router,) = owner.search("router")
    assert router["external_gateway_info"]["network_id"] == external["id"]


def test_a_port_with_no_address_boots_only_if_that_was_meant(boot, member, network):
    assert member.ask_for_server([{"port": member.port(member.network())["id"]}]).status_code == 400
    vm = boot([{"port": member.port(network, fixed_ips=[])["id"]}])
    assert vm.connected_port()["fixed_ips"] == []


def test_cold_migration_reverted_and_confirmed(vm):
    source = vm.host()
    vm.act("migrate", then="VERIFY_RESIZE")
    assert vm.connected_port()["binding:host_id"] != source
    vm.act("revertResize")
    assert vm.connected_port()["binding:host_id"] == source
    vm.act("migrate", then="VERIFY_RESIZE")
    vm.act("confirmResize")
    assert vm.connected_port()["binding:host_id"] != source


def test_live_migration_there_and_back(vm):
    for _ in range(2):
        source = vm.host()
        vm.act("os-migrateLive", LIVE)
        port = vm.connected_port()
        assert port["binding:host_id"] != source and "migrating_to" not in port["binding:profile"]


def test_shelve_and_unshelve(vm):
    vm.act("shelve", then="SHELVED_OFFLOADED")
    assert [(p["binding:host_id"], p["status"]) for p in vm.ports()] == [("", "DOWN")]
    vm.act("unshelve")
    assert vm.addresses() == {address(vm.connected_port())}


def test_hard_reboot_and_rebuild(vm, stack):
    (port,) = vm.ports()
    vm.act("reboot", {"type": "HARD"})
    assert vm.connected_port()["id"] == port["id"]
    vm.act("rebuild", {"imageRef": stack.values["NOVA_IMAGE_ID"]})
    assert vm.connected_port()["id"] == port["id"]


def test_a_crash_between_active_and_its_event_lets_the_boot_finish(boot, network, network_server):
    def restart(settings):
        network_server.kill()
        network_server.ini.write_text(settings)
        network_server.start()

    settings = network_server.ini.read_text()
    # Until the crash, events go to a socket that never answers.
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}/v2.1"
        try:
            restart(f"{settings}[nova]\nendpoint_override = {url}\n")
            vm = boot([{"uuid": network["id"]}], wait=False)
            until(lambda: [port["status"] for port in vm.ports()], ["ACTIVE"])
            assert vm.show()["status"] == "BUILD"
        finally:
            restart(settings)
    vm.settle()


def test_the_metadata_agent_s_signature_opens_a_guest_s_own_data(boot, network, metadata_agent):
    texts = [b"first", b"second"]
    vms = [boot([{"uuid": network["id"]}], user_data=base64.b64encode(t).decode()) for t in texts]
    for vm, text in zip(vms, texts, strict=True):
        guest = network, address(vm.ports()[0])
        assert metadata_agent.ask(*guest, "/openstack/latest/user_data") == (200, text)
        _, described = metadata_agent.ask(*guest, "/openstack/latest/meta_data.json")
        assert json.loads(described)["uuid"] == vm.id
    assert metadata_agent.ask(network, "192.0.2.254", "/openstack/latest/user_data")[0] == 404


class TestMinimumBandwidth:
    """Each host has 1,000,000 kbit/s."""

    @pytest.fixture
    def policy(self, admin):
        def policy(kbps):
            made = admin.call("POST", "qos/policies", {"policy": {"shared": True}})["id"]
            rule = {"minimum_bandwidth_rule": {"min_kbps": kbps}}
            admin.call("POST", f"qos/policies/{made}/minimum_bandwidth_rules", rule)
            return made

        return policy

    @pytest.fixture
    def network(self, admin, member, policy):
        vlan = {"provider:network_type": "vlan", "provider:physical_network": "physnet1"}
        network = admin.network(vlan, project_id=member.project_id, qos_policy_id=policy(1000))
        member.subnet(network)
        return network

    @pytest.fixture
    def vm(self, boot, member, network):
        return boot([{"port": member.port(network)["id"]}])

    @staticmethod
    def claimed(vm, admin):
        """The kbit/s on which the port and Placement agree, on the server's own host."""
        port = vm.connected_port()
        (group,) = port["resource_request"]["request_groups"]
        provider = port["binding:profile"]["allocation"][group["id"]]
        assert admin.placement(f"resource_providers/{provider}")["name"].startswith(vm.host())
        (kbps,) = group["resources"].values()
        assert vm.bandwidth() == {provider: kbps}
        return kbps

    def test_boot_and_cold_migration(self, vm, admin):
        source = vm.host()
        assert self.claimed(vm, admin) == 1000
        vm.act("migrate", then="VERIFY_RESIZE")
        vm.act("confirmResize")
        assert vm.host() != source and self.claimed(vm, admin) == 1000

    def test_a_higher_policy_and_live_migration(self, vm, admin, member, policy):
        (port,), source = vm.ports(), vm.host()
        too_much = {"port": {"qos_policy_id": policy(1_000_001)}}
        assert member.request("PUT", f"ports/{port['id']}", too_much).status == 409
        assert self.claimed(vm, admin) == 1000
        member.update("port", port, qos_policy_id=policy(5000))
        assert vm.ports()[0]["status"] == "ACTIVE" and self.claimed(vm, admin) == 5000
        vm.act("os-migrateLive", LIVE)
        assert vm.host() != source and self.claimed(vm, admin) == 5000

    @pytest.mark.parametrize("kind", ["port", "network"])
    def test_a_lower_policy_and_detach(self, vm, admin, member, network, policy, kind):
        (port,) = vm.ports()
        member.update(kind, port if kind == "port" else network, qos_policy_id=policy(300))
        assert self.claimed(vm, admin) == 300
        member.nova("DELETE", f"{vm.path}/os-interface/{port['id']}")
        until(vm.bandwidth, {})
        until(vm.addresses, set())


def test_evacuate(vm, admin):
    """It comes last, since Nova will not use the host again until its service restarts."""
    source = vm.host()
    (service,) = admin.nova("GET", f"os-services?host={source}")["services"]
    admin.nova("PUT", f"os-services/{service['id']}", {"forced_down": True})
    vm.act("evacuate", {})
    assert vm.connected_port()["binding:host_id"] != source
