"""Make changes one at a time, and compare the backend after each."""

import functools
import itertools
import time
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from ml2core.api import ResourceDict

from .. import rules
from .changes import Series
from .stage import Case, Request, Stage, path_of

# Seconds of waiting, for a driver's threads or for its retries, after which the kit hurries on.
_MAX_WAIT = 10
_OUTAGES_PER_TITLE = 3


class Guide:
    """Leads a driver through the tour. A request with a title is one stop."""

    def __init__(self, stage: Stage, case: Case, *, compares: bool = True) -> None:
        self.stage, self.case = stage, case
        self._compares = compares and stage.has_backend
        #: Ends the description of each stop.
        self.aside = ""
        #: The stops at which the backend changed, as their title and how often it had come up.
        self.effective: list[tuple[str, int]] = []
        self._visits: Counter[str] = Counter()

    def visit(self, title: str, request: Request) -> ResourceDict | None:
        stage = self.stage
        self._visits[title] += 1
        stage.report.scene = f"{title}, on {self.case.title}{self.aside}"
        if not self._compares or stage.has_diverged:
            return request()
        return self._stop((title, self._visits[title]), request)

    def create(self, kind: str, attributes: Mapping[str, Any], what: str) -> ResourceDict | None:
        return self.visit(f"the create of {what}", lambda: self.stage.create(kind, attributes))

    def port(self, network: ResourceDict, what: str, **more: Any) -> ResourceDict | None:
        title = f"the create of {what}"
        return self.visit(title, lambda: self.stage.port(network, self.case, **more))

    def subnet(self, network: ResourceDict, cidr: str) -> ResourceDict | None:
        return self.visit("the create of a subnet", lambda: self.stage.subnet(network, cidr))

    def delete(self, kind: str, resource: ResourceDict | None, what: str) -> None:
        if resource:
            self.visit(f"the delete of {what}", lambda: self.stage.delete(kind, resource))

    def create_and_delete(self, kind: str, attributes: Mapping[str, Any], what: str) -> None:
        self.delete(kind, self.create(kind, attributes, what), what)

    def send(self, title: str, method: str, path: str, body: object = None) -> None:
        self.visit(title, lambda: self.stage.send(method, path, body))

    def update(
        self, kind: str, resource: ResourceDict | None, every: Iterable[Series], what: str = ""
    ) -> None:
        for series in every if resource else ():
            titles = [
                f"an update of the {' and '.join(c)} of {what or f'a {kind}'}" for c in series
            ]
            # A lone update prepares the stops that follow.
            if len(series) == 1 or self._is_worth(titles):
                for title, change in zip(titles, series, strict=True):
                    self.visit(title, functools.partial(self.stage.update, kind, resource, change))

    def tag(self, kind: str, resource: ResourceDict | None) -> None:
        title = f"an update of the tags of a {kind}"
        if resource and self._is_worth([title]):
            for tags in (["kit"], []):
                self.send(title, "PUT", f"{path_of(kind, resource)}/tags", {"tags": tags})

    def _is_worth(self, titles: list[str]) -> bool:
        return True

    def _stop(self, stop: tuple[str, int], request: Request) -> ResourceDict | None:
        stage = self.stage
        before = stage.read_backend()
        result = request()
        if stage.waited > _MAX_WAIT:
            gap = "not compared after every change, since the driver's threads take too long"
            stage.report.remark(rules.MATCHES, gap)
        else:
            stage.compare()
        if stage.read_backend() != before:
            self.effective.append(stop)
        return result


class TwoServersGuide(Guide):
    """Starts a second server, with its own instance of the driver. The two take turns."""

    def __init__(self, stage: Stage, case: Case) -> None:
        super().__init__(stage, case)
        self.aside = ", by two servers in turn"
        second = stage.bench.second_server()
        with stage.bench.served_by(second):
            stage.spy.attach()
        self._servers = itertools.cycle([stage.bench.server, second])

    def visit(self, title: str, request: Request) -> ResourceDict | None:
        with self.stage.bench.served_by(next(self._servers)):
            return super().visit(title, request)


class OutageGuide(Guide):
    """Takes the backend down for the stops at which `earlier` saw it change."""

    def __init__(self, earlier: Guide) -> None:
        super().__init__(earlier.stage, earlier.case)
        self._stops: dict[str, list[int]] = {}
        for title, number in earlier.effective:
            self._stops.setdefault(title, []).append(number)
        self._seconds = 0.0

    def _is_worth(self, titles: list[str]) -> bool:
        if any(title in self._stops for title in titles):
            return True
        self._visits.update(titles)
        return False

    def _stop(self, stop: tuple[str, int], request: Request) -> ResourceDict | None:
        stage, (title, number) = self.stage, stop
        if number not in self._stops.get(title, [])[:_OUTAGES_PER_TITLE]:
            return request()
        if max(self._seconds, stage.waited) > _MAX_WAIT:
            stage.report.remark(rules.OUTAGES, "not tried for every change, since it is too slow")
            return request()
        return self._in_outage(stop, request)

    def _in_outage(self, stop: tuple[str, int], request: Request) -> ResourceDict | None:
        stage = self.stage
        stage.report.scene += ", while the backend was down"
        # A create that failed while its client waits would be undone, so the call comes later.
        with stage.passive(rules.OUTAGES), stage.bench.insides.deferring(stage.bench.name):
            result = request()
            started = time.monotonic()
            with stage.outage():
                stage.bench.drain()
            self._seconds += time.monotonic() - started
        stage.compare(rules.OUTAGES)
        return result
