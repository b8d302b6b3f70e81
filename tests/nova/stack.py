"""Real Keystone, Placement, RabbitMQ and Nova on loopback, for one server to work with.

Nova takes minutes to start. To keep one up between runs of the tests:

    python -m tests.nova.stack FOLDER
    NOVA_STACK=FOLDER pytest -m nova tests/nova -k 'not evacuate'
"""

import contextlib
import json
import os
import random
import shlex
import signal
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path

from tests.processes import run
from tests.rabbitmq import Broker

#: Seconds that a host waits for network-vif-plugged before it fails the server.
_VIF_TIMEOUT = 180


@dataclass(frozen=True)
class Stack:
    folder: str
    #: Where Nova and the catalog expect the network server.
    network_port: int
    #: What the services' scripts were given and have printed, such as NOVA_URL.
    values: dict[str, str]

    @classmethod
    def kept_in(cls, folder):
        return cls(**json.loads(Path(folder, "stack.json").read_text()))

    @property
    def server_settings(self):
        """All that connects a server to the others."""
        files = ("keystone/authtoken.conf", "nova/notify.conf")
        return "".join(Path(self.folder, name).read_text() for name in files) + (
            f"[DEFAULT]\ntransport_url = {self.values['TRANSPORT_URL']}\n"
            "[placement]\nauth_type = admin_token\ntoken = admin\n"
            f"endpoint = {self.values['PLACEMENT_URL']}\n"
        )


def _free_ports(count):
    """The first of a run. They lie below those that the kernel hands out to connections."""
    while True:
        first = random.randrange(20000, 30000)
        with contextlib.suppress(OSError), contextlib.ExitStack() as probes:
            for port in range(first, first + count):
                probes.enter_context(socket.create_server(("127.0.0.1", port)))
            return first


@contextlib.contextmanager
def running(folder):
    scripts = Path(os.environ.get("ML2_PEERS", "")).resolve()
    assert (scripts / "nova-service").exists(), "set ML2_PEERS to the folder that has nova-service"
    port = _free_ports(7)
    (folder / "rabbitmq").mkdir(parents=True, exist_ok=True)
    broker = Broker(folder / "rabbitmq")
    values = {
        "NEUTRON_URL": f"http://127.0.0.1:{port}",
        "KEYSTONE_URL": f"http://127.0.0.1:{port + 1}/v3",
        "PLACEMENT_URL": f"http://127.0.0.1:{port + 2}",
        "TRANSPORT_URL": broker.url,
        "VIF_TIMEOUT": str(_VIF_TIMEOUT),
    }
    with contextlib.ExitStack() as stack:

        def start(name, *arguments):
            script, place = scripts / f"{name}-service", folder / name
            stack.callback(run, script, "down", place)
            return run(script, "up", place, *map(str, arguments), env=os.environ | values)

        stack.callback(broker.close)
        with ThreadPoolExecutor() as threads:
            keystone = threads.submit(start, "keystone", port + 1, values["NEUTRON_URL"])
            placement = threads.submit(start, "placement", port + 2)
            broker.start()
            keystone.result(), placement.result()
        values |= dict(word.split("=", 1) for word in shlex.split(start("nova", port + 3)))
        yield Stack(str(folder), port, values)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    kept = Path(sys.argv[1]).resolve()
    with contextlib.suppress(KeyboardInterrupt), running(kept) as started:
        (kept / "stack.json").write_text(json.dumps(asdict(started)))
        print(f"export NOVA_STACK={kept}", flush=True)
        signal.pause()
