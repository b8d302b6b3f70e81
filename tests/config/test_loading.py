"""Which line gives an option its value, and what is said when none can."""

import os
import subprocess
import sys

import pytest
from oslo_config import cfg

from ml2core import config
from ml2core.api import ConfigError
from ml2core.config.options import SERVER_OPTIONS

ACME = {
    "acme": [
        cfg.StrOpt("note"),
        cfg.StrOpt("password", secret=True),
        cfg.IntOpt("pin", secret=True),
        cfg.IntOpt("size", default=3),
        cfg.URIOpt("url", schemes=["https"]),
        cfg.ListOpt("items", default=["a"]),
        cfg.DictOpt("pairs"),
        cfg.MultiStrOpt("provider"),
        cfg.BoolOpt("fast", default=False),
        cfg.FloatOpt("delay", min=0),
        cfg.StrOpt("OldStyle"),
    ]
}


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("items =", []),
        ("items = public,", ["public"]),
        ("items = fip_qos, gateway_ip_qos", ["fip_qos", "gateway_ip_qos"]),
        ('items = "fwaas_v2,vpnaas"', ["fwaas_v2", "vpnaas"]),
        ('items = "two words,more"', ["two words", "more"]),
        ("items = a:1:2,\n  b:3:4", ["a:1:2", "b:3:4"]),
        ("items = amqp=WARN,\n  sqlalchemy=WARN", ["amqp=WARN", "sqlalchemy=WARN"]),
        ("items = a,\n  size = 4", ["a"]),
        ("pairs = a:1, b:2", {"a": "1", "b": "2"}),
        ("size =", 3),
        ("url =", None),
        ("fast = True", True),
        ("fast = YES", True),
        ("note = 100%(x)s%40", "100%(x)s%40"),
        ("note = a#b", "a#b"),
        ('note = "a # b"', "a # b"),
        ("note = Zürich", "Zürich"),
        ("password = a #b;c'", "a #b;c'"),
        ("password = pa$$word", "pa$word"),
        ("password = 5$ or $5", "5$ or $5"),
        ("note = $size items", "3 items"),
        ("OldStyle = kept", "kept"),
        ("provider = a\n[acme]\nprovider = b", ["a", "b"]),
        ("size = 1\n[ACME]\nsize = 2", 2),
    ],
)
def test_a_value(load, line, expected):
    assert load(f"[acme]\n{line}\n", options=ACME).acme[line.split()[0]] == expected


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("fast =", "'' is not valid: write true or false"),
        ("size = 9k", "'9k' is not valid: write a whole number"),
        ("delay = nan", "finite"),
        ("delay = -1", "greater than or equal to 0"),
        ("pairs = a:1,", "NAME:VALUE"),
        ("note = <None>", "Remove the line"),
        ("note = a\n  size:4", "the indented line below"),
        ("note = $nothing", "$nothing names no option"),
        ("note = ${nowhere.x}", "names no option"),
        ("note = $note", "leads back to this one"),
        ("note = $url\nurl = $note", "leads back to this one"),
        ("url = https://a.example # main", "a line of its own"),
    ],
)
def test_a_bad_value(refusal, line, cause):
    first = refusal(f"[acme]\n{line}\n", options=ACME).splitlines()[0]
    assert first.startswith(f"1.ini, line 2: [acme] {line.split()[0]}: ")
    assert cause in first


def test_every_bad_value_is_named(refusal):
    lines = refusal("[DEFAULT]\nbind_port = x\n", "[ml2]\n\noverlay_ip_version = 5\n").splitlines()
    assert lines[0].startswith("1.ini, line 2: [DEFAULT] bind_port: 'x'")
    assert lines[1] == "2.ini, line 3: [ml2] overlay_ip_version: '5' is not valid: write 4 or 6."


def test_a_required_option(refusal):
    options = {"acme": [cfg.StrOpt("url", required=True)]}
    assert refusal("", options=options).startswith("[acme] url: this option needs a value")


@pytest.mark.parametrize(
    "line",
    [
        "pin = hunter2",
        "password = a$hunter2",
        "password hunter2",
        "password hunter2=",
        "hunter2",
        "[hunter2",
        "mysql://me:hunter2@db/x",
        "url = http://me:hunter2@switch",
        "size = http://me:hunter2@switch",
        "size = $password\npassword = hunter2",
        "size = 1\n  password:hunter2",
        "size = 1 password = hunter2",
        "password = hunter2\udce9",
    ],
)
def test_no_message_shows_a_secret(refusal, line):
    message = refusal(f"[acme]\n{line}\n".encode(errors="surrogateescape"), options=ACME)
    assert message.startswith("1.ini, line 2: ")
    assert "hunter2" not in message


def test_default_does_not_flow_into_other_sections(load):
    assert load("[DEFAULT]\nsize = 9\n[acme]\n", options=ACME).acme.size == 3


def test_a_reference_may_name_an_option_that_nothing_declares(load):
    text = "[DEFAULT]\nmy_ip = 192.0.2.1\n[x]\ny = 7\n[acme]\nnote = $my_ip ${x.y} $state_path\n"
    conf = load(text, "[DEFAULT]\nstate_path = /srv\n", options=ACME)
    assert conf.acme.note == "192.0.2.1 7 /srv"


OLD, NEW = "[ml2]\ntenant_network_types = vlan\n", "[ml2]\nproject_network_types = gre\n"


