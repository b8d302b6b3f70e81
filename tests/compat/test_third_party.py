"""Drivers that know only neutron-lib, installed as packages of their own."""

import contextlib
import importlib.util
import logging
import sys
import uuid

import pytest

from ml2core.api import ConfigError
from ml2core.testing import Cloud
from tests.processes import install

from .support import database_text

ACME = """
import logging

from neutron.db import provisioning_blocks
from neutron.objects.network import NetworkSegment
from neutron_lib import context as lib_context, exceptions
from neutron_lib.plugins import directory
from neutron_lib.plugins.ml2 import api
from oslo_config import cfg

cfg.CONF.register_opts([cfg.StrOpt("password"), cfg.StrOpt("vif", default="tap")], "acme")
LOG = logging.getLogger(__name__)
seen = []
ERRORS = {
    "400": exceptions.InvalidInput(error_message="no"),
    "403": exceptions.NotAuthorized(),
    "404": exceptions.NetworkNotFound(net_id="x"),
    "409": exceptions.NetworkInUse(net_id="x", reason="busy"),
    "503": exceptions.ServiceUnavailable(),
    "500": exceptions.NeutronException(),
}


class Driver(api.MechanismDriver):
    def initialize(self):
        pass

    def create_network_precommit(self, context):
        if context.current["name"] in ERRORS:
            raise ERRORS[context.current["name"]]

    def create_network_postcommit(self, context):
        if context.current["name"] == "late":
            raise ERRORS["409"]

    def update_network_postcommit(self, context):
        LOG.error("cannot log in with %s", {"key": cfg.CONF.acme.password})
        raise OSError(f"https://admin:{cfg.CONF.acme.password}@switch is down")

    def bind_port(self, context):
        context.set_binding(context.segments_to_bind[0][api.ID], cfg.CONF.acme.vif, {})
        provisioning_blocks.add_provisioning_component(
            context._plugin_context, context.current["id"], "port", "ACME"
        )

    def update_port_postcommit(self, context):
        provisioning_blocks.provisioning_complete(
            lib_context.get_admin_context(), context.current["id"], "port", "ACME"
        )

    def delete_port_postcommit(self, context):
        admin = context.plugin_context.elevated()
        try:
            directory.get_plugin().get_port(admin, context.current["id"])
        except exceptions.PortNotFound:
            seen.append(context._plugin.get_networks(admin, fields=["name"]))
        segments = NetworkSegment.get_objects(admin, physical_network=["physnet2"])
        seen.append([each.segmentation_id for each in segments])
"""
AGENT_BASED = """
import uuid

from neutron.plugins.ml2.drivers import mech_agent


class Driver(mech_agent.SimpleAgentMechanismDriverBase):
    resource_provider_uuid5_namespace = uuid.UUID(int=7)

    def __init__(self):
        super().__init__("Acme agent", "acme", {})

    def get_allowed_network_types(self, agent):
        return ["vxlan"]

    def get_mappings(self, agent):
        return agent["configurations"]["bridge_mappings"]
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    def run(source, ini="", name="acme", group="neutron.ml2"):
        points = f"[{group}.mechanism_drivers]\n{name} = acme_neutron:Driver"
        install(tmp_path / "site", "acme_neutron", source, points)
        monkeypatch.syspath_prepend(tmp_path / "site")
        return stack.enter_context(Cloud(tmp_path, f"[ml2]\nmechanism_drivers = {name}\n{ini}"))

    with contextlib.ExitStack() as stack:
        yield run
    sys.modules.pop("acme_neutron", None)


@pytest.mark.external
def test_it_reads_its_options_binds_and_calls_back(run):
    cloud = run(
        ACME, "[acme]\nvif = acme-vif\n[ml2_type_vlan]\nnetwork_vlan_ranges = physnet2:200:299"
    )
    port = cloud.show("port", cloud.port(host="h1"))
    assert (port["status"], port["binding:vif_type"]) == ("ACTIVE", "acme-vif")
    cloud.network({"provider:network_type": "vlan", "provider:physical_network": "physnet2"})
    cloud.delete("port", port)
    assert sys.modules["acme_neutron"].seen == [[{"name": ""}, {"name": ""}], [200]]


@pytest.mark.external
def test_neutron_lib_s_exceptions_keep_their_status_and_type(run):
    cloud = run(ACME)
    for name, expected in {
        "400": (400, "InvalidInput"),
        "403": (403, "NotAuthorized"),
        "404": (404, "NetworkNotFound"),
        "409": (409, "NetworkInUse"),
        "503": (503, "ServiceUnavailable"),
        "500": (500, "MechanismDriverError"),
        "late": (409, "NetworkInUse"),
    }.items():
        assert cloud.request("POST", "networks", {"network": {"name": name}}).error == expected
    assert cloud.search("network") == []


@pytest.mark.external
def test_a_password_that_a_driver_lets_slip_is_hidden(run, caplog, tmp_path):
    caplog.set_level(logging.DEBUG)
    cloud = run(ACME, "[acme]\npassword = hunter2$$hunter2")
    cloud.update("network", cloud.network(), name="other")
    assert "cannot log in with {'key': '****'}" in caplog.text
    assert "OSError: https://admin:****@switch is down" in caplog.text
    assert "hunter2" not in caplog.text
    stored = database_text(tmp_path)
    assert "admin:****@switch" in stored and "hunter2" not in stored


@pytest.mark.external
def test_an_agent_s_driver_claims_its_own_providers(run):
    cloud = run(AGENT_BASED)
    bandwidths = {"br-physnet1": {"egress": 1}}
    cloud.heartbeat("h1", "Acme agent", resource_provider_bandwidths=bandwidths)
    for place, vif_type in (("h1:br-physnet1", "acme"), ("h1:other", "binding_failed")):
        profile = {"allocation": str(uuid.uuid5(uuid.UUID(int=7), place))}
        port = cloud.port(None, {"binding:profile": profile}, host="h1")
        assert port["binding:vif_type"] == vif_type


@pytest.mark.external
@pytest.mark.parametrize(
    ("source", "missing"),
    [
        ("from neutron.db import models_v2", "neutron.db.models_v2"),
        ("from neutron.db.models.l3 import Router", "neutron.db.models.l3.Router"),
        ("from neutron.objects.ports import PortBinding", "neutron.objects.ports.PortBinding"),
        (ACME.replace("pass\n", "import neutron.plugins.ml2.db\n"), "neutron.plugins.ml2.db"),
    ],
    ids=["module", "package", "class", "in initialize"],
)
def test_a_driver_that_needs_neutron_s_tables_is_refused(run, source, missing):
    with pytest.raises(ConfigError, match=rf"mechanism_drivers: .*'acme'.* it needs {missing},"):
        run(source)


@pytest.mark.external
def test_the_refusal_lists_all_that_is_lacking(run):
    source = (
        "import acme_sdk\n"
        "from neutron.db import models_v2, provisioning_blocks\n"
        "def later(context):\n"
        "    from neutron.api import rpc\n"
        "    context._plugin._make_port_dict(context._plugin.get_port(context, 1))\n"
    )
    with pytest.raises(ConfigError) as refusal:
        run(source)
    for part in ("neutron.api.rpc, neutron.db.models_v2, parts", " _make_port_dict, ", "acme_sdk"):
        assert part in str(refusal.value)
    assert "provisioning_blocks" not in str(refusal.value) and "get_port" not in str(refusal.value)


@pytest.mark.external
def test_a_member_of_the_plugin_that_is_lacking_is_named_at_the_start(run, caplog):
    run(ACME.replace("get_networks", "get_flavors"))
    assert "uses the core plugin's get_flavors" in caplog.text


@pytest.mark.external
def test_the_base_class_asks_the_driver_whether_a_mapping_fits(run):
    cloud = run(
        AGENT_BASED.replace("vxlan", "flat")
        + "    def physnet_in_mappings(self, physnet, mappings):\n"
        + "        return physnet.upper() in mappings\n"
    )
    network = cloud.network({"provider:network_type": "flat", "provider:physical_network": "ext"})
    for key, vif_type in (("EXT", "acme"), ("ext", "binding_failed")):
        cloud.heartbeat("h1", "Acme agent", bridge_mappings={key: "br"})
        assert cloud.port(network, host="h1")["binding:vif_type"] == vif_type


@pytest.mark.external
@pytest.mark.parametrize(
    ("name", "source", "vif_type"),
    [
        ("hyperv", ACME, "tap"),
        ("hyperv", "import neutron.db.models_v2", "hyperv"),
        ("openvswitch", ACME, "ovs"),
    ],
    ids=["it runs", "it cannot be imported", "a name that was always ours"],
)
def test_a_neutron_driver_with_the_name_of_a_built_in_one(run, name, source, vif_type):
    cloud = run(source, name=name)
    cloud.heartbeat("h1")
    cloud.heartbeat("h1", "HyperV agent")
    assert cloud.port(host="h1")["binding:vif_type"] == vif_type


def test_a_third_party_s_driver_wins_over_a_built_in_one(run):
    source = (
        "from ml2core import api\n"
        "class Driver(api.MechanismDriver):\n"
        "    def bind_port(self, context):\n"
        "        context.set_binding(context.segments_to_bind[0]['id'], 'own', {})\n"
    )
    cloud = run(source, name="macvtap", group="ml2core")
    assert cloud.port(host="h1")["binding:vif_type"] == "own"


def test_without_the_extra_the_refusal_names_it(run, monkeypatch):
    find = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda name, *a: None if name == "neutron_lib" else find(name)
    )
    with pytest.raises(ConfigError, match=r"pip install 'ml2core\[neutron-compat\]'"):
        run(ACME)
