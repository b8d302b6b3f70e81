import subprocess
import sys
import threading

import pytest

from ml2core import config
from ml2core.api import (
    ApiError,
    ConfigError,
    InvalidInput,
    NotFound,
    RequestContext,
    ServiceUnavailable,
)
from ml2core.rpc import MessageBus, checked
from ml2core.rpc.arguments import context_from
from tests.processes import eventually

from .support import Calls


def echo(context, value):
    return [context.request_id, context.project_id, value]


def recorder(heard):
    def note(context, value):
        heard.append(value)

    return [note]


def bus_for(tmp_path, url):
    (tmp_path / "bus.conf").write_text(f"[DEFAULT]\ntransport_url = {url}\n")
    return MessageBus(config.load([f"--config-file={tmp_path / 'bus.conf'}"]))


def test_a_call_carries_the_context_and_passes_through_json(bus):
    bus.serve("topic", [echo])
    context = RequestContext(request_id="req-1", project_id="blue")
    assert bus.call(context, "topic", "echo", {"value": (1, 2)}) == ["req-1", "blue", [1, 2]]


def test_methods_served_later_join_the_topic(bus):
    def double(context, value):
        return 2 * value

    bus.serve("topic", [echo])
    bus.call(None, "topic", "echo", {"value": 1})
    bus.serve("topic", [double], version="1.3")
    assert bus.call(None, "topic", "double", {"value": 2}, version="1.2") == 4
    with pytest.raises(ApiError, match=r"version 1\.4"):
        bus.call(None, "topic", "double", {"value": 2}, version="1.4")


def test_two_buses_in_one_process_do_not_hear_each_other(bus):
    other, heard = MessageBus(config.load([])), []
    bus.serve("topic", [echo])
    bus.listen("news", recorder(heard))
    with pytest.raises(ServiceUnavailable, match="Nobody answered echo"):
        other.call(None, "topic", "echo", {"value": 1})
    other.cast(None, "news", "note", {"value": "theirs"}, fanout=True)
    other.close()
    bus.cast(None, "news", "note", {"value": "ours"}, fanout=True)
    assert eventually(lambda: heard) == ["ours"]


def test_casts_reach_all_or_one_host_in_order(bus):
    one, two = [], []
    bus.listen("news", recorder(one), host="h1")
    bus.listen("news", recorder(two), host="h2")
    bus.cast(None, "news", "note", {"value": "h2 only"}, host="h2")
    for number in range(50):
        bus.cast(None, "news", "note", {"value": number}, fanout=True)
    eventually(lambda: 49 in one and 49 in two)
    assert one == list(range(50))
    assert two == ["h2 only", *range(50)]


def test_errors_keep_their_class_and_have_no_traceback(bus):
    def fail(context, value):
        checked("value", value, list[str])
        raise NotFound("It is gone.")

    bus.serve("topic", [fail])
    with pytest.raises(NotFound, match=r"^It is gone\.$"):
        bus.call(None, "topic", "fail", {"value": []})
    with pytest.raises(InvalidInput, match="argument value: Expected `str`, got `int`"):
        bus.call(None, "topic", "fail", {"value": [1]})
    with pytest.raises(InvalidInput, match="missing a required argument: 'value'"):
        bus.call(None, "topic", "fail", {})


def test_on_connect_is_repeated_until_it_works_and_holds_messages_back(bus):
    heard, tries, retrying, go_on = [], Calls(), threading.Event(), threading.Event()

    def on_connect():
        tries()
        if len(tries) == 1:
            raise ServiceUnavailable("not yet")
        retrying.set()
        go_on.wait(60)
        heard.append("caught up")

    bus.listen("news", recorder(heard), on_connect=on_connect)
    assert retrying.wait(60)
    bus.cast(None, "news", "note", {"value": "message"}, fanout=True)
    go_on.set()
    eventually(lambda: len(heard) == 2)
    assert heard == ["caught up", "message"]


def test_a_topic_is_heard_only_while_somebody_listens(bus):
    assert not bus.is_heard("news")
    listener = bus.listen("news-1.0", recorder([]))
    assert bus.is_heard("news") and not bus.is_heard("other")
    listener.stop()
    assert not bus.is_heard("news")


def test_a_foreign_context_keeps_what_fits():
    context = context_from({"request_id": "a\nb", "project_id": "blue", "roles": 7, "extra": 1})
    assert (context.project_id, context.roles) == ("blue", ())
    assert context.request_id.startswith("req-")


def test_nothing_waits_for_a_broker_that_is_down(tmp_path, closed_port):
    bus = bus_for(tmp_path, f"rabbit://user:hunter2@127.0.0.1:{closed_port}/")
    with pytest.raises(ServiceUnavailable, match="transport_url") as called:
        bus.call(None, "topic", "echo", {"value": 1})
    with pytest.raises(ServiceUnavailable, match="transport_url") as cast:
        bus.cast(None, "topic", "echo", {"value": 1}, fanout=True)
    assert "hunter2" not in f"{called.value} {cast.value}"
    with pytest.raises(ServiceUnavailable, match="transport_url") as subscribed:
        bus.subscribe("topic", print, print).set_keys(["key"])()
    assert "hunter2" not in str(subscribed.value)
    bus.close()


def test_no_thread_goes_on_trying_a_broker_once_the_bus_is_closed(tmp_path, closed_port, caplog):
    before, bus = (
        set(threading.enumerate()),
        bus_for(tmp_path, f"rabbit://127.0.0.1:{closed_port}/"),
    )
    bus.listen("topic", [])
    bus.subscribe("topic", print, print)
    eventually(lambda: "Cannot join" in caplog.text and "Cannot receive" in caplog.text)
    bus.close()
    eventually(lambda: set(threading.enumerate()) <= before)


@pytest.mark.parametrize(
    "url", ["pigeon://user:hunter2@127.0.0.1/", "hunter2", "rabbit://u:hunter2@h:x/"]
)
def test_a_bad_url_is_named_but_not_shown(tmp_path, url):
    with pytest.raises(ConfigError, match="transport_url") as raised:
        bus_for(tmp_path, url).cast(None, "topic", "echo", {})
    assert "hunter2" not in str(raised.value)


def test_the_agents_side_loads_no_database():
    program = (
        "import sys, ml2core.rpc.callbacks, ml2core.rpc.l2pop, ml2core.rpc.receiver;"
        "print([m for m in ('sqlalchemy', 'ml2core.plugin', 'eventlet') if m in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"
