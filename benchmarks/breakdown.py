"""Where a port's time goes, on a durable MariaDB and with RabbitMQ, but without the HTTP server.

python -m benchmarks.breakdown
"""

import collections
import contextlib
import functools
import signal
import statistics
import tempfile
from pathlib import Path

from ml2core.testing import Cloud
from tests.databases import MariaDB
from tests.rabbitmq import Broker
from tests.statements import counting

from .compare import LIKE_NEUTRON
from .measuring import milliseconds

PORTS, BATCH = 2000, 20
LIBRARIES = {
    "pymysql": "PyMySQL",
    "sqlalchemy": "SQLAlchemy",
    "falcon": "falcon, with its test client",
    **dict.fromkeys(("amqp", "kombu", "oslo_messaging"), "oslo.messaging and the broker"),
    "oslo_versionedobjects": "oslo.versionedobjects",
    **dict.fromkeys(("ml2core", "ml2drivers"), "ml2core"),
}


def owner_of(frame):
    """The innermost known library on the stack, or what it is waiting for."""
    stack = []
    while frame:
        package = frame.f_globals.get("__name__", "").split(".")[0]
        stack.append((package, frame.f_code.co_qualname))
        frame = frame.f_back
    if {("pymysql", "Connection._read_bytes"), ("pymysql", "Connection._write_bytes")} & set(stack):
        return "the rows and the commit" if ("ml2core", "_commit") in stack else "other answers"
    if ("threading", "Event.wait") in stack:
        return "the thread that sends to the broker"
    return next((LIBRARIES[name] for name, _ in stack if name in LIBRARIES), "other")


def sampled(step, samples):
    signal.signal(signal.SIGALRM, lambda _, frame: samples.update([owner_of(frame)]))
    signal.setitimer(signal.ITIMER_REAL, 0.001, 0.0031)
    try:
        return milliseconds(step)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def report(label, each_ms, samples):
    print(f"{label}: {each_ms:.2f} ms a port")
    for name, count in samples.most_common():
        print(f"  {count / samples.total():4.0%} {name}")


def measure(cloud, label, host):
    cloud.subnet(network := cloud.network(), "10.0.0.0/16")
    create = functools.partial(cloud.port, network, host=host)
    create()
    with counting(cloud) as statements:
        create()
    cloud.drain()
    steps = {
        f"{label}, {len(statements)} statements": lambda: [create() for _ in range(BATCH)],
        f"its messages, {BATCH} ports at a time": cloud.drain,
    }
    results = {name: ([], collections.Counter()) for name in steps}
    for _ in range(PORTS // BATCH):
        for name, (times, samples) in results.items():
            times.append(sampled(steps[name], samples) / BATCH)
    for name, (times, samples) in results.items():
        report(name, statistics.median(times), samples)


def main():
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        (broker := stack.enter_context(contextlib.closing(Broker(folder)))).start()
        database = stack.enter_context(MariaDB(durable=True))
        ini = f"[DEFAULT]\ntransport_url = {broker.url}\nagent_down_time = 3600\n{LIKE_NEUTRON}"
        cloud = stack.enter_context(Cloud(folder, f"{ini}[database]\nconnection = {database.url}"))
        cloud.heartbeat("h1")
        measure(cloud, "create a port", None)
        measure(cloud, "create a bound port", "h1")


if __name__ == "__main__":
    main()
