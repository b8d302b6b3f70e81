"""Programs and databases of the release work unchanged."""

import json
import os
import sys

import pytest

from tests.processes import ROOT, run

from .conftest import RELEASE

pytestmark = pytest.mark.external


def test_every_public_name_route_flag_and_option_is_still_there(probe):
    old, new = probe("release", "surface"), probe("today", "surface")
    assert len(old) > 1000
    assert sorted(old.keys() - new.keys()) == []
    # Only `Cloud.agent` could ever make a FakeAgent: its first argument is of a private class.
    changed = [name for name in old if old[name] and not still_fits(old[name], new[name])]
    assert changed == ["testing.FakeAgent"]


def still_fits(old, new):
    """Whether every call that fitted the old parameters fits the new ones."""
    old_order, new_order = ([name for name, placed, _ in each if placed] for each in (old, new))
    old_needs, new_needs = ({name for name, _, needed in each if needed} for each in (old, new))
    return (
        new_order[: len(old_order)] == old_order
        and {name for name, *_ in old} <= {name for name, *_ in new}
        and new_needs <= old_needs
    )


def test_its_database_opens_whole_and_its_owed_calls_are_made(probe, database_url):
    before = probe("release", "fill", database_url)
    after = probe("today", "resume", database_url, json.dumps(before["writes"]))
    for path, old in before["shown"].items():
        # A resource may have gained attributes.
        pairs = zip(old, after["shown"][path], strict=True)
        assert [{key: now[key] for key in then} for then, now in pairs] == old
    assert len(before["owed"]) >= 5
    assert sorted(after["heard"], key=lambda call: call[0]) == sorted(
        before["owed"], key=lambda call: call[0]
    )
    assert max(after["statuses"].values()) < 500


def test_its_agent_allows_nothing_for_a_rule_that_it_does_not_know(probe):
    groups = json.dumps(probe("today", "newer_groups"))
    assert probe("release", "allowed_by", groups) == [[], ["egress", "egress"]]


def test_no_write_takes_more_statements(probe):
    old, new = probe("release", "costs"), probe("today", "costs")
    dearer = {
        # A project's first of a kind counts them, and stores the room left for later ones.
        "name the granted group": 2,
        "create a granted floating IP": 2,
        # So does this, and its default group is made from the default rules.
        "create a new project's network": 3,
        # These keep that room right.
        "lower a quota": 2,
        "add a second interface": 1,
        # It reads the quota of routes.
        "add a route": 1,
        # These look for the policy among routers and floating IPs too.
        "delete a policy": 2,
        "delete the default policy": 2,
        "withdraw the policy": 2,
    }
    more = {name: len(new[name]) - len(old[name]) for name in old}
    assert len(more) > 80
    assert {name: count for name, count in more.items() if count > 0} == dearer


@pytest.mark.parametrize("kind", ["mechanism", "type", "extension", "l3-extension", "example"])
def test_its_drivers_pass_their_tests(release, tmp_path, kind):
    if kind == "example":
        archive = tmp_path / "example.tar"
        run("git", "archive", "--prefix=acme/", "-o", archive, f"{RELEASE}:examples/tor", cwd=ROOT)
        run("tar", "xf", archive, cwd=tmp_path)
    else:
        run(release / "bin/ml2", "drivers", "new", "acme", "--kind", kind, cwd=tmp_path)
    pip = sys.executable, "-m", "pip", "install", "--no-deps", "--target=site", "./acme"
    run(*pip, cwd=tmp_path)
    # That scaffold lifted a block that it had never set, which this rule has since learnt to see.
    chosen = ["-k", "not blocks_completed"] if kind == "mechanism" else []
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    pytest_command = sys.executable, "-m", "pytest", *chosen
    assert " passed" in run(*pytest_command, cwd=tmp_path / "acme", env=environment)
