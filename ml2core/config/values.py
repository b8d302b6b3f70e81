"""Declare options, and refuse a value that is bad or would not be read as its writer meant."""

import contextlib
import functools
import math
import os
import re
import sys
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from oslo_config import cfg, types

from ml2core.api import ConfigError

from .ini import QUOTES, Setting
from .loading import REFERENCE, environment_name, loaded, location, names_of, parse
from .options import COMMON_OPTIONS

Options: TypeAlias = Mapping[str, Sequence[cfg.Opt]]

COMMENT = re.compile(r"(^|\s)[#;]")
_SENSITIVE = re.compile(r"passw|secret|token|credential|(?<![a-z])key|://.*@|:.*@", re.I | re.S)


def load(sources: Sequence[str], conf: cfg.ConfigOpts | None = None) -> cfg.ConfigOpts:
    """Parse `--config-file=` and `--config-dir=` arguments into `conf`, or into a new object."""
    conf = cfg.ConfigOpts() if conf is None else conf
    parse(sources, conf)
    register(conf, COMMON_OPTIONS)
    _prepare_queue_manager(conf)
    return conf


def _prepare_queue_manager(conf: cfg.ConfigOpts) -> None:
    """[oslo_messaging_rabbit] use_queue_manager takes a lock, and names queues by the program."""
    # oslo.concurrency may have declared the option first, with no default.
    if not conf.oslo_concurrency.lock_path:
        conf.set_default("lock_path", "$state_path/lock", "oslo_concurrency")
    if (conf.transport_url or "").startswith(("rabbit", "kombu")):
        # Server and agents are all called ml2, and would take each other's messages.
        name = f"ml2-{zlib.crc32(os.fsencode(' '.join(sys.argv))):08x}"
        declare(conf, {"oslo_messaging_rabbit": [cfg.StrOpt("processname", default=name)]})


def register(conf: cfg.ConfigOpts, options: Options) -> None:
    """Declare options by section, and raise `ConfigError` with a line for each bad value.

    If an option is declared twice, here or by a library, the first declaration stands.
    """
    declare(conf, options)
    if complaints := list(bad_values(conf, options)):
        raise ConfigError("\n".join(complaints))


def declare(conf: cfg.ConfigOpts, options: Options) -> None:
    for section, opts in options.items():
        for opt in opts:
            loaded(conf).options.setdefault((section, opt.dest), opt)
            with contextlib.suppress(cfg.DuplicateOptError):
                if conf.register_opt(_Declared(opt), None if section == "DEFAULT" else section):
                    loaded(conf).added.append((section, opt))


class _Declared(cfg.Opt[Any]):
    """A copy of an option, which a library may declare again in its own words."""

    def __init__(self, opt: cfg.Opt) -> None:
        vars(self).update(vars(opt), multi=opt.multi, type=functools.partial(_convert, opt))

    def __ne__(self, other: object) -> bool:
        return False


def _convert(opt: cfg.Opt, value: Any) -> Any:
    kind = opt.type
    if isinstance(kind, types.List) and isinstance(value, str) and not kind.bounds:
        items = [item.strip() for item in value.split(",") if item.strip()]
        try:
            return kind(",".join(items))
        except ValueError:
            # The list's own error blames the bad item and all that follow it.
            return kind(items)
    if value == "" and not opt.multi and not isinstance(kind, types.Boolean | types.Dict):
        if opt.default is None:
            return None
        if isinstance(kind, types.Number):
            value = opt.default
    result = kind(value)
    if isinstance(result, float) and not math.isfinite(result):
        raise ValueError("it must be a finite number")
    return result


def bad_values(conf: cfg.ConfigOpts, options: Options) -> Iterator[str]:
    for section, opts in options.items():
        for opt in opts:
            if problem := _problem(conf, section, opt):
                yield f"{location(conf, section, opt.dest)}: {problem}"


def is_secret(opt: cfg.Opt, text: str) -> bool:
    return opt.secret or bool(_SENSITIVE.search(f"{opt.dest} {text}"))


