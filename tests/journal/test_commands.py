"""ml2 journal, ml2 drivers resync, and what ml2 explain says of the journal."""

import json

import pytest
from oslo_config import cfg

from ml2core import logs
from ml2core.api import PermanentFailure, RequestContext
from ml2core.cli import resync
from ml2core.cli.main import main
from ml2core.plugin.resync import queue_everything
from tests.recorder import Recorder, bind_first_segment

from .model import ModelSwitch, database_view
from .support import DOWN, metric, names, only_sqlite, owed, slow, states, stuck_in

UPDATE = "update_port_postcommit"


@pytest.fixture
def ml2(tmp_path, database, capsys, monkeypatch):
    """Runs the command in this process, with `logger` as the only configured driver."""
    ini = tmp_path / "command.ini"
    ini.write_text(f"[database]\nconnection = {database.url}\n[ml2]\nmechanism_drivers = logger\n")
    monkeypatch.setattr(logs, "setup", lambda *_, **__: None)

    def ml2(*arguments):
        monkeypatch.setattr(cfg, "CONF", cfg.ConfigOpts())
        try:
            status = main([*map(str, arguments), "--config-file", str(ini)])
        except SystemExit as usage:
            status = usage.code
        return status, "".join(capsys.readouterr())

    return ml2


@pytest.fixture
def troubled(start):
    """`logger` has a parked call with one behind it; `gone` has the same, but retrying."""
    logger, gone = (
        Recorder(**{UPDATE: PermanentFailure("no \x1b[2J way")}),
        Recorder(**{UPDATE: DOWN}),
    )
    cloud = start("[journal]\nretry_seconds = 600", logger=logger, gone=gone)
    port = cloud.port()
    for name in "12":
        cloud.update("port", port, name=name)
    logger.on.clear()
    return cloud


def test_list_and_explain(ml2, troubled):
    rows = json.loads(ml2("journal", "list", "--json")[1])
    assert [(row["driver"], row["configured"], row["state"]) for row in rows] == [
        ("gone", False, "retrying"),
        ("gone", False, "waiting"),
        ("logger", True, "parked"),
        ("logger", True, "waiting"),
    ]
    assert rows[0]["last_error"] == "OSError: the switch is down"
    text = ml2("journal", "list", "--limit", 1)[1]
    assert "gone (not configured) has 2 calls pending" in text
    assert "no \\x1b[2J way" in text
    assert "waiting" not in text
    assert "gone" not in ml2("journal", "list", "--driver", "logger")[1]
    assert f"{UPDATE} for driver logger (parked" in ml2("explain", "2")[1]


@pytest.mark.parametrize(("command", "delivered"), [("retry", ["1", "2"]), ("drop", ["2"])])
def test_retry_and_drop_let_the_queue_move(ml2, troubled, command, delivered):
    assert ml2("journal", command, owed(troubled)[0].id)[0] == 0
    troubled.drain()
    assert names(troubled.driver("logger"), UPDATE) == delivered
    assert ml2("journal", "retry", "--all")[1].startswith("1 call made due.")
    assert ml2("journal", "drop", "--driver", "gone") == (0, "2 calls dropped.\n")
    assert ml2("journal", "list") == (0, "No call is pending.\n")


@only_sqlite
def test_a_bad_choice_changes_nothing(ml2, troubled):
    before = owed(troubled)
    for arguments, complaint in [
        (["journal", "drop"], "by --all"),
        (["journal", "drop", "--all", before[0].id], "by --all"),
        (["journal", "drop", "--driver", ""], "not a driver's name"),
        (["journal", "drop", "--driver", "loger"], "no driver 'loger'"),
        (["journal", "drop", before[0].id, 999], "call 999 is not pending"),
        (["journal", "drop", 10**30], "not a positive number"),
        (["journal", "retry", before[2].id], f"waits for call {before[0].id}"),
        (["drivers", "resync", "gone"], "which has: logger"),
    ]:
        status, text = ml2(*arguments)
        assert status != 0
        assert complaint in text
    assert owed(troubled) == before


@only_sqlite
def test_a_running_call_is_not_dropped(ml2, start):
    cloud = start(logger=(logger := Recorder()))
    with stuck_in(logger, "create_network_postcommit", cloud.network):
        assert ml2("journal", "drop", "--all")[0] == 1
        assert states(cloud) == [("logger", "create_network", "running")]


def test_a_replay_is_in_order_among_live_changes(start):
    before = start(a=Recorder(bind_port=bind_first_segment))
    ports = [before.port(host="h1") for _ in range(3)]
    a, late = Recorder(), Recorder()
    cloud = start(a=a, late=late)
    for step, _ in enumerate(queue_everything(cloud._server.engine, RequestContext(), "late")):
        if step == 0:
            cloud.port()
    cloud.update("port", ports[0], name="changed")
    cloud.delete("port", ports[1])
    cloud.drain()
    switch = ModelSwitch()
    for hook, context in late.calls:
        if hook.endswith("postcommit"):
            switch.apply(hook, context.current)
    assert switch.view() == database_view(cloud)
    bound = [each for each in late.seen(UPDATE) if each.original_vif_type == "unbound"]
    assert [each.vif_type for each in bound] == ["test"] * 3
    assert len(a.seen("create_port_postcommit")) == 1


def test_resync_delivers_by_itself_if_no_server_does(ml2, start, monkeypatch, caplog):
    monkeypatch.setattr(resync, "_TAKE_UP_SECONDS", 0)
    cloud = start(a=Recorder())
    port = cloud.port()
    caplog.set_level("INFO")
    status, text = ml2("drivers", "resync", "logger")
    assert (status, owed(cloud)) == (0, [])
    assert "this command delivers them" in text
    assert "3 calls were delivered" in text
    assert port["id"] in caplog.text


@slow
@only_sqlite
def test_resync_follows_a_server_and_reports_a_driver_that_keeps_failing(site):
    with site.server(drivers="a") as before:
        for name in ("first", "second"):
            before.port(name=name)
    server = site.server("[journal]\nretry_seconds = 0.1\n").start()
    site.order("b.before.second", "fail")
    failed = server.ml2("drivers", "resync", "b", "--patience", 1)
    assert failed.returncode == 1
    assert "the switch is down" in failed.stderr
    assert metric(server, "ml2_journal_backlog", driver="b") == 1
    site.lift("b.before.second")
    done = server.ml2("drivers", "resync", "b")
    assert done.returncode == 0
    assert "6/6" in done.stdout
    assert "this command delivers" not in done.stdout
    assert site.in_step(server)
    assert len(site.calls("a")) == 6
