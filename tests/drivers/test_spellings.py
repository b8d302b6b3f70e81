"""A built-in driver's other spelling gives way to a third party's entry point of that name."""

import pytest

from tests.processes import install

SOURCE = """
    from ml2core.api import MechanismDriver, ServicePlugin

    class Driver(MechanismDriver):
        pass

    class Plugin(ServicePlugin):
        pass
"""


@pytest.mark.parametrize("name", ["ovn-router", "odl-router_v2"])
def test_the_third_party_wins(start, tmp_path, monkeypatch, name):
    ini = f"[DEFAULT]\nservice_plugins = {name}\n"
    assert start(ini).request("GET", "routers").status == 200
    points = f"""
        [ml2core.service_plugins]
        {name} = acme_spelt:Plugin
        [ml2core.mechanism_drivers]
        opendaylight_v2 = acme_spelt:Driver
    """
    install(tmp_path / "site", "acme_spelt", SOURCE, points)
    monkeypatch.syspath_prepend(tmp_path / "site")
    drivers = "[ml2]\nmechanism_drivers = opendaylight_v2\n"
    cloud = start(f"{ini}{drivers}[journal]\ndeferred_drivers = opendaylight_v2\n")
    assert cloud.request("GET", "routers").status == 404
    assert type(cloud.core.get_service_plugin(name)).__name__ == "Plugin"
    assert type(cloud.core.get_mechanism_driver("opendaylight_v2")).__name__ == "Driver"
