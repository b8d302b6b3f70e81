import contextlib

import pytest

from ml2core.compat.database import import_cloud
from ml2core.config import load
from ml2core.server import Server, load_drivers
from ml2core.verify import faults

from .source import Source

SERVICES = """
[DEFAULT]
service_plugins = router,qos,trunk,port_forwarding,firewall_v2
[ml2]
extension_drivers = port_security,qos,dns
"""


@pytest.fixture
def source():
    return Source()


@pytest.fixture
def unstarted(tmp_path, database):
    """Makes a server as a command has it, on the database of `start`."""

    @contextlib.contextmanager
    def unstarted(ini=""):
        texts = f"[database]\nconnection = {database.url}\n{SERVICES}", ini
        files = [tmp_path / name for name in ("base.ini", "own.ini")]
        for file, text in zip(files, texts, strict=True):
            file.write_text(text)
        conf = load([f"--config-file={file}" for file in files])
        server = Server(conf, load_drivers(conf))
        with contextlib.closing(server.database):
            yield server

    return unstarted


@pytest.fixture
def run_import(tmp_path, source, unstarted):
    """Imports `source`, and returns the report as JSON. What is imported must verify."""

    def run_import(*leave_behind, ini="", work=import_cloud, progress=lambda *_: None):
        url = source.write(f"sqlite:///{tmp_path}/neutron.db")
        with unstarted(ini) as server:
            report = work(server, url, leave_behind, progress)
            if work is import_cloud and not report.obstacles:
                assert list(faults(server)) == []
        return report.as_json()

    return run_import
