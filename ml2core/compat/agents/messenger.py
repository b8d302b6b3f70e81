"""Everything that is sent to Neutron's agents leaves through this recipient of the journal.

Those agents never ask again, so a message that is lost would stay lost.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence

from ml2core.api import BadChange, Change, Core, Recipient
from ml2core.rpc.errors import MessageTooLarge

from .census import Census


class Sender(ABC):
    """Turns changes into one family of messages."""

    def __init__(self, core: Core, census: Census) -> None:
        self._core, self._census = core, census

    @abstractmethod
    def audience(self, change: Change) -> Collection[str]:
        """The types of agent that must be told of it. It is called inside the transaction."""

    @abstractmethod
    def send(self, changes: Sequence[Change]) -> None:
        """Each has an audience that is there. They may have been sent before."""


class Messenger(Recipient):
    name = "neutron-agents"
    batch_size = 100

    def __init__(self, census: Census, senders: Sequence[Sender]) -> None:
        self._census, self._senders = census, senders

    def wants(self, change: Change) -> bool:
        if self._census.is_empty():
            return False
        audience = {each for sender in self._senders for each in sender.audience(change)}
        return bool(audience) and self._census.may_include(audience)

    def keep_current(self) -> None:
        self._census.keep_current()

    def deliver(self, changes: Sequence[Change]) -> None:
        for sender in self._senders:
            heard = [each for each in changes if self._census.cohorts(sender.audience(each))]
            try:
                if heard:
                    sender.send(heard)
            except MessageTooLarge as error:
                raise BadChange(error.message) from None
