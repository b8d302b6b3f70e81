"""Every option and every rule of the real Neutron, and of the libraries that it uses."""

import json
import subprocess
from pathlib import Path

import pytest
from oslo_config import cfg

from ml2core import config, server
from ml2core.config import foreign
from ml2core.config.ini import Setting, fold_section
from ml2core.config.installed import owners
from tests.access.conftest import Tenants, TokensThatSayWho
from tests.access.test_routes import EVERYTHING, populate, requests
from tests.environments import from_pypi

pytestmark = [pytest.mark.external, pytest.mark.xdist_group("neutron")]

# oslo.config's own; an example of its manual; and the metering agent's, which in [DEFAULT] is more
# likely a misplaced [agent] report_interval.
NOT_JUDGED = ("config_file", "config_dir", "config_source", "report_interval")


@pytest.fixture(scope="module")
def neutron():
    python = from_pypi("neutron==29.0.0", "eventlet", "gunicorn", "pymysql") / "bin/python"
    script = Path(__file__).with_name("neutrons_defaults.py")
    return json.loads(subprocess.check_output([python, "-P", "-W", "ignore", script]))


@pytest.fixture
def lacking(neutron):
    ours = {(s, o.dest) for owner in owners() for s, opts in owner.options.items() for o in opts}
    return [
        Setting("", 0, fold_section(section), name, default)
        for section, options in neutron["options"].items()
        for name, default in options.items()
        if (fold_section(section), name) not in ours
        and name not in NOT_JUDGED
        and section not in (*foreign.LIBRARY_SECTIONS, "sample_remote_file_source")
    ]


def test_each_option_in_a_section_that_we_read_has_been_judged(lacking):
    shared = {section for owner in owners() for section in owner.options}
    assert len(lacking) > 400
    assert [
        str(each)
        for each in lacking
        if not foreign.is_option(each)
        and (each.section in shared or not foreign.is_section(each.section))
    ] == []


def test_no_option_is_called_a_mistake(lacking, write):
    text = "".join(f"[{each.section}]\n{each.name} = other\n" for each in lacking)
    report = config.check(write(text), cfg.ConfigOpts(), lambda conf: None)
    assert [each for each in report.warnings if "Did you mean" in each or "belongs" in each] == []
    assert report.errors == []


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_its_whole_policy_loads_and_behaves(neutron, start, write, tmp_path, monkeypatch):
    (tmp_path / "rules.yaml").write_text(json.dumps(neutron["rules"]))
    identity = TokensThatSayWho(monkeypatch)
    ini = f"{identity.ini}{EVERYTHING}[oslo_policy]\npolicy_file = {tmp_path}/rules.yaml\n"
    for text in (ini, ini.replace(EVERYTHING, "")):
        report = config.check(write(text), cfg.ConfigOpts(), server.check)
        assert report.warnings == report.errors == []

    # Two servers on one database: every read gives the same under their defaults and ours.
    theirs, ours = (Tenants(start(each), identity) for each in (ini, identity.ini + EVERYTHING))
    made, bodies = populate(theirs)
    for method, _, path, _ in requests(ours, made, bodies):
        if method == "GET" and path.startswith("/v2.0/"):
            for who in (("admin", "admin"), ("red", "reader"), ("blue", "member")):
                one, other = (each.user(*who).request("GET", path) for each in (theirs, ours))
                assert (one.status, one.body) == (other.status, other.body), (who, path)

    red, admin = theirs.red, theirs.admin
    port = red.port(red.network(), device_owner="compute:nova")
    red.call("PUT", f"ports/{port['id']}/tags/a")
    red.create("router")
    assert red.request("GET", "quotas/red").status == 200
    assert red.request("POST", "networks", {"network": {"shared": True}}).status == 403
    assert red.request("DELETE", f"ports/{port['id']}").status == 403
    # Where Neutron's defaults differ from ours.
    profile = {"port": {"binding:profile": {"a": 1}}}
    assert admin.request("PUT", f"ports/{port['id']}", profile).status == 403
    theirs.user("red", "manager").call("POST", "qos/policies", {"policy": {}})
