"""A real server inside the test's process, with a client and builders."""

import contextlib
import json
import os
import tempfile
import textwrap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import falcon.testing
from oslo_config import cfg

from ml2core.api import Core, Driver, RequestContext, ResourceDict, constants
from ml2core.config import load, register
from ml2core.config.loading import environment_name, sections
from ml2core.config.options import SERVER_OPTIONS
from ml2core.db import tables
from ml2core.engine.write import Write
from ml2core.journal.backlog import Backlog, Selection
from ml2core.managers.loading import first_name
from ml2core.server import Server, load_drivers

from .fake_agent import FakeAgent
from .global_conf import borrowed

# In the shell of a developer who also runs a server, these lead to that server's data.
_NOT_FROM_THE_ENVIRONMENT = (
    ("DEFAULT", "state_path"),
    ("DEFAULT", "transport_url"),
    ("database", "connection"),
)
_ANY_CALL = tables.journal.select().with_only_columns(tables.journal.c.id).limit(1)


@dataclass(frozen=True)
class Reply:
    """The API's response to one request."""

    status: int
    #: The JSON; None if there is no body.
    body: Any
    headers: Mapping[str, str]

    @property
    def error(self) -> tuple[int, str]:
        """The status and the error's type, such as `(404, "PortNotFound")`."""
        return self.status, self.body["NeutronError"]["type"] if self.status >= 400 else ""

    @property
    def message(self) -> str:
        return str(self.body["NeutronError"]["message"])


class RequestFailed(AssertionError):
    def __init__(self, reply: Reply) -> None:
        super().__init__(f"{reply.status} {reply.body}")
        self.reply = reply


class ApiClient:
    """A client of Neutron's API. Paths are below /v2.0/; the helpers raise `RequestFailed` on an
    error.
    """

    def request(
        self, method: str, path: str, body: Any = None, headers: Mapping[str, str] | None = None
    ) -> Reply:
        """Send a request and return the reply. `body` is sent as JSON, unless it is bytes."""
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        target = path if path.startswith("/") else f"/v2.0/{path}"
        status, raw, received = self._send(method, target, data, dict(headers or {}))
        is_json = raw and "json" in received.get("content-type", "")
        return Reply(status, json.loads(raw) if is_json else raw.decode() or None, received)

    def _send(
        self, method: str, target: str, data: bytes | None, headers: dict[str, str]
    ) -> tuple[int, bytes, dict[str, str]]:
        """Returns the status, the body and the headers, with their names in lower case."""
        raise NotImplementedError

    def call(self, method: str, path: str, body: Any = None) -> Any:
        """Send a request, and return the reply's body without its outer key."""
        reply = self.request(method, path, body)
        if reply.status >= 400:
            raise RequestFailed(reply)
        return next(iter(reply.body.values())) if reply.body else None

    def create(self, kind: str, attributes: Mapping[str, Any] = {}, /, **more: Any) -> ResourceDict:
        return dict(self.call("POST", f"{kind}s", {kind: {**attributes, **more}}))

    def update(
        self, kind: str, resource: ResourceDict, attributes: Mapping[str, Any] = {}, /, **more: Any
    ) -> ResourceDict:
        return dict(self.call("PUT", f"{kind}s/{resource['id']}", {kind: {**attributes, **more}}))

    def show(self, kind: str, resource: ResourceDict) -> ResourceDict:
        return dict(self.call("GET", f"{kind}s/{resource['id']}"))

    def search(self, kind: str, query: str = "") -> list[ResourceDict]:
        return list(self.call("GET", f"{kind}s?{query}"))

    def delete(self, kind: str, resource: ResourceDict) -> None:
        self.call("DELETE", f"{kind}s/{resource['id']}")

    def network(self, attributes: Mapping[str, Any] = {}, /, **more: Any) -> ResourceDict:
        return self.create("network", attributes, **more)

    def subnet(
        self, network: ResourceDict, cidr: str = "192.0.2.0/24", **more: Any
    ) -> ResourceDict:
        version = 6 if ":" in cidr else 4
        return self.create(
            "subnet", network_id=network["id"], cidr=cidr, ip_version=version, **more
        )

    def port(
        self,
        network: ResourceDict | None = None,
        attributes: Mapping[str, Any] = {},
        /,
        *,
        host: str | None = None,
        **more: Any,
    ) -> ResourceDict:
        """Create a port. Without a network, it gets a new one with a subnet. With a host, it is a
        VM's port.
        """
        if network is None:
            self.subnet(network := self.network())
        bound = {"binding:host_id": host, "device_owner": "compute:test"} if host else {}
        return self.create("port", {"network_id": network["id"], **bound, **attributes}, **more)


