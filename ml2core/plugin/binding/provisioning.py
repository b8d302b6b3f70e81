"""A port's status, and the provisioning blocks that keep it from becoming ACTIVE."""

import logging
from collections.abc import Callable, Collection, Iterable

from ml2core.api import (
    ApiError,
    Document,
    InvalidInput,
    RequestContext,
    ServiceUnavailable,
    constants,
    stored,
)
from ml2core.engine.engine import Engine
from ml2core.engine.write import Write

from .model import Binding

LOG = logging.getLogger(__name__)


class Provisioning:
    """Each call is one write for any number of ports, and returns the ids of those that it met.

    With a `host`, a port that is bound elsewhere is left alone, like one that does not exist.
    """

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def set_status(
        self, context: RequestContext, ids: Iterable[str], status: str, host: str | None = None
    ) -> list[str]:
        if status not in constants.PORT_STATUSES:
            raise InvalidInput(f"{status!r} is not one of {', '.join(constants.PORT_STATUSES)}.")
        return self.edit(context, ids, lambda port: port | {"status": status}, host)

    def block(self, context: RequestContext, ids: Iterable[str], entity: str) -> list[str]:
        return self.edit(context, ids, lambda port: stored.with_block(port, entity))

    def unblock(self, context: RequestContext, ids: Iterable[str], entity: str) -> list[str]:
        return self.edit(context, ids, lambda port: _without_block(port, entity))

    def complete(
        self, context: RequestContext, ids: Iterable[str], entity: str, host: str | None = None
    ) -> list[str]:
        if self._engine.database.in_transaction:
            raise RuntimeError("provisioning_complete must be called outside any transaction")
        return self.edit(context, ids, lambda port: stored.without_block(port, entity), host)

    def edit(
        self,
        context: RequestContext,
        ids: Iterable[str],
        edit: Callable[[Document], Document],
        host: str | None = None,
    ) -> list[str]:
        """Change ports' blocks and status. Drivers are called only if the status changes."""
        ids = list(ids)

        def work(write: Write) -> list[str]:
            found = write.lock("port", ids).values()
            ports = [port for port in found if host in (None, Binding.of(port).host)]
            changed = []
            for port in ports:
                new = edit(port)
                if new["status"] == port["status"]:
                    write.amend("port", new)
                else:
                    changed.append(new)
            write.replace("port", changed)
            return [port["id"] for port in ports]

        return self._engine.write(context, work) if ids else []


def try_each(
    ids: Collection[str], change: Callable[[Collection[str]], object]
) -> dict[str, ApiError]:
    """Change all in one write. If a driver refuses that, return the ports that it refuses."""
    try:
        change(ids)
    except ServiceUnavailable:
        raise
    except ApiError as refusal:
        if len(ids) > 1:
            return {key: error for one in ids for key, error in try_each([one], change).items()}
        LOG.warning("The status of port %s stays as it is: %s", *ids, refusal)
        return dict.fromkeys(ids, refusal)
    return {}


def _without_block(port: Document, entity: str) -> Document:
    return port | {"_blocks": [each for each in port["_blocks"] if each != entity]}
