"""Hand oslo.config what ml2core has read. It takes only paths, and parses them by itself."""

import os
import weakref
from typing import TypeAlias

from oslo_config import cfg, iniparser

from .ini import IniFile

#: Each option's values in order, by section, as `cfg.ConfigParser` gives them.
Values: TypeAlias = dict[str, dict[str, list[str]]]


def path_that_reads_as(file: IniFile, values: Values) -> str:
    """The file's own path if it can be used as it is, or else that of a plain copy in memory.

    The copy lasts as long as `file`. It is on no disk, since it may hold passwords.
    """
    path = os.path.abspath(file.path)
    if _as_oslo_reads(path) == values:
        return path
    descriptor = os.memfd_create("ini")
    weakref.finalize(file, os.close, descriptor)
    with open(descriptor, "w", closefd=False) as copy:
        for section, options in values.items():
            print(f"[{section}]", file=copy)
            for name, texts in options.items():
                for text in texts:
                    first, *more = text.split("\n")
                    print(f'{name} = "{first}"', *more, sep="\n  ", file=copy)
    return f"/proc/self/fd/{descriptor}"


def _as_oslo_reads(path: str) -> Values | None:
    # A pipe cannot be read twice.
    if not os.path.isfile(path):
        return None
    values: Values = {}
    try:
        cfg.ConfigParser(path, values).parse()
    except (iniparser.ParseError, UnicodeError):
        return None
    return values
