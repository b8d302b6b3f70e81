"""The last release, installed from this repository's history."""

import json
import sys

import pytest

from tests.environments import from_pypi
from tests.processes import ROOT, run

RELEASE = "5adaae2"


@pytest.fixture(scope="session")
def release():
    """Its virtual environment."""
    commit = run("git", "rev-parse", RELEASE, cwd=ROOT).strip()
    return from_pypi(f"ml2core[mysql,postgresql,testing] @ git+file://localhost{ROOT}@{commit}")


@pytest.fixture
def probe(release, tmp_path):
    """Runs a function of probes.py under the release or under today's code, for its JSON."""
    # Not from the checkout, where the release would import today's package.
    (tmp_path / "tests").symlink_to(ROOT / "tests")

    def probe(version, name, *arguments):
        python = release / "bin/python" if version == "release" else sys.executable
        command = python, "-m", "tests.release.probes", name, *arguments
        return json.loads(run(*command, cwd=tmp_path))

    return probe
