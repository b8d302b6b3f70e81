"""Watch what a driver does with provisioning blocks, and with the status of ports."""

import functools
from collections.abc import Callable
from typing import Any

from ml2core.api import RequestContext, constants

from .. import rules
from ..bench import Bench


class Blocks:
    """`caller` names the driver's method that is running in this thread, if one is."""

    def __init__(
        self, bench: Bench, caller: Callable[[], str], read_backend: Callable[[], object]
    ) -> None:
        self._bench, self._report = bench, bench.report
        self._caller, self._read_backend = caller, read_backend
        #: Whether the driver has set a block other than the L2 agent's.
        self.are_used = False
        #: The backend, at each moment at which the running hook called a port ready.
        self.at_completion: list[object] = []
        self._set: set[tuple[str, str]] = set()
        self._never_set: list[tuple[str, str]] = []

    def attach(self) -> None:
        core: Any = self._bench.core
        core.add_provisioning_component = functools.partial(
            self._add, core.add_provisioning_component
        )
        core.provisioning_complete = functools.partial(self._complete, core.provisioning_complete)

    def check_rules(self) -> None:
        """Report the blocks that were completed without having been set."""
        while self._never_set:
            name, entity = self._never_set.pop()
            what = (
                f"completed the block {entity!r}, which no precommit hook had set on the port. "
                "So DHCP can make the port ACTIVE before the backend is ready"
            )
            self._report.fault(rules.BLOCKS, name, what)

    def _add(
        self, add: Callable[..., None], context: Any, object_id: str, object_type: str, entity: str
    ) -> None:
        if entity != constants.L2_AGENT_ENTITY:
            self.are_used = self._report.check(rules.BLOCKS, True)
        # A postcommit hook may run long after the binding.
        if not self._caller().endswith("postcommit"):
            self._set.add(_key(object_id, entity))
        add(context, object_id, object_type, entity)

    def _complete(
        self,
        complete: Callable[..., None],
        context: Any,
        object_id: str,
        object_type: str,
        entity: str,
    ) -> None:
        hook = self._caller()
        name = hook or "A thread of the driver"
        if self._bench.insides.in_transaction:
            self._report.fault(rules.BLOCKS, name, "called provisioning_complete in a transaction")
        elif hook == "bind_port":
            self._report.fault(rules.BLOCKS, name, "called provisioning_complete too early")
        else:
            if hook:
                self.at_completion.append(self._read_backend())
            if _key(object_id, entity) not in self._set and self._is_waiting(object_id, entity):
                self._never_set.append((name, entity))
        complete(context, object_id, object_type, entity)

    def _is_waiting(self, port_id: str, entity: str) -> bool:
        """Whether the port is bound and not yet ACTIVE. To any other the call means nothing."""
        return entity != constants.DHCP_ENTITY and any(
            port["binding:vif_type"] not in constants.UNBOUND_VIF_TYPES
            and port["status"] != constants.PORT_STATUS_ACTIVE
            for port in self._bench.core.get_ports(RequestContext(), {"id": [port_id]})
        )


def _key(port_id: str, entity: str) -> tuple[str, str]:
    # The base classes add no L2 block to some ports, so one such block is enough.
    return "" if entity == constants.L2_AGENT_ENTITY else port_id, entity
