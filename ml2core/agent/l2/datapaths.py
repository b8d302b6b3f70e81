"""Choose the host's datapath."""

import contextlib
from importlib import metadata

from oslo_config import cfg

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
    for name in metadata.entry_points(group=GROUP).names:
        # One that is broken matters only to those who ask for it by name.
        with contextlib.suppress(ConfigError):
            if filled.intersection((cls := _load_class(name)).sections):
                fitting[cls] = name
    if len(fitting) == 1:
        return fitting.popitem()[1]
    found = " and ".join(sorted(fitting.values())) or "no datapath"
    raise ConfigError(
        f"[agent] datapath: the files have sections for {found}; set it to one of {_installed()}"
    )


def load_datapath(name: str, conf: cfg.ConfigOpts, commands: Commands) -> Datapath:
    cls = _load_class(name)
    config.register(conf, cls.options)
    return cls(conf, commands)


def _load_class(name: str) -> type[Datapath]:
    entry_points = metadata.entry_points(group=GROUP)
    if name not in entry_points.names:
        raise ConfigError(f"[agent] datapath: {name!r} is not one of {_installed()}")
    try:
        cls = entry_points[name].load()
    except Exception as error:
        raise ConfigError(f"[agent] datapath: cannot load {name}: {error!r}") from None
    if not (isinstance(cls, type) and issubclass(cls, Datapath)):
        raise ConfigError(f"[agent] datapath: {name} is not a subclass of Datapath")
    return cls


def _installed() -> str:
    return ", ".join(sorted(metadata.entry_points(group=GROUP).names))
