"""`ml2 config` and `ml2 serve`, run as an operator runs them."""

import json
import os
import socket
import subprocess

import pytest
from oslo_config import cfg

from ml2core import config, server
from tests.processes import ML2, ServerProcess, install

from .conftest import ETC

SAMPLES = [f"--config-file={ETC / name}" for name in ("ml2core.conf", "ml2_conf.ini")]


def ml2(*arguments, **environment):
    return subprocess.run(
        [ML2, *arguments], capture_output=True, text=True, env=os.environ | environment, timeout=60
    )


@pytest.mark.parametrize(
    ("section", "option", "value"),
    [
        ("ml2_type_vlan", "network_vlan_ranges", "physnet1:0:10"),
        ("ml2_type_vlan", "network_vlan_ranges", "physnet1:1:4095"),
        ("ml2_type_vlan", "network_vlan_ranges", "physnet1:20:10"),
        ("ml2_type_vxlan", "vni_ranges", "1:16777216"),
        ("ml2", "path_mtu", "1"),
        ("ml2", "path_mtu", "117"),
        ("DEFAULT", "global_physnet_mtu", "90"),
        ("ml2", "mechanism_drivers", "openvswich"),
        ("ml2", "tenant_network_types", "vxlna"),
        ("ml2", "external_network_type", "flatt"),
        ("DEFAULT", "bind_host", "192.0.2.1"),
        ("DEFAULT", "host", ""),
        ("DEFAULT", "state_path", ""),
    ],
)
def test_a_bad_value_is_named_with_its_place(write, section, option, value):
    sources = write(f"[{section}]\n{option} = {value}\n")
    (error, *_) = config.check(sources, cfg.ConfigOpts(), server.check).errors
    assert error.startswith(f"1.ini, line 2: [{section}] {option}")
    assert value in error


@pytest.mark.parametrize("option", ["[database] connection", "[DEFAULT] transport_url"])
def test_a_bad_url_is_named_but_not_shown(write, option):
    sources = write("{}\n{} = typo://me:hunter2@host/\n".format(*option.split()))
    (error,) = config.check(sources, cfg.ConfigOpts(), server.check).errors
    assert error.startswith(f"1.ini, line 2: {option}")
    assert "hunter2" not in error


def test_the_server_refuses_a_bad_range(write, tmp_path):
    text = f"[ml2_type_vxlan]\nvni_ranges = 1:16777216\n[DEFAULT]\nstate_path = {tmp_path}/state\n"
    done = ml2("serve", *write(text + "bind_port = 0\n"))
    assert done.returncode == 1
    assert "1.ini, line 2: [ml2_type_vxlan] vni_ranges: '1:16777216'" in done.stderr
    assert "Traceback" not in done.stderr
    assert not (tmp_path / "state").exists()


def test_the_locale_does_not_matter(write):
    sources = write("[ml2_type_flat]\nflat_networks = z\xfcrich\n[ml2]\npath_mtu = \u20ac\n")
    done = ml2("config", "check", "--json", *sources, LC_ALL="C", PYTHONUTF8="0")
    (error,) = json.loads(done.stdout)["errors"]
    assert "path_mtu: '\u20ac' is not valid" in error


def test_check_reports_each_bad_value_once(write):
    sources = write("[ml2_type_vlan]\nnetwork_vlan_ranges = a:0:1\n[agent]\nreport_interval = x\n")
    errors = config.check(sources, cfg.ConfigOpts(), server.check).errors
    assert sorted(error.split(":")[0] for error in errors) == ["1.ini, line 2", "1.ini, line 4"]


def test_check_opens_no_connection_and_writes_nothing(write, tmp_path):
    home = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "TMPDIR"), str(tmp_path))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = "me:hunter2@{}:{}".format(*listener.getsockname())
        sources = write(
            f"[DEFAULT]\nstate_path = {tmp_path}/state\nlog_file = {tmp_path}/log\n"
            f"transport_url = rabbit://{address}/\n"
            f"[database]\nconnection = mysql+pymysql://{address}/db\n"
        )
        done = ml2("config", "check", "--json", *SAMPLES, *sources, **home)
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
    nothing = {"errors": [], "warnings": [], "ignored": [], "unchecked": []}
    assert json.loads(done.stdout) == {"valid": True, **nothing}
    assert os.listdir(tmp_path) == ["1.ini"]


def test_another_packages_driver_is_in_the_sample_and_is_checked(write, tmp_path):
    source = """
        from oslo_config import cfg
        from ml2core.api import MechanismDriver
        class Acme(MechanismDriver):
            options = {"acme": [cfg.IntOpt("retries", default=3, help="How often.")]}
    """
    points = "[ml2core.mechanism_drivers]\nacme = acme:Acme\nbroken = no_such_module:Driver\n"
    install(tmp_path, "acme", source, points)
    where = {"PYTHONPATH": str(tmp_path)}
    sample = ml2("config", "sample", **where).stdout
    assert "# How often. Read if acme is in [ml2] mechanism_drivers.\n#retries = 3\n" in sample
    sources = write(sample, "[ml2]\nmechanism_drivers = acme\n[acme]\nretries = x\nretrys = 1\n")
    done = ml2("config", "check", *sources, **where)
    assert done.stdout.splitlines() == [
        "ignored: 2.ini, line 5: [acme] retrys",
        "warning: 2.ini, line 5: [acme] retrys is ignored. Did you mean retries?",
        "error: 2.ini, line 4: [acme] retries: 'x' is not valid: write a whole number in digits, "
        "with no unit.",
        "The configuration is not valid. Read the warnings above.",
    ]
    assert (done.returncode, done.stderr) == (1, "")


def test_the_samples_start_a_server_that_logs_misspellings(tmp_path):
    samples = "".join((ETC / name).read_text() for name in ("ml2core.conf", "ml2_conf.ini"))
    ini = samples.replace("bind_port = 9696", "api_worker = 1")
    with ServerProcess(tmp_path, ini) as running:
        assert running.network()["provider:network_type"] == "vxlan"
    assert "Did you mean api_workers?" in running.log.read_text()
