"""Choose the host's datapath, and load it through stevedore."""

import contextlib
from importlib import metadata
from typing import Any

from oslo_config import cfg
from stevedore import NamedExtensionManager

from ml2core import config
from ml2core.api import ConfigError
from ml2core.api.commands import Commands
from ml2core.api.datapath import Datapath

GROUP = "ml2core.agent.datapaths"


def choose_datapath(conf: cfg.ConfigOpts) -> str:
    """The name in `[agent] datapath`, or else that of the one whose sections are filled in."""
    if conf.agent.datapath:
        return str(conf.agent.datapath)
    filled = {section for section, options in config.sections(conf).items() if options}
    fitting = {}
    for name in _installed():
        # One that is broken matters only to those who ask for it by name.
        with contextlib.suppress(ConfigError):
            if filled.intersection((cls := _load_class(name)).sections):
                fitting[cls] = name
    if len(fitting) == 1:
        return fitting.popitem()[1]
    found = " and ".join(sorted(fitting.values())) or "no datapath"
    known = ", ".join(_installed())
    raise ConfigError(
        f"[agent] datapath: the files have sections for {found}; set it to one of {known}"
    )


def load_datapath(name: str, conf: cfg.ConfigOpts, commands: Commands) -> Datapath:
    cls = _load_class(name)
    config.register(conf, cls.options)
    return cls(conf, commands)


class _Datapaths(NamedExtensionManager[Any]):
    """The classes of the datapaths that are named."""

    def list_entry_points(self) -> list[metadata.EntryPoint]:
        # stevedore's own would write a cache into the user's home.
        return list(metadata.entry_points(group=GROUP))


def _load_class(name: str) -> type[Datapath]:
    def missing(_: object) -> None:
        raise ConfigError(f"[agent] datapath: {name!r} is not one of {', '.join(_installed())}")

    def broken(_: object, entry_point: metadata.EntryPoint, error: BaseException) -> None:
        raise ConfigError(f"[agent] datapath: cannot load {name}: {error!r}") from None

    found = _Datapaths(
        GROUP, [name], on_missing_entrypoints_callback=missing, on_load_failure_callback=broken
    )
    cls: object = found[name].plugin
    if not (isinstance(cls, type) and issubclass(cls, Datapath)):
        raise ConfigError(f"[agent] datapath: {name} is not a subclass of Datapath")
    return cls


def _installed() -> list[str]:
    return sorted(set(_Datapaths(GROUP, []).entry_points_names()))
