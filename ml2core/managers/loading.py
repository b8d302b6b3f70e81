"""Load drivers by name. If one cannot be loaded, refuse to start, with a clear message."""

import contextlib
import difflib
import dis
import importlib.metadata
import logging
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, TypeVar, cast

from oslo_config import cfg
from stevedore import NamedExtensionManager

from ml2core import config
from ml2core.api import ApiError, ConfigError, Core, Driver, RequestContext, Worker
from ml2core.db.database import TRANSIENT_ERRORS
from ml2core.db.schema import History

LOG = logging.getLogger(__name__)
_D = TypeVar("_D", bound=Driver)

# The journal stores the first name, so that changing the spelling loses no call.
_FIRST_NAMES = {
    "ovs": "openvswitch",
    "l2pop": "l2population",
    "firewall_v2": "firewall",
    "opendaylight_v2": "opendaylight",
    "odl-router_v2": "router",
    "ovn-router": "router",
}
_OURS = ("ml2core.", "ml2drivers.")
# Other built-in drivers give way to a Neutron driver of their name, which ran before they existed.
_NEVER_ADAPTED = ("l2pop", "l2population", "linuxbridge", "logger", "openvswitch", "ovs")


def first_name(name: str, taken: Collection[str] = ()) -> str:
    """A name that another driver has `taken` is that driver's, and no spelling of ours."""
    return name if name in taken else _FIRST_NAMES.get(name, name)


@dataclass(frozen=True)
class Installed:
    """A driver's entry point, with its adapter if it was written for another program."""

    entry: importlib.metadata.EntryPoint
    adapter: importlib.metadata.EntryPoint | None = None
    #: The built-in driver of the same name, which runs if the adapted one cannot be imported.
    substitute: importlib.metadata.EntryPoint | None = None

    def build(self, conf: cfg.ConfigOpts) -> object:
        if not self.adapter:
            return self.entry.load()()
        try:
            return self.adapter.load()(self.entry, conf)
        except ImportError as error:
            if not self.substitute:
                raise
            LOG.info("Using the built-in %s, not %s: %s", self.entry.name, self.entry.value, error)
            return self.substitute.load()()


@dataclass(frozen=True)
class Sources:
    """Where drivers are found. A server's managers share one, since reading the points is slow."""

    #: Instances by name, which need no entry point.
    provided: Mapping[str, Driver] = field(default_factory=dict)
    points: Any = field(default_factory=importlib.metadata.entry_points)


