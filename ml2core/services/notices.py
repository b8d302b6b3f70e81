"""Tell the agents of chosen hosts to ask again about some resources."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from ml2core.api import Bus, Change, Recipient, Write, chunks

# Some 200 kB.
_IDS_PER_CAST = 5000


class Notices(Recipient):
    """Each is a cast of `method`, whose arguments are lists of ids."""

    batch_size = 100

    def __init__(self, name: str, bus: Bus, topic: str, method: str) -> None:
        self.name, self._bus, self._topic, self._method = name, bus, topic, method
        #: Each gives hosts whose agents do not know the method, and are told in another way.
        self.exceptions: list[Callable[[], Iterable[str]]] = []

    def send(self, write: Write, about: str, hosts: Iterable[str], **ids: Sequence[str]) -> None:
        """It goes out after the commit, in order with the others `about` the same id."""
        notice = {"id": about, "hosts": sorted(hosts), "ids": ids}
        request = write.context.to_dict()
        change = Change(kind=self.name, operation="update", current=notice, request=request)
        if notice["hosts"]:
            write.announce(change)

    def wants(self, change: Change) -> bool:
        return change.kind == self.name and self._bus.is_heard(self._topic)

    def deliver(self, changes: Sequence[Change]) -> None:
        by_host: dict[str, list[tuple[str, str]]] = defaultdict(list)
        excepted = {host for hosts in self.exceptions for host in hosts()}
        for notice in (change.current for change in changes):
            for host in sorted(set(notice["hosts"]) - excepted):
                by_host[host] += [(name, i) for name, ids in notice["ids"].items() for i in ids]
        for host, named_ids in by_host.items():
            for some in chunks(named_ids, _IDS_PER_CAST):
                arguments = defaultdict(list)
                for name, resource_id in some:
                    arguments[name].append(resource_id)
                context = changes[-1].context
                self._bus.cast(context, self._topic, self._method, arguments, host=host)