@pytest.mark.parametrize(
    ("files", "expected", "place"),
    [
        ([OLD], ["vlan"], "1.ini, line 2: [ml2] tenant_network_types"),
        ([NEW + OLD], ["gre"], "1.ini, line 2: [ml2] project_network_types"),
        ([OLD + NEW], ["gre"], "1.ini, line 4: [ml2] project_network_types"),
        ([NEW, OLD], ["vlan"], "2.ini, line 2: [ml2] tenant_network_types"),
        ([OLD, NEW, "[ml2]\n"], ["gre"], "2.ini, line 2: [ml2] project_network_types"),
        ([NEW, "[ml2]\ntenant_network_types =\n"], [], "2.ini, line 2: [ml2] tenant_network_types"),
        ([""], ["vxlan"], "[ml2] project_network_types"),
    ],
)
def test_old_and_new_names(load, files, expected, place):
    conf = load(*files)
    assert conf.ml2.project_network_types == expected
    assert config.location(conf, "ml2", "project_network_types") == place
    assert config.locate(conf, "[ml2] project_network_types: bad") == f"{place}: bad"


def test_the_environment_beats_the_files(load, refusal, monkeypatch):
    monkeypatch.setenv("OS_ML2__PATH_MTU", "1400")
    assert load("[ml2]\npath_mtu = 9000\n").ml2.path_mtu == 1400
    monkeypatch.setenv("OS_ML2__PATH_MTU", "big")
    assert refusal("").startswith("OS_ML2__PATH_MTU in the environment: [ml2] path_mtu: 'big'")


def test_files_and_folders_apply_from_left_to_right(tmp_path, write):
    for name in ("a/2.conf", "a/1.conf", "a/3.ini", "a/.4.conf", "b/1.conf"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(f"[DEFAULT]\nhost = {name}\n")
    (file,) = write("[DEFAULT]\nhost = file\n")
    assert config.load([file, "--config-dir=a"]).host == "a/2.conf"
    conf = config.load(["--config-dir=a", "--config-dir", "b", file])
    assert conf.host == "file"
    assert conf.config_file == [str(tmp_path / "1.ini")]
    assert conf.config_dir == [str(tmp_path / "a"), str(tmp_path / "b")]


def test_files_named_by_the_environment(write, tmp_path, monkeypatch):
    first, _ = write("[DEFAULT]\nhost = one\n", "[DEFAULT]\nhost = two\n")
    monkeypatch.setenv("OS_NEUTRON_CONFIG_DIR", str(tmp_path))
    monkeypatch.setenv("OS_NEUTRON_CONFIG_FILES", f"1.ini;{tmp_path}/2.ini;")
    assert config.load([]).host == "two"
    assert config.load([first]).host == "one"


def test_a_pipe_is_read_once():
    reader, writer = os.pipe()
    os.write(writer, b"[DEFAULT]\nhost = piped\n")
    os.close(writer)
    assert config.load([f"--config-file=/dev/fd/{reader}"]).host == "piped"
    os.close(reader)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("--config-file=gone.ini", "cannot read gone.ini: No such file"),
        ("--config-dir=gone", "cannot read gone: No such file"),
        ("--config-file=.", "Only --config-dir takes a folder"),
        ("--config-dir=1.ini", "A file goes with --config-file"),
        ("--config-file=", "needs a path"),
        ("--config-dir=a[1]", "Rename it"),
    ],
)
def test_a_source_that_cannot_be_read(write, source, message):
    with pytest.raises(ConfigError, match=message):
        config.load([*write(""), source])


def test_a_file_that_this_user_may_not_read(tmp_path):
    (tmp_path / "closed.ini").touch(0)
    tmp_path.chmod(0o755)
    program = (
        "import os; from ml2core import config; os.getuid() or os.setuid(65534); "
        "config.load(['--config-file=closed.ini'])"
    )
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True)
    assert b"cannot read closed.ini: Permission denied. Let this user read it." in done.stderr


def test_sections_show_what_nothing_declares(load):
    conf = load("[Keystone_Authtoken]\na = 1\nb = 2\n[empty]\n", '[keystone_authtoken]\na = "3"\n')
    assert config.sections(conf) == {"keystone_authtoken": {"a": "3", "b": "2"}, "empty": {}}


def test_an_option_registered_later_with_oslo_config_sees_its_value(load):
    conf = load("\ufeff[SW1]\n  host = a\n  Port = 830\n")
    conf.register_opts([cfg.StrOpt("host"), cfg.PortOpt("port")], group="sw1")
    assert dict(conf.sw1) == {"host": "a", "port": 830}


def test_libraries_may_declare_our_options_before_or_after_us(write):
    conf = cfg.ConfigOpts()
    conf.register_cli_opt(cfg.BoolOpt("debug", short="d", default=False, mutable=True))
    config.load(write("[DEFAULT]\ndebug = true\n[database]\nconnection = sqlite://\n"), conf)
    config.register(conf, SERVER_OPTIONS)
    config.register(conf, SERVER_OPTIONS)
    conf.register_opt(cfg.StrOpt("connection", help="In other words."), group="database")
    conf.register_opt(cfg.HostDomainOpt("host", default="elsewhere"))
    assert (conf.debug, conf.database.connection) == (True, "sqlite://")
