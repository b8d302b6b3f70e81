"""Tell the agents of chosen hosts to ask again about some resources."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

from ml2core.api import FOLLOWS_FEEDS, Change, Core, Feed, Recipient, RequestContext, Write, chunks

# Some 200 kB.
_IDS_PER_CAST = 5000


class _NoticeFeed(Feed):
    """By host. Its tables are empty: an update only names items, each an argument and an id."""

    def __init__(self, name: str) -> None:
        self.name = name

    def wants(self, change: Change) -> bool:
        return change.kind == self.name

    def touched(self, change: Change) -> Iterable[tuple[str, str]]:
        if change.kind != self.name:
            return ()
        items = [f"{name} {each}" for name, ids in change.current["ids"].items() for each in ids]
        return [(host, item) for host in change.current["hosts"] for item in items]

    def read(self, key: str, items: Collection[str] | None) -> dict[str, Any]:
        return {}


class Notices(Recipient):
    """Each is an update of the feed `name`, or else a cast of `method` with lists of ids."""

    batch_size = 100

    def __init__(self, name: str, core: Core, topic: str, method: str) -> None:
        self.name, self._core, self._topic, self._method = name, core, topic, method
        self._bus = core.bus
        core.producer.add_feed(_NoticeFeed(name))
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
        excepted |= self._following({host for each in changes for host in each.current["hosts"]})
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

    def _following(self, hosts: set[str]) -> set[str]:
        return {
            agent["host"]
            for agent in self._core.get_agents(RequestContext(), {"host": sorted(hosts)})
            if agent["topic"] == self._topic and agent["configurations"].get(FOLLOWS_FEEDS)
        }
