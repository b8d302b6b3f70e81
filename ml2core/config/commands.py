"""The work of `ml2 config check` and `ml2 config sample`."""

import contextlib
import logging
import textwrap
from collections.abc import Callable, Iterator, Sequence

from oslo_config import cfg, types

from ml2core.api import ConfigError

from .ini import fold_section
from .installed import Owner, owners
from .loading import parse
from .review import Report, review
from .values import bad_values, declare

_PREFACE = """\
# Every option of ml2core and of the installed drivers, commented out, with its default.
# The server and the agents may share a file. `ml2 config check` tells what they make of it.
"""


def check(
    sources: Sequence[str], conf: cfg.ConfigOpts, start: Callable[[cfg.ConfigOpts], object]
) -> Report:
    """Find all that is wrong. `start` makes the server's own checks, raising `ConfigError`.

    What `start` logs as a warning is one in the report too.
    """
    try:
        parse(sources, conf)
    except ConfigError as error:
        return Report(errors=str(error).splitlines())
    declared = list(owners())
    errors: list[str] = []
    for owner in declared:
        if owner.is_on(conf):
            declare(conf, owner.options)
            errors += bad_values(conf, owner.options)
    logged: list[str] = []
    try:
        with _collecting_warnings(logged):
            start(conf)
    except ConfigError as error:
        errors += [line for line in str(error).splitlines() if not line.startswith(tuple(errors))]
    except (cfg.Error, ValueError):
        # It read a value that is already reported, in words that keep secrets.
        if not errors:
            raise
    report = review(conf, declared)
    report.errors = list(dict.fromkeys(errors))
    report.warnings += dict.fromkeys(logged)
    return report


@contextlib.contextmanager
def _collecting_warnings(messages: list[str]) -> Iterator[None]:
    class Collector(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            messages.append(record.getMessage())

    collector, loggers = Collector(logging.WARNING), ("ml2core", "ml2drivers")
    for name in loggers:
        logging.getLogger(name).addHandler(collector)
    try:
        yield
    finally:
        for name in loggers:
            logging.getLogger(name).removeHandler(collector)


def options_by_section() -> dict[str, list[tuple[cfg.Opt, Owner]]]:
    """Every installed option, once, with the first part or plugin that declares it."""
    sections: dict[str, dict[str, tuple[cfg.Opt, Owner]]] = {}
    for owner in owners():
        for section, opts in owner.options.items():
            for opt in opts:
                sections.setdefault(fold_section(section), {}).setdefault(opt.dest, (opt, owner))
    return {section: list(entries.values()) for section, entries in sections.items()}


def sample() -> str:
    lines = [_PREFACE]
    for section, entries in options_by_section().items():
        lines.append(f"[{section}]\n")
        for opt, owner in entries:
            notes = f"{meaning_of(opt)} {condition_of(owner)}".strip()
            lines += textwrap.wrap(notes, 100, initial_indent="# ", subsequent_indent="# ")
            for text in defaults_of(opt):
                lines.append(f"#{opt.dest} = {text}".rstrip().replace("\n", "\n#    "))
            lines.append("")
    return "\n".join(lines)


def meaning_of(opt: cfg.Opt) -> str:
    # Some libraries' help has no full stop.
    notes = [f"{opt.help.rstrip('. ')}."] if opt.help else []
    if choices := getattr(opt.type, "choices", None):
        named = [str(choice) for choice in choices if choice not in (None, "")]
        notes.append(f"One of: {', '.join(named)}.")
    if opt.required:
        notes.append("Required.")
    return " ".join(notes)


def condition_of(owner: Owner) -> str:
    return "Read if {} is in [{}] {}.".format(owner.name, *owner.switch) if owner.switch else ""


def defaults_of(opt: cfg.Opt) -> Iterator[str]:
    """The default as it is written in a file. An option that may be repeated can have several."""
    default = opt.default if opt.sample_default is None else opt.sample_default
    for value in default if opt.multi and isinstance(default, list) and default else [default]:
        text = _format(value)
        if isinstance(opt.type, types.List | types.Dict) and opt.type.bounds and value is not None:
            text = f"{{{text}}}" if isinstance(value, dict) else f"[{text}]"
        yield text


def _format(value: object) -> str:
    if isinstance(value, dict):
        return ",".join(f"{key}:{_format(item)}" for key, item in value.items())
    if isinstance(value, list | tuple):
        return ",".join(map(_format, value))
    if isinstance(value, bool):
        return str(value).lower()
    return "" if value is None else str(value)
