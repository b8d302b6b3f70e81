"""Time ml2core and a running Neutron side by side.

    python -m benchmarks.compare --neutron URL --neutron-transport URL --database URL

ml2core is started here, with a private RabbitMQ. Give it an empty database on Neutron's database
server, and as many workers as Neutron has. Neutron must run without authentication. Without
--neutron, only ml2core is timed.
"""

import argparse
import collections
import contextlib
import json
import statistics
import tempfile
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ml2core import config
from ml2core.api import PeriodicWorker, ServiceUnavailable
from ml2core.rpc import MessageBus, PluginClient
from tests.databases import MariaDB
from tests.processes import ServerProcess, eventually
from tests.rabbitmq import Broker

from .measuring import TimingClient, worker_megabytes

HOST = "bench-host"
LIKE_NEUTRON = """
service_plugins = router
[ml2]
mechanism_drivers = openvswitch,l2population
extension_drivers = port_security
"""


@contextlib.contextmanager
def live_agent(folder, transport_url):
    """Heartbeats as the Open vSwitch agent of HOST, so that its ports really bind."""
    ini = folder / f"agent-{uuid.uuid4()}.ini"
    ini.write_text(f"[DEFAULT]\ntransport_url = {transport_url}")
    state = {"agent_type": "Open vSwitch agent", "binary": "bench", "topic": "N/A", "host": HOST}
    state["configurations"] = {"tunnel_types": ["vxlan"], "tunneling_ip": "192.0.2.1"}
    with contextlib.closing(MessageBus(config.load([f"--config-file={ini}"]))) as bus:

        def report():
            with contextlib.suppress(ServiceUnavailable):
                return PluginClient(bus, HOST).report_state(state)

        eventually(report, 120)
        (heart := PeriodicWorker(report, 20)).start()
        yield
        heart.stop()


class Contender:
    def __init__(self, url):
        self.url, self.api = url, TimingClient(url)
        self.owner = {"project_id": uuid.uuid4().hex}
        self.times = collections.defaultdict(list)
        self.api.call("PUT", f"quotas/{self.owner['project_id']}", {"quota": {"port": -1}})
        self.crowded = self.new_network()

    def timed(self, label, result=None):
        self.times[label].append(self.api.seconds * 1000)
        return result

    def new_network(self):
        network = self.timed("create network", self.api.network(self.owner))
        self.timed("create subnet", self.api.subnet(network, "10.0.0.0/16", **self.owner))
        return network

    def single(self):
        api, network = self.api, self.new_network()
        port = self.timed("create port", api.port(network, self.owner))
        bound = self.timed("create bound port", api.port(network, self.owner, host=HOST))
        assert bound["binding:vif_type"] == "ovs", f"{self.url} did not bind: {bound}"
        api.delete("port", bound)
        for kind, resource in (("port", port), ("network", network)):
            self.timed(f"show {kind}", api.show(kind, resource))
            self.timed(f"update {kind}", api.update(kind, resource, name="renamed"))
            self.timed(f"delete {kind}", api.delete(kind, resource))

    def bulk(self):
        ports = [{"network_id": self.crowded["id"], **self.owner}] * 100
        self.timed("bulk of 100 ports", self.api.call("POST", "ports", {"ports": ports}))

    def listing(self):
        ports = self.api.search("port", f"network_id={self.crowded['id']}")
        assert len(self.timed("list 1,000 ports", ports)) == 1000

    def ports_a_second(self, clients=16, seconds=15):
        def create(_):
            api, made = TimingClient(self.url), 0
            while time.monotonic() < started + seconds:
                made += bool(api.port(network, self.owner))
            return made

        network, started = self.new_network(), time.monotonic()
        with ThreadPoolExecutor(clients) as pool:
            return sum(pool.map(create, range(clients))) / (time.monotonic() - started)


def latencies(contenders):
    """They take turns, so that a change in the machine's load falls on both."""
    for each in contenders:
        each.single()
        each.times.clear()
    for step, rounds in ((Contender.single, 30), (Contender.bulk, 10), (Contender.listing, 7)):
        for number in range(rounds):
            for each in contenders[:: -1 if number % 2 else 1]:
                step(each)
    labels = contenders[0].times
    return {
        label: [statistics.median(each.times[label]) for each in contenders] for label in labels
    }


def main(arguments=None):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--neutron", metavar="URL")
    parser.add_argument("--neutron-transport", metavar="URL", help="Neutron's transport_url")
    parser.add_argument("--database", metavar="URL", help="by default a private MariaDB")
    parser.add_argument("--workers", type=int, default=1, help="above 1, measure throughput only")
    parser.add_argument(
        "--json", type=Path, help="also write the medians here, for benchmarks.plot"
    )
    args = parser.parse_args(arguments)
    if args.neutron and not args.neutron_transport:
        parser.error("--neutron needs --neutron-transport, for the agent")

    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        (broker := stack.enter_context(contextlib.closing(Broker(folder)))).start()
        database = args.database or stack.enter_context(MariaDB(durable=True)).url
        ini = f"api_workers = {args.workers}\ntransport_url = {broker.url}\n{LIKE_NEUTRON}"
        server = ServerProcess(folder, f"{ini}[database]\nconnection = {database}")
        server.ml2("db", "upgrade").check_returncode()
        started = time.monotonic()
        stack.enter_context(server)
        print(f"ml2core's first answer: {time.monotonic() - started:.2f} s")
        sides = {server.url: broker.url, args.neutron: args.neutron_transport}
        for transport_url in filter(None, sides.values()):
            stack.enter_context(live_agent(folder, transport_url))
        contenders = [Contender(url) for url in filter(None, sides)]

        if args.workers > 1:
            rates = [each.ports_a_second() for each in contenders]
            print("ports a second from 16 clients:", *(f"{rate:.1f}" for rate in rates))
            return
        rows = latencies(contenders)
        print(f"{'median, ms':20} {'ml2core':>9}" + f" {'Neutron':>9}  ratio" * bool(args.neutron))
        for label, (ours, *theirs) in rows.items():
            print(
                f"{label:20} {ours:9.2f}", *(f"{each:9.1f} {each / ours:5.1f}x" for each in theirs)
            )
        print(f"ml2core's worker: {worker_megabytes(server):.0f} MB")
        if args.json:
            args.json.write_text(json.dumps(rows))


if __name__ == "__main__":
    main()
