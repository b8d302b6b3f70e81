"""Placement's HTTP API, reached by `[placement]`."""

from typing import Any

from oslo_config import cfg

from .endpoint import Endpoint, Unreachable

# The first version in which a provider's parent may change.
_HEADERS = {"OpenStack-API-Version": "placement 1.37", "Accept": "application/json"}


class Refused(Exception):
    """Placement has answered one request with an error."""

    def __init__(self, request: str, status: int, code: str, detail: str) -> None:
        super().__init__(f"Placement answered {request} with {status}: {detail}")
        self.status = status
        self.code = code


class Client(Endpoint):
    def __init__(self, conf: cfg.ConfigOpts) -> None:
        super().__init__(conf, "placement", "placement")

    def get(self, path: str, **query: str) -> Any:
        return self.send("GET", path, params=query)

    def send(self, method: str, path: str, body: Any = None, **more: Any) -> Any:
        reply = self.request(method, path, json=body, headers=dict(_HEADERS), **more)
        try:
            if reply.ok:
                return reply.json() if reply.content else None
            first = reply.json()["errors"][0]
            code, detail = first.get("code", ""), " ".join(first["detail"].split())
        except (ValueError, LookupError, TypeError):
            raise Unreachable(
                f"{method} {path} got {reply.status_code} from something that is not Placement"
            ) from None
        raise Refused(f"{method} {path}", reply.status_code, code, detail)
