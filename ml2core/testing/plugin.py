"""Fixtures for a driver's own tests. Every pytest run loads this module, so it imports little."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import pytest

from ml2core import testing

pytest.register_assert_rewrite("ml2core.testing.datapath", "ml2core.testing.filtering")


@pytest.fixture
def ml2_config() -> str:
    """The ini text of ml2_cloud. Override this fixture to turn a driver on."""
    return ""


@pytest.fixture
def ml2_cloud(tmp_path: Path, ml2_config: str) -> Iterator[testing.Cloud]:
    """An ml2core server in this process, which is also its API client."""
    with testing.Cloud(tmp_path / "ml2core", ml2_config, global_conf=True) as cloud:
        yield cloud


@pytest.fixture
def ml2_agent(ml2_cloud: testing.Cloud) -> testing.FakeAgent:
    """A fake Open vSwitch agent on host-1 of ml2_cloud."""
    return ml2_cloud.agent("host-1")
