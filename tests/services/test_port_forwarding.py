import pytest

from ml2core.api import MechanismDriver, RequestContext
from ml2core.rpc import topics
from ml2core.testing import ServicePluginContract
from ml2core.verify import faults

from .routing import MISSING, Site

INI = "[DEFAULT]\nservice_plugins = router,port_forwarding\n"


class Forwarded(Site):
    """With a router, a free floating IP, and two ports."""

    def __init__(self, cloud):
        super().__init__(cloud)
        self.gateway, self.address = self.router(), self.floating().body["floatingip"]
        self.vm, self.other = cloud.port(self.private), cloud.port(self.private)

    def path(self, *ids, floating=None):
        return "/".join(["floatingips", (floating or self.address)["id"], "port_forwardings", *ids])

    def post(self, port=None, floating=None, **body):
        port = port or self.vm
        target = {
            "internal_port_id": port["id"],
            "internal_ip_address": port["fixed_ips"][0]["ip_address"],
        }
        body = {"port_forwarding": {"protocol": "tcp", **target, **body}}
        return self.cloud.request("POST", self.path(floating=floating), body)

    def forward(self, outer, inner, port=None, **body):
        reply = self.post(port, external_port_range=outer, internal_port_range=inner, **body)
        assert reply.status == 201, reply.body
        return reply.body["port_forwarding"]

    def change(self, forwarding, **body):
        return self.cloud.request("PUT", self.path(forwarding["id"]), {"port_forwarding": body})

    def shown(self):
        return self.cloud.call("GET", f"floatingips/{self.address['id']}")


@pytest.fixture
def site(start, database):
    # Only an empty database gets a plugin's tables at the start.
    database.wipe()
    return Forwarded(start(INI))


def error(reply):
    return reply.status, reply.body["NeutronError"]["type"]


def test_a_forwarding_is_listed_changed_and_deleted(site):
    made = site.post(external_port=2222, internal_port="22", protocol="TCP").body["port_forwarding"]
    brief = {
        "id": made["id"],
        "protocol": "tcp",
        "external_port": 2222,
        "internal_port": 22,
        "internal_port_id": site.vm["id"],
        "internal_ip_address": site.vm["fixed_ips"][0]["ip_address"],
    }
    ranges = {"external_port_range": "2222:2222", "internal_port_range": "22:22"}
    assert made == brief | ranges | {"description": ""}
    assert site.cloud.call("GET", f"{site.path()}?external_port=2222") == [made]
    floating = site.shown()
    assert (floating["port_forwardings"], floating["router_id"]) == ([brief], site.gateway["id"])

    moved = site.change(made, external_port_range="80:89", internal_port_id=site.other["id"])
    assert moved.body["port_forwarding"]["external_port"] is None
    (listed,) = site.shown()["port_forwardings"]
    assert (listed["external_port_range"], listed["internal_port"]) == ("80:89", 22)
    assert listed["internal_ip_address"] == site.other["fixed_ips"][0]["ip_address"]

    site.cloud.call("DELETE", site.path(made["id"]))
    assert (site.shown()["port_forwardings"], site.shown()["router_id"]) == ([], None)
    assert error(site.cloud.request("GET", site.path(made["id"]))) == (
        404,
        "PortForwardingNotFound",
    )
    site.cloud.delete("floatingip", site.address)


def test_ports_and_targets_that_cannot_work_are_refused(site):
    cloud, first = site.cloud, site.forward("100:109", "200:209")
    second, spare = site.forward("110", "210"), site.floating().body["floatingip"]
    site.forward("100:109", "200:209", protocol="udp")
    cloud.subnet(apart := cloud.network(), "10.1.0.0/24")
    before, good = site.shown(), {"external_port": 1, "internal_port": 1}
    bad = [
        {"external_port": 109, "internal_port": 1},
        {"external_port": 1, "internal_port": 200},
        {"external_port": 1, "internal_port": 209, "floating": spare},
        {"external_port_range": "1:2", "internal_port_range": "1:3"},
        {"external_port": 1, "internal_port_range": "1:2"},
        {"external_port_range": "1000:20000", "internal_port_range": "1001:20001"},
        {"external_port": 1},
        good | {"external_port_range": "2:3"},
        *({"internal_port": 1, "external_port_range": x} for x in ("2:1", "1:", "1:2:3", 0, [])),
        good | {"external_port": 65536},
        good | {"protocol": "icmp"},
        good | {"internal_ip_address": "10.0.0.250"},
        good | {"port": cloud.port(apart)},
    ]
    assert [body for body in bad if site.post(**body).status != 400] == []
    assert site.post(**good, internal_port_id=MISSING).status == 404
    for body in ({"external_port": 100}, {"internal_port": 205}, {"internal_ip_address": "::1"}):
        assert site.change(second, **body).status == 400
    assert site.change(first, protocol="udp").status == 400
    twin = {key: second[key] for key in ("protocol", "internal_port_id", "internal_ip_address")}
    assert cloud.request("POST", site.path(), {"port_forwardings": [twin | good] * 2}).status == 400
    assert site.shown() == before
    site.forward("1000:60000", "1000:60000")


