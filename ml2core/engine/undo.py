"""Take back a committed create that a driver has failed, while its client still waits."""

import logging
from collections.abc import Callable, Collection, Sequence

from ml2core.api import ApiError, MechanismDriverError, RequestContext
from ml2core.journal.calls import Call
from ml2core.journal.journal import Journal, Recorded
from ml2core.managers.loading import as_api_error

from . import notifications
from .kind import Kind
from .write import Write

LOG = logging.getLogger(__name__)


class Undo:
    """It does nothing for a write that is not a client's create."""

    def __init__(
        self,
        run: Callable[[RequestContext, Callable[[Write], None]], None],
        journal: Journal,
        write: Write,
        created: tuple[Kind, Sequence[str]] | None,
        owed: Recorded,
    ) -> None:
        self._run, self._journal = run, journal
        self._write, self._created, self._owed = write, created, owed
        self._failure: ApiError | None = None

    def after_failed_call(self, call: Call, error: BaseException) -> bool:
        """Whether the create was undone."""
        if not self.after_refusal([call.resource_id]):
            return False
        context = self._write.context
        self._failure = as_api_error(error, MechanismDriverError, call.driver, call.hook, context)
        return True

    def after_refusal(self, refused: Collection[str]) -> bool:
        """Undo the create if it was of these resources, and say whether that was done."""
        if self._created is None or not set(refused) <= set(self._created[1]):
            return False
        kind, ids = self._created

        def work(write: Write) -> None:
            for document in write.lock(kind.name, ids).values():
                kind.resource.undo_create(write, document)
            # Billing may have been notified of the create already.
            notifications.deleted(write, kind, ids)
            # What goes with them, such as a group's rules, must not be created either.
            gone = {c.current["id"] for c in write.changes if c.operation == "delete"}
            self._journal.cancel_creates(write.tx, {*ids, *gone}, self._owed.token)

        try:
            self._run(self._write.context, work)
        except ApiError as refusal:
            LOG.warning("the new %s stands, since undoing it was refused: %s", kind.name, refusal)
            return False
        return True

    def raise_if_undone(self) -> None:
        if self._failure is not None:
            raise self._failure
