"""A lab whose server is behind Keystone, as in an OpenStack cloud."""

import contextlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import pytest

from ml2core.lab import machines, services
from ml2core.lab.client import Client
from ml2core.lab.layout import CONTROLLER
from ml2core.lab.processes import Daemon
from tests.environments import from_pypi
from tests.lab.harness import running_lab

from .keystone import Keystone

# One environment, since they need mostly the same libraries.
PACKAGES = ("keystone==30.0.0", "gunicorn>=27", "tempest==47.0.0", "neutron-tempest-plugin==3.3.0")
MARKS = [
    pytest.mark.external,
    pytest.mark.packets,
    pytest.mark.xdist_group("openstack"),
    pytest.mark.timeout(1500),
]


@dataclass(frozen=True)
class Deployment:
    url: str
    keystone: Keystone
    #: The virtual environment of `PACKAGES`.
    environment: Path
    external_network_id: str

    def get(self, path):
        return self.keystone.admin.get(f"{self.url}/v2.0/{path}").json()


@contextlib.contextmanager
def deployed(folder, datapath="openvswitch"):
    with contextlib.ExitStack() as stack:
        preparing = stack.enter_context(ThreadPoolExecutor()).submit(
            lambda: Keystone(from_pypi(*PACKAGES) / "bin", folder / "keystone")
        )
        lab = stack.enter_context(running_lab(folder / "lab", {"host1": datapath}))
        [external] = Client(lab).find("networks", name="public")
        keystone = preparing.result()
        stack.enter_context(keystone.running(machines.enter(lab, CONTROLLER)))
        # One class of neutron_tempest_plugin makes more routers than the default allows.
        quotas = "[quotas]\nquota_router = 100\n"
        (folder / "keystone.ini").write_text(keystone.enrol(lab.url) + quotas)
        _restart_server(lab, folder / "keystone.ini")
        yield Deployment(lab.url, keystone, from_pypi(*PACKAGES), external["id"])


def _restart_server(lab, further_ini):
    server = Daemon(lab, CONTROLLER, "server")
    server.stop()
    files = (f"--config-file={ini}" for ini in (server.log.with_suffix(".ini"), further_ini))
    with services.listen(lab) as listener:
        command = [*machines.enter(lab, CONTROLLER), services.ml2(), "serve", *files]
        server.start(command, listener=listener)
