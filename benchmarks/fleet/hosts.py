"""Many L2 agents in a process. Each is the real one, with a datapath that does nothing."""

import gc
import json
import logging
import multiprocessing
import os
import sys
import threading
import time
from ipaddress import ip_address
from typing import NamedTuple

from ml2core import config
from ml2core.agent.l2.agent import L2Agent
from ml2core.api import ServiceUnavailable, constants
from ml2core.api.datapath import Datapath
from ml2core.rpc import MessageBus
from tests.processes import eventually, install

ENTRY_POINT = f"[ml2core.agent.datapaths]\nnothing = {__name__}:Nothing"
# Fewer than oslo.messaging's pool has connections.
CALLS_AT_ONCE = 16


class Event(NamedTuple):
    at: float
    host: str
    #: A call's method, "update", "reconnected", "failed" or "reached".
    kind: str
    #: The bytes of JSON that the host received.
    size: int = 0


def configurations(host):
    endpoint = ip_address("198.18.0.1") + int(host.removeprefix("h"))
    return {"tunnel_types": ["vxlan"], "tunneling_ip": str(endpoint)}


class Nothing(Datapath):
    agent_type = constants.AGENT_TYPE_OVS
    vif_types = ("ovs",)
    features = frozenset({"sources", "rules", "stateless", "qos", "incoming", "trunks"})

    def __init__(self, conf, commands):
        super().__init__(conf, commands)
        self.taps, self.wanted = {}, None
        self.changed = self.applied = lambda: None

    def configurations(self):
        return configurations(self.conf.host)

    def devices(self):
        return self.taps

    def watch(self, changed):
        self.changed = changed
        return [_NoWork()]

    def apply(self, wanted):
        self.wanted = wanted
        self.applied()
        return {}


class _NoWork:
    """With no worker at all, the agent would poll for devices."""

    start = stop = wait = lambda self: None


class SharedBus(MessageBus):
    """A rack's. Hundreds of threads that all try to connect would take every core."""

    def __init__(self, conf):
        super().__init__(conf)
        self.is_refused = False
        self._places = threading.Semaphore(CALLS_AT_ONCE)

    def call(self, *arguments, **options):
        with self._places:
            if self.is_refused:
                raise ServiceUnavailable("The broker is down.")
            return super().call(*arguments, **options)


class NotingBus:
    """One host's use of the bus. It has no other method, so no message passes unnoted."""

    def __init__(self, bus, note):
        self._bus, self._note = bus, note
        self.has_reported = threading.Event()

    def call(self, context, topic, method, arguments, **options):
        try:
            answer = self._bus.call(context, topic, method, arguments, **options)
        except Exception:
            self._note("failed")
            raise
        self._note(method, len(json.dumps(answer)))
        if method == "update_device_list":
            self.has_reported.set()
        return answer

    def subscribe(self, topic, receive, on_return):
        def received(arguments):
            self._note("update", len(json.dumps(arguments)))
            receive(arguments)

        def returned():
            self._note("reconnected")
            on_return()

        return self._bus.subscribe(topic, received, returned)


class Rack:
    """The hosts of one process.

    Each has its own queue and connection for updates. They share the connections for calls, since
    oslo.messaging's threads for a thousand hosts would keep two cores busy.
    """

    def __init__(self, folder, transport_url):
        self._folder, self._url = folder, transport_url
        install(folder, "nothing", "", ENTRY_POINT)
        sys.path.append(str(folder))
        logging.basicConfig(filename=folder / "log", format="%(asctime)s %(name)s %(message)s")
        self._bus = SharedBus(self._conf(folder.name))
        self._datapaths, self._events = {}, []
        self._awaited, self._reached = None, set()

    def start(self, taps_by_host):
        """One after another, as a cloud grows."""
        for host, taps in taps_by_host.items():
            bus = NotingBus(self._bus, lambda *facts, host=host: self._note(host, *facts))
            agent = L2Agent(self._conf(host), bus)
            datapath = self._datapaths[host] = agent.datapath
            datapath.taps = dict.fromkeys(taps, 1)
            datapath.applied = lambda host=host: self._look_for_awaited(host)
            agent.start()
            eventually(bus.has_reported.is_set, 600)
            # A real agent's collector does not go through other hosts' objects.
            gc.freeze()

    def plug(self, host, tap, network_id, mac):
        """Every rack is told, and notes when each of its hosts learns where the port is."""
        self._awaited, self._reached = (network_id, mac), set()
        if datapath := self._datapaths.get(host):
            datapath.taps = datapath.taps | {tap: 1}
            datapath.changed()

    def unplug(self, host, tap):
        if datapath := self._datapaths.get(host):
            datapath.taps = {name: 1 for name in datapath.taps if name != tap}
            datapath.changed()

    def refuse_calls(self, is_refused):
        """While the broker is down, calls fail without trying it. Subscribers do try."""
        self._bus.is_refused = is_refused

    def events(self):
        """Those since the last call."""
        count = len(self._events)
        taken, self._events[:count] = self._events[:count], []
        return taken

    def holdings(self):
        """For each host: its ports, its forwarding entries, and the addresses in its rules."""
        return [
            (
                len(wanted.ports),
                sum(len(table.remotes) for table in wanted.forwarding.values()),
                len(set().union(*{r.remotes or () for p in wanted.ports for r in p.rules})),
            )
            for wanted in (datapath.wanted for datapath in self._datapaths.values())
        ]

    def _conf(self, host):
        ini = self._folder / f"{host}.ini"
        ini.write_text(
            f"[DEFAULT]\nhost = {host}\ntransport_url = {self._url}\n[agent]\ndatapath = nothing"
        )
        return config.load([f"--config-file={ini}"])

    def _note(self, host, kind, size=0):
        self._events.append(Event(time.monotonic(), host, kind, size))

    def _look_for_awaited(self, host):
        if self._awaited and host not in self._reached:
            network_id, mac = self._awaited
            table = self._datapaths[host].wanted.forwarding.get(network_id)
            if table and any(remote.mac == mac for remote in table.remotes):
                self._reached.add(host)
                self._note(host, "reached")


class RackProcess:
    def __init__(self, folder, transport_url):
        context = multiprocessing.get_context("spawn")
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=_serve, args=(theirs, folder, transport_url))
        self.process.start()
        theirs.close()

    def close(self):
        self.process.kill()
        self.process.join()


def _serve(pipe, folder, transport_url):
    # Each thread that waits for the interpreter wakes this often, and there are a thousand.
    sys.setswitchinterval(0.1)
    rack = Rack(folder, transport_url)
    try:
        while True:
            method, *arguments = pipe.recv()
            pipe.send(getattr(rack, method)(*arguments))
    except EOFError:
        os._exit(0)
