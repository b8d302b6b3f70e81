import itertools
import sys

import pytest

from ml2core import config
from ml2core.rpc import MessageBus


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
    """Publish classes as entry points, as a third party's package would."""
    from stevedore import ExtensionManager

    folder = tmp_path / "site" / "acme-1.0.dist-info"
    folder.mkdir(parents=True)
    (folder / "METADATA").write_text("Metadata-Version: 2.1\nName: acme\nVersion: 1.0\n")
    monkeypatch.setattr(sys, "path", [*sys.path, str(folder.parent)])
    monkeypatch.setattr(ExtensionManager, "ENTRY_POINT_CACHE", {})

    def install(group, **classes):
        with open(folder / "entry_points.txt", "a") as file:
            print(f"[{group}]", file=file)
            for name, cls in classes.items():
                print(f"{name} = {cls.__module__}:{cls.__qualname__}", file=file)

    return install
