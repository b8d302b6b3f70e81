import contextlib

import pytest

from ml2core.testing import Cloud

from . import real


@pytest.fixture(scope="session")
def placement_port(tmp_path_factory):
    with real.running(tmp_path_factory.mktemp("placement")) as port:
        yield port


@pytest.fixture
def placement(placement_port):
    """It holds only the hypervisor compute1."""
    placement = real.Placement(placement_port)
    placement.empty()
    placement.add_hypervisor("compute1")
    placement.start()
    yield placement
    placement.stop()


@pytest.fixture
def serve(placement, tmp_path):
    """Starts one more server that uses it. On SQLite, so that `-m databases` needs no Placement."""
    with contextlib.ExitStack() as stack:
        yield lambda ini="", **more: stack.enter_context(
            Cloud(tmp_path, placement.ini + ini, **more)
        )