class Cloud(ApiClient):
    """A server on SQLite in `directory`, configured by the ini text `config`.

    `drivers` are instances by name, for drivers that have no entry point. With `background` off,
    nothing happens between requests, and `drain` delivers what is deferred or due for a retry.
    With `global_conf` the options are also those of oslo.config's `cfg.CONF`, as in `ml2 serve`.
    """

    def __init__(
        self,
        directory: str | os.PathLike[str],
        config: str = "",
        *,
        drivers: Mapping[str, Driver] | None = None,
        background: bool = False,
        global_conf: bool = False,
    ) -> None:
        with contextlib.ExitStack() as self._cleanup:
            conf = self._cleanup.enter_context(borrowed()) if global_conf else None
            conf = load(self._sources(Path(directory), config), conf)
            register(conf, SERVER_OPTIONS)
            for section, option in _NOT_FROM_THE_ENVIRONMENT:
                if environment_name(section, option) in os.environ:
                    written = sections(conf).get(section, {}).get(option)
                    self._override(conf, section, option, written or None)
            self._server = self._build(conf, drivers or {})
            self._cleanup.callback(self._server.stop)
            self._server.app.secure()
            self._server.schema.prepare()
            self._server.initialize()
            if background:
                self._server.start()
            self._cleanup = self._cleanup.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._cleanup.close()

    @property
    def core(self) -> Core:
        """What drivers have as `self.core`."""
        return self._server.core

    def drain(self) -> int:
        """Deliver the calls that are due. Returns how many succeeded."""
        return self._server.sweep.drain()

    def driver(self, name: str) -> Any:
        """The server's instance of a driver."""
        for manager in self._server.drivers.managers:
            if (found := first_name(name, manager.drivers)) in manager.drivers:
                return manager.drivers[found]
        raise LookupError(f"no driver called {name!r} is turned on; name it in the ini text")

    def agent(
        self, host: str, agent_type: str = constants.AGENT_TYPE_OVS, **configurations: Any
    ) -> FakeAgent:
        """Create a fake agent, and send its first heartbeat."""
        agent = FakeAgent(Insides(self), host, agent_type, configurations)
        agent.heartbeat()
        return agent

    def heartbeat(
        self, host: str, agent_type: str = constants.AGENT_TYPE_OVS, **configurations: Any
    ) -> str:
        """Send one heartbeat of such an agent. Returns "new", "alive" or "revived"."""
        return FakeAgent(Insides(self), host, agent_type, configurations).heartbeat()

    def _sources(self, directory: Path, text: str) -> list[str]:
        directory.mkdir(parents=True, exist_ok=True)
        # A folder for each start, since a second server may share the directory's database.
        folder = Path(tempfile.mkdtemp(prefix="etc-", dir=directory))
        state_path = str(directory).replace("$", "$$")
        base = f"[DEFAULT]\nstate_path = {state_path}\n[database]\nsqlite_synchronous = false\n"
        (folder / "base.ini").write_text(base, encoding="utf-8")
        (folder / "test.ini").write_text(textwrap.dedent(text), encoding="utf-8")
        return [f"--config-file={folder / name}" for name in ("base.ini", "test.ini")]

    def _override(self, conf: cfg.ConfigOpts, section: str, option: str, value: object) -> None:
        group = None if section == "DEFAULT" else section
        conf.set_override(option, value, group)
        self._cleanup.callback(conf.clear_override, option, group)

    def _build(self, conf: cfg.ConfigOpts, drivers: Mapping[str, Driver]) -> Server:
        return Server(conf, load_drivers(conf, drivers))

    def _send(
        self, method: str, target: str, data: bytes | None, headers: dict[str, str]
    ) -> tuple[int, bytes, dict[str, str]]:
        path, _, query = target.partition("?")
        result = falcon.testing.simulate_request(
            self._server.app, method, path, query_string=query, body=data, headers=headers
        )
        return result.status_code, result.content, {k.lower(): v for k, v in result.headers.items()}


class Insides:
    """All that the kit and the fake agents need of a server beyond its API and `core`."""

    def __init__(self, cloud: Cloud) -> None:
        self._cloud = cloud

    @property
    def _server(self) -> Server:
        # The kit replaces a cloud's server when it plays a restart.
        return self._cloud._server

    def report_state(self, state: dict[str, Any]) -> str:
        return self._server.plugin.agents.report_state(RequestContext(), state)

    def forget_heartbeat(self, host: str, agent_type: str) -> None:
        def age(write: Write) -> None:
            own = tables.agents.c.host == host, tables.agents.c.agent_type == agent_type
            for agent in write.find("agent", *own):
                write.amend("agent", agent | {"_heard_at": 0})

        self._server.engine.write(RequestContext(), age)

    def port_up(self, port_id: str, host: str) -> None:
        entity = constants.L2_AGENT_ENTITY
        self._server.plugin.provisioning.complete(RequestContext(), [port_id], entity, host)

    def port_down(self, port_id: str, host: str) -> None:
        status = constants.PORT_STATUS_DOWN
        self._server.plugin.provisioning.set_status(RequestContext(), [port_id], status, host)

    def blocks(self, port_ids: list[str]) -> set[str]:
        """The provisioning blocks that these ports have."""
        ports = self._server.engine.get("port", port_ids).values()
        return {block for port in ports for block in port["_blocks"]}

    def bind_again(self) -> None:
        """Bind the ports that have a host and no binding."""
        self._server.plugin.binder.retry(RequestContext())

    @property
    def in_transaction(self) -> bool:
        return self._server.database.in_transaction

    def is_owed(self, driver: str | None = None) -> bool:
        """Whether the journal has a pending call for this driver, or for any recipient."""
        query = _ANY_CALL.where(tables.journal.c.driver == driver) if driver else _ANY_CALL
        return bool(self._server.database.read(lambda tx: tx.connection.execute(query).first()))

    def skip_waits(self) -> None:
        """Skip the waits for retries and for dead workers' leases, so that those calls can be
        delivered now.
        """
        leased = tables.journal.update().where(tables.journal.c.lease.is_not(None))
        self._server.database.write(lambda tx: tx.connection.execute(leased.values(due_at=0)))
        Backlog(self._server.database).retry(Selection())

    @contextlib.contextmanager
    def deferring(self, driver: str) -> Iterator[None]:
        """Leave the driver's postcommit calls in the journal, for `drain`."""
        recipient = self._server.engine.journal.recipients[driver]
        usual, recipient.deferred = recipient.deferred, True
        try:
            yield
        finally:
            recipient.deferred = usual
