import itertools
import sys

import pytest

from ml2core import config
from ml2core.rpc import MessageBus
from ml2drivers.datapath.sriov.datapath import CardDatapath
from tests import processes

from .cards import MockIp


@pytest.fixture
def load(tmp_path):
    """Turn ini text into a configuration."""
    numbers = itertools.count()

    def load(text=""):
        path = tmp_path / f"agent{next(numbers)}.ini"
        path.write_text(text)
        return config.load([f"--config-file={path}"])

    return load


@pytest.fixture
def bus():
    bus = MessageBus(config.load([]))
    yield bus
    bus.close()


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Publish classes as entry points, under their names in lower case, by group."""
    site = tmp_path / "site"
    monkeypatch.setattr(sys, "path", [*sys.path, str(site)])

    def install(groups):
        lines = []
        for group, classes in groups.items():
            lines.append(f"[{group}]")
            lines += [f"{c.__name__.lower()} = {c.__module__}:{c.__name__}" for c in classes]
        processes.install(site, "acme", "", "\n".join(lines))

    return install


@pytest.fixture
def mock_ip(tmp_path, monkeypatch):
    """Commands for the `MockCard`s in its `sysfs`, where the datapaths now look."""
    monkeypatch.setattr(CardDatapath, "sysfs", tmp_path / "sysfs")
    return MockIp(sysfs=CardDatapath.sysfs)
