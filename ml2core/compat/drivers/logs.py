"""Keep passwords out of what a driver logs or raises, and capture why it declines a port."""

import contextlib
import logging
import re
import threading
from collections.abc import Iterator

from oslo_config import cfg

from ml2core import config

_SECRET_OPTION = re.compile(r"(^|_)(password|passwd|passphrase|secret|token|api_?key)$")


class Secrets:
    """The values of the options that are named like a password, in any section."""

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        values = {
            value
            for section in config.sections(conf).values()
            for name, value in section.items()
            if value and _SECRET_OPTION.search(name)
        }
        forms = {form for v in values for form in (v, v.replace("$$", "$"), repr(v)[1:-1])}
        # A short one counts only as a whole word, or "admin" would garble "admin_state_up".
        patterns = [
            re.escape(form) if len(form) >= 8 else rf"(?<![\w-]){re.escape(form)}(?![\w-])"
            for form in sorted(forms, key=len, reverse=True)
        ]
        self._pattern = re.compile("|".join(patterns)) if patterns else None

    def hide(self, text: str) -> str:
        return self._pattern.sub("****", text) if self._pattern else text

    def keep_from_logs(self) -> None:
        for handler in logging.getLogger().handlers:
            handler.addFilter(self._clean)

    def _clean(self, record: logging.LogRecord) -> bool:
        record.msg, record.args = self.hide(_message(record)), ()
        if record.exc_info:
            record.exc_text = self.hide(logging.Formatter().formatException(record.exc_info))
        return True


class Complaints(logging.Handler):
    """Neutron's drivers have no `decline`: they log a warning or an error instead."""

    def __init__(self, package: str) -> None:
        super().__init__(logging.WARNING)
        self._by_thread: dict[int, list[str]] = {}
        logging.getLogger(package).addHandler(self)

    @contextlib.contextmanager
    def collected(self) -> Iterator[list[str]]:
        """The messages that the driver's package logs in this thread, within the block."""
        thread = threading.get_ident()
        try:
            yield self._by_thread.setdefault(thread, [])
        finally:
            self._by_thread.pop(thread, None)

    def emit(self, record: logging.LogRecord) -> None:
        self._by_thread.get(threading.get_ident(), []).append(_message(record))


def _message(record: logging.LogRecord) -> str:
    try:
        return record.getMessage()
    except (KeyError, TypeError, ValueError):
        # A slip in a log call must not fail the hook that made it.
        return f"{record.msg} {record.args}"
