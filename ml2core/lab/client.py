"""Talk to the lab's API."""

import http.client
import json
from contextlib import closing
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlencode

from .layout import Lab, LabError


class Unreachable(LabError):
    pass


@dataclass(frozen=True)
class Client:
    lab: Lab
    timeout: float = 30

    def find(self, collection: str, **filters: str) -> list[dict[str, Any]]:
        found: list[dict[str, Any]] = self.request("GET", f"{collection}?{urlencode(filters)}")
        return found

    def request(self, method: str, path: str, body: object = None) -> Any:
        """Return the resource or the list in the answer, without its envelope."""
        text = None if body is None else json.dumps(body)
        connection = http.client.HTTPConnection("127.0.0.1", self.lab.port, timeout=self.timeout)
        try:
            with closing(connection):
                connection.request(
                    method, f"/v2.0/{path}", text, {"Content-Type": "application/json"}
                )
                response = connection.getresponse()
                answer = json.loads(response.read() or "{}")
        except (OSError, http.client.HTTPException, ValueError) as error:
            raise Unreachable(
                f"the lab's server does not answer at {self.lab.url} ({error}); "
                "see `ml2 lab status`"
            ) from None
        content = next((value for key, value in answer.items() if not key.endswith("_links")), None)
        if response.status >= 400:
            raise LabError(content["message"] if isinstance(content, dict) else str(content))
        return content
