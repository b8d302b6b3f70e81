"""Turn ini files into a checked configuration."""

from collections.abc import Mapping, Sequence

from oslo_config import cfg

from ml2core.api import ConfigError

from .options import COMMON_OPTIONS


def load(sources: Sequence[str], conf: cfg.ConfigOpts | None = None) -> cfg.ConfigOpts:
    """Parse `--config-file=` and `--config-dir=` arguments into `conf`, or into a new object."""
    conf = cfg.ConfigOpts() if conf is None else conf
    try:
        conf(list(sources), project="ml2core", default_config_files=[], default_config_dirs=[])
    except cfg.Error as error:
        raise ConfigError(str(error)) from None
    register(conf, COMMON_OPTIONS)
    return conf


def register(conf: cfg.ConfigOpts, options: Mapping[str, Sequence[cfg.Opt]]) -> None:
    """Declare options by section, and check their values at once."""
    for section, opts in options.items():
        group = None if section == "DEFAULT" else section
        conf.register_opts(list(opts), group=group)
        for opt in opts:
            try:
                (conf[group] if group else conf)[opt.dest]
            except (cfg.Error, ValueError) as error:
                raise ConfigError(f"[{section}] {opt.dest}: {error}") from None
