"""/healthcheck and Prometheus's /metrics."""

import http
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import falcon
import sqlalchemy as sa

from ml2core.db import tables
from ml2core.db.database import DatabaseUnavailable
from ml2core.plugin.plugin import Plugin

from .timings import Timings

_T = TypeVar("_T")

# A database that takes longer is as good as away. Prometheus gives a scrape 10 seconds.
_PATIENCE_SECONDS = 5
# A client may invent methods, and each would be a series for ever.
_METHODS = frozenset(http.HTTPMethod)


class Monitoring:
    def __init__(self, plugin: Plugin) -> None:
        self._plugin = plugin
        # SIGHUP starts new workers while the old ones finish their requests.
        self.timings = Timings(seats=4 * max(1, plugin.conf.api_workers))
        self._askers = ThreadPoolExecutor(4, "monitoring")
        plugin.journal.observers.append(self._observe_hook)

    def observe_request(self, method: str, route: str, status: int, seconds: float) -> None:
        method = method if method in _METHODS else "other"
        self.timings.observe(("request", method, route, str(status)), seconds)

    def _observe_hook(self, driver: str, hook: str, seconds: float, failed: bool) -> None:
        self.timings.observe(("failure" if failed else "success", driver, hook), seconds)

    def on_get_healthcheck(self, request: falcon.Request, response: falcon.Response) -> None:
        query = sa.select(tables.networks.c.id).limit(1)
        self._ask(lambda: self._plugin.read(lambda tx: tx.connection.scalar(query)))
        response.content_type, response.text = falcon.MEDIA_TEXT, "OK"

    on_head_healthcheck = on_get_healthcheck

    def on_get_metrics(self, request: falcon.Request, response: falcon.Response) -> None:
        # Not before it is needed, for the sake of a quick start.
        from .metrics import Scrape

        response.content_type = "text/plain; version=0.0.4; charset=utf-8"
        response.data = Scrape(self._plugin, self.timings, self._ask).text()

    def _ask(self, question: Callable[[], _T]) -> _T:
        """In another thread, since a frozen database neither answers nor hangs up."""
        answer = self._askers.submit(question)
        try:
            return answer.result(_PATIENCE_SECONDS)
        except TimeoutError:
            answer.cancel()
            raise DatabaseUnavailable(f"no answer in {_PATIENCE_SECONDS} seconds") from None
