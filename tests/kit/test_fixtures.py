"""The fixtures that ml2core's pytest plugin gives to drivers' authors."""

import subprocess
import sys

import pytest
from oslo_config import cfg

from ml2core.api import MechanismDriver
from ml2core.config.loading import Loaded, loaded
from ml2core.testing import Cloud


def test_the_fake_agent_gets_a_port_bound_and_active(ml2_cloud, ml2_agent):
    port = ml2_cloud.port(host=ml2_agent.host)
    assert (port["binding:vif_type"], port["status"]) == ("ovs", "DOWN")
    ml2_agent.port_up(port)
    assert ml2_cloud.show("port", port)["status"] == "ACTIVE"
    ml2_agent.port_down(port)
    assert ml2_cloud.show("port", port)["status"] == "DOWN"


def test_a_dead_agent_binds_nothing_until_its_next_heartbeat(ml2_cloud, ml2_agent):
    ml2_agent.die()
    port = ml2_cloud.port(host=ml2_agent.host)
    assert port["binding:vif_type"] == "binding_failed"
    assert ml2_agent.heartbeat() == "revived"
    assert ml2_cloud.show("port", port)["binding:vif_type"] == "ovs"


@pytest.mark.parametrize("ml2_config", ["[ml2]\nmechanism_drivers = ovs"])
def test_ml2_config_chooses_the_drivers(ml2_cloud):
    assert ml2_cloud.driver("ovs").core is ml2_cloud.core
    with pytest.raises(LookupError, match="no driver called 'linuxbridge' is turned on"):
        ml2_cloud.driver("linuxbridge")


@pytest.mark.parametrize("global_conf", [False, True])
def test_a_cloud_stays_away_from_the_server_in_the_environment(tmp_path, monkeypatch, global_conf):
    (real := tmp_path / "real").mkdir()
    monkeypatch.setenv("OS_DATABASE__CONNECTION", f"sqlite:///{real}/real.db")
    monkeypatch.setenv("OS_DEFAULT__STATE_PATH", str(real))
    monkeypatch.setenv("OS_DEFAULT__TRANSPORT_URL", "fake:/")
    with Cloud(tmp_path / "test", global_conf=global_conf) as cloud:
        cloud.network()
        assert cloud.core.conf.transport_url is None
    assert (tmp_path / "test/ml2core.db").exists()
    assert not list(real.iterdir())


@pytest.fixture
def own_option():
    """On a `cfg.CONF` that has parsed nothing. An earlier test's command may have parsed files."""
    own = cfg.StrOpt("own", default="unset")
    cfg.CONF.clear()
    cfg.CONF.register_opt(own, "lent")
    vars(loaded(cfg.CONF)).update(vars(Loaded()))
    yield
    cfg.CONF.clear()
    cfg.CONF.unregister_opt(own, "lent")


def test_the_global_configuration_is_lent_and_given_back(tmp_path, own_option):
    def cloud(default, text=""):
        class Declares(MechanismDriver):
            options = {"lent": [cfg.IntOpt("declared", default=default)]}

        text = f"[ml2]\nmechanism_drivers = a\n[lent]\n{text}"
        return Cloud(tmp_path, text, drivers={"a": Declares()}, global_conf=True)

    with cloud(1, "own = outer"):
        with cloud(1, "own = inner"):
            assert cfg.CONF.lent.own == "inner"
        assert dict(cfg.CONF.lent) == {"own": "outer", "declared": 1}
    assert dict(cfg.CONF.lent) == {"own": "unset"}
    with cloud(2):
        assert cfg.CONF.lent.declared == 2


def test_an_unrelated_pytest_run_imports_no_server_and_keeps_its_names(tmp_path):
    (tmp_path / "test_other.py").write_text(
        """
import sys

def test_other(request):
    assert not {"ml2core.api", "oslo_config", "sqlalchemy"} & set(sys.modules)
    plugin = vars(sys.modules["ml2core.testing.plugin"])
    fixtures = [name for name, value in plugin.items() if "fixture" in repr(value)[:20]]
    assert fixtures and all(name.startswith("ml2_") for name in fixtures)
"""
    )
    command = [sys.executable, "-m", "pytest", "-q", "-W", "error"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "1 passed" in run.stdout, run.stdout + run.stderr


def test_files_that_the_author_had_parsed_are_back_afterwards(tmp_path, own_option):
    (tmp_path / "own.ini").write_text("[lent]\nown = mine\n")
    cfg.CONF([f"--config-file={tmp_path / 'own.ini'}"], project="acme")
    with Cloud(tmp_path, "[lent]\nown = lent\n", global_conf=True):
        assert cfg.CONF.lent.own == "lent"
    assert (cfg.CONF.lent.own, cfg.CONF.project) == ("mine", "acme")
    (tmp_path / "own.ini").unlink()
    Cloud(tmp_path, global_conf=True).close()
    assert cfg.CONF.lent.own == "unset"
