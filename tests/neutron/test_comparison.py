"""ml2core against the real Neutron. NEUTRON_URL names one that `server.py` keeps running."""

import os
import re

import pytest

from ml2core.access import gate
from ml2core.access.identity import Caller
from tests.processes import ROOT

from . import deliberate, generated, routers, server, written
from .pair import Pair

DELIBERATE = deliberate.DELIBERATE | routers.DELIBERATE


@pytest.fixture(scope="session")
def neutron():
    if url := os.environ.get("NEUTRON_URL"):
        yield server.Neutron(url)
    else:
        with server.running() as started:
            yield started


def _believe_headers(environ):
    roles = tuple(environ["HTTP_X_ROLES"].split(","))
    return Caller(environ["HTTP_X_PROJECT_ID"], environ["HTTP_X_USER_ID"], roles)


@pytest.fixture
def ours(start, monkeypatch):
    monkeypatch.setattr(gate, "make_identify", lambda conf: _believe_headers)
    return start(server.SETTINGS + "[DEFAULT]\nauth_strategy = keystone\n")


@pytest.mark.neutron
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
@pytest.mark.parametrize(
    "case", [*written.CASES, *generated.CASES, *routers.CASES], ids=lambda case: case.__name__
)
def test_both_servers_answer_alike(ours, neutron, case):
    pair = Pair(ours, neutron)
    try:
        case(pair)
    finally:
        meant = re.compile("|".join(DELIBERATE.values()) or "$^")
        unmeant = [line for line in pair.differences if not meant.search(line)]
        print(*unmeant, f"{pair.sent} requests", sep="\n")
    if unmeant:
        pytest.fail(f"{len(unmeant)} differences, which the output lists", pytrace=False)


def test_each_deliberate_difference_is_in_the_manual():
    manual = (ROOT / "docs/reference/differences.md").read_text()
    assert [words for words in DELIBERATE if words not in manual] == []
