"""Runs mechanism drivers that were written for Neutron. Only an entry point leads here."""

from importlib import metadata, util

from oslo_config import cfg

from ml2core.api import MechanismDriver


def adapt(entry: metadata.EntryPoint, conf: cfg.ConfigOpts) -> MechanismDriver:
    if entry.module.startswith("neutron."):
        raise ImportError("it is a part of Neutron's server, and runs nowhere else")
    if not (util.find_spec("neutron_lib") and util.find_spec("cotyledon")):
        raise ImportError("it is Neutron's, so it needs `pip install 'ml2core[neutron-compat]'`")
    from oslo_service import backend

    # Before any of neutron-lib is imported, or oslo.service asks for eventlet.
    backend.init_backend(backend.BackendType.THREADING)
    from .driver import NeutronDriver

    return NeutronDriver(entry, conf)
