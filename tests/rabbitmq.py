"""A private RabbitMQ, on loopback ports and in a folder of its own."""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import time

import pytest

# Debian's /usr/sbin/rabbitmq-server would switch to the system's user and folders.
SERVER = "/usr/lib/rabbitmq/bin/rabbitmq-server"


def _free_ports(count):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [each.getsockname()[1] for each in sockets]
    for each in sockets:
        each.close()
    return ports


class Broker:
    """`url` stays the same across `stop` and `start`."""

    def __init__(self, folder):
        self._server = SERVER if os.path.exists(SERVER) else shutil.which("rabbitmq-server")
        if not self._server:
            raise RuntimeError("RabbitMQ is missing: apt-get install rabbitmq-server")
        self.port, self._epmd_port, distribution_port = _free_ports(3)
        self.url = f"rabbit://guest:guest@127.0.0.1:{self.port}/"
        self._log = folder / "rabbitmq.log"
        self._node = self._epmd = None
        (folder / "plugins").write_text("[].")
        (folder / "rabbitmq.conf").write_text(
            f"listeners.tcp.1 = 127.0.0.1:{self.port}\ndisk_free_limit.absolute = 1MB\n"
            # The least that docs/reference/messaging.md asks for.
            "max_message_size = 1048576\n"
        )
        self._environment = {
            "PATH": os.environ["PATH"],
            "LANG": "C.UTF-8",
            "HOME": str(folder),
            "ERL_EPMD_ADDRESS": "127.0.0.1",
            "ERL_EPMD_PORT": str(self._epmd_port),
            "ERL_CRASH_DUMP_SECONDS": "0",
            # Idle schedulers would otherwise spin, and starve the tests.
            "ERL_FLAGS": "-kernel inet_dist_use_interface {127,0,0,1} "
            "+sbwt none +sbwtdcpu none +sbwtdio none",
            "RABBITMQ_NODENAME": "tests@localhost",
            "RABBITMQ_DIST_PORT": str(distribution_port),
            "RABBITMQ_CONF_ENV_FILE": str(folder / "none"),
            "RABBITMQ_CONFIG_FILE": str(folder / "rabbitmq.conf"),
            "RABBITMQ_ADVANCED_CONFIG_FILE": str(folder / "none.config"),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(folder / "plugins"),
            "RABBITMQ_MNESIA_BASE": str(folder / "data"),
            "RABBITMQ_LOG_BASE": str(folder),
            "RABBITMQ_LOGS": "-",
            # The script then becomes the node, rather than its parent.
            "RUNNING_UNDER_SYSTEMD": "true",
        }

    def start(self):
        """Return once it takes connections. It may be running already."""
        if not self._epmd:
            # Left to itself the node would start an epmd that outlives it.
            self._epmd = self._launch("epmd", self._epmd_port)
        if not self._node:
            self._node = self._launch(self._server, self.port)

    def stop(self):
        """Crash the broker. As in any restart, queues and their messages are lost."""
        _end(self._node)
        self._node = None

    @contextlib.contextmanager
    def frozen(self):
        """Its connections stay open, and nothing is answered."""
        self._node.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._node.send_signal(signal.SIGCONT)

    def close(self):
        self.stop()
        _end(self._epmd)

    def _launch(self, program, port):
        with self._log.open("a") as log:
            process = subprocess.Popen(
                ["setpriv", "--pdeathsig", "KILL", program],
                env=self._environment,
                cwd=self._log.parent,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        deadline = time.monotonic() + 150
        while process.poll() is None and time.monotonic() < deadline:
            try:
                socket.create_connection(("127.0.0.1", port), timeout=5).close()
                return process
            except OSError:
                time.sleep(0.1)
        _end(process)
        raise RuntimeError(f"{program} did not start:\n{self._log.read_text()[-3000:]}")


def _end(process):
    if process:
        process.kill()
        process.wait()


@pytest.fixture(scope="session")
def rabbitmq_broker(tmp_path_factory):
    """The run's one broker, for fixtures that outlive a test."""
    broker = Broker(tmp_path_factory.mktemp("rabbitmq"))
    try:
        broker.start()
        yield broker
    finally:
        broker.close()


@pytest.fixture
def rabbitmq(rabbitmq_broker):
    """The broker, running even if an earlier test stopped it."""
    rabbitmq_broker.start()
    return rabbitmq_broker
