"""The query string of a list: filters, fields, sorting and pages."""

from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import parse_qs, urlencode

import falcon

from ml2core.api import BadRequest, HTTPBadRequest, ResourceDict, parsers
from ml2core.api.parsers import parse_value
from ml2core.engine.listing import Page, matches

_NOT_FILTERS = ("fields", "sort_key", "sort_dir", "limit", "marker", "page_reverse")


class Query:
    def __init__(self, request: falcon.Request) -> None:
        self._request = request
        # WSGI hands over the bytes as Latin-1.
        text = request.query_string.encode("latin-1", "replace").decode(errors="replace")
        self._values = parse_qs(text, keep_blank_values=True) if text else {}

    @property
    def filters(self) -> dict[str, list[str]]:
        return {name: values for name, values in self._values.items() if name not in _NOT_FILTERS}

    def page(self) -> Page:
        keys, directions = self.given("sort_key"), self.given("sort_dir")
        if len(keys) != len(directions):
            raise HTTPBadRequest("Each sort_key needs a sort_dir, and the other way round.")
        if odd := [each for each in directions if each not in ("asc", "desc")]:
            raise HTTPBadRequest(f"{odd} is invalid value for sort_dir; use asc or desc.")
        try:
            # PostgreSQL is handed the limit as a 32-bit integer.
            limit = min(parsers.integer(0)(self._values.get("limit", [0])[-1]), 2**31 - 1)
        except ValueError as error:
            raise BadRequest(f"limit must be an integer, 0 or greater: {error}.") from None
        sorts = [(key, way == "asc") for key, way in zip(keys, directions, strict=True)]
        if not limit:
            return Page(sorts)
        reverse = parse_value("page_reverse", parsers.boolean, self._last("page_reverse") or False)
        return Page(sorts, limit, self._last("marker"), reverse)

    def select_fields(self, views: Sequence[ResourceDict]) -> Sequence[ResourceDict]:
        if not (fields := self.given("fields")):
            return views
        return [{name: view[name] for name in fields if name in view} for view in views]

    def narrow(self, reply: Mapping[str, Any] | None) -> Mapping[str, Any] | None:
        """Apply the filters and fields to an action's reply, if that is a list of objects."""
        for name, items in (reply or {}).items():
            if isinstance(items, list) and all(isinstance(item, dict) for item in items):
                for key, wanted in self.filters.items():
                    items = [i for i in items if key not in i or matches(i[key], wanted)]
                return {**(reply or {}), name: self.select_fields(items)}
        return reply

    def links(self, page: Page, ids: Sequence[str]) -> list[dict[str, str]]:
        """As in Neutron, a full page links onward even if it is the last."""
        full, links = len(ids) == page.limit, []
        if full or page.reverse:
            links.append(self._link("next", ids[-1:]))
        if full or not page.reverse:
            links.append(self._link("previous", ids[:1], page_reverse="True"))
        return links

    def _link(self, relation: str, edge: Sequence[str], **more: str) -> dict[str, str]:
        values: dict[str, Any] = {
            name: each
            for name, each in self._values.items()
            if name not in ("marker", "page_reverse")
        }
        if edge:
            values["marker"] = edge[0]
        url = f"{self._request.prefix}{self._request.path}?{urlencode(values | more, doseq=True)}"
        return {"rel": relation, "href": url}

    def given(self, name: str) -> list[str]:
        return [value for value in self._values.get(name, ()) if value]

    def _last(self, name: str) -> str | None:
        return self._values.get(name, [""])[-1] or None
