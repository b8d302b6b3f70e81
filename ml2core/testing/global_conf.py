"""Lend a test's server the global `cfg.CONF`, which `ml2 serve` has to itself."""

import contextlib
from collections.abc import Iterator

from oslo_config import cfg

from ml2core.config.loading import loaded

# Where oslo.config keeps what it has parsed, and `loaded` what ml2core knows of it.
_PARSED = ("_args", "_oparser", "_namespace", "_ml2core")


@contextlib.contextmanager
def borrowed() -> Iterator[cfg.ConfigOpts]:
    """Afterwards the values are gone, and so are the options that the server declared.

    Options that a module registered by itself stay, since it will not be imported again.
    """
    conf = cfg.CONF
    state = vars(conf)
    loaded(conf)
    before = {key: state.pop(key) for key in _PARSED}
    state.update(_args=None, _oparser=None, _namespace=None)
    try:
        yield conf
    finally:
        state["_args"] = None
        for section, opt in loaded(conf).added:
            conf.unregister_opt(opt, None if section == "DEFAULT" else section)
        for name in ("config_dir", "config_file"):
            with contextlib.suppress(cfg.NoSuchOptError):
                conf.clear_override(name)
        if before["_namespace"] is None:
            conf.clear()
        state.update(before)
