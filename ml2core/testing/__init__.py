"""The contract kit: tests that a driver's author inherits."""

import pytest

pytest.register_assert_rewrite("ml2core.testing.datapath", "ml2core.testing.filtering")

from .datapath import DatapathContract  # noqa: E402

__all__ = ["DatapathContract"]
