"""Follow one chassis in OVN's southbound database, and show there that the agent lives."""

import contextlib
import logging
import socket
import ssl
import time
import uuid
from collections.abc import Callable
from typing import Any

from oslo_config import cfg
from ovs import poller, stream
from ovs.db import idl

from ml2core.api import ConfigError

from . import networks
from .networks import Binding, Networks

LOG = logging.getLogger(__name__)

_ID_KEY, _SEEN_KEY = "neutron:ovn-metadata-id", "neutron:ovn-metadata-sb-cfg"
#: Neutron's agent derives its id from this, so a host keeps its place in the list of agents.
_ID_ROOT = uuid.UUID("d34bf9f6-da32-4871-9af8-15a4626b41ab")
_PATIENCE_SECONDS = _LOOK_UP_SECONDS = 10

_TEXT = {"type": "string"}
_TEXTS = {"type": {"key": "string", "min": 0, "max": "unlimited"}}
_MAP = {"type": {"key": "string", "value": "string", "min": 0, "max": "unlimited"}}
#: The columns that are read. With a schema of its own, the agent can start before the database.
_TABLES = {
    "Chassis": {"name": _TEXT},
    "Chassis_Private": {"name": _TEXT, "nb_cfg": {"type": "integer"}, "external_ids": _MAP},
    "Port_Binding": {"logical_port": _TEXT, "type": _TEXT, "mac": _TEXTS, "external_ids": _MAP},
}


def set_up_tls(conf: cfg.ConfigOpts) -> None:
    if not any(remote.startswith("ssl:") for remote in conf.ovn.ovn_sb_connection):
        return
    options = conf.ovn
    key, certificate = options.ovn_sb_private_key, options.ovn_sb_certificate
    try:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_cert_chain(certificate or "", key or "", "")
        context.load_verify_locations(options.ovn_sb_ca_cert or "")
    except OSError as error:
        raise ConfigError(
            "[ovn] ovn_sb_connection: ssl: needs PEM files in ovn_sb_private_key, "
            f"ovn_sb_certificate and ovn_sb_ca_cert: {error}"
        ) from None
    stream.Stream.ssl_set_private_key_file(key)
    stream.Stream.ssl_set_certificate_file(certificate)
    stream.Stream.ssl_set_ca_cert_file(options.ovn_sb_ca_cert)


class Southbound:
    """A copy of the rows that concern one host. One thread calls `follow` again and again."""

    def __init__(
        self, conf: cfg.ConfigOpts, chassis: str, publish: Callable[[Networks], None]
    ) -> None:
        """`publish` is given only a whole view, and none while the chassis is not registered."""
        self._remotes: list[str] = conf.ovn.ovn_sb_connection
        self._probe_interval: int = conf.ovn.ovsdb_probe_interval
        self._chassis, self._publish = chassis, publish
        self._write_at = self._look_up_at = 0.0
        self._complain_at: float | None = time.monotonic() + _PATIENCE_SECONDS
        self._open(_addresses(self._remotes) or self._remotes)

    def _open(self, addresses: list[str]) -> None:
        tables = {name: {"columns": columns} for name, columns in _TABLES.items()}
        schema = idl.SchemaHelper(schema_json={"name": "OVN_Southbound", "tables": tables})
        schema.register_all()
        self._idl = idl.Idl(",".join(addresses), schema, self._probe_interval, leader_only=False)
        for table in ("Chassis", "Chassis_Private"):
            self._idl.cond_change(table, [["name", "==", self._chassis]])
        self._idl.cond_change("Port_Binding", [False])
        self._addresses = addresses
        self._published: object = None

    def follow(self) -> None:
        """Take in what has changed, then wait for more, for up to a second."""
        if time.monotonic() > self._look_up_at:
            self._look_up_at = time.monotonic() + _LOOK_UP_SECONDS
            if (addresses := _addresses(self._remotes)) not in ([], self._addresses):
                self.close()
                self._open(addresses)
        self._idl.run()
        if self._idl.state == self._idl.IDL_S_MONITORING and self._rows("Chassis"):
            self._complain_at = time.monotonic() + _PATIENCE_SECONDS
            self._look()
            self._sign()
        elif self._complain_at and time.monotonic() > self._complain_at:
            self._complain_at = None
            LOG.warning(
                "Waiting for chassis %s at %s; are the database and ovn-controller running?",
                self._chassis,
                ",".join(self._remotes),
            )
        waiting = poller.Poller()
        self._idl.wait(waiting)
        waiting.timer_wait(1000)
        waiting.block()

    def close(self) -> None:
        self._idl.close()

    def _rows(self, table: str) -> list[Any]:
        return list(self._idl.tables[table].rows.values())

    def _look(self) -> None:
        """The chassis leads to its ports, and they to their networks' local ports."""
        version = (self._idl.change_seqno, self._idl.cond_seqno)
        if version == self._published:
            return
        bindings = [
            Binding(row.logical_port, row.type, row.mac, row.external_ids)
            for row in self._rows("Port_Binding")
        ]
        here = ["uuid", str(self._rows("Chassis")[0].uuid)]
        # A port that is about to move here has this host as an additional chassis.
        columns = ("chassis", "additional_chassis")
        wanted: list[object] = [[column, "includes", here] for column in columns]
        switches = {b.external_ids.get(networks.SWITCH_KEY, "") for b in bindings if b.is_guest}
        for switch in sorted(switches):
            pairs = [[networks.OWNER_KEY, networks.LOCAL_PORT_OWNER], [networks.SWITCH_KEY, switch]]
            wanted.append(["external_ids", "includes", ["map", pairs]])
        self._idl.cond_change("Port_Binding", wanted)
        if self._idl.tables["Port_Binding"].condition_state.acked == wanted:
            self._published = version
            self._publish(networks.read(bindings))

    def _sign(self) -> None:
        """The server counts nb_cfg up, and ovn-controller copies it. To echo it shows life."""
        for row in self._rows("Chassis_Private"):
            ids = row.external_ids
            is_signed = _ID_KEY in ids and ids.get(_SEEN_KEY) == str(row.nb_cfg)
            if is_signed or time.monotonic() < self._write_at:
                return
            self._write_at = time.monotonic() + 1
            transaction = idl.Transaction(self._idl)
            row.setkey("external_ids", _ID_KEY, ids.get(_ID_KEY) or _agent_id(self._chassis))
            row.setkey("external_ids", _SEEN_KEY, str(row.nb_cfg))
            transaction.commit()


def _addresses(remotes: list[str]) -> list[str]:
    """The `ovs` package looks up no host names by itself."""
    found = []
    for remote in remotes:
        scheme, *host, port = remote.split(":")
        if scheme == "unix":
            found.append(remote)
            continue
        with contextlib.suppress(OSError):
            places = socket.getaddrinfo(":".join(host).strip("[]"), port, type=socket.SOCK_STREAM)
            found += (f"{scheme}:[{place[4][0]}]:{port}" for place in places)
    return sorted(found)


def _agent_id(chassis: str) -> str:
    try:
        chassis_id = uuid.UUID(chassis)
    except ValueError:
        chassis_id = uuid.uuid5(_ID_ROOT, chassis)
    return str(uuid.uuid5(chassis_id, "metadata_agent"))