class DriverManager(NamedExtensionManager[_D], Generic[_D]):
    """Builds the drivers that one option names."""

    group: ClassVar[str]
    section: ClassVar[str] = "ml2"
    option: ClassVar[str]
    noun: ClassVar[str]
    base: ClassVar[type[Driver]]

    def __init__(self, conf: cfg.ConfigOpts, sources: Sources | None = None) -> None:
        sources = sources or Sources()
        self.conf = conf
        self._provided = {
            name: driver
            for name, driver in sources.provided.items()
            if isinstance(driver, self.base)
        }
        self._installed = self.installed(sources)
        names = self.configured_names(conf, sources)
        self._points = [point for name in names if (point := self._own_point(name))]
        super().__init__(self.group, [point.name for point in self._points], name_order=True)
        #: By name, in the configured order.
        self.drivers = {name: self._build(name) for name in names}
        for name, driver in self.drivers.items():
            with self._starting(name, "cannot be configured"):
                config.register(conf, driver.options)
                driver.check_config(conf)

    @classmethod
    def configured_names(cls, conf: cfg.ConfigOpts, sources: Sources | None = None) -> list[str]:
        values: Any = conf if cls.section == "DEFAULT" else conf[cls.section]
        return list(dict.fromkeys(cls.first_names(values[cls.option], sources)))

    @classmethod
    def first_names(cls, names: Collection[str], sources: Sources | None = None) -> list[str]:
        """What the drivers of these names are called once they are loaded."""
        if _FIRST_NAMES.keys().isdisjoint(names):
            return list(names)
        sources = sources or Sources()
        installed = cls.installed(sources).items()
        taken = {name for name, found in installed if not found.entry.module.startswith(_OURS)}
        return [first_name(name, {*taken, *sources.provided}) for name in names]

    @classmethod
    def installed(cls, sources: Sources | None = None) -> dict[str, Installed]:
        """The group's drivers, and those that adapters offer.

        In a clash of names a third party's driver wins, then an adapted one, then a built-in one.

        An entry point in `<group>.adapters` is named after another program's group. It is called
        with one of that group's entry points and the configuration, and returns a driver.
        """
        points = (sources or Sources()).points
        native = points.select(group=cls.group)
        built_in = {each.name: each for each in native if each.module.startswith(_OURS)}
        found = {name: Installed(entry) for name, entry in built_in.items()}
        found |= {
            entry.name: Installed(entry, adapter, built_in.get(entry.name))
            for adapter in points.select(group=f"{cls.group}.adapters")
            for entry in points.select(group=adapter.name)
            if entry.name not in _NEVER_ADAPTED
        }
        return found | {e.name: Installed(e) for e in native if not e.module.startswith(_OURS)}

    def initialize(self, core: Core, only: Mapping[str, _D] | None = None) -> None:
        self.core = core
        for name, driver in (self.drivers if only is None else only).items():
            with self._starting(name, "failed in initialize()"):
                driver.core = core
                driver.initialize()

    def workers(self) -> list[Worker]:
        workers: list[Worker] = []
        for name, driver in self.drivers.items():
            with self._starting(name, "failed in get_workers()"):
                workers += driver.get_workers()
        return workers

    def histories(self) -> list[History]:
        return [
            History(name, str(d.migrations)) for name, d in self.drivers.items() if d.migrations
        ]

    def list_entry_points(self) -> list[importlib.metadata.EntryPoint]:
        # stevedore's own would write a cache into the user's home, even for `ml2 config check`.
        return self._points

    def _own_point(self, name: str) -> importlib.metadata.EntryPoint | None:
        """The entry point for stevedore to load. A provided or an adapted driver has none."""
        if name in self._provided:
            return None
        if name not in self._installed:
            close = difflib.get_close_matches(name.lower(), self._installed, n=1, cutoff=0.7)
            cure = f"Did you mean {close[0]}?" if close else "Install its package, or remove it."
            raise self._refusal(name, f"is not installed. {cure}")
        found = self._installed[name]
        if found.adapter:
            return None
        # stevedore would not say which module has failed an assertion, or has called exit.
        with self._starting(name, f"cannot be loaded from {found.entry.value}"):
            found.entry.load()
        return found.entry

    def _build(self, name: str) -> _D:
        built: Any = self._provided.get(name)
        if built is None:
            found = self._installed[name]
            with self._starting(name, f"cannot be loaded from {found.entry.value}"):
                built = found.build(self.conf) if found.adapter else self[name].plugin()
                if not isinstance(built, self.base):
                    raise TypeError(f"it does not subclass ml2core.api.{self.base.__name__}")
        return cast(_D, built)

    @contextlib.contextmanager
    def _starting(self, name: str, failure: str) -> Iterator[None]:
        try:
            yield
        except ConfigError as error:
            raise ConfigError(
                f"{config.locate(self.conf, str(error))} ({self.noun} {name})"
            ) from None
        except (Exception, SystemExit) as error:
            LOG.debug("%s %s %s", self.noun, name, failure, exc_info=True)
            raise self._refusal(name, f"{failure}: {type(error).__name__}: {error}.") from None

    def _refusal(self, name: str, cause: str) -> ConfigError:
        installed = ", ".join(sorted(self._installed)) or "none"
        where = config.location(self.conf, self.section, self.option)
        return ConfigError(f"{where}: the {self.noun} {name!r} {cause} Installed: {installed}.")


def as_api_error(
    error: BaseException, wrapper: type[ApiError], name: str, hook: str, context: RequestContext
) -> ApiError:
    """What the client gets. A backend's own words are for admins; others get the request's id."""
    if isinstance(error, ApiError):
        return error
    cause = f"{type(error).__name__}: {error}" if context.is_admin else f"see {context.request_id}"
    return wrapper(f"Driver {name} failed in {hook}: {cause}")


@contextlib.contextmanager
def calling(
    wrapper: type[ApiError], name: str, hook: str, context: RequestContext
) -> Iterator[None]:
    """Around a driver's method: what it raises reaches the client with the driver's name."""
    try:
        yield
    except (ApiError, *TRANSIENT_ERRORS):
        raise
    except (Exception, SystemExit) as error:
        LOG.exception("driver %s failed in %s", name, hook)
        raise as_api_error(error, wrapper, name, hook, context) from error


def implements(driver: object, hook: str) -> bool:
    """Whether the method does anything. An empty one costs neither a call nor a journal entry."""
    method = getattr(driver, hook, None)
    code = getattr(method, "__code__", None)
    if code is None:
        return method is not None
    steps = [step for step in dis.get_instructions(code) if step.opname not in ("RESUME", "NOP")]
    return not all(
        step.opname in ("LOAD_CONST", "RETURN_CONST", "RETURN_VALUE") and step.argval is None
        for step in steps
    )
