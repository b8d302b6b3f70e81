"""HTTP to the controller."""

import base64
from collections.abc import Collection
from typing import Any, NamedTuple
from urllib.parse import urljoin

import msgspec
import urllib3

from ml2core.api import PermanentFailure, ServiceUnavailable


class Reply(NamedTuple):
    status: int
    #: The JSON of a 200, if it has any.
    body: Any = None


class Client:
    """Any thread may use it. It never retries: the journal and the workers do."""

    def __init__(self, options: Any) -> None:
        self._base = options.url.rstrip("/") + "/"
        self._timeout = options.timeout
        password = options.password or ""
        token = base64.b64encode(f"{options.username}:{password}".encode()).decode()
        self._secrets = [each for each in (token, password) if each]
        headers = {"Accept": "application/json", "Content-Type": "application/json"}
        if options.username:
            headers["Authorization"] = f"Basic {token}"
        self._pool = urllib3.PoolManager(headers=headers, maxsize=32, retries=False)

    def request(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        expect: Collection[int],
        timeout: float | None = None,
    ) -> Reply:
        """Raise unless the status is expected. A path is below `url`, unless it starts with /."""
        url = urljoin(self._base, path)
        data = None if body is None else msgspec.json.encode(body)
        try:
            reply = self._pool.request(method, url, body=data, timeout=timeout or self._timeout)
        except urllib3.exceptions.HTTPError as error:
            problem = self._shown(str(error))
            raise ServiceUnavailable(
                f"OpenDaylight did not answer {method} {url}: {problem}"
            ) from None
        answered = f"OpenDaylight answered {method} {url} with {reply.status}"
        if reply.status in (401, 403):
            raise ServiceUnavailable(f"{answered}. Check [ml2_odl] username and password.")
        if reply.status not in expect:
            # Only a malformed body would fare no better the next time.
            failure = PermanentFailure if reply.status == 400 and data else ServiceUnavailable
            raise failure(f"{answered}: {self._shown(reply.data.decode(errors='replace'))}")
        if reply.status != 200 or not reply.data:
            return Reply(reply.status)
        try:
            return Reply(200, msgspec.json.decode(reply.data, type=dict))
        except msgspec.DecodeError:
            raise ServiceUnavailable(f"{answered}, but no JSON. Check [ml2_odl] url.") from None

    def _shown(self, text: str) -> str:
        """An error page may repeat the request's headers."""
        for secret in self._secrets:
            text = text.replace(secret, "***")
        return " ".join(text.split())[:300]
