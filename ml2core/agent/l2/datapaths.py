"""Choose the host's datapath."""

from importlib import metadata

from oslo_config import cfg
from stevedore import DriverManager, ExtensionManager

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
    manager: ExtensionManager[type[Datapath]] = ExtensionManager(GROUP)
    fitting = {
        extension.plugin: extension.name
        for extension in manager.extensions
        if filled.intersection(getattr(extension.plugin, "sections", ()))
    }
    if len(fitting) == 1:
        return fitting.popitem()[1]
    found = " and ".join(sorted(fitting.values())) or "no datapath"
    raise ConfigError(
        f"[agent] datapath: the files have sections for {found}; set it to one of {_installed()}"
    )


def load_datapath(name: str, conf: cfg.ConfigOpts, commands: Commands) -> Datapath:
    if name not in metadata.entry_points(group=GROUP).names:
        raise ConfigError(f"[agent] datapath: {name!r} is not one of {_installed()}")
    try:
        manager: DriverManager[type[Datapath]] = DriverManager(GROUP, name)
    except Exception as error:
        raise ConfigError(f"[agent] datapath: cannot load {name}: {error!r}") from None
    cls = manager.extensions[0].plugin
    if not (isinstance(cls, type) and issubclass(cls, Datapath)):
        raise ConfigError(f"[agent] datapath: {name} is not a subclass of Datapath")
    config.register(conf, cls.options)
    return cls(conf, commands)


def _installed() -> str:
    return ", ".join(sorted(metadata.entry_points(group=GROUP).names))
