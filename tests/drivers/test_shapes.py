"""The types of the dicts that drivers get."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from ml2core.api import BindingLevel, Network, Port, Segment, Subnet
from tests.recorder import Recorder, bind_first_segment

EVERYTHING = """
    [DEFAULT]
    service_plugins = router,qos,firewall
    [ml2]
    extension_drivers = port_security,qos
"""
SHAPES = {"network": Network, "subnet": Subnet, "port": Port}
# A request may have these, but no resource does.
ONLY_IN_REQUESTS = {"prefixlen", "use_default_subnetpool"}

DRIVER = """
from typing import Any

from ml2core.api import Core, NetworkContext, PortContext, SubnetContext


def older_helper(levels: list[dict[str, Any]] | None) -> None: ...


def hook(core: Core, port: PortContext, subnet: SubnetContext, network: NetworkContext) -> None:
    port.current["binding:host_id"].lower()
    port.current["fixed_ips"][0]["ip_address"].lower()
    port.current.get("vendor:colour")
    port.allocate_dynamic_segment({"network_type": "vlan"})["segmentation_id"] + 1
    older_helper(port.binding_levels)
    port.current["binding:host"]  # refused
    port.current["fixed_ips"][0]["address"]  # refused
    subnet.current["gateway"]  # refused
    network.current["provider:type"]  # refused
    network.network_segments[0]["segment_id"]  # refused
    core.get_port(port.plugin_context, "id")["mac"]  # refused
    core.get_subnets(port.plugin_context)[0]["cdir"]  # refused
    if port.original and port.binding_levels:
        port.original["owner"]  # refused
        port.binding_levels[0]["driver"]  # refused
        for level in port.binding_levels:
            level["bound_segment"]["vlan"]  # refused
"""


@pytest.mark.parametrize("kind", SHAPES)
def test_a_type_has_the_keys_of_its_resource(start, database_url, kind):
    described = (
        start(EVERYTHING.replace("router,", "router,trunk,"))._server.engine.kinds[kind].by_name
    )
    assert SHAPES[kind].__annotations__.keys() == described.keys() - ONLY_IN_REQUESTS


def test_a_driver_gets_plain_dicts_with_every_required_key(start):
    seen = []
    driver = Recorder(bind_port=bind_first_segment, update_port_postcommit=seen.append)
    cloud = start(driver=driver)
    network_id = cloud.create("network")["id"]
    cloud.create("subnet", network_id=network_id, cidr="192.0.2.0/24", ip_version=4)
    cloud.create("port", network_id=network_id, **{"binding:host_id": "one"})
    (context,) = seen
    (subnet,) = driver.core.get_subnets(context.plugin_context)
    (level,) = context.binding_levels

    for shape, given in (
        (Port, context.current),
        (Network, context.network.current),
        (Subnet, subnet),
        (BindingLevel, level),
    ):
        assert type(given) is dict
        assert shape.__required_keys__ <= given.keys() <= shape.__annotations__.keys()
    assert level["bound_segment"].keys() == Segment.__annotations__.keys() - {"mtu"}


def test_mypy_refuses_misspelt_keys_and_nothing_else(tmp_path):
    (tmp_path / "driver.py").write_text(DRIVER)
    # Without the libraries, which take most of the time.
    options = ["--no-site-packages", "--ignore-missing-imports", "--follow-imports=silent"]
    options += ["--strict", "--config-file=", f"--cache-dir={tmp_path}"]
    result = subprocess.run(
        [sys.executable, "-m", "mypy", *options, tmp_path / "driver.py"],
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
    )
    errors = re.findall(r"driver\.py:(\d+): error: .*\[(.+)\]", result.stdout)
    lines = enumerate(DRIVER.splitlines(), 1)
    refused = [(str(n), "typeddict-item") for n, line in lines if line.endswith("# refused")]
    assert errors == refused, result.stdout + result.stderr
