"""What an author tells the kit about a driver. The contract classes inherit these."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, ClassVar

from ml2core.managers.loading import DriverManager

from ..cloud import Cloud


class Settings:
    #: The driver's entry-point name.
    driver: str = ""
    #: Ini text. A fixture of the class may set it, say to a simulator's address.
    config: str = ""
    #: Seconds for which one call may run before the driver counts as stuck.
    timeout: float = 20

    _manager: ClassVar[type[DriverManager[Any]]]
    #: `--config-file=` and `--config-dir=` arguments, which are read before `config`.
    _sources: Sequence[str] = ()


class MechanismSettings(Settings):
    #: Two hosts on which the driver binds ports.
    hosts: Sequence[str] = ("host-1", "host-2")
    #: The attributes of ports that the driver must bind, if an ordinary one is not its kind.
    ports: Sequence[Mapping[str, Any]] = ()
    #: The attributes of networks to try, beside one of each built-in type.
    networks: Sequence[Mapping[str, Any]] = ()
    #: What the hosts' agents report in their `configurations`, beside the usual.
    agent: Mapping[str, Any] = {}
    #: Seconds in which the driver's own threads catch up. Unset, their delay fails no rule.
    patience: float | None = None
    #: Chooses the random operations.
    seed: int = 0

    def read_backend(self) -> object:
        """Override this to return the backend's state, as a value that `==` can compare."""
        return None

    def expected_backend(self, cloud: Cloud) -> object:
        """Override this too, to return what `read_backend` should, going by the API."""
        return None

    def outage(self) -> AbstractContextManager[object]:
        """Override this too, with a context manager inside which the backend is out of reach."""
        raise NotImplementedError


class TypeSettings(Settings):
    #: Segments that the driver accepts, if it allocates none by itself.
    segments: Sequence[Mapping[str, Any]] = ()
    #: Segments that it must refuse.
    bad_segments: Sequence[Mapping[str, Any]] = ()


class ExtensionSettings(Settings):
    #: Two or more good values by attribute, where the kit cannot guess them.
    values: Mapping[str, Sequence[Any]] = {}
    #: Values that the driver must refuse, by attribute.
    bad_values: Mapping[str, Sequence[Any]] = {}
