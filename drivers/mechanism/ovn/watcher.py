"""Follow the southbound database: which chassis live, and which ports they have wired."""

import logging
import threading
import time
from collections.abc import Callable
from typing import Any

from ovs.poller import Poller
from ovs.stream import Stream
from ovsdbapp.backend.ovs_idl import connection, idlutils

from ml2core.api import ApiError, Core, ThreadWorker

from .agents import Agents
from .chassis import Chassis
from .ovsdb import Database, select
from .status import Status

LOG = logging.getLogger(__name__)

_COLUMNS = {
    "SB_Global": ["nb_cfg"],
    "Chassis": ["name", "hostname", "other_config"],
    "Chassis_Private": ["name", "nb_cfg", "external_ids"],
    "Port_Binding": ["logical_port", "chassis", "up"],
}
_POLL_MILLISECONDS = 200
_RETRY_SECONDS = 1
_LOOK_UP_SECONDS = 10


class _Replica(connection.OvsdbIdl):  # type: ignore[misc]
    """It notes what has changed."""

    def __init__(self, *args: Any, **named: Any) -> None:
        super().__init__(*args, **named)
        self.changed_ports: set[str] = set()
        self.has_news_of_chassis = False
        #: As they were when the topology was last announced.
        self.gateways: object = None

    def notify(self, event: str, row: Any, updates: Any = None) -> None:
        if hasattr(row, "logical_port"):
            self.changed_ports.add(row.logical_port)
            return
        self.has_news_of_chassis = True
        # SB_Global is sent again after a lost connection, and nothing tells what was deleted
        # meanwhile.
        if event == "create" and not hasattr(row, "name"):
            self.gateways = None


class Watcher(ThreadWorker):
    """`on_topology` is called when it has connected, and when the gateways differ."""

    def __init__(
        self, core: Core, southbound: Database, status: Status, on_topology: Callable[[], None]
    ) -> None:
        self._southbound, self._status, self._on_topology = southbound, status, on_topology
        self._agents = Agents(core)
        self._probe_interval = core.conf.ovn.ovsdb_probe_interval
        self._report_seconds = core.conf.agent_down_time / 4
        super().__init__(self._run, threading.Event(), "ovn-watcher")

    def _run(self) -> None:
        problem = ""
        while not self._stopping.is_set():
            try:
                addresses = self._southbound.addresses()
                replica = self._connect(addresses)
                try:
                    problem = ""
                    self._follow(replica, addresses)
                finally:
                    replica.close()
            except ApiError as error:
                if problem != (problem := str(error)):
                    LOG.warning("Ports and chassis are not followed for now: %s", error)
            except Exception:
                LOG.exception("Following the southbound database failed, and starts again")
            self._stopping.wait(_RETRY_SECONDS)

    def _connect(self, addresses: list[str]) -> _Replica:
        with self._southbound.session(locked=False) as session:
            helper = idlutils.create_schema_helper(session.schema())
        for table, columns in _COLUMNS.items():
            helper.register_columns(table, columns)
        # The library has one set of these for the process. Only this connection uses it.
        key, certificate, authority = self._southbound.tls_files
        Stream.ssl_set_private_key_file(key)
        Stream.ssl_set_certificate_file(certificate)
        Stream.ssl_set_ca_cert_file(authority)
        replica = _Replica(
            ",".join(addresses), helper, probe_interval=self._probe_interval, leader_only=False
        )
        # A port that no chassis has costs nothing here.
        replica.cond_change("Port_Binding", [["chassis", "!=", ["set", []]]])
        return replica

    def _follow(self, replica: _Replica, addresses: list[str]) -> None:
        """Until it is stopped, or the servers' names lead elsewhere."""
        report_at = rest_until = look_up_at = 0.0
        while not self._stopping.is_set():
            replica.run()
            if replica.changed_ports:
                changed, replica.changed_ports = replica.changed_ports, set()
                self._status.follow_chassis(changed)
            now = time.monotonic()
            is_due = now > report_at or (replica.has_news_of_chassis and now > rest_until)
            if is_due and replica.state == replica.IDL_S_MONITORING:
                self._report(replica)
                # A thousand chassis echo at once, and each report looks at all of them.
                rest_until = now + 10 * (time.monotonic() - now)
                report_at = now + self._report_seconds
            if now > look_up_at:
                look_up_at = now + _LOOK_UP_SECONDS
                if self._southbound.addresses() not in ([], addresses):
                    return
            poller = Poller()
            replica.wait(poller)
            poller.timer_wait(_POLL_MILLISECONDS)
            poller.block()

    def _report(self, replica: _Replica) -> None:
        replica.has_news_of_chassis = False
        # Not from the replica: one that has lost its server would keep every chassis alive.
        with self._southbound.session(locked=False) as session:
            [rows] = session.read([select("SB_Global", ["nb_cfg"])])
        latest = max((row["nb_cfg"][0] for row in rows), default=0)
        rows = replica.tables["Chassis"].rows.values()
        chassis = {row.name: Chassis(row.name, row.hostname, row.other_config) for row in rows}
        self._agents.report(
            (state, echoed >= latest)
            for row in replica.tables["Chassis_Private"].rows.values()
            if row.name in chassis
            for state, echoed in chassis[row.name].agents(row.nb_cfg, row.external_ids)
        )
        serving = [
            each for each in chassis.values() if each.is_gateway or each.serves_external_ports
        ]
        gateways = {c.name: (c.is_gateway, c.serves_external_ports, c.networks) for c in serving}
        if gateways != replica.gateways:
            replica.gateways = gateways
            self._on_topology()
