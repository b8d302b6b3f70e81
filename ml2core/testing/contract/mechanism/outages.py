"""The backend goes down in the middle of a hook, which has then done only a part of its work."""

import contextlib
from functools import partial

from ml2core.api import ResourceDict

from .. import rules
from . import changes, tour
from .guide import Guide, OutageGuide
from .places import MAX_PLACES, Places
from .stage import HOST, Case, Request, Stage

# Each costs a whole tour.
_MAX_SERVICE_PLACES = 4


def midway(stage: Stage, case: Case, services: Guide) -> None:
    """`services` has led the tour of the services, if there was one."""
    # The tour has been through place 0, where nothing has been done yet.
    for number in range(1, MAX_PLACES):
        if stage.has_diverged or not _Life(stage, number).play(case):
            break
    stage.clear()
    for number in range(1, _MAX_SERVICE_PLACES):
        if services.effective and not stage.has_diverged:
            tour.services(services := _MidwayGuide(services, number))


class _Life:
    """Of a network and a port. Each request is cut short at the place with this `number`."""

    def __init__(self, stage: Stage, number: int) -> None:
        self._stage, self._number = stage, number
        self._has_cut = False

    def play(self, case: Case) -> bool:
        """Returns whether any request had such a place."""
        stage, cut = self._stage, self._cut
        if network := cut(
            "the create of a network", partial(stage.create, "network", case.network)
        ):
            cut("the create of a subnet", partial(stage.subnet, network, changes.INSIDE))
            port = cut("the create of a port", partial(stage.port, network, case))
            # A disabled port gets no new status, whose hook would make up for this one.
            move = {HOST: stage.hosts[1], "admin_state_up": False}
            cut("the move of a port", partial(stage.update, "port", port, move))
            cut("the delete of a port", partial(stage.delete, "port", port))
            cut("the delete of a network", partial(stage.delete, "network", network))
        return self._has_cut

    def _cut(self, title: str, request: Request) -> ResourceDict | None:
        self._stage.report.scene = title
        result, was_cut = _cut(self._stage, self._number, request)
        self._has_cut |= was_cut
        return result


class _MidwayGuide(OutageGuide):
    """Its `effective` stops are those that had a place of this number."""

    def __init__(self, earlier: Guide, number: int) -> None:
        super().__init__(earlier)
        self._number = number

    def _in_outage(self, stop: tuple[str, int], request: Request) -> ResourceDict | None:
        result, was_cut = _cut(self.stage, self._number, request)
        if was_cut:
            self.effective.append(stop)
        return result


def _cut(stage: Stage, number: int, request: Request) -> tuple[ResourceDict | None, bool]:
    """Returns the result, and whether the request's hooks had a place of this number."""
    stage.report.scene += ", with the backend going down in the middle of the hook"
    with stage.passive(rules.OUTAGES), stage.bench.insides.deferring(stage.bench.name):
        result = request()
        with contextlib.ExitStack() as down:
            places = Places(stage.bench, number, lambda: down.enter_context(stage.outage()))
            stage.spy.around = places.watching
            stage.bench.drain()
            stage.spy.around = contextlib.nullcontext
    stage.compare(rules.OUTAGES)
    return result, places.was_reached
