"""QoS policies on floating IPs and gateways."""

import pytest

from ml2core.api import RequestContext
from ml2core.rpc import topics
from ml2core.verify import faults

from .routing import MISSING, Site


@pytest.fixture
def site(start):
    return Site(start("[DEFAULT]\nservice_plugins = router,qos\n[ml2]\nextension_drivers = qos"))


@pytest.fixture
def policy(site):
    return site.cloud.call("POST", "qos/policies", {"policy": {}})["id"]


def set_gateway(site, router, **more):
    info = {"network_id": site.public["id"], **more}
    return site.put("router", router, external_gateway_info=info)


def test_a_policy_stays_while_a_floating_ip_or_a_gateway_has_it(site, policy):
    def delete():
        return site.cloud.request("DELETE", f"qos/policies/{policy}").status

    router = site.router()
    assert site.floating(qos_policy_id=MISSING).status == 404
    assert set_gateway(site, router, qos_policy_id=MISSING).status == 404
    floating = site.floating(qos_policy_id=policy).body["floatingip"]
    assert site.cloud.search("floatingip", f"qos_policy_id={policy}") == [floating]
    assert delete() == 409
    site.put("floatingip", floating, qos_policy_id=None)

    set_gateway(site, router, qos_policy_id=policy)
    kept = set_gateway(site, router, enable_snat=False).body["router"]
    assert (kept["external_gateway_info"]["qos_policy_id"], delete()) == (policy, 409)
    set_gateway(site, router, qos_policy_id=None)
    assert delete() == 204


def test_a_floating_ip_shows_its_networks_policy_even_if_it_is_older_than_that(site, policy):
    def inherited():
        return [each["qos_network_policy_id"] for each in site.cloud.search("floatingip")]

    def drop_the_copy(write):
        document = dict(write.lock_one("floatingip", first["id"]))
        del document["qos_network_policy_id"]
        write.amend("floatingip", document)

    first = site.floating().body["floatingip"]
    site.put("network", site.public, qos_policy_id=policy)
    site.floating()
    assert inherited() == [policy, policy]
    site.cloud.core.store.write(RequestContext(), drop_the_copy)
    assert (inherited(), list(faults(site.cloud._server))) == ([policy, policy], [])
    site.put("network", site.public, qos_policy_id=None)
    assert inherited() == [None, None]


def test_an_agent_without_an_extension_is_pointed_out(site, policy, caplog):
    site.agent("h1", extensions=["gateway_ip_qos"])
    router = site.router()
    set_gateway(site, router, qos_policy_id=policy)
    site.floating(port_id=site.cloud.port(site.private)["id"], qos_policy_id=policy)
    asked = {"host": "h1", "router_ids": [router["id"]]}
    site.cloud.core.bus.call(None, topics.L3_PLUGIN, "sync_routers", asked)
    assert ("Add fip_qos to" in caplog.text, "gateway_ip_qos" in caplog.text) == (True, False)
