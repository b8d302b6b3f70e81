"""One of Neutron's mechanism drivers, as one of ours."""

import contextlib
import functools
import logging
import re
from collections.abc import Iterator, Sequence
from importlib import metadata
from typing import Any

from neutron_lib.api import faults
from neutron_lib.plugins import constants, directory
from neutron_lib.plugins.ml2 import api as neutron_api
from oslo_config import cfg

from ml2core import config
from ml2core.api import (
    ApiError,
    Driver,
    MechanismDriver,
    NetworkContext,
    PortContext,
    SubnetContext,
    Worker,
)
from ml2core.config.loading import loaded
from ml2core.config.options import SERVER_OPTIONS
from ml2core.managers.loading import implements

from . import stand_ins, switches
from .contexts import CorePlugin, HookContext
from .logs import Complaints, Secrets
from .needs import Lacking

LOG = logging.getLogger(__name__)
_HOOK = re.compile(r"(create|update|delete)_\w+commit")
_FOR_PLACEMENT = (
    "resource_provider_uuid5_namespace",
    "agent_type",
    "supported_vnic_types",
    "get_standard_device_mappings",
)


class NeutronDriver(MechanismDriver):
    """Imports the driver at once, but builds it in `initialize`: some connect when built."""

    def __init__(self, entry: metadata.EntryPoint, conf: cfg.ConfigOpts) -> None:
        _share_configuration(conf)
        stand_ins.install()
        self._module, self._package = entry.module, entry.module.partition(".")[0]
        self._secrets = Secrets(conf)
        self._secrets.keep_from_logs()
        with self._translating():
            self._class = entry.load()
        if not issubclass(self._class, neutron_api.MechanismDriver | MechanismDriver):
            raise TypeError("it does not subclass neutron-lib's MechanismDriver")
        self.__doc__ = self._class.__doc__ or "A driver written for Neutron."
        self.resource_provider_uuid5_namespace = self._class.resource_provider_uuid5_namespace
        # Only the hooks that it has, since the others must cost no journal entry.
        for hook in (*filter(_HOOK.fullmatch, dir(self._class)), "check_vlan_transparency"):
            if implements(self._class, hook):
                setattr(self, hook, functools.partial(self._call, hook))
        if implements(self._class, "bind_port"):
            vars(self)["bind_port"] = self._bind_port

    def check_config(self, conf: cfg.ConfigOpts) -> None:
        with self._translating():
            switches.check_config(self._package, conf)
        if members := Lacking.for_module(self._module).of_plugin:
            LOG.warning(
                "%s uses the core plugin's %s, which ml2core does not have. "
                "A hook that reaches such a line fails.",
                self._module,
                ", ".join(sorted(members)),
            )

    def initialize(self) -> None:
        self._plugin = CorePlugin(self.core)
        directory.add_plugin(constants.CORE, self._plugin)
        self._complaints = Complaints(self._package)
        with self._translating():
            self._driver = self._class()
            if isinstance(self._driver, Driver):
                self._driver.core = self.core
            self._driver.initialize()
        for name in _FOR_PLACEMENT:
            setattr(self, name, getattr(self._driver, name, getattr(self, name)))

    @property
    def connectivity(self) -> str:
        return str(self._driver.connectivity)

    def get_workers(self) -> Sequence[Worker]:
        with self._translating():
            return list(self._driver.get_workers())

    def responsible_for_ports_allocation(self, context: PortContext) -> bool:
        return bool(self._call("responsible_for_ports_allocation", context))

    def order_key(self, context: NetworkContext | SubnetContext | PortContext) -> str | None:
        """A machine's old port must leave its switch port before the new one takes it."""
        if isinstance(context, PortContext):
            # The update that changes the host is the one that unplugs the old host.
            return context.original_host or context.host
        return None

    def _bind_port(self, context: PortContext) -> None:
        if obstacle := switches.unsafe_link(context.current["binding:profile"]):
            context.decline(obstacle)
            return
        with self._complaints.collected() as reasons:
            self._call("bind_port", context)
        for reason in reasons:
            context.decline(self._secrets.hide(reason))

    def _call(self, hook: str, context: NetworkContext | SubnetContext | PortContext) -> Any:
        with self._translating():
            return getattr(self._driver, hook)(HookContext(context, self._plugin))

    @contextlib.contextmanager
    def _translating(self) -> Iterator[None]:
        """Give what the driver raises its HTTP status, and take the secrets out of it."""
        try:
            yield
        except Exception as error:
            name, text = type(error).__name__, self._secrets.hide(str(error))
            if isinstance(error, ImportError) and (needs := str(Lacking.for_module(self._module))):
                raise ImportError(f"it needs {needs}. Port the driver, or remove it") from None
            for kind, response in faults.FAULT_MAP.items():
                if isinstance(error, kind):
                    refusal = ApiError(text, error_type=name)
                    refusal.status = response.code
                    raise refusal from None
            if text != str(error):
                raise RuntimeError(f"{name}: {text}") from None
            raise


def _share_configuration(conf: cfg.ConfigOpts) -> None:
    """Neutron's drivers read the global `cfg.CONF`, which a server inside a test does not use."""
    if conf is not cfg.CONF:
        config.load([f"--config-file={file.path}" for file in loaded(conf).files], cfg.CONF)
        config.register(cfg.CONF, SERVER_OPTIONS)
