import contextlib
import shutil
import tempfile
from pathlib import Path

import pytest

from tests.release.conftest import release  # noqa: F401

from .cloud import SwappedCloud


@pytest.fixture(scope="module")
def stack(request, rabbitmq_broker):
    """One cloud for all the tests, which run in their order. After a failure its logs stay."""
    # Not pytest's folder: dnsmasq reads its files as nobody, and a socket's path must be short.
    folder = Path(tempfile.mkdtemp(prefix="ml2-swap-"))
    folder.chmod(0o755)
    print(f"The logs are in {folder}")
    with contextlib.ExitStack() as cleanup:
        yield SwappedCloud(folder, cleanup, rabbitmq_broker)
    if not request.session.testsfailed:
        shutil.rmtree(folder)
