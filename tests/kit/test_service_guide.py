"""docs/how-to/service-plugin.md, followed as an outsider would."""

import os
import sys
from pathlib import Path

import pytest

from ml2core import api
from ml2core.testing import Cloud
from tests.environments import from_pypi
from tests.openstack.deployment import PACKAGES
from tests.openstack.keystone import Keystone
from tests.pages import blocks, run_examples
from tests.processes import ROOT, free_port

PAGE = (ROOT / "docs/how-to/service-plugin.md").read_text()
# The package goes into a folder of its own, and not into the tests' environment.
PIP_ASIDE = 'pip() { python -m pip "$@" --target "$PYTHONPATH"; }\n'


@pytest.mark.external
@pytest.mark.timeout(900)
def test_the_example_is_installed_and_served_behind_keystone(tmp_path):
    port, keystone = free_port(), Keystone(from_pypi(*PACKAGES) / "bin", tmp_path / "keystone")
    environment = {"PYTHONPATH": str(tmp_path / "site")}
    environment["PATH"] = f"{Path(sys.executable).parent}:{os.defpath}"
    environment["OS_DEFAULT__BIND_PORT"] = str(port)
    with keystone.running():
        settings = keystone.enrol(f"http://127.0.0.1:{port}")
        (tmp_path / "keystone.ini").write_text(f"[DEFAULT]\nauth_strategy = keystone\n{settings}")
        for name in ("RED", "BLUE"):
            member = keystone.add_user(name, keystone.create("project", name=name), "member")
            environment[name] = member.get_token()
        run_examples(PAGE, tmp_path, port, environment, PIP_ASIDE)


def test_the_further_examples_work(tmp_path, capsys):
    package = PAGE.split("ml2_racks/__init__.py <<'END'\n")[1].split("\nEND\n")[0]
    names = {name: getattr(api, name) for name in api.__all__}
    names |= {"__file__": __file__, "__name__": "ml2_racks"}
    exec("\n".join([package, *blocks(PAGE, "python")]), names)

    class Service(api.ServicePlugin):
        def get_api_resources(self):
            return [names[each]() for each in ("WiredRacks", "Slots", "RackedPorts")]

        def get_recipients(self):
            return [names["Inventory"]()]

    with Cloud(tmp_path) as before, before.core.transaction() as session:
        names["metadata"].create_all(session.connection())
    with Cloud(tmp_path, "[DEFAULT]\nservice_plugins = s", drivers={"s": Service()}) as cloud:
        rack = cloud.create("rack", network_id=cloud.network()["id"])
        path = f"racks/{rack['id']}"
        cloud.call("POST", f"{path}/slots", {"slot": {}})
        console, plugged = cloud.call("PUT", f"{path}/wire"), cloud.port(rack_id=rack["id"])
        for port in (console, plugged):
            assert cloud.request("DELETE", f"ports/{port['id']}").status == 409
        cloud.delete("port", cloud.update("port", plugged, rack_id=None))
        cloud.delete("rack", rack)
        assert cloud.search("port") == []
        cloud.drain()
    assert capsys.readouterr().out.split()[::2] == ["create", "update", "delete"]