def _problem(conf: cfg.ConfigOpts, section: str, opt: cfg.Opt) -> str | None:
    text = os.environ.get(environment_name(section, opt.dest))
    if text is None and (setting := loaded(conf).find(names_of(section, opt))):
        text = setting.value
        if slip := _slip(opt, setting):
            return slip
    text = text or ""
    secret = is_secret(opt, text)
    references = [match[0] for match in REFERENCE.finditer(text) if match["name"]]
    try:
        value = (conf if section == "DEFAULT" else conf[section])[opt.dest]
    except (
        cfg.NoSuchOptError,
        cfg.NoSuchGroupError,
        cfg.TemplateSubstitutionError,
        RecursionError,
    ):
        shown = "a $name in the value" if secret or not references else " or ".join(references)
        return f"{shown} names no option, or leads back to this one. Write $$ for a dollar sign."
    except (ValueError, TypeError) as error:
        # A type's own message may quote the value, and with it what a $name stood for.
        if secret or references or ("\n" in text and "=" in text):
            advice = opt.help or f"It takes a {getattr(opt.type, 'type_name', 'different value')}."
            return f"the value is not valid, and is not shown as it may be confidential. {advice}"
        return f"{text!r} is not valid: {_reason(opt, error)}."
    if value is None and opt.required:
        return "this option needs a value. Set it."
    return None


def _reason(opt: cfg.Opt, error: Exception) -> str:
    kind = opt.type
    reason = str(error).split(" is not valid: ", 1)[-1].rstrip(".")
    if isinstance(kind, types.Boolean):
        return "write true or false"
    if isinstance(kind, types.Number) and kind.choices:
        return f"write {' or '.join(map(str, kind.choices))}"
    if isinstance(kind, types.Number) and reason.startswith(("invalid literal", "could not")):
        whole = "whole " if isinstance(kind, types.Integer) else ""
        return f"write a {whole}number in digits, with no unit"
    if getattr(kind, "regex", None) and opt.default:
        return f"write it in the form of {opt.default}"
    return reason


def _slip(opt: cfg.Opt, setting: Setting) -> str | None:
    """What would pass the option's type, but is hardly what was meant."""
    value = setting.value
    is_list = isinstance(opt.type, types.List | types.Dict)
    if is_list and any(quote in value for quote in QUOTES):
        return "quotes go around the whole list or nowhere. Remove those of single items."
    # A password may hold anything; a URL may not.
    if setting.quoted or (is_secret(opt, "") and "://" not in value):
        return None
    if COMMENT.search(value):
        return (
            "a comment after a value would be read as part of it. Move the comment to a line of "
            "its own, or quote the whole value if the # or ; belongs to it."
        )
    if value.startswith(tuple(QUOTES)):
        return "the opening quote has no closing one at the end of the value. Add it."
    if value == "<None>":
        return "<None> means no value. Remove the line."
    if not all(character.isprintable() or character.isspace() for character in value):
        return "the value holds an invisible character. Type it again."
    if not is_list:
        if "\n" in value:
            return (
                "the indented line below would be read as part of this value. Write it as "
                "`name = value` or as a comment, or quote the whole value."
            )
        return None
    if mark := re.search("[\u2010-\u2015\u2212\u3001\uff0c\uff1a\uff1b]", value):
        return f"{mark[0]} is a typographic character. Type a plain hyphen, comma or colon."
    item_type = getattr(opt.type, "item_type", None) or getattr(opt.type, "value_type", None)
    if getattr(item_type, "has_semicolons", False):
        return None
    bracketed = re.fullmatch(r"\[[^:]*\]", value) and not getattr(opt.type, "bounds", False)
    if bracketed or re.search(r"[^\s,:=]\s+[^\s,:=]|;|\\$", value, re.M):
        return (
            "a list's items are separated by commas alone, also from one line to the next. If "
            "an item holds a space or a semicolon, quote the whole list."
        )
    return None
