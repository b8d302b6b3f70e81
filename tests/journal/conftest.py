import pytest

from .site import Site


@pytest.fixture
def site(tmp_path, database):
    with Site(tmp_path, database.url) as site:
        yield site