def test_a_floating_ip_is_either_associated_or_forwards(site):
    taken = site.floating(port_id=site.other["id"]).body["floatingip"]
    ports = {"external_port": 1, "internal_port": 1}
    assert error(site.post(floating=taken, **ports)) == (409, "FloatingIPPortAlreadyAssociated")
    assert error(site.post(site.other, **ports)) == (409, "PortHasBindingFloatingIP")
    site.forward(1, 1)
    for reply in (
        site.put("floatingip", site.address, port_id=site.vm["id"]),
        site.cloud.request("DELETE", f"floatingips/{site.address['id']}"),
    ):
        assert error(reply) == (409, "FipInUseByPortForwarding")
    kept = site.put("floatingip", site.address, port_id=None).body["floatingip"]
    assert kept["router_id"] == site.gateway["id"]


def test_it_keeps_its_way_open_and_goes_with_its_address(site):
    cloud, router = site.cloud, site.gateway
    subnet = cloud.subnet(network := cloud.network(), "10.1.0.0/24")
    site.add(router, subnet_id=subnet["id"])
    site.forward(1, 1)
    site.forward(2, 2, far := cloud.port(network))
    refused = site.remove(router, subnet_id=subnet["id"])
    assert error(refused) == (409, "RouterInterfaceInUseByFloatingIP")
    refused = site.put("router", router, external_gateway_info=None)
    assert error(refused) == (409, "RouterExternalGatewayInUseByFloatingIp")

    cloud.update("port", far, fixed_ips=[{"ip_address": "10.1.0.99"}])
    assert [each["external_port"] for each in site.shown()["port_forwardings"]] == [1]
    assert site.remove(router, subnet_id=subnet["id"]).status == 200
    cloud.delete("port", site.vm)
    assert (cloud.call("GET", site.path()), site.shown()["router_id"]) == ([], None)
    assert site.put("router", router, external_gateway_info=None).status == 200


@pytest.mark.parametrize("copy", ["port_forwardings", "_subnet_ids"])
def test_verify_finds_a_floating_ip_that_has_lost_a_forwarding(site, copy):
    def damage(write):
        write.amend("floatingip", write.lock_one("floatingip", site.address["id"]) | {copy: []})

    site.floating()
    site.forward("1:2", "1:2")
    assert list(faults(site.cloud._server)) == []
    site.cloud.core.store.write(RequestContext(), damage)
    (fault,) = faults(site.cloud._server)
    assert copy in str(fault)


def test_an_agent_without_the_extension_is_pointed_out(site, caplog):
    site.agent("old")
    site.put("router", site.gateway, name="scheduled")
    site.forward(1, 1)
    asked = {"host": "old", "router_ids": [site.gateway["id"]]}
    (router,) = site.cloud.core.bus.call(None, topics.L3_PLUGIN, "sync_routers", asked)
    # An older agent takes each of these to have a fixed address.
    assert router["_floatingips"] == []
    assert site.shown()["status"] == "ERROR"
    assert "Add port_forwarding to [agent] extensions of the L3 agent on old" in caplog.text


def test_a_driver_hears_of_a_forwarding_between_its_floating_ip_and_its_port(start, database):
    class Controller(MechanismDriver):
        heard = []

        def create_port_forwarding_postcommit(self, context):
            self.heard.append((context.kind, context.current.get("floatingip_id")))

        delete_port_forwarding_postcommit = create_port_forwarding_postcommit
        create_floatingip_postcommit = delete_port_postcommit = create_port_forwarding_postcommit

    database.wipe()
    site = Forwarded(start(INI, controller=Controller()))
    site.forward(1, 1)
    site.cloud.delete("port", site.vm)
    forwarding = "port_forwarding", site.address["id"]
    assert Controller.heard == [("floatingip", None), forwarding, forwarding, ("port", None)]


class TestContract(ServicePluginContract):
    driver = "port_forwarding"
    config = INI
    sites = {}

    def example(self, kind, client):
        if kind not in ("floatingip", "port_forwarding"):
            return {}
        # The kit makes a forwarding's floating IP, which must be on this router's network.
        if client.project not in self.sites or not client.search("router"):
            self.sites = self.sites | {client.project: Site(client)}
            self.sites[client.project].router()
        site = self.sites[client.project]
        if kind == "floatingip":
            return {"floating_network_id": site.public["id"]}
        port = client.port(site.private)
        return {
            "protocol": "tcp",
            "external_port": 2222,
            "internal_port": 22,
            "internal_port_id": port["id"],
            "internal_ip_address": port["fixed_ips"][0]["ip_address"],
        }
