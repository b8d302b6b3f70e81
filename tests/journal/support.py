import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from prometheus_client.parser import text_string_to_metric_families

from ml2core.db.tables import journal
from ml2core.journal.backlog import Backlog, Selection

DOWN = OSError("the switch is down")
VLAN_100 = {
    "provider:network_type": "vlan",
    "provider:physical_network": "physnet1",
    "provider:segmentation_id": 100,
}

#: For a test that is too slow for the default run, even on SQLite.
slow = pytest.mark.databases
only_sqlite = pytest.mark.parametrize("database", ["sqlite"], indirect=True)


class Crash(BaseException):
    """Ends a delivery on the spot, with nothing written down, as kill -9 would."""


def backlog(cloud):
    return Backlog(cloud._server.database)


def owed(cloud):
    return backlog(cloud).calls(Selection())


def states(cloud):
    return [
        (call.driver, call.hook.removesuffix("_postcommit"), call.state) for call in owed(cloud)
    ]


def let_time_pass(cloud):
    """Every lease runs out, and every retry falls due."""
    statement = journal.update().where(journal.c.due_at.is_not(None)).values(due_at=0)
    cloud._server.database.write(lambda tx: tx.connection.execute(statement))


def catch_up(cloud, *repaired):
    for recorder in repaired:
        recorder.on.clear()
    let_time_pass(cloud)
    cloud.drain()


def names(recorder, hook):
    return [context.current["name"] for context in recorder.seen(hook)]


@contextlib.contextmanager
def stuck_in(recorder, hook, work):
    """Runs `work` in a thread, which waits in its first call of the hook until the block ends."""
    reached, go_on = threading.Event(), threading.Event()

    def wait(context):
        del recorder.on[hook]
        reached.set()
        go_on.wait(60)

    recorder.on[hook] = wait
    with ThreadPoolExecutor(1) as pool:
        result = pool.submit(work)
        try:
            assert reached.wait(30)
            yield
        finally:
            go_on.set()
        result.result()


def metric(client, name, **labels):
    """The sum of the samples that have these labels; None if there is none."""
    reply = client.request("GET", "/metrics")
    assert reply.status == 200
    values = [
        sample.value
        for family in text_string_to_metric_families(reply.body)
        for sample in family.samples
        if sample.name == name and labels.items() <= sample.labels.items()
    ]
    return sum(values) if values else None
