"""Test drivers against a real server, with no cloud at hand."""

import pytest

pytest.register_assert_rewrite("ml2core.testing.datapath", "ml2core.testing.filtering")

from .cloud import ApiClient, Cloud, Reply, RequestFailed  # noqa: E402
from .datapath import DatapathContract  # noqa: E402

__all__ = ["ApiClient", "Cloud", "DatapathContract", "Reply", "RequestFailed"]
