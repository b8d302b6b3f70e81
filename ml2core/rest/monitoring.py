"""/healthcheck and Prometheus's /metrics."""

import contextlib
import functools
import http
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import falcon
from prometheus_client import CollectorRegistry, Counter, Histogram
from prometheus_client.multiprocess import MultiProcessCollector

from ml2core.db.database import DatabaseUnavailable
from ml2core.plugin.ml2 import Ml2Plugin

from . import metrics_folder
from .health import HealthOptions
from .metrics import Scrape

_T = TypeVar("_T")

# A database that takes longer is as good as away. Prometheus gives a scrape 10 seconds.
_PATIENCE_SECONDS = 5
# A client may invent methods, and each would be a series forever.
_METHODS = frozenset(http.HTTPMethod)
_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0)


class Monitoring:
    def __init__(self, plugin: Ml2Plugin) -> None:
        self._plugin = plugin
        self._health = HealthOptions(plugin.conf)
        self._counted = CollectorRegistry()
        self._requests = Histogram(
            "ml2_request_duration_seconds",
            "API requests.",
            ("method", "route", "status"),
            registry=self._counted,
            buckets=_BUCKETS,
        )
        self._hooks = Histogram(
            "ml2_hook_duration_seconds",
            "The time that drivers' hooks take, including those that fail.",
            ("driver", "hook"),
            registry=self._counted,
            buckets=_BUCKETS,
        )
        self._failures = Counter(
            "ml2_hook_failures", "Hooks that raised.", ("driver", "hook"), registry=self._counted
        )
        if metrics_folder.VARIABLE in os.environ:
            # Every worker's counts, and not only this process's.
            self._counted = CollectorRegistry()
            MultiProcessCollector(self._counted)  # type: ignore[no-untyped-call]
        # Apart, since a scrape also asks the type drivers, which may hang.
        self._checkers = ThreadPoolExecutor(4, "healthcheck")
        self._scrapers = ThreadPoolExecutor(4, "metrics")
        plugin.engine.journal.observers.append(self._observe_hook)

    def observe_request(self, method: str, route: str, status: int, seconds: float) -> None:
        method = method if method in _METHODS else "other"
        # The folder of the counts may have been removed, which must not fail a request.
        with contextlib.suppress(OSError):
            self._requests.labels(method, route, status).observe(seconds)

    def _observe_hook(self, driver: str, hook: str, seconds: float, failed: bool) -> None:
        with contextlib.suppress(OSError):
            self._hooks.labels(driver, hook).observe(seconds)
            self._failures.labels(driver, hook).inc(failed)

    def on_get_healthcheck(self, request: falcon.Request, response: falcon.Response) -> None:
        if not self._health.may_ask(request):
            raise falcon.HTTPNotFound
        if reason := self._health.why_drained():
            response.status = http.HTTPStatus.SERVICE_UNAVAILABLE
        else:
            _ask(self._checkers, self._plugin.engine.database.check_health)
        response.content_type, response.text = falcon.MEDIA_TEXT, reason or "OK"

    on_head_healthcheck = on_get_healthcheck

    def on_get_metrics(self, request: falcon.Request, response: falcon.Response) -> None:
        response.content_type = "text/plain; version=0.0.4; charset=utf-8"
        ask = functools.partial(_ask, self._scrapers)
        response.data = Scrape(self._plugin, self._counted, ask).text()


def _ask(threads: ThreadPoolExecutor, question: Callable[[], _T]) -> _T:
    """In another thread, since a frozen database neither answers nor hangs up."""
    answer = threads.submit(question)
    try:
        return answer.result(_PATIENCE_SECONDS)
    except TimeoutError:
        answer.cancel()
        raise DatabaseUnavailable(f"no answer in {_PATIENCE_SECONDS} seconds") from None
