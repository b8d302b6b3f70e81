"""Options and reports, good and bad. None of this needs Placement."""

import pytest

from ml2core import config
from ml2core.agent.l2.datapaths import load_datapath
from ml2core.api import ConfigError, MechanismDriver
from ml2core.api.commands import Commands
from ml2core.config.options import AGENT_OPTIONS

from .support import BOTH, agent_on, beat

MAPPED = {
    "openvswitch": "[ovs]\nbridge_mappings = physnet1:dev1\n",
    "linuxbridge": "[vxlan]\nenable_vxlan = false\n"
    "[linux_bridge]\nphysical_interface_mappings = physnet1:dev1\n",
}
ON = "[DEFAULT]\nservice_plugins = placement\n"


@pytest.fixture(params=MAPPED)
def configurations(request, tmp_path):
    def configurations(text):
        (tmp_path / "agent.ini").write_text(f"[DEFAULT]\nhost = h1\n{MAPPED[request.param]}{text}")
        conf = config.load([f"--config-file={tmp_path}/agent.ini"])
        config.register(conf, AGENT_OPTIONS)
        return load_datapath(request.param, conf, Commands()).configurations()

    return configurations


def test_the_agent_s_options_become_its_heartbeat(configurations):
    reported = configurations(
        "resource_provider_bandwidths = dev1:10:, overlay::20\n"
        "resource_provider_hypervisors = dev1:h1.example.com\n"
        "resource_provider_inventory_defaults = allocation_ratio:1.5,max_unit:5\n"
        "[ml2]\ntunnelled_network_rp_name = overlay\n"
    )
    assert reported == reported | {
        "resource_provider_bandwidths": {
            "dev1": {"egress": 10, "ingress": None},
            "overlay": {"egress": None, "ingress": 20},
        },
        "resource_provider_hypervisors": {"dev1": "h1.example.com", "overlay": "h1"},
        "resource_provider_inventory_defaults": {"allocation_ratio": 1.5, "max_unit": 5},
    }


@pytest.mark.parametrize(
    ("option", "value", "said"),
    [
        ("bandwidths", "dev1:1", "'dev1:1' is not DEVICE:EGRESS:INGRESS"),
        ("bandwidths", "dev1:-1:1G", "'dev1:-1:1G' is not"),
        ("bandwidths", "dev1:1:1,dev1:2:2", "'dev1:2:2' gives dev1 a second time"),
        ("bandwidths", "dev2:1:1", "'dev2:1:1' names dev2, which no physical network"),
        ("bandwidths", "dev1:2147483648:1", "dev1: 2147483648 is not between"),
        ("hypervisors", "dev2:h2", "'dev2:h2' names dev2"),
        ("inventory_defaults", "total:5", "unknown key 'total'"),
        ("inventory_defaults", "reserved:1.5", "'1.5' is not an integer"),
        ("inventory_defaults", "step_size:0", "'0' is not between"),
        ("inventory_defaults", "allocation_ratio:nan", "'nan' is not a number"),
    ],
)
def test_a_bad_option_stops_the_agent(configurations, option, value, said):
    with pytest.raises(ConfigError, match=f"resource_provider_{option}: {said}"):
        configurations(f"resource_provider_{option} = {value}")


def test_a_foreign_agent_s_malformed_report_is_stored_with_the_reason(start):
    cloud = start(ON)
    for bandwidths, more, said in [
        ("br-a:1:1", {}, "bandwidths: 'br-a:1:1' is not an object"),
        ({"br-a": 5}, {}, "br-a: 5 is not an object"),
        ({"br-a": {"egress": -1}}, {}, "-1 is not between"),
        ({"br-a": {"egress": True}}, {}, "True is not an integer"),
        ({"br-x": {"egress": 1}}, {}, "no physical network is mapped to br-x"),
        (BOTH, {"bridge_mappings": ["br-a"]}, "its mappings cannot be read"),
        (BOTH, {"resource_provider_hypervisors": {"br-a": 1}}, "hypervisors: br-a: 1 is not"),
        (BOTH, {"resource_provider_inventory_defaults": [1]}, "defaults: [1] is not"),
        (BOTH, {"resource_provider_inventory_defaults": {"reserved": 1500}}, "are reserved"),
        (BOTH, {}, "[placement] auth_type is not set"),
    ]:
        assert beat(cloud, bandwidths, **more) is False
        assert said in agent_on(cloud)["resources_sync_error"]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("auth_type = pasword", "line .*auth_type: 'pasword' is not one of .*password"),
        ("auth_type = password", "auth_url: this option needs a value"),
        ("auth_type = admin_token\ntoken = admin", "endpoint: auth_type = admin_token needs it"),
        ("timeout = soon", "timeout"),
    ],
)
def test_bad_credentials_stop_the_server(start, text, said):
    with pytest.raises(ConfigError, match=said):
        start(f"{ON}[placement]\n{text}")


def test_a_namespace_that_is_text_stops_the_server(start):
    class Acme(MechanismDriver):
        resource_provider_uuid5_namespace = "87ee7d5c-73bb-11e8-9008-c4d987b2a692"
        agent_type = "Acme agent"

    ini = "[DEFAULT]\nservice_plugins = placement\n[ml2]\nmechanism_drivers = acme"
    with pytest.raises(ConfigError, match=r"acme .* uuid\.UUID"):
        start(ini, acme=Acme())
