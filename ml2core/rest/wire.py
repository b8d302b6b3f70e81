"""JSON in and out, with Neutron's error format and this server's limits."""

import http
import json
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NoReturn

import falcon
import msgspec

from ml2core.api import ApiError, HTTPBadRequest, ServiceUnavailable
from ml2core.db.spool import Spool

LOG = logging.getLogger(__name__)

MAX_BODY_BYTES = 8 * 1024 * 1024
MAX_DEPTH = 32
# What a request costs follows its items, not its bytes. An ordinary port has 10 to 20.
MAX_ITEMS = 50_000


class HTTPRequestEntityTooLarge(ApiError):
    status = 413
    default_message = f"The body is larger than the limit of {MAX_BODY_BYTES} bytes (8 MiB)."


def read_json(request: falcon.Request) -> Any:
    """The body; None if there is none."""
    if "json" not in request.context:
        request.context.json = _parse(request)
    return request.context.json


def _parse(request: falcon.Request) -> Any:
    try:
        if (request.content_length or 0) > MAX_BODY_BYTES:
            raise HTTPRequestEntityTooLarge
        # A chunked body states no length, so the read itself is bounded.
        chunked = request.get_header("Transfer-Encoding") is not None
        raw = (request.stream if chunked else request.bounded_stream).read(MAX_BODY_BYTES + 1)
    except TimeoutError as error:
        raise falcon.HTTPError(
            408,
            description=f"The body is incomplete: {error.strerror}.",
            headers={"Connection": "close"},
        ) from None
    except OSError as error:
        raise HTTPBadRequest(f"The body could not be read: {error}.") from None
    if len(raw) > MAX_BODY_BYTES:
        raise HTTPRequestEntityTooLarge
    if not raw.strip():
        return None
    try:
        # Unlike msgspec, json lets a lone surrogate through, to be refused by its attribute's name.
        body = json.loads(raw, parse_constant=_refuse_constant)
    except RecursionError:
        raise _too_deep() from None
    except ValueError as error:
        raise HTTPBadRequest(f"Malformed JSON in the request's body: {error}.") from None
    _check_size(body)
    return body


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a JSON value")


def _too_deep() -> HTTPBadRequest:
    return HTTPBadRequest(f"The JSON is nested deeper than the limit of {MAX_DEPTH}.")


def _check_size(body: Any) -> None:
    level, items = [body] if isinstance(body, dict | list) else [], 0
    for _ in range(MAX_DEPTH):
        items += sum(map(len, level))
        if items > MAX_ITEMS:
            raise HTTPBadRequest(
                f"The body has more than {MAX_ITEMS} items, the limit for all its lists and "
                "objects together. Split the request."
            )
        level = [
            child
            for parent in level
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(child, dict | list)
        ]
        if not level:
            return
    raise _too_deep()


def encode_list(
    name: str, pieces: Iterable[Sequence[Any]], more: Callable[[], Mapping[str, Any]]
) -> Iterator[bytes]:
    """`{name: [every piece's items], **more()}`. `more` is asked after the last piece."""
    yield msgspec.json.encode({name: []}).removesuffix(b"]}")
    for number, piece in enumerate(filter(None, pieces)):
        if number:
            yield b","
        yield msgspec.json.encode(piece)[1:-1]
    rest = more()
    yield b"]," + msgspec.json.encode(rest)[1:] if rest else b"]}"


def send_spool(response: falcon.Response, body: Spool) -> None:
    if body.is_in_memory:
        response.data = b"".join(body)
    else:
        # The WSGI server closes it, also when the client has gone.
        response.stream, response.content_length = body, body.size


def send(response: falcon.Response, body: Any, status: int = 200) -> None:
    response.status = 204 if body is None else status
    if body is not None:
        response.data = msgspec.json.encode(body)


def send_error(
    request: falcon.Request, response: falcon.Response, error: Exception, params: object
) -> None:
    if isinstance(error, ApiError):
        status, kind, message = error.status, error.error_type, error.message
        response.set_headers(error.headers)
        if isinstance(error, ServiceUnavailable):
            LOG.warning("%s", error)
    elif isinstance(error, falcon.HTTPError):
        status = error.status_code
        known = http.HTTPStatus(status)
        kind = "HTTP" + known.phrase.replace(" ", "")
        message = error.description or f"{known.phrase}: {request.method} {request.path}"
        response.set_headers(error.headers or {})
    else:
        LOG.error("%s %r failed", request.method, request.path, exc_info=error)
        status, kind = 500, "HTTPInternalServerError"
        message = "The request failed. The server's log has the cause, under this request's id."
    response.status = status
    fault = {"type": kind, "message": str(message)[:2000], "detail": ""}
    response.data = json.dumps({"NeutronError": fault}).encode()
