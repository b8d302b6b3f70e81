"""The work that `benchmarks.compare` gives to each server."""

import collections
import contextlib
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

from ml2core import config
from ml2core.api import PeriodicWorker, ServiceUnavailable
from ml2core.rpc import MessageBus, PluginClient
from tests.processes import eventually

from .measuring import TimingClient

HOST = "bench-host"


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
        try:
            yield
        finally:
            heart.stop()


class Contender:
    """One server. All that is made on it belongs to a project of its own."""

    def __init__(self, url, token=None):
        self._connect = lambda: TimingClient(url, token)
        self.api = self._connect()
        self.owner = {"project_id": uuid.uuid4().hex}
        self.times = collections.defaultdict(list)
        self.vif_types = set()
        self._quota = f"quotas/{self.owner['project_id']}"
        self.api.call(
            "PUT", self._quota, {"quota": dict.fromkeys(("network", "subnet", "port"), 10**6)}
        )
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
        self.vif_types.add(bound["binding:vif_type"])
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

    def ports_a_second(self, shared, settle=lambda: None, clients=16, seconds=8):
        """The clients use one network if it is `shared`, and otherwise one each."""

        def create(network):
            api, made = self._connect(), 0
            while time.monotonic() < started + seconds:
                made += bool(api.port(network, self.owner))
            return made

        networks = [self.crowded if shared else self.new_network() for _ in range(clients)]
        started = time.monotonic()
        with ThreadPoolExecutor(clients) as pool:
            made = sum(pool.map(create, networks))
        settle()
        return made / (time.monotonic() - started)

    def clean_up(self):
        own = f"project_id={self.owner['project_id']}&fields=id"
        for collection in ("ports", "networks", "security-groups"):
            for each in self.api.call("GET", f"{collection}?{own}"):
                self.api.call("DELETE", f"{collection}/{each['id']}")
        self.api.call("DELETE", self._quota)
