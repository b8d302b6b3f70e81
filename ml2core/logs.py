"""Logging, with the id of the request on each line."""

import contextlib
import contextvars
import logging
import logging.handlers
import os
import re
from collections.abc import Iterator

from oslo_config import cfg

from ml2core.api import ConfigError

_request_id: contextvars.ContextVar[str | None] = contextvars.ContextVar("request_id", default=None)
_callers_id = contextvars.ContextVar("callers_id", default="")
# The only form that oslo.middleware accepts from a caller.
_CALLERS_ID = re.compile(r"req-[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def current_request_id() -> str | None:
    return _request_id.get()


@contextlib.contextmanager
def serving(request_id: str) -> Iterator[None]:
    """Mark this thread's log lines, a driver's included, as belonging to a request."""
    token = _request_id.set(request_id)
    try:
        yield
    finally:
        _request_id.reset(token)


@contextlib.contextmanager
def called_by(header: str) -> Iterator[None]:
    """Also mark them with the caller's X-OpenStack-Request-ID, if it is well formed."""
    token = _callers_id.set(header if _CALLERS_ID.fullmatch(header) else "")
    try:
        yield
    finally:
        _callers_id.reset(token)


def _add_request_id(record: logging.LogRecord) -> bool:
    record.request_id = f"{_callers_id.get()} {_request_id.get() or '-'}".lstrip()
    return True


def setup(conf: cfg.ConfigOpts, level: int = logging.INFO, *, to_file: bool = True) -> None:
    """Configure the process's logging. One-off commands pass `to_file=False`."""
    handler: logging.Handler = logging.StreamHandler()
    if to_file and conf.log_file:
        path = os.path.join(conf.log_dir or "", conf.log_file)
        try:
            handler = logging.handlers.WatchedFileHandler(
                path, encoding="utf-8", errors="backslashreplace"
            )
        except OSError as error:
            raise ConfigError(
                f"[DEFAULT] log_file: cannot write {path}: {error.strerror}"
            ) from None
    handler.addFilter(_add_request_id)
    logging.basicConfig(
        format="%(asctime)s %(process)d %(levelname)s %(name)s [%(request_id)s] %(message)s",
        level=logging.DEBUG if conf.debug and to_file else level,
        handlers=[handler],
        force=True,
    )
    # At debug level some of these would log statements and messages, secrets and all.
    for library in ("alembic", "amqp", "oslo_messaging", "paramiko", "sqlalchemy", "stevedore"):
        logging.getLogger(library).setLevel(logging.WARNING)
    # oslo.config calls an option's older name deprecated; here both names stay.
    logging.getLogger("oslo_config").setLevel(logging.ERROR)
