import pytest

from .deployment import deployed


@pytest.fixture(scope="package")
def deployment(tmp_path_factory):
    with deployed(tmp_path_factory.mktemp("openstack").resolve()) as running:
        yield running
