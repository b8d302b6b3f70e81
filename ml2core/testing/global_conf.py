"""Lend a test's server the global `cfg.CONF`, which `ml2 serve` has to itself."""

import contextlib
import os
from collections.abc import Iterator

from oslo_config import cfg

from ml2core.config.loading import Loaded, loaded

_FILE_OPTIONS = ("config_file", "config_dir")


@contextlib.contextmanager
def borrowed() -> Iterator[cfg.ConfigOpts]:
    """Afterwards the values are gone, and so are the options that the server declared.

    Options that a module registered by itself stay, since it will not be imported again. Files
    that had been parsed before are parsed again, if they are still there.
    """
    conf = cfg.CONF
    state = loaded(conf)
    before = dict(vars(state))
    paths = {name: conf[name] for name in _FILE_OPTIONS if name in conf}
    arguments = state.arguments or [
        f"--{name.replace('_', '-')}={path}" for name in paths for path in paths[name] or ()
    ]
    project = getattr(conf, "project", None)
    vars(state).update(vars(Loaded()))
    try:
        yield conf
    finally:
        conf.clear()
        for section, opt in state.added:
            conf.unregister_opt(opt, None if section == "DEFAULT" else section)
        vars(state).update(before)
        if paths and all(os.path.exists(each.partition("=")[2]) for each in arguments):
            conf(arguments, project=project, default_config_files=[], default_config_dirs=[])
            for name in paths if state.arguments else ():
                conf.set_override(name, paths[name])
